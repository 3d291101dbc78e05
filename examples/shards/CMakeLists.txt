dataparallel_example(shards SOURCES main.cpp COMPONENTS archive loader mpi shm)
if(DATAPARALLEL_TEST_ALL)
  add_test(NAME shards COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check" $<TARGET_FILE:shards> "${DATAPARALLEL_PYTHON}" "${DATAPARALLEL_MPIRUN}")
endif()
