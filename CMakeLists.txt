cmake_minimum_required(VERSION 3.25)
project(dataparallel VERSION 1.1.0 LANGUAGES CXX
        DESCRIPTION "Samplers, packing and data loading for distributed training")

option(DATAPARALLEL_INSTALL "Install dataparallel's headers and CMake package" ${PROJECT_IS_TOP_LEVEL})
include(cmake/package.cmake)

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests, examples and benchmarks" ON)
  if(NOT BUILD_TESTING)
    return() # Installing needs no dependency and no build.
  endif()
endif()

include(cmake/dataparallel-components.cmake)
dataparallel_define_targets(INCLUDE_DIR "${PROJECT_SOURCE_DIR}/include")

if(PROJECT_IS_TOP_LEVEL)
  enable_testing()
  include(cmake/development.cmake)
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
