#pragma once

// Asio's pool is not used, since it deadlocks if a thread cannot start, and cannot leave a stuck one behind.

#include <dataparallel/os/fork.hpp>

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace dataparallel::detail::os {

/// `who` names the owner for the user, and `needed` is the number of all its threads.
template <class Work>
std::thread start_thread(std::string_view who, std::size_t needed, Work work) {
    try {
        return std::thread(std::move(work));
    } catch (std::system_error const& problem) {
        fail<config_error>(who, ": it needs ", needed, needed == 1 ? " thread" : " threads",
                           ", and the system refuses one: ", problem.code().message(),
                           "; raise the limit on processes (ulimit -u, or the container's), or use fewer threads");
    }
}

/// Starts tasks in the order of their posting. A forked child may only destroy its copy.
class thread_pool {
public:
    /// It gets its thread's number in the pool, from 0, and must not throw.
    using task = std::function<void(std::size_t)>;

    /// `who` and `needed` are those of `start_thread`.
    thread_pool(std::size_t threads, std::string_view who, std::size_t needed) : thread_pool() {
        shared_->threads.reserve(threads);
        for (std::size_t number = 0; number < threads; ++number)
            shared_->threads.push_back(start_thread(who, needed, [all = shared_, number] { all->serve(number); }));
    }
    thread_pool(thread_pool const&) = delete;
    thread_pool& operator=(thread_pool const&) = delete;
    /// In a child the threads' references keep the shared state, whose mutex may be held for good, from being touched.
    ~thread_pool() {
        if (!home_.is_inherited()) join();
    }

    /// False if the system refuses. No other thread may add one or call `join` meanwhile.
    bool try_add_thread() try {
        shared_->threads.emplace_back([all = shared_, number = shared_->threads.size()] { all->serve(number); });
        return true;
    } catch (std::exception const&) {
        return false;
    }

    /// After `stop` it drops the task.
    void post(task work) {
        {
            std::scoped_lock const lock(shared_->mutex);
            if (shared_->is_stopped) return;
            shared_->waiting.push_back(std::move(work));
        }
        shared_->has_work.notify_one();
    }

    /// Drops the tasks that have not started, and does not wait for the others.
    void stop() {
        std::deque<task> dropped;
        std::scoped_lock const lock(shared_->mutex);
        shared_->is_stopped = true;
        dropped.swap(shared_->waiting);
        shared_->has_work.notify_all();
    }

    /// Stops, and waits for the running tasks. If some still run at the deadline, it leaves them to end by themselves
    /// and returns false; such a task must own all that it uses.
    bool join(std::optional<std::chrono::steady_clock::time_point> deadline = {}) {
        stop();
        bool has_ended = true;
        if (deadline) {
            std::unique_lock lock(shared_->mutex);
            has_ended = shared_->thread_ended.wait_until(lock, *deadline,
                                                         [&] { return shared_->ended == shared_->threads.size(); });
        }
        for (std::thread& thread : shared_->threads)
            if (thread.joinable()) has_ended ? thread.join() : thread.detach();
        return has_ended;
    }

private:
    struct state {
        std::mutex mutex;
        std::condition_variable has_work;
        std::condition_variable thread_ended;
        std::deque<task> waiting;
        std::vector<std::thread> threads;
        std::size_t ended = 0;
        bool is_stopped = false;

        void serve(std::size_t number) {
            while (task const work = take()) work(number);
        }

        task take() {
            std::unique_lock lock(mutex);
            has_work.wait(lock, [this] { return is_stopped || !waiting.empty(); });
            if (is_stopped) {
                ++ended;
                thread_ended.notify_all();
                return {};
            }
            task next = std::move(waiting.front());
            waiting.pop_front();
            return next;
        }
    };

    /// Delegating to it makes the destructor end the threads that did start.
    thread_pool() = default;

    std::shared_ptr<state> shared_ = std::make_shared<state>();
    home_process home_;
};

} // namespace dataparallel::detail::os
