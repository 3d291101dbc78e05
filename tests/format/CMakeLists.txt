dataparallel_test(format SOURCES lengths.cpp fixed.cpp sample_files.cpp megatron.cpp lines.cpp decoded.cpp own_format.cpp
                  not_text.cpp fork.cpp kept_indexes.cpp megatron_mapped.cpp reads.cpp tokens.cpp npy.cpp numpy.cpp
                  token_store.cpp released_indexes.cpp COMPONENTS format loader shm)
if(DATAPARALLEL_TEST_ALL)
  set_tests_properties(format PROPERTIES ENVIRONMENT "DATAPARALLEL_PYTHON=${DATAPARALLEL_PYTHON}")
endif()
