#pragma once

#include <dataparallel/plan/detail/batch_list.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace dataparallel::detail {

enum class batch_part : std::uint64_t { whole, first_half, second_half };

/// A turn at which a lane gives something else than its next batch, whole.
struct odd_turn {
    std::uint64_t turn = 0;
    std::uint64_t batch = 0;
    batch_part part = batch_part::whole;
};

/// Fits lanes to exactly `turns` turns, which they take in sequence, so that turn n is always lane n % lanes's.
/// `lanes` has each one's batches, the longest lane first, and `turns` is at least their sum. A lane with too many
/// hands its last ones to a lane with too few. One that still has too few halves its latest batches of two samples or
/// more, as `size_of` tells; the result is empty if it has none. With no turns to spare, nothing is halved.
inline std::optional<std::vector<odd_turn>> fit_lanes(std::vector<interval> const& lanes, std::uint64_t turns,
                                                      std::function<std::uint64_t(std::uint64_t)> const& size_of) {
    auto const turns_of = [&](std::uint64_t lane) { return (turns + lanes.size() - 1 - lane) / lanes.size(); };
    std::vector<std::uint64_t> spare;
    for (std::uint64_t lane = 0; lane < lanes.size(); ++lane)
        for (std::uint64_t batch = lanes[lane].first + turns_of(lane); batch < lanes[lane].end; ++batch)
            spare.push_back(batch);
    std::vector<odd_turn> odd;
    for (std::uint64_t lane = lanes.size(); lane-- != 0;) {
        interval whole = lanes[lane];
        for (std::uint64_t round = whole.size(); round < turns_of(lane); ++round) {
            std::uint64_t const turn = round * lanes.size() + lane;
            if (!spare.empty()) {
                odd.push_back({turn, spare.back()});
                spare.pop_back();
                continue;
            }
            do {
                if (whole.size() == 0) return std::nullopt;
            } while (size_of(--whole.end) < 2);
            odd.push_back({whole.size() * lanes.size() + lane, whole.end, batch_part::first_half});
            odd.push_back({turn, whole.end, batch_part::second_half});
        }
    }
    std::ranges::sort(odd, {}, &odd_turn::turn);
    return odd;
}

/// `where` holds slots.
inline batch_location part_of(batch_location where, batch_part part) {
    if (part == batch_part::whole) return where;
    std::uint64_t const half = where.size / 2;
    where.size = part == batch_part::first_half ? half : where.size - half;
    if (part == batch_part::first_half) return where;
    where.slots = where.slots.from(half);
    if (where.offsets != nullptr) where.offsets += half;
    return where;
}

} // namespace dataparallel::detail
