#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <utility>

namespace dataparallel::detail {

/// What the system has counted for the calling thread. Asking costs a system call.
struct thread_counts {
    std::int64_t sleeps = 0;
    std::int64_t disk_pages = 0;

    static thread_counts now() {
        rusage usage{};
        ::getrusage(RUSAGE_THREAD, &usage);
        return {usage.ru_nvcsw, usage.ru_majflt + usage.ru_inblock / 8};
    }
};

/// Whether reads wait for something, as a remote store's and a cold disk's do. Time alone would not tell that from a
/// decoder's work or a busy machine, where more threads gain nothing. Any thread may call it; updates may be lost.
class read_pace {
public:
    using clock = std::chrono::steady_clock;
    static constexpr std::chrono::microseconds slow_read{30};

    bool is_slow() const { return score_.load(std::memory_order_relaxed) >= 6; }

    /// Runs `read()`, which makes `reads` reads, and notes how it went, `weight` times.
    template <class Read>
    void watch(std::uint64_t reads, std::int64_t weight, Read const& read) {
        thread_counts const before = thread_counts::now();
        auto const start = clock::now();
        read();
        std::int64_t const long_enough = (clock::now() - start) / slow_read;
        thread_counts const after = thread_counts::now();
        auto const all = static_cast<std::int64_t>(reads);
        std::int64_t const slow = std::min({after.sleeps - before.sleeps, long_enough, all});
        std::int64_t const score = score_.load(std::memory_order_relaxed) + weight * (2 * slow - (all - slow));
        score_.store(std::clamp<std::int64_t>(score, 0, 32), std::memory_order_relaxed);
        note_disk_pages(after.disk_pages - before.disk_pages, all);
    }

    /// Advice costs as much as a warm read, so a few pages that the system has dropped do not make the files cold.
    void note_disk_pages(std::int64_t pages, std::int64_t reads) {
        if (16 * pages > reads) cold_jobs_.store(128, std::memory_order_relaxed);
    }

    /// Whether files were lately missing from the system's cache. Call it once for each job.
    bool count_cold_job() {
        int const left = cold_jobs_.load(std::memory_order_relaxed);
        if (left != 0) cold_jobs_.store(left - 1, std::memory_order_relaxed);
        return left != 0;
    }

private:
    std::atomic<std::int64_t> score_ = 0;
    std::atomic<int> cold_jobs_ = 0;
};

/// One worker's part in a `read_pace`. While reads are fast it makes hardly any system call.
class worker_pace {
public:
    template <class Read>
    void read(read_pace& pace, std::uint64_t reads, Read const& read_all) {
        auto const start = read_pace::clock::now();
        if (was_slow_)
            pace.watch(reads, 1, read_all);
        else
            read_all();
        was_slow_ = read_pace::clock::now() - start > static_cast<std::int64_t>(reads) * read_pace::slow_read / 2;
    }

    /// Views reach the disk only when they are looked at, and advice when it is given.
    void end_job(read_pace& pace, std::uint64_t reads) {
        reads_ += static_cast<std::int64_t>(reads);
        ++jobs_;
        if (jobs_ % 32 != 0 && jobs_ > 4) return;
        std::int64_t const before = std::exchange(disk_pages_, thread_counts::now().disk_pages);
        pace.note_disk_pages(disk_pages_ - before, std::exchange(reads_, 0));
    }

private:
    bool was_slow_ = false;
    std::uint64_t jobs_ = 0;
    std::int64_t reads_ = 0; // Since `disk_pages_` was taken.
    std::int64_t disk_pages_ = thread_counts::now().disk_pages;
};

} // namespace dataparallel::detail
