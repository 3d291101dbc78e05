#pragma once

// What lies in the segment of a shared-memory job: a header, an entry for each process, and an area for each group.
// All of it starts as zeros.

#include <dataparallel/comm/detail/liveness.hpp>
#include <dataparallel/core/detail/arithmetic.hpp>

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace dataparallel::detail {

/// Processors fetch cache lines in pairs, so what different ranks write lies this far apart.
inline constexpr std::size_t line_pair = 128;

/// Longer texts are cut.
struct shm_text {
    std::array<char, 400> bytes;

    void set(std::string_view text) { bytes[text.copy(bytes.data(), bytes.size() - 1)] = '\0'; }
    std::string get() const { return bytes.data(); }
};

/// The first failure stands, so that all ranks report the cause and not one another.
struct shm_failure {
    enum : std::uint32_t { none, being_written, written };
    std::atomic<std::uint32_t> state;
    bool lost_a_rank;
    shm_text text;

    bool is_set() const { return state == written; }

    void set(std::string_view why, bool lost) {
        std::uint32_t expected = none;
        if (!state.compare_exchange_strong(expected, being_written)) return;
        text.set(why);
        lost_a_rank = lost;
        state = written;
    }

    void clear() {
        std::uint32_t expected = written;
        state.compare_exchange_strong(expected, none);
    }
};

struct alignas(line_pair) shm_job_header {
    static constexpr std::uint64_t current_version = 2;

    std::atomic<std::uint64_t> version; ///< written last, so 0 means that the maker died
    std::uint64_t ranks;
    std::uint64_t slot_bytes;
    std::atomic<std::uint64_t> end; ///< where the next subgroup's area starts
};

struct alignas(line_pair) shm_process {
    liveness life;
    /// While it sleeps in a collective, 1 more than the job's number for a rank that it waits for; else 0.
    std::atomic<std::uint32_t> awaits;
    /// What to report if it goes away: the loss of a rank that it has seen, or that it was itself.
    shm_failure cause;
    std::atomic<bool> was_overdue;
};

struct shm_group_header {
    shm_failure failure;
    std::atomic<std::uint32_t> departures;
    /// Futex words, for even and odd steps: nonzero while a rank sleeps.
    alignas(line_pair) std::array<std::atomic<std::uint32_t>, 2> sleepers;
    alignas(line_pair) std::atomic<std::int64_t> crowded_until;
};

/// One cache line, so that a rank's arrival and its small payload reach another core in one transfer.
struct alignas(line_pair) shm_arrival {
    std::atomic<std::uint64_t> stamp;
    std::array<std::byte, 56> payload;
};

struct shm_member {
    std::array<shm_arrival, 2> arrivals; ///< for even and odd steps
    std::atomic<bool> has_left;
    std::atomic<std::uint64_t> notice_key;
    shm_text notice;
};

struct shm_shape {
    std::size_t ranks;
    std::size_t slot_bytes;

    static std::size_t in_pages(std::size_t bytes) {
        return round_up(bytes, static_cast<std::size_t>(::getpagesize()));
    }

    /// In the middle of a page. Large buffers tend to start at the beginning of one, and a copy stalls when its source
    /// and its target nearly agree in the low twelve bits.
    std::size_t slots_at() const {
        return round_up(sizeof(shm_group_header) + ranks * sizeof(shm_member), 4096) + 2048;
    }
    std::size_t group_bytes() const { return in_pages(slots_at() + 2 * ranks * slot_bytes); }

    /// Where the area of the whole job's group starts.
    std::size_t first_group_at() const { return in_pages(sizeof(shm_job_header) + ranks * sizeof(shm_process)); }
    std::size_t job_bytes() const { return first_group_at() + group_bytes(); }
};

/// The start of a mapped segment.
struct shm_job_view {
    std::byte* start;

    shm_job_header& header() const { return *reinterpret_cast<shm_job_header*>(start); }
    shm_shape shape() const { return {header().ranks, header().slot_bytes}; }
    std::span<shm_process> processes() const { return {reinterpret_cast<shm_process*>(&header() + 1), header().ranks}; }
    std::byte* first_group() const { return start + shape().first_group_at(); }
    shm_failure& failure() const { return reinterpret_cast<shm_group_header*>(first_group())->failure; }
};

} // namespace dataparallel::detail
