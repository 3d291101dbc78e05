#pragma once

// Needs the CMake component `archive`.

#include <dataparallel/format/detail/computed_view.hpp>
#include <dataparallel/format/detail/line_scan.hpp>
#include <dataparallel/format/detail/unpacker.hpp>
#include <dataparallel/records/file_block.hpp>
#include <dataparallel/records/indexed_files.hpp>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel {

/// The options of `compressed_line_records`.
struct compressed_line_records_options {
    bool skip_blank = true;                                    ///< A line of nothing but spaces and tabs is no record.
    count max_record_bytes = detail::default_max_record_bytes; ///< A file with a longer line is refused.
    /// A file that takes more memory is refused. That is its text, and 16 bytes for each record.
    count max_unpacked_bytes = detail::default_max_unpacked_bytes;
    bool detect_changes = true;  ///< Checks a file's size and time after each read from it.
    count part_bytes = 16 << 20; ///< Ranks share the indexing in parts of about this size, of whole files.
};

/// Text or JSON Lines in files of gzip, zstd, bzip2, xz or LZ4. The records are those that `line_records` finds in the
/// unpacked files. A file is unpacked whole, so shuffle in blocks of `unit_sizes`.
class compressed_line_records : public indexed_files {
public:
    /// Unpacks all the files now, one piece at a time, and keeps the lines' lengths in memory.
    compressed_line_records(any_storage from, std::vector<file_info> listed,
                            compressed_line_records_options const& options = {})
        : indexed_files(checked_table(std::move(from), std::move(listed), options), line_finder(options)),
          skip_blank_(options.skip_blank),
          memory_before_(sum_memory()) {}

    /// Collective. All ranks share the unpacking, and keep the lengths in a cache, so that a later run reads nothing.
    compressed_line_records(any_communicator const& comm, any_storage from, std::vector<file_info> listed,
                            build_once_options const& cache, compressed_line_records_options const& options = {})
        : indexed_files(comm,
                        run_together(comm, [&] { return checked_table(std::move(from), std::move(listed), options); }),
                        line_finder(options), cache,
                        {.version = detail::message("compressed-lines-v1 ", options.skip_blank, " ",
                                                    options.max_record_bytes, " ", options.max_unpacked_bytes),
                         .part_bytes = options.part_bytes}),
          skip_blank_(options.skip_blank),
          memory_before_(run_together(comm, [this] { return sum_memory(); })) {}

    /// The bytes of each record, as a random-access view of the index that keeps it alive.
    auto lengths() const {
        return detail::view_by_file(*this, [](indexed_files const& source, std::size_t file, std::uint64_t line) {
            return source.index_of(file, 1 + line, 1)[0];
        });
    }

    /// The record's whole file.
    record_run unit(index record) const { return records_of(file_of(record)); }

    /// The memory that the files of the run take when they are unpacked.
    std::uint64_t bytes(record_run run) const {
        require_run(run);
        if (run.size == 0) return 0;
        return (*memory_before_)[file_of(run.end() - 1) + 1] - (*memory_before_)[file_of(run.first)];
    }

    /// Unpacks each file that the run touches.
    view_block<std::string_view> read(record_run run) const {
        view_block<std::string_view> block(*this, run);
        for_each_piece(run, [&](file_piece const& piece) {
            try {
                auto const content =
                    detail::unpack_file(block, piece, files()[piece.file].size, text_bytes(piece.file));
                if (content) set_lines(block, piece, detail::as_text(*content));
            } catch (detail::content_error const& fault) {
                block.reject(piece, detail::message("the file ", fault.what()));
            }
        });
        return block;
    }

    /// For the library's own use.
    std::vector<record_run> costly_units() const { return {{0, size()}}; }

private:
    using sums = std::shared_ptr<std::vector<std::uint64_t> const>;

    static file_table checked_table(any_storage from, std::vector<file_info> listed,
                                    compressed_line_records_options const& options) {
        detail::require_positive(options.max_record_bytes, "compressed_line_records: max_record_bytes");
        detail::require_positive(options.max_unpacked_bytes, "compressed_line_records: max_unpacked_bytes");
        return {"compressed_line_records", std::move(from), std::move(listed), {options.detect_changes}};
    }

    static std::uint64_t memory_for(std::uint64_t text, std::uint64_t lines) {
        return text + lines * sizeof(std::string_view);
    }

    /// A file's numbers are the size of its text, and then each line's length.
    static scanner line_finder(compressed_line_records_options const& options) {
        return [options](file_table const& table, scan_range range) {
            auto const& file = table.files()[range.file];
            return detail::naming_file(table, file, [&] { return find_lines(table, file, options); });
        };
    }

    static scan_result find_lines(file_table const& table, file_info const& file,
                                  compressed_line_records_options const& options) {
        detail::file_window window(table, file);
        if (auto const head = window.head(); detail::recognise_format(head).kind != detail::file_kind::compressed)
            detail::fail<detail::content_error>(detail::why_not("compressed", head));
        detail::unpacker content(window);
        detail::line_splitter lines(table, file, options.skip_blank, options.max_record_bytes);
        scan_result found{.numbers = {0}};
        auto const take = [&](detail::found_line const& line) {
            found.numbers.push_back(line.bare.size);
            ++found.records;
        };
        auto text = detail::as_text(content.next());
        if (auto const reason = detail::why_not_text(text); !reason.empty())
            lines.refuse(detail::about_content(text), reason);
        for (bool is_last = false; !is_last; text = detail::as_text(content.next())) {
            is_last = text.empty();
            is_last ? lines.finish(take) : lines.add(text, take);
            if (memory_for(lines.position(), found.records) > options.max_unpacked_bytes)
                detail::refuse_unpacked_size(options.max_unpacked_bytes,
                                             "split it into smaller files, unpack it for line_records");
        }
        found.numbers[0] = lines.position();
        return found;
    }

    std::uint64_t text_bytes(std::size_t file) const { return index_of(file, 0, 1)[0]; }

    sums sum_memory() const {
        auto const memory = [this](std::size_t file) { return memory_for(text_bytes(file), records_of(file).size); };
        return std::make_shared<std::vector<std::uint64_t>>(
            detail::running_sums(files().size(), memory, "the size of the unpacked files"));
    }

    void set_lines(view_block<std::string_view>& block, file_piece const& piece, std::string_view text) const {
        std::uint64_t number = 0;
        auto const take = [&](detail::found_line const& line) {
            if (auto const k = number++ - piece.first; k < piece.size)
                block.set(piece.place + k, text.substr(line.bare.offset, line.bare.size));
        };
        detail::line_splitter lines(*this, files()[piece.file], skip_blank_, no_limit);
        lines.add(text, take);
        lines.finish(take);
        if (number != records_of(piece.file).size) detail::fail<detail::content_error>(detail::not_as_indexed);
    }

    bool skip_blank_;
    sums memory_before_; // For each file, and then of all.
};

} // namespace dataparallel
