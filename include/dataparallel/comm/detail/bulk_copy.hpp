#pragma once

// Whether a large payload should pass through the caches or around them depends on which caches two cores share, and in
// a virtual machine that changes as the program runs. So the choice is measured.

#include <dataparallel/core/detail/unroll.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace dataparallel::detail {

/// Like `memcpy`, but neither fetches what it overwrites nor leaves it in a cache.
inline void copy_around_caches(std::byte* to, std::byte const* from, std::size_t bytes) {
    std::size_t done = 0;
#if defined(__x86_64__)
    constexpr std::size_t line = 64;
    constexpr std::size_t ahead = 1024;
    done = std::min(bytes, (0 - reinterpret_cast<std::uintptr_t>(to)) % line); // partly written lines are slow
    std::memcpy(to, from, done);
    for (; done + line <= bytes; done += line) {
        __builtin_prefetch(from + std::min(done + ahead, bytes));
        auto const* const in = reinterpret_cast<__m128i const*>(from + done);
        auto* const out = reinterpret_cast<__m128i*>(to + done);
        DATAPARALLEL_UNROLL(4)
        for (int part = 0; part < 4; ++part) _mm_stream_si128(out + part, _mm_loadu_si128(in + part));
    }
    _mm_sfence();
#endif
    std::memcpy(to + done, from + done, bytes - done);
}

/// Which copies of a broadcast go around the caches.
enum class copy_route : std::uint16_t { cached, readers_stream, all_stream };

inline void copy_bulk(std::byte* to, std::byte const* from, std::size_t bytes, bool around_caches) {
    if (around_caches)
        copy_around_caches(to, from, bytes);
    else
        std::memcpy(to, from, bytes);
}

/// Takes the route that was fastest lately, and now and then tries another.
class route_chooser {
public:
    copy_route next() {
        constexpr std::uint64_t calls_between_trials = 64;
        constexpr std::uint64_t trial = 2; // the first call still pays for the state that the last route left
        std::uint64_t const call = calls_++;
        if (call < trial * costs_.size()) return static_cast<copy_route>(call / trial);
        auto const best = static_cast<std::uint64_t>(std::ranges::min_element(costs_) - costs_.begin());
        std::uint64_t const other = call % calls_between_trials < trial ? 1 + call / calls_between_trials % 2 : 0;
        return static_cast<copy_route>((best + other) % costs_.size());
    }

    /// An estimate falls at once and rises slowly, since a slow call was most likely interrupted.
    void record(copy_route route, std::chrono::duration<double> time, std::size_t bytes) {
        double& cost = costs_[static_cast<std::size_t>(route)];
        cost = std::min(time.count() / static_cast<double>(bytes), cost * 1.1);
    }

private:
    std::array<double, 3> costs_{1, 1, 1};
    std::uint64_t calls_ = 0;
};

} // namespace dataparallel::detail
