#pragma once

// What collation writes, and where.

#include <dataparallel/collate/batch_allocator.hpp>
#include <dataparallel/collate/batch_column.hpp>
#include <dataparallel/collate/preset.hpp>
#include <dataparallel/core/error.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {

template <class T>
concept tensor_integer = std::signed_integral<T> && (sizeof(T) == 4 || sizeof(T) == 8);

} // namespace detail

/// The dimensions and counts of a collated batch. A context-parallel slice differs from its batch only in `width`.
struct token_shape {
    std::uint64_t rows = 0;           ///< 1 if packed.
    std::uint64_t width = 0;          ///< Slots in a row.
    std::uint64_t sequences = 0;      ///< An end of document starts another; padding does not.
    std::uint64_t longest = 0;        ///< The largest difference between neighbours in `offsets`.
    std::uint64_t longest_padded = 0; ///< The same in `padded_offsets`.
    std::uint64_t tokens = 0;         ///< Slots that are not padding.
    std::uint64_t targets = 0;        ///< Labels that are not ignored.
    bool is_filler = false;

    std::uint64_t slots() const { return rows * width; }

    void serialize(auto& archive) {
        archive(rows, width, sequences, longest, longest_padded, tokens, targets, is_filler);
    }
    friend bool operator==(token_shape const&, token_shape const&) = default;
};

/// A choice among the arrays of `token_buffers`. `tokens` is always written.
struct token_arrays {
    bool labels = false;
    bool positions = false;
    bool segments = false;
    bool mask = false;
    bool offsets = false;
    bool padded_offsets = false;

    static constexpr token_arrays all() { return {true, true, true, true, true, true}; }

    void serialize(auto& archive) { archive(labels, positions, segments, mask, offsets, padded_offsets); }
    friend bool operator==(token_arrays const&, token_arrays const&) = default;
};

/// The caller's memory for a batch. Any but `tokens` may be left empty, and is then not written. They may be larger
/// than needed, and must not overlap each other or the input. The first five hold a value for each slot, row by row.
template <detail::tensor_integer Int = std::int64_t>
struct token_buffers {
    std::span<Int> tokens{};
    std::span<Int> labels{};                  ///< The next token of the same sequence, or `ignore_label`.
    std::span<Int> positions{};               ///< From 0 in each sequence; 0 in padding.
    std::span<Int> segments{};                ///< The sequence's number in its row, from 1; 0 in padding.
    std::span<std::uint8_t> mask{};           ///< 1 for a token and 0 for padding.
    std::span<std::int32_t> offsets{};        ///< Cumulative real lengths, from 0: FlashAttention's `cu_seqlens`.
    std::span<std::int32_t> padded_offsets{}; ///< The slot at which each sequence starts, and then the end.
};

/// The parts of the buffers that were written.
template <detail::tensor_integer Int = std::int64_t>
struct token_view : token_buffers<Int> {
    token_shape shape{};
};

/// Owns the buffers of `token_buffers`, each exactly as long as its content. Use one for batch after batch: it
/// allocates only when it grows, and with a `batch_allocator` zeroes nothing even then. It can be sent between ranks.
template <detail::tensor_integer Int = std::int64_t, class Allocator = std::allocator<Int>>
struct token_batch {
    template <class T>
    using array = std::vector<T, typename std::allocator_traits<Allocator>::template rebind_alloc<T>>;

    token_batch() = default;
    explicit token_batch(Allocator const& memory)
        : tokens(memory),
          labels(memory),
          positions(memory),
          segments(memory),
          mask(memory),
          offsets(memory),
          padded_offsets(memory),
          sample_offsets(memory),
          column_bytes(memory) {}

    array<Int> tokens;
    array<Int> labels;
    array<Int> positions;
    array<Int> segments;
    array<std::uint8_t> mask;
    array<std::int32_t> offsets;
    array<std::int32_t> padded_offsets;
    token_shape shape;
    /// Sample k has the sequences from `sample_offsets[k]` up to `sample_offsets[k + 1]`. It is empty unless the plan
    /// was made with `sequence_lengths`.
    array<std::int32_t> sample_offsets;
    /// What further columns there are. `column` gives their values.
    std::vector<batch_column> columns;
    array<std::uint8_t> column_bytes; ///< For the library's own use.
    detail::preset_facts preset;      ///< For the library's own use.

    /// The values of a further column. Throws `config_error` if none has that name and type.
    template <array_element T>
    std::span<T const> column(std::string_view name) const {
        auto const bytes = detail::bytes_of_column(*this, detail::find_column(columns, name, element_type_of<T>));
        return {reinterpret_cast<T const*>(bytes.data()), bytes.size() / sizeof(T)};
    }

    void serialize(auto& archive) {
        archive(tokens, labels, positions, segments, mask, offsets, padded_offsets, shape, sample_offsets, columns,
                column_bytes, preset);
    }
    friend bool operator==(token_batch const&, token_batch const&) = default;
};

namespace detail {

/// A `token_batch`, rather than the caller's buffers.
template <class T>
concept owning_batch = requires(T& batch) { batch.column_bytes; };

/// Calls `use(name, array...)` for each kind of array that has a value for each slot.
template <class Use, class... Batches>
void for_slot_arrays(Use const& use, Batches&... batches) {
    use("tokens", batches.tokens...);
    use("labels", batches.labels...);
    use("positions", batches.positions...);
    use("segments", batches.segments...);
    use("mask", batches.mask...);
}

template <class Use, class... Batches>
void for_offset_arrays(Use const& use, Batches&... batches) {
    use("offsets", batches.offsets...);
    use("padded_offsets", batches.padded_offsets...);
}

/// The same for every array that can be left out.
template <class Use, class... Batches>
void for_optional_arrays(Use const& use, Batches&... batches) {
    use("labels", batches.labels...);
    use("positions", batches.positions...);
    use("segments", batches.segments...);
    use("mask", batches.mask...);
    for_offset_arrays(use, batches...);
}

/// The arrays that a batch or a view holds.
template <class Batch>
token_arrays arrays_in(Batch const& batch) {
    token_arrays held;
    for_optional_arrays([](std::string_view, bool& is_held, auto const& array) { is_held = !array.empty(); }, held,
                        batch);
    return held;
}

/// The entries of a batch's offsets. Padding and `fixed_sequences` may add some to those of its sequences.
template <class Batch>
std::size_t offset_entries(Batch const& batch) {
    return std::max(
        {static_cast<std::size_t>(batch.shape.sequences) + 1, batch.offsets.size(), batch.padded_offsets.size()});
}

/// Cuts a buffer that is wanted to `size`.
template <class T>
void trim_buffer(std::span<T>& buffer, std::size_t size, std::string_view who, std::string_view name) {
    if (buffer.empty() && name != "tokens") return;
    if (buffer.size() < size)
        fail<config_error>(who, ": the buffer `", name, "` has room for ", buffer.size(), " values but the batch has ",
                           size, "; make it larger");
    buffer = buffer.first(size);
}

/// The `wanted` buffers, of exactly `slots`. Those for offsets are checked when they are written.
template <class Int>
token_buffers<Int> room_in(token_buffers<Int> buffers, token_arrays wanted, std::size_t slots,
                           std::size_t /*sequences*/, std::string_view who) {
    for_optional_arrays(
        [](std::string_view, bool is_wanted, auto& buffer) { buffer = buffer.first(is_wanted ? buffer.size() : 0); },
        wanted, buffers);
    for_slot_arrays([&](std::string_view name, auto& buffer) { trim_buffer(buffer, slots, who, name); }, buffers);
    return buffers;
}

template <class Int, class Allocator>
token_buffers<Int> room_in(token_batch<Int, Allocator>& batch, token_arrays wanted, std::size_t slots,
                           std::size_t sequences, std::string_view /*who*/) {
    auto const sized = [](auto& array, bool is_wanted, std::size_t size) {
        if (size > array.capacity()) array.clear(); // Old values need no copying.
        array.resize(is_wanted ? size : 0);
        return std::span(array);
    };
    batch.shape = {};
    batch.preset = {};
    batch.sample_offsets.clear();
    batch.columns.clear();
    batch.column_bytes.clear();
    return {sized(batch.tokens, true, slots),
            sized(batch.labels, wanted.labels, slots),
            sized(batch.positions, wanted.positions, slots),
            sized(batch.segments, wanted.segments, slots),
            sized(batch.mask, wanted.mask, slots),
            sized(batch.offsets, wanted.offsets, sequences + 1),
            sized(batch.padded_offsets, wanted.padded_offsets, sequences + 1)};
}

/// Makes the offsets in `room` hold `entries`, if the destination can grow. Documents are found only as they are
/// written.
template <class Int>
void grow_offsets(token_buffers<Int> const& /*buffers*/, token_buffers<Int>& /*room*/, std::size_t /*entries*/) {}

template <class Int, class Allocator>
void grow_offsets(token_batch<Int, Allocator>& batch, token_buffers<Int>& room, std::size_t entries) {
    auto const grow = [&](std::string_view, auto& array, auto& part) {
        if (part.empty() || part.size() >= entries) return;
        array.resize(2 * entries);
        part = array;
    };
    for_offset_arrays(grow, batch, room);
}

/// Tells a destination what was written to it.
template <class Int>
void keep_in(token_buffers<Int> const& /*buffers*/, token_view<Int> const& /*written*/) {}

template <class Int, class Allocator>
void keep_in(token_batch<Int, Allocator>& batch, token_view<Int> const& written) {
    auto const shrink = [](std::string_view, auto& array, auto const& part) { array.resize(part.size()); };
    for_slot_arrays(shrink, batch, written);
    for_offset_arrays(shrink, batch, written);
    batch.shape = written.shape;
}

/// `token_buffers`, or a named `token_batch`.
template <class T>
concept token_destination = requires(T&& into) { room_in(std::forward<T>(into), token_arrays{}, 0, 0, ""); };

template <class T>
using destination_integer_t = typename decltype(std::remove_cvref_t<T>::tokens)::value_type;

} // namespace detail
} // namespace dataparallel
