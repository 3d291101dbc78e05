#include "sequences.hpp"

#include <dataparallel/core/spans_from.hpp>
#include <dataparallel/plan/prompts.hpp>
#include <dataparallel/plan/sequence_lengths.hpp>
#include <dataparallel/plan/train_on.hpp>

namespace dataparallel::python {
namespace {

/// Lists that lie end to end in columns: list k has the entries from `offsets[k]` up to `offsets[k + 1]`.
span_column spans_between(column const& offsets, column const& firsts, column const& sizes) {
    if (offsets.size() == 0 || firsts.size() != sizes.size())
        detail::fail<config_error>(
            "span_column: there are ", offsets.size(), " offsets, ", firsts.size(), " firsts and ", sizes.size(),
            " sizes; give an offset for each sample and one for the end, and a ", "first and a size for each span");
    return span_column::computed(offsets.size() - 1, [=](index sample, detail::span_visitor visitor) {
        index const first = offsets.at(sample, "offsets");
        index const end = offsets.at(sample + 1, "offsets");
        if (first > end || end > firsts.size())
            detail::fail<data_error>("span_column: sample ", sample, " has the offsets ", first, " and ", end,
                                     "; they must ascend, up to the ", firsts.size(), " spans");
        std::vector<token_span> spans;
        for (index k = first; k < end; ++k) spans.push_back({firsts.at(k, "firsts"), sizes.at(k, "sizes")});
        detail::visit_union(spans, visitor);
    });
}

template <class T, class Find>
int64_array spans_found(nb::handle array, char const* dtype, Find const& find) {
    nb::object const dense = nb::module_::import_("numpy").attr("ascontiguousarray")(array, dtype);
    auto const values = nb::cast<nb::ndarray<T const>>(dense, false);
    return to_array(find(std::span(values.data(), values.size())));
}

} // namespace

void bind_spans(nb::module_& module) {
    nb::class_<span_column>(module, "span_column", "For each sample, the spans of its tokens that carry a loss.")
        .def(
            "__init__",
            [](span_column* self, spans_like const& spans) { new (self) span_column(as_span_column(spans, "spans")); },
            "spans"_a, "From a list of (first, size) pairs for each sample. They are copied.")
        .def(
            "__init__",
            [](span_column* self, array_like const& offsets, array_like const& firsts, array_like const& sizes) {
                new (self) span_column(spans_between(as_column(offsets, "offsets"), as_column(firsts, "firsts"),
                                                     as_column(sizes, "sizes")));
            },
            nb::kw_only(), "offsets"_a, "firsts"_a, "sizes"_a,
            "From arrays, which are held: sample k has the spans from offsets[k] up to offsets[k + 1].")
        .def("__len__", &span_column::size);

    module.def(
        "train_on", [](spans_like const& spans) { return adapt<plan>(train_on(as_span_column(spans, "spans"))); },
        "spans"_a, "A loss mask: only the tokens in spans[sample], a list of (first, size), carry a loss.");
    module.def(
        "mask_prompts",
        [](array_like const& prompts) { return adapt<plan>(mask_prompts(as_column(prompts, "prompts"))); }, "prompts"_a,
        "Trains on all but the first prompts[sample] tokens of each sample.");
    module.def(
        "spans_from_mask",
        [](array_like const& mask) {
            return spans_found<bool>(as_array(mask, "biuf", "mask"), "bool",
                                     [](auto values) { return spans_from_mask(values); });
        },
        "mask"_a, "Rows (first, size): the runs of one sample's loss mask that are not 0.");
    module.def(
        "spans_from_labels",
        [](array_like const& labels, std::int64_t ignore_label) {
            nb::object const array = as_array(labels, "iu", "labels");
            // As in C++, unsigned labels are compared with `ignore_label` converted to their type.
            nb::object const ignored =
                nb::module_::import_("numpy").attr("array")(ignore_label).attr("astype")(array.attr("dtype"));
            auto const label = nb::cast<std::int64_t>(ignored.attr("astype")("int64").attr("item")());
            return spans_found<std::int64_t>(array, "int64",
                                             [label](auto values) { return spans_from_labels(values, label); });
        },
        "labels"_a, "ignore_label"_a = -100,
        "Rows (first, size): the runs of one sample's labels that are not ignore_label. They are not shifted.");
    module.def(
        "sequence_lengths",
        [](nb::typed<nb::iterable, nb::typed<nb::iterable, int>> const& lengths) {
            std::vector<std::vector<std::uint64_t>> lists;
            for (nb::handle const list : lengths) {
                if (!nb::isinstance<nb::iterable>(list))
                    fail_type("sequence_lengths: entry ", lists.size(), " is of type ", type_of(list),
                              "; give a list of lengths for each sample");
                lists.emplace_back();
                for (nb::handle const length : list) lists.back().push_back(as_count(length, "a sequence's length"));
            }
            return without_gil([&] { return sequence_lengths(lists); });
        },
        "lengths"_a,
        "The lengths of samples that are several sequences, such as preference pairs, from a list for each sample.");
}

} // namespace dataparallel::python
