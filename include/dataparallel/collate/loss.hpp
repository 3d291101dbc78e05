#pragma once

#include <dataparallel/collate/token_batch.hpp>
#include <dataparallel/plan/batch_view.hpp>

namespace dataparallel {

struct loss_weight_options {
    /// The ranks over which gradients are averaged, such as `mesh.size({axis::dp, axis::cp})`; 1 if they are summed.
    count averaged_over = 1;
};

namespace detail {

inline double weight_of(bool is_filler, count step_targets, loss_weight_options const& options) {
    auto const ranks = static_cast<double>(require_positive(options.averaged_over, "loss_weight: averaged_over"));
    return is_filler || step_targets == 0 ? 0.0 : ranks / static_cast<double>(step_targets.value());
}

} // namespace detail

/// The factor for the *sum* of the token losses of a batch, or of a slice of it, that makes the step's loss the mean
/// over all its targets. `step_targets` is `step.targets()`. It is 0 for filler and in a step without targets.
[[nodiscard]] inline double loss_weight(batch_view const& batch, count step_targets,
                                        loss_weight_options const& options = {}) {
    return detail::weight_of(batch.is_filler(), step_targets, options);
}

/// The same for a rank that has only the collated batch.
[[nodiscard]] inline double loss_weight(token_shape const& batch, count step_targets,
                                        loss_weight_options const& options = {}) {
    return detail::weight_of(batch.is_filler, step_targets, options);
}

} // namespace dataparallel
