#include "costs.hpp"
#include "sequences.hpp"

#include <dataparallel/plan/balance.hpp>
#include <dataparallel/plan/divide.hpp>
#include <dataparallel/plan/ramp.hpp>
#include <dataparallel/plan/remaining.hpp>
#include <dataparallel/plan/skip_steps.hpp>
#include <dataparallel/plan/stored.hpp>

#include <nanobind/stl/filesystem.h>

namespace dataparallel::python {
namespace {

void bind_division(nb::module_& module) {
    nb::class_<sample_budget>(module, "sample_budget",
                              "A budget for divide beside that in tokens, such as image patches.")
        .def(
            "__init__",
            [](sample_budget* self, array_like const& amounts, integer limit) {
                new (self) sample_budget{as_column(amounts, "amounts"), limit};
            },
            "amounts"_a, "limit"_a, "amounts is what each sample takes, and limit the most that a batch may take.");
    module.def(
        "divide",
        [](integer rank, integer ranks, integer max_tokens, integer max_cp, sample_cost_like const& sample_cost,
           integer max_samples, integer multiple_of, choice<batch_layout> layout, std::vector<sample_budget> budgets) {
            return adapt<plan>(divide({rank, ranks, max_tokens, max_cp, as_sample_cost(sample_cost), max_samples,
                                       multiple_of, layout, std::move(budgets)}));
        },
        nb::kw_only(), "rank"_a = 0, "ranks"_a = 1, "max_tokens"_a, "max_cp"_a = 1, "sample_cost"_a = nb::none(),
        "max_samples"_a.sig("no_limit") = unlimited, "multiple_of"_a = 1, "layout"_a = batch_layout::packed,
        "budgets"_a = nb::tuple(),
        "Cuts each step's samples anew into equally many batches for every rank, even in cost.\n\n"
        "ranks counts data-parallel times context-parallel ranks, and a batch is spread over at most max_cp.\n"
        "sample_cost is a function of the length, or an entry for each sample. By default it is the length.");
    module.def("check_fit", &check_fit, "mine"_a, releases_gil(),
               "Raises data_error now if divide would meet a sample that cannot fit in the steps that are left.");
}

} // namespace

void bind_plan_adaptors(nb::module_& module) {
    bind_division(module);

    module.def(
        "balance",
        [](batch_cost_like const& cost, integer window) {
            return adaptor<plan, plan>{[cost_for = as_batch_cost(cost), steps = count(window)](plan const& input) {
                return input | balance({cost_for(input), steps});
            }};
        },
        nb::kw_only(), "cost"_a.sig("cost.quadratic") = module.attr("cost").attr("quadratic"), "window"_a = 64,
        "Regroups the batches within each window of steps, so that those of a step cost about the same.");
    module.def(
        "ramp",
        [](integer start, integer increment, integer every, integer steps_before) {
            return adapt<plan>(ramp({start, increment, every, steps_before}));
        },
        nb::kw_only(), "start"_a = 1, "increment"_a = 1, "every"_a = 1, "steps_before"_a = 0,
        "The same batches, in steps that start small and grow to batches_per_step.");
    module.def(
        "skip_steps", [](integer first, integer steps) { return adapt<plan>(skip_steps({first, steps})); },
        nb::kw_only(), "first"_a, "steps"_a, "Leaves out some steps. The others keep their numbers.");

    nb::enum_<partly_done>(module, "partly_done", "What becomes of a split sample of which only some pieces are left.")
        .value("error", partly_done::error)
        .value("repeat", partly_done::repeat)
        .value("drop", partly_done::drop);
    module.def(
        "remaining",
        [](plan const& rest, choice<partly_done> split_samples) {
            remaining_options const options{split_samples};
            return without_gil([&] { return remaining(rest, options); });
        },
        "rest"_a, nb::kw_only(), "partly_done"_a = partly_done::error,
        "The order of the samples that a resumed plan has not delivered, to plan anew in mid-epoch.");

    module.def("save_plan", &save_plan, "plan"_a, "file"_a, releases_gil(),
               "Writes a whole plan, which replaces the file at once or not at all.");
    module.def("open_plan", &open_plan, "file"_a, releases_gil(),
               "Maps a stored plan, so that the ranks of a node share its pages.");
}

} // namespace dataparallel::python
