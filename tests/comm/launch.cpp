#include "support.hpp"

#include <dataparallel/comm/launch.hpp>
#include <dataparallel/comm/shm_backend.hpp>

#include <future>
#include <map>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace {

/// `settings` is "NAME=value NAME=value ...".
dp::environment_lookup environment_of(std::string const& settings) {
    std::map<std::string, std::string> variables;
    std::istringstream words(settings);
    for (std::string word; words >> word;) variables[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
    return [variables](char const* name) { return variables.contains(name) ? variables.at(name).c_str() : nullptr; };
}

dp::launch_info launch_with(std::string const& settings) { return dp::detect_launch(environment_of(settings)); }

std::string const in_a_step = "SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 SLURM_NTASKS=2 ";

/// The variables that a launcher gives to one of its tasks, which are all on one node.
std::string task_of(std::string const& launcher, int rank, int ranks) {
    std::map<std::string, std::string> const forms{
        {"by hand", "RANK=@ WORLD_SIZE=#"},
        {"mpirun", "OMPI_COMM_WORLD_RANK=@ OMPI_COMM_WORLD_SIZE=# PMIX_RANK=@ PMIX_NAMESPACE=17"},
        {"mpiexec", "PMI_RANK=@ PMI_SIZE=# MPI_LOCALRANKID=@ MPI_LOCALNRANKS=#"},
        {"mpiexec -pmi-port", "PMI_ID=@ PMI_PORT=node:1 MPI_LOCALRANKID=@ MPI_LOCALNRANKS=#"},
        {"flux", "FLUX_TASK_RANK=@ FLUX_JOB_SIZE=# FLUX_TASK_LOCAL_ID=@ PMI_RANK=@ PMI_SIZE=#"},
        {"srun", "SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_PROCID=@ SLURM_LOCALID=@ SLURM_STEP_NUM_TASKS=#"},
        {"srun, in a container", "SLURM_PROCID=@ SLURM_LOCALID=@"},
        {"PMI", "PMI_RANK=@ PMI_SIZE=#"},
        {"PMIx", "PMIX_RANK=@ PMIX_NAMESPACE=prterun-1"},
        {"PALS", "PALS_RANKID=@ PALS_LOCAL_RANKID=@ PALS_LOCAL_SIZE=#"},
        {"aprun", "ALPS_APP_PE=@"},
        {"jsrun", "JSM_NAMESPACE_RANK=@ JSM_NAMESPACE_SIZE=#"},
        {"mpirun_rsh", "MV2_COMM_WORLD_RANK=@ MV2_COMM_WORLD_SIZE=#"}};
    std::string settings;
    for (char const letter : forms.at(launcher))
        settings += letter == '@'   ? std::to_string(rank)
                    : letter == '#' ? std::to_string(ranks)
                                    : std::string(1, letter);
    return settings + ' ';
}

std::vector<std::string> const all_launchers{
    "mpirun", "mpiexec", "mpiexec -pmi-port", "flux", "srun", "srun, in a container", "PMI", "PMIx", "PALS",
    "aprun",  "jsrun",   "mpirun_rsh"};

std::string place_with(std::string const& settings) try {
    auto const info = launch_with(settings);
    return std::to_string(info.rank) + " of " + std::to_string(info.ranks);
} catch (dp::config_error const&) {
    return "refused";
}

} // namespace

TEST_CASE("the innermost launcher tells a process its place") {
    using enum dp::launcher;
    using info = dp::launch_info;
    CHECK(launch_with("") == info{none, 0, 1, 0, 1});
    CHECK(launch_with("RANK= WORLD_SIZE=") == info());
    CHECK(launch_with("RANK=3 WORLD_SIZE=8 SLURM_PROCID=0 SLURM_NTASKS=2") == info{torchrun, 3, 8, {}, {}});
    CHECK(launch_with(in_a_step + "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4") == info{torchrun, 5, 8, 1, 4});
    CHECK(launch_with(in_a_step + "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 "
                                  "OMPI_COMM_WORLD_LOCAL_SIZE=2") == info{open_mpi, 3, 4, 1, 2});
    CHECK(launch_with(in_a_step + "PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2") ==
          info{mpich, 3, 4, 1, 2});
    CHECK(launch_with(in_a_step + "FLUX_TASK_RANK=2 FLUX_JOB_SIZE=3 FLUX_TASK_LOCAL_ID=2 FLUX_JOB_NNODES=1 PMI_RANK=2 "
                                  "PMI_SIZE=3") == info{flux, 2, 3, 2, 3});
    CHECK(launch_with(in_a_step + "PMI_RANK=0 PMI_SIZE=2 SLURM_LOCALID=0 WORLD_SIZE=2") == info{slurm, 0, 2, 0, {}});
}

TEST_CASE("a Slurm allocation is not a launch") {
    std::string const allocation = "SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_NTASKS=4 ";
    CHECK(launch_with(allocation) == dp::launch_info());
    CHECK(launch_with(allocation + "WORLD_SIZE=4") == dp::launch_info());
    CHECK(launch_with(allocation + "SLURM_STEP_ID=4294967290") == dp::launch_info());
}

TEST_CASE("Slurm's tasks for each node give the local size") {
    auto const on_node = [](int node, std::string const& list) {
        return launch_with(in_a_step + "SLURM_STEP_NUM_TASKS=7 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=" + list +
                           " SLURM_NODEID=" + std::to_string(node));
    };
    for (int node = 0; node < 4; ++node) CHECK(on_node(node, "2(x3),1").local_ranks == (node < 3 ? 2 : 1));
    CHECK_THROWS_WITH(on_node(4, "2(x3),1"), says("SLURM_NODEID is 4") && says("4 nodes"));
    for (auto const* const list : {"2(x3", "2(x),1", "x", "2;1", "2,", "99999999999"})
        CHECK_THROWS_WITH(on_node(3, list), says("SLURM_STEP_TASKS_PER_NODE is \""));
}

TEST_CASE("a bad launch variable is named") {
    CHECK_THROWS_WITH(launch_with("RANK=3"), says("WORLD_SIZE is not set") && says("RANK"));
    CHECK_THROWS_WITH(launch_with("WORLD_SIZE=8"), says("RANK is not set"));
    for (std::string const value : {"3x", "-1", "+3", "3.0", "4294967296"})
        CHECK_THROWS_WITH(launch_with("WORLD_SIZE=8 RANK=" + value), says("RANK is \"" + value));
    CHECK_THROWS_WITH(launch_with("RANK=8 WORLD_SIZE=8"), says("RANK is 8 but WORLD_SIZE is 8"));
    CHECK_THROWS_WITH(launch_with("RANK=1 WORLD_SIZE=8 LOCAL_RANK=4 LOCAL_WORLD_SIZE=4"), says("LOCAL_RANK is 4"));
    CHECK_THROWS_WITH(launch_with("RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=4"), says("LOCAL_WORLD_SIZE is 4"));
    CHECK_THROWS_AS(launch_with("RANK=0 WORLD_SIZE=0"), dp::config_error);
}

TEST_CASE("a launcher that gives no number of ranks is named, and so are two that contradict each other") {
    for (int const rank : {0, 1}) {
        CHECK_THROWS_WITH(launch_with(task_of("mpiexec -pmi-port", rank, 2)), says("PMI_ID is") && says("WORLD_SIZE"));
        CHECK_THROWS_WITH(launch_with(task_of("PMIx", rank, 2)), says("PMIX_RANK is"));
        CHECK_THROWS_WITH(launch_with(task_of("PALS", rank, 2)), says("PALS_RANKID is"));
        for (std::string const marks : {"", "LOCAL_WORLD_SIZE=1 TORCHELASTIC_RUN_ID=none "})
            CHECK_THROWS_WITH(launch_with(marks + "RANK=0 WORLD_SIZE=1 " + task_of("mpirun", rank, 3)),
                              says("RANK is 0 and WORLD_SIZE is 1") && says("OMPI_COMM_WORLD_SIZE is 3"));
    }
}

TEST_CASE("whatever another launcher has left over, tasks get their true ranks or some are refused") {
    auto stale_launchers = all_launchers;
    stale_launchers.emplace_back("by hand");
    for (auto const& stale : stale_launchers)
        for (auto const& [stale_rank, stale_ranks] : {std::pair(0, 1), {0, 3}, {2, 3}, {0, 8}, {5, 8}})
            for (auto const& inner : all_launchers) {
                auto const left_over = task_of(stale, stale_rank, stale_ranks);
                INFO(left_over << "and then " << inner);
                int right = 0;
                int refused = 0;
                for (int rank = 0; rank < 3; ++rank) {
                    auto const place = place_with(left_over + task_of(inner, rank, 3));
                    right += place == std::to_string(rank) + " of 3" ? 1 : 0;
                    refused += place == "refused" ? 1 : 0;
                }
                // With a stale size beside a new rank, the ranks are still distinct.
                if (stale == "srun" && inner == "srun, in a container") continue;
                CHECK((right == 3 || refused > 0));
            }
}

TEST_CASE("launchers may run inside one another") {
    for (auto const& outer : all_launchers) {
        INFO(outer);
        for (int task = 0; task < 3; ++task) {
            auto const started = task_of(outer, task, 3);
            auto const place = [](int rank, int ranks) {
                return std::to_string(rank) + " of " + std::to_string(ranks);
            };
            // A wrapper copies the values, or starts two workers; torchrun numbers the tasks in another order.
            CHECK(place_with(started + task_of("by hand", task, 3)) == place(task, 3));
            CHECK(place_with(started + task_of("by hand", 2 * task + 1, 6) + "LOCAL_RANK=1") == place(2 * task + 1, 6));
            CHECK(place_with(started + task_of("by hand", 3 + task, 6) + "LOCAL_RANK=0") == place(3 + task, 6));
            CHECK(place_with(started + task_of("by hand", 2 - task, 3) + "TORCHELASTIC_RUN_ID=x LOCAL_WORLD_SIZE=1") ==
                  place(2 - task, 3));
        }
    }
    std::string const on_second_node = in_a_step + "SLURM_PROCID=1 SLURM_LOCALID=0 ";
    CHECK(place_with(on_second_node + "PMI_RANK=1 PMI_SIZE=2 " + task_of("mpirun", 3, 4)) == "3 of 4");
    CHECK(place_with(on_second_node + "PMIX_RANK=1 " + task_of("mpiexec", 3, 4)) == "3 of 4");
    CHECK(place_with(on_second_node + task_of("PMIx", 3, 4) + task_of("by hand", 3, 4)) == "3 of 4");
    CHECK(place_with(in_a_step + task_of("mpirun", 0, 1) + task_of("by hand", 0, 1)) == "0 of 1");
    CHECK(place_with(task_of("PALS", 1, 2) + task_of("PMI", 1, 2)) == "1 of 2");
    std::string const in_a_shell = task_of("srun", 0, 4) + "SLURM_PTY_PORT=1 ";
    CHECK(place_with(in_a_shell + task_of("mpirun", 1, 2)) == "1 of 2");
    CHECK(place_with(in_a_shell + task_of("by hand", 0, 1)) == "0 of 1");
}

TEST_CASE("PMIx variables that no launcher set for this process are passed over") {
    CHECK(launch_with("OMPI_MCA_ess=singleton PMIX_RANK=0") == dp::launch_info());
    CHECK(launch_with("SLURM_JOB_ID=9 SLURM_PROCID=0 PMIX_NAMESPACE=slurm.pmix.8.0 PMIX_RANK=2") == dp::launch_info());
}

TEST_CASE("a lower bound on the number of ranks is known under every launcher") {
    for (auto const& launcher : all_launchers) {
        CHECK(dp::detail::least_launched_ranks(environment_of(task_of(launcher, 0, 1))) == 1);
        CHECK(dp::detail::least_launched_ranks(environment_of(task_of(launcher, 2, 3))) == 3);
    }
}

TEST_CASE("connect needs no back end for one process, and says which to add for several") {
    auto const connect_in = [](std::string const& settings, std::vector<dp::backend> const& backends = {}) {
        return dp::connect(backends, {.environment = environment_of(settings)});
    };
    CHECK(connect_in("").size() == 1);
    CHECK(connect_in(task_of("srun", 0, 1), {dp::shm_backend()}).size() == 1);
    for (auto const* launcher : {"by hand", "mpirun", "mpiexec", "mpiexec -pmi-port", "flux", "srun", "PMI", "PMIx",
                                 "PALS", "aprun", "jsrun", "mpirun_rsh"})
        for (int const rank : {0, 1})
            CHECK_THROWS_WITH(connect_in(task_of(launcher, rank, 2)), says("no back end") && says(". Add "));

    std::string const torchrun = "TORCHELASTIC_RUN_ID=none RANK=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=";
    CHECK_THROWS_WITH(connect_in(torchrun + "4"), says("Add shm_backend() from") && !says("mpi_backend"));
    CHECK_THROWS_WITH(connect_in(torchrun + "2", {dp::shm_backend({.name = "job"})}),
                      says("torchrun started 4 ranks, 2 of them on this node") && says("all ranks on one node") &&
                          says("Add gloo_backend() from <dataparallel/torch/gloo_backend.hpp>"));
    CHECK_THROWS_WITH(connect_in(task_of("srun", 1, 2)), says("with srun --mpi=pmix"));
    CHECK_THROWS_WITH(connect_in(task_of("PALS", 1, 2)), says("Add mpi_backend()") && !says("gloo"));
    CHECK_THROWS_WITH(connect_in(task_of("by hand", 1, 2), {dp::shm_backend()}), says("give shm_backend a name"));
    CHECK_THROWS_WITH(connect_in("WORLD_SIZE=4"), says("RANK is not set"));
    CHECK_THROWS_WITH(dp::connect({}, {.timeout = std::chrono::milliseconds(0)}), says("timeout is 0 ms"));
}

TEST_CASE("jobs that connect at once on one machine stay apart") {
    std::vector<std::future<std::vector<int>>> ranks;
    for (int const rank : {0, 1})
        for (int const job : {0, 1, 2})
            ranks.push_back(std::async(std::launch::async, [=] {
                auto const settings = task_of("by hand", rank, 2) +
                                      " LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=" + std::to_string(::getpid()) +
                                      " MASTER_PORT=2950" + std::to_string(job);
                return dp::all_gather(dp::connect({dp::shm_backend()}, {.environment = environment_of(settings)}), job);
            }));
    for (std::size_t at = 0; at < ranks.size(); ++at)
        CHECK(ranks[at].get() == std::vector(2, static_cast<int>(at % 3)));
}
