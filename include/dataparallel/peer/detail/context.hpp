#pragma once

#include <dataparallel/peer/options.hpp>

#include <sys/random.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>
#include <system_error>
#include <utility>

namespace dataparallel::detail::peer {

using clock = std::chrono::steady_clock;

/// Ten years stand for any longer time, which would overflow the clock.
inline clock::time_point after(std::chrono::milliseconds time) {
    return clock::now() + std::clamp<std::chrono::milliseconds>(time, {}, std::chrono::hours(24 * 3650));
}

inline std::string reason(int code) { return std::generic_category().message(code); }

inline std::uint64_t random_word() {
    std::uint64_t word = 0;
    if (::getentropy(&word, sizeof word) != 0) fail<cache_error>("peer_cache: no random numbers: ", reason(errno));
    return word;
}

/// What all parts of one rank's cache share.
class context {
public:
    explicit context(peer_cache_options chosen) : options(std::move(chosen)) {}

    void tally(peer_traffic peer_cache_stats::* counter, std::uint64_t bytes) {
        std::scoped_lock const lock(mutex_);
        ++(stats_.*counter).objects;
        (stats_.*counter).bytes += bytes;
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

    peer_cache_options const options;
    std::atomic<bool> stopping = false; ///< Ends every wait on a socket.
    std::size_t threads = 3;            ///< All that this rank needs, for the error if one is refused.

private:
    mutable std::mutex mutex_;
    peer_cache_stats stats_;
};

} // namespace dataparallel::detail::peer
