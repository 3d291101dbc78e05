#pragma once

#include <dataparallel/core/spans_from.hpp>
#include <dataparallel/order/span_column.hpp>
#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/plan.hpp>

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {

/// `who` names the caller in errors.
inline plan with_trained_spans(plan const& given, span_column const& spans, std::string_view who) {
    if (!given.state().context.has_lengths)
        fail<config_error>(who, ": the plan has no lengths; use batch(lengths, options)");
    return adapt_plan(given, [source = spans.source(), size = spans.size()](plan const& input) {
        plan_state state = input.state();
        state.context.trained = source;
        // A sample without an entry throws now on every rank, rather than later on one.
        if (source && state.index_limit > size)
            for_each_batch(input, [&](batch_view const& batch) {
                for (index const sample : batch)
                    if (sample >= size) source->for_each(sample, [](std::uint64_t, std::uint64_t) {});
            });
        return state;
    });
}

} // namespace detail

/// `plan | train_on(spans)`: the same batches, in which only the tokens in `spans[sample]` carry a loss. Counts of
/// targets and collated labels follow it. A sample's spans may be in any order, overlap, and reach past its end.
/// It replaces an earlier `train_on` or `mask_prompts`.
inline auto train_on(span_column spans) {
    return detail::pipe_from_plan(
        [spans = std::move(spans)](plan const& given) { return detail::with_trained_spans(given, spans, "train_on"); });
}

/// The targets of piece `k` of a batch, counted from the piece's start, for a collation of your own.
[[nodiscard]] inline std::vector<token_span> target_spans(batch_view const& batch, std::uint64_t k) {
    std::vector<token_span> spans;
    piece const part = batch.pieces()[k];
    detail::for_each_target_span(batch.context(), part, [&](std::uint64_t first, std::uint64_t end) {
        spans.push_back({first - part.offset, end - first});
    });
    return spans;
}

} // namespace dataparallel
