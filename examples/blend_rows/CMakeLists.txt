dataparallel_example(blend_rows SOURCES blend_rows.cpp COMPONENTS loader)
add_test(NAME example_blend_rows COMMAND blend_rows "${CMAKE_CURRENT_BINARY_DIR}/mixture.svg")
