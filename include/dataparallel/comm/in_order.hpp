#pragma once

#include <dataparallel/comm/guards.hpp>

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

namespace dataparallel {

/// Collective. Each rank passes its (position, result) pairs, with no filler, and gets all results by position.
/// Unless the positions are 0, 1, 2, ... once each, every rank throws `data_error`.
template <communicator C, sendable T>
[[nodiscard]] std::vector<T> all_gather_in_order(C&& comm, std::vector<std::pair<index, T>> const& results) {
    auto everyone = all_gather(comm, results);
    std::size_t total = 0;
    for (auto const& part : everyone) total += part.size();
    std::vector<T> ordered(total);
    std::vector<int> sender(total, -1);
    for (std::size_t rank = 0; rank < everyone.size(); ++rank) {
        for (auto& [position, result] : everyone[rank]) {
            if (position >= total) continue; // leaves a gap, which is reported below
            if (sender[position] >= 0)
                detail::fail<data_error>("all_gather_in_order: position ", position, " has a result from rank ",
                                         sender[position], " and another from rank ", rank, "; leave out filler");
            sender[position] = static_cast<int>(rank);
            ordered[position] = std::move(result);
        }
    }
    if (auto const gap = std::find(sender.begin(), sender.end(), -1); gap != sender.end())
        detail::fail<data_error>("all_gather_in_order: no rank has a result for position ", gap - sender.begin(),
                                 "; where samples are skipped, use all_gather");
    return ordered;
}

/// Collective. `results[k]` belongs to entry `k` of this rank's `shard`. Returns the results of the whole order, in its
/// sequence and without those of filler.
template <communicator C, class Shard, std::ranges::sized_range Results>
    requires sendable<std::ranges::range_value_t<Results>> &&
             requires(Shard const& shard, index k) { shard.size(), shard.position(k), shard.is_filler(k); }
[[nodiscard]] auto all_gather_in_order(C&& comm, Shard const& shard, Results&& results) {
    std::vector<std::pair<index, std::ranges::range_value_t<Results>>> placed;
    run_together(comm, [&] {
        if (std::cmp_not_equal(std::ranges::size(results), shard.size()))
            detail::fail<config_error>("all_gather_in_order: there are ", std::ranges::size(results),
                                       " results for a shard of ", shard.size(),
                                       "; give one for each entry, filler included");
        index k = 0;
        for (auto&& result : results) {
            if (!shard.is_filler(k)) placed.emplace_back(shard.position(k), result);
            ++k;
        }
    });
    return all_gather_in_order(comm, placed);
}

} // namespace dataparallel
