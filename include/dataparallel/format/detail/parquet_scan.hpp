#pragma once

// Finds the units of a Parquet file: a small row group is one, and a large one is cut, at pages where it can be.
// Of a small group only the list columns are read, for their lengths.

#include <dataparallel/format/detail/arrow_schema.hpp>
#include <dataparallel/format/detail/parquet_column.hpp>

#include <parquet/arrow/schema.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace dataparallel::detail {

class parquet_scan {
public:
    parquet_scan(table_input& input, table_records_options const& options)
        : input_(&input),
          options_(&options),
          unit_bytes_(std::min(options.unit_bytes.value(), ceil_div(options.max_unit_bytes.value(), 32))),
          found_(table_format::parquet, options.columns.size()) {}

    table_scan run() {
        auto const file = std::make_shared<arrow_file_range>(*input_, byte_range{0, input_->size()});
        auto const footer =
            parquet::ParquetFileReader::Open(file, parquet::ReaderProperties(&input_->memory()))->metadata();
        found_.header.always_compressed =
            footer->writer_version().VersionLt(parquet::ApplicationVersion::PARQUET_CPP_10353_FIXED_VERSION()) ? 1 : 0;
        for (int k = 0; k < footer->num_row_groups(); ++k) {
            auto const group = footer->RowGroup(k);
            if (group->num_rows() == 0) continue;
            if (leaves_.empty()) find_columns(*footer->schema());
            scan_group(*group);
        }
        return std::move(found_);
    }

private:
    /// One column of the row group that is being scanned.
    struct chunk {
        indexed_slice whole;
        indexed_slice slice; ///< Of the unit that is growing.
        std::unique_ptr<parquet_column> reader;
        std::uint64_t last_row_levels = 0;
    };

    void find_columns(parquet::SchemaDescriptor const& schema) {
        parquet::arrow::SchemaManifest manifest;
        require_ok(parquet::arrow::SchemaManifest::Make(&schema, nullptr, parquet::ArrowReaderProperties(), &manifest));
        arrow::FieldVector fields;
        for (auto const& field : manifest.schema_fields) fields.push_back(field.field);
        for (std::size_t k = 0; k < found_.columns.size(); ++k) {
            column_path const path = find_column(fields, options_->columns[k]);
            parquet::arrow::SchemaField const* leaf = nullptr;
            for (int const step : path.steps)
                leaf = &(leaf != nullptr ? leaf->children : manifest.schema_fields).at(static_cast<std::size_t>(step));
            leaves_.push_back(leaf->column_index);
            found_.columns[k] = column_of(*schema.Column(leaf->column_index), path.type);
            found_.columns[k].item_level = static_cast<std::uint64_t>(leaf->level_info.repeated_ancestor_def_level);
        }
    }

    static indexed_column column_of(parquet::ColumnDescriptor const& stored, column_type type) {
        auto const physical = stored.physical_type();
        // Parquet keeps narrow integers in 32 bits, and Arrow reads a column of nulls whatever it is stored as.
        if (physical == parquet::Type::INT32 && type.item_bytes() < 4)
            type.element_code = static_cast<std::uint64_t>(element_type::int32);
        else if (type.kind == item_kind::nulls)
            type.element_code = static_cast<std::uint64_t>(element_type::int64);
        if (physical == parquet::Type::INT96 || std::cmp_not_equal(stored.max_repetition_level(), type.is_list))
            fail<table_fault>("the column '", stored.path()->ToDotString(),
                              "' has a type that cannot be read; convert it");
        return {.type = type,
                .physical_type = static_cast<std::uint64_t>(physical),
                .fixed_bytes = static_cast<std::uint64_t>(std::max(stored.type_length(), 0)),
                .value_level = static_cast<std::uint64_t>(stored.max_definition_level())};
    }

    /// Its decoded size is only what the footer suggests.
    indexed_slice whole_chunk(parquet::ColumnChunkMetaData const& stored, column_type type, std::uint64_t rows) const {
        if (stored.crypto_metadata()) throw table_fault("it is encrypted; decrypt it");
        if (!stored.file_path().empty()) throw table_fault("it only describes other files; leave it out");
        std::int64_t start = stored.data_page_offset();
        if (stored.has_dictionary_page() && stored.dictionary_page_offset() > 0)
            start = std::min(start, stored.dictionary_page_offset());
        indexed_slice whole{
            .codec = static_cast<std::uint64_t>(stored.compression()),
            .pages = {static_cast<std::uint64_t>(start), static_cast<std::uint64_t>(stored.total_compressed_size())},
            .levels = static_cast<std::uint64_t>(stored.num_values())};
        input_->require_within(whole.pages);
        auto const letters = type.kind == item_kind::strings ? stored.total_uncompressed_size() : 0;
        if (std::max(whole.levels, static_cast<std::uint64_t>(letters)) >> 48 != 0 ||
            (type.is_list != 0 ? whole.levels < rows : whole.levels != rows))
            parquet_column::refuse_damaged();
        whole.decoded_bytes =
            rows * decoded_column::row_bytes + whole.levels * type.item_bytes() + static_cast<std::uint64_t>(letters);
        return whole;
    }

    void scan_group(parquet::RowGroupMetaData const& group) {
        auto const rows = static_cast<std::uint64_t>(group.num_rows());
        std::vector<chunk> chunks(leaves_.size());
        std::uint64_t bytes = 0;
        for (std::size_t k = 0; k < chunks.size(); ++k) {
            chunks[k].whole = whole_chunk(*group.ColumnChunk(leaves_[k]), found_.columns[k].type, rows);
            bytes += chunks[k].whole.decoded_bytes;
        }
        bool const is_large = bytes / 2 > unit_bytes_;
        bool reads = false;
        for (std::size_t k = 0; k < chunks.size(); ++k)
            if (is_large || found_.columns[k].type.is_list != 0) {
                chunks[k].reader =
                    std::make_unique<parquet_column>(*input_, found_.header, found_.columns[k], chunks[k].whole);
                begin_slice(chunks[k]);
                reads = true;
            }

        chunk const& largest =
            *std::ranges::max_element(chunks, {}, [](chunk const& one) { return one.whole.pages.size; });
        std::uint64_t first = 0;
        bytes = 0;
        for (std::uint64_t row = 0; reads && row < rows; ++row) {
            bool const leaves_enough = rows - row > (row - first) / 4 || bytes >= 8 * unit_bytes_;
            if (is_large && bytes >= unit_bytes_ && leaves_enough && is_place_to_cut(largest, bytes)) {
                end_unit(chunks, row - first);
                first = row;
                for (chunk& one : chunks) begin_slice(one);
                bytes = 0;
            }
            for (std::size_t k = 0; k < chunks.size(); ++k)
                if (chunks[k].reader) bytes += add_row(chunks[k], k, found_.rows + row - first);
        }
        for (chunk const& one : chunks)
            if (one.reader && one.reader->has_more()) parquet_column::refuse_damaged();
        end_unit(chunks, rows - first);
    }

    /// Two units both read the page in which they meet, and each reads the dictionary. So a unit grows until the
    /// largest column starts a page, and its dictionary is a small part of what is read.
    bool is_place_to_cut(chunk const& largest, std::uint64_t bytes) const {
        if (bytes >= 8 * unit_bytes_) return true;
        if (!largest.reader->has_more()) return false;
        auto const& next = largest.reader->next_page();
        std::uint64_t const stored = next.bytes.offset - largest.slice.pages.offset;
        return next.levels_passed < largest.last_row_levels &&
               (!next.uses_dictionary || stored >= 32 * largest.reader->dictionary().size);
    }

    static void begin_slice(chunk& one) {
        if (!one.reader->has_more()) parquet_column::refuse_damaged();
        auto const& page = one.reader->next_page();
        one.slice = {.codec = one.whole.codec, .pages = page.bytes, .skipped_levels = page.levels_passed};
    }

    std::uint64_t add_row(chunk& one, std::size_t column, std::uint64_t number) {
        column_type const& type = found_.columns[column].type;
        auto const row = one.reader->next(options_->max_record_bytes);
        require_record_size(options_->columns[column], number, row.bytes, *options_);
        if (type.is_list != 0) found_.add_length(column, row.cell);
        std::uint64_t const bytes = decoded_column::row_bytes + row.levels * type.item_bytes() +
                                    (type.kind == item_kind::strings ? row.bytes : 0);
        one.last_row_levels = row.levels;
        one.slice.levels += row.levels;
        one.slice.decoded_bytes += bytes;
        return bytes;
    }

    void end_unit(std::vector<chunk>& chunks, std::uint64_t rows) {
        for (chunk& one : chunks) {
            if (!one.reader) {
                found_.slices.push_back(one.whole);
                continue;
            }
            byte_range& pages = one.slice.pages;
            byte_range const last = one.reader->last_page().bytes;
            pages.size = last.offset + last.size - pages.offset;
            if (byte_range const dictionary = one.reader->dictionary(); one.reader->take_dictionary_use()) {
                if (dictionary.offset + dictionary.size == pages.offset)
                    pages = {dictionary.offset, dictionary.size + pages.size};
                else
                    one.slice.dictionary = dictionary;
            }
            found_.slices.push_back(one.slice);
        }
        found_.add_unit({rows});
    }

    table_input* input_;
    table_records_options const* options_;
    std::uint64_t unit_bytes_;
    table_scan found_;
    std::vector<int> leaves_; // The numbers of the chosen columns in the file.
};

} // namespace dataparallel::detail
