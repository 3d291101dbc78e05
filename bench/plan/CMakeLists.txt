dataparallel_benchmark(plan SOURCES changes.cpp divide.cpp lanes.cpp planners.cpp COMPONENTS stored_plan LINK benchmark::benchmark_main)
