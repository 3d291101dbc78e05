#pragma once

// Needs the CMake component `format`.

#include <dataparallel/format/detail/bytes.hpp>
#include <dataparallel/records/file_block.hpp>
#include <dataparallel/records/indexed_files.hpp>

#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {

/// The limits of `decoded_records`, and how ranks share its counting.
struct decoded_records_options {
    count max_file_bytes = detail::default_max_record_bytes; ///< A larger file is refused.
    bool detect_changes = true;                              ///< Checks a file's size and time after each read from it.
    count part_bytes = 16 << 20;                             ///< Ranks share the counting in parts of about this size.
};

namespace detail {

template <class T>
using decoder = std::function<std::vector<T>(std::span<std::byte const> bytes, file_info const& file)>;

template <class Decode>
using decoded_t = typename std::invoke_result_t<Decode&, std::span<std::byte const>, file_info const&>::value_type;

/// Returns why the decoder failed, or nothing.
template <class T>
std::string try_decode(decoder<T> const& decode, std::span<std::byte const> bytes, file_info const& file,
                       std::vector<T>& records) {
    try {
        records = decode(bytes, file);
        return {};
    } catch (std::bad_alloc const&) {
        throw; // No fault of the file's.
    } catch (...) {
        return "the decoder failed: " + what_of(std::current_exception());
    }
}

template <class T>
class decoded_block : public file_block {
public:
    decoded_block(file_table const& table, record_run run, decoder<T> const& decode) : file_block(table, run) {
        table.for_each_piece(run, [&](file_piece const& piece) {
            if (piece.place == 0) skipped_ = piece.first;
            starts_.push_back(piece.place == 0 ? 0 : skipped_ + piece.place);
            auto& records = files_.emplace_back();
            auto const& file = table.files()[piece.file];
            auto const bytes = read(piece, 0, file.size);
            if (!bytes) return;
            if (auto fault = try_decode(decode, *bytes, file, records); !fault.empty())
                reject(piece, std::move(fault));
            else if (auto const counted = table.records_of(piece.file).size; records.size() != counted)
                reject(piece, message("the decoder gave ", records.size(), " records, and ", counted,
                                      " when they were counted; if it has changed, change the key too"));
        });
    }

    typename std::vector<T>::const_reference operator[](std::size_t k) const {
        require_good(k);
        auto const file = segment_of(starts_, skipped_ + k);
        return files_[file][skipped_ + k - starts_[file]];
    }

private:
    std::vector<std::vector<T>> files_;
    std::vector<std::uint64_t> starts_; // Counted from the start of the first file.
    std::uint64_t skipped_ = 0;         // The first file's records before the run.
};

} // namespace detail

/// Files in any format. `decode(bytes, file)` turns a whole file into a `std::vector<T>` of any size, and a record is
/// a `T const&`, which may point into `bytes`. Several threads call `decode` at once, and it must give the same number
/// of records each time. If it throws after the counting, that file's records are bad.
template <class T>
class decoded_records : public indexed_files {
public:
    /// Decodes all the files now, to count their records.
    decoded_records(any_storage from, std::vector<file_info> listed, detail::decoder<T> decode,
                    decoded_records_options const& options = {})
        : indexed_files(checked_table(std::move(from), std::move(listed), decode, options), counter(decode)),
          decode_(std::make_shared<detail::decoder<T>>(std::move(decode))) {}

    /// Collective. All ranks share the counting, and keep the counts in a cache. `cache.key` names the decoder and its
    /// version; the files' names, sizes and times are added to it.
    decoded_records(any_communicator const& comm, any_storage from, std::vector<file_info> listed,
                    detail::decoder<T> decode, build_once_options const& cache,
                    decoded_records_options const& options = {})
        : indexed_files(comm,
                        run_together(comm,
                                     [&] {
                                         if (cache.key.empty())
                                             detail::fail<config_error>(
                                                 "decoded_records: key is empty; name the decoder, as in 'npz-v1'");
                                         return checked_table(std::move(from), std::move(listed), decode, options);
                                     }),
                        counter(decode), cache, {.part_bytes = options.part_bytes},
                        {"record-counts-v1", 0, stored_count}),
          decode_(std::make_shared<detail::decoder<T>>(std::move(decode))) {}

    /// The record's whole file.
    record_run unit(index record) const { return records_of(file_of(record)); }

    /// The stored size of the files that the run touches, and `sizeof(T)` for each of their records.
    std::uint64_t bytes(record_run run) const {
        require_run(run);
        if (run.size == 0) return 0;
        auto const first = file_of(run.first);
        auto const last = file_of(run.end() - 1);
        auto const records = records_of(last).end() - records_of(first).first;
        return bytes_before(last + 1) - bytes_before(first) + records * sizeof(T);
    }

    detail::decoded_block<T> read(record_run run) const { return {*this, run, *decode_}; }

private:
    static file_table checked_table(any_storage from, std::vector<file_info> listed, detail::decoder<T> const& decode,
                                    decoded_records_options const& options) {
        if (!decode) detail::fail<config_error>("decoded_records: the decoder is empty");
        detail::require_positive(options.part_bytes, "decoded_records: part_bytes");
        for (auto const& file : listed)
            if (file.size > options.max_file_bytes)
                detail::fail<data_error>("decoded_records: '", file.name, "': ",
                                         detail::over_limit(file.size, options.max_file_bytes, "max_file_bytes"));
        return {"decoded_records", std::move(from), std::move(listed), {options.detect_changes}};
    }

    /// A file's one number is its count.
    static scanner counter(detail::decoder<T> const& decode) {
        return [&decode](file_table const& table, scan_range range) {
            auto const& file = table.files()[range.file];
            detail::read_buffer<std::byte> const content(file.size);
            table.read_bytes(file, 0, content.all());
            std::vector<T> records;
            if (auto const fault = detail::try_decode(decode, content.all(), file, records); !fault.empty())
                detail::fail<data_error>("decoded_records: '", file.name, "': ", fault);
            return scan_result{records.size(), {records.size()}};
        };
    }

    static detail::index_entry stored_count(file_table const&, std::size_t, std::span<std::uint64_t const> rest) {
        return {.records = rest.empty() ? 0 : rest.front(), .index_bytes = sizeof(std::uint64_t)};
    }

    std::shared_ptr<detail::decoder<T> const> decode_;
};

template <class Decode>
decoded_records(any_storage, std::vector<file_info>, Decode, decoded_records_options const& = {})
    -> decoded_records<detail::decoded_t<Decode>>;

template <class Decode>
decoded_records(any_communicator const&, any_storage, std::vector<file_info>, Decode, build_once_options const&,
                decoded_records_options const& = {}) -> decoded_records<detail::decoded_t<Decode>>;

} // namespace dataparallel
