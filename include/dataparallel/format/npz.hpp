#pragma once

// Needs the CMake component `archive`.

#include <dataparallel/core/array_view.hpp>
#include <dataparallel/format/detail/computed_view.hpp>
#include <dataparallel/format/detail/npz_reader.hpp>
#include <dataparallel/records/file_block.hpp>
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

/// The options of `npz_arrays`.
struct npz_arrays_options {
    std::vector<std::string> arrays = {};                      ///< The names of those to unpack; all, if empty.
    count max_record_bytes = detail::default_max_record_bytes; ///< The most that they may unpack to, together.
};

/// The unpacked arrays of one file from `numpy.savez` or `numpy.savez_compressed`. Copies share them.
class npz_arrays {
public:
    /// No arrays.
    npz_arrays() = default;

    /// Unpacks a whole file, which is not needed afterwards. Throws `data_error` if it is damaged or over the limit.
    explicit npz_arrays(std::span<std::byte const> file, npz_arrays_options const& options = {}) try
        : npz_arrays(detail::file_window(file), options) {
    } catch (detail::content_error const& fault) {
        detail::fail<data_error>("npz_arrays: the file ", fault.what());
    }

    /// Without `.npy`, in the file's order.
    std::span<std::string const> names() const { return held_ ? held_->names : std::span<std::string const>(); }

    /// Whether there is an array of that name.
    bool contains(std::string_view name) const { return std::ranges::find(names(), name) != names().end(); }

    /// It is aligned, and valid while any copy of this is. Throws `data_error` if there is none of that name.
    array_view const& operator[](std::string_view name) const {
        auto const found = std::ranges::find(names(), name);
        if (found == names().end())
            detail::fail<data_error>("npz_arrays: there is no array '", name, "'; there are ",
                                     detail::names_text(names()));
        return held_->arrays[static_cast<std::size_t>(found - names().begin())];
    }

private:
    friend class npz_records;

    struct held {
        std::vector<std::string> names;
        std::vector<array_view> arrays;
        detail::block_memory memory;
    };

    npz_arrays(detail::file_window window, npz_arrays_options const& options) {
        auto const made = std::make_shared<held>();
        for (detail::npz_reader reader(window, options.arrays, options.max_record_bytes); reader.next();) {
            made->names.push_back(reader.name());
            made->arrays.push_back(reader.read_array({made->memory.allocate(reader.bytes()), reader.bytes()}));
        }
        held_ = made;
    }

    std::shared_ptr<held const> held_;
};

/// The options of `npz_records`.
struct npz_records_options {
    std::vector<std::string> arrays = {}; ///< The names of those to read, which every file must have; all, if empty.
    count max_record_bytes = detail::default_max_record_bytes; ///< A file whose arrays unpack to more is refused.
    bool detect_changes = true;  ///< Checks a file's size and time after each read from it.
    count part_bytes = 64 << 20; ///< Ranks share the indexing in parts of about this size.
};

/// One `.npz` file for each sample, in the order given. A record is an `npz_arrays`.
class npz_records : public indexed_files {
public:
    /// Reads the headers of all the files now, and keeps the arrays' sizes in memory.
    npz_records(any_storage from, std::vector<file_info> listed, npz_records_options const& options = {})
        : indexed_files(checked_table(std::move(from), std::move(listed), options), array_finder(options)),
          state_(make_state(options)) {}

    /// Collective. All ranks share the reading, and keep the sizes in a cache, so that a later run reads nothing.
    npz_records(any_communicator const& comm, any_storage from, std::vector<file_info> listed,
                build_once_options const& cache, npz_records_options const& options = {})
        : indexed_files(
              comm, run_together(comm, [&] { return checked_table(std::move(from), std::move(listed), options); }),
              array_finder(options), cache,
              {.version = detail::message("npz-v1 ", options.max_record_bytes, detail::choice_text(options.arrays)),
               .part_bytes = options.part_bytes}),
          state_(run_together(comm, [&] { return make_state(options); })) {}

    /// The size of that array along its first dimension in each file, or 1 for a single number. It is a random-access
    /// view of the index that keeps it alive, and throws `data_error` for a file without the array.
    auto lengths(std::string_view array) const {
        auto const length_of = [name = std::string(array), key = detail::digest_of(array)](
                                   indexed_files const& source, std::size_t file, std::uint64_t) {
            auto const numbers = source.index_of(file);
            for (std::size_t k = 1; k < numbers.size(); k += 2)
                if (numbers[k] == key) return numbers[k + 1];
            detail::fail<data_error>("npz_records: '", source.files()[file].name, "' has no array '", name,
                                     "' among those that are read; choose another for the lengths");
        };
        return detail::view_by_file(*this, length_of);
    }

    /// The memory that the run's arrays take when they are unpacked.
    std::uint64_t bytes(record_run run) const {
        require_run(run);
        return state_->memory_before[run.end()] - state_->memory_before[run.first];
    }

    /// Unpacks the run's files.
    view_block<npz_arrays> read(record_run run) const {
        view_block<npz_arrays> block(*this, run);
        for (std::size_t k = 0; k < run.size; ++k) {
            try {
                read_file(block, {run.first + k, 0, 1, k});
            } catch (detail::content_error const& fault) {
                block.reject(k, detail::message("the file ", fault.what()));
            } catch (data_error const& fault) {
                block.reject(k, fault.what());
            }
        }
        return block;
    }

    /// All of the records, since each is read alone.
    std::vector<record_run> single_reads() const { return {{0, size()}}; }

private:
    struct state {
        npz_arrays_options options;
        std::vector<std::uint64_t> memory_before;
    };

    static file_table checked_table(any_storage from, std::vector<file_info> listed,
                                    npz_records_options const& options) {
        detail::require_positive(options.max_record_bytes, "npz_records: max_record_bytes");
        return {"npz_records", std::move(from), std::move(listed), {options.detect_changes}};
    }

    /// A file's numbers are the bytes that it unpacks to, and then a digest of each array's name and its length.
    static scanner array_finder(npz_records_options const& options) {
        return [options](file_table const& table, scan_range range) {
            auto const& file = table.files()[range.file];
            return detail::naming_file(table, file, [&] {
                scan_result found{1, {0}};
                detail::file_window window(table, file);
                for (detail::npz_reader reader(window, options.arrays, options.max_record_bytes); reader.next();) {
                    auto const shape = reader.read_header().shape;
                    found.numbers[0] += reader.bytes();
                    found.numbers.push_back(detail::digest_of(reader.name()));
                    found.numbers.push_back(shape.empty() ? 1 : shape[0]);
                }
                return found;
            });
        };
    }

    std::shared_ptr<state const> make_state(npz_records_options const& options) const {
        auto const unpacked = [this](std::size_t file) { return index_of(file)[0]; };
        return std::make_shared<state>(state{{options.arrays, options.max_record_bytes},
                                             detail::running_sums(files().size(), unpacked, "the size of the arrays")});
    }

    /// A large file of which only some arrays are wanted is read in parts, and any other at once.
    void read_file(view_block<npz_arrays>& block, file_piece const& piece) const {
        constexpr std::uint64_t small_file = 64 << 10;
        auto const& file = files()[piece.file];
        if (file.size > bytes({piece.file, 1}) + small_file)
            return block.set(piece.place, npz_arrays(detail::file_window(*this, file), state_->options));
        detail::block_memory scratch;
        std::span const packed(scratch.allocate(file.size), file.size);
        if (block.read_into(piece, 0, packed))
            block.set(piece.place, npz_arrays(detail::file_window(packed), state_->options));
    }

    std::shared_ptr<state const> state_;
};

} // namespace dataparallel
