#pragma once

#include <dataparallel/peer/options.hpp>

#include <sys/random.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace dataparallel::detail::peer {

using clock = std::chrono::steady_clock;

/// Ten years stand for any longer time, which would overflow the clock.
inline clock::time_point after(std::chrono::milliseconds time) {
    return clock::now() + std::clamp<std::chrono::milliseconds>(time, {}, std::chrono::hours(24 * 3650));
}

/// Asks at least once, with growing pauses. Returns whether `is_done()` held by the deadline.
template <class Done>
bool poll_until(clock::time_point deadline, Done const& is_done,
                std::chrono::microseconds longest_pause = std::chrono::milliseconds(20)) {
    for (std::chrono::microseconds pause(100);; pause = std::min(2 * pause, longest_pause)) {
        auto const now = clock::now();
        if (is_done()) return true;
        if (now >= deadline) return false;
        std::this_thread::sleep_until(std::min<clock::time_point>(deadline, now + pause));
    }
}

/// A wait looks at `context::stopping` this often.
inline constexpr std::chrono::milliseconds wait_slice(100);

inline std::string reason(int code) { return std::generic_category().message(code); }

inline std::uint64_t random_word() {
    std::uint64_t word = 0;
    if (::getentropy(&word, sizeof word) != 0) fail<cache_error>("peer_cache: no random numbers: ", reason(errno));
    return word;
}

/// What all parts of a cache share in one process.
class context {
public:
    explicit context(peer_cache_options chosen, bool forked = false)
        : options(std::move(chosen)), is_in_child(forked), threads(forked ? 1 : 3) {}

    void require_running() const {
        if (stopping) fail<cache_error>("peer_cache: it was closed during this call");
    }

    void tally(peer_traffic peer_cache_stats::* counter, std::uint64_t bytes) {
        std::scoped_lock const lock(mutex_);
        ++(stats_.*counter).objects;
        (stats_.*counter).bytes += bytes;
    }

    /// A read counts as an object of the farthest origin that gave it bytes, or else of `origin`.
    void tally_read(std::array<std::uint64_t, 3> const& bytes_by_origin, peer_origin origin) {
        std::array const counters{&stats_.local, &stats_.peer, &stats_.source};
        auto farthest = static_cast<std::size_t>(origin);
        std::scoped_lock const lock(mutex_);
        for (std::size_t at = 0; at < counters.size(); ++at) {
            counters[at]->bytes += bytes_by_origin[at];
            if (bytes_by_origin[at] != 0) farthest = at;
        }
        ++counters[farthest]->objects;
    }

    void tally(std::uint64_t peer_cache_stats::* counter) {
        std::scoped_lock const lock(mutex_);
        ++(stats_.*counter);
    }

    peer_cache_stats stats() const {
        std::scoped_lock const lock(mutex_);
        return stats_;
    }

    /// How often a node says that it is busy, and looks for silent ranks.
    std::chrono::milliseconds tick_interval() const {
        return std::clamp<std::chrono::milliseconds>(options.timeout / 8, std::chrono::milliseconds(1),
                                                     std::chrono::seconds(1));
    }

    /// How long a node goes by what a chunked file's home has said of it, under the placement `home`.
    std::chrono::milliseconds lease_time() const { return tick_interval(); }

    peer_cache_options const options;
    bool const is_in_child;
    std::size_t threads;                ///< All that this process needs, for the error if one is refused.
    std::atomic<bool> stopping = false; ///< Ends every wait, and refuses every further call of the source.
    /// Keeps all parts alive. A task that calls the source locks it, since the cache may be closed without that task.
    std::weak_ptr<void> owner;

private:
    mutable std::mutex mutex_;
    peer_cache_stats stats_;
};

} // namespace dataparallel::detail::peer
