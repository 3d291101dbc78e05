if(NOT DATAPARALLEL_TEST_ALL)
  return()
endif()

dataparallel_compiler_flags(flags)

# What was written against a release must compile against this checkout.
function(release_test version commit)
  add_test(NAME release_${version} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/compile.sh" ${commit} clang++-19 ${flags}
           COMMAND_EXPAND_LISTS)
  set_tests_properties(release_${version} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

release_test(1.0 612ecd5)

dataparallel_tests_call_compilers()
