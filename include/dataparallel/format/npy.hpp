#pragma once

// Needs the CMake component `format`.

#include <dataparallel/core/array_view.hpp>
#include <dataparallel/format/detail/computed_view.hpp>
#include <dataparallel/format/detail/file_start.hpp>
#include <dataparallel/records/file_block.hpp>
#include <dataparallel/records/indexed_files.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {

/// What a record of `npy_records` is, and what is checked as it is read.
struct npy_records_options {
    bool whole_files = false; ///< A record is a file's whole array, and not one of its rows.
    count max_record_bytes = detail::default_max_record_bytes; ///< A file with larger records is refused.
    bool detect_changes = true;                                ///< Checks a file's size and time once for each block.
};

/// NumPy's `.npy` files. A record is an `array_view` of one row: an item along the first dimension. Files may differ in
/// type and shape.
class npy_records : public indexed_files {
public:
    /// Reads the headers now.
    npy_records(any_storage from, std::vector<file_info> listed, npy_records_options const& options = {})
        : indexed_files(checked_table(std::move(from), std::move(listed), options), header_reader(options)) {
        sum_bytes();
    }

    /// Collective. All ranks share the reading of the headers, and keep them in a cache.
    /// The files' names, sizes and times are added to `cache.key`, which may be empty.
    npy_records(any_communicator const& comm, any_storage from, std::vector<file_info> listed,
                build_once_options const& cache, npy_records_options const& options = {})
        : indexed_files(comm,
                        run_together(comm, [&] { return checked_table(std::move(from), std::move(listed), options); }),
                        header_reader(options), cache,
                        {.version = detail::message("npy-v1 ", options.whole_files, ' ', options.max_record_bytes)}) {
        run_together(comm, [&] { sum_bytes(); });
    }

    /// Each record's first dimension, or 1 for a single number: a random-access view for the planners, which keeps the
    /// index alive.
    auto lengths() const {
        return detail::view_by_file(*this, [](npy_records const& source, std::size_t file, std::uint64_t) {
            auto const shape = source.layout_of(file).shape;
            return shape.empty() ? std::uint64_t{1} : shape[0];
        });
    }

    std::uint64_t bytes(record_run run) const {
        require_run(run);
        return data_before(run.end()) - data_before(run.first) + run.size * sizeof(array_view);
    }

    view_block<array_view> read(record_run run) const { return read_rows({*this, run}); }
    view_block<array_view> read_runs(std::span<record_run const> runs) const { return read_rows({*this, runs}); }
    bool reads_are_views() const { return is_mapped(); }

    bool advise(std::span<piece const> parts) const {
        return advise_pieces(parts, [this](file_piece const& piece) { return locate(piece); });
    }

private:
    /// A file's numbers in the index are these, in this order.
    struct layout {
        element_type type;
        std::uint64_t header_bytes;
        std::uint64_t record_bytes;
        std::span<std::uint64_t const> shape; ///< Of a record.
    };

    static file_table checked_table(any_storage from, std::vector<file_info> listed,
                                    npy_records_options const& options) {
        detail::require_positive(options.max_record_bytes, "npy_records: max_record_bytes");
        return {"npy_records", std::move(from), std::move(listed), {options.detect_changes}};
    }

    static scanner header_reader(npy_records_options const& options) {
        return [options](file_table const& table, scan_range range) {
            detail::file_start const start(table, table.files()[range.file]);
            if (!detail::is_npy(start.bytes()))
                start.refuse(detail::why_not("a .npy file", detail::as_text(start.bytes())));
            auto const header = start.as_npy();
            if (header.shape.empty() && !options.whole_files)
                start.refuse("holds a single number, and so no rows; set whole_files");
            std::uint64_t const records = options.whole_files ? 1 : header.shape[0];
            std::uint64_t const record_bytes = header.data_bytes / std::max<std::uint64_t>(1, records);
            if (record_bytes > options.max_record_bytes)
                start.refuse("has too large a record: ", detail::over_limit(record_bytes, options.max_record_bytes));
            scan_result found{records, {static_cast<std::uint64_t>(header.type), header.data_offset, record_bytes}};
            found.numbers.insert(found.numbers.end(), header.shape.begin() + (options.whole_files ? 0 : 1),
                                 header.shape.end());
            return found;
        };
    }

    layout layout_of(std::size_t file) const {
        auto const numbers = index_of(file);
        return {static_cast<element_type>(numbers[0]), numbers[1], numbers[2], numbers.subspan(3)};
    }

    void sum_bytes() {
        auto const data_in = [this](std::size_t file) { return records_of(file).size * layout_of(file).record_bytes; };
        data_starts_ = detail::shared_table(detail::running_sums(files().size(), data_in, "the size of the arrays"));
    }

    /// The bytes of the records before it. `record` may be their number.
    std::uint64_t data_before(index record) const {
        if (record == size()) return data_starts_[files().size()];
        auto const file = file_of(record);
        return data_starts_[file] + (record - records_of(file).first) * layout_of(file).record_bytes;
    }

    byte_range locate(file_piece const& piece) const {
        layout const rows = layout_of(piece.file);
        return {rows.header_bytes + piece.first * rows.record_bytes, piece.size * rows.record_bytes};
    }

    view_block<array_view> read_rows(view_block<array_view> block) const {
        auto const cut = [&](file_piece const& piece, std::span<std::byte const> content) {
            layout const rows = layout_of(piece.file);
            for (std::size_t k = 0; k < piece.size; ++k)
                block.set(piece.place + k,
                          {rows.type, rows.shape, content.subspan(k * rows.record_bytes, rows.record_bytes)});
        };
        block.read_pieces([this](file_piece const& piece) { return locate(piece); }, cut);
        return block;
    }

    detail::shared_table<std::uint64_t> data_starts_;
};

} // namespace dataparallel
