#pragma once

#include <dataparallel/plan/plan.hpp>

#include <utility>

namespace dataparallel {

/// `plan | mask_prompts(prompts)`: the same batches, in which the first `prompts[sample]` tokens of each sample carry
/// no loss. Counts of targets and collated labels follow it. A container or a span is copied; any other view is held.
inline auto mask_prompts(column prompts) {
    return detail::pipe_from_plan([prompts = std::move(prompts)](plan const& input) {
        detail::plan_state state = input.state();
        if (!state.context.has_lengths)
            detail::fail<config_error>("mask_prompts: the plan has no lengths; use batch(lengths, options)");
        state.context.has_prompts = true;
        state.context.prompts = prompts.owned("prompts");
        if (state.index_limit > prompts.size()) // Now on every rank, rather than later on one.
            detail::for_each_batch(input, [&prompts](batch_view const& batch) {
                for (index const sample : batch) prompts.at(sample, "prompts");
            });
        return plan(std::move(state), input.start());
    });
}

} // namespace dataparallel
