#pragma once

#include <dataparallel/load/detail/job_maker.hpp>
#include <dataparallel/load/detail/running_calls.hpp>
#include <dataparallel/load/loader_options.hpp>
#include <dataparallel/os/recycled_memory.hpp>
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

/// Hands out a maker's jobs in sequence, and has them read and made ahead of time within the options' bounds.
/// Workers plan, one at a time, and make batches. Readers run the jobs' background reads, so that waiting for storage
/// starves no worker.
/// Its tasks share it, so a thread that is left behind owns all that it uses.
class prefetcher : public std::enable_shared_from_this<prefetcher> {
public:
    /// Of the options it uses those on threads, limits and the timeout, and checks them.
    prefetcher(loader_options given, maker_factory const& make_maker)
        : options_(checked(std::move(given))),
          maker_(make_maker(options_)),
          calls_(options_.timeout, options_.workers + options_.read_threads) {}

    loader_options const& options() const { return options_; }
    job_maker& maker() const { return *maker_; }

    /// Starts the maker and the threads. `stop` must follow, even if it throws.
    void start() {
        if (!options_.timeout) maker_->start(nullptr);
        if (has_threads(options_)) {
            reader_count_ = std::min<std::uint64_t>(options_.read_threads, maker_->first_readers());
            std::size_t const threads = options_.workers + reader_count_;
            readers_ = std::make_unique<os::thread_pool>(reader_count_, "loader", threads);
            workers_ = std::make_unique<os::thread_pool>(options_.workers, "loader", threads);
        }
        std::unique_lock lock(mutex_);
        if (options_.timeout) start_maker_on_worker(lock);
        note_change();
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
        std::vector<std::shared_ptr<void const>> unused;
        for (std::size_t k = 0; due && k < queue_.size(); ++k) {
            if (queue_[k]->done) unused.push_back(std::move(queue_[k]->data));
            for (auto const& unneeded : queue_[k]->reads)
                if (k >= started_ && unneeded->done) unused.push_back(std::move(unneeded->block));
        }
        lock.unlock();
        for (auto* const pool : {readers_.get(), workers_.get()}) pool->stop();
        for (auto* const pool : {readers_.get(), workers_.get()}) pool->join(due);
    }

    /// The next job, done or failed; null after the last. What the maker's `next` threw is thrown in its turn.
    std::unique_ptr<prefetch_job> take() {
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
        if (queue_.empty()) {
            if (planning_failure_) std::rethrow_exception(planning_failure_);
            return nullptr;
        }
        auto job = std::move(queue_.front());
        queue_.pop_front();
        --started_;
        --finished_;
        queued_samples_ -= job->samples;
        queued_reads_ -= job->reads_started;
        if (!queue_.empty()) bytes_ahead_ -= queue_.front()->bytes;
        note_change();
        return job;
    }

    /// Appends a job that was planned elsewhere and has no reads. The maker's `next` must give none.
    void push(std::unique_ptr<prefetch_job> job) {
        std::scoped_lock const lock(mutex_);
        enqueue(std::move(job));
        note_change();
    }

    /// Has the fields that concern reading and waiting.
    loader_stats stats() const {
        std::scoped_lock const lock(mutex_);
        return stats_;
    }

private:
    using clock = std::chrono::steady_clock;

    /// Bounds the bookkeeping where a buffer holds very many batches.
    static constexpr std::size_t max_jobs = 16384;
    /// Slow reads are started further ahead only up to this much, which large reads reach with few.
    static constexpr std::uint64_t max_bytes_for_slow_reads = std::uint64_t{64} << 20;

    static loader_options checked(loader_options options) {
        constexpr std::uint64_t max_threads = 1024;
        require_positive(options.read_threads, "loader: read_threads");
        if (options.workers > max_threads || options.read_threads > max_threads)
            fail<config_error>("loader: workers is ", options.workers, " and read_threads is ", options.read_threads,
                               "; the limit of each is ", max_threads);
        if (options.memory == nullptr) fail<config_error>("loader: memory is null; leave it unset for the heap");
        if (options.timeout) {
            if (options.timeout->count() <= 0)
                fail<config_error>("loader: timeout is ", options.timeout->count(), " ms; it must be positive");
            if (!has_threads(options))
                fail<config_error>("loader: a timeout needs threads, but workers is ", options.workers,
                                   " and max_batches_ahead is ", options.max_batches_ahead, "; set both to 1 or more");
            // A longer one would overflow the clock.
            options.timeout = std::min<std::chrono::milliseconds>(*options.timeout, std::chrono::years(100));
        }
        return options;
    }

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
        std::string const awaited = queue_.empty() ? "the next batch" : queue_.front()->name();
        stopping_ = true;
        stats_.waiting += *options_.timeout;
        lock.unlock();
        calls_.throw_late(awaited, [this](user_call const& call) { return maker_->describe(call); });
    }

    void start_maker_on_worker(std::unique_lock<std::mutex>& lock) {
        workers_->post([this, alive = shared_from_this()](std::size_t worker) {
            std::unique_lock relock(mutex_);
            planning_failure_ = unlocked(relock, worker, [this](call_log* log) { maker_->start(log); });
            planned_all_ = planning_failure_ != nullptr;
            planning_ = false;
            arrival_.notify_one();
        });
        planning_ = true;
        wait(lock, [this] { return !planning_; });
        if (planning_failure_) std::rethrow_exception(planning_failure_);
    }

    bool can_make() {
        if (started_ == queue_.size() || (workers_ && started_ >= options_.max_batches_ahead)) return false;
        auto const& reads = queue_[started_]->reads;
        while (reads_done_ < reads.size() && reads[reads_done_]->done) ++reads_done_;
        return reads_done_ == reads.size();
    }

    bool can_plan() const {
        if (planning_ || planned_all_) return false;
        if (queue_.empty()) return true;
        if (held_back_ && !fits(*held_back_)) return false;
        if (queue_.size() < options_.max_batches_ahead) return true;
        prefetch_job const& last = *queue_.back();
        return queue_.size() < max_jobs &&
               (queued_samples_ < last.samples_ahead ||
                (last.reads_are_slow && queued_reads_ < 2 * options_.read_threads + queue_.front()->reads_started &&
                 bytes_ahead_ < max_bytes_for_slow_reads));
    }

    bool fits(prefetch_job const& job) const {
        if (queue_.empty()) return true;
        std::uint64_t held = bytes_held_;
        for (auto const& added : job.reads) held += added->bytes;
        return job.bytes <= options_.max_bytes_ahead - bytes_ahead_ &&
               (job.reads.empty() || held <= options_.max_bytes_ahead);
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

    void make(std::unique_lock<std::mutex>& lock, prefetch_job& job, std::uint64_t worker) {
        reads_done_ = 0;
        // Later jobs may need the same read, and are never delivered.
        for (auto const& needed : job.reads)
            if (!read_failure_) read_failure_ = needed->failure;
        job.reads.clear();
        job.worker = worker;
        job.failure = read_failure_;
        if (!job.failure) job.failure = unlocked(lock, worker, [&](call_log* log) { maker_->make(job, log); });
        stats_.reads += job.own_reads;
        stats_.bytes += job.own_bytes_read;
        job.done = true;
        free_finished_reads(lock, worker);
    }

    /// Here, so that the caller's thread never pays for it.
    void free_finished_reads(std::unique_lock<std::mutex>& lock, std::uint64_t worker) {
        std::vector<std::shared_ptr<background_read>> finished;
        for (; finished_ < started_ && queue_[finished_]->done; ++finished_) {
            for (auto& used : queue_[finished_]->last_uses) {
                bytes_held_ -= used->bytes;
                finished.push_back(std::move(used));
            }
        }
        if (finished.empty()) return;
        arrival_.notify_one();
        unlocked(lock, worker, [&](call_log*) { finished.clear(); });
    }

    void plan_one(std::unique_lock<std::mutex>& lock, std::uint64_t worker) {
        std::unique_ptr<prefetch_job> job = std::move(held_back_);
        if (!job) {
            planning_ = true;
            planning_failure_ = unlocked(lock, worker, [&](call_log* log) { job = maker_->next(log); });
            planning_ = false;
            planned_all_ = !job;
            if (!job) return;
        }
        if (!fits(*job)) {
            held_back_ = std::move(job);
            return;
        }
        enqueue(std::move(job));
        start_reads(lock, *queue_.back(), worker);
    }

    void enqueue(std::unique_ptr<prefetch_job> job) {
        if (!queue_.empty()) bytes_ahead_ += job->bytes;
        stats_.peak_bytes_ahead = std::max(stats_.peak_bytes_ahead, bytes_ahead_);
        queued_samples_ += job->samples;
        queued_reads_ += job->reads_started = job->reads.size();
        queue_.push_back(std::move(job));
    }

    void start_reads(std::unique_lock<std::mutex>& lock, prefetch_job const& job, std::uint64_t worker) {
        for (auto const& wanted : job.reads) {
            bytes_held_ += wanted->bytes;
            ++unfinished_reads_;
            if (wanted->done)
                count_read(*wanted);
            else if (!readers_)
                read(lock, *wanted, worker);
            else // The job keeps the read until it is done.
                readers_->post([this, alive = shared_from_this(), mine = wanted.get()](std::size_t reader) {
                    std::unique_lock relock(mutex_);
                    read(relock, *mine, options_.workers + reader);
                });
        }
        if (job.reads_are_slow) add_readers();
    }

    /// A system that refuses a thread leaves the loader with those that it has.
    void add_readers() {
        if (!readers_ || stopping_) return;
        while (may_add_readers_ && reader_count_ < std::min<std::uint64_t>(unfinished_reads_, options_.read_threads)) {
            may_add_readers_ = readers_->try_add_thread();
            if (may_add_readers_) ++reader_count_;
        }
    }

    void read(std::unique_lock<std::mutex>& lock, background_read& wanted, std::uint64_t thread) {
        bool is_slow = false;
        wanted.failure = unlocked(lock, thread, [&](call_log* log) { is_slow = maker_->read(wanted, log); });
        wanted.done = true;
        count_read(wanted);
        if (is_slow) add_readers();
        note_change();
    }

    void count_read(background_read const& ended) {
        --unfinished_reads_;
        if (!ended.failure) ++stats_.reads, stats_.bytes += ended.bytes;
    }

    os::recycled_memory::user recycling_;
    loader_options options_;
    std::unique_ptr<job_maker> maker_;
    running_calls calls_;

    mutable std::mutex mutex_;
    std::condition_variable arrival_;
    std::atomic<std::uint64_t> changes_ = 0;
    std::deque<std::unique_ptr<prefetch_job>> queue_;
    std::unique_ptr<prefetch_job> held_back_; // Planned, but too large for now.
    std::size_t started_ = 0;                 // That many leading jobs are being made, or done.
    std::size_t finished_ = 0;                // That many are done.
    std::size_t reads_done_ = 0;              // That many reads of the next job to start are known to be done.
    std::uint64_t queued_samples_ = 0;
    std::uint64_t queued_reads_ = 0;
    std::uint64_t unfinished_reads_ = 0;
    std::uint64_t reader_count_ = 0;
    std::uint64_t bytes_held_ = 0;  // Of the reads that were started and are not freed.
    std::uint64_t bytes_ahead_ = 0; // Of all jobs but the first.
    std::uint64_t awake_ = 0;       // Workers that were posted and have not returned.
    std::uint64_t looking_ = 0;     // Those of them that have no task, and will look for one unasked.
    clock::time_point poll_again_at_;
    bool planning_ = false;
    bool planned_all_ = false;
    bool stopping_ = false;
    bool may_add_readers_ = true;
    std::exception_ptr planning_failure_;
    std::exception_ptr read_failure_;
    loader_stats stats_;

    std::unique_ptr<os::thread_pool> readers_;
    std::unique_ptr<os::thread_pool> workers_;
};

} // namespace dataparallel::detail
