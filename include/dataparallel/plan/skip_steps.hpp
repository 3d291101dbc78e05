#pragma once

#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <utility>
#include <vector>

namespace dataparallel {

struct skip_steps_options {
    /// The number of the first step to leave out.
    count first = 0;
    /// How many to leave out; the range may run past the end of the epoch.
    count steps = 0;
};

/// `plan | skip_steps(...)`: the plan without some steps, as after a loss spike. The others keep their numbers, the
/// stats count what is lost, and checkpoints from before still resume.
inline auto skip_steps(skip_steps_options const& options) {
    return detail::plan_adaptor([options](plan const& input) {
        detail::plan_state state = input.state();
        if (options.first >= state.steps)
            detail::fail<config_error>("skip_steps: first is ", options.first, " but the epoch has ", state.steps,
                                       " steps; give the step's number within this epoch");
        detail::step_range gap{options.first,
                               options.first + std::min(options.steps.value(), state.steps - options.first)};
        std::vector<detail::step_range> gaps;
        for (detail::step_range const& other : state.skipped) {
            if (other.end < gap.first)
                gaps.push_back(other);
            else if (other.first <= gap.end)
                gap = {std::min(gap.first, other.first), std::max(gap.end, other.end)};
        }
        if (gap.first < gap.end) gaps.push_back(gap);
        for (detail::step_range const& other : state.skipped)
            if (other.first > gap.end) gaps.push_back(other);
        state.skipped = std::move(gaps);
        return state;
    });
}

} // namespace dataparallel
