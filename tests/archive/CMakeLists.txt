dataparallel_test(archive SOURCES tar.cpp compressed_lines.cpp npz.cpp COMPONENTS archive format loader)
if(DATAPARALLEL_TEST_ALL)
  set_tests_properties(archive PROPERTIES ENVIRONMENT "DATAPARALLEL_PYTHON=${DATAPARALLEL_PYTHON}")
endif()
