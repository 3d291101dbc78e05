#pragma once

#include <dataparallel/plan/detail/division_items.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// Finds the first batch that has room for an item, in a tree that holds the most room under each budget.
class first_fit {
public:
    first_fit(division_items const& items, std::size_t batches)
        : items_(items), leaves_(std::bit_ceil(batches)), rooms_(2 * leaves_ * items.budgets(), -1) {
        for (std::size_t batch = 0; batch < batches; ++batch)
            std::ranges::copy(items.capacities(), room(leaves_ + batch).begin());
        for (std::size_t node = leaves_ - 1; node > 0; --node) update(node);
    }

    /// With several budgets the tree can mislead, so the search gives up after a while.
    std::optional<std::size_t> find(std::uint32_t item) {
        std::size_t node = 1;
        for (int visits = 0; visits < 4096 && node != 0; ++visits) {
            if (items_.fits(item, room(node))) {
                if (node >= leaves_) return node - leaves_;
                node *= 2;
                continue;
            }
            while (node % 2 == 1) node /= 2; // Up to a left child, and then to its sibling.
            if (node != 0) ++node;
        }
        return std::nullopt;
    }

    void put(std::uint32_t item, std::size_t batch) {
        items_.take_room(item, room(leaves_ + batch));
        for (std::size_t node = (leaves_ + batch) / 2; node > 0; node /= 2) update(node);
    }

private:
    std::span<std::int64_t> room(std::size_t node) {
        return std::span(rooms_).subspan(node * items_.budgets(), items_.budgets());
    }

    void update(std::size_t node) {
        for (std::size_t budget = 0; budget < items_.budgets(); ++budget)
            room(node)[budget] = std::max(room(2 * node)[budget], room(2 * node + 1)[budget]);
    }

    division_items const& items_;
    std::size_t leaves_;
    std::vector<std::int64_t> rooms_;
};

/// Packs the items from `first` on, largest first, into exactly `size` batches, or returns none. There are at least as
/// many items as that.
inline std::vector<std::vector<std::uint32_t>> pack_by_first_fit(division_items const& items, std::uint32_t first,
                                                                 std::size_t size) {
    std::vector<std::uint32_t> sorted(items.size() - first);
    std::iota(sorted.begin(), sorted.end(), first);
    items.sort_by_size(sorted);
    std::vector<std::vector<std::uint32_t>> batches(size);
    first_fit rooms(items, size);
    std::size_t used = 0;
    for (std::size_t k = 0; k < sorted.size(); ++k) {
        bool const may_join = sorted.size() - k > size - used; // The last items keep batches from staying empty.
        std::size_t const batch = may_join ? rooms.find(sorted[k]).value_or(used) : used;
        if (batch == size) return {};
        rooms.put(sorted[k], batch);
        batches[batch].push_back(sorted[k]);
        used = std::max(used, batch + 1);
    }
    for (std::vector<std::uint32_t>& batch : batches) std::ranges::sort(batch);
    return batches;
}

} // namespace dataparallel::detail
