find_package(Catch2 REQUIRED)

add_library(test_support STATIC support/main.cpp)
target_include_directories(test_support PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_features(test_support PUBLIC cxx_std_20)
target_compile_definitions(test_support PUBLIC DATAPARALLEL_CATCH2_MAJOR=${Catch2_VERSION_MAJOR}
                                               DATAPARALLEL_SHARED_DIR="${DATAPARALLEL_SHARED_DIR}"
                                               DATAPARALLEL_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(test_support PRIVATE -O0)
target_link_libraries(test_support PUBLIC Catch2::Catch2)

add_custom_target(unit_tests)

# dataparallel_test_program(NAME ...) takes the arguments of dataparallel_program and makes the Catch2 program
# test_NAME. The caller adds the tests that run it, under a launcher or beside a server.
function(dataparallel_test_program name)
  dataparallel_program(test_${name} ${ARGN})
  target_link_libraries(test_${name} PRIVATE test_support)
  # Compiling takes far longer than running, so tests get little optimisation.
  target_compile_options(test_${name} PRIVATE $<$<CONFIG:Release>:-Og>)
endfunction()

# dataparallel_test(NAME ...) also runs the program as it is, in the sanitizer build too.
function(dataparallel_test name)
  dataparallel_test_program(${name} ${ARGN})
  add_dependencies(unit_tests test_${name})
  add_test(NAME ${name} COMMAND test_${name} $<$<BOOL:${DATAPARALLEL_SANITIZED}>:~[slow]~[.]> COMMAND_EXPAND_LISTS)
  set_tests_properties(${name} PROPERTIES LABELS unit)
endfunction()

# dataparallel_race_test(NAME ...) builds a program with a `main` of its own under ThreadSanitizer, and runs it.
function(dataparallel_race_test name)
  dataparallel_program(test_${name} ${ARGN})
  target_include_directories(test_${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  # g++ warns of the fences in Asio, which the sanitizer does not model.
  target_compile_options(test_${name} PRIVATE -O0 -g1 -fsanitize=thread $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  target_link_options(test_${name} PRIVATE -fsanitize=thread)
  # ThreadSanitizer cannot place its shadow memory under the wide address randomisation of recent kernels.
  add_test(NAME ${name} COMMAND setarch --addr-no-randomize "$<TARGET_FILE:test_${name}>")
endfunction()

dataparallel_add_folders()
