#pragma once

// Needs the CMake component `format`.

#include <dataparallel/records/detail/index_builder.hpp>
#include <dataparallel/records/file_table.hpp>

#include <atomic>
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

/// What a scan of `indexed_files` found in its part of a file.
struct scan_result {
    std::uint64_t records = 0;
    std::vector<std::uint64_t> numbers = {}; ///< Any that the format needs later, such as offsets and lengths.
};

/// What identifies a cached scan, and how ranks share it.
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
        auto const made = std::make_shared<std::vector<file_numbers>>(files().size());
        set_counts([&](std::size_t file) {
            auto found = scan(*this, {file, 0, files()[file].size});
            (*made)[file].size = found.numbers.size();
            (*made)[file].table = detail::shared_table(std::move(found.numbers));
            return found.records;
        });
        numbers_ = made;
    }

    /// Collective. All ranks share the scanning, keep the index in a cache and map it, so that a later run scans
    /// nothing. After a change in the list, only new and changed files are scanned. The version and the files' names,
    /// sizes and times are added to `cache.key`, which may be empty.
    indexed_files(any_communicator const& comm, file_table table, scanner const& scan, build_once_options const& cache,
                  indexed_files_options const& options)
        : indexed_files(comm, std::move(table), scan, cache, options,
                        {"file-index-v1", detail::digest_of(options.version)}) {}

    /// The numbers that the scan gave for `files()[file]`. Valid while any copy of the table is. If they come from a
    /// cache, the first call checks them all, and throws a `cache_error` if they are damaged.
    std::span<std::uint64_t const> index_of(std::size_t file) const {
        require_file(file);
        file_numbers const& own = (*numbers_)[file];
        if (!own.is_checked.load(std::memory_order_relaxed)) {
            own.table.checked(own.first, own.size);
            own.is_checked.store(true, std::memory_order_relaxed);
        }
        return own.table.unchecked().subspan(own.first, own.size);
    }

    /// `size` of them from `first` on. It checks only their pages, so a large index costs nothing at the start.
    std::span<std::uint64_t const> index_of(std::size_t file, std::uint64_t first, std::uint64_t size) const {
        require_file(file);
        file_numbers const& own = (*numbers_)[file];
        if (first > own.size || size > own.size - first)
            detail::fail<config_error>(format_name(), ": the scan of '", files()[file].name, "' gave ", own.size,
                                       " numbers, too few for ", size, " from number ", first);
        return own.table.checked(own.first + first, size);
    }

protected:
    /// For the library's own use: for the formats whose indexes have a released layout of their own.
    indexed_files(any_communicator const& comm, file_table table, scanner const& scan, build_once_options const& cache,
                  indexed_files_options const& options, detail::index_layout const& layout)
        : file_table(std::move(table)) {
        run_together(comm, [&] {
            require_scan(scan);
            detail::require_positive(options.part_bytes, format_name() + ": part_bytes");
            if (options.version.empty() && !layout.derive_entry)
                detail::fail<config_error>(format_name(), ": version is empty; name the scan, as in 'prefixed-v1'");
        });
        auto const scan_bytes = [&](detail::file_range range) {
            auto const found = scan(*this, {range.file, range.first, range.end});
            return detail::scanned_range{found.records, detail::copy_of_bytes(found.numbers)};
        };
        auto const folder = detail::index_builder(*this, {layout, options.part_bytes, options.splits_files, scan_bytes})
                                .build(comm, cache);
        run_together(comm, [&] { take_numbers(detail::map_numbers(folder, *this, layout)); });
        detail::digest counts;
        for (auto const first : state_->firsts) counts.add(first);
        check_agreement(comm, size(), "the number of records in their copies of the files or of the index");
        check_agreement(comm, counts.value(), "the number of records in each of their copies of the files");
    }

private:
    struct file_numbers {
        detail::shared_table<std::uint64_t> table;
        std::uint64_t first = 0;
        std::uint64_t size = 0;
        mutable std::atomic<bool> is_checked = false;
    };

    void require_scan(scanner const& scan) const {
        if (!scan) detail::fail<config_error>(format_name(), ": the scan is empty");
    }

    void take_numbers(detail::mapped_numbers const& mapped) {
        auto const made = std::make_shared<std::vector<file_numbers>>(files().size());
        std::uint64_t first = 0;
        set_counts([&](std::size_t file) {
            file_numbers& own = (*made)[file];
            own.table = mapped.numbers;
            own.size = mapped.entries[file].index_bytes / sizeof(std::uint64_t);
            own.first = std::exchange(first, first + own.size);
            return mapped.entries[file].records;
        });
        numbers_ = made;
    }

    std::shared_ptr<std::vector<file_numbers> const> numbers_;
};

} // namespace dataparallel
