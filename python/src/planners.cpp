#include "costs.hpp"
#include "sequences.hpp"

#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/bucket.hpp>
#include <dataparallel/plan/bucket_by_cost.hpp>
#include <dataparallel/plan/make_plan.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/plan/steps.hpp>

namespace dataparallel::python {
namespace {

struct padded_cost_hint {
    static constexpr auto name = nb::detail::const_name("collections.abc.Callable[[int, list[int]], int]");
};

/// Binds `pack` or `bucket`, whose options are the same but for the `More` at their end.
template <class Options, class... More, class Planner, class... Extra>
void bind_budget_planner(nb::module_& module, char const* name, Planner planner, Extra const&... extra) {
    module.def(
        name,
        [planner](array_like const& lengths, integer max_tokens, integer max_samples, integer multiple_of,
                  std::optional<integer> batches_per_step, choice<tail> end, choice<oversize> too_long,
                  integer min_length, integer max_length, integer window, std::optional<array_like> const& groups,
                  More... more) {
            return adapt<order>(planner(as_column(lengths, "lengths"),
                                        Options{max_tokens, max_samples, multiple_of, batches_per_step, end, too_long,
                                                min_length, max_length, window, as_column(groups, "groups"), more...}));
        },
        "lengths"_a, nb::kw_only(), "max_tokens"_a, "max_samples"_a.sig("no_limit") = unlimited, "multiple_of"_a = 1,
        "batches_per_step"_a = nb::none(), "tail"_a = tail::keep, "oversize"_a = oversize::error, "min_length"_a = 0,
        "max_length"_a.sig("no_limit") = unlimited, "window"_a.sig("no_limit") = unlimited, "groups"_a = nb::none(),
        extra...);
}

std::vector<index> values_of(column const& values, std::string_view what) {
    std::vector<index> all(values.size());
    without_gil([&] { values.fill(0, all, what); });
    return all;
}

} // namespace

void bind_planners(nb::module_& module) {
    nb::enum_<oversize>(module, "oversize", "What becomes of a sample that is over the budget by itself.")
        .value("error", oversize::error, "Raise data_error, naming the sample.")
        .value("skip", oversize::skip, "Leave it out.")
        .value("truncate", oversize::truncate, "Keep as many of its first tokens as fit.")
        .value("split", oversize::split, "Cut it into pieces that fill the budget, and one for the rest.")
        .value("keep_end", oversize::keep_end, "Keep as many of its last tokens as fit.");

    module.def(
        "batch",
        [](std::optional<array_like> const& lengths, integer size, std::optional<integer> batches_per_step,
           choice<tail> end, std::optional<array_like> const& groups, integer window) {
            batch_options const options{size, batches_per_step, end, as_column(groups, "groups"), window};
            auto const known = as_column(lengths, "lengths");
            return known ? adapt<order>(batch(*known, options)) : adapt<order>(batch(options));
        },
        "lengths"_a = nb::none(), nb::kw_only(), "size"_a = 1, "batches_per_step"_a = nb::none(), "tail"_a = tail::keep,
        "groups"_a = nb::none(), "window"_a.sig("no_limit") = unlimited,
        "Batches of consecutive positions, in constant memory. With lengths they also know their tokens.\n\n"
        "batches_per_step counts the batches of one step of the whole job, and is needed for several ranks. "
        "No batch mixes the keys in groups, which are planned window positions at a time.");
    module.def(
        "steps",
        [](array_like const& lengths, std::optional<integer> samples, std::optional<integer> tokens, choice<tail> end) {
            return adapt<order>(steps(as_column(lengths, "lengths"), {samples, tokens, end}));
        },
        "lengths"_a, nb::kw_only(), "samples"_a = nb::none(), "tokens"_a = nb::none(), "tail"_a = tail::keep,
        "Steps that are consecutive runs of the order, by samples or by tokens. divide cuts them into batches.");
    bind_budget_planner<pack_options>(
        module, "pack", &pack,
        "Batches whose lengths sum to at most max_tokens, in a shuffled sequence.\n\n"
        "batches_per_step counts the batches of one step of the whole job, and is needed for several ranks.\n"
        "Lengths are rounded up to multiple_of, and those outside [min_length, max_length] are skipped.\n"
        "window positions are planned at a time. No batch mixes the keys in groups.");
    bind_budget_planner<bucket_options, integer>(
        module, "bucket", &bucket, "buckets"_a.sig("no_limit") = unlimited,
        "Padded batches of like lengths, with samples times the longest within max_tokens.\n\n"
        "Fewer buckets give more varied batches and more padding. The other options are those of pack.");
    module.def(
        "bucket_by_cost",
        [](std::vector<array_like> const& lengths, hinted<padded_cost_hint> const& cost, integer max_cost,
           integer max_samples, std::optional<integer> batches_per_step, choice<tail> end, choice<oversize> too_long,
           integer window, std::optional<array_like> const& groups, integer length_tolerance) {
            auto function = [call = integer_function(cost, "a batch's cost")](std::uint64_t samples,
                                                                              std::span<std::uint64_t const> longest) {
                return call(samples, std::vector(longest.begin(), longest.end()));
            };
            return adapt<order>(bucket_by_cost(as_columns(lengths, "each entry of lengths"), std::move(function),
                                               {max_cost, max_samples, batches_per_step, end, too_long, window,
                                                as_column(groups, "groups"), length_tolerance}));
        },
        "lengths"_a, "cost"_a, nb::kw_only(), "max_cost"_a, "max_samples"_a.sig("no_limit") = unlimited,
        "batches_per_step"_a = nb::none(), "tail"_a = tail::keep, "oversize"_a = oversize::error,
        "window"_a.sig("no_limit") = unlimited, "groups"_a = nb::none(), "length_tolerance"_a = 0,
        "Padded batches over several arrays of lengths, within cost(samples, longest) <= max_cost.");
    module.def(
        "make_plan",
        [](nb::typed<nb::iterable, array_like> const& batches, std::optional<array_like> const& lengths,
           std::optional<integer> batches_per_step, choice<tail> end, choice<batch_layout> layout) {
            std::vector<std::vector<index>> lists;
            for (nb::handle const one : batches) lists.push_back(values_of(as_column(one, "a batch"), "a batch"));
            make_plan_options const options{batches_per_step, end, layout};
            auto const known = as_column(lengths, "lengths");
            return without_gil([&] { return known ? make_plan(lists, *known, options) : make_plan(lists, options); });
        },
        "batches"_a, "lengths"_a = nb::none(), nb::kw_only(), "batches_per_step"_a = nb::none(), "tail"_a = tail::keep,
        "layout"_a = batch_layout::padded, "A plan of your own batches, each a list of indices. They are copied.");
}

} // namespace dataparallel::python
