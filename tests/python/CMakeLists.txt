if(DATAPARALLEL_TEST_ALL)
  # As a user installs it, but offline, unoptimised, and into a folder of this build.
  set(site "${CMAKE_CURRENT_BINARY_DIR}/site")
  add_test(NAME python_install
           COMMAND "${DATAPARALLEL_PYTHON}" -m pip install --no-build-isolation --no-deps --no-index --no-cache-dir
                   --upgrade --target "${site}" "-Cbuild-dir=${CMAKE_CURRENT_BINARY_DIR}/module"
                   -Ccmake.build-type=Debug -Ccmake.define.CMAKE_CXX_FLAGS_DEBUG=-O0
                   -Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON "${PROJECT_SOURCE_DIR}")
  set_tests_properties(python_install PROPERTIES FIXTURES_SETUP python_package)

  add_test(NAME python COMMAND "${DATAPARALLEL_PYTHON}" -B -m pytest -q -ra -p no:cacheprovider
                               "--basetemp=${CMAKE_CURRENT_BINARY_DIR}/tmp" "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(python PROPERTIES FIXTURES_REQUIRED python_package ENVIRONMENT "PYTHONPATH=${site}")

  add_test(NAME python_missing_library
           COMMAND "${CMAKE_COMMAND}" -S "${PROJECT_SOURCE_DIR}/python" -B "${CMAKE_CURRENT_BINARY_DIR}/missing"
                   "-DPython_EXECUTABLE=${DATAPARALLEL_PYTHON}" -DCMAKE_DISABLE_FIND_PACKAGE_range-v3=ON)
  set_tests_properties(python_missing_library PROPERTIES PASS_REGULAR_EXPRESSION "apt install librange-v3-dev\n")

  # It is never built: it gives scripts/lint the module's compile command.
  execute_process(COMMAND "${DATAPARALLEL_PYTHON}" -c
                          "import nanobind, numpy, sysconfig; print(nanobind.include_dir(), numpy.get_include(), sysconfig.get_path('include'), sep=';', end='')"
                  OUTPUT_VARIABLE python_headers COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB module_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/python/src/*.cpp")
  dataparallel_program(python_module SOURCES ${module_sources} COMPONENTS format stored_plan)
  set_target_properties(python_module PROPERTIES EXCLUDE_FROM_ALL ON)
  target_include_directories(python_module SYSTEM PRIVATE ${python_headers})
endif()
