if(DATAPARALLEL_TEST_ALL)
  dataparallel_test_program(torch SOURCES collectives.cpp communicator.cpp connect.cpp data.cpp)
  dataparallel_link_torch(test_torch)
  add_test(NAME torch COMMAND "${DATAPARALLEL_ON_LOOPBACK}" "$<TARGET_FILE:test_torch>")
  set(launchers "${CMAKE_CURRENT_SOURCE_DIR}/launchers.sh")
  add_test(NAME torch_under_torchrun
           COMMAND "${DATAPARALLEL_ON_LOOPBACK}" "${launchers}" "$<TARGET_FILE:test_torch>" torchrun "${DATAPARALLEL_PYTHON}")
  add_test(NAME torch_under_slurm
           COMMAND "${PROJECT_SOURCE_DIR}/scripts/slurm" "${launchers}" "$<TARGET_FILE:test_torch>" slurm)

  dataparallel_program(test_torch_cuda SOURCES cuda.cpp)
  dataparallel_link_torch(test_torch_cuda)
  find_file(DATAPARALLEL_NCCL_HEADER nccl.h)
  if(TARGET torch_cuda AND DATAPARALLEL_NCCL_HEADER)
    target_compile_definitions(test_torch_cuda PRIVATE USE_C10D_NCCL)
  endif()
  add_test(NAME torch_cuda COMMAND test_torch_cuda)
  set_tests_properties(torch_cuda torch_under_slurm PROPERTIES SKIP_RETURN_CODE 77)
endif()
