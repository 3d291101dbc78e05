find_package(nlohmann_json 3 REQUIRED)
dataparallel_example(compare_batching SOURCES compare_batching.cpp LINK nlohmann_json::nlohmann_json)
target_compile_options(compare_batching PRIVATE $<$<CONFIG:Release>:-O1>)
add_test(NAME example_compare_batching
         COMMAND "${PROJECT_SOURCE_DIR}/tests/examples/compare_batching.sh" "$<TARGET_FILE:compare_batching>")
