#pragma once

#include <dataparallel/load/detail/job_planner.hpp>
#include <dataparallel/load/detail/running_calls.hpp>
#include <dataparallel/os/thread_pool.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Hands out a planner's jobs in sequence, and has them read and made ahead of time within the options' bounds.
/// Workers plan, one at a time, and make batches. Readers read shared blocks, so that waiting for storage starves no
/// worker.
/// Its tasks share it, so a thread that is left behind owns all that it uses.
class prefetcher : public std::enable_shared_from_this<prefetcher> {
public:
    prefetcher(std::function<plan(std::uint64_t)> plan_of, loader_options given, maker_factory const& make_maker)
        : options_(std::move(given)),
          maker_(make_maker(options_)),
          planner_(std::make_unique<job_planner>(std::move(plan_of), *maker_, options_)),
          calls_(options_.timeout, options_.workers + options_.read_threads) {}

    loader_options const& options() const { return options_; }
    erased_records const& source() const { return *maker_; }

    /// Starts the threads, and returns the first epoch's plan. `stop` must follow, even if it throws.
    std::shared_ptr<epoch_plan const> start() {
        if (!options_.timeout) planner_->start(nullptr);
        if (options_.workers != 0 && options_.max_batches_ahead != 0) {
            std::size_t const threads = options_.workers + options_.read_threads;
            readers_ = std::make_unique<os::thread_pool>(options_.read_threads, "loader", threads);
            workers_ = std::make_unique<os::thread_pool>(options_.workers, "loader", threads);
        }
        std::unique_lock lock(mutex_);
        if (options_.timeout) start_planner_on_worker(lock);
        note_change();
        return planner_->current();
    }

    /// Waits for the calls that are running, but for those that outlast the timeout, and starts no others.
    void stop() {
        if (!workers_) return;
        std::unique_lock lock(mutex_);
        stopping_ = true;
        calls_.close();
        auto due = calls_.last_deadline();
        for (; due && clock::now() < *due; due = calls_.last_deadline()) arrival_.wait_until(lock, *due);
        // What no running call uses is freed on this thread, since the rest may never be.
        std::vector<std::unique_ptr<load_job>> unused;
        std::unique_ptr<job_planner> planner;
        if (due) {
            for (std::size_t k = 0; k < queue_.size(); ++k)
                if (k >= started_ || queue_[k]->done) unused.push_back(std::move(queue_[k]));
            std::erase(queue_, nullptr);
            if (!planning_) planner = std::move(planner_);
        }
        lock.unlock();
        for (auto* const pool : {readers_.get(), workers_.get()}) pool->stop();
        for (auto* const pool : {readers_.get(), workers_.get()}) pool->join(due);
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
                wait(lock, arrived);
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

    /// Throws at the timeout.
    template <class Ready>
    void wait(std::unique_lock<std::mutex>& lock, Ready const& ready) {
        if (!options_.timeout) return arrival_.wait(lock, ready);
        if (arrival_.wait_for(lock, *options_.timeout, ready)) return;
        std::string awaited = "the next batch";
        if (load_job const* const job = queue_.empty() ? nullptr : queue_.front().get(); job != nullptr && job->from)
            awaited = message("batch ", job->slot, " of step ", job->step.number(), " of epoch ", job->from->epoch);
        stopping_ = true;
        stats_.waiting += *options_.timeout;
        lock.unlock();
        calls_.throw_late(awaited, *maker_);
    }

    void start_planner_on_worker(std::unique_lock<std::mutex>& lock) {
        workers_->post([this, alive = shared_from_this()](std::size_t worker) {
            std::unique_lock relock(mutex_);
            start_failure_ = unlocked(relock, worker, [this](call_log* log) { planner_->start(log); });
            planning_ = false;
            arrival_.notify_one();
        });
        planning_ = true;
        wait(lock, [this] { return !planning_; });
        if (start_failure_) std::rethrow_exception(start_failure_);
    }

    bool can_make() {
        if (started_ == queue_.size() || (workers_ && started_ >= options_.max_batches_ahead)) return false;
        block_set* const needed = queue_[started_]->blocks.get();
        if (needed == nullptr) return true;
        while (needed->done < needed->blocks.size() && needed->blocks[needed->done]->done) ++needed->done;
        return needed->done == needed->blocks.size();
    }

    bool can_plan() const {
        if (planning_ || planned_all_) return false;
        if (queue_.empty()) return true;
        if (held_back_ && !fits(*held_back_)) return false;
        return queue_.size() < options_.max_batches_ahead ||
               (queued_samples_ < queue_.back()->samples_ahead && queue_.size() < max_jobs_to_next_buffer);
    }

    bool fits(load_job const& job) const {
        return queue_.empty() || job.bytes <= options_.max_bytes_ahead - bytes_ahead_;
    }
    bool has_work() { return !stopping_ && (can_make() || can_plan()); }

    /// Follows every change of state.
    void note_change() {
        changes_.store(changes_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
        if (!workers_ || looking_ != 0 || awake_ == options_.workers || !has_work()) return;
        workers_->post([self = shared_from_this()](std::size_t worker) { self->work(worker); });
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

    void work(std::uint64_t worker) {
        std::unique_lock lock(mutex_);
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
            plan_one(lock, worker);
        changes_.store(changes_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
        if (queue_.empty() || queue_.front()->done) arrival_.notify_one();
    }

    /// Runs `task(log)` without the lock, and returns what it throws. Readers are numbered after the workers.
    template <class Task>
    std::exception_ptr unlocked(std::unique_lock<std::mutex>& lock, std::uint64_t thread, Task const& task) {
        call_log* const log = calls_.log_of(thread);
        std::exception_ptr failure;
        note_change();
        lock.unlock();
        try {
            task(log);
        } catch (...) {
            failure = std::current_exception();
        }
        if (log != nullptr) log->end();
        acquire(lock);
        if (stopping_) arrival_.notify_one();
        return failure;
    }

    void make(std::unique_lock<std::mutex>& lock, load_job& job, std::uint64_t worker) {
        job.worker = worker;
        if (!job.failure) {
            job.failure = unlocked(lock, worker, [&](call_log* log) {
                maker_->make(job, log);
                job.blocks = nullptr;
            });
        }
        stats_.reads += job.reads;
        stats_.bytes += job.bytes_read;
        job.done = true;
    }

    void plan_one(std::unique_lock<std::mutex>& lock, std::uint64_t worker) {
        std::unique_ptr<load_job> job = std::move(held_back_);
        if (!job) {
            planning_ = true;
            std::exception_ptr const failure =
                unlocked(lock, worker, [&](call_log* log) { job = planner_->next(log); });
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
                read(lock, *block, worker);
                continue;
            }
            readers_->post([this, alive = shared_from_this(), mine = std::move(block)](std::size_t reader) {
                std::unique_lock relock(mutex_);
                read(relock, *mine, options_.workers + reader);
            });
        }
    }

    void read(std::unique_lock<std::mutex>& lock, shared_block& block, std::uint64_t thread) {
        block.failure = unlocked(lock, thread, [&](call_log* log) {
            begin_call(log, user_call::kind::read, block.run.first, block.run.size);
            block.records = maker_->read(block.run);
        });
        block.done = true;
        if (!block.failure) ++stats_.reads, stats_.bytes += block.bytes;
        note_change();
    }

    loader_options options_;
    std::unique_ptr<batch_maker> maker_;
    std::unique_ptr<job_planner> planner_;
    running_calls calls_;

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
    clock::time_point poll_again_at_;
    bool planning_ = false;
    bool planned_all_ = false;
    bool stopping_ = false;
    std::exception_ptr start_failure_;
    loader_stats stats_;

    std::unique_ptr<os::thread_pool> readers_;
    std::unique_ptr<os::thread_pool> workers_;
};

} // namespace dataparallel::detail
