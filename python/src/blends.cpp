#include "sequences.hpp"

#include <dataparallel/order/blend.hpp>
#include <dataparallel/plan/concatenate.hpp>

#include <nanobind/stl/tuple.h>

namespace dataparallel::python {
namespace {

void bind_blend_options(nb::module_& module) {
    nb::enum_<blend_unit>(module, "blend_unit", "What a blend's weights are shares of.")
        .value("samples", blend_unit::samples)
        .value("tokens", blend_unit::tokens);
    nb::enum_<blend_shares>(module, "blend_shares", "How a blend follows its first weights.")
        .value("rounded", blend_shares::rounded, "In multiples of 1/2,520,000.")
        .value("exact", blend_shares::exact, "As they are: for tiny shares, and for weights that are the sizes.");
    nb::enum_<exhausted>(module, "exhausted", "What happens when a source is asked for more than it has.")
        .value("error", exhausted::error, "Raise config_error when the blend is made.")
        .value("repeat", exhausted::repeat, "Start another pass over it, with a new shuffle.")
        .value("stop", exhausted::stop, "End the blend there.");
    nb::class_<blend_source>(module, "blend_source", "One source of a blend.")
        .def(
            "__init__",
            [](blend_source* self, array_like const& items, double weight, integer tokens) {
                new (self) blend_source{as_order(items, "items"), weight, tokens};
            },
            "items"_a, "weight"_a = 1.0, "tokens"_a = 0,
            "items is any order, and tokens the sum of their lengths, for a blend by tokens.");
    nb::class_<weight_change>(module, "weight_change", "New weights, one for each source, from a position on.")
        .def(
            "__init__",
            [](weight_change* self, integer position, std::vector<double> weights) {
                new (self) weight_change{position, std::move(weights)};
            },
            "position"_a, "weights"_a);
}

void bind_rows(nb::module_& module) {
    nb::class_<token_rows, order>(module, "token_rows", "Rows cut from documents. As an order it is the row numbers.")
        .def(
            "pieces",
            [](token_rows const& self, integer row) {
                return to_array(without_gil([&] { return self.pieces(count(row)); }));
            },
            "row"_a, "Rows (sample, offset, length): the stretches of documents that make up a row.")
        .def(
            "spans",
            [](token_rows const& self, spans_like const& spans) { return self.spans(as_span_column(spans, "spans")); },
            "of_documents"_a, "The rows' spans for train_on, from those of the documents.")
        .def_prop_ro("lengths", &token_rows::lengths, "The tokens in each row, overlap included.")
        .def_prop_ro("dropped_tokens", &token_rows::dropped_tokens, "Tokens at the end that no row holds.");
    bind_adaptor<order, token_rows>(module, "rows_adaptor", "`documents | this` is their token_rows.");
    module.def(
        "concatenate",
        [](array_like const& lengths, integer length, integer overlap, choice<tail> end, integer passes) {
            return adapt<order>(concatenate(as_column(lengths, "lengths"), {length, overlap, end, passes}));
        },
        "lengths"_a, nb::kw_only(), "length"_a, "overlap"_a = 1, "tail"_a = tail::keep, "passes"_a = 1,
        "Lays documents end to end, and cuts rows of length + overlap tokens.");
}

} // namespace

void bind_blends(nb::module_& module) {
    bind_blend_options(module);
    bind_rows(module);

    nb::class_<blend_view, order>(module, "blend_view", "An order whose indices number all sources' items end to end.")
        .def_prop_ro("items", &blend_view::items, "The number of items in all sources, which every index is below.")
        .def(
            "origin",
            [](blend_view const& self, integer sample) {
                auto const [source, item] = self.origin(count(sample));
                return std::pair(source, item);
            },
            "sample"_a, releases_gil(), "(source, item): what an index of this order stands for.")
        .def(
            "draw",
            [](blend_view const& self, integer position) {
                auto const [source, item, pass] = self.draw(count(position));
                return std::tuple(source, item, pass);
            },
            "position"_a, releases_gil(), "(source, item, the whole passes over the source before it).")
        .def(
            "join",
            [](blend_view const& self, std::vector<array_like> const& columns) {
                return self.join(as_columns(columns, "each entry of columns"));
            },
            "columns"_a, "Joins an array for each source into one column that is indexed as this order.")
        .def(
            "join_spans",
            [](blend_view const& self, std::vector<std::optional<spans_like>> const& given) {
                std::vector<span_column> columns;
                columns.reserve(given.size());
                for (auto const& spans : given)
                    columns.push_back(spans ? as_span_column(*spans, "spans") : span_column());
                return self.join_spans(std::move(columns));
            },
            "columns"_a, "The same for the spans of train_on. Give None for a source without a loss mask.");

    module.def(
        "blend",
        [](std::vector<blend_source> const& sources, integer seed, integer epoch, std::optional<integer> size,
           choice<exhausted> at_end, choice<blend_unit> unit, bool shuffled, std::vector<weight_change> changes,
           choice<blend_shares> shares) {
            blend_options const options{seed, epoch, size, at_end, unit, shuffled, std::move(changes), shares};
            return without_gil([&] { return blend(sources, options); });
        },
        "sources"_a, nb::kw_only(), "seed"_a = 0, "epoch"_a = 0, "size"_a = nb::none(),
        "exhausted"_a = exhausted::error, "unit"_a = blend_unit::samples, "shuffle"_a = true, "changes"_a = nb::tuple(),
        "shares"_a = blend_shares::rounded,
        "Interleaves sources by weight. size is the number of draws, and may be left out if exhausted is 'stop'.");
}

} // namespace dataparallel::python
