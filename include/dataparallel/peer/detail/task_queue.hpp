#pragma once

#include <dataparallel/os/thread_pool.hpp>
#include <dataparallel/peer/detail/context.hpp>

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>

namespace dataparallel::detail::peer {

/// Runs tasks in order on one thread, and keeps the first failure until it is asked for.
class task_queue {
public:
    explicit task_queue(context const& shared) : shared_(shared), thread_(1, "peer_cache", shared.threads) {}

    /// `what` names the task in errors. It waits up to `busy_timeout` while the queue is full, which bounds the memory
    /// of a producer that outruns its disk.
    void add(std::string what, std::function<void()> task) {
        std::unique_lock lock(mutex_);
        require(lock, after(shared_.options.busy_timeout), [this] { return pending_.size() < max_pending; });
        pending_.push_back(std::move(what));
        thread_.post([this, kept = shared_.owner.lock(), work = std::move(task)](std::size_t) { run(work); });
    }

    /// Whether the tasks that were added before the call have ended by the deadline.
    bool try_wait(clock::time_point deadline) {
        std::unique_lock lock(mutex_);
        return changed_.wait_until(lock, deadline, [this, target = added()] { return finished_ >= target; });
    }

    /// Throws if they have not.
    void wait(clock::time_point deadline) {
        std::unique_lock lock(mutex_);
        require(lock, deadline, [this, target = added()] { return finished_ >= target; });
    }

    void throw_first_failure() {
        std::scoped_lock const lock(mutex_);
        if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    }

    /// Call it once `stopping` is set. It drops the tasks that have not begun, and leaves one that outlasts the
    /// deadline.
    void join(clock::time_point deadline) {
        {
            std::scoped_lock const lock(mutex_);
            changed_.notify_all();
        }
        thread_.join(deadline);
    }

private:
    static constexpr std::size_t max_pending = 8;

    std::size_t added() const { return finished_ + pending_.size(); }

    template <class Condition>
    void require(std::unique_lock<std::mutex>& lock, clock::time_point deadline, Condition const& holds) {
        if (!changed_.wait_until(lock, deadline, [&] { return shared_.stopping || holds(); }))
            fail<cache_error>("peer_cache: ", pending_.front(),
                              " has not ended in time; check the source and the disk, ",
                              "or raise busy_timeout or the timeout of close");
        shared_.require_running();
    }

    void run(std::function<void()> const& task) {
        std::exception_ptr failure;
        try {
            task();
        } catch (...) {
            failure = std::current_exception();
        }
        std::scoped_lock const lock(mutex_);
        if (!failure_) failure_ = std::move(failure);
        pending_.pop_front();
        ++finished_;
        changed_.notify_all();
    }

    context const& shared_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::string> pending_;
    std::size_t finished_ = 0;
    std::exception_ptr failure_;
    os::thread_pool thread_;
};

} // namespace dataparallel::detail::peer
