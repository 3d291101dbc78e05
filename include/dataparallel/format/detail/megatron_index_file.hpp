#pragma once

#include <dataparallel/format/detail/bytes.hpp>
#include <dataparallel/format/detail/file_format.hpp>
#include <dataparallel/records/file_table.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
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

/// The bytes of a token with this code, or 0.
inline std::uint64_t megatron_width(std::uint8_t code) {
    std::uint64_t width = 0;
    with_megatron_type(code, [&](auto token) { width = sizeof token; });
    return width;
}

/// Reads and checks one `.idx` file.
class megatron_index_file {
public:
    /// Reads the header.
    megatron_index_file(file_table table, file_info file)
        : table_(std::move(table)), file_(std::move(file)), head_(read_header()) {}

    std::uint8_t code() const { return head_.code; }
    std::uint64_t sequences() const { return head_.sequences; }

    /// Appends the lengths of the sequences, which must fill `data`.
    void read_lengths(file_info const& data, std::vector<std::uint32_t>& lengths) const {
        auto const first = lengths.size();
        for_each_value<std::int32_t>(head_.bytes, sequences(), [&](std::uint64_t k, std::int32_t length) {
            if (length < 0) refuse("gives sequence ", k, " the length ", length, "; write it again");
            lengths.push_back(static_cast<std::uint32_t>(length));
        });
        std::uint64_t bytes = 0;
        auto const offsets_at = head_.bytes + sequences() * 4;
        for_each_value<std::int64_t>(offsets_at, sequences(), [&](std::uint64_t k, std::int64_t offset) {
            if (std::cmp_not_equal(offset, bytes))
                refuse("puts sequence ", k, " at byte ", offset, ", but those before it end at ", bytes,
                       "; write it again");
            bytes += lengths[first + k] * head_.width;
        });
        require_size(file_, bytes, data);
    }

    static void require_size(file_info const& index_file, std::uint64_t bytes, file_info const& data) {
        if (bytes != data.size)
            fail<data_error>("megatron_records: '", index_file.name, "' describes ", bytes, " bytes, but '", data.name,
                             "' has ", data.size, "; that file is cut or belongs to another index");
    }

    /// The sequence at which each document ends. There are none if each document is one sequence, which is usual.
    std::vector<std::uint64_t> read_document_ends() const {
        std::vector<std::uint64_t> ends;
        std::uint64_t last = 0;
        for_each_value<std::uint64_t>(head_.bytes + sequences() * 12, head_.bounds, [&](auto k, std::uint64_t bound) {
            if (bound < last || bound > (k == 0 ? 0 : sequences()))
                refuse("starts document ", k, " at sequence ", bound, ", out of order; write it again");
            last = bound;
            if (ends.empty() && bound == k) return;
            while (ends.size() + 1 < k) ends.push_back(ends.size() + 1);
            ends.push_back(bound);
        });
        // Merges that dropped the documents leave only the first bound. Each sequence is then a document.
        if (head_.bounds > 1 && last != sequences())
            refuse("has ", sequences(), " sequences, but its last document ends at ", last);
        return ends;
    }

private:
    struct header {
        std::uint8_t code = 0;
        std::uint64_t width = 0;
        std::uint64_t sequences = 0;
        std::uint64_t bounds = 0; // The documents, and one.
        std::uint64_t bytes = megatron_header_bytes;
    };

    template <class... Parts>
    [[noreturn]] void refuse(Parts const&... why) const {
        fail<data_error>("megatron_records: '", file_.name, "' ", why...);
    }

    header read_header() const {
        std::array<std::byte, megatron_header_bytes> head{};
        table_.read_bytes(file_, 0, std::span(head).first(std::min<std::uint64_t>(file_.size, head.size())));
        if (as_text(head).starts_with("TNTIDX"))
            refuse("is an index of the 'lazy' or 'cached' kind; write it again with --dataset-impl mmap");
        if (file_.size < fairseq_header_bytes)
            refuse("has ", file_.size, " bytes, too few for an index; copy it again");
        if (!as_text(head).starts_with(megatron_magic)) {
            read_buffer<std::byte> const start(std::min<std::uint64_t>(file_.size, format_check_bytes));
            table_.read_bytes(file_, 0, start.all());
            refuse("does not start with MMIDIDX, as an index does; it ", why_not("one", as_text(start.all())));
        }
        if (auto const version = load_unaligned<std::uint64_t>(&head[9]); version != 1)
            refuse("has format version ", version, "; only version 1 is known");
        header found{load_unaligned<std::uint8_t>(&head[17]), 0, load_unaligned<std::uint64_t>(&head[18]),
                     load_unaligned<std::uint64_t>(&head[26])};
        found.width = megatron_width(found.code);
        if (found.width == 0) refuse("has the element type ", +found.code, ", which is not a type of integer");
        if (file_.size == fairseq_header_bytes + uint128{found.sequences} * 12)
            return {found.code, found.width, found.sequences, 0, fairseq_header_bytes};
        // A multimodal index ends in one more byte for each sequence.
        uint128 const plain = head.size() + uint128{found.sequences} * 12 + uint128{found.bounds} * 8;
        if (file_.size != plain && file_.size != plain + found.sequences)
            refuse("has ", file_.size, " bytes, which does not fit its ", found.sequences, " sequences and ",
                   found.bounds, " document bounds; it is cut or damaged, so copy or write it again");
        return found;
    }

    template <class T, class Visit>
    void for_each_value(std::uint64_t offset, std::uint64_t values, Visit visit) const {
        read_buffer<T> const buffer(std::min<std::uint64_t>(values, (8 << 20) / sizeof(T)));
        for (std::uint64_t k = 0; k < values;) {
            auto const chunk = buffer.all().first(std::min<std::uint64_t>(buffer.all().size(), values - k));
            table_.read_bytes(file_, offset + k * sizeof(T), std::as_writable_bytes(chunk));
            for (T const value : chunk) visit(k++, value);
        }
    }

    file_table table_;
    file_info file_;
    header head_;
};

} // namespace dataparallel::detail
