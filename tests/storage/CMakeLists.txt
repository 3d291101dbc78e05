dataparallel_test(storage SOURCES local.cpp kept.cpp memory.cpp retrying.cpp hdfs_faults.cpp hdfs_real.cpp COMPONENTS hdfs)

if(DATAPARALLEL_TEST_ALL)
  # A test anywhere gets a server with FIXTURES_REQUIRED hdfs or s3, on 127.0.0.1 at these ports.
  set(DATAPARALLEL_S3_PORT 19900 CACHE STRING "Port of the tests' S3 server")
  set(servers "HDFS_PORT=${DATAPARALLEL_HDFS_PORT}" "MINIO_PORT=${DATAPARALLEL_S3_PORT}"
              "MINIO_PROGRAM=${DATAPARALLEL_TOOLS_DIR}/arrow/bin/minio")
  function(dataparallel_server fixture script)
    add_test(NAME ${fixture}_start COMMAND "${PROJECT_SOURCE_DIR}/scripts/${script}" start)
    add_test(NAME ${fixture}_stop COMMAND "${PROJECT_SOURCE_DIR}/scripts/${script}" stop)
    set_tests_properties(${fixture}_start PROPERTIES FIXTURES_SETUP ${fixture} ENVIRONMENT "${servers}")
    set_tests_properties(${fixture}_stop PROPERTIES FIXTURES_CLEANUP ${fixture} ENVIRONMENT "${servers}")
  endfunction()
  dataparallel_server(hdfs hdfs)
  dataparallel_server(s3 minio)

  add_test(NAME storage_hdfs COMMAND ${tests} [hdfs])
  set_tests_properties(storage_hdfs PROPERTIES FIXTURES_REQUIRED hdfs ENVIRONMENT "${servers}")
  # It pauses the DataNode, which would disturb any other test of HDFS.
  add_test(NAME storage_hdfs_stopped COMMAND ${tests} [stopped])
  set_tests_properties(storage_hdfs_stopped PROPERTIES FIXTURES_REQUIRED hdfs RUN_SERIAL ON
                       ENVIRONMENT "${servers};HDFS_SCRIPT=${PROJECT_SOURCE_DIR}/scripts/hdfs")
  add_test(NAME storage_hdfs_replicated
           COMMAND "${PROJECT_SOURCE_DIR}/scripts/hdfs" replicated ${tests} [replicated])

  dataparallel_test_program(arrow SOURCES arrow.cpp)
  dataparallel_link_arrow(test_arrow arrow)
  add_test(NAME storage_arrow COMMAND test_arrow)
  set_tests_properties(storage_arrow PROPERTIES FIXTURES_REQUIRED s3 ENVIRONMENT "${servers}")
endif()
