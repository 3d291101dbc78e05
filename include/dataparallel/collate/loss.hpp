#pragma once

#include <dataparallel/collate/token_batch.hpp>
#include <dataparallel/plan/batch_view.hpp>

namespace dataparallel {

/// How the trainer combines the ranks' gradients, which `loss_weight` makes up for.
struct loss_weight_options {
    /// The ranks over which gradients are averaged, such as `mesh.size({axis::dp, axis::cp})`; 1 if they are summed.
    count averaged_over = 1;
};

namespace detail {

inline double weight_of(bool is_filler, double denominator, loss_weight_options const& options) {
    auto const ranks = static_cast<double>(require_positive(options.averaged_over, "loss_weight: averaged_over"));
    return is_filler || denominator == 0 ? 0.0 : ranks / denominator;
}

} // namespace detail

/// The factor for the *sum* of the token losses of a batch, or of a slice of it, that makes the step's loss the mean
/// over all its targets. `step_targets` is `step.targets()`. It is 0 for filler and in a step without targets.
/// Where steps differ in size, pass `mean_step(plan).targets` instead: every target then weighs the same.
[[nodiscard]] inline double loss_weight(batch_view const& batch, count step_targets,
                                        loss_weight_options const& options = {}) {
    return detail::weight_of(batch.is_filler(), static_cast<double>(step_targets.value()), options);
}

/// The same for a rank that has only the collated batch.
[[nodiscard]] inline double loss_weight(token_shape const& batch, count step_targets,
                                        loss_weight_options const& options = {}) {
    return detail::weight_of(batch.is_filler, static_cast<double>(step_targets.value()), options);
}

/// The factor for the *sum* of the sample losses of a batch. With `mean_step(plan).samples` as `step_samples`, every
/// sample weighs the same, however many share its step. It is 0 for filler.
[[nodiscard]] inline double sample_loss_weight(batch_view const& batch, double step_samples,
                                               loss_weight_options const& options = {}) {
    if (!(step_samples >= 0))
        detail::fail<config_error>("sample_loss_weight: step_samples is ", step_samples,
                                   "; pass mean_step(plan).samples");
    return detail::weight_of(batch.is_filler(), step_samples, options);
}

} // namespace dataparallel
