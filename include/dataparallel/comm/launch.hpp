#pragma once

#include <dataparallel/core/error.hpp>

#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace dataparallel {

enum class launcher { none, torchrun, open_mpi, mpich, flux, slurm };

/// This process's place in the job.
struct launch_info {
    dataparallel::launcher launcher = launcher::none;
    int rank = 0;
    int ranks = 1;
    /// The place among the ranks of this node; empty where the launcher does not say.
    std::optional<int> local_rank = 0;
    std::optional<int> local_ranks = 1;

    friend bool operator==(launch_info const&, launch_info const&) = default;
};

/// Gives a variable's value, or null, as `std::getenv` does.
using environment_lookup = std::function<char const*(char const*)>;

namespace detail {

class launch_reader {
public:
    explicit launch_reader(environment_lookup const& lookup) : lookup_(lookup) {}

    /// An empty variable counts as unset.
    std::string_view text(char const* name) const {
        char const* const value = lookup_(name);
        return value == nullptr ? "" : value;
    }
    bool has(char const* name) const { return !text(name).empty(); }

    std::optional<int> number(char const* name) const {
        if (!has(name)) return std::nullopt;
        auto rest = text(name);
        auto const value = take_number(rest);
        if (!value || !rest.empty())
            fail<config_error>("launch: ", name, " is \"", text(name), "\"; it must be a whole number, 0 or more");
        return value;
    }

    /// `local_ranks` is null for a launcher with no such variable.
    launch_info read(launcher kind, char const* rank, char const* ranks, char const* local_rank,
                     char const* local_ranks = nullptr) const {
        launch_info info{kind, required(rank, ranks), required(ranks, rank), number(local_rank),
                         local_ranks == nullptr ? std::nullopt : number(local_ranks)};
        check_below(rank, info.rank, ranks, info.ranks);
        if (info.local_rank) check_below(local_rank, *info.local_rank, ranks, info.ranks);
        if (info.local_rank && info.local_ranks)
            check_below(local_rank, *info.local_rank, local_ranks, *info.local_ranks);
        if (info.local_ranks && (*info.local_ranks == 0 || *info.local_ranks > info.ranks))
            fail<config_error>("launch: ", local_ranks, " is ", *info.local_ranks, " but ", ranks, " is ", info.ranks,
                               "; a node has between 1 and all of the ranks");
        if (info.ranks == 1) info.local_rank = 0, info.local_ranks = 1;
        return info;
    }

    launch_info read_flux() const {
        auto info = read(launcher::flux, "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID");
        if (number("FLUX_JOB_NNODES") == 1) info.local_ranks = info.ranks;
        return info;
    }

    /// Empty in a batch script or an interactive shell, whose variables describe the allocation and not the process.
    std::optional<launch_info> read_slurm() const {
        constexpr std::size_t digits_of_special_steps = 10; // they count down from 2^32
        if (!has("SLURM_STEP_ID") || text("SLURM_STEP_ID").size() >= digits_of_special_steps) return std::nullopt;
        auto info = read(launcher::slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID");
        if (!has(tasks_per_node)) return info;
        int const here = tasks_on_node(required("SLURM_NODEID", tasks_per_node));
        // A script that was submitted from inside a step inherits that step's variables, but is its node's only task.
        if (here > 1 && text("SLURM_GTIDS") == "0") return std::nullopt;
        if (info.local_rank) check_below("SLURM_LOCALID", *info.local_rank, "this node's number of tasks", here);
        info.local_ranks = here;
        return info;
    }

private:
    static constexpr char const* tasks_per_node = "SLURM_STEP_TASKS_PER_NODE";

    static std::optional<int> take_number(std::string_view& rest) {
        int value = 0;
        auto const [end, problem] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
        if (problem != std::errc() || rest.starts_with('-')) return std::nullopt;
        rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
        return value;
    }

    static bool take(std::string_view& rest, std::string_view prefix) {
        if (!rest.starts_with(prefix)) return false;
        rest.remove_prefix(prefix.size());
        return true;
    }

    int required(char const* name, char const* companion) const {
        if (auto const value = number(name)) return *value;
        fail<config_error>("launch: ", name, " is not set, and ", companion,
                           " means nothing without it; set both or neither");
    }

    static void check_below(char const* name, int value, char const* limit_name, int limit) {
        if (value >= limit)
            fail<config_error>("launch: ", name, " is ", value, " but ", limit_name, " is ", limit,
                               "; ranks count from 0");
    }

    /// "2(x3),1" means 2 tasks on each of three nodes, then 1.
    int tasks_on_node(int node) const {
        auto rest = text(tasks_per_node);
        std::int64_t nodes = 0;
        do {
            auto const tasks = take_number(rest);
            bool const repeated = take(rest, "(x");
            auto const repeats = repeated ? take_number(rest) : 1;
            if (!tasks || !repeats || (repeated && !take(rest, ")")) || !(rest.empty() || rest.starts_with(',')))
                fail<config_error>("launch: ", tasks_per_node, " is \"", text(tasks_per_node),
                                   "\"; it must be a list such as 2(x3),1");
            nodes += *repeats;
            if (node < nodes) return *tasks;
        } while (take(rest, ","));
        fail<config_error>("launch: SLURM_NODEID is ", node, " but ", tasks_per_node, " lists ", nodes, " nodes");
    }

    environment_lookup const& lookup_;
};

} // namespace detail

/// Reads this process's place from its launcher's variables; without a launcher it is rank 0 of 1. The innermost
/// launcher wins, so torchrun or mpirun may run inside a Slurm or Flux job. A variable that is malformed, or at odds
/// with another, throws a `config_error` that names it.
inline launch_info detect_launch(environment_lookup const& lookup = [](char const* name) {
    return std::getenv(name);
}) {
    detail::launch_reader const env(lookup);
    // Job scripts often export WORLD_SIZE for a later launcher, so by itself it announces none.
    if (env.has("RANK")) return env.read(launcher::torchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE");
    if (env.has("OMPI_COMM_WORLD_RANK"))
        return env.read(launcher::open_mpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                        "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE");
    // Flux and srun set PMI_RANK too, but no MPI_LOCALRANKID.
    if (!env.has("MPI_LOCALRANKID")) {
        if (env.has("FLUX_TASK_RANK")) return env.read_flux();
        if (auto const info = env.read_slurm()) return *info;
    }
    if (env.has("PMI_RANK"))
        return env.read(launcher::mpich, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS");
    if (env.has("WORLD_SIZE") && !env.has("SLURM_JOB_ID"))
        detail::fail<config_error>("launch: WORLD_SIZE is ", env.text("WORLD_SIZE"),
                                   " but RANK is not set; set both or neither");
    return {};
}

} // namespace dataparallel
