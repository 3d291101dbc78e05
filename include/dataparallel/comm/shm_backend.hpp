#pragma once

#include <dataparallel/comm/connect.hpp>
#include <dataparallel/comm/shm.hpp>

#include <sys/socket.h>
#include <sys/stat.h>

#include <initializer_list>
#include <string>

namespace dataparallel {

/// Options of `shm_backend`.
struct shm_backend_options {
    /// The job's name on this machine; by default it is made from the launcher's variables. With a name, ranks are
    /// taken to share a machine unless the launcher says otherwise.
    std::string name = {};
    /// As in `shm_communicator_options`.
    count buffer_bytes = shm_communicator_options().buffer_bytes;
};

namespace detail {

/// Tells containers apart, which may share /dev/shm but number their ports and processes on their own.
inline std::uint64_t namespace_number(char const* path) {
    struct ::stat about{};
    return ::stat(path, &about) == 0 ? about.st_ino : 0;
}

/// MPICH's launcher gives a job no name, but one process on each node holds the other end of every rank's socket.
inline std::string pmi_server_of(launch_reader const& env) {
    ::ucred server{};
    ::socklen_t size = sizeof server;
    int const socket = env.number_if_valid("PMI_FD").value_or(-1);
    if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &server, &size) != 0 || server.pid == 0) return "";
    return message(server.pid, ' ', namespace_number("/proc/self/ns/pid"));
}

/// What the ranks of a job have in common, and no other job that runs on the machine; empty if there is nothing.
inline std::string identity_of_job(launch_site const& site) {
    auto const values = [&](char const* needed, std::initializer_list<char const*> others) {
        std::string all(site.env.text(needed));
        if (!all.empty())
            for (char const* const name : others) all += message(' ', site.env.text(name));
        return all;
    };
    switch (site.starter) {
    case launcher::torchrun: return values("MASTER_PORT", {"MASTER_ADDR", "TORCHELASTIC_RUN_ID"});
    case launcher::open_mpi: return values("PMIX_NAMESPACE", {"OMPI_MCA_orte_precondition_transports"});
    case launcher::mpich: return pmi_server_of(site.env);
    case launcher::flux: return values("FLUX_JOB_ID", {"FLUX_URI"});
    case launcher::slurm: return values("SLURM_JOB_ID", {"SLURM_STEP_ID", "SLURM_CLUSTER_NAME"});
    default: return "";
    }
}

inline std::string shm_obstacle(launch_site const& site, bool is_named) {
    if (!site.place) return "Shared memory needs RANK and WORLD_SIZE";
    if (site.place->local_ranks && !site.is_on_one_node()) return "Shared memory needs all ranks on one node";
    if (is_named) return "";
    if (!site.is_on_one_node())
        return "Shared memory needs to know that all ranks are on one node: if so, give shm_backend a name";
    if (identity_of_job(site).empty()) return "Shared memory needs a name for the job: give shm_backend one";
    return "";
}

} // namespace detail

/// Lets `connect` use shared memory, where all ranks are on one machine.
inline backend shm_backend(shm_backend_options const& options = {}) {
    auto const obstacle = [is_named = !options.name.empty()](detail::launch_site const& site) {
        return detail::shm_obstacle(site, is_named);
    };
    auto const join = [options](detail::launch_site const& site) -> any_communicator {
        auto const place = site.place.value_or(launch_info());
        auto const identity =
            detail::digest_of(detail::identity_of_job(site), detail::namespace_number("/proc/self/ns/net"));
        if (options.name.empty()) detail::shm_segment::remove_leftovers("job-"); // No later job has the same name.
        return shm_communicator({.name = options.name.empty() ? "job-" + detail::to_hex(identity) : options.name,
                                 .rank = place.rank,
                                 .ranks = place.ranks,
                                 .timeout = site.timeout.value_or(shm_communicator_options().timeout),
                                 .buffer_bytes = options.buffer_bytes});
    };
    return backend({backend_kind::shm, obstacle, join});
}

} // namespace dataparallel
