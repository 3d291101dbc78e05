#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/sort.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// What a division puts into batches: samples, or ready padded batches. Each has a cost and a size under each budget,
/// as one rank of its CP group bears them. They are added by falling CP size, and then by falling cost.
class division_items {
public:
    /// No item may be over a capacity.
    explicit division_items(std::vector<std::int64_t> capacities) : capacities_(std::move(capacities)) {
        for (std::int64_t const limit : capacities_) scales_.push_back(std::max<std::int64_t>(1, (1 << 24) / limit));
    }

    void reserve(std::size_t items) {
        cp_sizes_.reserve(items);
        costs_.reserve(items);
        sizes_.reserve(items * budgets());
    }

    void add(std::uint32_t cp_size, std::int64_t item_cost, std::span<std::int64_t const> item_sizes) {
        cp_sizes_.push_back(cp_size);
        costs_.push_back(item_cost);
        for (std::int64_t const amount : item_sizes) sizes_.push_back(amount);
    }

    std::uint32_t size() const { return static_cast<std::uint32_t>(costs_.size()); }
    std::size_t budgets() const { return capacities_.size(); }
    std::int64_t capacity(std::size_t budget) const { return capacities_[budget]; }
    std::span<std::int64_t const> capacities() const { return capacities_; }
    /// A factor that makes sizes under different budgets comparable.
    std::int64_t scale(std::size_t budget) const { return scales_[budget]; }

    std::uint32_t cp(std::uint32_t item) const { return cp_sizes_[item]; }
    std::span<std::int64_t const> costs() const { return costs_; }
    std::int64_t cost(std::uint32_t item) const { return costs_[item]; }
    std::int64_t size(std::uint32_t item, std::size_t budget) const { return sizes_[item * budgets() + budget]; }

    std::int64_t cost(std::span<std::uint32_t const> several) const {
        std::int64_t total = 0;
        for (std::uint32_t const item : several) total += cost(item);
        return total;
    }

    /// `room` is what a batch has left of each budget.
    bool fits(std::uint32_t item, std::span<std::int64_t const> room) const {
        for (std::size_t budget = 0; budget < budgets(); ++budget)
            if (size(item, budget) > room[budget]) return false;
        return true;
    }
    void take_room(std::uint32_t item, std::span<std::int64_t> room) const {
        for (std::size_t budget = 0; budget < budgets(); ++budget) room[budget] -= size(item, budget);
    }

    /// The item's sizes as one number.
    std::int64_t scaled_size(std::uint32_t item) const {
        std::int64_t total = 0;
        for (std::size_t budget = 0; budget < budgets(); ++budget) total += size(item, budget) * scale(budget);
        return total;
    }

    /// Puts the largest first, and keeps ties in their sequence. Returns whether any moved.
    bool sort_by_size(std::span<std::uint32_t> several) const {
        auto const key = [this](std::uint32_t item) { return scaled_size(item); };
        if (std::ranges::is_sorted(several, std::greater(), key)) return false;
        sort_keeping_ties(several, std::greater(), key);
        return true;
    }

    /// The end of the items from `first` on that have its CP size.
    std::uint32_t end_of_cp(std::uint32_t first) const {
        auto const end = std::ranges::partition_point(cp_sizes_, [&](std::uint32_t own) { return own >= cp(first); });
        return static_cast<std::uint32_t>(end - cp_sizes_.begin());
    }

    /// No division among `ranks` has fewer batches for each.
    std::uint64_t fewest_slots(std::uint64_t ranks) const {
        std::uint64_t slots = 0;
        std::uint64_t taken = 0;
        for (std::uint32_t first = 0, end = 0; first < size(); first = end) {
            end = end_of_cp(first);
            taken += cp(first) * fewest_batches(first, end);
            slots = std::max(slots, ceil_div(taken, ranks - ranks % cp(first)));
        }
        return slots;
    }

private:
    /// A batch holds its capacity, one item of over half of it, and two of over a third.
    std::uint64_t fewest_batches(std::uint32_t first, std::uint32_t end) const {
        std::uint64_t batches = 1;
        for (std::size_t budget = 0; budget < budgets(); ++budget) {
            std::int64_t total = 0;
            std::uint64_t over_half = 0;
            std::uint64_t over_third = 0;
            for (std::uint32_t item = first; item < end; ++item) {
                total += size(item, budget);
                over_half += 2 * size(item, budget) > capacity(budget) ? 1U : 0U;
                over_third += 3 * size(item, budget) > capacity(budget) ? 1U : 0U;
            }
            auto const by_total = static_cast<std::uint64_t>((total + capacity(budget) - 1) / capacity(budget));
            batches = std::max({batches, by_total, over_half, ceil_div(over_third, 2)});
        }
        return batches;
    }

    std::vector<std::int64_t> capacities_;
    std::vector<std::int64_t> scales_;
    std::vector<std::uint32_t> cp_sizes_;
    std::vector<std::int64_t> costs_;
    std::vector<std::int64_t> sizes_;
};

/// A batch on the `cp` ranks from `rank` on. It is filler if it has no items.
struct placed_batch {
    std::uint32_t rank = 0;
    std::uint32_t cp = 1;
    std::vector<std::uint32_t> items{}; ///< Ascending.
};

/// Items in batches, and batches on ranks.
struct placement {
    std::uint64_t slots = 0;
    /// By falling CP size, and those of one size by rank.
    std::vector<placed_batch> batches{};
    /// The cost of each rank, filler included.
    std::vector<std::int64_t> loads{};

    std::int64_t slowest() const { return std::ranges::max(loads); }
};

} // namespace dataparallel::detail
