#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace dataparallel::detail {

struct divided_batch {
    /// Its samples are `division::places[first]` and the `size - 1` after that.
    std::uint32_t first = 0;
    std::uint32_t size = 0;
    /// It stands in the same slot on this many ranks, the first of which is a multiple of this.
    std::uint32_t cp = 1;
    /// Filler repeats one sample of the step: its first `division::filler_length` tokens.
    bool is_filler = false;
    /// For each of its ranks.
    std::int64_t cost = 0;
};

struct division {
    /// The batches of each rank; 0 only if there are no samples.
    std::uint64_t slots = 0;
    std::vector<divided_batch> batches{};
    /// Each place once, and then that of the sample that filler repeats.
    std::vector<std::uint32_t> places{};
    /// Below that sample's length only if no sample fits one rank.
    std::uint64_t filler_length = 0;

    std::span<divided_batch const> of_rank(std::uint64_t rank) const {
        return std::span(batches).subspan(rank * slots, slots);
    }
};

} // namespace dataparallel::detail
