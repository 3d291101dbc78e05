dataparallel_example(long_context SOURCES main.cpp COMPONENTS loader mpi shm)

foreach(backend IN ITEMS shm mpi)
  add_test(NAME long_context_${backend}
           COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check" $<TARGET_FILE:long_context> ${backend} "${DATAPARALLEL_MPIRUN}")
endforeach()
