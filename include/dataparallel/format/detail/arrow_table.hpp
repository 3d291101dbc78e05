#pragma once

// The scan and the block of `table_records`, for all its formats.

#include <dataparallel/core/spans_from.hpp>
#include <dataparallel/format/detail/arrow_batches.hpp>
#include <dataparallel/format/detail/file_format.hpp>
#include <dataparallel/format/detail/parquet_scan.hpp>
#include <dataparallel/format/table_row.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// `chosen` are places in `options.columns`.
inline std::vector<decoded_column> decode_table_unit(table_input& input, table_index const& known, std::uint64_t number,
                                                     std::span<std::size_t const> chosen,
                                                     table_records_options const& options) {
    indexed_unit const unit = known.unit(number);
    std::vector<decoded_column> columns;
    columns.reserve(chosen.size());
    if (known.header().format == table_format::parquet) {
        for (std::size_t const k : chosen)
            columns.push_back(read_parquet_slice(input, known.header(), options.columns[k], known.column(k),
                                                 known.slice(number, k), unit.rows));
        return columns;
    }
    std::vector<indexed_column> fields;
    for (std::size_t const k : chosen) fields.push_back(known.column(k));
    auto const batch = read_arrow_unit(input, known, unit, fields);
    input.memory().keep(batch);
    for (std::size_t const k : chosen) columns.push_back(column_of_batch(*batch, options.columns[k], input.memory()));
    return columns;
}

inline table_scan scan_table_columns(file_table const& table, std::size_t file, table_records_options const& options) {
    arrow_memory memory(options.max_unit_bytes);
    table_input input(table, file, memory);
    std::string head(std::min<std::uint64_t>(input.size(), format_check_bytes), '\0');
    input.read(0, std::as_writable_bytes(std::span(head)));
    return input.decode([&] {
        if (head.starts_with("PARE")) throw table_fault("it is an encrypted Parquet file; decrypt it");
        if (head.starts_with("PAR1")) return parquet_scan(input, options).run();
        file_kind const kind = recognise_format(head).kind;
        if (kind == file_kind::arrow_file) return arrow_scan(input, table_format::arrow_file, options).run();
        if (kind == file_kind::arrow_stream) return arrow_scan(input, table_format::arrow_stream, options).run();
        fail<data_error>("table_records: '", table.files()[file].name, "' ", why_not("a Parquet or Arrow file", head),
                         ". To pass over it, give list_files a suffix");
    });
}

/// The lengths of the first chosen column that holds lists of integers, if there is one.
inline std::vector<std::uint32_t> const* token_counts_in(table_scan const& found) {
    for (std::size_t k = 0; k < found.columns.size(); ++k)
        if (column_type const& type = found.columns[k].type; type.is_list != 0 && type.kind == item_kind::integers)
            return &found.lengths[k];
    return nullptr;
}

/// Adds the spans of the option `labels` or `loss_mask`.
inline void scan_trained_spans(file_table const& table, std::size_t file, table_records_options options,
                               table_scan& found) {
    bool const is_mask = options.labels.empty();
    options.columns = {is_mask ? options.loss_mask : options.labels};
    scan_result const scan = scan_table_columns(table, file, options).result();
    table_index const known(scan, 1);
    if (auto const type = known.column(0).type;
        scan.records != 0 && (type.kind == item_kind::strings || (type.is_list == 0 && !type.is_unknown())))
        fail<table_fault>("the column '", options.columns[0], "' holds ", type.description(),
                          "; labels and a loss mask have a number for each token");
    auto const* const tokens = token_counts_in(found);
    found.span_starts = {0};
    auto const add_row = [&](auto values) {
        std::size_t const row = found.span_starts.size() - 1;
        if (tokens != nullptr && tokens->at(row) != 0 && tokens->at(row) != values.size())
            fail<table_fault>("row ", row, " has ", tokens->at(row), " tokens, but a null or ", values.size(),
                              " items in '", options.columns[0],
                              "'; give one for each token, and put the tokens first in columns");
        auto const is_trained = [&](auto value) { return static_cast<double>(value) != (is_mask ? 0 : -100); };
        for (token_span const span : spans_where(values, is_trained))
            found.spans.push_back(span.first | span.size << 32);
        found.span_starts.push_back(found.spans.size());
    };
    for (std::uint64_t unit = 0; unit < known.header().units; ++unit) {
        arrow_memory memory(options.max_unit_bytes);
        table_input input(table, file, memory);
        auto const columns =
            input.decode([&] { return decode_table_unit(input, known, unit, std::array{std::size_t{0}}, options); });
        decoded_column const& column = columns.front();
        with_element_type(column.type.element(), [&]<class Stored>(Stored) {
            for (std::size_t row = 0; row < column.cells.size(); ++row)
                add_row(column.cells[row].has_null ? std::span<Stored const>() : column.items_of<Stored>(row));
        });
    }
}

inline scan_result scan_table(file_table const& table, std::size_t file, table_records_options const& options) try {
    table_scan found = scan_table_columns(table, file, options);
    if (!options.labels.empty() || !options.loss_mask.empty()) scan_trained_spans(table, file, options, found);
    return found.result();
} catch (table_fault const& fault) {
    fail<data_error>("table_records: '", table.files()[file].name, "': ", fault.what());
}

/// Rows of a table. It holds the whole of each unit that they touch.
class table_block : public file_block {
public:
    table_block(indexed_files const& table, record_run run) : file_block(table, run) {}

    table_row operator[](std::size_t k) const {
        require_good(k);
        std::size_t const part = segment_of(places_, k);
        return {*units_[part], k - places_[part] + (part == 0 ? skipped_ : 0)};
    }

    /// Decodes a file's unit `number`, which starts at the row `first`, for the next piece of the block.
    void add(indexed_files const& table, file_piece const& piece, std::uint64_t number, std::uint64_t first,
             std::span<std::size_t const> chosen, table_records_options const& options) {
        if (units_.empty()) skipped_ = piece.first - first;
        places_.push_back(piece.place);
        decoded_unit& unit = *units_.emplace_back(std::make_unique<decoded_unit>());
        unit.first = {table.files()[piece.file].name, first};
        auto const memory = std::make_shared<arrow_memory>(options.max_unit_bytes);
        table_input input(table, *this, piece, *memory);
        table_index const known(table, piece.file, options.columns.size());
        try {
            unit.columns = input.decode([&] { return decode_table_unit(input, known, number, chosen, options); });
            unit.memory = memory;
        } catch (table_fault const& fault) {
            return reject(piece, fault.what());
        }
        for (decoded_column const& column : unit.columns)
            for (std::uint64_t k = 0, row = piece.first - first; k < piece.size; ++k, ++row) {
                if (column.cells[row].has_null)
                    reject(piece.place + k, message("it has a null in the column '", column.name, "'"));
                else if (std::uint64_t const bytes = column.bytes_of(row); bytes > options.max_record_bytes)
                    reject(piece.place + k, over_limit(bytes, options.max_record_bytes));
            }
    }

private:
    std::vector<std::unique_ptr<decoded_unit>> units_;
    std::vector<std::uint64_t> places_; // Where each unit's rows start in the block.
    std::uint64_t skipped_ = 0;         // The first unit's rows before the run.
};

} // namespace dataparallel::detail
