#pragma once

#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/plan.hpp>

#include <utility>

namespace dataparallel {

/// `plan | mask_prompts(prompts)`: the same batches, in which the first `prompts[sample]` tokens of each sample carry
/// no loss. Counts of targets and collated labels follow it. A container or a span is copied; any other view is held.
inline auto mask_prompts(column prompts) {
    return detail::pipe_from_plan([prompts = std::move(prompts)](plan const& given) {
        if (!given.state().context.has_lengths)
            detail::fail<config_error>("mask_prompts: the plan has no lengths; use batch(lengths, options)");
        return detail::adapt_plan(given, [owned = prompts.owned("prompts")](plan const& input) {
            detail::plan_state state = input.state();
            state.context.has_prompts = true;
            state.context.prompts = owned;
            if (state.index_limit > owned.size()) // Now on every rank, rather than later on one.
                detail::for_each_batch(input, [&owned](batch_view const& batch) {
                    for (index const sample : batch) owned.at(sample, "prompts");
                });
            return state;
        });
    });
}

} // namespace dataparallel
