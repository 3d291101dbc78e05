#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/stream/stream_checkpoint.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// How many of the job's next `batches` each lane gives, if none runs dry. A lane's batch k is due at (k + 1/2) over
/// its weight, and the earliest go first, the lower lane of equals. So every lane is spread evenly over the epoch.
/// This is the order of a stream with lanes, so it never changes.
inline std::vector<std::uint64_t> next_from_lanes(std::span<std::uint64_t const> weights,
                                                  std::span<stream_place const> places, std::uint64_t batches) {
    std::vector<std::uint64_t> wanted(weights.size());
    auto const is_later = [&](std::size_t one, std::size_t other) {
        uint128 const first = (2 * uint128{places[one].dealt + wanted[one]} + 1) * weights[other];
        uint128 const second = (2 * uint128{places[other].dealt + wanted[other]} + 1) * weights[one];
        return first != second ? first > second : one > other;
    };
    std::vector<std::size_t> open;
    for (std::size_t lane = 0; lane < weights.size(); ++lane)
        if (places[lane].ended == 0) open.push_back(lane);
    std::ranges::make_heap(open, is_later);
    for (; batches != 0 && !open.empty(); --batches) {
        std::ranges::pop_heap(open, is_later);
        ++wanted[open.back()];
        std::ranges::push_heap(open, is_later);
    }
    return wanted;
}

} // namespace dataparallel::detail
