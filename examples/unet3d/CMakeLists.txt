dataparallel_example(unet3d SOURCES unet3d.cpp COMPONENTS peer archive loader hdfs mpi shm)

function(dataparallel_check_unet3d mode)
  add_test(NAME unet3d_${mode} COMMAND "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check" $<TARGET_FILE:unet3d> ${mode} ${ARGN})
  set_tests_properties(unet3d_${mode} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

dataparallel_check_unet3d(local)
if(DATAPARALLEL_TEST_ALL)
  dataparallel_check_unet3d(namespaces)
  dataparallel_check_unet3d(hdfs ${DATAPARALLEL_HDFS_PORT})
  set_tests_properties(unet3d_hdfs PROPERTIES FIXTURES_REQUIRED hdfs)
endif()
