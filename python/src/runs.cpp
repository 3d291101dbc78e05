#include "arrays.hpp"

#include <dataparallel/plan/blend_run.hpp>

#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

namespace dataparallel::python {
namespace {

void bind_batching_options(nb::module_& module) {
    nb::class_<batch_options>(module, "batch_options", "The options of batch, as a blend_run's batching.")
        .def(
            "__init__",
            [](batch_options* self, integer size, std::optional<integer> batches_per_step, choice<tail> end) {
                new (self) batch_options{size, batches_per_step, end};
            },
            nb::kw_only(), "size"_a = 1, "batches_per_step"_a = nb::none(), "tail"_a = tail::keep);
    nb::class_<steps_options>(module, "steps_options", "The options of steps, as a blend_run's batching.")
        .def(
            "__init__",
            [](steps_options* self, std::optional<integer> samples, std::optional<integer> tokens, choice<tail> end) {
                new (self) steps_options{samples, tokens, end};
            },
            nb::kw_only(), "samples"_a = nb::none(), "tokens"_a = nb::none(), "tail"_a = tail::keep);
    nb::class_<pack_options>(module, "pack_options", "The options of pack, as a blend_run's batching.")
        .def(
            "__init__",
            [](pack_options* self, integer max_tokens, integer max_samples, integer multiple_of,
               std::optional<integer> batches_per_step, choice<tail> end, choice<oversize> too_long, integer min_length,
               integer max_length, integer window) {
                new (self) pack_options{max_tokens, max_samples, multiple_of, batches_per_step, end, too_long,
                                        min_length, max_length,  window};
            },
            nb::kw_only(), "max_tokens"_a, "max_samples"_a.sig("no_limit") = unlimited, "multiple_of"_a = 1,
            "batches_per_step"_a = nb::none(), "tail"_a = tail::keep, "oversize"_a = oversize::error,
            "min_length"_a = 0, "max_length"_a.sig("no_limit") = unlimited, "window"_a.sig("no_limit") = unlimited);
    nb::class_<ramp_options>(module, "ramp_options", "The options of ramp, over the steps of a whole blend_run.")
        .def(
            "__init__",
            [](ramp_options* self, integer start, integer increment, integer every, integer steps_before) {
                new (self) ramp_options{start, increment, every, steps_before};
            },
            nb::kw_only(), "start"_a = 1, "increment"_a = 1, "every"_a = 1, "steps_before"_a = 0);
}

void bind_recipe(nb::module_& module) {
    nb::class_<named_source>(module, "named_source", "A source of a blend_run. Checkpoints know it by its name.")
        .def(
            "__init__",
            [](named_source* self, std::string name, double weight, std::optional<array_like> const& lengths,
               std::optional<array_like> const& items, integer max_passes, integer block_size, std::string identity) {
                new (self) named_source{std::move(name),
                                        weight,
                                        as_column(lengths, "lengths").value_or(column()),
                                        items ? std::optional(as_order(*items, "items")) : std::nullopt,
                                        max_passes,
                                        block_size,
                                        std::move(identity)};
            },
            "name"_a, "weight"_a = 1.0, "lengths"_a = nb::none(), nb::kw_only(), "items"_a = nb::none(),
            "max_passes"_a.sig("no_limit") = unlimited, "block_size"_a = 0, "identity"_a = "",
            "items are its documents, unshuffled: by default all that have a length.\n"
            "identity is any text that changes when the source is replaced, but not when it grows.");
    nb::class_<run_point>(module, "run_point", "A time in a run, counted from its first start. Give step or tokens.")
        .def(
            "__init__",
            [](run_point* self, std::optional<integer> step, std::optional<integer> tokens) {
                new (self) run_point{step, tokens};
            },
            nb::kw_only(), "step"_a = nb::none(), "tokens"_a = nb::none());
    nb::class_<scheduled_weights>(module, "scheduled_weights", "A change of weights that is planned ahead.")
        .def(
            "__init__",
            [](scheduled_weights* self, run_point const& from, std::optional<run_point> const& to,
               std::map<std::string, double> const& weights) {
                scheduled_weights change{from, to.value_or(run_point())};
                for (auto const& [name, weight] : weights) change.weights.push_back({name, weight});
                new (self) scheduled_weights(std::move(change));
            },
            nb::kw_only(), "from_"_a, "to"_a = nb::none(), "weights"_a,
            "With to, the shares move evenly until there. Sources that weights does not name keep theirs.");
    nb::class_<run_recipe>(module, "run_recipe", "What a blend_run is to do from now on. All of it may change.")
        .def(
            "__init__",
            [](run_recipe* self, std::vector<named_source> sources, integer seed, integer row_length, integer overlap,
               decltype(run_recipe::batching) batching, std::optional<ramp_options> const& growth,
               std::optional<run_point> const& until, std::vector<scheduled_weights> schedule, choice<blend_unit> unit,
               integer lanes, integer buffer) {
                new (self) run_recipe{std::move(sources),
                                      seed,
                                      row_length,
                                      overlap,
                                      std::move(batching),
                                      growth,
                                      until.value_or(run_point()),
                                      std::move(schedule),
                                      unit,
                                      lanes,
                                      buffer};
            },
            "sources"_a, nb::kw_only(), "seed"_a = 0, "row_length"_a = 0, "overlap"_a = 1, "batching"_a,
            "ramp"_a = nb::none(), "until"_a = nb::none(), "schedule"_a = nb::tuple(), "unit"_a = blend_unit::samples,
            "lanes"_a = 1, "buffer"_a = 0,
            "With row_length the samples are rows of tokens, as concatenate cuts them.\n"
            "Without until, the run ends when all sources have reached their max_passes.");
}

void bind_run_reports(nb::module_& module) {
    nb::class_<source_forecast>(module, "source_forecast", "What a source will have given by the end of a run.")
        .def_ro("name", &source_forecast::name)
        .def_ro("samples", &source_forecast::samples, "0 in a run of rows.")
        .def_ro("tokens", &source_forecast::tokens)
        .def_ro("passes", &source_forecast::passes)
        .def("__repr__", [](source_forecast const& self) {
            return detail::message('<', self.name, ": ", self.samples, " samples, ", self.tokens, " tokens, ",
                                   self.passes, " passes>");
        });
    nb::class_<document_use>(module, "document_use", "A document, or a stretch of one, in a step.")
        .def_ro("source", &document_use::source)
        .def_ro("document", &document_use::document)
        .def_ro("offset", &document_use::offset)
        .def_ro("length", &document_use::length)
        .def_ro("pass_", &document_use::pass, "The passes over the source before this one.")
        .def_ro("batch", &document_use::batch, "The batch's place in the whole job's step.")
        .def_ro("entry", &document_use::entry, "The place of the sample or the row in the batch.")
        .def("__repr__", [](document_use const& self) {
            return detail::message('<', self.source, '[', self.document, "], ", self.length, " tokens from ",
                                   self.offset, '>');
        });
}

} // namespace

void bind_runs(nb::module_& module) {
    bind_batching_options(module);
    bind_recipe(module);
    bind_run_reports(module);

    nb::class_<blend_run>(module, "blend_run", "A blend of named sources whose recipe may change at every start.")
        .def(
            "__init__",
            [](blend_run* self, run_recipe const& recipe, std::optional<checkpoint> const& saved) {
                without_gil([&] { new (self) blend_run(recipe, saved); });
            },
            "recipe"_a, "saved"_a = nb::none(),
            "Goes on from saved, or starts at step 0. A changed recipe applies from the checkpoint's step on.")
        .def_prop_ro("plan", &blend_run::plan, "The steps that are left, with their numbers in the run.")
        .def_prop_ro("blend", &blend_run::blend, "What the plan's indices are of.")
        .def(
            "rows", [](blend_run const& self, integer source) { return self.rows(source); }, "source"_a,
            "The token_rows of the recipe's source of that number.")
        .def("forecast", &blend_run::forecast, releases_gil(), "What each source will have given by the end.")
        .def(
            "documents_in", [](blend_run const& self, integer step) { return self.documents_in(step); }, "step"_a,
            releases_gil(), "What a step of the whole job held or will hold.")
        .def(
            "steps_with",
            [](blend_run const& self, std::string const& source, integer document) {
                return self.steps_with(source, document);
            },
            "source"_a, "document"_a, releases_gil(), "The steps before the checkpoint that held some of a document.");
}

} // namespace dataparallel::python
