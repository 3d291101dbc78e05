#pragma once

#include <dataparallel/load/detail/job_maker.hpp>
#include <dataparallel/load/detail/job_queue.hpp>
#include <dataparallel/load/detail/polled_mutex.hpp>
#include <dataparallel/load/detail/running_calls.hpp>
#include <dataparallel/load/loader_options.hpp>
#include <dataparallel/os/recycled_memory.hpp>
#include <dataparallel/os/thread_pool.hpp>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Hands out a maker's jobs in sequence, and has them read and made ahead of time within the options' bounds.
/// Workers plan, one at a time, and make batches. Readers run the jobs' background reads, so that waiting for storage
/// starves no worker. Only while those take next to no time does the worker that plans them run them.
/// Its tasks share it, so a thread that is left behind owns all that it uses.
class prefetcher : public std::enable_shared_from_this<prefetcher> {
public:
    /// Of the options it uses those on threads, limits and the timeout, and checks them.
    prefetcher(loader_options given, maker_factory const& make_maker)
        : options_(with_threads_checked(std::move(given))),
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
        lock_type lock = mutex_.lock();
        if (options_.timeout) start_maker_on_worker(lock);
        note_change();
    }

    /// Waits for the calls that are running, but for those that outlast the timeout, and starts no others.
    void stop() {
        if (!workers_) return;
        lock_type lock = mutex_.lock();
        stopping_ = true;
        calls_.close();
        auto due = calls_.last_deadline();
        for (; due && clock::now() < *due; due = calls_.last_deadline()) arrival_.wait_until(lock, *due);
        // What no running call uses is freed on this thread, since the rest may never be.
        auto const unused = due ? queue_.take_unused() : std::vector<std::shared_ptr<void const>>();
        lock.unlock();
        for (auto* const pool : {readers_.get(), workers_.get()}) pool->stop();
        for (auto* const pool : {readers_.get(), workers_.get()}) pool->join(due);
    }

    /// The next job, done or failed; null after the last. What the maker's `next` threw is thrown in its turn.
    std::unique_ptr<prefetch_job> take() {
        lock_type lock = mutex_.lock();
        auto const arrived = [this] { return queue_.empty() ? planned_all_ : queue_.front().done; };
        if (!arrived()) {
            auto const start = clock::now();
            if (!workers_)
                while (!arrived()) advance(lock, 0);
            else if (!mutex_.poll(lock, arrived))
                wait(lock, arrived);
            stats_.waiting += clock::now() - start;
        }
        if (queue_.empty()) {
            if (planning_failure_) std::rethrow_exception(planning_failure_);
            return nullptr;
        }
        auto job = queue_.pop();
        note_change();
        return job;
    }

    /// Appends a job that was planned elsewhere and has no reads. The maker's `next` must give none.
    void push(std::unique_ptr<prefetch_job> job) {
        lock_type const lock = mutex_.lock();
        queue_.push(std::move(job));
        note_change();
    }

    /// After `take` has given null: asks the maker for jobs again.
    void plan_again() {
        lock_type const lock = mutex_.lock();
        planned_all_ = false;
        note_change();
    }

    /// Has the fields that concern reading and waiting.
    loader_stats stats() const {
        lock_type const lock = mutex_.lock();
        loader_stats all = stats_;
        all.peak_bytes_ahead = queue_.peak_bytes_ahead();
        return all;
    }

private:
    using clock = std::chrono::steady_clock;

    using lock_type = polled_mutex::lock_type;

    /// Waking a reader costs more than a read of this length does.
    static constexpr std::chrono::microseconds quick_read{10};
    static constexpr std::chrono::milliseconds on_wait_interval{50};

    /// Throws at the timeout, and what `on_wait` throws.
    template <class Ready>
    void wait(lock_type& lock, Ready const& ready) {
        auto left = options_.timeout;
        while (options_.on_wait && (!left || *left > on_wait_interval)) {
            if (arrival_.wait_for(lock, on_wait_interval, ready)) return;
            if (left) *left -= on_wait_interval;
            lock.unlock();
            options_.on_wait();
            lock.lock();
        }
        if (!left) return arrival_.wait(lock, ready);
        if (arrival_.wait_for(lock, *left, ready)) return;
        std::string const awaited = queue_.empty() ? "the next batch" : queue_.front().name();
        stopping_ = true;
        stats_.waiting += *options_.timeout;
        lock.unlock();
        calls_.throw_late(awaited, [this](user_call const& call) { return maker_->describe(call); });
    }

    void start_maker_on_worker(lock_type& lock) {
        workers_->post([this, alive = shared_from_this()](std::size_t worker) {
            lock_type relock = mutex_.lock();
            planning_failure_ = unlocked(relock, worker, [this](call_log* log) { maker_->start(log); });
            planned_all_ = planning_failure_ != nullptr;
            planning_ = false;
            arrival_.notify_one();
        });
        planning_ = true;
        wait(lock, [this] { return !planning_; });
        if (planning_failure_) std::rethrow_exception(planning_failure_);
    }

    bool can_make() { return queue_.can_start(workers_ ? options_.max_batches_ahead : no_limit); }
    bool can_plan() const {
        return !planning_ && !planned_all_ && queue_.wants_more() && (!held_back_ || queue_.fits(*held_back_));
    }
    bool has_work() { return !stopping_ && (can_make() || can_plan()); }

    /// Follows every change of state.
    void note_change() {
        mutex_.note_change();
        if (!workers_ || looking_ != 0 || awake_ == options_.workers || !has_work()) return;
        workers_->post([self = shared_from_this()](std::size_t worker) { self->work(worker); });
        ++awake_;
        ++looking_;
    }

    void work(std::uint64_t worker) {
        lock_type lock = mutex_.lock();
        while (has_work() || mutex_.poll(lock, [this] { return has_work(); })) {
            --looking_;
            advance(lock, worker);
            ++looking_;
        }
        --looking_;
        --awake_;
    }

    void advance(lock_type& lock, std::uint64_t worker) {
        if (can_make())
            make(lock, queue_.start(), worker);
        else
            plan_one(lock, worker);
        mutex_.note_change();
        if (queue_.empty() || queue_.front().done) arrival_.notify_one();
    }

    /// Runs `task(log)` without the lock, and returns what it throws. Readers are numbered after the workers.
    template <class Task>
    std::exception_ptr unlocked(lock_type& lock, std::uint64_t thread, Task const& task) {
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
        polled_mutex::acquire(lock);
        if (stopping_) arrival_.notify_one();
        return failure;
    }

    void make(lock_type& lock, prefetch_job& job, std::uint64_t worker) {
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
    void free_finished_reads(lock_type& lock, std::uint64_t worker) {
        auto finished = queue_.take_finished_reads();
        if (finished.empty()) return;
        arrival_.notify_one();
        unlocked(lock, worker, [&](call_log*) { finished.clear(); });
    }

    void plan_one(lock_type& lock, std::uint64_t worker) {
        std::unique_ptr<prefetch_job> job = std::move(held_back_);
        if (!job) {
            planning_ = true;
            planning_failure_ = unlocked(lock, worker, [&](call_log* log) { job = maker_->next(log); });
            planning_ = false;
            planned_all_ = !job;
            if (!job) return;
        }
        if (!queue_.fits(*job)) {
            held_back_ = std::move(job);
            return;
        }
        start_reads(lock, queue_.push(std::move(job)), worker);
    }

    void start_reads(lock_type& lock, prefetch_job const& job, std::uint64_t worker) {
        for (auto const& wanted : job.reads) {
            ++unfinished_reads_;
            if (wanted->done)
                count_read(*wanted);
            else if (!readers_ || (quick_reads_ >= 16 && !options_.timeout))
                read(lock, *wanted, worker);
            else // The job keeps the read until it is done.
                readers_->post([this, alive = shared_from_this(), mine = wanted.get()](std::size_t reader) {
                    lock_type relock = mutex_.lock();
                    read(relock, *mine, options_.workers + reader);
                });
        }
        if (job.reads_are_slow) add_readers();
    }

    /// Beyond what the next job needs, each finished read earns one more reader. So their number doubles with each
    /// round trip to a store, but a source that serves reads in turn is not flooded before the first batch is there.
    /// A system that refuses a thread leaves the loader with those that it has.
    void add_readers() {
        if (!readers_ || stopping_ || queue_.empty()) return;
        std::uint64_t const earned = queue_.front().reads_started + stats_.reads;
        while (may_add_readers_ &&
               reader_count_ < std::min({unfinished_reads_, earned, options_.read_threads.value()})) {
            may_add_readers_ = readers_->try_add_thread();
            if (may_add_readers_) ++reader_count_;
        }
    }

    void read(lock_type& lock, background_read& wanted, std::uint64_t thread) {
        bool is_slow = false;
        bool is_quick = false;
        wanted.failure = unlocked(lock, thread, [&](call_log* log) {
            auto const start = clock::now();
            is_slow = maker_->read(wanted, log);
            is_quick = clock::now() - start < quick_read;
        });
        quick_reads_ = is_quick ? quick_reads_ + 1 : 0;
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

    mutable polled_mutex mutex_;
    std::condition_variable arrival_;
    job_queue queue_{options_};
    std::unique_ptr<prefetch_job> held_back_; // Planned, but too large for now.
    std::uint64_t unfinished_reads_ = 0;
    std::uint64_t quick_reads_ = 0; // In a row.
    std::uint64_t reader_count_ = 0;
    std::uint64_t awake_ = 0;   // Workers that were posted and have not returned.
    std::uint64_t looking_ = 0; // Those of them that have no task, and will look for one unasked.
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
