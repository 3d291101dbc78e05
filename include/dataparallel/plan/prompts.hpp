#pragma once

#include <dataparallel/plan/train_on.hpp>

#include <utility>

namespace dataparallel {
namespace detail {

inline span_column spans_after(column const& prompts) {
    auto spans_of = [owned = prompts.owned("prompts")](index sample, span_visitor visitor) {
        visitor(owned.at(sample, "prompts"), end_of_any_sample);
    };
    return span_column::computed(prompts.size(), std::move(spans_of), "prompts");
}

} // namespace detail

/// `plan | mask_prompts(prompts)`: `train_on` all but the first `prompts[sample]` tokens of each sample.
/// A container or a span is copied; any other view is held.
inline auto mask_prompts(column prompts) {
    return detail::pipe_from_plan([prompts = std::move(prompts)](plan const& given) {
        return detail::with_trained_spans(given, detail::spans_after(prompts), "mask_prompts");
    });
}

} // namespace dataparallel
