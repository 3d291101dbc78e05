#pragma once

#include <dataparallel/format/detail/bytes.hpp>
#include <dataparallel/records/file_table.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline constexpr std::string_view megatron_magic{"MMIDIDX\0\0", 9};
inline constexpr std::uint64_t megatron_header_bytes = 34;
/// fairseq's index has the same magic and version, but no documents, and so no count of their bounds.
inline constexpr std::uint64_t fairseq_header_bytes = 26;

/// Megatron-LM's code for a type of token, or 0.
template <class T>
inline constexpr std::uint8_t megatron_code = std::same_as<T, std::uint8_t>    ? 1
                                              : std::same_as<T, std::int8_t>   ? 2
                                              : std::same_as<T, std::int16_t>  ? 3
                                              : std::same_as<T, std::int32_t>  ? 4
                                              : std::same_as<T, std::int64_t>  ? 5
                                              : std::same_as<T, std::uint16_t> ? 8
                                                                               : 0;

/// Calls `visit` with a value of the type that has `code`, if there is one. Only fairseq writes 9 and 10.
template <class Visit>
void with_megatron_type(std::uint8_t code, Visit&& visit) {
    [&]<class... T>(T... zero) {
        ((code == megatron_code<T> ? visit(zero) : void()), ...);
    }(std::uint8_t{}, std::int8_t{}, std::int16_t{}, std::int32_t{}, std::int64_t{}, std::uint16_t{});
    if (code == 9) visit(std::uint32_t{});
    if (code == 10) visit(std::uint64_t{});
}

template <class T>
T load_unaligned(std::byte const* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

/// The `.idx` files of a source, checked whole and kept in little more than 4 bytes a sequence.
class megatron_index {
public:
    struct shard {
        std::uint8_t code;
        std::uint64_t width;
        std::uint64_t first_token;
        std::uint64_t sequences;
    };

    /// The table's files are the `.bin` ones, in the order of `indexes`.
    megatron_index(file_table table, std::vector<file_info> const& indexes) : table_(std::move(table)) {
        std::vector<header> headers;
        std::uint64_t sequences = 0;
        for (auto const& file : indexes) sequences += headers.emplace_back(read_header(file)).sequences;
        lengths_.reserve(sequences);
        for (std::size_t k = 0; k < indexes.size(); ++k) add_shard(indexes[k], headers[k], table_.files()[k]);
        if (lengths_.size() % mark_step == 0) marks_.push_back(tokens_);
    }

    std::span<std::uint32_t const> lengths() const { return lengths_; }
    shard const& shard_of(std::size_t file) const { return shards_[file]; }
    std::uint64_t documents() const { return documents_; }

    /// Of all sequences before `sequence`, which may be `size()`.
    std::uint64_t tokens_before(index sequence) const {
        auto const rest = lengths().first(sequence).last(sequence % mark_step);
        return std::accumulate(rest.begin(), rest.end(), marks_[sequence / mark_step]);
    }

    record_run document(std::uint64_t number) const {
        if (number >= documents_)
            fail<data_error>("megatron_records: there is no document ", number, " among ", documents_);
        if (document_starts_.empty()) return {number, 1};
        return {document_starts_[number], document_starts_[number + 1] - document_starts_[number]};
    }

private:
    static constexpr std::uint64_t mark_step = 32;

    struct header {
        std::uint8_t code = 0;
        std::uint64_t width = 0;
        std::uint64_t sequences = 0;
        std::uint64_t bounds = 0; // The documents, and one.
        std::uint64_t bytes = megatron_header_bytes;
    };

    template <class... Parts>
    [[noreturn]] void refuse(file_info const& file, Parts const&... why) const {
        fail<data_error>("megatron_records: '", file.name, "' ", why...);
    }

    header read_header(file_info const& file) const {
        std::array<std::byte, megatron_header_bytes> head{};
        table_.read_bytes(file, 0, std::span(head).first(std::min<std::uint64_t>(file.size, head.size())));
        if (as_text(head).starts_with("TNTIDX"))
            refuse(file, "is an index of the 'lazy' or 'cached' kind; write it again with --dataset-impl mmap");
        if (file.size < fairseq_header_bytes)
            refuse(file, "has ", file.size, " bytes, too few for an index; copy it again");
        if (!as_text(head).starts_with(megatron_magic)) refuse(file, "does not start with MMIDIDX, as an index does");
        if (auto const version = load_unaligned<std::uint64_t>(&head[9]); version != 1)
            refuse(file, "has format version ", version, "; only version 1 is known");
        header found{load_unaligned<std::uint8_t>(&head[17]), 0, load_unaligned<std::uint64_t>(&head[18]),
                     load_unaligned<std::uint64_t>(&head[26])};
        with_megatron_type(found.code, [&](auto token) { found.width = sizeof token; });
        if (found.width == 0) refuse(file, "has the element type ", +found.code, ", which is not a type of integer");
        if (file.size == fairseq_header_bytes + uint128{found.sequences} * 12)
            return {found.code, found.width, found.sequences, 0, fairseq_header_bytes};
        // A multimodal index ends in one more byte for each sequence.
        uint128 const plain = head.size() + uint128{found.sequences} * 12 + uint128{found.bounds} * 8;
        if (file.size != plain && file.size != plain + found.sequences)
            refuse(file, "has ", file.size, " bytes, which does not fit its ", found.sequences, " sequences and ",
                   found.bounds, " document bounds; it is cut or damaged, so copy or write it again");
        return found;
    }

    template <class T, class Visit>
    void for_each_value(file_info const& file, std::uint64_t offset, std::uint64_t values, Visit visit) const {
        read_buffer<T> const buffer(std::min<std::uint64_t>(values, (8 << 20) / sizeof(T)));
        for (std::uint64_t k = 0; k < values;) {
            auto const chunk = buffer.all().first(std::min<std::uint64_t>(buffer.all().size(), values - k));
            table_.read_bytes(file, offset + k * sizeof(T), std::as_writable_bytes(chunk));
            for (T const value : chunk) visit(k++, value);
        }
    }

    void add_shard(file_info const& file, header const& head, file_info const& data) {
        auto const first = lengths_.size();
        auto const sequences = head.sequences;
        shards_.push_back({head.code, head.width, tokens_, sequences});
        for_each_value<std::int32_t>(file, head.bytes, sequences, [&](std::uint64_t k, std::int32_t length) {
            if (length < 0) refuse(file, "gives sequence ", k, " the length ", length, "; write it again");
            if (lengths_.size() % mark_step == 0) marks_.push_back(tokens_);
            tokens_ = checked_add(tokens_, lengths_.emplace_back(length), "the number of tokens");
        });

        std::uint64_t bytes = 0;
        auto const offsets_at = head.bytes + sequences * 4;
        for_each_value<std::int64_t>(file, offsets_at, sequences, [&](std::uint64_t k, std::int64_t offset) {
            if (std::cmp_not_equal(offset, bytes))
                refuse(file, "puts sequence ", k, " at byte ", offset, ", but those before it end at ", bytes,
                       "; write it again");
            bytes += lengths_[first + k] * head.width;
        });
        if (bytes != data.size)
            refuse(file, "describes ", bytes, " bytes, but '", data.name, "' has ", data.size,
                   "; that file is cut or belongs to another index");

        std::uint64_t last = 0;
        for_each_value<std::uint64_t>(file, offsets_at + sequences * 8, head.bounds, [&](auto k, std::uint64_t bound) {
            if (bound < last || bound > (k == 0 ? 0 : sequences))
                refuse(file, "starts document ", k, " at sequence ", bound, ", out of order; write it again");
            if (k != 0) end_document(first + bound);
            last = bound;
        });
        // Merges that dropped the documents leave only the first bound. Each sequence is then a document.
        if (head.bounds <= 1)
            while (last < sequences) end_document(first + ++last);
        if (last != sequences) refuse(file, "has ", sequences, " sequences, but its last document ends at ", last);
    }

    /// While each document is one sequence, which is usual, their starts are not stored.
    void end_document(std::uint64_t end) {
        ++documents_;
        if (document_starts_.empty()) {
            if (end == documents_) return;
            document_starts_.resize(documents_);
            std::iota(document_starts_.begin(), document_starts_.end(), std::uint64_t{0});
        }
        document_starts_.push_back(end);
    }

    file_table table_;
    std::vector<shard> shards_;
    std::vector<std::uint32_t> lengths_;
    std::vector<std::uint64_t> marks_; // The tokens before every `mark_step`th sequence.
    std::vector<std::uint64_t> document_starts_;
    std::uint64_t documents_ = 0;
    std::uint64_t tokens_ = 0;
};

} // namespace dataparallel::detail
