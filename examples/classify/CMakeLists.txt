dataparallel_example(classify SOURCES classify.cpp COMPONENTS mpi shm)
target_compile_options(classify PRIVATE $<$<CONFIG:Release>:-O1>)
add_test(NAME example_classify COMMAND "${PROJECT_SOURCE_DIR}/tests/examples/classify.sh" "$<TARGET_FILE:classify>")
