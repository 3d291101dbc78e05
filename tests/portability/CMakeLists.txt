# One program of recorded digests must pass however it is built.
dataparallel_program(test_digests SOURCES digests.cpp)
target_compile_options(test_digests PRIVATE -O0)
add_test(NAME portability_unoptimised COMMAND test_digests)

if(NOT DATAPARALLEL_TEST_ALL)
  return()
endif()

set(language -std=c++20 "-I${PROJECT_SOURCE_DIR}/include")
set(strict -pthread -Wall -Wextra -Wconversion -Wshadow -Werror)

# portability_test(NAME SOURCE COMPILE compiler flags... [RUN emulator...])
function(portability_test name source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "COMPILE;RUN")
  set(program "${CMAKE_CURRENT_BINARY_DIR}/digests_${name}")
  add_test(NAME portability_${name}_build
           COMMAND ${arg_COMPILE} ${language} "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -o "${program}")
  add_test(NAME portability_${name} COMMAND ${arg_RUN} "${program}")
  set_tests_properties(portability_${name}_build PROPERTIES FIXTURES_SETUP digests_${name})
  set_tests_properties(portability_${name} PROPERTIES FIXTURES_REQUIRED digests_${name})
endfunction()

portability_test(libcxx digests.cpp COMPILE clang++-19 -stdlib=libc++ -O1 ${strict})
portability_test(fast_math digests.cpp COMPILE g++ -O3 -march=native -ffast-math ${strict})
portability_test(aarch64 digests.cpp COMPILE aarch64-linux-gnu-g++ -O1 ${strict}
                 RUN qemu-aarch64 -L /usr/aarch64-linux-gnu)
list(JOIN strict "," for_host)
portability_test(nvcc digests.cu COMPILE "${DATAPARALLEL_TOOLS_DIR}/cuda/bin/nvcc" -ccbin g++ --Werror all-warnings
                 -Xcompiler ${for_host})

set(hidden "${CMAKE_CURRENT_SOURCE_DIR}/hidden.sh")
add_test(NAME portability_hidden COMMAND "${hidden}" g++ ${language} ${strict})
add_test(NAME portability_hidden_libcxx COMMAND "${hidden}" clang++-19 -stdlib=libc++ ${language} ${strict})

dataparallel_tests_call_compilers()
