#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/plan/detail/division_exchange.hpp>
#include <dataparallel/plan/detail/division_first_fit.hpp>
#include <dataparallel/plan/detail/division_items.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Finds the first of the least loaded among ranks, groups or batches. It is a tournament, whose updates take no
/// branches: several times as fast as a heap here.
class least_loaded {
public:
    /// All `size` of them are left out at first.
    void reset(std::size_t size) { nodes_.assign(2 * size, left_out); }

    bool empty() const { return nodes_[1] == left_out; }
    std::uint32_t top() const { return static_cast<std::uint32_t>(nodes_[1]); }
    std::int64_t top_load() const { return static_cast<std::int64_t>(nodes_[1] >> 64); }

    void set(std::uint32_t which, std::int64_t load) { update(which, static_cast<uint128>(load) << 64 | which); }
    void leave_out(std::uint32_t which) { update(which, left_out); }

private:
    static constexpr uint128 left_out = ~uint128{0};

    void update(std::uint32_t which, uint128 key) {
        std::size_t node = nodes_.size() / 2 + which;
        for (nodes_[node] = key; node > 1; node /= 2) {
            uint128 const rival = nodes_[node ^ 1];
            key = rival < key ? rival : key;
            nodes_[node / 2] = key;
        }
    }

    std::vector<uint128> nodes_;
};

/// Puts items into `slots` batches on every rank: the costliest first, each on the least loaded rank or aligned group.
/// Larger groups are served first, so the ranks of a group have had the same batches when they come to a shared one.
class item_placer {
public:
    item_placer(division_items const& items, std::uint64_t ranks, std::uint64_t slots)
        : items_(items),
          result_{.slots = slots, .loads = std::vector<std::int64_t>(ranks)},
          free_slots_(ranks, slots) {}

    /// Nothing if it finds no way within the budgets. It stops evening the loads at `goal`.
    std::optional<placement> place(std::int64_t filler_cost, std::int64_t goal) && {
        std::uint32_t first = 0;
        for (; first < items_.size() && items_.cp(first) > 1; first = items_.end_of_cp(first))
            if (!place_on_groups(first, items_.end_of_cp(first))) return std::nullopt;
        std::size_t const shared = result_.batches.size();
        std::uint64_t const open = std::accumulate(free_slots_.begin(), free_slots_.end(), std::uint64_t{0});
        if (open == 0 && first < items_.size()) return std::nullopt;
        result_.batches.reserve(shared + open);
        std::vector<std::int64_t> const shared_loads = result_.loads;
        place_items(first, open, filler_cost);
        if (items_.size() - first < open || open == 0) return std::move(result_); // Each item is alone.
        auto const improve = [&] {
            batch_exchange exchanges(items_, std::span(result_.batches).subspan(shared), result_.loads);
            if (!exchanges.meet_budgets()) return false;
            exchanges.even_loads(goal);
            return true;
        };
        if (improve()) return std::move(result_);

        // Where a batch holds only a few items, it is better to pack first and then to even the loads.
        result_.batches.resize(shared);
        result_.loads = shared_loads;
        if (place_packed(first, open) && improve()) return std::move(result_);
        return std::nullopt;
    }

private:
    /// The items [first, end) have one CP size. An item joins its group's latest batch if it fits there.
    bool place_on_groups(std::uint32_t first, std::uint32_t end) {
        std::uint32_t const cp = items_.cp(first);
        std::size_t const budgets = items_.budgets();
        std::vector<std::vector<placed_batch>> groups(free_slots_.size() / cp);
        std::vector<std::int64_t> rooms(groups.size() * budgets, -1);
        least_.reset(groups.size());
        for (std::uint32_t group = 0; group < groups.size(); ++group)
            least_.set(group, result_.loads[std::size_t{group} * cp]);
        for (std::uint32_t item = first; item < end;) {
            if (least_.empty()) return false;
            std::uint32_t const group = least_.top();
            std::uint32_t const rank = group * cp;
            std::span<std::int64_t> const room = std::span(rooms).subspan(group * budgets, budgets);
            bool const fits = items_.fits(item, room);
            if (!fits && free_slots_[rank] == 0) {
                least_.leave_out(group);
                continue;
            }
            if (!fits) {
                groups[group].push_back({rank, cp});
                std::ranges::copy(items_.capacities(), room.begin());
            }
            items_.take_room(item, room);
            for (std::uint32_t member = rank; member < rank + cp; ++member) {
                result_.loads[member] += items_.cost(item);
                free_slots_[member] -= fits ? 0 : 1;
            }
            groups[group].back().items.push_back(item++);
            least_.set(group, result_.loads[rank]);
        }
        for (std::vector<placed_batch>& own : groups)
            for (placed_batch& batch : own) result_.batches.push_back(std::move(batch));
        return true;
    }

    /// Gives each of the falling `costs` to the least loaded rank, but keeps the last for those of the `open` slots
    /// that would stay empty. Then calls `visit(rank, own)` for the ranks with free slots, with indices into `costs`.
    template <class Visit>
    void share(std::span<std::int64_t const> costs, std::uint64_t open, Visit const& visit) {
        auto const ranks = static_cast<std::uint32_t>(free_slots_.size());
        least_.reset(ranks);
        for (std::uint32_t rank = 0; rank < ranks; ++rank)
            if (free_slots_[rank] != 0) least_.set(rank, result_.loads[rank]);
        std::vector<std::uint32_t> rank_of(costs.size());
        std::vector<std::uint32_t> taken(ranks);
        for (std::size_t k = 0; k < costs.size();) {
            std::uint32_t const rank = least_.top();
            bool const fills_a_slot = taken[rank] < free_slots_[rank];
            if (!fills_a_slot && costs.size() - k <= open) {
                least_.leave_out(rank);
                continue;
            }
            open -= fills_a_slot ? 1 : 0;
            ++taken[rank];
            least_.set(rank, result_.loads[rank] += costs[k]);
            rank_of[k++] = rank;
        }

        std::vector<std::uint32_t> starts(ranks);
        std::partial_sum(taken.begin(), taken.end(), starts.begin());
        std::vector<std::uint32_t> by_rank(costs.size());
        for (auto k = static_cast<std::uint32_t>(costs.size()); k-- > 0;) by_rank[--starts[rank_of[k]]] = k;
        for (std::uint32_t rank = 0; rank < ranks; ++rank)
            if (free_slots_[rank] != 0) visit(rank, std::span(by_rank).subspan(starts[rank], taken[rank]));
    }

    /// Shares the items from `first` on, whatever the budgets. Filler takes the slots that stay empty.
    void place_items(std::uint32_t first, std::uint64_t open, std::int64_t filler_cost) {
        share(items_.costs().subspan(first), open, [&](std::uint32_t rank, std::span<std::uint32_t> own) {
            if (own.size() < free_slots_[rank])
                result_.loads[rank] += filler_cost * static_cast<std::int64_t>(free_slots_[rank] - own.size());
            for (std::uint32_t& item : own) item += first;
            cut_into_batches(rank, own);
        });
    }

    /// Packs the items from `first` on, and shares the batches.
    bool place_packed(std::uint32_t first, std::uint64_t open) {
        std::vector<std::vector<std::uint32_t>> batches = pack_by_first_fit(items_, first, open);
        if (batches.empty()) return false;
        std::vector<std::pair<std::int64_t, std::size_t>> by_cost;
        by_cost.reserve(batches.size());
        for (std::size_t k = 0; k < batches.size(); ++k) by_cost.emplace_back(items_.cost(batches[k]), k);
        std::ranges::sort(by_cost, std::greater());
        std::vector<std::int64_t> costs(batches.size());
        for (std::size_t k = 0; k < batches.size(); ++k) costs[k] = by_cost[k].first;
        share(costs, open, [&](std::uint32_t rank, std::span<std::uint32_t const> own) {
            for (std::uint32_t const k : own)
                result_.batches.push_back({rank, 1, std::move(batches[by_cost[k].second])});
        });
        return true;
    }

    /// The largest item first, each into the rank's emptiest batch.
    void cut_into_batches(std::uint32_t rank, std::span<std::uint32_t> own) {
        bool const moved = items_.sort_by_size(own);
        std::size_t const first = result_.batches.size();
        least_.reset(free_slots_[rank]);
        for (std::uint32_t slot = 0; slot < free_slots_[rank]; ++slot) {
            result_.batches.push_back({rank});
            result_.batches.back().items.reserve(2 * own.size() / free_slots_[rank]);
            least_.set(slot, 0);
        }
        for (std::uint32_t const item : own) {
            result_.batches[first + least_.top()].items.push_back(item);
            least_.set(least_.top(), least_.top_load() + std::max<std::int64_t>(1, items_.scaled_size(item)));
        }
        if (moved)
            for (placed_batch& batch : std::span(result_.batches).subspan(first)) std::ranges::sort(batch.items);
    }

    division_items const& items_;
    placement result_;
    std::vector<std::uint64_t> free_slots_;
    least_loaded least_;
};

} // namespace dataparallel::detail
