dataparallel_benchmark(storage SOURCES storage.cpp COMPONENTS format hdfs LINK benchmark::benchmark_main)
dataparallel_benchmark(tensors SOURCES tensors.cpp COMPONENTS loader)
