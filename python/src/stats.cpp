#include "costs.hpp"
#include "views.hpp"

#include <dataparallel/collate/loss.hpp>
#include <dataparallel/plan/mean_step.hpp>
#include <dataparallel/plan/stats.hpp>

#include <nanobind/stl/array.h>

namespace dataparallel::python {
namespace {

struct source_of_hint {
    static constexpr auto name = nb::detail::const_name("collections.abc.Callable[[int], int]");
};

void bind_quality(nb::module_& module) {
    nb::class_<quality_options>(module, "quality_options",
                                "Asks stats how fair the steps are, and how varied the batches.")
        .def(
            "__init__",
            [](quality_options* self, std::optional<plan> next_epoch, hinted<source_of_hint> const& source_of) {
                quality_options options{std::move(next_epoch)};
                if (!source_of.is_none()) options.source_of = integer_function(source_of, "a sample's source");
                new (self) quality_options(std::move(options));
            },
            nb::kw_only(), "next_epoch"_a = nb::none(), "source_of"_a = nb::none(),
            "next_epoch is the next epoch's plan, and source_of(sample) the number of a sample's source.");
    nb::class_<plan_quality>(module, "plan_quality", "How fair a plan's steps are, and how varied its batches.")
        .def_ro("fewest_samples", &plan_quality::fewest_samples, "In a step of the whole job.")
        .def_ro("most_samples", &plan_quality::most_samples)
        .def_ro("samples_spread", &plan_quality::samples_spread, "The deviation of a step's samples, over their mean.")
        .def_ro("loss_by_length", &plan_quality::loss_by_length, "The share of the loss on each tenth, by length.")
        .def_ro("copies_in_batch", &plan_quality::copies_in_batch, "The share of samples beside a copy of themselves.")
        .def_ro("returning_batches", &plan_quality::returning_batches, "The share that the next epoch has again.")
        .def_ro("source_samples", &plan_quality::source_samples, "Each source's share of the samples.")
        .def_ro("source_tokens", &plan_quality::source_tokens, "Each source's share of the tokens.");
}

void bind_plan_stats(nb::module_& module) {
    nb::class_<plan_stats>(module, "plan_stats", "What a plan delivers, and what it loses. str gives a line for a log.")
        .def_ro("steps", &plan_stats::steps)
        .def_ro("batches", &plan_stats::batches)
        .def_ro("samples", &plan_stats::samples)
        .def_ro("tokens", &plan_stats::tokens)
        .def_ro("padded_tokens", &plan_stats::padded_tokens)
        .def_ro("targets", &plan_stats::targets)
        .def_ro("samples_without_targets", &plan_stats::samples_without_targets)
        .def_ro("fill", &plan_stats::fill, "Real tokens over the batches' budgets.")
        .def_ro("padding", &plan_stats::padding, "The share of padded tokens that are not real.")
        .def_ro("filler_batches", &plan_stats::filler_batches)
        .def_ro("idle", &plan_stats::idle, "The share of the ranks' time that goes to filler or to waiting.")
        .def_ro("dropped_samples", &plan_stats::dropped_samples, "In a dropped tail.")
        .def_ro("dropped_tokens", &plan_stats::dropped_tokens)
        .def_ro("skipped_samples", &plan_stats::skipped_samples, "Oversize, not accepted, or in a skipped step.")
        .def_ro("skipped_tokens", &plan_stats::skipped_tokens)
        .def_ro("skipped_steps", &plan_stats::skipped_steps)
        .def_ro("truncated_samples", &plan_stats::truncated_samples)
        .def_ro("truncated_tokens", &plan_stats::truncated_tokens, "Those cut off.")
        .def_ro("split_samples", &plan_stats::split_samples)
        .def_ro("quality", &plan_stats::quality, "None unless stats was given quality.")
        .def("__repr__", [](plan_stats const& self) { return to_string(self); });
}

plan whole_of(plan const& steps) { return steps; }
plan whole_of(dealt_view const& steps) { return steps.whole(); }

template <class Steps>
void bind_stats_of(nb::module_& module, char const* doc) {
    module.def(
        "stats",
        [](Steps const& steps, integer ranks, batch_cost_like const& cost, std::optional<quality_options> quality) {
            stats_options const options{ranks, as_batch_cost(cost)(whole_of(steps)), std::move(quality)};
            return without_gil([&] { return stats(steps, options); });
        },
        "plan"_a, nb::kw_only(), "ranks"_a = 1, "cost"_a.sig("cost.quadratic") = module.attr("cost").attr("quadratic"),
        "quality"_a = nb::none(), doc);
}

} // namespace

void bind_stats(nb::module_& module) {
    bind_quality(module);
    bind_plan_stats(module);
    bind_stats_of<plan>(module, "Reads a plan once, as deal hands it to that many ranks.");
    bind_stats_of<dealt_view>(module, "The whole job's figures, from any rank's part.");

    nb::class_<step_means>(module, "step_means", "What a step of the whole job holds on average.")
        .def_ro("samples", &step_means::samples)
        .def_ro("tokens", &step_means::tokens)
        .def_ro("targets", &step_means::targets);
    module.def("mean_step", &mean_step, "plan"_a, releases_gil(),
               "Denominators for a loss that weighs every sample, or every target, alike.");
    module.def(
        "loss_weight",
        [](owning_batch const& batch, integer step_targets, integer averaged_over) {
            return loss_weight(batch.view, step_targets, {averaged_over});
        },
        "batch"_a, "step_targets"_a, nb::kw_only(), "averaged_over"_a = 1,
        "The factor for the sum of a batch's token losses that makes the step's loss the mean. It is 0 for filler.\n\n"
        "averaged_over is the number of ranks over which gradients are averaged, or 1 if they are summed.");
    module.def(
        "sample_loss_weight",
        [](owning_batch const& batch, double step_samples, integer averaged_over) {
            return sample_loss_weight(batch.view, step_samples, {averaged_over});
        },
        "batch"_a, "step_samples"_a, nb::kw_only(), "averaged_over"_a = 1,
        "The same for the sum of its samples' losses.");
}

} // namespace dataparallel::python
