#pragma once

// The one division of a step's samples into batches for every rank. It is a pure function, in integers.

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/plan/detail/division_items.hpp>
#include <dataparallel/plan/detail/division_padding.hpp>
#include <dataparallel/plan/detail/division_placement.hpp>
#include <dataparallel/plan/detail/division_result.hpp>
#include <dataparallel/plan/detail/division_rules.hpp>
#include <dataparallel/plan/detail/division_slots.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// A step's samples, as parallel arrays. A sample's *place* is its index in them.
struct division_input {
    std::span<std::uint64_t const> lengths{};
    std::span<std::uint64_t const> costs{};
    /// An array for each of `division_rules::limits`.
    std::vector<std::span<std::uint64_t const>> amounts{};
    /// What errors call the samples; their places if it is empty.
    std::span<index const> samples{};
};

/// Searches for the fewest batches, and the smallest CP sizes, under which the ranks' costs come out even.
class division_search {
public:
    /// There is at least one sample.
    division_search(division_input const& input, division_rules const& rules) : input_(input), rules_(rules) {
        read_samples();
        choose_filler();
    }

    division run() && {
        // A rank needs some room beside its costliest sample. Where that is not enough, spread samples further.
        std::int64_t most_on_a_rank = least_load_ - least_load_ / 8;
        for (int round = 0; round < 4 && !is_even(); ++round, most_on_a_rank /= 2) {
            if (!choose_cp_sizes(most_on_a_rank) && round != 0) continue;
            list_items();
            placement found = place_in_fewest_slots();
            std::uint64_t slots = found.slots;
            std::int64_t slowest = found.slowest();
            keep_if_better(found);
            // Full batches leave little choice, so one more may even the ranks.
            for (int more = 0; more < 3 && !is_even(); ++more) {
                std::optional<placement> looser = place(slots += 1 + slots / 16);
                if (!looser || !is_gain(looser->slowest(), slowest)) break;
                slowest = looser->slowest();
                keep_if_better(*looser);
            }
        }
        return std::move(best_);
    }

private:
    /// A zero counts as one, so that such samples are spread too.
    std::int64_t cost_on(std::uint32_t place, std::uint64_t cp) const {
        std::uint64_t const cost = std::max<std::uint64_t>(1, input_.costs[place]);
        return static_cast<std::int64_t>(cp == 1 ? cost : ceil_div(cost, cp));
    }

    /// More batches, or more traffic, must pay by at least this much. More padded batches always save a little.
    bool is_gain(std::int64_t load, std::int64_t before) const { return load + load / (cutter_ ? 24 : 112) < before; }
    bool is_even() const { return best_.slots != 0 && !is_gain(least_load_, best_slowest_); }

    void read_samples() {
        std::size_t const size = input_.lengths.size();
        rules_.check_step(size);
        std::uint64_t const costliest = std::max<std::uint64_t>(1, std::ranges::max(input_.costs));
        std::uint64_t const cost_limit = (std::uint64_t{1} << 60) / (size + rules_.ranks);
        if (costliest > cost_limit)
            fail<data_error>(rules_.who, ": a sample costs ", costliest, ", past the limit of ", cost_limit,
                             " in a step of ", size, " samples; count the cost in larger units");
        cp_sizes_.resize(size);
        std::int64_t total = 0;
        for (std::uint32_t place = 0; place < size; ++place) {
            index const sample = input_.samples.empty() ? place : input_.samples[place];
            cp_sizes_[place] = static_cast<std::uint32_t>(rules_.least_cp(sample, input_.lengths[place]));
            for (std::size_t budget = 0; budget < rules_.limits.size(); ++budget)
                rules_.check_amount(sample, budget, input_.amounts[budget][place]);
            total += cost_on(place, 1);
        }
        least_load_ = static_cast<std::int64_t>(std::max(ceil_div(static_cast<std::uint64_t>(total), rules_.ranks),
                                                         ceil_div(costliest, rules_.largest_cp())));
    }

    /// The cheapest of the samples that need the fewest ranks.
    void choose_filler() {
        auto const key = [this](std::uint32_t place) { return std::pair(cp_sizes_[place], input_.costs[place]); };
        for (std::uint32_t place = 1; place < cp_sizes_.size(); ++place)
            if (key(place) < key(filler_)) filler_ = place;
        filler_cost_ = cost_on(filler_, cp_sizes_[filler_]);
    }

    /// Returns whether any grew.
    bool choose_cp_sizes(std::int64_t most_on_a_rank) {
        bool grew = false;
        std::uint64_t const largest = rules_.largest_cp();
        for (std::uint32_t place = 0; place < cp_sizes_.size(); ++place)
            for (std::uint32_t& cp = cp_sizes_[place];
                 cp < largest && cost_on(place, cp) > most_on_a_rank &&
                 rules_.slice(input_.lengths[place], std::uint64_t{2} * cp) <= rules_.max_tokens;
                 cp *= 2)
                grew = true;
        return grew;
    }

    /// Fills `place_of_item_` by falling CP size, then by falling cost, then by place: a radix sort.
    void sort_places() {
        place_of_item_.resize(cp_sizes_.size());
        std::iota(place_of_item_.begin(), place_of_item_.end(), 0U);
        std::vector<std::uint32_t> sorted(cp_sizes_.size());
        auto const sort_by = [&](auto const& keys) {
            std::uint64_t const highest = std::ranges::max(keys);
            if (highest == std::ranges::min(keys)) return;
            for (unsigned shift = 0; shift < 64 && highest >> shift != 0; shift += 8) {
                auto const digit = [&](std::uint32_t place) {
                    return 255 - (std::uint64_t{keys[place]} >> shift & 255);
                };
                std::array<std::uint32_t, 257> starts{};
                for (std::uint32_t place = 0; place < sorted.size(); ++place) ++starts[digit(place) + 1];
                std::partial_sum(starts.begin(), starts.end(), starts.begin());
                for (std::uint32_t const place : place_of_item_) sorted[starts[digit(place)]++] = place;
                sorted.swap(place_of_item_);
            }
        };
        sort_by(input_.costs);
        sort_by(cp_sizes_);
    }

    void list_items() {
        sort_places();
        auto const capacity = [](std::uint64_t limit) {
            return static_cast<std::int64_t>(std::min(limit, std::uint64_t{1} << 58));
        };
        std::vector<std::int64_t> capacities{capacity(rules_.max_tokens)};
        for (std::uint64_t const limit : rules_.limits) capacities.push_back(capacity(limit));
        if (rules_.max_samples < cp_sizes_.size()) capacities.push_back(capacity(rules_.max_samples));
        std::vector<std::int64_t> sizes(capacities.size(), 1);
        items_ = division_items(std::move(capacities));
        items_.reserve(cp_sizes_.size());
        for (std::uint32_t const place : place_of_item_) {
            sizes[0] = static_cast<std::int64_t>(rules_.slice(input_.lengths[place], cp_sizes_[place]));
            for (std::size_t budget = 0; budget < rules_.limits.size(); ++budget)
                sizes[budget + 1] = static_cast<std::int64_t>(input_.amounts[budget][place]);
            items_.add(cp_sizes_[place], cost_on(place, cp_sizes_[place]), sizes);
        }
        if (rules_.layout == batch_layout::padded) cutter_.emplace(items_);
    }

    std::optional<placement> place(std::uint64_t slots) const {
        std::int64_t const goal = least_load_ + least_load_ / 512;
        if (!cutter_) return item_placer(items_, rules_.ranks, slots).place(filler_cost_, goal);
        // Padded batches are cut first, and then placed as items that each fill a batch.
        std::vector<padded_cutter::run> const runs = cutter_->cut_into(slots * rules_.ranks);
        division_items batches(std::vector<std::int64_t>{1});
        for (padded_cutter::run const& run : runs) batches.add(run.cp, run.cost, std::array<std::int64_t, 1>{1});
        std::optional<placement> found = item_placer(batches, rules_.ranks, slots).place(filler_cost_, goal);
        if (!found) return found;
        for (placed_batch& batch : found->batches) {
            if (batch.items.empty()) continue;
            padded_cutter::run const& run = runs[batch.items.front()];
            batch.items.clear();
            for (std::uint32_t k = run.first; k < run.end; ++k) batch.items.push_back(cutter_->sample(k));
        }
        return found;
    }

    /// Climbs from the lower bound in doubling strides, and then bisects. A slot for each sample is always enough.
    placement place_in_fewest_slots() const {
        std::uint64_t low = items_.fewest_slots(rules_.ranks);
        if (cutter_) low = std::max(low, ceil_div(cutter_->fewest_batches(), rules_.ranks));
        std::optional<placement> found = place(low);
        for (std::uint64_t stride = 1 + low / 256; !found; stride *= 2) {
            found = place(low + stride);
            if (!found) low += stride;
        }
        while (found->slots - low > 1 + low / 256) {
            std::uint64_t const middle = std::midpoint(low, found->slots);
            if (std::optional<placement> fewer = place(middle))
                found = std::move(fewer);
            else
                low = middle;
        }
        return std::move(*found);
    }

    std::int64_t cost_of(placed_batch const& batch) const {
        if (!cutter_) return items_.cost(batch.items);
        // The first item in their sequence is the costliest.
        return items_.cost(std::ranges::min(batch.items)) * static_cast<std::int64_t>(batch.items.size());
    }

    void keep_if_better(placement& found) {
        if (best_.slots != 0 && !is_gain(found.slowest(), best_slowest_)) return;
        best_slowest_ = found.slowest();
        if (!cutter_ && rules_.ranks > 1 && found.slots > 1 && found.slots <= slot_matcher::max_slots &&
            std::ranges::none_of(found.batches, [](placed_batch const& batch) { return batch.items.empty(); }))
            slot_matcher(items_, found).match();
        best_ = {.slots = found.slots,
                 .batches = std::vector<divided_batch>(found.slots * rules_.ranks),
                 .filler_length =
                     std::min(input_.lengths[filler_], rules_.max_tokens - rules_.max_tokens % rules_.multiple_of)};
        best_.places.reserve(items_.size() + std::size_t{1});
        std::vector<std::uint64_t> filled(rules_.ranks);
        for (placed_batch const& batch : found.batches) {
            divided_batch entry{items_.size(), 1, 1, true, filler_cost_};
            if (!batch.items.empty())
                entry = {static_cast<std::uint32_t>(best_.places.size()),
                         static_cast<std::uint32_t>(batch.items.size()), batch.cp, false, cost_of(batch)};
            for (std::uint32_t const item : batch.items) best_.places.push_back(place_of_item_[item]);
            for (std::uint32_t rank = batch.rank; rank < batch.rank + batch.cp; ++rank)
                best_.batches[rank * found.slots + filled[rank]++] = entry;
        }
        best_.places.push_back(filler_);
        // Every rank takes its costliest batches first, so that batches of like cost share a slot.
        for (std::uint64_t rank = 0; rank < rules_.ranks; ++rank)
            std::ranges::sort(std::span(best_.batches).subspan(rank * found.slots, found.slots), {},
                              [](divided_batch const& batch) {
                                  return std::array<std::int64_t, 3>{-std::int64_t{batch.cp}, -batch.cost, batch.first};
                              });
    }

    division_input const& input_;
    division_rules const& rules_;
    std::vector<std::uint32_t> cp_sizes_; ///< By place.
    /// No division has a lower highest load.
    std::int64_t least_load_ = 0;
    std::uint32_t filler_ = 0;
    std::int64_t filler_cost_ = 0;

    std::vector<std::uint32_t> place_of_item_;
    division_items items_{std::vector<std::int64_t>()};
    std::optional<padded_cutter> cutter_;

    division best_;
    std::int64_t best_slowest_ = 0;
};

/// Equally many batches for every rank, within the budgets, as few and as even in cost as it can find. `rules` have
/// passed their `check`. Throws `data_error` for a sample that cannot fit.
inline division divide_samples(division_input const& input, division_rules const& rules) {
    return input.lengths.empty() ? division{} : division_search(input, rules).run();
}

} // namespace dataparallel::detail
