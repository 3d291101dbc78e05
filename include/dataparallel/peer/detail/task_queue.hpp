#pragma once

#include <dataparallel/os/thread_pool.hpp>
#include <dataparallel/peer/detail/context.hpp>

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

namespace dataparallel::detail::peer {

/// Runs tasks in order on one thread, and keeps the first failure until it is asked for.
class task_queue {
public:
    explicit task_queue(context const& shared) : thread_(1, "peer_cache", shared.threads) {}
    task_queue(task_queue const&) = delete;
    task_queue& operator=(task_queue const&) = delete;
    ~task_queue() { wait(); }

    /// Waits while the queue is full, which bounds the memory of a producer that outruns its disk.
    void add(std::function<void()> task) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [this] { return added_ - finished_ < max_pending; });
        thread_.post([this, work = std::move(task)](std::size_t) { run(work); });
        ++added_;
    }

    /// For the tasks that were added before the call.
    void wait() {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [this, target = added_] { return finished_ >= target; });
    }

    void flush() {
        wait();
        std::scoped_lock const lock(mutex_);
        if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    }

private:
    static constexpr std::size_t max_pending = 8;

    void run(std::function<void()> const& task) {
        std::exception_ptr failure;
        try {
            task();
        } catch (...) {
            failure = std::current_exception();
        }
        std::scoped_lock const lock(mutex_);
        if (!failure_) failure_ = std::move(failure);
        ++finished_;
        changed_.notify_all();
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::size_t added_ = 0;
    std::size_t finished_ = 0;
    std::exception_ptr failure_;
    os::thread_pool thread_;
};

} // namespace dataparallel::detail::peer
