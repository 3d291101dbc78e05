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

# With DATAPARALLEL_MERGE_TESTS, the tests of each list are one program, which compiles the library's code once for all.
# collate stays apart: it replaces operator new, which would blind AddressSanitizer to mismatched deletes in the others.
set(merged_programs orders reading ranks)
set(merged_orders order plan)
set(merged_reading archive format loader stream)
set(merged_ranks cache comm mesh peer storage)

# dataparallel_test_program(NAME ...) takes the arguments of dataparallel_program and makes the Catch2 program
# test_NAME. The caller adds the tests that run it, under a launcher or beside a server.
function(dataparallel_test_program name)
  dataparallel_program(test_${name} ${ARGN})
  target_link_libraries(test_${name} PRIVATE test_support)
  # Compiling takes far longer than running, but for the tests of large orders and plans.
  if(name MATCHES "^(orders?|plan)$")
    target_compile_options(test_${name} PRIVATE $<$<CONFIG:Release>:-Og>)
  else()
    target_compile_options(test_${name} PRIVATE -O0)
  endif()
endfunction()

# dataparallel_test(NAME ...) also runs the tests that are not hidden, in the sanitizer build too.
# It sets `tests` to the path of the program that holds them.
function(dataparallel_test name)
  dataparallel_test_program(${name} ${ARGN})
  set(program test_${name})
  foreach(merged IN LISTS merged_programs)
    if(DATAPARALLEL_MERGE_TESTS AND name IN_LIST merged_${merged})
      set(program test_${merged})
    endif()
  endforeach()
  add_dependencies(unit_tests ${program})
  set(tests "$<TARGET_FILE:${program}>" PARENT_SCOPE)

  # The tests are picked by their files, since the program may hold other folders' too.
  get_target_property(files test_${name} SOURCES)
  list(TRANSFORM files REPLACE "(.*)\\.cpp" "[#\\1]~[.]$<$<BOOL:${DATAPARALLEL_SANITIZED}>:~[slow]>")
  list(JOIN files "," files)
  add_test(NAME ${name} COMMAND ${program} --filenames-as-tags "${files}")
  set_tests_properties(${name} PROPERTIES LABELS unit)
endfunction()

# Makes test_NAME from the sources and settings of the programs that it replaces.
function(dataparallel_merge_tests name)
  set(unit "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
  dataparallel_test_program(${name} SOURCES "${unit}")
  set_target_properties(test_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # the linter sees the parts
  list(TRANSFORM ARGN PREPEND test_)
  foreach(part IN LISTS ARGN)
    set_target_properties(${part} PROPERTIES EXCLUDE_FROM_ALL ON)
    foreach(setting COMPILE_DEFINITIONS LINK_LIBRARIES LINK_OPTIONS)
      get_property(values TARGET ${part} PROPERTY ${setting})
      set_property(TARGET test_${name} APPEND PROPERTY ${setting} ${values})
    endforeach()
    get_property(values TARGET ${part} PROPERTY INCLUDE_DIRECTORIES)
    target_include_directories(test_${name} PRIVATE ${values})
    get_target_property(folder ${part} SOURCE_DIR)
    get_target_property(files ${part} SOURCES)
    list(TRANSFORM files PREPEND "${folder}/")
    list(APPEND sources ${files})
    file(GLOB values "${folder}/*.hpp")
    list(APPEND headers ${values})
  endforeach()
  set(script "${PROJECT_SOURCE_DIR}/scripts/merge_units.py")
  add_custom_command(OUTPUT "${unit}" COMMAND Python3::Interpreter "${script}" "${unit}" ${sources}
                     DEPENDS "${script}" ${sources} ${headers} VERBATIM)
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

if(DATAPARALLEL_MERGE_TESTS)
  find_package(Boost REQUIRED)
  find_package(Python3 REQUIRED)
  foreach(merged IN LISTS merged_programs)
    dataparallel_merge_tests(${merged} ${merged_${merged}})
  endforeach()
endif()
