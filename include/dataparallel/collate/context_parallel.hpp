#pragma once

// Slices for context parallelism. Collate first: labels are shifted in the whole sequence, and then sliced.

#include <dataparallel/collate/token_batch.hpp>
#include <dataparallel/core/data_shard.hpp>
#include <dataparallel/mesh/options.hpp>

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <ranges>
#include <span>
#include <string_view>

namespace dataparallel {

namespace detail {
class cp_cut;
} // namespace detail

/// The stretches of an array that are each cut among the ranks: rows of one width, or the sequences between padded
/// offsets, which it borrows.
class cp_bounds {
public:
    template <std::convertible_to<count> Width>
    cp_bounds(Width width) : width_(count(width)) {}

    template <std::convertible_to<std::span<std::int32_t const>> Offsets>
    cp_bounds(Offsets const& padded_offsets) : offsets_(padded_offsets), by_offsets_(true) {}

private:
    friend class detail::cp_cut;

    /// Calls `use(first, size)` for each stretch of an array of `slots`.
    template <class Use>
    void for_each(std::uint64_t slots, std::string_view who, Use const& use) const {
        if (!by_offsets_) {
            if (width_ == 0 ? slots != 0 : slots % width_ != 0)
                detail::fail<config_error>(who, ": ", slots, " slots are not whole rows of ", width_,
                                           "; pass just the slots of the batch");
            for (std::uint64_t first = 0; first < slots; first += width_) use(first, width_);
            return;
        }
        if (offsets_.empty() || offsets_.front() != 0 || !std::ranges::is_sorted(offsets_) ||
            count(offsets_.back()) != slots)
            detail::fail<config_error>(who, ": the ", offsets_.size(), " offsets do not rise from 0 to the ", slots,
                                       " slots; pass the `padded_offsets` that collate wrote");
        for (std::size_t k = 1; k < offsets_.size(); ++k)
            use(count(offsets_[k - 1]), count(offsets_[k] - offsets_[k - 1]));
    }

    std::uint64_t width_ = 0;
    std::span<std::int32_t const> offsets_;
    bool by_offsets_ = false;
};

namespace detail {

/// One rank's part of an array of `slots`. Making it checks all that can be wrong.
class cp_cut {
public:
    cp_cut(std::uint64_t slots, cp_bounds bounds, cp_shard cp, cp_split split, std::string_view who)
        : slots_(slots), bounds_(bounds), cp_(cp), parts_(cp_parts(cp.ranks, split)), who_(who) {
        check_shard({cp.rank, cp.ranks}, who);
        bounds.for_each(slots, who, [&](std::uint64_t first, std::uint64_t size) {
            if (parts_ < cp.ranks.value() || size % parts_ != 0)
                fail<config_error>(who, ": the ", bounds.by_offsets_ ? "sequence" : "row", " at slot ", first, " has ",
                                   size, " slots, which do not split into ", parts_,
                                   " equal parts; plan or collate with mesh.multiple_of()",
                                   bounds.by_offsets_ ? ", and use cp_scope::row with an end_of_document" : "");
        });
    }

    std::uint64_t size() const { return slots_ / cp_.ranks; }

    /// Calls `use(in_whole, in_slice, size)` for each of the rank's parts.
    template <class Use>
    void for_each(Use const& use) const {
        std::uint64_t done = 0;
        bounds_.for_each(slots_, who_, [&](std::uint64_t first, std::uint64_t size) {
            std::uint64_t const part = size / parts_;
            use(first + cp_.rank * part, done, part);
            done += part;
            if (parts_ == cp_.ranks.value()) return;
            use(first + (parts_ - 1 - cp_.rank) * part, done, part);
            done += part;
        });
    }

    template <class T>
    void take(T const* whole, T* slice) const {
        for_each(
            [&](auto in_whole, auto in_slice, auto size) { std::copy_n(whole + in_whole, size, slice + in_slice); });
    }

private:
    std::uint64_t slots_;
    cp_bounds bounds_;
    cp_shard cp_;
    std::uint64_t parts_;
    std::string_view who_;
};

/// Whether each row is one sequence, its padding included, so that both scopes give the same slices.
template <class Whole>
bool rows_are_sequences(Whole const& whole) {
    token_shape const& shape = whole.shape;
    return shape.sequences == shape.rows &&
           (whole.padded_offsets.size() <= shape.rows || count(whole.padded_offsets[shape.rows]) == shape.slots());
}

/// Of a `token_batch` or a `token_view`, whose offsets it borrows.
template <class Whole>
cp_cut cut_of(Whole const& whole, cp_shard cp, cp_options const& options) {
    bool const by_sequence = options.scope == cp_scope::sequence && cp.ranks > 1 && whole.shape.sequences != 0;
    if constexpr (owning_batch<Whole>)
        if (whole.preset.is_thd() && options.scope == cp_scope::row && cp.ranks > 1 && whole.shape.sequences != 0 &&
            !rows_are_sequences(whole))
            fail<config_error>("cp_slice: the scope is row, but this preset's attention takes each sequence as sliced "
                               "for itself; use cp_scope::sequence, and no end_of_document");
    if (by_sequence && whole.padded_offsets.empty())
        fail<config_error>("cp_slice: the batch has ", whole.shape.sequences,
                           " sequences but no `padded_offsets`; collate them too, or use cp_scope::row");
    return {whole.shape.slots(), by_sequence ? cp_bounds(whole.padded_offsets) : cp_bounds(whole.shape.width), cp,
            options.split, "cp_slice"};
}

/// Columns with a value for each slot are sliced, and the others are copied.
template <class Whole, class Slice>
void slice_columns(Whole const& whole, Slice& slice, cp_cut const& cut) {
    slice.sample_offsets.assign(whole.sample_offsets.begin(), whole.sample_offsets.end());
    slice.preset = whole.preset;
    slice.columns = whole.columns;
    for (batch_column& column : slice.columns) {
        if (!column.is_per_slot()) continue;
        if (column.size != whole.shape.slots())
            fail<config_error>("cp_slice: the column '", column.name, "' has ", column.size,
                               " values but the shape has ", whole.shape.slots(),
                               " slots; pass the batch as collate wrote it");
        column.size = cut.size();
    }
    make_room_for_columns(slice);
    for (std::size_t k = 0; k < whole.columns.size(); ++k) {
        auto const from = bytes_of_column(whole, whole.columns[k]);
        auto const to = bytes_of_column(slice, slice.columns[k]);
        std::size_t const each = element_bytes(whole.columns[k].type);
        auto const copy = [&](std::uint64_t in_whole, std::uint64_t in_slice, std::uint64_t size) {
            std::copy_n(from.data() + in_whole * each, size * each, to.data() + in_slice * each);
        };
        if (whole.columns[k].is_per_slot())
            cut.for_each(copy);
        else
            copy(0, 0, whole.columns[k].size);
    }
}

template <class From, class To>
concept copies_to =
    std::ranges::contiguous_range<From> && std::ranges::contiguous_range<To> && std::ranges::borrowed_range<To> &&
    std::same_as<std::ranges::range_value_t<From>&, std::ranges::range_reference_t<To>>;

} // namespace detail

/// Copies the slots of rank `cp` from `whole` to the start of `out`, which must not overlap it, and returns them.
template <class Whole, class Out>
    requires detail::copies_to<Whole const&, Out>
auto cp_slice(Whole const& whole, cp_bounds bounds, Out&& out, cp_shard cp, cp_split split = cp_split::zigzag) {
    detail::cp_cut const cut(std::ranges::size(whole), bounds, cp, split, "cp_slice");
    if (std::ranges::size(out) < cut.size())
        detail::fail<config_error>("cp_slice: the result has room for ", std::ranges::size(out),
                                   " values but the slice has ", cut.size(), "; make it larger");
    cut.take(std::ranges::data(whole), std::ranges::data(out));
    return std::span(std::ranges::data(out), cut.size());
}

/// The inverse: puts the slice of rank `cp` back in its slots of `whole`. After all ranks', `whole` is complete.
template <class Slice, class Whole>
    requires detail::copies_to<Slice const&, Whole>
void cp_unslice(Slice const& slice, cp_bounds bounds, Whole&& whole, cp_shard cp, cp_split split = cp_split::zigzag) {
    detail::cp_cut const cut(std::ranges::size(whole), bounds, cp, split, "cp_unslice");
    if (std::ranges::size(slice) != cut.size())
        detail::fail<config_error>("cp_unslice: the slice has ", std::ranges::size(slice), " values but each of ",
                                   cp.ranks, " ranks has ", cut.size(), "; size the whole to their sum");
    cut.for_each([&](auto in_whole, auto in_slice, auto size) {
        std::copy_n(std::ranges::data(slice) + in_slice, size, std::ranges::data(whole) + in_whole);
    });
}

/// Slices each array of a `token_batch` or a `token_view` into other `token_buffers` or another `token_batch`, and
/// returns a `token_view` of that. The offsets and counts stay those of the whole, as attention kernels take them.
/// Further columns and `sample_offsets` go along from one `token_batch` to another.
template <class Whole, detail::token_destination Into>
    requires std::same_as<decltype(Whole::shape), token_shape>
auto cp_slice(Whole const& whole, Into&& into, cp_shard cp, cp_options const& options = {}) {
    constexpr std::string_view who = "cp_slice";
    std::uint64_t const slots = whole.shape.slots();
    if (slots != 0 && whole.tokens.data() == into.tokens.data())
        detail::fail<config_error>("cp_slice: the batch and its slice are the same memory; slice into other buffers");
    detail::cp_cut const cut = detail::cut_of(whole, cp, options);

    token_view<detail::destination_integer_t<Into>> slice{
        detail::room_in(into, detail::arrays_in(whole), cut.size(), detail::offset_entries(whole) - 1, who),
        whole.shape};
    slice.shape.width /= cp.ranks;
    auto const slice_array = [&](std::string_view name, auto const& from, auto& to) {
        if (from.empty() || to.empty())
            to = {};
        else if (from.size() == slots)
            cut.take(from.data(), to.data());
        else
            detail::fail<config_error>("cp_slice: `", name, "` has ", from.size(), " values but the shape has ", slots,
                                       " slots; pass the batch as collate wrote it");
    };
    auto const copy_array = [&](std::string_view name, auto const& from, auto& to) {
        detail::trim_buffer(to, from.size(), who, name);
        std::copy_n(from.data(), to.size(), to.data());
    };
    detail::for_slot_arrays(slice_array, whole, slice);
    detail::for_offset_arrays(copy_array, whole, slice);
    if constexpr (detail::owning_batch<Whole> && detail::owning_batch<Into>) detail::slice_columns(whole, into, cut);
    detail::keep_in(into, slice);
    return slice;
}

} // namespace dataparallel
