#pragma once

#include <dataparallel/order/detail/permutation.hpp>
#include <dataparallel/order/detail/phases.hpp>
#include <dataparallel/plan/cost.hpp>
#include <dataparallel/plan/detail/length_rules.hpp>
#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/detail/window_cache.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

namespace dataparallel {

/// What `balance` evens out, and over how many steps.
struct balance_options {
    /// A user's function is kept by the plan, and any thread that reads the plan may call it.
    batch_cost cost = dataparallel::cost::quadratic;
    /// Batches are exchanged within this many consecutive steps; `no_limit` is the whole epoch.
    count window = 64;
};

namespace detail {

/// Regroups each window when it is first read.
class balanced_batches final : public batch_list {
public:
    balanced_batches(plan const& input, balance_options const& options)
        : input_(input), cost_(options.cost), window_(std::min<std::uint64_t>(options.window, input.size())) {
        plan_state const& state = input_.state();
        auto const widest = std::min<uint128>(uint128{window_} * state.stages.back().width, state.batches);
        check_piece_limit(static_cast<std::uint64_t>(widest), "balance");
        // A function has no digest, so what it says of some batches stands for it.
        for (std::uint64_t number = 0; number < std::min<std::uint64_t>(state.batches, 256); ++number)
            cost_digests_.push_back(digest(cost_digests_.back()).add(cost_(state.batch(number))));
        for (change_place const change : state.changes) {
            if (change.batch >= state.batches) break;
            std::uint64_t const step = state.step_of_batch(change.batch);
            cuts_.push_back(step);
            if (change.entry == 0 && change.batch == state.extent(step).first_batch) continue;
            mixed_steps_.push_back(step);
            cuts_.push_back(step + 1);
        }
        std::ranges::sort(cuts_);
    }

    std::uint64_t size() const override { return input_.state().list->size(); }
    losses lost() const override { return input_.state().list->lost(); }

    input_digests digests() const override {
        input_digests all = input_.state().list->digests();
        all.lengths = digest_of(all.lengths, cost_digests_.back().value());
        return all;
    }

    /// All of the last window counts, and how the changes of weights cut the windows so far.
    input_digests digests_before(std::uint64_t batches) const override {
        plan_state const& state = input_.state();
        std::uint64_t const last = state.step_of_batch(batches - 1);
        std::uint64_t const end = window_of(last).end;
        std::uint64_t const moved = state.extent(end).first_batch;
        input_digests all = state.list->digests_before(moved);
        all.size = digest_of(all.size, moved);
        for (std::uint64_t const cut : cuts_)
            if (cut != 0 && cut <= last) all.size = digest_of(all.size, cut);
        for (std::uint64_t const step : mixed_steps_)
            if (step <= last) all.size = digest_of(all.size, "mixed", step);
        all.lengths = digest_of(all.lengths, cost_digests_[std::min(moved, cost_digests_.size() - 1)].value());
        return all;
    }

    batch_location locate(std::uint64_t number) const override { return input_.state().list->locate(before(number)); }

private:
    interval window_of(std::uint64_t step) const {
        interval const phase = phase_at(cuts_, input_.state().steps, step);
        std::uint64_t const start = step - step % window_;
        return {std::max(phase.first, start), std::min(phase.end, start + window_)};
    }

    /// The batch's number before it was moved.
    std::uint64_t before(std::uint64_t number) const {
        plan_state const& state = input_.state();
        if (number >= state.batches) return number; // A dropped tail stays as it is.
        std::uint64_t const step = state.step_of_batch(number);
        if (std::ranges::binary_search(mixed_steps_, step)) return number;
        interval const window = window_of(step);
        auto const regrouped = cache_.get(window.first, [&] { return regroup(window.first, window.size()); });
        return regrouped->first_batch + regrouped->batch_at[number - regrouped->first_batch];
    }

    struct regrouping {
        std::uint64_t first_batch = 0;
        std::vector<std::uint32_t> batch_at;
        /// The planner's own windows, which are now read out of sequence and must not be made again for each batch.
        std::vector<std::shared_ptr<void const>> owners;
    };

    std::shared_ptr<regrouping const> regroup(std::uint64_t first_step, std::uint64_t steps) const {
        plan_state const& state = input_.state();
        auto result = std::make_shared<regrouping>();
        result->first_batch = state.extent(first_step).first_batch;
        result->batch_at.resize(state.extent(first_step + steps).first_batch - result->first_batch);

        // Each batch's cost above its number, by lane, since a batch must keep to the slots of its lane.
        std::vector<std::vector<uint128>> by_cost(std::min<std::uint64_t>(state.lanes, result->batch_at.size()));
        for (std::vector<uint128>& lane : by_cost) lane.reserve(result->batch_at.size() / by_cost.size() + 1);
        digest contents;
        for (std::uint32_t k = 0; k < result->batch_at.size(); ++k) {
            batch_location where = state.list->locate(result->first_batch + k);
            if (where.owner && (result->owners.empty() || result->owners.back() != where.owner))
                result->owners.push_back(where.owner);
            batch_view const batch(state.context, false, [&] { return std::move(where); });
            by_cost[k % by_cost.size()].push_back(uint128{cost_(batch).value()} << 32 | k);
            contents.add(batch[0]);
        }
        for (std::vector<uint128>& lane : by_cost) std::ranges::sort(lane);

        // Steps take runs of the sorted batches in a shuffled sequence. A short last step takes as long as a full one,
        // so it gets the cheapest.
        std::vector<std::size_t> taken(by_cost.size());
        auto const serve = [&](std::uint64_t step) {
            step_extent const extent = state.extent(first_step + step);
            std::uint64_t const first = extent.first_batch - result->first_batch;
            for (std::uint64_t k = first; k < first + extent.batches; ++k) {
                std::size_t const lane = k % by_cost.size();
                result->batch_at[k] = static_cast<std::uint32_t>(by_cost[lane][taken[lane]++]);
            }
        };
        step_extent const last = state.extent(first_step + steps - 1);
        std::uint64_t const full_steps = last.batches < last.width ? steps - 1 : steps;
        if (full_steps < steps) serve(full_steps);
        permutation const shuffled(full_steps, digest_of("balance", contents.value()));
        for (std::uint64_t k = 0; k < full_steps; ++k) serve(shuffled(k));
        return result;
    }

    plan input_;
    batch_cost cost_;
    std::uint64_t window_;
    /// Of none of the first batches, of one, and so on.
    std::vector<digest> cost_digests_ = std::vector<digest>(1);
    /// The steps at which a change of weights ends a window, and those that hold one and so stay as they are.
    std::vector<std::uint64_t> cuts_;
    std::vector<std::uint64_t> mixed_steps_;
    window_cache<regrouping> cache_;
};

} // namespace detail

/// `plan | balance(...)`: the same batches, regrouped so that those of a step cost about the same and ranks finish
/// together. It depends on `batches_per_step`, never on the ranks. A batch stays in its lane.
inline auto balance(balance_options options = {}) {
    return detail::plan_adaptor([options = std::move(options)](plan const& input) {
        detail::require_rearrangeable(input, "balance");
        detail::require_cost(options.cost, "balance");
        detail::require_positive(options.window, "balance: window");
        detail::plan_state state = input.state();
        state.list = std::make_shared<detail::balanced_batches>(input, options);
        state.balanced = true;
        state.options_digest = detail::digest_of(state.options_digest, "balance", options.window);
        state.options_without_changes = state.options_digest;
        for (detail::change_place const change : state.changes)
            state.options_digest = detail::digest_of(state.options_digest, change.batch, change.entry);
        return state;
    });
}

} // namespace dataparallel
