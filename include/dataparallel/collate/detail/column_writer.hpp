#pragma once

#include <dataparallel/collate/batch_column.hpp>
#include <dataparallel/collate/collate.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>

namespace dataparallel::detail {

/// Stands for a padding of 0, in any type.
struct zero_padding {};

/// What `per_token` and its like return.
template <column_kind Kind, class Get, class Pad = zero_padding>
struct column_rule {
    std::string name;
    Get get;
    Pad pad{};
};

template <class Rule>
inline constexpr bool is_column_rule = false;
template <column_kind Kind, class Get, class Pad>
inline constexpr bool is_column_rule<column_rule<Kind, Get, Pad>> = true;

template <class Rule>
concept further_column = is_column_rule<Rule>;

/// A sample is its tokens, or has them as a member.
template <class Sample>
auto tokens_of_sample(Sample const& sample) {
    if constexpr (token_range<Sample const>) {
        return tokens_in(sample);
    } else {
        constexpr bool has_tokens = requires { tokens_in(sample.tokens); };
        static_assert(has_tokens,
                      "dataparallel: a sample is a contiguous range of integers, or has one as its member `tokens`");
        if constexpr (has_tokens)
            return tokens_in(sample.tokens);
        else
            return std::span<int const>();
    }
}

template <class Get, class Sample>
decltype(auto) values_of(Get const& get, Sample const& sample, [[maybe_unused]] index number) {
    if constexpr (std::invocable<Get const&, Sample const&>)
        return std::invoke(get, sample);
    else
        return std::invoke(get, sample, number);
}

/// Values are one number or a range of them.
template <class Values>
struct number_in : std::type_identity<Values> {};
template <std::ranges::range Values>
struct number_in<Values> : std::type_identity<std::ranges::range_value_t<Values>> {};

template <class Get, class Sample>
using column_number_t = typename number_in<
    std::remove_cvref_t<decltype(values_of(std::declval<Get const&>(), std::declval<Sample const&>(), 0))>>::type;

/// Writes further columns beside tokens that are collated already. `sample_at(k)` is the sample of entry `k`.
template <class SampleAt>
class column_writer {
    using sample_type = std::remove_cvref_t<std::invoke_result_t<SampleAt const&, std::uint64_t>>;

public:
    column_writer(entry_list entries, SampleAt const& sample_at, token_shape const& shape,
                  collate_options const& options)
        : entries_(entries),
          sample_at_(sample_at),
          shape_(shape),
          layout_(entries.batch, options),
          has_documents_(options.end_of_document.has_value()) {}

    template <class Batch, class... Rules>
    void write(Batch& into, Rules const&... rules) const {
        auto const of_preset = std::ssize(into.columns);
        (describe(into.columns, rules), ...);
        make_room_for_columns(into);
        [[maybe_unused]] auto column = into.columns.cbegin() + of_preset;
        (write_column(bytes_of_column(into, *column++).data(), rules), ...);
    }

private:
    /// A sample as it was collated.
    struct entry {
        piece part;
        std::uint64_t tokens; ///< Those that were given: the whole sample's, or the piece's.
    };

    template <column_kind Kind, class Get, class Pad>
    void describe(std::vector<batch_column>& columns, column_rule<Kind, Get, Pad> const& rule) const {
        using number = column_number_t<Get, sample_type>;
        static_assert(array_element<number>, "dataparallel: a column holds bool, integers, float16, float or double");
        for (batch_column const& earlier : columns)
            if (earlier.name == rule.name)
                fail<config_error>("collate: two columns are named '", rule.name, "'; rename one");
        if (Kind == column_kind::sequence && has_documents_)
            fail<config_error>("collate: the column '", rule.name, "' is per_sequence, but end_of_document starts ",
                               "further sequences; make it per_token or per_sample");
        std::uint64_t const size = Kind == column_kind::sample     ? entries_.size
                                   : Kind == column_kind::sequence ? shape_.sequences
                                                                   : shape_.slots();
        columns.push_back({rule.name, Kind, element_type_of<number>, size});
    }

    template <column_kind Kind, class Get, class Pad>
    void write_column(void* bytes, column_rule<Kind, Get, Pad> const& rule) const {
        using number = column_number_t<Get, sample_type>;
        number pad{};
        if constexpr (!std::same_as<Pad, zero_padding>) {
            static_assert(std::convertible_to<Pad, number>, "dataparallel: the padding must have the column's type");
            pad = static_cast<number>(rule.pad);
        }
        auto* const first = static_cast<number*>(bytes);
        number* next = first;
        for (std::uint64_t k = 0; k < entries_.size; ++k) {
            auto&& sample = sample_at_(k);
            entry const from = entry_of(k, tokens_of_sample(sample).size());
            auto&& values = values_of(rule.get, sample, from.part.sample);
            if constexpr (Kind == column_kind::sample) {
                static_assert(!std::ranges::range<decltype(values)>, "dataparallel: per_sample takes one number");
                *next++ = values;
            } else if constexpr (Kind == column_kind::sequence) {
                next = write_sequences(next, values, from, rule.name);
            } else {
                next = write_slots(next, values, from, Kind == column_kind::label ? 1 : 0, pad, rule.name);
            }
        }
        if constexpr (Kind == column_kind::token || Kind == column_kind::label)
            std::fill(next, first + shape_.slots(), pad);
    }

    template <class Number, class Values>
    Number* write_sequences(Number* out, Values& values, entry const& from, std::string_view name) const {
        std::uint64_t sequences = 0;
        for_sequences(from.part, [&](piece const& /*sequence*/) { ++sequences; });
        if constexpr (std::ranges::range<Values>) {
            if (std::cmp_not_equal(std::ranges::size(values), sequences))
                fail<data_error>("collate: sample ", from.part.sample, " has ", sequences, " sequences but ",
                                 std::ranges::size(values), " values of '", name, "'; give one for each sequence");
        }
        return copy_values(values, 0, sequences, out);
    }

    /// Each sequence's first `shift` values are left out.
    template <class Number, class Values>
    Number* write_slots(Number* out, Values& values, entry const& from, std::uint64_t shift, Number pad,
                        std::string_view name) const {
        std::uint64_t first_token = 0; // The one that the first value belongs to.
        if constexpr (std::ranges::range<Values>)
            first_token = first_token_of(static_cast<std::uint64_t>(std::ranges::size(values)), from, name);
        for_sequences(from.part, [&](piece const& sequence) {
            Number* const end = out + (layout_.packed() ? layout_.slots_for(sequence.length) : shape_.width);
            std::uint64_t const skipped = std::min(shift, sequence.length);
            out = copy_values(values, sequence.offset - first_token + skipped,
                              std::min(layout_.inputs(sequence.length), sequence.length - skipped), out);
            std::fill(std::exchange(out, end), end, pad);
        });
        return out;
    }

    /// Values may be the whole sample's even where only the piece's tokens were read.
    std::uint64_t first_token_of(std::uint64_t values, entry const& from, std::string_view name) const {
        bool const has_only_piece = from.tokens == from.part.length;
        if (values == from.tokens) return has_only_piece ? from.part.offset : 0;
        bool const may_be_cut = has_only_piece && entries_.batch != nullptr && entries_.batch->cuts_samples();
        if (!may_be_cut || values < from.part.offset + from.part.length)
            fail<data_error>("collate: sample ", from.part.sample, " has ", from.tokens, " tokens but ", values,
                             " values of '", name, "'; give one for each token, the first and the prompt's too");
        return 0;
    }

    /// One number stands for any values.
    template <class Number, class Values>
    static Number* copy_values(Values& values, [[maybe_unused]] std::uint64_t first, std::uint64_t size, Number* out) {
        if constexpr (std::ranges::range<Values>) {
            using difference = std::ranges::range_difference_t<Values>;
            return std::ranges::copy_n(std::ranges::next(std::ranges::begin(values), static_cast<difference>(first)),
                                       static_cast<difference>(size), out)
                .out;
        } else {
            return std::fill_n(out, size, values);
        }
    }

    bool is_planned() const { return entries_.batch != nullptr && entries_.batch->has_lengths(); }

    entry entry_of(std::uint64_t k, std::uint64_t tokens) const {
        std::uint64_t const place = entries_.place_of(k);
        if (is_planned()) return {pieces_[place], tokens};
        return {{entries_.batch != nullptr ? (*entries_.batch)[place] : k, 0, tokens}, tokens};
    }

    template <class Use>
    void for_sequences(piece const& part, Use const& use) const {
        if (is_planned()) return for_each_sequence(entries_.batch->context(), part, use);
        use(part);
    }

    entry_list entries_;
    pieces_view pieces_ = is_planned() ? entries_.batch->pieces() : pieces_view();
    SampleAt const& sample_at_;
    token_shape shape_;
    slot_layout layout_;
    bool has_documents_;
};

} // namespace dataparallel::detail
