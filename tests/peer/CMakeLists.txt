dataparallel_test(peer COMPONENTS peer archive format loader shm mpi
                  SOURCES blocks.cpp reads.cpp capacity.cpp decoding.cpp publishing.cpp rerun.cpp faults.cpp
                          hits.cpp closing.cpp deadlines.cpp forking.cpp protocol.cpp hosts.cpp
                          placement.cpp chunks.cpp remote_copies.cpp local_files.cpp formats.cpp)

if(DATAPARALLEL_TEST_ALL)
  add_test(NAME peer_hosts COMMAND "${PROJECT_SOURCE_DIR}/scripts/namespaces" 3 1 ${tests} [hosts])
  set_tests_properties(peer_hosts PROPERTIES SKIP_RETURN_CODE 77)
endif()
