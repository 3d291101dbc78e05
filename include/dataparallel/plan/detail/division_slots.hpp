#pragma once

#include <dataparallel/plan/detail/division_items.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// Sharded models wait after each slot for its costliest batch. Where one item outweighs an even batch, the other ranks
/// should do as much in that slot, and less in later ones. This cuts each rank's items anew in that way, and keeps the
/// result if the slots then take less time in all. No item changes its rank.
class slot_matcher {
public:
    /// With more slots, even batches are alike enough, and this would take too long.
    static constexpr std::uint64_t max_slots = 32;

    slot_matcher(division_items const& items, placement& placed)
        : items_(items), placed_(placed), shared_costs_(placed.slots), slot_of_(items.size()), room_(items.budgets()) {
        left_.reserve(items.size());
        std::vector<std::uint64_t> shared_slots(placed.loads.size());
        for (placed_batch& batch : placed.batches) {
            if (batch.cp > 1) {
                std::int64_t& most = shared_costs_[shared_slots[batch.rank]];
                most = std::max(most, items.cost(batch.items));
                for (std::uint32_t rank = batch.rank; rank < batch.rank + batch.cp; ++rank) ++shared_slots[rank];
                continue;
            }
            if (ranks_.empty() || ranks_.back().batches.front().rank != batch.rank)
                ranks_.push_back({{&batch, placed.slots - shared_slots[batch.rank]}, left_.size(), left_.size()});
            left_.insert(left_.end(), batch.items.begin(), batch.items.end());
            ranks_.back().end = left_.size();
            ranks_.back().cost += items.cost(batch.items);
        }
        for (own_part const& own : ranks_) std::ranges::sort(left_of(own));
    }

    void match() && {
        std::vector<std::int64_t> before = shared_costs_;
        std::vector<std::int64_t> after = shared_costs_;
        new_costs_.resize(placed_.batches.size());
        for (std::uint64_t slot = 0; slot < placed_.slots; ++slot) fill_slot(slot);
        std::vector<std::int64_t> costs;
        for (own_part const& own : ranks_) {
            costs.clear();
            for (placed_batch const& batch : own.batches) costs.push_back(items_.cost(batch.items));
            raise(before, costs);
            if (own.first == own.end) std::ranges::copy(new_costs_of(own), costs.begin());
            raise(after, costs);
        }
        if (std::reduce(after.begin(), after.end()) < std::reduce(before.begin(), before.end()))
            for (own_part const& own : ranks_)
                if (own.first == own.end) apply(own); // The others' items did not fit this way.
    }

private:
    /// A rank's batches of CP size 1, which take its last slots, and the items in `left_` that have no new slot yet.
    struct own_part {
        std::span<placed_batch> batches;
        std::size_t first = 0;
        std::size_t end = 0;
        std::int64_t cost = 0;
    };

    std::span<std::uint32_t> left_of(own_part const& own) {
        return std::span(left_).subspan(own.first, own.end - own.first);
    }
    std::span<std::int64_t> new_costs_of(own_part const& own) {
        return std::span(new_costs_)
            .subspan(static_cast<std::size_t>(own.batches.data() - placed_.batches.data()), own.batches.size());
    }

    /// Raises the cost of the last slots to that of one rank's batches, which it takes costliest first.
    static void raise(std::vector<std::int64_t>& slot_costs, std::vector<std::int64_t>& costs) {
        std::ranges::sort(costs, std::greater());
        std::span<std::int64_t> const last = std::span(slot_costs).last(costs.size());
        for (std::size_t k = 0; k < costs.size(); ++k) last[k] = std::max(last[k], costs[k]);
    }

    /// Each rank takes what fits, costliest first, up to the least that the slot can cost.
    void fill_slot(std::uint64_t slot) {
        std::uint64_t const slots_left = placed_.slots - slot;
        std::int64_t cap = shared_costs_[slot];
        for (own_part const& own : ranks_)
            if (own.batches.size() >= slots_left)
                cap = std::max({cap, items_.cost(left_[own.first]), own.cost / static_cast<std::int64_t>(slots_left)});
        for (own_part& own : ranks_) {
            if (own.batches.size() < slots_left) continue;
            std::size_t const batch = own.batches.size() - slots_left;
            std::int64_t& cost = new_costs_of(own)[batch];
            std::ranges::copy(items_.capacities(), room_.begin());
            std::size_t may_take = own.end - own.first - (slots_left - 1); // No later batch may be empty.
            std::size_t kept = own.first;
            for (std::uint32_t const item : left_of(own)) {
                if (may_take == 0 || cost + items_.cost(item) > cap || !items_.fits(item, room_)) {
                    left_[kept++] = item;
                    continue;
                }
                items_.take_room(item, room_);
                cost += items_.cost(item);
                slot_of_[item] = static_cast<std::uint8_t>(batch);
                --may_take;
            }
            own.end = kept;
            own.cost -= cost;
        }
    }

    void apply(own_part const& own) {
        left_.clear();
        for (placed_batch& batch : own.batches) {
            left_.insert(left_.end(), batch.items.begin(), batch.items.end());
            batch.items.clear();
        }
        for (std::uint32_t const item : left_) own.batches[slot_of_[item]].items.push_back(item);
    }

    division_items const& items_;
    placement& placed_;
    std::vector<std::int64_t> shared_costs_; ///< Of the costliest batch in each slot that has a CP size above 1.
    std::vector<own_part> ranks_;
    std::vector<std::uint32_t> left_;
    std::vector<std::uint8_t> slot_of_;   ///< For each item, among its rank's own batches.
    std::vector<std::int64_t> new_costs_; ///< For each batch.
    std::vector<std::int64_t> room_;
};

} // namespace dataparallel::detail
