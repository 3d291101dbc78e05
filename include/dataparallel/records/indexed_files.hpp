#pragma once

// Needs the CMake component `format`.

#include <dataparallel/records/detail/stored_index.hpp>
#include <dataparallel/records/file_table.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {

/// The bytes that one call of a scan covers: a whole file, unless `splits_files` is set.
struct scan_range {
    std::size_t file = 0; ///< Its place in `files()`.
    std::uint64_t first = 0;
    std::uint64_t end = 0;
};

struct scan_result {
    std::uint64_t records = 0;
    std::vector<std::uint64_t> numbers = {}; ///< Any that the format needs later, such as offsets and lengths.
};

struct indexed_files_options {
    /// Names the scan, its version and the options that change its results, as in "prefixed-v1". It is required.
    std::string version = {};
    count part_bytes = 64 << 20; ///< Ranks share the scanning in parts of about this size.
    /// Whether a scan can start anywhere in a file, and give the records that start within its range. Ranks then share
    /// large files too, and a file's results are joined in order.
    bool splits_files = false;
};

/// A `file_table` for a format that must scan its files to find their records. It keeps what the scan gives.
///
/// `scan(table, range)` reads through `table.read_bytes`. Its result must depend only on that file's bytes. Several
/// threads may call it at once, and it is not kept after the constructor.
class indexed_files : public file_table {
public:
    using scanner = std::function<scan_result(file_table const& table, scan_range range)>;

    /// Scans all the files now, and keeps the index in memory.
    indexed_files(file_table table, scanner const& scan) : file_table(std::move(table)) {
        require_scan(scan);
        auto const made = std::make_shared<numbers>();
        set_counts([&](std::size_t file) {
            auto found = scan(*this, {file, 0, files()[file].size});
            made->in_memory.push_back(std::move(found.numbers));
            return found.records;
        });
        made->of_file.assign(made->in_memory.begin(), made->in_memory.end());
        numbers_ = made;
    }

    /// Collective. All ranks share the scanning, keep the index in a cache and map it, so that a later run scans
    /// nothing. The version and the files' names, sizes and times are added to `cache.key`, which may be empty.
    indexed_files(any_communicator const& comm, file_table table, scanner const& scan, build_once_options const& cache,
                  indexed_files_options const& options)
        : indexed_files(comm, std::move(table), scan, cache, options,
                        {"file-index-v1", detail::digest_of(options.version), nullptr}) {}

    /// The numbers that the scan gave for `files()[file]`. Valid while any copy of the table is.
    std::span<std::uint64_t const> index_of(std::size_t file) const {
        require_file(file);
        return numbers_->of_file[file];
    }

protected:
    /// For the formats whose indexes have a released layout of their own.
    indexed_files(any_communicator const& comm, file_table table, scanner const& scan, build_once_options const& cache,
                  indexed_files_options const& options, detail::index_layout const& layout)
        : file_table(std::move(table)) {
        run_together(comm, [&] {
            require_scan(scan);
            detail::require_positive(options.part_bytes, format_name() + ": part_bytes");
            if (options.version.empty() && !layout.derive_entry)
                detail::fail<config_error>(format_name(), ": version is empty; name the scan, as in 'prefixed-v1'");
        });
        auto const folder = detail::build_index(
            comm, *this, cache, layout, options.part_bytes, [&](auto first, auto end, detail::index_writer& out) {
                for (auto const range : ranges_within(first, end, options.splits_files)) {
                    auto const found = scan(*this, range);
                    out.add({range.file, found.records, found.numbers.size()}, found.numbers);
                }
            });
        run_together(comm, [&] {
            auto stored = detail::map_index(folder, *this, layout);
            set_counts([&](std::size_t file) { return stored.records[file]; });
            numbers_ = std::make_shared<numbers const>(numbers{{}, stored.mapped, std::move(stored.of_file)});
        });
        detail::digest counts;
        for (auto const first : state_->firsts) counts.add(first);
        check_agreement(comm, size(), "the number of records in their copies of the files or of the index");
        check_agreement(comm, counts.value(), "the number of records in each of their copies of the files");
    }

private:
    struct numbers {
        std::vector<std::vector<std::uint64_t>> in_memory;
        detail::os::mapping mapped;
        std::vector<std::span<std::uint64_t const>> of_file;
    };

    void require_scan(scanner const& scan) const {
        if (!scan) detail::fail<config_error>(format_name(), ": the scan is empty");
    }

    /// What belongs to the bytes from `first` up to `end` of the joined files. A file that is not split belongs where
    /// it starts.
    std::vector<scan_range> ranges_within(std::uint64_t first, std::uint64_t end, bool splits_files) const {
        auto const starts = std::span(state_->listed->offsets).first(files().size());
        auto file = static_cast<std::size_t>(std::ranges::lower_bound(starts, first) - starts.begin());
        if (splits_files && bytes_before(file) > first) --file;
        std::vector<scan_range> found;
        for (; file < starts.size() && starts[file] < end; ++file) {
            auto const whole = files()[file].size;
            found.push_back({file, std::max(first, starts[file]) - starts[file],
                             splits_files ? std::min(whole, end - starts[file]) : whole});
        }
        return found;
    }

    std::shared_ptr<numbers const> numbers_;
};

} // namespace dataparallel
