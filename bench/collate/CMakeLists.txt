dataparallel_benchmark(collate SOURCES collate.cpp LINK benchmark::benchmark_main)
