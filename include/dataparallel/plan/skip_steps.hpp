#pragma once

#include <dataparallel/plan/detail/done_steps.hpp>
#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>

namespace dataparallel {

/// The steps that `skip_steps` leaves out.
struct skip_steps_options {
    /// The number of the first step to leave out.
    count first = 0;
    /// How many to leave out; the range may run past the end of the epoch.
    count steps = 0;
};

/// `plan | skip_steps(...)`: the plan without some steps, as after a loss spike. The others keep their numbers, the
/// stats count what is lost, and checkpoints from before still resume. Later ones carry the skip.
inline auto skip_steps(skip_steps_options const& options) {
    return detail::plan_adaptor([options](plan const& input) {
        detail::plan_state state = input.state();
        if (options.first >= state.steps)
            detail::fail<config_error>("skip_steps: first is ", options.first, " but the epoch has ", state.steps,
                                       " steps; give the step's number within this epoch");
        detail::add_skipped(
            state, {options.first, options.first + std::min(options.steps.value(), state.steps - options.first)});
        return state;
    });
}

} // namespace dataparallel
