#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/records/record_source.hpp>
#include <dataparallel/storage/any_storage.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

static_assert(std::endian::native == std::endian::little, "the record formats need a little-endian processor");

namespace dataparallel::detail {

inline constexpr std::uint64_t default_max_record_bytes = std::uint64_t{1} << 30;

/// Where each file would start if they were joined, and then their total size.
inline std::vector<std::uint64_t> joined_offsets(std::vector<file_info> const& files) {
    std::vector<std::uint64_t> offsets{0};
    for (auto const& file : files) offsets.push_back(checked_add(offsets.back(), file.size, "the size of the files"));
    return offsets;
}

/// What is the same in every copy of the files: names and sizes.
inline std::uint64_t listing_digest(std::vector<file_info> const& files) {
    digest all;
    for (auto const& file : files) all.add(file.name).add(file.size);
    return all.value();
}

/// The part of a run that lies in one file.
struct file_piece {
    std::size_t file;
    std::uint64_t first; // Within the file.
    std::uint64_t count;
    std::uint64_t place; // Within the run.
};

/// What every format knows: its storage, its files and the number of records in each.
class file_table {
public:
    /// `who` is a literal that starts every message.
    file_table(std::string_view who, any_storage from, std::vector<file_info> files, bool detect_changes)
        : who_(who), storage_(std::move(from)), files_(std::move(files)), detect_changes_(detect_changes) {}

    /// Called once for each file, in order, while the source is made.
    void add_count(std::uint64_t records) { firsts_.push_back(checked_add(size(), records, "the number of records")); }

    std::string_view who() const { return who_; }
    std::vector<file_info> const& files() const { return files_; }
    std::uint64_t size() const { return firsts_.back(); }
    record_run records_of(std::size_t file) const { return {firsts_[file], firsts_[file + 1] - firsts_[file]}; }

    void require(record_run run) const {
        if (run.first > size() || run.size > size() - run.first)
            fail<data_error>(who_, ": a run of ", run.size, " from record ", run.first, " does not lie within the ",
                             size(), " records; plan over size() of them");
    }

    std::size_t file_of(index record) const {
        require({record, 1});
        return segment_of(firsts_, record);
    }

    record_origin origin(index record) const {
        auto const file = file_of(record);
        return {files_[file].name, record - firsts_[file]};
    }

    template <class Visit>
    void for_each_piece(record_run run, Visit&& visit) const {
        require(run);
        for (index at = run.first; at < run.end();) {
            auto const file = segment_of(firsts_, at);
            auto const end = std::min(run.end(), firsts_[file + 1]);
            visit(file_piece{file, at - firsts_[file], end - at, at - run.first});
            at = end;
        }
    }

    /// Reads from a file as it was listed. Returns why that cannot be done, or nothing; throws if the storage fails.
    /// It looks at the file after the read, so that a change during the read is seen too.
    [[nodiscard]] std::string try_read(file_info const& file, std::uint64_t offset, std::span<std::byte> out) const {
        try {
            if (!out.empty()) storage_.read(file.name, offset, out);
        } catch (missing_file_error const& failure) {
            return gone(failure);
        } catch (...) {
            // A cut file fails in the same way as a storage that is down.
            if (auto reason = change_if_known(file); !reason.empty()) return reason;
            throw;
        }
        return detect_changes_ ? change(file) : std::string();
    }

    void read(file_info const& file, std::uint64_t offset, std::span<std::byte> out) const {
        if (auto const reason = try_read(file, offset, out); !reason.empty())
            fail<data_error>(who_, ": '", file.name, "': ", reason);
    }

private:
    static std::string gone(missing_file_error const& failure) {
        return message("the file is gone since it was listed (", failure.what(), ")");
    }

    std::string change(file_info const& file) const try {
        auto const now = storage_.stat(file.name);
        if (now.size == file.size && now.modified == file.modified) return {};
        return message("the file changed since it was listed (", file.size, " bytes then, ", now.size, " now",
                       now.size == file.size ? ", with another time of change" : "", "); list the files again");
    } catch (missing_file_error const& failure) {
        return gone(failure);
    }

    std::string change_if_known(file_info const& file) const try { return change(file); } catch (...) {
        return {};
    }

    std::string_view who_;
    any_storage storage_;
    std::vector<file_info> files_;
    std::vector<std::uint64_t> firsts_ = std::vector<std::uint64_t>(1);
    bool detect_changes_;
};

/// The members that all our record sources share. `State` derives from `file_table`; copies of a source share it.
template <class State>
class file_source {
public:
    std::uint64_t size() const { return state_->size(); }
    record_origin origin(index record) const { return state_->origin(record); }
    record_run unit(index record) const {
        state_->require({record, 1});
        return {record, 1};
    }

    std::vector<file_info> const& files() const { return state_->files(); }

    /// The records of `files()[file]`.
    record_run records_of(std::size_t file) const {
        if (file >= files().size())
            fail<config_error>(state_->who(), ": there is no file ", file, " among ", files().size());
        return state_->records_of(file);
    }

    /// A digest of the files' names and sizes, for a checkpoint. Copying the files elsewhere keeps it.
    std::string identity() const { return to_hex(listing_digest(files())); }

protected:
    explicit file_source(std::shared_ptr<State const> state) : state_(std::move(state)) {}

    std::shared_ptr<State const> state_;
};

} // namespace dataparallel::detail
