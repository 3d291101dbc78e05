#pragma once

#include <dataparallel/comm/connect.hpp>
#include <dataparallel/comm/mpi.hpp>

#include <unistd.h>

#include <cstdlib>
#include <string>

namespace dataparallel {
namespace detail {

/// Starts MPI unless the program has, and then ends it when the process exits with success. After a failure,
/// `MPI_Finalize` would wait for ranks that wait for this one; without it, the launcher ends the job.
inline void start_mpi() {
    int started = 0;
    MPI_Initialized(&started);
    if (started != 0) return;
    int provided = 0;
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided), "MPI_Init_thread");
    static pid_t const starter = ::getpid();
    auto const finish = [](int status, void*) {
        if (status == 0 && ::getpid() == starter && mpi_is_running()) MPI_Finalize();
    };
    ::on_exit(finish, nullptr);
}

inline std::string mpi_obstacle(launch_site const& site) {
    if (site.speaks_to_mpi()) return "";
    if (site.starter == launcher::slurm) return "MPI needs srun --mpi=pmix, or --mpi=pmi2 for MPICH";
    return "MPI needs its own launcher, srun or Flux to start each rank";
}

inline any_communicator join_mpi(launch_site const& site) {
    start_mpi();
    mpi_communicator world(MPI_COMM_WORLD, {.timeout = site.timeout});
    run_together(world, [&] {
        if (!site.place && world.size() == 1)
            fail<config_error>("connect: ", site.describe(), ", but MPI says that it is alone; use the launcher of ",
                               "the MPI that this program is linked to, or set RANK=0 WORLD_SIZE=1 to run alone");
        if (site.place && (site.place->rank != world.rank() || site.place->ranks != world.size()))
            fail<config_error>("connect: the launcher's variables say rank ", site.place->rank, " of ",
                               site.place->ranks, " but MPI says rank ", world.rank(), " of ", world.size(),
                               "; unset those that do not describe this job");
    });
    return world;
}

} // namespace detail

/// Lets `connect` use `MPI_COMM_WORLD`, under MPI's launchers, Flux, and `srun --mpi=...`. If the program has not
/// started MPI, `connect` does, and MPI then ends when the process exits with status 0.
inline backend mpi_backend() { return backend({backend_kind::mpi, detail::mpi_obstacle, detail::join_mpi}); }

} // namespace dataparallel
