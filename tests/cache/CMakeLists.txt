dataparallel_test(cache COMPONENTS cache shm
  SOURCES build_once.cpp parts.cpp key.cpp manifest.cpp crashes.cpp lost_ranks.cpp other_jobs.cpp forks.cpp full_disk.cpp)
# crashes.cpp steps in before these calls, to die there, to hide a file or to do without locks.
target_link_options(test_cache PRIVATE "LINKER:--wrap=fsync,--wrap=rename,--wrap=unlink,--wrap=flock,--wrap=access")

if(DATAPARALLEL_TEST_ALL)
  add_test(NAME cache_small_disk COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/on-small-disk" ${tests} [small_disk])
  set_tests_properties(cache_small_disk PROPERTIES SKIP_RETURN_CODE 77)
endif()
