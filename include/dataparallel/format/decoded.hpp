#pragma once

// Needs the CMake component `format`.

#include <dataparallel/format/detail/block.hpp>
#include <dataparallel/format/detail/stored_index.hpp>

#include <functional>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {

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

/// A file's records, or why it has none. They may point into its bytes.
template <class T>
struct decoded_file {
    read_buffer<std::byte> bytes;
    std::vector<T> records;
    std::string fault;
};

template <class T>
struct decoded_table : file_table {
    decoded_table(any_storage from, std::vector<file_info> listed, decoder<T> given,
                  decoded_records_options const& options)
        : file_table("decoded_records", std::move(from), std::move(listed), options.detect_changes),
          decode(std::move(given)),
          offsets(joined_offsets(files())) {
        if (!decode) fail<config_error>(who(), ": the decoder is empty");
        require_positive(options.part_bytes, "decoded_records: part_bytes");
        for (auto const& file : files())
            if (file.size > options.max_file_bytes)
                fail<data_error>(who(), ": '", file.name,
                                 "': ", over_limit(file.size, options.max_file_bytes, "max_file_bytes"));
    }

    decoded_file<T> load(file_info const& file) const {
        decoded_file<T> loaded{read_buffer<std::byte>(file.size), {}, {}};
        loaded.fault = try_read(file, 0, loaded.bytes.all());
        try {
            if (loaded.fault.empty()) loaded.records = decode(loaded.bytes.all(), file);
        } catch (std::bad_alloc const&) {
            throw; // No fault of the file's.
        } catch (...) {
            loaded.fault = "the decoder failed: " + what_of(std::current_exception());
        }
        return loaded;
    }

    /// The counts of the files that start from byte `first` up to `end` of the joined files.
    std::vector<std::uint64_t> scan(std::uint64_t first, std::uint64_t end) const {
        std::vector<std::uint64_t> counts;
        auto file = static_cast<std::size_t>(std::ranges::lower_bound(offsets, first) - offsets.begin());
        for (; file < files().size() && offsets[file] < end; ++file) {
            auto const loaded = load(files()[file]);
            if (!loaded.fault.empty()) fail<data_error>(who(), ": '", files()[file].name, "': ", loaded.fault);
            counts.push_back(loaded.records.size());
        }
        return counts;
    }

    void adopt(std::span<std::uint64_t const> counts) {
        if (counts.size() != files().size())
            fail<cache_error>(who(), ": the index has ", counts.size(), " counts for ", files().size(), " files");
        for (auto const records : counts) add_count(records);
    }

    decoder<T> decode;
    std::vector<std::uint64_t> offsets;
};

template <class T>
class decoded_block : public block_base {
public:
    decoded_block(std::shared_ptr<decoded_table<T> const> const& table, record_run run) : block_base(table, run) {
        table->for_each_piece(run, [&](file_piece const& piece) {
            auto loaded = table->load(table->files()[piece.file]);
            auto const counted = table->records_of(piece.file).size;
            if (loaded.fault.empty() && loaded.records.size() != counted)
                loaded.fault = message("the decoder gave ", loaded.records.size(), " records, and ", counted,
                                       " when they were counted; if it has changed, change the key too");
            reject(piece.place, piece.count, loaded.fault);
            if (piece.place == 0) skipped_ = piece.first;
            starts_.push_back(piece.place == 0 ? 0 : skipped_ + piece.place);
            files_.push_back(std::move(loaded));
        });
    }

    typename std::vector<T>::const_reference operator[](std::size_t k) const {
        require_good(k);
        auto const file = segment_of(starts_, skipped_ + k);
        return files_[file].records[skipped_ + k - starts_[file]];
    }

private:
    std::vector<decoded_file<T>> files_;
    std::vector<std::uint64_t> starts_; // Counted from the start of the first file.
    std::uint64_t skipped_ = 0;         // The first file's records before the run.
};

} // namespace detail

/// Files in any format. `decode(bytes, file)` turns a whole file into a `std::vector<T>` of any size, and a record is
/// a `T const&`, which may point into `bytes`. Several threads call `decode` at once, and it must give the same number
/// of records each time. If it throws after the counting, that file's records are bad.
template <class T>
class decoded_records : public detail::file_source<detail::decoded_table<T>> {
    using table = detail::decoded_table<T>;

public:
    /// Decodes all the files now, to count their records.
    decoded_records(any_storage from, std::vector<file_info> listed, detail::decoder<T> decode,
                    decoded_records_options const& options = {})
        : detail::file_source<table>([&] {
              auto made = std::make_shared<table>(std::move(from), std::move(listed), std::move(decode), options);
              made->adopt(made->scan(0, no_limit));
              return made;
          }()) {}

    /// Collective. All ranks share the counting, and keep the counts in a cache. `cache.key` names the decoder and its
    /// version; the files' names, sizes and times are added to it.
    decoded_records(any_communicator const& comm, any_storage from, std::vector<file_info> listed,
                    detail::decoder<T> decode, build_once_options const& cache,
                    decoded_records_options const& options = {})
        : detail::file_source<table>([&] {
              auto made = run_together(comm, [&] {
                  if (cache.key.empty())
                      detail::fail<config_error>("decoded_records: key is empty; name the decoder, as in 'npz-v1'");
                  return std::make_shared<table>(std::move(from), std::move(listed), std::move(decode), options);
              });
              detail::stored_index(
                  comm, *made, cache, "record-counts-v1", 0, options.part_bytes,
                  [&](auto first, auto end) { return made->scan(first, end); },
                  [&](detail::number_column const& counts) { made->adopt(counts.numbers()); });
              return made;
          }()) {}

    /// The record's whole file.
    record_run unit(index record) const { return this->state_->records_of(this->state_->file_of(record)); }

    /// The stored size of the files that the run touches, and `sizeof(T)` for each of their records.
    std::uint64_t bytes(record_run run) const {
        auto const& state = *this->state_;
        state.require(run);
        if (run.size == 0) return 0;
        auto const first = state.file_of(run.first);
        auto const last = state.file_of(run.end() - 1);
        auto const records = state.records_of(last).end() - state.records_of(first).first;
        return state.offsets[last + 1] - state.offsets[first] + records * sizeof(T);
    }

    detail::decoded_block<T> read(record_run run) const { return {this->state_, run}; }
};

template <class Decode>
decoded_records(any_storage, std::vector<file_info>, Decode, decoded_records_options const& = {})
    -> decoded_records<detail::decoded_t<Decode>>;

template <class Decode>
decoded_records(any_communicator const&, any_storage, std::vector<file_info>, Decode, build_once_options const&,
                decoded_records_options const& = {}) -> decoded_records<detail::decoded_t<Decode>>;

} // namespace dataparallel
