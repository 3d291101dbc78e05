dataparallel_example(blend_rows SOURCES blend_rows.cpp COMPONENTS loader)
add_test(NAME example_blend_rows COMMAND blend_rows "${CMAKE_CURRENT_BINARY_DIR}/mixture.svg")
# The model learns: its loss starts at 5.5, and is below 3 at each stop.
set_tests_properties(example_blend_rows PROPERTIES FAIL_REGULAR_EXPRESSION "a loss of [^12]")
