#pragma once

// Needs the CMake component `format`.

#include <dataparallel/format/detail/line_scan.hpp>
#include <dataparallel/records/file_block.hpp>
#include <dataparallel/records/indexed_files.hpp>

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel {

/// Which lines are records, and how ranks share the search for them.
struct line_records_options {
    bool skip_blank = true;                                    ///< A line of nothing but spaces and tabs is no record.
    count max_record_bytes = detail::default_max_record_bytes; ///< A file with a longer line is refused.
    bool detect_changes = true;  ///< Checks a file's size and time after each read from it.
    count part_bytes = 64 << 20; ///< Ranks share the indexing in parts of about this size.
};

/// Text or JSON Lines. A record is a `std::string_view` of one line, without its LF or CRLF or a byte order mark.
class line_records : public indexed_files {
public:
    /// Reads all the files now, and keeps the offsets in memory.
    line_records(any_storage from, std::vector<file_info> listed, line_records_options const& options = {})
        : indexed_files(checked_table(std::move(from), std::move(listed), options), line_finder(options)) {}

    /// Collective. All ranks share the reading, and keep the offsets in a cache, so that a later run reads nothing.
    /// The files' names, sizes and times are added to `cache.key`, which may be empty.
    line_records(any_communicator const& comm, any_storage from, std::vector<file_info> listed,
                 build_once_options const& cache, line_records_options const& options = {})
        : indexed_files(comm,
                        run_together(comm, [&] { return checked_table(std::move(from), std::move(listed), options); }),
                        line_finder(options), cache, {.part_bytes = options.part_bytes, .splits_files = true},
                        {.kind = "line-index-v1",
                         .settings = detail::digest_of(options.skip_blank, options.max_record_bytes),
                         .derive_entry = stored_lines,
                         .holds_offsets = true}) {}

    std::uint64_t bytes(record_run run) const {
        require_run(run);
        return start_of(run.end()) - start_of(run.first) + run.size * sizeof(std::string_view);
    }

    view_block<std::string_view> read(record_run run) const { return read_lines({*this, run}); }
    view_block<std::string_view> read_runs(std::span<record_run const> runs) const { return read_lines({*this, runs}); }
    bool reads_are_views() const { return is_mapped(); }

    bool advise(std::span<piece const> parts) const {
        return advise_pieces(parts, [this](file_piece const& piece) { return locate(piece); });
    }

private:
    static file_table checked_table(any_storage from, std::vector<file_info> listed,
                                    line_records_options const& options) {
        detail::require_positive(options.max_record_bytes, "line_records: max_record_bytes");
        detail::require_positive(options.part_bytes, "line_records: part_bytes");
        return {"line_records", std::move(from), std::move(listed), {options.detect_changes}};
    }

    /// A line's number is where it starts in the joined files, as `line-index-v1` stores it.
    static scanner line_finder(line_records_options const& options) {
        return [options](file_table const& table, scan_range range) {
            scan_result found;
            detail::line_scan(table, table.files()[range.file], options.skip_blank, options.max_record_bytes)
                .run(range.first, range.end, table.bytes_before(range.file), found.numbers);
            found.records = found.numbers.size();
            return found;
        };
    }

    static detail::index_entry stored_lines(file_table const& table, std::size_t file,
                                            std::span<std::uint64_t const> rest) {
        auto const lines =
            static_cast<std::uint64_t>(std::ranges::lower_bound(rest, table.bytes_before(file + 1)) - rest.begin());
        return {.records = lines, .index_bytes = lines * sizeof(std::uint64_t)};
    }

    /// For `size()`, where the files end.
    std::uint64_t start_of(index record) const {
        if (record == size()) return bytes_before(files().size());
        auto const file = file_of(record);
        return index_of(file, record - records_of(file).first, 1)[0];
    }

    /// A function from `k`, up to the piece's size, to where its line `k` starts in the joined files.
    auto starts_of(file_piece const& piece) const {
        auto const wanted = std::min(piece.size + 1, records_of(piece.file).size - piece.first);
        return [starts = index_of(piece.file, piece.first, wanted), end = bytes_before(piece.file + 1)](std::size_t k) {
            return k < starts.size() ? starts[k] : end;
        };
    }

    byte_range locate(file_piece const& piece) const {
        auto const start = starts_of(piece);
        auto const file_start = bytes_before(piece.file);
        auto const file_end = bytes_before(piece.file + 1);
        for (std::size_t k = 0; k < piece.size; ++k)
            if (start(k) < file_start || start(k) >= start(k + 1) || start(k + 1) > file_end)
                detail::refuse_damaged(detail::index_name(*this),
                                       "at " + to_string(record_origin{files()[piece.file].name, piece.first + k}));
        return {start(0) - file_start, start(piece.size) - start(0)};
    }

    view_block<std::string_view> read_lines(view_block<std::string_view> block) const {
        auto const cut = [&](file_piece const& piece, std::span<std::byte const> content) {
            auto const start = starts_of(piece);
            auto const file_end = bytes_before(piece.file + 1);
            for (std::size_t k = 0; k < piece.size; ++k) {
                auto const text = detail::as_text(content).substr(start(k) - start(0), start(k + 1) - start(k));
                if (start(k + 1) < file_end && !text.ends_with('\n'))
                    block.reject(piece.place + k, "it does not end where it did when it was indexed; the file has "
                                                  "changed or the index is damaged, so remove the index");
                block.set(piece.place + k, detail::bare_line(text));
            }
        };
        block.read_pieces([this](file_piece const& piece) { return locate(piece); }, cut);
        return block;
    }
};

} // namespace dataparallel
