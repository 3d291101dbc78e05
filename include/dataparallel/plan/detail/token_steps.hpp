#pragma once

#include <dataparallel/plan/detail/plan_state.hpp>
#include <dataparallel/plan/detail/step_pieces.hpp>

#include <algorithm>
#include <cstdint>

namespace dataparallel::detail {

/// Sets the stages of a plan whose batches are single samples. Step k takes samples while they stay within
/// `tokens_of(k)`, and at least one.
template <class TokensOf>
void cut_steps_by_tokens(plan_state& state, TokensOf const& tokens_of) {
    state.stages.clear();
    stage open{.width = 0};
    std::uint64_t room = tokens_of(0);
    auto const close = [&] {
        if (state.stages.empty() || state.stages.back().width != open.width) state.stages.push_back(open);
        open = {open.first_step + 1, open.first_batch + open.width, 0};
        room = tokens_of(open.first_step);
    };
    constexpr std::uint64_t block = 4096;
    bool is_over = false; // Its one sample is longer than the step.
    for (std::uint64_t first = 0; first < state.list->size(); first += block) {
        step_pieces const pieces(state, first, std::min(block, state.list->size() - first));
        for (std::uint64_t const length : pieces.lengths) {
            if (open.width != 0 && (length > room || is_over || open.width + 1 == max_batches_per_step)) close();
            is_over = length > room;
            room -= std::min(room, length);
            ++open.width;
        }
    }
    // A last step with room left is short: as a stage it lacks a batch.
    if (open.width == 0 || (state.drops_tail && room != 0)) ++open.width;
    close();
}

} // namespace dataparallel::detail
