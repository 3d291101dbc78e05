#pragma once

#include <dataparallel/os/thread_pool.hpp>
#include <dataparallel/testing/detail/thread_communicator.hpp>

#include <chrono>
#include <cstdlib>
#include <exception>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace dataparallel::testing {

/// The job that `run_ranks` and `try_ranks` run on threads.
struct thread_ranks_options {
    /// The threads to start; at most 4,096.
    count ranks = 1;
    /// How long a rank waits for one that is busy. Ranks that have left, and deadlocks, are reported at once.
    std::chrono::milliseconds timeout = std::chrono::minutes(5);
    /// What is to go wrong, on which rank and in which call.
    std::vector<fault> faults = {};
};

/// How one rank ended.
struct rank_outcome {
    std::exception_ptr error;           ///< null if the rank returned
    std::string message;                ///< what `error` says
    std::vector<collective_call> calls; ///< the collectives that it entered, on all its communicators

    /// Whether the rank returned without an error.
    bool ok() const { return !error; }
};

} // namespace dataparallel::testing

namespace dataparallel::detail {

struct thread_job {
    std::vector<testing::rank_outcome> outcomes;
    std::exception_ptr first_cause;
};

inline std::shared_ptr<thread_world> make_world(testing::thread_ranks_options const& options) {
    constexpr int max_ranks = 4096;
    if (require_positive(options.ranks, "run_ranks: ranks") > max_ranks)
        fail<config_error>("run_ranks: ranks is ", options.ranks, " but the limit is ", max_ranks,
                           " threads; use a scripted_communicator for a larger job");
    if (options.timeout.count() <= 0)
        fail<config_error>("run_ranks: timeout is ", options.timeout.count(), " ms; it must be positive");
    for (auto const& fault : options.faults)
        if (fault.rank.value() >= options.ranks.value())
            fail<config_error>("run_ranks: a fault is for rank ", fault.rank, " but there are ", options.ranks,
                               " ranks");
    auto world = std::make_shared<thread_world>();
    world->members.resize(options.ranks);
    world->faults = options.faults;
    world->timeout = options.timeout;
    return world;
}

inline thread_job run_threads(testing::thread_ranks_options const& options,
                              std::function<void(any_communicator&)> const& body) {
    auto const world = make_world(options);
    std::vector<int> ranks(options.ranks);
    std::iota(ranks.begin(), ranks.end(), 0);
    auto const everyone = std::make_shared<thread_group>(ranks);
    thread_job job{std::vector<testing::rank_outcome>(ranks.size()), nullptr};

    auto const finish = [&](int rank, std::exception_ptr failure) {
        std::scoped_lock const lock(world->mutex);
        auto& me = (*world)[rank];
        if (me.killed) failure = std::make_exception_ptr(comm_error(message("rank ", rank, ' ', me.gone)));
        auto const text = failure ? what_of(failure) : "";
        if (!me.killed) me.gone = failure ? "has left with an error: " + text : "has left: its function returned";
        if (failure && (!job.first_cause || remoteness_of(failure) < remoteness_of(job.first_cause)))
            job.first_cause = failure;
        job.outcomes[static_cast<std::size_t>(rank)] = {failure, text, me.calls};
        world->changed.notify_all();
    };
    auto const run = [&](int rank) {
        thread_communicator mine(
            std::make_shared<thread_member>(group_state::whole_job(ranks.size()), world, everyone, rank));
        os::home_process const rank_process;
        std::exception_ptr failure;
        try {
            (*world)[rank].thread = std::this_thread::get_id();
            any_communicator comm(mine);
            body(comm);
        } catch (...) {
            failure = std::current_exception();
        }
        if (rank_process.is_inherited()) ::_exit(failure ? EXIT_FAILURE : EXIT_SUCCESS); // It has nowhere to return to.
        finish(rank, std::move(failure));
    };
    std::vector<std::thread> threads;
    threads.reserve(ranks.size());
    for (int const rank : ranks) {
        try {
            threads.push_back(os::start_thread("run_ranks", ranks.size(), [&run, rank] { run(rank); }));
        } catch (...) {
            finish(rank, std::current_exception());
        }
    }
    for (auto& thread : threads) thread.join();
    return job;
}

} // namespace dataparallel::detail

namespace dataparallel::testing {

/// Calls `body(any_communicator&)` on a thread for each rank, and rethrows the first cause if any of them throws.
/// If `body` returns a value, the values are returned in rank order.
template <std::invocable<any_communicator&> Body>
auto run_ranks(thread_ranks_options const& options, Body&& body) {
    using result = std::decay_t<std::invoke_result_t<Body&, any_communicator&>>;
    if constexpr (std::is_void_v<result>) {
        auto const job = detail::run_threads(options, [&](any_communicator& comm) { body(comm); });
        if (job.first_cause) std::rethrow_exception(job.first_cause);
    } else {
        std::mutex mutex;
        std::map<int, result> by_rank;
        run_ranks(options, [&](any_communicator& comm) {
            int const rank = comm.rank();
            result value = body(comm);
            std::scoped_lock const lock(mutex);
            by_rank.emplace(rank, std::move(value));
        });
        std::vector<result> results;
        results.reserve(by_rank.size());
        for (auto& entry : by_rank) results.push_back(std::move(entry.second));
        return results;
    }
}

template <detail::integer Ranks, std::invocable<any_communicator&> Body>
auto run_ranks(Ranks ranks, Body&& body) {
    return run_ranks(thread_ranks_options{.ranks = ranks}, body);
}

/// The same for a `count`, which braces must not match.
template <std::same_as<count> Ranks, std::invocable<any_communicator&> Body>
auto run_ranks(Ranks ranks, Body&& body) {
    return run_ranks(ranks.value(), body);
}

/// As `run_ranks`, but returns how each rank ended in place of throwing.
inline std::vector<rank_outcome> try_ranks(thread_ranks_options const& options,
                                           std::function<void(any_communicator&)> const& body) {
    return detail::run_threads(options, body).outcomes;
}

} // namespace dataparallel::testing
