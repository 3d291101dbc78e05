#pragma once

// Needs the CMake component `table`.

#include <dataparallel/format/detail/arrow_table.hpp>
#include <dataparallel/format/detail/computed_view.hpp>
#include <dataparallel/format/detail/table_files.hpp>
#include <dataparallel/format/table_options.hpp>
#include <dataparallel/format/table_row.hpp>
#include <dataparallel/records/indexed_files.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel {

template <std::integral Token>
class table_tokens;

/// Parquet and Arrow IPC files, in any mix. A record is a `table_row` of the chosen columns, and is bad if one of them
/// has a null. What Hugging Face saves beside its tables is passed over, so `files()` may be fewer than were given.
class table_records : public indexed_files {
public:
    /// Scans all the files now, and keeps the index in memory.
    table_records(any_storage from, std::vector<file_info> listed, table_records_options const& options)
        : indexed_files(checked_table(std::move(from), std::move(listed), options), scanner_for(options)) {
        prepare(options);
    }

    /// Collective. All ranks share the scanning, and keep the index in a cache, so that a later run reads no table.
    /// The columns and the files' names, sizes and times are added to `cache.key`, which may be empty.
    table_records(any_communicator const& comm, any_storage from, std::vector<file_info> listed,
                  build_once_options const& cache, table_records_options const& options)
        : indexed_files(
              comm, run_together(comm, [&] { return checked_table(std::move(from), std::move(listed), options); }),
              scanner_for(options), cache, {.version = version_of(options), .part_bytes = options.part_bytes}) {
        run_together(comm, [&] { prepare(options); });
    }

    /// The number of items in each row of a list column, for a planner. It is a random-access view of the index, which
    /// it keeps alive.
    auto lengths(std::string_view column) const {
        auto const length_of = [places = places_of_lengths(list_column(column))](indexed_files const& table,
                                                                                 std::size_t file, std::uint64_t row) {
            if (places[file] == 0) return std::uint32_t{0};
            return static_cast<std::uint32_t>(table.index_of(file, places[file] + row / 2, 1)[0] >> (row % 2 * 32));
        };
        return detail::view_by_file<indexed_files>(*this, length_of);
    }

    /// For `train_on`: each row's `token_span`s, by the option `labels` or `loss_mask`. It is a view, like `lengths`.
    auto trained_spans() const {
        if (units_->options.labels.empty() && units_->options.loss_mask.empty())
            detail::fail<config_error>("table_records: trained_spans needs the option labels or loss_mask");
        return detail::view_by_file(*this, [](auto const& table, std::size_t file, std::uint64_t row) {
            return table.index_for(file).spans(row) |
                   std::views::transform([](std::uint64_t both) { return token_span{both & 0xFFFFFFFF, both >> 32}; });
        });
    }

    /// One column of lists of integers as a source of its own, which `feed` takes as it is. It reads no other column.
    template <std::integral Token = std::int32_t>
    table_tokens<Token> tokens(std::string_view column) const {
        table_records one = *this;
        one.choose({list_column(column)});
        return table_tokens<Token>(std::move(one));
    }

    /// The record's Parquet row group, its part of a large one, or its Arrow batch.
    record_run unit(index record) const {
        require_run({record, 1});
        return run_of_unit(unit_number(record));
    }

    /// The decoded size of the units that the run touches.
    std::uint64_t bytes(record_run run) const {
        require_run(run);
        if (run.size == 0) return 0;
        return chosen_->bytes_before[unit_number(run.end() - 1) + 1] - chosen_->bytes_before[unit_number(run.first)];
    }

    /// Reads and decodes the chosen columns of the units that the run touches, on the calling thread.
    detail::table_block read(record_run run) const {
        detail::table_block block(*this, run);
        for (index at = run.first; at < run.end();) {
            std::size_t const number = unit_number(at);
            record_run const whole = run_of_unit(number);
            std::size_t const file = file_of(at);
            index const start = records_of(file).first;
            index const end = std::min(run.end(), whole.end());
            block.add(*this, {file, at - start, end - at, at - run.first}, number - units_->first_of_file[file],
                      whole.first - start, chosen_->columns, units_->options);
            at = end;
        }
        return block;
    }

    /// For the library's own use.
    std::vector<record_run> costly_units() const { return {{0, size()}}; }

private:
    template <std::integral Token>
    friend class table_tokens;

    struct unit_list {
        table_records_options options;
        std::vector<detail::column_type> types;
        std::vector<std::uint64_t> starts{0};
        std::vector<std::uint64_t> first_of_file;
    };

    struct column_choice {
        std::vector<std::size_t> columns;           // Places in the option.
        std::vector<std::uint64_t> bytes_before{0}; // For each unit.
    };

    static file_table checked_table(any_storage from, std::vector<file_info> listed,
                                    table_records_options const& options) {
        if (options.columns.empty())
            detail::fail<config_error>("table_records: columns is empty; name those to read, as in {\"input_ids\"}");
        for (auto const& name : options.columns)
            if (std::ranges::count(options.columns, name) > 1)
                detail::fail<config_error>("table_records: columns has '", name, "' twice");
        if (!options.labels.empty() && !options.loss_mask.empty())
            detail::fail<config_error>("table_records: labels and loss_mask are both set; keep one");
        detail::require_positive(options.unit_bytes, "table_records: unit_bytes");
        detail::require_positive(options.max_unit_bytes, "table_records: max_unit_bytes");
        detail::require_positive(options.max_record_bytes, "table_records: max_record_bytes");
        auto tables = detail::table_file_choice(from, std::move(listed)).choose(options.split);
        return {"table_records", std::move(from), std::move(tables), {options.detect_changes}};
    }

    static scanner scanner_for(table_records_options const& options) {
        return [&options](file_table const& table, scan_range range) {
            return detail::scan_table(table, range.file, options);
        };
    }

    static std::string version_of(table_records_options const& options) {
        auto text = detail::message("table-v1 ", options.unit_bytes, ' ', options.max_unit_bytes, ' ',
                                    options.max_record_bytes);
        auto names = options.columns;
        names.insert(names.end(), {options.labels, options.loss_mask});
        for (auto const& name : names) text += detail::message(' ', name.size(), ':', name);
        return text;
    }

    detail::table_index index_for(std::size_t file) const { return {*this, file, units_->options.columns.size()}; }
    std::size_t unit_number(index record) const { return detail::segment_of(units_->starts, record); }

    record_run run_of_unit(std::size_t number) const {
        return {units_->starts[number], units_->starts[number + 1] - units_->starts[number]};
    }

    /// In each file's index; 0 for a file in which the column is all null.
    std::vector<std::uint64_t> places_of_lengths(std::size_t column) const {
        std::vector<std::uint64_t> places(files().size());
        for (std::size_t file = 0; file < places.size(); ++file)
            if (auto const known = index_for(file); known.column(column).type.is_list != 0)
                places[file] = known.lengths_at(column);
        return places;
    }

    void prepare(table_records_options const& options) {
        auto const made = std::make_shared<unit_list>();
        made->options = options;
        units_ = made;
        for (std::size_t file = 0; file < files().size(); ++file) {
            auto const known = index_for(file);
            made->first_of_file.push_back(made->starts.size() - 1);
            for (std::uint64_t k = 0; k < known.header().units; ++k)
                made->starts.push_back(made->starts.back() + known.unit(k).rows);
        }
        std::vector<std::size_t> all(options.columns.size());
        std::iota(all.begin(), all.end(), std::size_t{0});
        for (std::size_t const column : all) made->types.push_back(common_type(column));
        choose(std::move(all));
    }

    /// Widths may differ between files, and a file without values agrees with any.
    detail::column_type common_type(std::size_t column) const {
        detail::column_type common;
        std::size_t example = 0;
        for (std::size_t file = 0; file < files().size(); ++file) {
            auto const own = index_for(file).column(column).type;
            if (own.is_unknown() || records_of(file).size == 0) continue;
            bool const both_have_kinds =
                own.kind != detail::item_kind::nulls && common.kind != detail::item_kind::nulls;
            if (!common.is_unknown() && (own.is_list != common.is_list || (both_have_kinds && own.kind != common.kind)))
                detail::fail<data_error>("table_records: the column '", units_->options.columns[column], "' holds ",
                                         common.description(), " in '", files()[example].name, "' but ",
                                         own.description(), " in '", files()[file].name,
                                         "'; convert one, or leave it out");
            if (common.kind == detail::item_kind::nulls) common = own, example = file;
        }
        return common;
    }

    void choose(std::vector<std::size_t> columns) {
        column_choice made{std::move(columns)};
        for (std::size_t file = 0; file < files().size(); ++file) {
            auto const known = index_for(file);
            for (std::uint64_t k = 0; k < known.header().units; ++k) {
                made.bytes_before.push_back(made.bytes_before.back());
                for (std::size_t const column : made.columns)
                    made.bytes_before.back() += known.slice(k, column).decoded_bytes;
            }
        }
        chosen_ = std::make_shared<column_choice const>(std::move(made));
    }

    std::size_t list_column(std::string_view name) const {
        auto const& names = units_->options.columns;
        auto const place = static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
        if (place == names.size())
            detail::fail<config_error>("table_records: the column '", name, "' is not among the chosen ones, ",
                                       detail::names_text(names), "; add it to columns");
        if (auto const type = units_->types[place]; type.is_list == 0 && !type.is_unknown())
            detail::fail<config_error>("table_records: the column '", name, "' holds ", type.description(),
                                       ", not lists; choose a column of tokens");
        return place;
    }

    std::shared_ptr<unit_list const> units_;
    std::shared_ptr<column_choice const> chosen_;
};

/// What `table_records::tokens` gives. A record is a `std::span<Token const>`, and is bad if a token does not fit.
template <std::integral Token>
class table_tokens : private table_records {
    struct block {
        detail::table_block rows;
        std::string column;

        std::span<Token const> operator[](std::size_t k) const { return rows[k].template list<Token>(column); }
    };

public:
    using table_records::bytes;
    using table_records::costly_units;
    using table_records::files;
    using table_records::identity;
    using table_records::origin;
    using table_records::records_of;
    using table_records::size;
    using table_records::trained_spans;
    using table_records::unit;

    /// The tokens in each record.
    auto lengths() const { return table_records::lengths(column()); }

    /// Reads only this column.
    block read(record_run run) const { return {table_records::read(run), column()}; }

private:
    friend table_records;

    explicit table_tokens(table_records one_column) : table_records(std::move(one_column)) {
        auto const type = units_->types[chosen_->columns.front()];
        if (type.kind != detail::item_kind::integers && type.kind != detail::item_kind::nulls)
            detail::fail<config_error>("table_records: the column '", column(), "' holds ", type.description(),
                                       "; tokens are integers");
    }

    std::string const& column() const { return units_->options.columns[chosen_->columns.front()]; }
};

} // namespace dataparallel
