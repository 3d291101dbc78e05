# What our own tests, examples and benchmarks share. A consumer never sees this file.

option(DATAPARALLEL_TEST_ALL "Also build what needs servers or large packages" OFF)
option(DATAPARALLEL_SANITIZED "This is a sanitizer build: leave out the tests tagged [slow]" OFF)
option(DATAPARALLEL_MERGE_TESTS "Merge the tests into a few programs: quicker to build once, slower to edit" OFF)
set(DATAPARALLEL_SHARED_DIR "" CACHE PATH "Folder of length histograms and reference outputs; optional")
set(DATAPARALLEL_HDFS_PORT 19870 CACHE STRING "WebHDFS port of the tests' HDFS; the next four are used too")
if(DEFINED ENV{XDG_CACHE_HOME})
  set(default_tools "$ENV{XDG_CACHE_HOME}/dataparallel")
else()
  set(default_tools "$ENV{HOME}/.cache/dataparallel")
endif()
set(DATAPARALLEL_TOOLS_DIR "${default_tools}" CACHE PATH "Where scripts/install-packages puts conda-forge prefixes")

set(CMAKE_CXX_EXTENSIONS OFF)
set(MPI_CXX_SKIP_MPICXX ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
# Warnings in our own headers must show.
set_target_properties(dataparallel::dataparallel PROPERTIES SYSTEM OFF)

if(DATAPARALLEL_MERGE_TESTS AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(--param=ggc-min-heapsize=2097152) # g++ spends a fifth of its time collecting garbage
endif()

# dataparallel_program(NAME SOURCES files... [COMPONENTS names...] [LINK libraries...])
# The sources are compiled as one unit, since parsing headers is most of the time of a build.
function(dataparallel_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;COMPONENTS;LINK")
  dataparallel_define_targets(COMPONENTS ${arg_COMPONENTS})
  list(TRANSFORM arg_COMPONENTS PREPEND dataparallel::)
  add_executable(${name} ${arg_SOURCES})
  list(LENGTH arg_SOURCES sources)
  if(sources GREATER 1)
    set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
  target_link_libraries(${name} PRIVATE dataparallel::dataparallel ${arg_COMPONENTS} ${arg_LINK})
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wconversion -Wshadow)
endfunction()

# Adds every folder below the current one that has a CMakeLists.txt.
function(dataparallel_add_folders)
  file(GLOB lists CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt")
  foreach(list IN LISTS lists)
    get_filename_component(folder "${list}" DIRECTORY)
    add_subdirectory("${folder}")
  endforeach()
endfunction()

# Programs that tests start under MPI use this launcher, followed by the number of ranks.
set(DATAPARALLEL_MPIRUN "${PROJECT_SOURCE_DIR}/scripts/mpirun")

# Runs the command that follows in a network namespace of its own, which has loopback and nothing else.
set(DATAPARALLEL_ON_LOOPBACK "${PROJECT_SOURCE_DIR}/scripts/on-loopback")

# Links a program to the libtorch that scripts/install-packages fetched, with Gloo.
function(dataparallel_link_torch target)
  list(PREPEND CMAKE_PREFIX_PATH "${DATAPARALLEL_TOOLS_DIR}/torch")
  dataparallel_define_targets(COMPONENTS torch)
  target_link_libraries(${target} PRIVATE dataparallel::torch)
  target_link_directories(${target} PRIVATE "${DATAPARALLEL_TOOLS_DIR}/torch/lib")
  target_compile_definitions(${target} PRIVATE USE_C10D_GLOO)
  target_compile_options(${target} PRIVATE -O0) # the work is done inside libtorch
endfunction()

# Links a program to a component that needs the Arrow that scripts/install-packages fetched.
function(dataparallel_link_arrow target component)
  list(PREPEND CMAKE_PREFIX_PATH "${DATAPARALLEL_TOOLS_DIR}/arrow")
  dataparallel_define_targets(COMPONENTS ${component})
  target_link_libraries(${target} PRIVATE dataparallel::${component})
  target_link_directories(${target} PRIVATE "${DATAPARALLEL_TOOLS_DIR}/arrow/lib")
endfunction()

# The Python that scripts/install-packages fetched, with NumPy, pyarrow, PyTorch and the formats' other libraries.
set(DATAPARALLEL_PYTHON "${DATAPARALLEL_TOOLS_DIR}/python/bin/python")

# With this in its environment, a program that touches much memory gets huge pages. Clang gains a tenth.
set(DATAPARALLEL_HUGE_PAGES GLIBC_TUNABLES=glibc.malloc.hugetlb=1)

# Ends a folder whose tests call compilers. They are the longest, so they start first.
function(dataparallel_tests_call_compilers)
  get_directory_property(names TESTS)
  set_tests_properties(${names} PROPERTIES COST 100 ENVIRONMENT ${DATAPARALLEL_HUGE_PAGES})
endfunction()

# For the tests that call compilers themselves: sets `out` to flags with which every header finds its dependencies.
# Such a test needs COMMAND_EXPAND_LISTS.
function(dataparallel_compiler_flags out)
  set(components cache hdfs mpi)
  dataparallel_define_targets(COMPONENTS ${components})
  set(flags -std=c++20 -pthread "-I${PROJECT_SOURCE_DIR}/include" -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX)
  set(folders "")
  foreach(name IN LISTS components)
    list(APPEND folders "$<TARGET_PROPERTY:dataparallel::${name},INTERFACE_INCLUDE_DIRECTORIES>")
  endforeach()
  if(DATAPARALLEL_TEST_ALL)
    list(APPEND flags -DUSE_C10D_GLOO)
    foreach(folder arrow/include torch/include torch/include/torch/csrc/api/include)
      list(APPEND folders "${DATAPARALLEL_TOOLS_DIR}/${folder}")
    endforeach()
  endif()
  # Naming our own folder as a system one would hide its warnings.
  string(REPLACE ";" "$<SEMICOLON>" folders "${folders}")
  string(REGEX REPLACE "[][.*+?^$()]" "." ours "${PROJECT_SOURCE_DIR}/include")
  set(folders "$<FILTER:$<REMOVE_DUPLICATES:${folders}>,EXCLUDE,^${ours}$>")
  set(${out} ${flags} "-idirafter$<JOIN:${folders},$<SEMICOLON>-idirafter>" PARENT_SCOPE)
endfunction()
