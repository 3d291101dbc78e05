#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/sort.hpp>
#include <dataparallel/plan/detail/division_items.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Cuts samples into padded batches of like lengths. Such a batch takes its longest sample's tokens, and its costliest
/// sample's cost, for each of its samples. The other budgets are sums.
class padded_cutter {
public:
    /// The samples `sorted[first]` to `sorted[end - 1]`.
    struct run {
        std::uint32_t first = 0;
        std::uint32_t end = 0;
        std::uint32_t cp = 1;
        std::int64_t cost = 0;
    };

    explicit padded_cutter(division_items const& samples) : samples_(samples), sorted_(samples.size()) {
        std::iota(sorted_.begin(), sorted_.end(), 0U);
        sort_keeping_ties(sorted_, std::greater(),
                          [&](std::uint32_t item) { return std::pair(samples.cp(item), samples.size(item, 0)); });
    }

    std::uint32_t sample(std::uint32_t k) const { return sorted_[k]; }

    /// A batch counts once for each of its ranks.
    std::uint64_t fewest_batches() const { return count_of(cut(no_cap, 0)); }

    /// At most `batches` batches, which must be enough, with the costliest as cheap as it can be. They come by falling
    /// CP size, and then by falling cost.
    std::vector<run> cut_into(std::uint64_t batches) const {
        auto const least = [&](std::int64_t high, auto const& cut_at) {
            std::int64_t low = 0;
            while (low < high) {
                std::int64_t const middle = std::midpoint(low, high);
                if (count_of(cut_at(middle)) <= batches)
                    high = middle;
                else
                    low = middle + 1;
            }
            return high;
        };
        std::int64_t const enough = std::ranges::max(cut(no_cap, 0), {}, &run::cost).cost + 1;
        std::int64_t const cap = least(enough, [&](std::int64_t tried) { return cut(tried, samples_.size()); });
        // Under that cap there may be too few batches, so only as many reach it as must.
        std::vector<run> runs = cut(cap, least(samples_.size(), [&](std::int64_t tried) { return cut(cap, tried); }));
        sort_keeping_ties(runs, std::greater(), [](run const& batch) { return std::pair(batch.cp, batch.cost); });
        return runs;
    }

private:
    static constexpr std::int64_t no_cap = INT64_MAX;

    static std::uint64_t count_of(std::vector<run> const& runs) {
        std::uint64_t total = 0;
        for (run const& batch : runs) total += batch.cp;
        return total;
    }

    /// Batches as large as can be. Those of several samples cost less than `cap`, or as much if they end within the
    /// first `may_reach` samples.
    std::vector<run> cut(std::int64_t cap, std::int64_t may_reach) const {
        std::vector<run> runs;
        std::vector<std::int64_t> used(samples_.budgets());
        std::int64_t costliest = 0;
        for (std::uint32_t k = 0; k < sorted_.size(); ++k) {
            std::uint32_t const item = sorted_[k];
            bool joins = k != 0 && runs.back().cp == samples_.cp(item);
            if (joins) {
                costliest = std::max(costliest, samples_.cost(item));
                std::int64_t const cost = costliest * (k - runs.back().first + 1);
                joins = cost < cap || (cost == cap && k < may_reach);
                for (std::size_t budget = 0; budget < used.size(); ++budget) {
                    used[budget] += samples_.size(budget == 0 ? sorted_[runs.back().first] : item, budget);
                    joins = joins && used[budget] <= samples_.capacity(budget);
                }
                if (joins) runs.back() = {runs.back().first, k + 1, runs.back().cp, cost};
            }
            if (joins) continue;
            costliest = samples_.cost(item);
            runs.push_back({k, k + 1, samples_.cp(item), costliest});
            for (std::size_t budget = 0; budget < used.size(); ++budget) used[budget] = samples_.size(item, budget);
        }
        return runs;
    }

    division_items const& samples_;
    std::vector<std::uint32_t> sorted_;
};

} // namespace dataparallel::detail
