#pragma once

// Further columns, which are collated beside the tokens.

#include <dataparallel/collate/detail/column_writer.hpp>

#include <concepts>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

namespace dataparallel {

/// A column in line with `tokens`: a token's value lies in that token's slot, and other slots hold `pad`, by default 0.
/// `get` is a pointer to a member of the sample, or a function of `(sample)` or `(sample, its index)`. It gives a sized
/// range with a number for each of the sample's tokens, or one number for all.
template <class Get, class Pad = detail::zero_padding>
[[nodiscard]] auto per_token(std::string name, Get get, Pad pad = {}) {
    return detail::column_rule<column_kind::token, Get, Pad>{std::move(name), std::move(get), pad};
}

/// The same values in line with `labels`: a token's value lies in the slot whose label that token is. So that of a
/// sequence's first token is not used. It is the one for log-probabilities, advantages and weights of a loss.
template <class Get, class Pad = detail::zero_padding>
[[nodiscard]] auto per_label(std::string name, Get get, Pad pad = {}) {
    return detail::column_rule<column_kind::label, Get, Pad>{std::move(name), std::move(get), pad};
}

/// A column with a value for each sequence. `get` gives a range with a number for each, or one number for all.
template <class Get>
[[nodiscard]] auto per_sequence(std::string name, Get get) {
    return detail::column_rule<column_kind::sequence, Get>{std::move(name), std::move(get)};
}

/// A column with a value for each sample. `get` gives one number.
template <class Get>
[[nodiscard]] auto per_sample(std::string name, Get get) {
    return detail::column_rule<column_kind::sample, Get>{std::move(name), std::move(get)};
}

namespace detail {

template <class Samples, class Batch, class... Rules>
auto collate_with_columns(batch_view const* batch, std::span<bad_record const> left_out, Samples& samples, Batch& into,
                          collate_options const& options, Rules const&... rules) {
    constexpr bool is_range = std::ranges::range<Samples>;
    entry_list entries{batch != nullptr ? batch->size() - left_out.size() : 0, batch, left_out};
    if constexpr (is_range)
        entries = entries_for(static_cast<std::uint64_t>(std::ranges::size(samples)), batch, left_out);
    auto const sample_at = [&](std::uint64_t k) -> decltype(auto) {
        if constexpr (is_range)
            return std::ranges::begin(samples)[static_cast<std::ranges::range_difference_t<Samples>>(k)];
        else
            return samples((*batch)[entries.place_of(k)]);
    };
    static_assert(std::is_lvalue_reference_v<decltype(sample_at(0))> ||
                      std::ranges::borrowed_range<decltype(sample_at(0))>,
                  "dataparallel: each column reads the samples again, so give references to them, or spans");
    auto const tokens_at = [&](std::uint64_t k) { return tokens_of_sample(sample_at(k)); };
    auto const written = collate_entries<is_range>(entries, tokens_at, into, options);
    column_writer(entries, sample_at, written.shape, options).write(into, rules...);
    return written;
}

template <class Int, class... Rules>
struct column_collation {
    collate_options options;
    std::tuple<Rules...> rules;

    template <std::ranges::random_access_range Samples>
    token_batch<Int, batch_allocator<>> operator()(Samples&& samples, load_context const& context) const {
        static_assert((further_column<Rules> && ...),
                      "dataparallel: `with` takes what per_token, per_label, per_sequence and per_sample return");
        token_batch<Int, batch_allocator<>> out(context.memory);
        std::apply(
            [&](Rules const&... each) {
                collate_with_columns(&context.batch, context.bad, samples, out, options, each...);
            },
            rules);
        return out;
    }
};

} // namespace detail

/// `collate` with further columns, which `into.column<T>(name)` then gives. `samples` is a range of the batch's
/// samples, or a function that returns a reference to the sample of an index. A sample is a range of tokens, or has one
/// as its member `tokens`.
template <class Samples, class Int, class Allocator, detail::further_column First, detail::further_column... Rest>
auto collate(batch_view const& batch, Samples&& samples, token_batch<Int, Allocator>& into,
             collate_options const& options, First const& column, Rest const&... further) {
    return detail::collate_with_columns(&batch, {}, samples, into, options, column, further...);
}

/// The same for the samples that a loader hands to its collation.
template <std::ranges::random_access_range Samples, class Int, class Allocator, detail::further_column First,
          detail::further_column... Rest>
auto collate(load_context const& context, Samples&& samples, token_batch<Int, Allocator>& into,
             collate_options const& options, First const& column, Rest const&... further) {
    return detail::collate_with_columns(&context.batch, context.bad, samples, into, options, column, further...);
}

/// The same for samples that no plan chose. The index of each is its place among them.
template <std::ranges::random_access_range Samples, class Int, class Allocator, detail::further_column First,
          detail::further_column... Rest>
auto collate(Samples&& samples, token_batch<Int, Allocator>& into, collate_options const& options, First const& column,
             Rest const&... further) {
    return detail::collate_with_columns(nullptr, {}, samples, into, options, column, further...);
}

} // namespace dataparallel
