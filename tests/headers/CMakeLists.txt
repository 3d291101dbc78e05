dataparallel_compiler_flags(flags)
list(APPEND flags -Wall -Wextra -Wconversion -Wshadow -Werror)

function(header_test name script)
  add_test(NAME headers_${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh" ${ARGN} COMMAND_EXPAND_LISTS)
endfunction()

header_test(layout layout)
header_test(together together light "${CMAKE_CXX_COMPILER}" ${flags})
header_test(misuse misuse "${CMAKE_CXX_COMPILER}" ${flags})

if(DATAPARALLEL_TEST_ALL)
  header_test(misuse_with_clang misuse clang++-19 ${flags})
  header_test(together_with_clang together all clang++-19 ${flags})
  # Boost 1.74 does not notice that libc++ has no std::result_of.
  header_test(together_with_libcxx together light clang++-19 -stdlib=libc++ -DBOOST_ASIO_HAS_STD_INVOKE_RESULT ${flags})
  foreach(part RANGE 2)
    header_test(alone_${part} alone light ${part} 3 clang++-19 ${flags})
  endforeach()
  header_test(alone_heavy alone heavy 0 1 clang++-19 ${flags})
endif()

dataparallel_tests_call_compilers()
