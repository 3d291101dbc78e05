#pragma once

// What a `prefetcher` runs. It knows nothing of plans or records.

#include <dataparallel/load/detail/running_calls.hpp>
#include <dataparallel/load/loader_options.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace dataparallel::detail {

inline bool has_threads(loader_options const& options) {
    return options.workers != 0 && options.max_batches_ahead != 0;
}

/// Checks the options on threads and the timeout.
inline loader_options with_threads_checked(loader_options options) {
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

/// A read that runs before the jobs that need it. The prefetcher's lock guards `done`, which guards the rest.
struct background_read {
    std::uint64_t bytes = 0;
    std::shared_ptr<void const> block;
    std::exception_ptr failure;
    bool done = false;
};

/// One batch on its way to the caller.
struct prefetch_job {
    virtual ~prefetch_job() = default;

    /// For the error at a timeout.
    virtual std::string name() const { return "the next batch"; }

    // What `job_maker::next` sets.
    std::uint64_t samples = 0;
    std::uint64_t bytes = 0;                                 ///< Of its records, and of `reads`.
    std::vector<std::shared_ptr<background_read>> reads;     ///< Those that no job before it needs.
    std::vector<std::shared_ptr<background_read>> last_uses; ///< Those that no job after it needs.
    std::uint64_t samples_ahead = 0;                         ///< How far to plan, to reach the next reads in time.
    bool reads_are_slow = false;                             ///< Then many are kept under way.

    // What `job_maker::make` sets.
    std::shared_ptr<void> data;
    std::uint64_t own_reads = 0;
    std::uint64_t own_bytes_read = 0;

    // What the prefetcher sets.
    std::uint64_t reads_started = 0;
    std::uint64_t worker = 0;
    std::exception_ptr failure;
    bool done = false;
};

/// Each call gets its thread's log, for `begin_call`.
class job_maker {
public:
    job_maker() = default;
    job_maker(job_maker const&) = delete;
    job_maker& operator=(job_maker const&) = delete;
    virtual ~job_maker() = default;

    /// Comes before all else.
    virtual void start(call_log* log) = 0;

    /// Null after the last job. One thread at a time calls it, and none after it has thrown.
    virtual std::unique_ptr<prefetch_job> next(call_log* log) = 0;

    /// Several workers call it at once, each after the reads of its job and of all earlier ones have succeeded.
    virtual void make(prefetch_job& job, call_log* log) = 0;

    /// Sets the read's `block`, and returns whether reads are slow. Several threads call it at once.
    virtual bool read(background_read& /*wanted*/, call_log* /*log*/) { return false; }

    /// The threads for `read` that start at once.
    virtual std::uint64_t first_readers() const { return 0; }

    /// As `describe_call` does.
    virtual std::string describe(user_call const& call) const = 0;
};

/// Gets options that outlive the maker.
using maker_factory = std::function<std::unique_ptr<job_maker>(loader_options const&)>;

} // namespace dataparallel::detail
