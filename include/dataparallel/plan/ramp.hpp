#pragma once

#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>

namespace dataparallel {

struct ramp_options {
    /// Batches in the first step.
    count start = 1;
    /// Batches that are added every `every` steps, up to the plan's `batches_per_step`.
    count increment = 1;
    count every = 1;
    /// Steps of earlier epochs, for a ramp that outlasts one.
    count steps_before = 0;
};

/// `plan | ramp(...)`: the same batches in the same sequence, in steps that start small and grow.
inline auto ramp(ramp_options const& options) {
    return detail::plan_adaptor([options](plan const& input) {
        detail::require_rearrangeable(input, "ramp");
        detail::plan_state state = input.state();
        std::uint64_t const full = state.stages.back().width;
        std::uint64_t const start = detail::require_positive(options.start, "ramp: start");
        std::uint64_t const increment = std::min(full, detail::require_positive(options.increment, "ramp: increment"));
        std::uint64_t const every = detail::require_positive(options.every, "ramp: every");
        if (state.balanced || state.ramped)
            detail::fail<config_error>("ramp: the plan is already balanced or ramped; put one ramp before balance");
        if (start > full)
            detail::fail<config_error>("ramp: start is ", start, " but batches_per_step is ", full,
                                       "; set batches_per_step to the size that the ramp ends at");
        auto const grown = [&](std::uint64_t width, std::uint64_t times) {
            return std::min(full, width + increment * std::min(times, full));
        };
        state.stages.back().width = grown(start, options.steps_before / every);
        for (std::uint64_t steps = every - options.steps_before % every; state.stages.back().width < full;
             steps = every) {
            detail::stage const last = state.stages.back();
            if (steps > (state.list->size() - last.first_batch) / last.width) break; // The epoch ends first.
            state.stages.push_back(
                {last.first_step + steps, last.first_batch + steps * last.width, grown(last.width, 1)});
        }
        state.ramped = true;
        state.options_digest =
            detail::digest_of(state.options_digest, "ramp", start, increment, every, options.steps_before);
        return state;
    });
}

} // namespace dataparallel
