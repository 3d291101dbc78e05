dataparallel_example(quickstart SOURCES main.cpp COMPONENTS format loader mpi shm)
add_test(NAME example_quickstart COMMAND "${PROJECT_SOURCE_DIR}/tests/examples/quickstart.sh" $<TARGET_FILE:quickstart>)
