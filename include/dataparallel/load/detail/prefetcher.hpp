#pragma once

#include <dataparallel/load/detail/job_planner.hpp>

#include <utility> // Asio 1.74 needs it first.

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

namespace dataparallel::detail {

/// Hands out a planner's jobs in sequence, and has them read and made ahead of time within the options' bounds.
/// Workers plan, one at a time, and make batches. Readers read shared blocks, so that waiting for storage starves no
/// worker.
class prefetcher {
public:
    /// The maker and the options must outlive it.
    prefetcher(job_planner planner, batch_maker& maker, loader_options const& options)
        : planner_(std::move(planner)), maker_(&maker), options_(&options) {
        if (options.workers == 0 || options.max_batches_ahead == 0) return;
        readers_ = std::make_unique<boost::asio::thread_pool>(options.read_threads.value());
        workers_ = std::make_unique<boost::asio::thread_pool>(options.workers.value());
        std::scoped_lock const lock(mutex_);
        note_change();
    }
    prefetcher(prefetcher const&) = delete;
    prefetcher& operator=(prefetcher const&) = delete;

    /// Waits for the calls that are running, and starts no others.
    ~prefetcher() {
        if (!workers_) return;
        {
            std::scoped_lock const lock(mutex_);
            stopping_ = true;
        }
        for (auto* const pool : {readers_.get(), workers_.get()}) pool->stop();
        for (auto* const pool : {readers_.get(), workers_.get()}) pool->join();
    }

    /// The next job, done or failed; null after the last.
    std::unique_ptr<load_job> take() {
        std::unique_lock lock(mutex_, std::defer_lock);
        acquire(lock);
        auto const arrived = [this] { return queue_.empty() ? planned_all_ : queue_.front()->done; };
        if (!arrived()) {
            auto const start = clock::now();
            if (!workers_)
                while (!arrived()) advance(lock, 0);
            else if (!poll(lock, arrived))
                arrival_.wait(lock, arrived);
            stats_.waiting += clock::now() - start;
        }
        if (queue_.empty()) return nullptr;
        auto job = std::move(queue_.front());
        queue_.pop_front();
        --started_;
        queued_samples_ -= job->batch.size();
        if (!queue_.empty()) bytes_ahead_ -= queue_.front()->bytes;
        note_change();
        return job;
    }

    /// Has the fields that concern reading and waiting.
    loader_stats stats() const {
        std::scoped_lock const lock(mutex_);
        return stats_;
    }

private:
    using clock = std::chrono::steady_clock;

    /// Bounds the bookkeeping where a buffer holds very many batches.
    static constexpr std::size_t max_jobs_to_next_buffer = 16384;

    /// The lock is held so briefly that trying again is cheaper than sleeping.
    static void acquire(std::unique_lock<std::mutex>& lock) {
        for (int tries = 0; tries < 200; ++tries)
            if (lock.try_lock()) return;
        lock.lock();
    }

    bool can_make() {
        if (started_ == queue_.size() || (workers_ && started_ >= options_->max_batches_ahead)) return false;
        block_set* const needed = queue_[started_]->blocks.get();
        if (needed == nullptr) return true;
        while (needed->done < needed->blocks.size() && needed->blocks[needed->done]->done) ++needed->done;
        return needed->done == needed->blocks.size();
    }

    bool can_plan() const {
        if (planning_ || planned_all_) return false;
        if (queue_.empty()) return true;
        if (held_back_ && !fits(*held_back_)) return false;
        return queue_.size() < options_->max_batches_ahead ||
               (queued_samples_ < queue_.back()->samples_ahead && queue_.size() < max_jobs_to_next_buffer);
    }

    bool fits(load_job const& job) const {
        return queue_.empty() || job.bytes <= options_->max_bytes_ahead - bytes_ahead_;
    }
    bool has_work() { return !stopping_ && (can_make() || can_plan()); }

    /// Follows every change of state.
    void note_change() {
        changes_.store(changes_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
        if (!workers_ || looking_ != 0 || awake_ == options_->workers || !has_work()) return;
        boost::asio::post(*workers_, [this] { work(); });
        ++awake_;
        ++looking_;
    }

    /// Polls for a moment, since sleeping and waking cost more than a small batch does. It yields, in case the thread
    /// that it waits for needs this core. On a busy machine that gives away a whole time slice, so it then stops for a
    /// while.
    template <class Ready>
    bool poll(std::unique_lock<std::mutex>& lock, Ready const& ready) {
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

    void work() {
        std::unique_lock lock(mutex_);
        thread_local std::uint64_t const worker = workers_seen_++; // A pool's thread serves one loader in its life.
        while (has_work() || poll(lock, [this] { return has_work(); })) {
            --looking_;
            advance(lock, worker);
            ++looking_;
        }
        --looking_;
        --awake_;
    }

    void advance(std::unique_lock<std::mutex>& lock, std::uint64_t worker) {
        if (can_make())
            make(lock, *queue_[started_++], worker);
        else
            plan_one(lock);
        changes_.store(changes_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
        if (queue_.empty() || queue_.front()->done) arrival_.notify_one();
    }

    /// Runs `task` without the lock, and returns what it throws.
    template <class Task>
    std::exception_ptr unlocked(std::unique_lock<std::mutex>& lock, Task const& task) {
        std::exception_ptr failure;
        note_change();
        lock.unlock();
        try {
            task();
        } catch (...) {
            failure = std::current_exception();
        }
        acquire(lock);
        return failure;
    }

    void make(std::unique_lock<std::mutex>& lock, load_job& job, std::uint64_t worker) {
        job.worker = worker;
        if (!job.failure) {
            job.failure = unlocked(lock, [&] {
                maker_->make(job);
                job.blocks = nullptr;
            });
        }
        stats_.reads += job.reads;
        stats_.bytes += job.bytes_read;
        job.done = true;
    }

    void plan_one(std::unique_lock<std::mutex>& lock) {
        std::unique_ptr<load_job> job = std::move(held_back_);
        if (!job) {
            planning_ = true;
            std::exception_ptr const failure = unlocked(lock, [&] { job = planner_.next(); });
            planning_ = false;
            planned_all_ = !job;
            if (failure) (job = std::make_unique<load_job>())->failure = failure; // It comes in its turn.
            if (!job) return;
        }
        if (!fits(*job)) {
            held_back_ = std::move(job);
            return;
        }
        if (!queue_.empty()) bytes_ahead_ += job->bytes;
        stats_.peak_bytes_ahead = std::max(stats_.peak_bytes_ahead, bytes_ahead_);
        queued_samples_ += job->batch.size();
        auto unread = std::move(job->unread);
        queue_.push_back(std::move(job));
        for (auto& block : unread) {
            if (!readers_) {
                read(lock, *block);
                continue;
            }
            boost::asio::post(*readers_, [this, mine = std::move(block)] {
                std::unique_lock relock(mutex_);
                read(relock, *mine);
            });
        }
    }

    void read(std::unique_lock<std::mutex>& lock, shared_block& block) {
        block.failure = unlocked(lock, [&] { block.records = maker_->read(block.run); });
        block.done = true;
        if (!block.failure) ++stats_.reads, stats_.bytes += block.bytes;
        note_change();
    }

    job_planner planner_;
    batch_maker* maker_;
    loader_options const* options_;

    mutable std::mutex mutex_;
    std::condition_variable arrival_;
    std::atomic<std::uint64_t> changes_ = 0;
    std::deque<std::unique_ptr<load_job>> queue_;
    std::unique_ptr<load_job> held_back_; // Planned, but too large for now.
    std::size_t started_ = 0;             // That many leading jobs are being made, or done.
    std::uint64_t queued_samples_ = 0;
    std::uint64_t bytes_ahead_ = 0; // Of all jobs but the first.
    std::uint64_t awake_ = 0;       // Workers that were posted and have not returned.
    std::uint64_t looking_ = 0;     // Those of them that have no task, and will look for one unasked.
    std::uint64_t workers_seen_ = 0;
    clock::time_point poll_again_at_;
    bool planning_ = false;
    bool planned_all_ = false;
    bool stopping_ = false;
    loader_stats stats_;

    std::unique_ptr<boost::asio::thread_pool> readers_;
    std::unique_ptr<boost::asio::thread_pool> workers_;
};

} // namespace dataparallel::detail
