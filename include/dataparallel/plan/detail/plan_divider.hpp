#pragma once

#include <dataparallel/plan/detail/divided_step.hpp>
#include <dataparallel/plan/detail/division.hpp>
#include <dataparallel/plan/detail/length_rules.hpp>
#include <dataparallel/plan/detail/step_pieces.hpp>
#include <dataparallel/plan/detail/window_cache.hpp>
#include <dataparallel/plan/divide_options.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace dataparallel::detail {

/// Checked. `who` names the caller in errors.
inline division_rules rules_of(divide_options const& options, std::string_view who = "divide") {
    division_rules rules{
        who,           options.ranks, options.max_tokens, options.max_cp, options.max_samples, options.multiple_of,
        options.layout};
    for (sample_budget const& budget : options.budgets) rules.limits.push_back(budget.limit);
    rules.check();
    return rules;
}

/// What `options.sample_cost` says of some samples, whose lengths are parallel to them. Where they have
/// `sequences`, a function is summed over those.
inline std::vector<std::uint64_t> costs_of(divide_options const& options, std::span<index const> samples,
                                           std::span<std::uint64_t const> lengths, span_source const* sequences) {
    if (auto const* const entries = std::get_if<column>(&options.sample_cost)) {
        std::vector<std::uint64_t> costs(samples.begin(), samples.end());
        entries->gather(costs, "sample_cost");
        return costs;
    }
    std::vector<std::uint64_t> costs(lengths.begin(), lengths.end());
    auto const& function = std::get<length_cost>(options.sample_cost);
    for (std::size_t k = 0; function && k < costs.size(); ++k) {
        if (sequences == nullptr) {
            costs[k] = function(lengths[k]);
            continue;
        }
        costs[k] = 0;
        sequences->for_each(samples[k], [&](std::uint64_t first, std::uint64_t end) {
            costs[k] = checked_add(costs[k], function(end - first), "a sample's cost");
        });
    }
    return costs;
}

/// Divides each step of a plan when it is read, and keeps the latest few.
class plan_divider final : public step_divider {
public:
    /// The columns of `options` are kept already.
    plan_divider(plan whole, divide_options options)
        : whole_(std::move(whole)), options_(std::move(options)), rules_(rules_of(options_)) {
        plan_state const& state = whole_.state();
        require_divisible(state);
        rules_.multiple_of = std::lcm(rules_.multiple_of, state.context.multiple_of);
        rules_.check();
        // Now on every rank, rather than in mid-run, wherever that is quick or a column may be too short.
        std::uint64_t const size = state.context.runs_of ? state.context.runs_of->size() : state.list->digests().size;
        if (size <= checked_at_once || shortest_column() < state.index_limit) check_fit();
    }

    std::shared_ptr<divided_step const> step(std::uint64_t number) const override {
        return latest_.get(number, [&] { return divide_step(number); });
    }

    std::uint64_t max_tokens() const override { return rules_.max_tokens; }

    std::shared_ptr<step_divider const> for_plan(plan const& other) const override {
        return std::make_shared<plan_divider>(other, options_);
    }

    void check_fit() const override {
        if (whole_.empty() || whole_table_fits()) return;
        // The longest sample, and then the one that takes most of each budget: a remedy for those serves all.
        std::vector<std::pair<std::uint64_t, index>> largest(1 + options_.budgets.size());
        auto const require_fit = [&] {
            rules_.least_cp(largest[0].second, largest[0].first);
            for (std::size_t budget = 0; budget < options_.budgets.size(); ++budget)
                rules_.check_amount(largest[budget + 1].second, budget, largest[budget + 1].first);
        };
        std::uint64_t read = 0;
        for (step_view const each : whole_) {
            step_pieces const pieces = pieces_of(each.number());
            std::vector<std::vector<std::uint64_t>> const amounts = amounts_of(pieces);
            costs_of(options_, pieces.samples, pieces.lengths, sequences());
            std::vector<std::uint64_t> const sizes = sizes_of(pieces);
            for (std::size_t kind = 0; kind < largest.size(); ++kind) {
                std::vector<std::uint64_t> const& values = kind == 0 ? sizes : amounts[kind - 1];
                auto const most = static_cast<std::size_t>(std::ranges::max_element(values) - values.begin());
                if (values[most] > largest[kind].first) largest[kind] = {values[most], pieces.samples[most]};
            }
            read += pieces.samples.size();
            // An order may repeat its samples without end. After a few passes, the largest has been seen.
            if (read / 4 > whole_.state().index_limit) require_fit();
        }
        require_fit();
    }

private:
    static constexpr std::uint64_t checked_at_once = std::uint64_t{1} << 20;

    /// Gives the pieces of a divided step the positions that they have in the plan.
    class positions_in_plan final : public position_source {
    public:
        positions_in_plan(plan whole, step_pieces pieces, std::vector<std::uint32_t> places)
            : whole_(std::move(whole)), pieces_(std::move(pieces)), places_(std::move(places)) {}

        index at(std::uint64_t first, std::uint64_t k) const override {
            return pieces_.position(whole_.state(), places_[first + k]);
        }

    private:
        plan whole_;
        step_pieces pieces_;
        std::vector<std::uint32_t> places_;
    };

    void require_divisible(plan_state const& state) const {
        if (!state.context.has_lengths && state.list->size() != 0)
            fail<config_error>("divide: the plan has no lengths; make it with steps(lengths, options)");
        if (state.lanes > 1)
            fail<config_error>(
                "divide: the order has ", state.lanes, " lanes, and divide would have every rank read ",
                "the blocks of all. Convert the data into a mapped token store and shuffle it freely, ",
                "or deal the plan and even out the loaded samples with the online division, divide_online");
        if (state.context.sequences && rules_.layout == batch_layout::padded)
            fail<config_error>("divide: samples of several sequences cannot be padded here; use the packed layout, ",
                               "or bucket and deal");
        if (state.has_groups)
            fail<config_error>("divide: the plan keeps groups apart, and divide would mix them; use deal, or plan ",
                               "without groups");
        if (state.list->lost().split_samples != 0 && shortest_column() != no_limit.value())
            fail<config_error>("divide: the plan splits samples, but budgets and a column of costs describe whole ",
                               "ones; use a cost function and no budgets, or max_cp in place of splitting");
    }

    std::uint64_t shortest_column() const {
        auto const* const costs = std::get_if<column>(&options_.sample_cost);
        std::uint64_t size = costs != nullptr ? costs->size() : no_limit.value();
        for (sample_budget const& budget : options_.budgets) size = std::min(size, budget.amounts.size());
        return size;
    }

    /// Where an order is at least as long as its table of lengths, it is quicker to find that every entry fits.
    bool whole_table_fits() const {
        batch_context const& context = whole_.state().context;
        std::uint64_t const size = context.run_lengths.size();
        if (!context.runs_of || context.sequences || context.runs_of->size() < size || shortest_column() < size)
            return false;
        auto const highest = [size](column const& values, std::string_view what) {
            std::uint64_t most = 0;
            for_each_block(size, [&](index first, std::span<index> block) {
                values.fill(first, block, what);
                most = std::max(most, highest_of(block));
            });
            return most;
        };
        try {
            rules_.least_cp(0, highest(context.run_lengths, "lengths"));
            for (std::size_t budget = 0; budget < options_.budgets.size(); ++budget)
                rules_.check_amount(0, budget, highest(options_.budgets[budget].amounts, "budgets"));
            if (auto const* const costs = std::get_if<column>(&options_.sample_cost)) highest(*costs, "sample_cost");
            return true;
        } catch (data_error const&) {
            return false; // The steps that are left may not hold that sample.
        }
    }

    step_pieces pieces_of(std::uint64_t number) const {
        plan_state const& state = whole_.state();
        step_extent const extent = state.extent(number);
        rules_.check_step(state.list->samples(extent.first_batch, extent.batches));
        return {state, extent.first_batch, extent.batches};
    }

    span_source const* sequences() const { return whole_.state().context.sequences.get(); }

    /// The lengths to divide by. Sequences are aligned as in the largest CP group, which leaves room in any.
    std::vector<std::uint64_t> sizes_of(step_pieces const& pieces) const {
        std::vector<std::uint64_t> sizes = pieces.lengths;
        for (std::size_t k = 0; sequences() != nullptr && k < sizes.size(); ++k) {
            check_length_limit(pieces.samples[k], sizes[k], rules_.who);
            sizes[k] = 0;
            for_each_sequence(whole_.state().context, pieces.at(k), [&](piece const& sequence) {
                sizes[k] += round_up(sequence.length, rules_.multiple_on(rules_.largest_cp()));
            });
        }
        return sizes;
    }

    /// How much of a piece a filler repeats, given the `room` that it has. It cuts within the first sequence.
    std::uint64_t filler_length(piece const& part, std::uint64_t size, std::uint64_t room) const {
        if (room >= size) return part.length;
        std::uint64_t first = 0;
        for_each_sequence(whole_.state().context, part, [&](piece const& sequence) {
            if (first == 0) first = sequence.length;
        });
        return std::min(first, room);
    }

    std::vector<std::vector<std::uint64_t>> amounts_of(step_pieces const& pieces) const {
        std::vector<std::vector<std::uint64_t>> amounts(options_.budgets.size(), pieces.samples);
        for (std::size_t budget = 0; budget < amounts.size(); ++budget)
            options_.budgets[budget].amounts.gather(amounts[budget], "budgets");
        return amounts;
    }

    std::shared_ptr<divided_step const> divide_step(std::uint64_t number) const {
        step_pieces pieces = pieces_of(number);
        std::vector<std::uint64_t> const costs = costs_of(options_, pieces.samples, pieces.lengths, sequences());
        std::vector<std::uint64_t> const sizes = sizes_of(pieces);
        std::vector<std::vector<std::uint64_t>> const amounts = amounts_of(pieces);
        auto made = std::make_shared<divided_step>();
        made->parts = divide_samples({sizes, costs, {amounts.begin(), amounts.end()}, pieces.samples}, rules_);
        division const& parts = made->parts;
        std::uint32_t const filler = parts.places.back();
        std::uint64_t const repeated = filler_length(pieces.at(filler), sizes[filler], parts.filler_length);

        made->pieces = pair_array(parts.places.size(),
                                  slot_shape(highest_of(pieces.samples), highest_of(pieces.lengths), "divide"));
        for (std::size_t k = 0; k < parts.places.size(); ++k) {
            std::uint32_t const place = parts.places[k];
            bool const is_filler = k + 1 == parts.places.size();
            made->pieces.pairs().set(k, pieces.samples[place], is_filler ? repeated : pieces.lengths[place]);
            if (!pieces.offsets.empty()) made->offsets.push_back(pieces.offsets[place]);
        }
        for (std::size_t k = 0; k < parts.batches.size(); ++k)
            if (!parts.batches[k].is_filler && k / parts.slots % parts.batches[k].cp == 0)
                made->job_batches.push_back(k);

        bool const cuts_filler = repeated < pieces.lengths[filler];
        batch_context context = whole_.state().context;
        context.layout = rules_.layout;
        context.runs_of = nullptr;
        context.positions = std::make_shared<positions_in_plan>(whole_, std::move(pieces), parts.places);
        for (context.cp_size = 1; context.cp_size <= rules_.largest_cp(); context.cp_size *= 2) {
            context.multiple_of = rules_.multiple_on(context.cp_size);
            made->contexts.push_back(context);
        }
        made->contexts.push_back(made->contexts.front());
        if (cuts_filler) made->contexts.back().cuts_samples = true;
        return made;
    }

    plan whole_;
    divide_options options_;
    division_rules rules_;
    window_cache<divided_step> latest_;
};

} // namespace dataparallel::detail
