#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/records/record_source.hpp>
#include <dataparallel/storage/any_storage.hpp>

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

static_assert(std::endian::native == std::endian::little, "the record formats need a little-endian processor");

namespace dataparallel {
namespace detail {

/// The time of change of a file that was not listed. Such a file is compared by its size alone.
inline constexpr std::int64_t unknown_time = std::numeric_limits<std::int64_t>::min();

/// What is the same in every copy of the files: names and sizes.
inline std::uint64_t listing_digest(std::vector<file_info> const& files) {
    digest all;
    for (auto const& file : files) all.add(file.name).add(file.size);
    return all.value();
}

/// 0, and then the sum after each of `term(0)` to `term(terms - 1)`.
template <class Term>
std::vector<std::uint64_t> running_sums(std::size_t terms, Term term, std::string_view what) {
    std::vector<std::uint64_t> sums(terms + 1);
    for (std::size_t k = 0; k < terms; ++k) sums[k + 1] = checked_add(sums[k], term(k), what);
    return sums;
}

} // namespace detail

struct file_table_options {
    bool detect_changes = true; ///< Compares a file's size and time with the listing after reading from it.
};

/// The part of a run that lies in one file.
struct file_piece {
    std::size_t file = 0;    ///< Its place in `files()`.
    std::uint64_t first = 0; ///< The first record's number within the file.
    std::uint64_t size = 0;  ///< In records.
    std::uint64_t place = 0; ///< The first record's place in the run, and so in its block.
};

/// The base of a file format: it numbers the records of a list of files, and reads the files as they were listed.
/// A class that derives from it, calls `set_counts` and adds `bytes` and `read` is a `record_source`.
/// Copies are cheap, and any thread may call it.
class file_table {
public:
    /// `format` starts every message.
    file_table(std::string format, any_storage from, std::vector<file_info> listed, file_table_options options = {}) {
        auto offsets = detail::running_sums(
            listed.size(), [&](std::size_t file) { return listed[file].size; }, "the size of the files");
        std::vector<std::uint64_t> firsts(offsets.size());
        auto made = std::make_shared<listing const>(
            listing{std::move(format), std::move(from), std::move(listed), std::move(offsets), options});
        state_ = std::make_shared<state const>(state{std::move(made), std::move(firsts)});
    }

    std::string const& format_name() const { return state_->listed->format; }
    std::vector<file_info> const& files() const { return state_->listed->files; }

    /// The total size of the files before `files()[file]`. `file` may be their number.
    std::uint64_t bytes_before(std::size_t file) const {
        if (file != files().size()) require_file(file);
        return state_->listed->offsets[file];
    }

    /// A digest of the files' names and sizes, for a checkpoint. Copying the files elsewhere keeps it.
    std::string identity() const { return detail::to_hex(detail::listing_digest(files())); }

    std::uint64_t size() const { return state_->firsts.back(); }

    /// The records of `files()[file]`.
    record_run records_of(std::size_t file) const {
        require_file(file);
        return {state_->firsts[file], state_->firsts[file + 1] - state_->firsts[file]};
    }

    std::size_t file_of(index record) const {
        require_run({record, 1});
        return detail::segment_of(state_->firsts, record);
    }

    record_origin origin(index record) const {
        auto const file = file_of(record);
        return {files()[file].name, record - state_->firsts[file]};
    }

    /// The record alone. A format whose records cannot be read apart defines its own.
    record_run unit(index record) const {
        require_run({record, 1});
        return {record, 1};
    }

    /// Throws a `data_error` unless the run lies within `size()`.
    void require_run(record_run run) const {
        if (run.first > size() || run.size > size() - run.first)
            detail::fail<data_error>(format_name(), ": a run of ", run.size, " from record ", run.first,
                                     " does not lie within the ", size(), " records; plan over size() of them");
    }

    /// Visits the files that the run touches, in order. No piece is empty.
    template <std::invocable<file_piece> Visit>
    void for_each_piece(record_run run, Visit&& visit) const {
        require_run(run);
        auto const& firsts = state_->firsts;
        for (index at = run.first; at < run.end();) {
            auto const file = detail::segment_of(firsts, at);
            auto const end = std::min(run.end(), firsts[file + 1]);
            visit(file_piece{file, at - firsts[file], end - at, at - run.first});
            at = end;
        }
    }

    /// Fills `out` from any file of the storage. If the file is too short, has changed or is gone, it throws a
    /// `data_error`. If the storage fails, it throws that error.
    void read_bytes(file_info const& file, std::uint64_t offset, std::span<std::byte> out) const {
        if (auto const reason = try_read(file, offset, out); !reason.empty())
            detail::fail<data_error>(format_name(), ": '", file.name, "': ", reason);
    }

protected:
    /// `records_in(file)` is the number of records in `files()[file]`. It is called once for each file, in order.
    template <std::invocable<std::size_t> RecordsIn>
    void set_counts(RecordsIn records_in) {
        auto firsts = detail::running_sums(files().size(), std::move(records_in), "the number of records");
        state_ = std::make_shared<state const>(state{state_->listed, std::move(firsts)});
    }

private:
    friend class file_block;
    friend class indexed_files;

    struct listing {
        std::string format;
        any_storage from;
        std::vector<file_info> files;
        std::vector<std::uint64_t> offsets;
        file_table_options options;
    };

    struct state {
        std::shared_ptr<listing const> listed;
        std::vector<std::uint64_t> firsts;
    };

    void require_file(std::size_t file) const {
        if (file >= files().size())
            detail::fail<config_error>(format_name(), ": there is no file ", file, " among ", files().size());
    }

    static bool holds(file_info const& file, std::uint64_t offset, std::uint64_t bytes) {
        return offset <= file.size && bytes <= file.size - offset;
    }

    static std::string too_short(file_info const& file, std::uint64_t offset, std::uint64_t bytes) {
        return detail::message("the file has ", file.size, " bytes, too few for ", bytes, " from byte ", offset,
                               "; it is cut, or its index is damaged");
    }

    static std::string gone(missing_file_error const& failure) {
        return detail::message("the file is gone since it was listed (", failure.what(), ")");
    }

    /// Returns why the file cannot be read as it was listed, or nothing; throws if the storage fails.
    /// It looks at the file after the read, so that a change during the read is seen too.
    [[nodiscard]] std::string try_read(file_info const& file, std::uint64_t offset, std::span<std::byte> out) const {
        if (!holds(file, offset, out.size())) return too_short(file, offset, out.size());
        try {
            if (!out.empty()) state_->listed->from.read(file.name, offset, out);
        } catch (missing_file_error const& failure) {
            return gone(failure);
        } catch (...) {
            // A cut file fails in the same way as a storage that is down.
            if (auto reason = change_if_known(file); !reason.empty()) return reason;
            throw;
        }
        return state_->listed->options.detect_changes ? change(file) : std::string();
    }

    std::string change(file_info const& file) const try {
        auto const now = state_->listed->from.stat(file.name);
        if (now.size == file.size && (now.modified == file.modified || file.modified == detail::unknown_time))
            return {};
        return detail::message("the file changed since it was listed (", file.size, " bytes then, ", now.size, " now",
                               now.size == file.size ? ", with another time of change" : "", "); list the files again");
    } catch (missing_file_error const& failure) {
        return gone(failure);
    }

    std::string change_if_known(file_info const& file) const try { return change(file); } catch (...) {
        return {};
    }

    std::shared_ptr<state const> state_;
};

} // namespace dataparallel
