#pragma once

#include <dataparallel/collate/collate_options.hpp>
#include <dataparallel/collate/detail/preset_writer.hpp>
#include <dataparallel/collate/detail/sequence_writer.hpp>
#include <dataparallel/collate/load_context.hpp>
#include <dataparallel/collate/token_batch.hpp>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <limits>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>

namespace dataparallel {
namespace detail {

template <class R>
concept token_range =
    std::ranges::contiguous_range<R> && std::ranges::sized_range<R> && integer<std::ranges::range_value_t<R>>;

template <class R>
concept token_ranges = std::ranges::random_access_range<R> && std::ranges::sized_range<R> &&
                       token_range<std::ranges::range_reference_t<R>>;

template <class F>
concept token_lookup = std::invocable<F&, index> && token_range<std::invoke_result_t<F&, index>>;

/// Text is taken as bytes from 0 to 255, whether or not `char` is signed.
template <token_range R>
auto tokens_in(R&& range) {
    using token = std::ranges::range_value_t<R>;
    if constexpr (std::same_as<token, char> || std::same_as<token, char8_t>)
        return std::span(reinterpret_cast<unsigned char const*>(std::ranges::data(range)), std::ranges::size(range));
    else
        return std::span<token const>(std::ranges::data(range), std::ranges::size(range));
}

/// `tokens` are the whole sample's, or already just the piece's.
template <class Token>
std::span<Token const> cut_piece(std::span<Token const> tokens, piece const& part, bool plan_cuts) {
    if (tokens.size() == part.length) return tokens;
    if (!plan_cuts || tokens.size() < part.offset + part.length)
        fail<data_error>("collate: sample ", part.sample, " has ", tokens.size(), " tokens but the plan expects ",
                         part.offset + part.length, plan_cuts ? " or more" : "",
                         "; plan with the lengths of this data");
    return tokens.subspan(part.offset, part.length);
}

/// The sequences of one call: how many they are, and the batch that they belong to, if any.
struct entry_list {
    std::uint64_t size = 0;
    batch_view const* batch = nullptr;
    /// The places of the batch that have no entry.
    std::span<bad_record const> left_out{};

    std::uint64_t place_of(std::uint64_t entry) const {
        for (bad_record const& bad : left_out) entry += bad.place <= entry ? 1 : 0;
        return entry;
    }
};

/// The entries of `given` samples, which must be those of the batch, if there is one.
inline entry_list entries_for(std::uint64_t given, batch_view const* batch, std::span<bad_record const> left_out) {
    if (batch != nullptr && given + left_out.size() != batch->size())
        fail<config_error>("collate: the batch has ", batch->size() - left_out.size(), " samples but there are ", given,
                           " sequences; pass the batch's own, a function from a sample to its tokens, or in a loader "
                           "its load_context");
    return {given, batch, left_out};
}

inline void prefetch_spans(batch_view const& batch) {
    auto const& trained = batch.context().trained;
    std::array<index, 64> samples{};
    for (std::uint64_t first = 0; trained && first < batch.size(); first += samples.size()) {
        auto const some = std::span(samples).first(std::min<std::uint64_t>(samples.size(), batch.size() - first));
        fill(batch, first, some);
        trained->prefetch(some);
    }
}

/// Writes each sequence of a piece, with labels only in the trained spans. Returns false if a token does not fit.
template <class Writer, class Token>
[[nodiscard]] bool write_sequences(Writer& writer, batch_context const& context, piece const& part,
                                   std::span<Token const> tokens, std::span<Token const> next) {
    if (context.sequences) writer.mark_sample_offset();
    bool fits = true;
    for_each_sequence(context, part, [&](piece const& sequence) {
        auto const own = tokens.subspan(sequence.offset - part.offset, sequence.length);
        std::size_t const slot = writer.next_slot();
        fits = fits && writer.add(own, next);
        if (!fits) return;
        std::uint64_t undecided = 1;
        for_each_span_in(context.trained.get(), sequence, [&](std::uint64_t first, std::uint64_t end) {
            writer.ignore(own, slot, undecided, first - sequence.offset);
            undecided = end - sequence.offset;
        });
        writer.ignore(own, slot, undecided, own.size());
    });
    return fits;
}

/// `sequence(k)` gives the tokens of entry `k`. `IsStored` says that all lie in memory, so looking ahead is harmless.
template <bool IsStored, class Sequence, class Into>
auto collate_entries(entry_list const entries, Sequence const& sequence, Into& into, collate_options const& options) {
    using token = typename decltype(tokens_in(std::declval<std::invoke_result_t<Sequence, index>&>()))::value_type;
    using output = destination_integer_t<Into>;
    batch_view const* const batch = entries.batch;
    bool const planned = batch != nullptr && batch->has_lengths();
    pieces_view const pieces = planned ? batch->pieces() : pieces_view();

    // Looking up a piece can cost a shuffle's arithmetic, so it is done twice only where it must be.
    bool const cuts = planned && batch->cuts_samples();
    bool const is_whole = !planned || (IsStored && !cuts);
    bool const has_sequences = planned && batch->context().sequences;
    bool const has_spans = has_sequences || (planned && batch->context().trained);
    check_preset(options, takes_preset<Into>);
    if (has_spans) prefetch_spans(*batch);
    slot_layout layout(batch, options);
    for (std::uint64_t k = 0; k < entries.size; ++k) {
        // Asking for every start at once overlaps the misses of the cache and of the page tables.
        if constexpr (IsStored) __builtin_prefetch(tokens_in(sequence(k)).data(), 0, 2);
        if (!planned) {
            layout.measure(std::ranges::size(sequence(k)));
            continue;
        }
        piece const part = pieces[entries.place_of(k)];
        if constexpr (IsStored) cut_piece(tokens_in(sequence(k)), part, cuts);
        for_each_sequence(batch->context(), part, [&](piece const& each) { layout.measure(each.length); });
    }
    token_shape shape = layout.shape();
    shape.is_filler = batch != nullptr && batch->is_filler();

    sequence_writer<token, Into> writer(into, layout.sequences(), layout, shape, options);
    for (std::uint64_t k = 0; k < entries.size; ++k) {
        std::span<token const> next;
        if constexpr (IsStored)
            if (k + 1 < entries.size) prefetch_start(next = tokens_in(sequence(k + 1)));
        auto&& held = sequence(k);
        auto const tokens = tokens_in(held);
        std::uint64_t const place = entries.place_of(k);
        piece const part = is_whole && !has_spans ? piece() : pieces[place];
        auto const own = is_whole ? tokens : cut_piece(tokens, part, cuts);
        if (!(has_spans ? write_sequences(writer, batch->context(), part, own, next) : writer.add(own, next)))
            fail<data_error>("collate: sample ", batch != nullptr ? (*batch)[place] : k, " has a token outside 0 to ",
                             std::numeric_limits<output>::max(), "; check the data, or use wider buffers");
    }
    if (has_sequences) writer.mark_sample_offset();
    auto const written = writer.finish();
    if constexpr (takes_preset<Into>)
        if (options.preset != preset::none) preset_writer(into).write(options, layout);
    return written;
}

template <class Sequences, class Into>
auto collate_range(batch_view const* batch, std::span<bad_record const> left_out, Sequences& sequences, Into& into,
                   collate_options const& options) {
    entry_list const entries = entries_for(static_cast<std::uint64_t>(std::ranges::size(sequences)), batch, left_out);
    auto const sequence = [first = std::ranges::begin(sequences)](std::uint64_t k) -> decltype(auto) {
        return first[static_cast<std::ranges::range_difference_t<Sequences>>(k)];
    };
    return collate_entries<std::ranges::contiguous_range<Sequences>>(entries, sequence, into, options);
}

/// What is given to `collate` in place of tokens. As a conversion it is the worst match, so that a user's own `collate`
/// is still chosen where argument-dependent lookup finds both.
struct wrong_samples {
    template <class Samples>
        requires(!token_ranges<Samples>)
    constexpr wrong_samples(Samples&& /*samples*/) { // NOLINT(bugprone-forwarding-reference-overload): never copied
        constexpr bool are_tokens = token_ranges<Samples>;
        static_assert(are_tokens,
                      "dataparallel: collate takes a vector or a span of samples, or a function from an index to a "
                      "sample, and a sample must be a contiguous range of integer tokens");
    }
};

/// In columns.hpp.
template <class Int, class... Rules>
struct column_collation;

} // namespace detail

/// Writes a batch into `token_buffers` or a `token_batch`, and returns a `token_view` of what it wrote.
/// `sequences[k]` is a contiguous range of the tokens of sample `batch[k]`: all of them, or just those of its piece.
/// Labels are shifted within each piece and follow the plan's `train_on`, so they agree with `batch.targets()`.
template <detail::token_ranges Sequences, detail::token_destination Into>
auto collate(batch_view const& batch, Sequences&& sequences, Into&& into, collate_options const& options = {}) {
    return detail::collate_range(&batch, {}, sequences, into, options);
}

/// The same, where `tokens_of(sample)` gives the tokens. It is called twice for each if the plan has no lengths.
template <detail::token_lookup TokensOf, detail::token_destination Into>
auto collate(batch_view const& batch, TokensOf&& tokens_of, Into&& into, collate_options const& options = {}) {
    auto const sequence = [&](std::uint64_t k) -> decltype(auto) { return tokens_of(batch[k]); };
    return detail::collate_entries<false>({batch.size(), &batch}, sequence, into, options);
}

/// The same for the samples that a loader hands to its collation. Bad records that it left out get no slots.
template <detail::token_ranges Sequences, detail::token_destination Into>
auto collate(load_context const& context, Sequences&& sequences, Into&& into, collate_options const& options = {}) {
    return detail::collate_range(&context.batch, context.bad, sequences, into, options);
}

/// The same for whole sequences that no plan chose.
template <detail::token_ranges Sequences, detail::token_destination Into>
auto collate(Sequences&& sequences, Into&& into, collate_options const& options = {}) {
    return detail::collate_range(nullptr, {}, sequences, into, options);
}

/// For the library's own use: says at compile time what is wrong with the samples.
template <detail::token_destination Into>
auto collate(batch_view const& /*batch*/, detail::wrong_samples /*samples*/, Into&& /*into*/,
             collate_options const& = {}) {
    return token_view<detail::destination_integer_t<Into>>();
}

/// For the library's own use.
template <detail::token_destination Into>
auto collate(load_context const& /*context*/, detail::wrong_samples /*samples*/, Into&& /*into*/,
             collate_options const& = {}) {
    return token_view<detail::destination_integer_t<Into>>();
}

/// For the library's own use.
template <detail::token_destination Into>
auto collate(detail::wrong_samples /*samples*/, Into&& /*into*/, collate_options const& = {}) {
    return token_view<detail::destination_integer_t<Into>>();
}

/// A collation for a loader or a feed: `collate` into a new `token_batch` in the loader's memory.
template <detail::tensor_integer Int = std::int64_t>
struct collate_tokens {
    collate_tokens() = default;
    explicit collate_tokens(collate_options const& given) : options(given) {}

    collate_options options{};

    template <detail::token_ranges Sequences>
    token_batch<Int, batch_allocator<>> operator()(Sequences&& sequences, load_context const& context) const {
        token_batch<Int, batch_allocator<>> out(context.memory);
        collate(context, sequences, out, options);
        return out;
    }

    /// The same collation with further columns: `per_token`, `per_label`, `per_sequence` or `per_sample`. A sample may
    /// then also be a struct with a member `tokens`.
    template <class... Columns>
    [[nodiscard]] auto with(Columns... columns) const {
        return detail::column_collation<Int, Columns...>{options, {std::move(columns)...}};
    }
};

template <class Int>
inline constexpr bool detail::collates_tokens<collate_tokens<Int>> = true;

} // namespace dataparallel
