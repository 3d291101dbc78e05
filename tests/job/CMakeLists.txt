if(DATAPARALLEL_SANITIZED)
  return()
endif()

dataparallel_program(test_job_faults SOURCES faults.cpp COMPONENTS cache loader peer shm)
target_compile_options(test_job_faults PRIVATE -O0)
add_test(NAME job_faults COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/faults.sh" $<TARGET_FILE:test_job_faults> 0 42)
set_tests_properties(job_faults PROPERTIES SKIP_RETURN_CODE 77)

if(DATAPARALLEL_TEST_ALL)
  dataparallel_race_test(job_thread_sanitizer SOURCES races.cpp COMPONENTS cache loader peer)
endif()
