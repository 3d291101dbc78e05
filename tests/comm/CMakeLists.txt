dataparallel_test(comm COMPONENTS shm
  SOURCES all_to_all.cpp collectives.cpp files.cpp guards.cpp launch.cpp mocks.cpp objects.cpp shm.cpp shm_faults.cpp
          whole_job.cpp)

# The jobs that run under launchers: `job CASE ARGUMENT...`.
dataparallel_program(test_comm_job SOURCES job.cpp COMPONENTS mpi)
target_compile_options(test_comm_job PRIVATE -O0)
set(job "$<TARGET_FILE:test_comm_job>")

function(comm_test name)
  add_test(NAME comm_${name} COMMAND ${ARGN})
  set_tests_properties(comm_${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

comm_test(open_mpi_1 "${DATAPARALLEL_MPIRUN}" 1 "${job}" conforms 1 1)
comm_test(open_mpi_5 "${DATAPARALLEL_MPIRUN}" 5 "${job}" conforms 5 5)
comm_test(open_mpi_errors "${DATAPARALLEL_MPIRUN}" 3 "${job}" errors)
comm_test(open_mpi_whole_job "${DATAPARALLEL_MPIRUN}" 4 "${job}" whole_job)
set(connect "${CMAKE_CURRENT_SOURCE_DIR}/connect.sh")
comm_test(open_mpi_connect "${connect}" "${job}" "${DATAPARALLEL_MPIRUN}")

dataparallel_program(test_comm_fast_math SOURCES fast_math.cpp)
target_compile_options(test_comm_fast_math PRIVATE -O2 -ffast-math)
comm_test(fast_math "$<TARGET_FILE:test_comm_fast_math>")

if(NOT DATAPARALLEL_TEST_ALL)
  return()
endif()

comm_test(open_mpi_over_2_gib "${DATAPARALLEL_MPIRUN}" 2 "${job}" huge)
comm_test(two_hosts "${PROJECT_SOURCE_DIR}/scripts/namespaces" 2 2 "${job}" conforms 4 2)
comm_test(two_hosts_connect "${PROJECT_SOURCE_DIR}/scripts/namespaces" 2 2 "${job}" connect shm mpi)

# FindMPI serves one MPI in a build, so the second is found by hand.
find_program(MPICH_LAUNCHER mpirun.mpich REQUIRED)
find_library(MPICH_LIBRARY mpich REQUIRED)
find_path(MPICH_INCLUDE_DIR mpi.h PATH_SUFFIXES mpich REQUIRED)
dataparallel_program(test_comm_job_mpich SOURCES job.cpp LINK "${MPICH_LIBRARY}")
target_include_directories(test_comm_job_mpich SYSTEM PRIVATE "${MPICH_INCLUDE_DIR}")
target_compile_definitions(test_comm_job_mpich PRIVATE MPICH_SKIP_MPICXX)
target_compile_options(test_comm_job_mpich PRIVATE -O0)
set_target_properties(test_comm_job_mpich PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # the linter has seen this source
set(mpich_job "$<TARGET_FILE:test_comm_job_mpich>")
set(mpich "${CMAKE_COMMAND}" -E env UCX_TLS=self,sm "${MPICH_LAUNCHER}" -hosts 127.0.0.1 -iface lo -n)
comm_test(mpich ${mpich} 2 "${mpich_job}" conforms 2 2)
comm_test(mpich_errors ${mpich} 3 "${mpich_job}" errors)
comm_test(mpich_connect "${connect}" "${mpich_job}" ${mpich})
comm_test(launcher_of_another_mpi ${mpich} 4 "${job}" refuses_launcher)
comm_test(slurm "${PROJECT_SOURCE_DIR}/scripts/slurm" "${CMAKE_CURRENT_SOURCE_DIR}/under_slurm.sh" "${job}"
          "${mpich_job}")

if(NOT DATAPARALLEL_SANITIZED)
  dataparallel_race_test(comm_thread_sanitizer SOURCES races.cpp)
endif()
