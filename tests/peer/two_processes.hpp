#pragma once

#include "cluster.hpp"

#include <dataparallel/comm/shm.hpp>

#include <sys/prctl.h>
#include <sys/wait.h>

enum class child_role { own_node, serves_both, is_served };

/// A job of two ranks, of which rank 1 is a child process that runs `work` and then only serves.
class two_processes {
public:
    two_processes(cluster const& job, dp::peer_cache_options options, child_role role = child_role::own_node,
                  std::function<void(dp::peer_cache const&)> const& work = {})
        : child_(::fork()) {
        REQUIRE(child_ >= 0);
        int const rank = child_ == 0 ? 1 : 0;
        options = job.options_for(role == child_role::own_node ? rank : 0, options);
        auto const join = [&] {
            dp::any_communicator comm =
                dp::shm_communicator({.name = job.scratch.path().filename(), .rank = rank, .ranks = 2, .timeout = 60s});
            int const serving = role == child_role::own_node ? rank : role == child_role::serves_both ? 1 : 0;
            // The first to reach a directory serves it.
            for (int tries = 0; tries < 20 && (!cache_ || cache_->serving_rank() != serving); ++tries) {
                if (cache_) cache_->close();
                cache_ =
                    std::make_unique<dp::peer_cache>(dawdler{comm, rank == serving ? 0ms : 5ms}, job.source, options);
            }
            if (rank == 1 && work) work(*cache_);
            dp::barrier(comm);
            return cache_->serving_rank() == serving;
        };
        if (rank == 0) {
            REQUIRE(join());
            return;
        }
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        try {
            join();
            std::this_thread::sleep_for(5min);
        } catch (...) {
            ::_exit(EXIT_FAILURE);
        }
        ::_exit(EXIT_SUCCESS);
    }
    two_processes(two_processes const&) = delete;
    two_processes& operator=(two_processes const&) = delete;
    ~two_processes() {
        ::kill(child_, SIGKILL);
        ::waitpid(child_, nullptr, 0);
    }

    /// Returns once the signal has had its effect.
    void signal_child(int signal) const {
        siginfo_t state{};
        ::kill(child_, signal);
        ::waitid(P_PID, static_cast<id_t>(child_), &state, WEXITED | WSTOPPED | WCONTINUED | WNOWAIT);
    }

    dp::peer_cache& cache() const { return *cache_; }

private:
    /// Leaves each exchange late.
    struct dawdler {
        dp::any_communicator comm;
        std::chrono::milliseconds delay;

        int rank() const { return comm.rank(); }
        int size() const { return comm.size(); }
        void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) const {
            comm.all_gather(mine, all);
            std::this_thread::sleep_for(delay);
        }
    };

    pid_t child_;
    std::unique_ptr<dp::peer_cache> cache_;
};
