dataparallel_compiler_flags(flags)
set(compile "${CMAKE_CURRENT_SOURCE_DIR}/compile.sh")

add_test(NAME docs COMMAND "${compile}" light "${CMAKE_CXX_COMPILER}" ${flags} COMMAND_EXPAND_LISTS)
add_test(NAME docs_excerpts COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/excerpts.sh")
if(DATAPARALLEL_TEST_ALL)
  add_test(NAME docs_heavy COMMAND "${compile}" heavy clang++-19 ${flags} COMMAND_EXPAND_LISTS)
endif()
