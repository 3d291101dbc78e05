#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/element_type.hpp>
#include <dataparallel/core/error.hpp>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel {

/// What a further column of a batch has a value for.
enum class column_kind : std::uint8_t {
    token,    ///< Each slot, in line with `tokens`.
    label,    ///< Each slot, in line with `labels`.
    sequence, ///< Each sequence.
    sample    ///< Each sample.
};

/// Describes a further column of a `token_batch`.
struct batch_column {
    std::string name{};
    column_kind kind = column_kind::token;
    element_type type = element_type::float32;
    std::uint64_t size = 0;       ///< In values.
    std::uint64_t first_byte = 0; ///< For the library's own use: its place in the batch's `column_bytes`.

    /// For the library's own use: whether it has the shape of `tokens`, and is sliced as they are.
    bool is_per_slot() const { return kind == column_kind::token || kind == column_kind::label; }

    void serialize(auto& archive) { archive(name, kind, type, size, first_byte); }
    friend bool operator==(batch_column const&, batch_column const&) = default;
};

namespace detail {

/// Each column starts on a cache line, if the memory does.
inline std::uint64_t padded_bytes(batch_column const& column) {
    return round_up(column.size * element_bytes(column.type), 64);
}

/// Gives the batch's `columns` their places in its `column_bytes`. Only the gaps between them are written.
template <class Batch>
void make_room_for_columns(Batch& batch) {
    std::uint64_t end = 0;
    for (batch_column& column : batch.columns) {
        column.first_byte = end;
        end += padded_bytes(column);
    }
    batch.column_bytes.resize(end);
    for (batch_column const& column : batch.columns)
        for (std::uint64_t at = column.size * element_bytes(column.type); at < padded_bytes(column); ++at)
            batch.column_bytes[column.first_byte + at] = 0;
}

/// The bytes of one of a batch's columns.
template <class Batch>
auto bytes_of_column(Batch& batch, batch_column const& column) {
    std::span const all(batch.column_bytes);
    std::uint64_t const each = element_bytes(column.type);
    if (column.first_byte > all.size() || column.size > (all.size() - column.first_byte) / each)
        fail<config_error>("token_batch: the column '", column.name, "' does not lie within the ", all.size(),
                           " `column_bytes`; leave both as collate wrote them");
    return all.subspan(column.first_byte, column.size * each);
}

inline batch_column const& find_column(std::vector<batch_column> const& columns, std::string_view name,
                                       element_type type) {
    for (batch_column const& column : columns) {
        if (column.name != name) continue;
        if (column.type != type)
            fail<config_error>("token_batch: the column '", name, "' holds ", element_name(column.type), ", not ",
                               element_name(type), "; ask for that type, or convert the values when they are collated");
        return column;
    }
    std::string names;
    for (batch_column const& column : columns) names += message(names.empty() ? "'" : ", '", column.name, '\'');
    fail<config_error>("token_batch: there is no column '", name, "'; the batch has ", names.empty() ? "none" : names,
                       ". Name it in the collation, with per_token, per_label, per_sequence or per_sample");
}

} // namespace detail
} // namespace dataparallel
