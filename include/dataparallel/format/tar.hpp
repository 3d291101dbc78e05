#pragma once

// Needs the CMake component `archive`.

#include <dataparallel/format/detail/computed_view.hpp>
#include <dataparallel/format/detail/tar_block.hpp>
#include <dataparallel/format/detail/tar_scan.hpp>
#include <dataparallel/format/tar_sample.hpp>
#include <dataparallel/records/indexed_files.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel {

/// The options of `tar_records`.
struct tar_records_options {
    std::vector<std::string> members = {};                     ///< Those to read, as in {"jpg", "cls"}; all, if empty.
    count max_record_bytes = detail::default_max_record_bytes; ///< A shard with a larger sample is refused.
    /// A compressed shard that unpacks to more is refused.
    count max_unpacked_bytes = detail::default_max_unpacked_bytes;
    bool detect_changes = true;  ///< Checks a file's size and time after each read from it.
    count part_bytes = 64 << 20; ///< Ranks share the indexing in parts of about this size, of whole shards.
};

/// WebDataset's tar shards, with random access. A record is a `tar_sample`: the files of a shard whose paths are the
/// same up to the first dot of their names. A compressed shard is unpacked whole.
class tar_records : public indexed_files {
public:
    /// Reads the headers of all the shards now, and keeps the index in memory.
    tar_records(any_storage from, std::vector<file_info> listed, tar_records_options const& options = {})
        : indexed_files(checked_table(std::move(from), std::move(listed), options), sample_finder(options)),
          shards_(sum_shards()) {}

    /// Collective. All ranks share the reading, and keep the index in a cache, so that a later run reads nothing.
    tar_records(any_communicator const& comm, any_storage from, std::vector<file_info> listed,
                build_once_options const& cache, tar_records_options const& options = {})
        : indexed_files(comm,
                        run_together(comm, [&] { return checked_table(std::move(from), std::move(listed), options); }),
                        sample_finder(options), cache,
                        {.version = detail::message("tar-v1 ", options.max_record_bytes, " ",
                                                    options.max_unpacked_bytes, detail::choice_text(options.members)),
                         .part_bytes = options.part_bytes}),
          shards_(run_together(comm, [this] { return sum_shards(); })) {}

    /// The bytes of one member in each sample, or of all that are read if `member` is empty. It is a random-access
    /// view of the index that keeps it alive, and throws `data_error` for a sample without the member.
    auto lengths(std::string_view member = {}) const {
        return detail::view_by_file(*this, [name = std::string(member)](auto const& source, auto file, auto sample) {
            return source.length_of(file, sample, name);
        });
    }

    /// The record alone, or its whole shard if that is compressed.
    record_run unit(index record) const {
        if (!shards_->any_compressed) return file_table::unit(record);
        auto const file = file_of(record);
        return is_compressed(file) ? records_of(file) : record_run{record, 1};
    }

    /// The stored size of the run's members, and the unpacked size of the compressed shards that it touches.
    std::uint64_t bytes(record_run run) const {
        require_run(run);
        if (run.size == 0) return 0;
        auto const first = file_of(run.first);
        auto const last = run.size == 1 ? first : file_of(run.end() - 1);
        auto const& before = shards_->bytes_before;
        return (is_compressed(last) ? before[last + 1] : before[last] + stored_before(last, run.end())) -
               (is_compressed(first) ? before[first] : before[first] + stored_before(first, run.first));
    }

    /// Reads neighbouring members together, and leaves out long stretches of others.
    detail::tar_block read(record_run run) const { return {*this, run}; }

    /// As `read`, for several runs.
    detail::tar_block read_runs(std::span<record_run const> runs) const { return {*this, runs}; }

    /// Whether members are views of mapped files.
    bool reads_are_views() const { return is_mapped() && !shards_->any_compressed; }

    /// Starts to fetch the records into the page cache, and returns whether the storage can.
    bool advise(std::span<piece const> parts) const {
        std::vector<byte_range> ranges;
        return advise_pieces(parts, [&](file_piece const& piece) {
            detail::find_tar_ranges(*this, piece, ranges); // Of a sample in several stretches, the longest.
            return ranges.empty() ? byte_range{} : std::ranges::max(ranges, {}, &byte_range::size);
        });
    }

    /// For the library's own use.
    std::vector<record_run> costly_units() const {
        std::vector<record_run> compressed;
        for (std::size_t file = 0; file < files().size(); ++file) {
            if (!is_compressed(file)) continue;
            if (compressed.empty() || compressed.back().end() != records_of(file).first)
                compressed.push_back({records_of(file).first, 0});
            compressed.back().size += records_of(file).size;
        }
        return compressed;
    }

private:
    struct shards {
        std::vector<std::uint64_t> bytes_before; // What `bytes` gives for the earlier ones.
        bool any_compressed = false;
    };

    static file_table checked_table(any_storage from, std::vector<file_info> listed,
                                    tar_records_options const& options) {
        detail::require_positive(options.max_record_bytes, "tar_records: max_record_bytes");
        detail::require_positive(options.max_unpacked_bytes, "tar_records: max_unpacked_bytes");
        for (auto const& name : options.members)
            if (name.starts_with('.') || name != detail::tar_member_name(name))
                detail::fail<config_error>("tar_records: members has '", name,
                                           "'; give names in lower case and without the first dot, as in 'jpg'");
        return {"tar_records", std::move(from), std::move(listed), {options.detect_changes}};
    }

    static scanner sample_finder(tar_records_options const& options) {
        return
            [wanted = detail::tar_scan_options{options.members, options.max_record_bytes, options.max_unpacked_bytes}](
                file_table const& table, scan_range range) {
                auto const& file = table.files()[range.file];
                detail::file_window window(table, file);
                return detail::naming_file(table, file, [&] { return detail::tar_scan(wanted).run(window); });
            };
    }

    bool is_compressed(std::size_t file) const {
        return shards_->any_compressed && detail::unpacked_tar_bytes(*this, file) != 0;
    }

    /// Within the file.
    std::uint64_t stored_before(std::size_t file, index record) const {
        return index_of(file, 1 + 2 * (record - records_of(file).first), 1)[0];
    }

    std::shared_ptr<shards const> sum_shards() const {
        auto const made = std::make_shared<shards>();
        auto const bytes_of = [&](std::size_t file) {
            auto const unpacked = detail::unpacked_tar_bytes(*this, file);
            made->any_compressed = made->any_compressed || unpacked != 0;
            return unpacked != 0 ? unpacked : stored_before(file, records_of(file).end());
        };
        made->bytes_before = detail::running_sums(files().size(), bytes_of, "the size of the shards");
        return made;
    }

    std::uint64_t length_of(std::size_t file, std::uint64_t sample, std::string_view member) const {
        detail::tar_description const found(*this, file, sample);
        auto names = found.names();
        auto const key = detail::tar_description::take_name(names);
        std::uint64_t sum = 0;
        for (std::size_t k = 0; k < found.members(); ++k) {
            if (!member.empty() && detail::tar_description::take_name(names) == member) return found.place_of(k).size;
            sum += found.place_of(k).size;
        }
        if (!member.empty())
            detail::fail<data_error>("tar_records: the sample '", key, "' of '", files()[file].name,
                                     "' has no member '", member,
                                     "' among those that are read; choose another for "
                                     "the lengths, or none");
        return sum;
    }

    std::shared_ptr<shards const> shards_;
};

} // namespace dataparallel
