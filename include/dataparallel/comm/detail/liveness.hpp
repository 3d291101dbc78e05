#pragma once

#include <dataparallel/os/thread_pool.hpp>

#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <future>
#include <thread>

namespace dataparallel::detail {

enum class presence : std::uint32_t { absent, here, left, dead };

/// Tells other processes whether one lives and runs. It lies in shared memory that starts as zeros. The kernel releases
/// a robust mutex however its owner ends, and whether or not the owner has forked or been reaped.
struct liveness {
    using clock = std::chrono::steady_clock;

    std::atomic<presence> state;
    std::atomic<clock::rep> next_heartbeat;
    pthread_mutex_t held;

    presence probe() {
        if (state != presence::here) return state;
        int const result = pthread_mutex_trylock(&held);
        if (result == EBUSY) return state;
        auto expected = presence::here; // a holder that leaves says so before it unlocks
        state.compare_exchange_strong(expected, presence::dead);
        if (result == 0 || result == EOWNERDEAD) pthread_mutex_unlock(&held);
        return state;
    }

    /// A guess, since a loaded machine can delay a heartbeat too.
    bool seems_stopped(clock::duration tolerance) {
        return probe() == presence::here && (clock::now() - tolerance).time_since_epoch().count() > next_heartbeat;
    }
};

/// Shows that this process lives. A mutex belongs to a thread, so this has one of its own: the thread that made a
/// communicator may end before the communicator does. A forked child must not destroy its copy.
class liveness_thread {
public:
    liveness_thread(liveness& shown, std::chrono::milliseconds period) {
        pthread_mutexattr_t kind;
        pthread_mutexattr_init(&kind);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&shown.held, &kind);
        pthread_mutexattr_destroy(&kind);
        auto const started = start_.get_future();
        thread_ = os::start_thread("shm", 1, [this, &shown, period, ended = end_.get_future()] {
            sigset_t all; // the program's signals are for its own threads
            sigfillset(&all);
            pthread_sigmask(SIG_BLOCK, &all, nullptr);
            auto const beat = [&] {
                shown.next_heartbeat = (liveness::clock::now() + period).time_since_epoch().count();
            };
            pthread_mutex_lock(&shown.held);
            beat();
            shown.state = presence::here;
            start_.set_value();
            while (ended.wait_for(period) == std::future_status::timeout) beat();
            shown.state = presence::left;
            pthread_mutex_unlock(&shown.held);
        });
        started.wait();
    }
    liveness_thread(liveness_thread const&) = delete;
    liveness_thread& operator=(liveness_thread const&) = delete;

    ~liveness_thread() {
        end_.set_value();
        thread_.join();
    }

private:
    std::promise<void> start_;
    std::promise<void> end_;
    std::thread thread_;
};

} // namespace dataparallel::detail
