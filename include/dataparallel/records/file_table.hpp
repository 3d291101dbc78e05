#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/core/piece.hpp>
#include <dataparallel/records/record_source.hpp>
#include <dataparallel/storage/any_storage.hpp>
#include <dataparallel/storage/detail/local_folder.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

static_assert(std::endian::native == std::endian::little, "the record formats need a little-endian processor");

namespace dataparallel {
namespace detail {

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

/// What a `file_table` checks as it reads.
struct file_table_options {
    bool detect_changes = true; ///< Compares a file's size and time with the listing, once for each block.
};

/// The part of a run that lies in one file.
struct file_piece {
    std::size_t file = 0;    ///< Its place in `files()`.
    std::uint64_t first = 0; ///< The first record's number within the file.
    std::uint64_t size = 0;  ///< In records.
    std::uint64_t place = 0; ///< The first record's place in the run, and so in its block.
};

/// Where the records of a `file_piece` lie in their file.
struct byte_range {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;

    friend void serialize(auto& archive, std::same_as<byte_range> auto& value) { archive(value.offset, value.size); }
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

    /// What the reader's messages start with.
    std::string const& format_name() const { return state_->listed->format; }
    /// The list, in the sequence in which records are numbered.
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

    /// The place in `files()` of the file that holds a record.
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
        if (run.first > size() || run.size > size() - run.first) refuse_run(run);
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
        if (auto const reason = try_read(file, std::array{detail::byte_request{offset, out}}); !reason.empty())
            detail::fail<data_error>(format_name(), ": '", file.name, "': ", reason);
    }

protected:
    /// Whether the storage is a `mapped_storage`, so that blocks give views of the files.
    bool is_mapped() const { return local() != nullptr && local()->is_mapped(); }

    /// For a format's `advise`: starts to fetch the records of `parts` into the page cache, and returns whether the
    /// storage can. `locate` gets a piece of one record, whose `place` is its place in `parts`.
    template <std::invocable<file_piece> Locate>
    bool advise_pieces(std::span<piece const> parts, Locate locate) const {
        if (local() == nullptr) return false;
        std::vector<file_range> ranges;
        ranges.reserve(parts.size());
        for (std::size_t place = 0; place < parts.size(); ++place) {
            auto const file = file_of(parts[place].sample);
            byte_range const range = locate(file_piece{file, parts[place].sample - state_->firsts[file], 1, place});
            if (range.size != 0 && holds(files()[file], range.offset, range.size))
                ranges.push_back({file, range.offset, range.offset + range.size});
        }
        advise_ranges(ranges);
        return true;
    }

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

    struct file_range {
        std::size_t file;
        std::uint64_t first;
        std::uint64_t end;
    };

    detail::local_folder const* local() const { return state_->listed->from.local_; }
    bool detects_changes() const { return state_->listed->options.detect_changes; }

    /// Ranges that less than a page parts are joined. The system cuts long advice short, so joining stops early.
    void advise_ranges(std::vector<file_range>& ranges) const {
        constexpr std::uint64_t page = 4096;
        constexpr std::uint64_t longest = std::uint64_t{128} << 10;
        std::ranges::sort(ranges, {}, [](file_range const& range) { return std::tuple(range.file, range.first); });
        for (auto next = ranges.begin(); next != ranges.end();) {
            auto joined = *next++;
            while (next != ranges.end() && next->file == joined.file && next->first < joined.end + page &&
                   next->end - joined.first <= longest)
                joined.end = std::max(joined.end, next++->end);
            local()->advise(files()[joined.file], joined.first, joined.end - joined.first);
        }
    }

    /// Apart from the check, so that the check is inlined for each record.
    [[noreturn, gnu::cold, gnu::noinline]] void refuse_run(record_run run) const {
        detail::fail<data_error>(format_name(), ": a run of ", run.size, " from record ", run.first,
                                 " does not lie within the ", size(), " records; plan over size() of them");
    }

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

    /// Fills `byte_request`s. Returns why the file cannot be read as it was listed, or nothing; throws if the storage
    /// fails. It looks at the file once, after the reads, so that a change during them is seen too.
    template <class Requests>
    [[nodiscard]] std::string try_read(file_info const& file, Requests const& requests) const {
        bool reads = false;
        for (detail::byte_request const& one : requests) {
            if (!holds(file, one.offset, one.out.size())) return too_short(file, one.offset, one.out.size());
            reads = reads || !one.out.empty();
        }
        std::optional<file_info> now;
        try {
            if (reads && local() != nullptr)
                now = local()->read(file.name, requests, detects_changes());
            else
                for (detail::byte_request const& one : requests)
                    if (!one.out.empty()) state_->listed->from.read(file.name, one.offset, one.out);
        } catch (missing_file_error const& failure) {
            return gone(failure);
        } catch (...) {
            // A cut file fails in the same way as a storage that is down.
            if (auto reason = change_if_known(file); !reason.empty()) return reason;
            throw;
        }
        if (!detects_changes()) return {};
        return now ? difference(file, *now) : change(file);
    }

    static std::string difference(file_info const& file, file_info const& now) {
        if (detail::is_as_listed(now, file)) return {};
        return detail::message("the file changed since it was listed (", file.size, " bytes then, ", now.size, " now",
                               now.size == file.size ? ", with another time of change" : "", "); list the files again");
    }

    std::string change(file_info const& file) const try {
        return difference(file, state_->listed->from.stat(file.name));
    } catch (missing_file_error const& failure) {
        return gone(failure);
    }

    std::string change_if_known(file_info const& file) const try { return change(file); } catch (...) {
        return {};
    }

    std::shared_ptr<state const> state_;
};

} // namespace dataparallel
