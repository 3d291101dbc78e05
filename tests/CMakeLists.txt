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

# Clang keeps the templates that a precompiled header instantiates, which g++ does not.
if(DATAPARALLEL_SANITIZED)
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  add_library(test_headers OBJECT "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
  target_link_libraries(test_headers PRIVATE test_support dataparallel::dataparallel)
  target_compile_options(test_headers PRIVATE -pthread)
  target_precompile_headers(test_headers PRIVATE <dataparallel/dataparallel.hpp> support/catch.hpp)
endif()

# dataparallel_test_program(NAME ...) takes the arguments of dataparallel_program and makes the Catch2 program
# test_NAME. The caller adds the tests that run it, under a launcher or beside a server.
function(dataparallel_test_program name)
  dataparallel_program(test_${name} ${ARGN})
  target_link_libraries(test_${name} PRIVATE test_support)
  # Compiling takes far longer than running, but for the tests of large orders and plans.
  if(name MATCHES "^(order|plan)$")
    target_compile_options(test_${name} PRIVATE $<$<CONFIG:Release>:-Og>)
  else()
    target_compile_options(test_${name} PRIVATE -O0)
  endif()
endfunction()

# dataparallel_test(NAME ...) also runs the program as it is, in the sanitizer build too.
function(dataparallel_test name)
  dataparallel_test_program(${name} ${ARGN})
  add_dependencies(unit_tests test_${name})
  if(DATAPARALLEL_SANITIZED)
    target_compile_options(test_${name} PRIVATE -pthread)
    target_precompile_headers(test_${name} REUSE_FROM test_headers)
  endif()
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
