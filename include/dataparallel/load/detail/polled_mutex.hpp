#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <thread>

namespace dataparallel::detail {

/// Guards a state that changes every few microseconds, so that sleeping and waking cost more than waiting does.
class polled_mutex {
public:
    using lock_type = std::unique_lock<std::mutex>;

    lock_type lock() {
        lock_type made(mutex_, std::defer_lock);
        acquire(made);
        return made;
    }

    static void acquire(lock_type& lock) {
        for (int tries = 0; tries < 200; ++tries)
            if (lock.try_lock()) return;
        lock.lock();
    }

    /// Call it with the lock, after each change that somebody may poll for.
    void note_change() { changes_.store(changes_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }

    /// Waits a moment for `ready()`, and returns it. It yields, in case the thread that it waits for needs this core.
    /// On a busy machine that gives away a whole time slice, so it then stops for a while.
    template <class Ready>
    bool poll(lock_type& lock, Ready const& ready) {
        auto now = clock::now();
        if (now < poll_again_at_) return ready();
        auto const end = now + std::chrono::microseconds(20);
        while (!ready()) {
            if (now >= end) return false;
            auto const seen = changes_.load(std::memory_order_relaxed);
            lock.unlock();
            do std::this_thread::yield();
            while ((now = clock::now()) < end && changes_.load(std::memory_order_relaxed) == seen);
            acquire(lock);
            if (now - end > std::chrono::microseconds(500)) poll_again_at_ = now + 10 * (now - end);
        }
        return true;
    }

private:
    using clock = std::chrono::steady_clock;

    std::mutex mutex_;
    std::atomic<std::uint64_t> changes_ = 0;
    clock::time_point poll_again_at_;
};

} // namespace dataparallel::detail
