#pragma once

#include <dataparallel/core/error.hpp>

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel {

/// What started the process.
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
    friend void serialize(auto& archive, std::same_as<launch_info> auto& value) {
        archive(value.launcher, value.rank, value.ranks, value.local_rank, value.local_ranks);
    }
};

/// Gives a variable's value, or null, as `std::getenv` does.
using environment_lookup = std::function<char const*(char const*)>;

namespace detail {

/// The variables in which one launcher gives a process its place; null where it has none.
struct launcher_variables {
    launcher kind = launcher::none; ///< `none` for one that is noticed but not read.
    char const* rank = nullptr;
    char const* ranks = nullptr;
    char const* local_rank = nullptr;
    char const* local_ranks = nullptr;
};

class launch_reader {
public:
    explicit launch_reader(environment_lookup const& lookup) : lookup_(lookup) {}

    /// An empty variable counts as unset, and so does a null name.
    std::string_view text(char const* name) const {
        char const* const value = name == nullptr ? nullptr : lookup_(name);
        return value == nullptr ? "" : value;
    }
    bool has(char const* name) const { return !text(name).empty(); }

    std::optional<int> number(char const* name) const {
        if (!has(name)) return std::nullopt;
        if (auto const value = number_if_valid(name)) return value;
        fail<config_error>("launch: ", name, " is \"", text(name), "\"; it must be a whole number, 0 or more");
    }

    std::optional<int> number_if_valid(char const* name) const {
        auto rest = text(name);
        auto const value = take_number(rest);
        return rest.empty() ? value : std::nullopt;
    }

    /// Throws unless the variables are complete and fit one another.
    launch_info read(launcher_variables const& names) const {
        auto const& [kind, rank, ranks, local_rank, local_ranks] = names;
        if (kind == launcher::none)
            fail<config_error>(
                "launch: ", rank, " is ", text(rank), ", so a launcher started this process, but not one ",
                "whose number of ranks can be read here; set RANK and WORLD_SIZE in each process, or unset ", rank,
                " if it is left over");
        launch_info info{kind, required(rank, ranks), required(ranks, rank), number(local_rank), number(local_ranks)};
        check_below(rank, info.rank, ranks, info.ranks);
        if (info.local_rank) check_below(local_rank, *info.local_rank, ranks, info.ranks);
        if (info.local_rank && info.local_ranks)
            check_below(local_rank, *info.local_rank, local_ranks, *info.local_ranks);
        if (info.local_ranks && (*info.local_ranks == 0 || *info.local_ranks > info.ranks))
            fail<config_error>("launch: ", local_ranks, " is ", *info.local_ranks, " but ", ranks, " is ", info.ranks,
                               "; a node has between 1 and all of the ranks");
        if (info.ranks == 1) info.local_rank = 0, info.local_ranks = 1;
        if (kind == launcher::flux && number("FLUX_JOB_NNODES") == 1) info.local_ranks = info.ranks;
        if (kind == launcher::slurm && has(tasks_per_node)) {
            int const here = slurm_tasks_here();
            if (info.local_rank) check_below(local_rank, *info.local_rank, "this node's number of tasks", here);
            info.local_ranks = here;
        }
        return info;
    }

    /// False in a batch script or an interactive shell, whose variables describe the allocation and not the process.
    bool is_slurm_task() const {
        constexpr std::size_t digits_of_special_steps = 10; // they count down from 2^32
        if (!has("SLURM_STEP_ID") || text("SLURM_STEP_ID").size() >= digits_of_special_steps) return false;
        // A script that was submitted from inside a step inherits that step's variables, but is its node's only task.
        return text("SLURM_GTIDS") != "0" || !has(tasks_per_node) || slurm_tasks_here() <= 1;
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
    int slurm_tasks_here() const {
        int const node = required("SLURM_NODEID", tasks_per_node);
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

/// What one launcher's variables say, read leniently: they may be an outer launcher's, or left over from another job.
struct launch_claim {
    /// A protocol is how some launcher talks to MPI, so its variables may only repeat that launcher's.
    enum class source { mpi, scheduler, protocol };

    source from;
    launcher_variables names;
    int rank = 0;
    std::optional<int> ranks;
    int local_rank = 0;
    std::int64_t least_ranks = 1;

    bool agrees(int other_rank, int other_ranks) const {
        return rank == other_rank && (ranks ? *ranks == other_ranks : least_ranks <= other_ranks);
    }
};

/// All launchers but torchrun that have left variables, from the one that is usually innermost.
inline std::vector<launch_claim> launch_claims(launch_reader const& env) {
    using enum launch_claim::source;
    std::vector<launch_claim> found;
    auto const add = [&](launch_claim::source from, launcher_variables const& names) {
        auto const value = [&](char const* name) { return env.number_if_valid(name).value_or(0); };
        auto const least =
            std::max<std::int64_t>({value(names.rank) + std::int64_t{1}, value(names.ranks), value(names.local_ranks)});
        found.push_back(
            {from, names, value(names.rank), env.number_if_valid(names.ranks), value(names.local_rank), least});
    };
    auto const add_if_set = [&](launch_claim::source from, launcher_variables const& names) {
        if (env.has(names.rank)) add(from, names);
    };
    add_if_set(mpi, {launcher::open_mpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
                     "OMPI_COMM_WORLD_LOCAL_SIZE"});
    // Flux, srun and PALS set PMI_RANK too, but no MPI_LOCALRANKID. With -pmi-port, MPICH sets PMI_ID and no size.
    launcher_variables const pmi{launcher::mpich, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"};
    bool const is_mpich = env.has(pmi.local_rank);
    if (is_mpich && env.has(pmi.rank))
        add(mpi, pmi);
    else if (is_mpich)
        add(mpi,
            {launcher::none, env.has("PMI_ID") ? "PMI_ID" : pmi.local_rank, nullptr, pmi.local_rank, pmi.local_ranks});
    add_if_set(scheduler, {launcher::flux, "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID"});
    if (env.is_slurm_task())
        add(scheduler, {launcher::slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"});
    else if (env.number_if_valid("SLURM_PROCID") > 0) // A batch script has 0.
        add(scheduler, {launcher::none, "SLURM_PROCID", nullptr, "SLURM_LOCALID"});
    if (!is_mpich) add_if_set(protocol, pmi);
    add_if_set(protocol, {launcher::none, "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"});
    add_if_set(protocol, {launcher::none, "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"});
    add_if_set(protocol, {launcher::none, "PALS_RANKID", nullptr, "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"});
    add_if_set(protocol, {launcher::none, "ALPS_APP_PE"});
    add_if_set(protocol, {launcher::none, "PMI_ID"});
    // Open MPI's MPI_Init sets it in a process that no launcher started, and a batch script may inherit srun's.
    bool const is_alone = env.text("OMPI_MCA_ess") == "singleton" && env.text("PMIX_RANK") == "0";
    bool const is_from_srun = env.text("PMIX_NAMESPACE").starts_with("slurm.pmix.") && env.has("SLURM_JOB_ID");
    if (!is_alone && !is_from_srun) add_if_set(protocol, {launcher::none, "PMIX_RANK"});
    return found;
}

[[noreturn]] inline void refuse_launchers(launch_reader const& env, launcher_variables const& one,
                                          launcher_variables const& other) {
    auto const show = [&](launcher_variables const& names) {
        auto const rank = message(names.rank, " is ", env.text(names.rank));
        return env.has(names.ranks) ? message(rank, " and ", names.ranks, " is ", env.text(names.ranks)) : rank;
    };
    fail<config_error>("launch: ", show(one), ", but ", show(other),
                       "; unset the variables that do not describe this process's job");
}

/// Throws if the first claim may be left over, and a later one be that of the launcher that started this process.
inline void check_first_is_innermost(launch_reader const& env, std::vector<launch_claim> const& claims) {
    using enum launch_claim::source;
    auto const& first = claims.front();
    for (auto other = claims.begin() + 1; other != claims.end(); ++other) {
        if (other->least_ranks == 1 || other->agrees(first.rank, first.ranks.value_or(1))) continue;
        // A scheduler starts a launcher as its task 0, and that launcher's daemons as one task on each node.
        bool const is_outer = (other->from != mpi && other->rank == 0) ||
                              (other->from == scheduler && other->local_rank == 0 && first.least_ranks > 1) ||
                              (other->from == protocol &&
                               std::ranges::find(claims.begin(), other, other->rank, &launch_claim::rank) != other);
        if (!is_outer) refuse_launchers(env, first.names, other->names);
    }
}

/// Whether `RANK` can have been set for this process by something that the launcher `outer` started. If it was set once
/// for all of that launcher's tasks, this fails in some of them.
inline bool is_set_inside(launch_reader const& env, launch_info const& inner, launch_claim const& outer) {
    bool const is_interactive = outer.names.kind == launcher::slurm && outer.rank == 0 && env.has("SLURM_PTY_PORT");
    if (outer.least_ranks == 1 || is_interactive) return true;
    if (inner.ranks > 1 && env.has("TORCHELASTIC_RUN_ID")) return true; // It numbers its nodes as they arrive.
    if (inner.ranks < outer.least_ranks) return false;
    if (env.has("LOCAL_WORLD_SIZE")) return true;
    if (!outer.ranks) return env.has("LOCAL_RANK") && outer.rank <= inner.rank;
    // Each task holds a run of ranks, or the tasks are a run of the job's ranks.
    return inner.rank / (inner.ranks / outer.least_ranks) == outer.rank || inner.rank % outer.least_ranks == outer.rank;
}

} // namespace detail

/// Reads this process's place from its launcher's variables; without a launcher it is rank 0 of 1. The innermost
/// launcher wins, so torchrun or mpirun may run inside a Slurm or Flux job. It throws a `config_error` that names the
/// variables if one is malformed, if launchers contradict one another, or if a launcher gives no number of ranks.
inline launch_info detect_launch(environment_lookup const& lookup = [](char const* name) {
    return std::getenv(name);
}) {
    detail::launch_reader const env(lookup);
    auto const claims = detail::launch_claims(env);
    // Job scripts often export WORLD_SIZE for a later launcher, so by itself it announces none.
    if (env.has("RANK")) {
        detail::launcher_variables const names{launcher::torchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK",
                                               "LOCAL_WORLD_SIZE"};
        auto const info = env.read(names);
        auto const is_copied = [&](auto const& from) {
            return from.least_ranks > 1 && from.agrees(info.rank, info.ranks);
        };
        if (claims.empty() || std::ranges::any_of(claims, is_copied)) return info;
        if (!detail::is_set_inside(env, info, claims.front()))
            detail::refuse_launchers(env, names, claims.front().names);
        if (info.ranks == 1) detail::check_first_is_innermost(env, claims);
        return info;
    }
    if (!claims.empty()) {
        auto const info = env.read(claims.front().names);
        detail::check_first_is_innermost(env, claims);
        return info;
    }
    if (env.has("WORLD_SIZE") && !env.has("SLURM_JOB_ID"))
        detail::fail<config_error>("launch: WORLD_SIZE is ", env.text("WORLD_SIZE"),
                                   " but RANK is not set; set both or neither");
    return {};
}

namespace detail {

/// `detect_launch().ranks`, or a lower bound under a launcher that gives no number. It is for a caller that learns its
/// place elsewhere, as from MPI.
inline std::int64_t least_launched_ranks(environment_lookup const& lookup = [](char const* name) {
    return std::getenv(name);
}) {
    launch_reader const env(lookup);
    auto const claims = launch_claims(env);
    bool const is_unread = !env.has("RANK") && !claims.empty() && claims.front().names.kind == launcher::none;
    return is_unread ? claims.front().least_ranks : detect_launch(lookup).ranks;
}

} // namespace detail
} // namespace dataparallel
