#pragma once

// Needs the CMake component `format`.

#include <dataparallel/format/detail/line_scan.hpp>
#include <dataparallel/format/detail/stored_index.hpp>

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel {

struct line_records_options {
    bool skip_blank = true;                                    ///< A line of nothing but spaces and tabs is no record.
    count max_record_bytes = detail::default_max_record_bytes; ///< A file with a longer line is refused.
    bool detect_changes = true;  ///< Checks a file's size and time after each read from it.
    count part_bytes = 64 << 20; ///< Ranks share the indexing in parts of about this size.
};

namespace detail {

struct line_table : file_table {
    line_table(any_storage from, std::vector<file_info> listed, line_records_options const& given)
        : file_table("line_records", std::move(from), std::move(listed), given.detect_changes),
          options(given),
          offsets(joined_offsets(files())) {
        require_positive(options.max_record_bytes, "line_records: max_record_bytes");
        require_positive(options.part_bytes, "line_records: part_bytes");
    }

    std::vector<std::uint64_t> scan(std::uint64_t first, std::uint64_t end) const {
        std::vector<std::uint64_t> found;
        for (auto file = segment_of(offsets, first); file < files().size() && offsets[file] < end; ++file) {
            auto const base = offsets[file];
            line_scan(*this, files()[file], options.skip_blank, options.max_record_bytes)
                .run(std::max(first, base) - base, std::min(end, offsets[file + 1]) - base, base, found);
        }
        return found;
    }

    void adopt(number_column found) {
        column = std::move(found);
        for (std::size_t file = 0; file < files().size(); ++file) {
            auto const rest = column.numbers().subspan(size());
            add_count(static_cast<std::uint64_t>(std::ranges::lower_bound(rest, offsets[file + 1]) - rest.begin()));
        }
        if (size() != column.numbers().size()) refuse_index(size());
    }

    [[noreturn]] static void refuse_index(index record) {
        fail<cache_error>("line_records: the index is damaged at record ", record, "; set verify to rebuild it");
    }

    /// Where a record starts in the joined files; for `size()`, where they end.
    std::uint64_t start(index record) const { return record < size() ? column.numbers()[record] : offsets.back(); }

    line_records_options options;
    std::vector<std::uint64_t> offsets;
    number_column column;
};

} // namespace detail

/// Text or JSON Lines. A record is a `std::string_view` of one line, without its LF or CRLF or a byte order mark.
class line_records : public detail::file_source<detail::line_table> {
public:
    /// Reads all the files now, and keeps the offsets in memory.
    line_records(any_storage from, std::vector<file_info> listed, line_records_options const& options = {})
        : file_source(index_alone(std::move(from), std::move(listed), options)) {}

    /// Collective. All ranks share the reading, and keep the offsets in a cache, so that a later run reads nothing.
    /// The files' names, sizes and times are added to `cache.key`, which may be empty.
    line_records(any_communicator const& comm, any_storage from, std::vector<file_info> listed,
                 build_once_options const& cache, line_records_options const& options = {})
        : file_source(index_together(comm, std::move(from), std::move(listed), cache, options)) {}

    std::uint64_t bytes(record_run run) const {
        state_->require(run);
        return state_->start(run.end()) - state_->start(run.first) + run.size * sizeof(std::string_view);
    }

    detail::view_block<std::string_view> read(record_run run) const {
        auto const& table = *state_;
        table.require(run);
        for (index record = run.first; record < run.end(); ++record)
            if (table.start(record) >= table.start(record + 1)) detail::line_table::refuse_index(record);
        if (table.start(run.end()) > table.offsets.back()) detail::line_table::refuse_index(run.first);

        detail::view_block<std::string_view> block(state_, run, table.start(run.end()) - table.start(run.first));
        table.for_each_piece(run, [&](detail::file_piece const& piece) {
            auto const first = run.first + piece.place;
            auto const begin = table.start(first);
            auto const file_end = table.offsets[piece.file + 1];
            if (begin < table.offsets[piece.file] || table.start(first + piece.count - 1) >= file_end)
                detail::line_table::refuse_index(first);
            auto const out = block.take(std::min(table.start(first + piece.count), file_end) - begin);
            auto const reason = table.try_read(files()[piece.file], begin - table.offsets[piece.file], out);
            if (block.reject(piece.place, piece.count, reason)) return;
            for (std::uint64_t k = 0; k < piece.count; ++k) {
                auto const start = table.start(first + k);
                auto const next = table.start(first + k + 1);
                auto const text = detail::as_text(out).substr(start - begin, next - start);
                if (next < file_end && !text.ends_with('\n'))
                    block.reject(piece.place + k, 1,
                                 "it does not end where it did when it was indexed; the file has "
                                 "changed or the index is damaged, so remove the index");
                block.set(piece.place + k, detail::bare_line(text));
            }
        });
        return block;
    }

private:
    using table_pointer = std::shared_ptr<detail::line_table const>;

    static table_pointer index_alone(any_storage from, std::vector<file_info> listed,
                                     line_records_options const& options) {
        auto table = std::make_shared<detail::line_table>(std::move(from), std::move(listed), options);
        table->adopt(detail::number_column(table->scan(0, no_limit)));
        return table;
    }

    static table_pointer index_together(any_communicator const& comm, any_storage from, std::vector<file_info> listed,
                                        build_once_options const& cache, line_records_options const& options) {
        auto table = run_together(
            comm, [&] { return std::make_shared<detail::line_table>(std::move(from), std::move(listed), options); });
        auto const settings = detail::digest_of(options.skip_blank, options.max_record_bytes);
        detail::stored_index(
            comm, *table, cache, "line-index-v1", settings, options.part_bytes,
            [&](auto first, auto end) { return table->scan(first, end); },
            [&](detail::number_column found) { table->adopt(std::move(found)); });
        return table;
    }
};

} // namespace dataparallel
