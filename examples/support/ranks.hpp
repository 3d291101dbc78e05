#pragma once

// Gives an example its ranks: those of its launcher, or else threads or processes. Link the components `mpi` and `shm`.

#include <dataparallel/comm/local_ranks.hpp>
#include <dataparallel/comm/mpi_backend.hpp>
#include <dataparallel/comm/shm_backend.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <CLI/CLI.hpp>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

namespace dp = dataparallel;

/// Adds `--backend` and `--ranks` to a command line. After parsing, `run` starts the ranks.
class rank_runner {
public:
    using body = std::function<void(dp::any_communicator&)>;

    explicit rank_runner(CLI::App& app, int default_ranks = 4) : ranks_(default_ranks) {
        app.add_option("--backend", backend_, "How ranks communicate [threads; under a launcher, what suits it]")
            ->check(CLI::IsMember({"threads", "shm", "mpi"}));
        ranks_option_ = app.add_option("--ranks", ranks_, "Number of ranks, unless a launcher sets it")
                            ->check(CLI::Range(1, 256))
                            ->capture_default_str();
    }
    rank_runner(rank_runner const&) = delete;
    rank_runner& operator=(rank_runner const&) = delete;

    /// Runs `work` on every rank and returns the exit code. An error is printed once.
    int run(body const& work) const {
        try {
            auto const launch = dp::detect_launch();
            check_launch(launch);
            if (launcher_decides(launch)) return run_launched(dp::connect(backends()), work);
            if (backend_ == "shm")
                dp::run_local_ranks({.ranks = ranks_}, work);
            else
                dp::testing::run_ranks(ranks_, work);
            return EXIT_SUCCESS;
        } catch (std::exception const& problem) {
            return report(problem);
        }
    }

private:
    static int report(std::exception const& problem) {
        std::fprintf(stderr, "error: %s\n", problem.what());
        return EXIT_FAILURE;
    }

    bool launcher_decides(dp::launch_info const& launch) const {
        return launch.ranks > 1 || backend_ == "mpi" || (backend_.empty() && launch.launcher != dp::launcher::none);
    }

    void check_launch(dp::launch_info const& launch) const {
        auto const started = std::to_string(launch.ranks);
        if (backend_ == "threads" && launch.ranks > 1)
            throw dp::config_error("each of the " + started +
                                   " processes would run the whole job; drop --backend threads");
        if (launcher_decides(launch) && ranks_option_->count() != 0 && ranks_ != launch.ranks)
            throw dp::config_error("--ranks is " + std::to_string(ranks_) + " but the job was started with " + started +
                                   "; set the number with mpirun -n");
    }

    std::vector<dp::backend> backends() const {
        if (backend_ == "mpi") return {dp::mpi_backend()};
        if (backend_.empty()) return {dp::shm_backend(), dp::mpi_backend()};
        // Ranks that are started by hand have no launcher to name their job, but they have one parent.
        return {dp::shm_backend(), dp::shm_backend({.name = "example-" + std::to_string(::getppid())})};
    }

    /// For ranks that a launcher started. Rank 0 reports a failure that all share, before any of them exits.
    static int run_launched(dp::any_communicator comm, body const& work) {
        try {
            dp::run_together(comm, [&] { work(comm); });
            return EXIT_SUCCESS;
        } catch (std::exception const& problem) {
            if (comm.rank() == 0) report(problem);
            dp::barrier(comm);
            return EXIT_FAILURE;
        }
    }

    std::string backend_;
    int ranks_;
    CLI::Option* ranks_option_;
};
