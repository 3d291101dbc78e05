find_package(CLI11 REQUIRED)

# dataparallel_example(NAME ...) takes the arguments of dataparallel_program. Each example's folder adds the tests
# that run it.
function(dataparallel_example name)
  dataparallel_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE CLI11::CLI11)
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/examples")
  # Optimising takes longer than most examples run. Those that people run on their own data ask for it.
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O0>)
endfunction()

dataparallel_add_folders()
