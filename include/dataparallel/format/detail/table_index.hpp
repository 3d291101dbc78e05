#pragma once

// What the scan of a table file keeps, so that a read needs no Parquet footer. These structs are the stored format.

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/format/detail/table_unit.hpp>
#include <dataparallel/format/table_options.hpp>
#include <dataparallel/records/indexed_files.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace dataparallel::detail {

/// Why a file or a unit cannot be read. Whoever catches it adds the file's name.
struct [[gnu::visibility("default")]] table_fault : std::runtime_error {
    using std::runtime_error::runtime_error;
};

enum class table_format : std::uint64_t { parquet, arrow_file, arrow_stream };

struct table_header {
    table_format format = table_format::parquet;
    std::uint64_t units = 0;
    std::uint64_t dictionaries = 0;
    std::uint64_t spans_at = 0;          ///< The place among the file's numbers of `table_scan::span_starts`.
    std::uint64_t always_compressed = 0; ///< Arrow before version 10 marked some compressed Parquet pages as plain.
};

struct indexed_column {
    column_type type;
    std::uint64_t field = 0; ///< Arrow: the place of its outermost field in the schema.
    // Parquet:
    std::uint64_t physical_type = 0;
    std::uint64_t fixed_bytes = 0;
    std::uint64_t value_level = 0; ///< The definition level of a value.
    std::uint64_t item_level = 0;  ///< That from which a list has an item.
};

/// A message of an Arrow stream. In an Arrow file, `offset` is the number of a batch.
struct indexed_message {
    std::uint64_t offset = 0;
    std::uint64_t metadata_bytes = 0;
    std::uint64_t body_bytes = 0;
};

struct indexed_unit {
    std::uint64_t rows = 0;
    // Arrow:
    indexed_message batch = {};
    std::uint64_t schema_bytes = 0;
    std::uint64_t first_dictionary = 0;
    std::uint64_t dictionaries = 0;
};

/// One column of one unit.
struct indexed_slice {
    std::uint64_t decoded_bytes = 0;
    // Parquet:
    std::uint64_t codec = 0;
    byte_range dictionary = {}; ///< Empty if `pages` has it, or needs none.
    byte_range pages = {};
    std::uint64_t skipped_levels = 0; ///< Those of earlier rows in the first page.
    std::uint64_t levels = 0;
};

inline void require_record_size(std::string const& column, std::uint64_t row, std::uint64_t bytes,
                                table_records_options const& options) {
    if (bytes > options.max_record_bytes)
        fail<table_fault>("row ", row, " of the column '", column, "' has over ", options.max_record_bytes,
                          " bytes; raise max_record_bytes if that is right");
}

/// What a scan has found so far.
struct table_scan {
    explicit table_scan(table_format format, std::size_t chosen) : header{format}, columns(chosen), lengths(chosen) {}

    void add_length(std::size_t column, table_cell const& cell) {
        std::uint64_t const length = cell.has_null ? 0 : cell.size;
        if (length > std::numeric_limits<std::uint32_t>::max())
            fail<table_fault>("row ", lengths[column].size(), " has a list of ", length,
                              " items, and 2^32 - 1 is the most; split it");
        lengths[column].push_back(static_cast<std::uint32_t>(length));
    }

    /// Its slices have been added.
    void add_unit(indexed_unit const& unit) {
        units.push_back(unit);
        rows = checked_add(rows, unit.rows, "the number of rows");
    }

    scan_result result() const {
        scan_result found{rows};
        auto const append = [&](auto const& items) {
            auto const bytes = std::as_bytes(std::span(items));
            std::size_t const end = found.numbers.size();
            found.numbers.resize(end + ceil_div(bytes.size(), sizeof(std::uint64_t)));
            if (!bytes.empty()) std::memcpy(found.numbers.data() + end, bytes.data(), bytes.size());
        };
        found.numbers.resize(sizeof header / sizeof(std::uint64_t));
        append(columns);
        append(units);
        append(slices);
        append(dictionaries);
        for (auto const& of_column : lengths) append(of_column);
        table_header complete = header;
        complete.units = units.size();
        complete.dictionaries = dictionaries.size();
        complete.spans_at = found.numbers.size();
        std::memcpy(found.numbers.data(), &complete, sizeof complete);
        append(span_starts);
        append(spans);
        return found;
    }

    table_header header;
    std::vector<indexed_column> columns;
    std::vector<indexed_unit> units;
    std::vector<indexed_slice> slices; ///< For each unit, those of each column.
    std::vector<indexed_message> dictionaries;
    std::vector<std::vector<std::uint32_t>> lengths; ///< Empty for a column that is no list.
    std::vector<std::uint64_t> span_starts;          ///< 0, and the number of spans after each row.
    std::vector<std::uint64_t> spans; ///< The first token in the low 32 bits, and the size in the others.
    std::uint64_t rows = 0;
};

/// Reads one file's `table_scan` back from the index.
class table_index {
public:
    table_index(indexed_files const& files, std::size_t file, std::size_t columns)
        : files_(&files),
          file_(file),
          rows_(files.records_of(file).size),
          columns_(columns),
          header_(load<table_header>(0, 0)) {}

    /// For a scan that is not yet in an index.
    table_index(scan_result const& scan, std::size_t columns)
        : unstored_(scan.numbers), rows_(scan.records), columns_(columns), header_(load<table_header>(0, 0)) {}

    table_header const& header() const { return header_; }
    indexed_column column(std::size_t k) const { return load<indexed_column>(numbers_in<table_header>, k); }
    indexed_unit unit(std::uint64_t k) const { return load<indexed_unit>(units_at(), k); }
    indexed_message dictionary(std::uint64_t k) const { return load<indexed_message>(dictionaries_at(), k); }

    indexed_slice slice(std::uint64_t unit, std::size_t column) const {
        return load<indexed_slice>(slices_at(), unit * columns_ + column);
    }

    /// The place of a list column's lengths among the file's numbers, each of which holds two.
    std::uint64_t lengths_at(std::size_t list) const {
        std::uint64_t at = dictionaries_at() + header_.dictionaries * numbers_in<indexed_message>;
        for (std::size_t k = 0; k < list; ++k)
            if (column(k).type.is_list != 0) at += ceil_div(rows_, 2);
        return at;
    }

    /// A row's part of `table_scan::spans`.
    std::span<std::uint64_t const> spans(std::uint64_t row) const {
        auto const bounds = numbers(header_.spans_at + row, 2);
        return numbers(header_.spans_at + rows_ + 1 + bounds[0], bounds[1] - bounds[0]);
    }

private:
    std::span<std::uint64_t const> numbers(std::uint64_t first, std::uint64_t size) const {
        return files_ != nullptr ? files_->index_of(file_, first, size) : unstored_.subspan(first, size);
    }

    template <class T>
    static constexpr std::uint64_t numbers_in = sizeof(T) / sizeof(std::uint64_t);

    template <class T>
    T load(std::uint64_t start, std::uint64_t k) const {
        static_assert(std::has_unique_object_representations_v<T>);
        T item;
        std::memcpy(static_cast<void*>(&item), numbers(start + k * numbers_in<T>, numbers_in<T>).data(), sizeof item);
        return item;
    }

    std::uint64_t units_at() const { return numbers_in<table_header> + columns_ * numbers_in<indexed_column>; }
    std::uint64_t slices_at() const { return units_at() + header_.units * numbers_in<indexed_unit>; }
    std::uint64_t dictionaries_at() const { return slices_at() + header_.units * columns_ * numbers_in<indexed_slice>; }

    indexed_files const* files_ = nullptr;
    std::size_t file_ = 0;
    std::span<std::uint64_t const> unstored_;
    std::uint64_t rows_;
    std::size_t columns_;
    table_header header_;
};

} // namespace dataparallel::detail
