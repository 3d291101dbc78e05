find_package(ZLIB REQUIRED)
dataparallel_benchmark(loader SOURCES overhead.cpp storage.cpp accuracy.cpp COMPONENTS loader hdfs
                       LINK benchmark::benchmark_main ZLIB::ZLIB)
target_include_directories(bench_loader PRIVATE "${PROJECT_SOURCE_DIR}/examples")
dataparallel_benchmark(start SOURCES start.cpp COMPONENTS format loader)
