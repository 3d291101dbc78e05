dataparallel_benchmark(tokens SOURCES tokens.cpp COMPONENTS format loader)
