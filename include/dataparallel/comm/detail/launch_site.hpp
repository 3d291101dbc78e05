#pragma once

// What `connect` and its back ends know about how this process was started.

#include <dataparallel/comm/launch.hpp>

#include <chrono>
#include <optional>
#include <string>

namespace dataparallel::detail {

struct launch_site {
    /// `lookup` must outlive this.
    launch_site(environment_lookup const& lookup, std::optional<std::chrono::milliseconds> deadline)
        : env(lookup), timeout(deadline) {
        auto const claims = launch_claims(env);
        if (!env.has("RANK") && !claims.empty() && claims.front().names.kind == launcher::none) {
            unread_variable = claims.front().names.rank;
            return;
        }
        place = detect_launch(lookup);
        starter = place->launcher;
        // Sizes are compared, and not ranks, since the answer must be the same in every process.
        if (starter == launcher::torchrun && !env.has("TORCHELASTIC_RUN_ID") && !claims.empty() &&
            claims.front().ranks == place->ranks)
            starter = claims.front().names.kind;
    }

    /// Such as "torchrun started 8 ranks, 4 of them on this node".
    std::string describe() const {
        if (!place) return message("a launcher that sets ", unread_variable, " started this process");
        auto const here = place->local_ranks ? message(", ", *place->local_ranks, " of them on this node") : "";
        return message(subject(), ' ', place->ranks, " ranks", here);
    }

    /// Whether the launcher tells MPI of the job. Slurm does so only if it is asked to.
    bool speaks_to_mpi() const {
        if (starter == launcher::slurm) return env.has("PMIX_RANK") || env.has("PMI_RANK");
        return starter != launcher::torchrun;
    }

    bool is_on_one_node() const { return place && place->local_ranks == place->ranks; }

    launch_reader env;
    std::optional<std::chrono::milliseconds> timeout;
    /// Empty under a launcher that gives the place only to MPI.
    std::optional<launch_info> place;
    /// Differs from the place's launcher where a wrapper has copied this one's values into `RANK` and `WORLD_SIZE`.
    launcher starter = launcher::none;
    char const* unread_variable = "";

private:
    char const* subject() const {
        switch (starter) {
        case launcher::open_mpi: return "Open MPI's launcher started";
        case launcher::mpich: return "an MPI launcher started";
        case launcher::flux: return "Flux started";
        case launcher::slurm: return "srun started";
        default: return env.has("TORCHELASTIC_RUN_ID") ? "torchrun started" : "WORLD_SIZE gives";
        }
    }
};

} // namespace dataparallel::detail
