dataparallel_example(bigram SOURCES main.cpp COMPONENTS cache loader mpi shm)

foreach(backend IN ITEMS shm mpi)
  add_test(NAME bigram_${backend}
           COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check" $<TARGET_FILE:bigram> ${backend} "${DATAPARALLEL_MPIRUN}")
endforeach()
