#pragma once

#include <dataparallel/os/fork.hpp>
#include <dataparallel/os/thread_pool.hpp>

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <tuple>
#include <utility>

namespace dataparallel::detail {

/// Calls `step()` at least once, and again after each pause that it returns. The destructor waits for a running step,
/// except in a forked child, which does not have the thread.
class background_thread {
public:
    using pause = std::optional<std::chrono::microseconds>;

    template <class Step>
    explicit background_thread(Step const& step) {
        constexpr std::size_t threads_of_a_builder = 3; // the work, `space_watch` and `leader_file`
        state_->thread = os::start_thread("build_once", threads_of_a_builder, [&shared = *state_, step] {
            while (pause const next = step()) {
                std::unique_lock lock(shared.mutex);
                if (shared.changed.wait_for(lock, *next, [&] { return shared.is_ending; })) return;
            }
        });
    }
    background_thread(background_thread const&) = delete;
    background_thread& operator=(background_thread const&) = delete;
    ~background_thread() {
        if (home_.is_inherited()) {
            std::ignore = state_.release();
            return;
        }
        {
            std::scoped_lock const lock(state_->mutex);
            state_->is_ending = true;
        }
        state_->changed.notify_one();
        state_->thread.join();
    }

private:
    struct state {
        std::mutex mutex;
        std::condition_variable changed;
        bool is_ending = false;
        std::thread thread;
    };

    std::unique_ptr<state> state_ = std::make_unique<state>();
    os::home_process home_;
};

} // namespace dataparallel::detail
