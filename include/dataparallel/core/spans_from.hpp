#pragma once

// The spans that `train_on` takes, from the forms in which data sets hold them.

#include <dataparallel/core/token_span.hpp>

#include <cstdint>
#include <ranges>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {

template <class Values, class IsTrained>
std::vector<token_span> spans_where(Values&& values, IsTrained const& is_trained) {
    std::vector<token_span> spans;
    std::uint64_t token = 0;
    for (std::ranges::range_value_t<Values> const value : values) {
        if (is_trained(value)) {
            if (spans.empty() || spans.back().first + spans.back().size != token) spans.push_back({token, 0});
            ++spans.back().size;
        }
        ++token;
    }
    return spans;
}

} // namespace detail

/// The runs of a loss mask that are not 0. It has an entry for each token of one sample.
template <std::ranges::input_range Mask>
[[nodiscard]] std::vector<token_span> spans_from_mask(Mask&& mask) {
    return detail::spans_where(mask, [](auto value) { return value != decltype(value){}; });
}

/// The runs of one sample's labels that are not `ignore_label`. The labels are not shifted: label k belongs to token
/// k, as in Hugging Face's data sets. Unsigned labels are compared with `ignore_label` converted to their type.
template <std::ranges::input_range Labels>
[[nodiscard]] std::vector<token_span> spans_from_labels(Labels&& labels, std::int64_t ignore_label = -100) {
    return detail::spans_where(
        labels, [ignore_label](auto label) { return label != static_cast<decltype(label)>(ignore_label); });
}

} // namespace dataparallel
