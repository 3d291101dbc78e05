# The extension module of the Python package. pip runs this through pyproject.toml.
cmake_minimum_required(VERSION 3.25)
project(dataparallel_python LANGUAGES CXX)

find_package(range-v3 QUIET)
find_path(DATAPARALLEL_XXHASH_INCLUDE_DIR xxhash.h)
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
set(missing "")
if(NOT range-v3_FOUND)
  list(APPEND missing librange-v3-dev)
endif()
if(NOT DATAPARALLEL_XXHASH_INCLUDE_DIR)
  list(APPEND missing libxxhash-dev)
endif()
if(NOT Python_FOUND)
  list(APPEND missing python3-dev)
endif()
if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "dataparallel needs headers that were not found. On Debian or Ubuntu, run\n"
                      "  apt install ${missing}\n"
                      "If they are installed elsewhere, add their prefix to the environment's CMAKE_PREFIX_PATH.")
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

include(../cmake/dataparallel-components.cmake)
dataparallel_define_targets(INCLUDE_DIR "${PROJECT_SOURCE_DIR}/../include" COMPONENTS format stored_plan)

# The sources are one unit, since parsing our headers is most of the time of a build.
option(DATAPARALLEL_ONE_UNIT "Compile the module's sources as one unit" ON)
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(_core PROPERTIES UNITY_BUILD ${DATAPARALLEL_ONE_UNIT} UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(_core PRIVATE dataparallel::format dataparallel::stored_plan Python::NumPy)
target_compile_options(_core PRIVATE -Wall -Wextra -Wconversion -Wshadow)

nanobind_add_stub(stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core)
install(TARGETS _core LIBRARY DESTINATION dataparallel)
install(FILES "${PROJECT_BINARY_DIR}/_core.pyi" DESTINATION dataparallel)
