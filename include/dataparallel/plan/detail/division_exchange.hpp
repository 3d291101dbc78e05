#pragma once

#include <dataparallel/plan/detail/division_items.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <numeric>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Improves batches of CP size 1 by exchanges between two of them: one item for none, for one, or for a run of smaller
/// ones. The last kind moves cost without moving tokens. No batch is emptied. The number of exchanges that are tried
/// is linear in the items.
class batch_exchange {
public:
    /// `batches` are by rank, and none is empty.
    batch_exchange(division_items const& items, std::span<placed_batch> batches, std::vector<std::int64_t>& loads)
        : items_(items),
          batches_(batches),
          loads_(loads),
          first_batch_(loads.size() + 1),
          over_(batches.size() * items.budgets()),
          tries_left_((1 << 18) + std::int64_t{128} * items.size() * static_cast<std::int64_t>(items.budgets())) {
        for (std::size_t batch = 0; batch < batches.size(); ++batch) {
            ++first_batch_[batches[batch].rank + 1];
            measure(batch);
        }
        std::partial_sum(first_batch_.begin(), first_batch_.end(), first_batch_.begin());
    }

    /// Brings every batch within its budgets, or returns false.
    bool meet_budgets() {
        std::deque<std::size_t> overfull;
        for (std::size_t batch = 0; batch < batches_.size(); ++batch)
            if (excess(batch) != 0) overfull.push_back(batch);
        std::size_t const stride = stride_through(batches_.size());
        std::size_t next = 0;
        for (; !overfull.empty(); overfull.pop_front()) {
            std::size_t const batch = overfull.front();
            auto const relieve = [&](std::size_t other, std::int64_t wanted) {
                bool const was_within = excess(other) == 0;
                if (--tries_left_ < 0 || relief(batch, other) <= wanted) return false;
                if (!exchange(batch, other, {excess(batch) + excess(other), 0})) return false;
                if (was_within && excess(other) != 0) overfull.push_back(other);
                return true;
            };
            // The rank's own batches come first, since that leaves the loads as they are.
            std::size_t const first = first_batch_[batches_[batch].rank];
            std::size_t const own = first_batch_[batches_[batch].rank + 1] - first;
            for (std::size_t k = 1; k < std::min<std::size_t>(own, 8); ++k)
                relieve(first + (batch - first + k) % own, 0);
            constexpr std::size_t choosy_tries = 128; // At first, pass over batches that have little room.
            for (std::size_t failures = 0; excess(batch) != 0;) {
                if (failures == batches_.size() + choosy_tries || tries_left_ < 0) return false;
                next = (next + stride) % batches_.size();
                std::int64_t const wanted = failures < choosy_tries ? excess(batch) >> (1 + failures / 16) : 0;
                failures = relieve(next, wanted) ? 0 : failures + 1;
            }
        }
        return true;
    }

    /// Lowers the highest load towards `goal`, within the budgets.
    void even_loads(std::int64_t goal) {
        std::set<std::pair<std::int64_t, std::size_t>> above;
        auto const note = [&](std::size_t rank) {
            if (loads_[rank] > goal) above.emplace(loads_[rank], rank);
        };
        for (std::size_t rank = 0; rank < loads_.size(); ++rank) note(rank);
        std::size_t const stride = stride_through(loads_.size());
        std::size_t other = 0;
        auto const shift = [&](std::size_t rank) {
            std::pair const giver(loads_[rank], rank);
            std::pair const taker(loads_[other], other);
            if (taker.first >= giver.first || !unload(rank, other)) return false;
            above.erase(giver);
            above.erase(taker);
            note(rank);
            note(other);
            return true;
        };
        // A round through the lighter ranks comes first. If their batches are full, the heavier ones may take some.
        for (std::size_t failures = 0; !above.empty() && failures < 2 * loads_.size() && --tries_left_ > 0;) {
            auto const [highest, rank] = *above.rbegin();
            other = (other + stride) % loads_.size();
            bool const is_light = loads_[other] <= std::midpoint(goal, highest);
            failures = is_light == (failures < loads_.size()) && shift(rank) ? 0 : failures + 1;
        }
    }

private:
    /// Of two batches: how far they are over their budgets, and then the higher load of their ranks.
    using outcome = std::pair<std::int64_t, std::int64_t>;

    /// A step that visits all of `size` places, and puts neighbours far apart.
    static std::size_t stride_through(std::size_t size) {
        std::size_t stride = size * 5 / 13 + 1;
        while (std::gcd(stride, size) != 1) ++stride;
        return stride;
    }

    /// Negative where the batch has room.
    std::int64_t over(std::size_t batch, std::size_t budget) const { return over_[batch * items_.budgets() + budget]; }

    void measure(std::size_t batch) {
        for (std::size_t budget = 0; budget < items_.budgets(); ++budget) {
            std::int64_t total = -items_.capacity(budget);
            for (std::uint32_t const item : batches_[batch].items) total += items_.size(item, budget);
            over_[batch * items_.budgets() + budget] = total;
        }
    }

    std::int64_t excess(std::size_t batch) const {
        std::int64_t total = 0;
        for (std::size_t budget = 0; budget < items_.budgets(); ++budget)
            total += std::max<std::int64_t>(0, over(batch, budget)) * items_.scale(budget);
        return total;
    }

    /// How much of the giver's excess the taker has room for.
    std::int64_t relief(std::size_t giver, std::size_t taker) const {
        std::int64_t total = 0;
        for (std::size_t budget = 0; budget < items_.budgets(); ++budget)
            total +=
                std::max<std::int64_t>(0, std::min(over(giver, budget), -over(taker, budget))) * items_.scale(budget);
        return total;
    }

    bool unload(std::size_t rank, std::size_t other) {
        std::int64_t const before = loads_[rank];
        std::int64_t const enough = before - (before - loads_[other]) / 4;
        for (std::size_t giver = first_batch_[rank + 1]; giver-- > first_batch_[rank];)
            for (std::size_t taker = first_batch_[other]; taker < first_batch_[other + 1]; ++taker) {
                std::int64_t const higher = std::max(loads_[rank], loads_[other]);
                if (higher < enough || tries_left_ < 0) return higher < before;
                exchange(giver, taker, {0, higher});
            }
        return loads_[rank] < before;
    }

    /// Sums the costs, and the sizes under each budget, of the batch's first 0, 1, 2... items.
    void sum_up(std::vector<std::uint32_t> const& held) {
        std::size_t const budgets = items_.budgets();
        cost_sums_.resize(held.size() + 1);
        size_sums_.resize((held.size() + 1) * budgets);
        for (std::size_t k = 0; k < held.size(); ++k) {
            cost_sums_[k + 1] = cost_sums_[k] + items_.cost(held[k]);
            for (std::size_t budget = 0; budget < budgets; ++budget)
                size_sums_[(k + 1) * budgets + budget] =
                    size_sums_[k * budgets + budget] + items_.size(held[k], budget);
        }
    }

    /// The giver's item at `given` for the taker's items [first, end).
    struct trade {
        std::size_t given = 0;
        std::size_t first = 0;
        std::size_t end = 0;
    };

    /// Makes the best exchange of those that it tries, if that beats `limit`.
    bool exchange(std::size_t giver, std::size_t taker, outcome const limit) {
        placed_batch const& from = batches_[giver];
        placed_batch const& to = batches_[taker];
        std::size_t const budgets = items_.budgets();
        sum_up(to.items);
        outcome best = limit;
        trade chosen;
        constexpr std::size_t enough_pairs = 512; // Between large batches, take the best so far.
        for (std::size_t given = 0; given < from.items.size() && tries_left_ >= 0; ++given) {
            if (best < limit && given * to.items.size() > enough_pairs) break;
            std::uint32_t const item = from.items[given];
            auto const moved = [&](std::size_t first, std::size_t end, std::size_t budget) {
                return items_.size(item, budget) - size_sums_[end * budgets + budget] +
                       size_sums_[first * budgets + budget];
            };
            auto const consider = [&](std::size_t first, std::size_t end) {
                outcome result;
                for (std::size_t budget = 0; budget < budgets; ++budget) {
                    std::int64_t const size = moved(first, end, budget);
                    result.first += items_.scale(budget) * (std::max<std::int64_t>(0, over(giver, budget) - size) +
                                                            std::max<std::int64_t>(0, over(taker, budget) + size));
                }
                if (result.first > best.first) return;
                std::int64_t const cost = items_.cost(item) - cost_sums_[end] + cost_sums_[first];
                result.second = std::max(loads_[from.rank] - cost, loads_[to.rank] + cost);
                if (result >= best) return;
                best = result;
                chosen = {given, first, end};
            };
            if (from.items.size() > 1) consider(0, 0);
            for (std::size_t first = 0, end = 0; first < to.items.size(); ++first) {
                consider(first, first + 1);
                // The shortest run from here that makes room for the item's tokens.
                end = std::max(end, first + 1);
                while (end < to.items.size() && over(taker, 0) + moved(first, end, 0) > 0) ++end;
                if (end > first + 1) consider(first, end);
            }
            tries_left_ -= static_cast<std::int64_t>(to.items.size()) + 2;
        }
        if (best < limit) apply(giver, taker, chosen);
        return best < limit;
    }

    void apply(std::size_t giver, std::size_t taker, trade const& chosen) {
        std::vector<std::uint32_t>& from = batches_[giver].items;
        std::vector<std::uint32_t>& to = batches_[taker].items;
        auto const at = [](std::vector<std::uint32_t>& held, std::size_t k) {
            return held.begin() + static_cast<std::ptrdiff_t>(k);
        };
        std::uint32_t const item = from[chosen.given];
        std::int64_t const cost = items_.cost(item) - cost_sums_[chosen.end] + cost_sums_[chosen.first];
        loads_[batches_[giver].rank] -= cost;
        loads_[batches_[taker].rank] += cost;
        from.erase(at(from, chosen.given));
        from.insert(from.end(), at(to, chosen.first), at(to, chosen.end));
        std::ranges::sort(from);
        to.erase(at(to, chosen.first), at(to, chosen.end));
        to.insert(std::ranges::upper_bound(to, item), item);
        measure(giver);
        measure(taker);
    }

    division_items const& items_;
    std::span<placed_batch> batches_;
    std::vector<std::int64_t>& loads_;
    std::vector<std::size_t> first_batch_; ///< Of each rank, and then the end.
    std::vector<std::int64_t> over_;
    std::int64_t tries_left_;
    std::vector<std::int64_t> cost_sums_;
    std::vector<std::int64_t> size_sums_;
};

} // namespace dataparallel::detail
