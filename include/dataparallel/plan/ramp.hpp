#pragma once

#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/detail/token_steps.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <string_view>

namespace dataparallel {

/// A batch of `steps` is one sample. If it cut the steps by tokens, `start` and `increment` count tokens.
struct ramp_options {
    /// Batches in the first step.
    count start = 1;
    /// Batches that are added every `every` steps, up to the plan's `batches_per_step`.
    count increment = 1;
    /// The steps between two increments.
    count every = 1;
    /// Steps of earlier epochs, for a ramp that outlasts one.
    count steps_before = 0;
};

/// `plan | ramp(...)`: the same batches in the same sequence, in steps that start small and grow.
inline auto ramp(ramp_options const& options) {
    return detail::plan_adaptor([options](plan const& input) {
        detail::require_rearrangeable(input, "ramp");
        detail::plan_state state = input.state();
        std::uint64_t const full = state.step_tokens != 0 ? state.step_tokens : state.stages.back().width;
        std::uint64_t const start = detail::require_positive(options.start, "ramp: start");
        std::uint64_t const increment = std::min(full, detail::require_positive(options.increment, "ramp: increment"));
        std::uint64_t const every = detail::require_positive(options.every, "ramp: every");
        if (start % state.lanes != 0 || increment % state.lanes != 0)
            detail::fail<config_error>("ramp: start is ", start, " and increment is ", increment,
                                       ", but the order has ", state.lanes,
                                       " lanes; make both multiples of them, or ranks read each other's blocks");
        if (state.balanced || state.ramped)
            detail::fail<config_error>("ramp: the plan is already balanced or ramped; put one ramp before balance");
        std::string_view const option = state.step_tokens != 0 ? "tokens" : "batches_per_step";
        if (start > full)
            detail::fail<config_error>("ramp: start is ", start, " but ", option, " is ", full, "; set ", option,
                                       " to the size that the ramp ends at");
        auto const size_of = [&](std::uint64_t step) {
            detail::uint128 const times = (detail::uint128{options.steps_before.value()} + step) / every;
            return static_cast<std::uint64_t>(
                std::min<detail::uint128>(full, start + increment * std::min<detail::uint128>(times, full)));
        };
        if (state.step_tokens != 0) {
            detail::cut_steps_by_tokens(state, size_of);
        } else {
            state.stages.back().width = size_of(0);
            for (std::uint64_t steps = every - options.steps_before % every; state.stages.back().width < full;
                 steps = every) {
                detail::stage const last = state.stages.back();
                if (steps > (state.list->size() - last.first_batch) / last.width) break; // The epoch ends first.
                state.stages.push_back(
                    {last.first_step + steps, last.first_batch + steps * last.width, size_of(last.first_step + steps)});
            }
        }
        state.ramped = true;
        state.options_digest =
            detail::digest_of(state.options_digest, "ramp", start, increment, every, options.steps_before);
        return state;
    });
}

} // namespace dataparallel
