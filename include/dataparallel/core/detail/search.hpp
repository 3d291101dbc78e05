#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace dataparallel::detail {

/// The last `k` with `starts[k] <= position`. `starts` is contiguous and ascends from at most `position`.
template <class Starts>
std::size_t segment_of(Starts const& starts, std::uint64_t position) {
    std::uint64_t const* const first = starts.data();
    return static_cast<std::size_t>(std::upper_bound(first, first + starts.size(), position) - first) - 1;
}

} // namespace dataparallel::detail
