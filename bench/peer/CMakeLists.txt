dataparallel_benchmark(peer SOURCES peer_cache.cpp locality.cpp COMPONENTS peer loader LINK benchmark::benchmark_main)
target_include_directories(bench_peer PRIVATE "${PROJECT_SOURCE_DIR}/examples")
