#pragma once

#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <concepts>
#include <cstdint>

namespace dataparallel {

/// What a step of the whole job holds on average.
struct step_means {
    double samples = 0;
    /// Rounded up, so that `loss_weight` takes them. They are 0 without lengths.
    std::uint64_t tokens = 0;
    std::uint64_t targets = 0;

    friend void serialize(auto& archive, std::same_as<step_means> auto& value) {
        archive(value.samples, value.tokens, value.targets);
    }
};

/// Denominators for a loss that weighs every sample, or every target, alike, however the steps differ in size. They are
/// of the whole epoch, so a resume or a skip does not change them. Past about 2^22 samples or 2^16 steps they are
/// estimated from evenly spaced steps, which is the same on every rank.
[[nodiscard]] inline step_means mean_step(plan const& epoch_plan) {
    detail::plan_state const& state = epoch_plan.state();
    std::uint64_t const first = state.step_of_batch(0); // Above 0 after a change of a run.
    if (state.steps == first) return {};
    std::uint64_t const size = state.context.runs_of ? state.context.runs_of->size() : state.list->digests().size;
    std::uint64_t const stride = std::max({std::uint64_t{1}, size >> 22, (state.steps - first) >> 16});
    std::uint64_t const steps = std::max<std::uint64_t>(1, (state.steps - first) / stride);
    detail::uint128 samples = 0;
    detail::uint128 tokens = 0;
    detail::uint128 targets = 0;
    for (std::uint64_t k = 0; k < steps; ++k) {
        step_view const step(state, std::min(first + k * stride + stride / 2, state.steps - 1));
        samples += step.samples();
        if (!state.context.has_lengths) continue;
        tokens += step.tokens();
        targets += step.targets();
    }
    auto const mean = [steps](detail::uint128 total) {
        return static_cast<std::uint64_t>((total + steps - 1) / steps);
    };
    return {static_cast<double>(samples) / static_cast<double>(steps), mean(tokens), mean(targets)};
}

} // namespace dataparallel
