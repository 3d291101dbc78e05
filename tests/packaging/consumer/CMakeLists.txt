# A user's project, which exports a library that links dataparallel. The test copies it out of the checkout.
cmake_minimum_required(VERSION 3.25)
project(trainer LANGUAGES CXX)
enable_testing()

if(SUBDIRECTORY)
  add_subdirectory("${SUBDIRECTORY}" dataparallel)
elseif(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(dataparallel GIT_REPOSITORY "${GIT_URL}" GIT_TAG v1.0.0)
  FetchContent_MakeAvailable(dataparallel)
else()
  find_package(dataparallel 1.0 REQUIRED)
endif()

add_library(trainer INTERFACE)
target_link_libraries(trainer INTERFACE dataparallel::dataparallel)
install(TARGETS trainer EXPORT trainer)
install(EXPORT trainer NAMESPACE trainer:: DESTINATION share/trainer FILE trainer-targets.cmake)

add_executable(core core.cpp)
target_link_libraries(core PRIVATE trainer)

if(COMPONENTS)
  # One folder asks for components, and another links them.
  add_subdirectory(later)
  list(TRANSFORM COMPONENTS PREPEND dataparallel:: OUTPUT_VARIABLE targets)
  add_executable(components components.cpp)
  target_link_libraries(components PRIVATE ${targets})
  add_executable(uses_torch torch.cpp)
  target_link_libraries(uses_torch PRIVATE ${targets})
endif()
