#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/detail/unroll.hpp>

#include <range/v3/range_fwd.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <iterator>
#include <memory>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {

template <class Range>
concept integer_range = std::ranges::random_access_range<Range> && std::ranges::sized_range<Range> &&
                        integer<std::ranges::range_value_t<Range>> &&
                        !std::same_as<std::ranges::range_value_t<Range>, char>; // Text is not lengths.

/// Values that bulk loops take at a time: enough to hide a virtual call, few enough for the first-level cache.
inline constexpr std::size_t block_values = 512;

/// Calls `visit(first, buffer)` for consecutive blocks of `size` positions.
template <class Visit>
void for_each_block(std::uint64_t size, Visit&& visit) {
    std::array<index, block_values> buffer{};
    for (index first = 0; first < size; first += block_values)
        visit(first, std::span<index>(buffer.data(), std::min<std::uint64_t>(block_values, size - first)));
}

inline std::uint64_t highest_of(std::span<std::uint64_t const> values) {
    std::uint64_t highest = 0;
    DATAPARALLEL_UNROLL(4)
    for (std::uint64_t const value : values) highest = std::max(highest, value);
    return highest;
}

class span_source;
class table_store;

/// `what` is the user's name for the values, for the error that a negative one throws.
class column_source {
public:
    virtual ~column_source() = default;
    virtual void gather(std::span<index> positions, std::string_view what) const = 0;
    virtual void fill(index first, std::span<index> out, std::string_view what) const = 0;

    /// A copy of the values if they are those of a named container or, under `spans_too`, of a span. Null otherwise.
    virtual std::shared_ptr<column_source const> copy_if_borrowed(bool /*spans_too*/) const { return nullptr; }
};

/// A named container is borrowed; a view or a temporary is kept by value.
template <class Range, class Plain = std::remove_cvref_t<Range>>
using held_range = std::conditional_t<std::is_lvalue_reference_v<Range> && !std::ranges::view<Plain> &&
                                          !std::derived_from<Plain, ::ranges::view_base>,
                                      Range, Plain>;

/// `IsSpan` says that the values lie in one array that the range does not own.
template <class Held, bool IsSpan = false>
class range_column final : public column_source {
public:
    template <class Range>
    range_column(std::in_place_t, Range&& range)
        : range_(std::forward<Range>(range)),
          begin_(std::ranges::begin(range_)),
          size_(std::ranges::distance(range_)) {}

    void gather(std::span<index> positions, std::string_view what) const override {
        constexpr std::size_t lookahead = 32;
        auto const begin = begin_;
        for (std::size_t k = 0; k < positions.size(); ++k) {
            if constexpr (std::contiguous_iterator<iterator>)
                __builtin_prefetch(std::to_address(begin) + positions[std::min(k + lookahead, positions.size() - 1)]);
            positions[k] = read(begin, positions[k], what);
        }
    }

    void fill(index first, std::span<index> out, std::string_view what) const override {
        auto const begin = begin_;
        DATAPARALLEL_UNROLL(4)
        for (index& value : out) value = read(begin, first++, what);
    }

    std::shared_ptr<column_source const> copy_if_borrowed([[maybe_unused]] bool spans_too) const override {
        if constexpr (std::is_reference_v<Held> || IsSpan) {
            // A named range that computes its values may have far more than memory holds.
            constexpr bool is_container =
                std::is_reference_v<Held> && std::is_lvalue_reference_v<std::iter_reference_t<iterator>>;
            using values = std::vector<std::iter_value_t<iterator>>;
            if (is_container || spans_too) {
                values copy(static_cast<std::size_t>(size_));
                std::ranges::copy_n(begin_, size_, copy.begin());
                return std::make_shared<range_column<values>>(std::in_place, std::move(copy));
            }
        }
        return nullptr;
    }

private:
    using iterator = std::ranges::iterator_t<Held>;

    static index read(iterator const& begin, index position, std::string_view what) {
        std::iter_value_t<iterator> const value = begin[static_cast<std::iter_difference_t<iterator>>(position)];
        if (is_negative(value)) fail<data_error>(what, '[', +position, "] is ", +value, "; it must be 0 or more");
        return static_cast<std::make_unsigned_t<decltype(value)>>(value);
    }

    Held range_;
    iterator begin_; // Taken once, since some views change themselves in `begin`.
    std::iter_difference_t<iterator> size_;
};

template <class ValueOf>
class computed_column final : public column_source {
public:
    explicit computed_column(ValueOf value_of) : value_of_(std::move(value_of)) {}

    void gather(std::span<index> positions, std::string_view /*what*/) const override {
        for (index& position : positions) position = value_of_(position);
    }
    void fill(index first, std::span<index> out, std::string_view /*what*/) const override {
        for (index& value : out) value = value_of_(first++);
    }

private:
    ValueOf value_of_;
};

} // namespace detail

/// One non-negative integer for each sample: lengths, grouping keys or prompt lengths.
/// It is made implicitly from any sized random-access range of integers. A view is copied, a temporary container is
/// moved in, and a named container is borrowed. An order or a plan that keeps the column copies that container.
class column {
public:
    column() = default;

    template <class Range>
        requires(!std::same_as<std::remove_cvref_t<Range>, column> && std::ranges::range<Range>)
    column(Range&& values) {
        static_assert(detail::integer_range<Range>,
                      "dataparallel: lengths and indices must be a sized random-access range of integers");
        if constexpr (detail::integer_range<Range>) {
            size_ = static_cast<std::uint64_t>(std::ranges::size(values));
            constexpr bool is_span = std::ranges::contiguous_range<Range> && std::ranges::borrowed_range<Range>;
            source_ = std::make_shared<detail::range_column<detail::held_range<Range>, is_span>>(
                std::in_place, std::forward<Range>(values));
        }
    }

    std::uint64_t size() const { return size_; }

    std::uint64_t operator[](index sample) const { return at(sample, "a column"); }

    // The rest is for the library's own use.

    column(std::shared_ptr<detail::column_source const> source, std::uint64_t size)
        : source_(std::move(source)), size_(size) {}

    /// The values `value_of(0)` to `value_of(size - 1)`.
    template <class ValueOf>
    static column computed(std::uint64_t size, ValueOf value_of) {
        column made;
        made.source_ = std::make_shared<detail::computed_column<ValueOf>>(std::move(value_of));
        made.size_ = size;
        return made;
    }

    /// Replaces each sample's number by its value. `what` names the column in errors.
    void gather(std::span<index> samples, std::string_view what) const {
        if (samples.empty()) return;
        require_entry(detail::highest_of(samples), what);
        source_->gather(samples, what);
    }

    /// Writes the values of the samples from `first` on.
    void fill(index first, std::span<index> out, std::string_view what) const {
        if (out.empty()) return;
        require_entry(first, what);
        require_entry(first + out.size() - 1, what);
        source_->fill(first, out, what);
    }

    std::uint64_t at(index sample, std::string_view what) const {
        gather({&sample, 1}, what);
        return sample;
    }

    /// What to keep of this column: a copy if it refers to a named container, and itself otherwise.
    column kept() const { return copied(false); }

    /// Like `kept`, but a span is copied too, and what is copied is checked.
    column owned(std::string_view what) const {
        column copy = copied(true);
        if (copy.source_ != source_)
            detail::for_each_block(size_, [&](index first, std::span<index> block) { fill(first, block, what); });
        return copy;
    }

    /// Null unless the tables that planners work out from these values are cached.
    std::shared_ptr<detail::table_store const> const& tables() const { return tables_; }
    void set_tables(std::shared_ptr<detail::table_store const> tables) { tables_ = std::move(tables); }

    /// Null unless these are the lengths of samples that have several sequences.
    std::shared_ptr<detail::span_source const> const& sequences() const { return sequences_; }
    void set_sequences(std::shared_ptr<detail::span_source const> sequences) { sequences_ = std::move(sequences); }

    /// For what cannot take such samples.
    void refuse_sequences(std::string_view who, std::string_view remedy) const {
        if (sequences_) detail::fail<config_error>(who, ": the lengths come from sequence_lengths; ", remedy);
    }

    bool shares_values_with(column const& other) const { return source_ == other.source_; }

private:
    column copied(bool spans_too) const {
        column copy = *this;
        if (auto values = source_ ? source_->copy_if_borrowed(spans_too) : nullptr) copy.source_ = std::move(values);
        return copy;
    }

    void require_entry(index sample, std::string_view what) const {
        if (sample >= size_)
            detail::fail<data_error>("sample ", +sample, " has no entry in ", what, ", which has ", size_,
                                     "; give one for every sample");
    }

    std::shared_ptr<detail::column_source const> source_;
    std::shared_ptr<detail::table_store const> tables_;
    std::shared_ptr<detail::span_source const> sequences_;
    std::uint64_t size_ = 0;
};

} // namespace dataparallel
