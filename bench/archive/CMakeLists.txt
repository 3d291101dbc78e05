dataparallel_benchmark(archive SOURCES archive.cpp COMPONENTS archive loader LINK benchmark::benchmark_main)
