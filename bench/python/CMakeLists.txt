dataparallel_benchmark(python_feed SOURCES feed.cpp COMPONENTS format)
