#pragma once

#include <dataparallel/cache/build_once.hpp>
#include <dataparallel/os/thread_pool.hpp>
#include <dataparallel/records/detail/earlier_indexes.hpp>
#include <dataparallel/records/same_files.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// The scans that one rank has under way.
inline constexpr std::size_t scans_at_once = 16;

/// Bytes of one file.
struct file_range {
    std::uint64_t file = 0;
    std::uint64_t first = 0;
    std::uint64_t end = 0;
};

struct scanned_range {
    std::uint64_t records = 0;
    std::vector<std::byte> index = {};
    std::vector<std::byte> notes = {};
};

template <class T>
std::vector<std::byte> copy_of_bytes(std::vector<T> const& items) {
    auto const bytes = std::as_bytes(std::span(items));
    return {bytes.begin(), bytes.end()};
}

struct index_recipe {
    index_layout layout;
    std::uint64_t part_bytes = 0;
    bool splits_files = false;
    std::function<scanned_range(file_range)> scan;
    /// May add files that are worked out from the joined index.
    std::function<void(disk::path const& staging)> finish = {};
};

/// Builds the index of a list of files. Ranks scan the files that no earlier index has, in parts of the joined bytes.
/// One rank then joins the scans and what the earlier indexes have.
class index_builder {
public:
    index_builder(file_table const& table, index_recipe recipe) : table_(table), recipe_(std::move(recipe)) {}

    /// Collective. Returns the index's folder.
    disk::path build(any_communicator const& comm, build_once_options options) {
        constexpr std::uint64_t max_parts = 4096;
        auto const& files = table_.files();
        check_same_files(comm, files);

        // Copies on different nodes have times of their own, and a change in any of them calls for a new index.
        digest times;
        for (auto const& file : files) times.add(static_cast<std::uint64_t>(file.modified));
        auto const all_times = all_gather(comm, times.value());
        std::set const copies(all_times.begin(), all_times.end());
        set_file_keys(comm, options.key, copies.size() > 1,
                      std::ranges::find(all_times, times.value()) - all_times.begin() == comm.rank());
        cache_key key(recipe_.layout.kind);
        key.add("key", options.key).add("files", listing_digest(files)).add("settings", recipe_.layout.settings);
        for (auto const copy : copies) key.add("times", copy);
        options.key = key;
        directory_ = options.directory;

        auto const total = table_.bytes_before(files.size());
        auto const parts = std::clamp<std::uint64_t>(ceil_div(total, recipe_.part_bytes), 1, max_parts);
        auto const stride = ceil_div(total, parts);
        return build_once(
            comm, options, parts,
            [&](std::uint64_t part, disk::path const& staging) {
                scan_part(part * stride, part + 1 == parts ? no_limit.value() : (part + 1) * stride, staging);
            },
            [&](disk::path const& finished, disk::path const& staging) { join(finished, parts, staging); });
    }

private:
    /// A part's file `scans` has one of these for each scan, and its file `results` has their indexes and notes.
    struct scan_entry {
        file_range range;
        std::uint64_t records = 0;
        std::uint64_t index_bytes = 0;
        std::uint64_t note_bytes = 0;
    };

    struct finished_scan {
        scan_entry entry;
        std::uint64_t part = 0;
        std::uint64_t offset = 0;
    };

    /// Collective. Where the copies of a file differ in time, its key covers the time of each.
    void set_file_keys(any_communicator const& comm, std::string const& user_key, bool copies_differ,
                       bool speaks_for_copy) {
        auto const& files = table_.files();
        for (auto const& file : files) file_keys_.push_back(digest_of(static_cast<std::uint64_t>(file.modified)));
        if (copies_differ) {
            auto least = file_keys_;
            auto sums = file_keys_;
            for (auto& term : sums) term = speaks_for_copy ? term >> 20 : 0;
            all_reduce(comm, std::span(least), op::min);
            all_reduce(comm, std::span(file_keys_), op::max);
            all_reduce(comm, std::span(sums), op::sum);
            for (std::size_t k = 0; k < files.size(); ++k)
                if (least[k] != file_keys_[k]) file_keys_[k] = sums[k];
        }
        auto const scope = digest_of(recipe_.layout.kind, recipe_.layout.settings, user_key);
        for (std::size_t k = 0; k < files.size(); ++k)
            file_keys_[k] = digest_of(scope, files[k].name, files[k].size, file_keys_[k]);
    }

    earlier_indexes const& earlier() {
        return earlier_ ? *earlier_ : earlier_.emplace(directory_, table_, recipe_.layout, file_keys_);
    }

    /// What is to be scanned of the bytes from `first` up to `end` of the joined files. A file that is not split
    /// belongs where it starts.
    std::vector<file_range> ranges_within(std::uint64_t first, std::uint64_t end) {
        constexpr std::uint64_t split_bytes = 4 << 20;
        std::size_t const files = table_.files().size();
        std::size_t file = 0;
        for (std::size_t after = files; file < after;) {
            std::size_t const middle = file + (after - file) / 2;
            if (table_.bytes_before(middle) < first)
                file = middle + 1;
            else
                after = middle;
        }
        if (recipe_.splits_files && table_.bytes_before(file) > first) --file;
        std::vector<file_range> found;
        for (; file < files && table_.bytes_before(file) < end; ++file) {
            if (earlier().find(file_keys_[file])) continue;
            auto const start = table_.bytes_before(file);
            auto const whole = table_.files()[file].size;
            file_range rest{file, std::max(first, start) - start,
                            recipe_.splits_files ? std::min(whole, end - start) : whole};
            for (; recipe_.splits_files && rest.end - rest.first > split_bytes; rest.first += split_bytes)
                found.push_back({file, rest.first, rest.first + split_bytes});
            found.push_back(rest);
        }
        return found;
    }

    void scan_part(std::uint64_t first, std::uint64_t end, disk::path const& staging) {
        auto const ranges = ranges_within(first, end);
        if (ranges.empty()) return;
        std::vector<std::packaged_task<scanned_range()>> scans;
        std::vector<std::future<scanned_range>> results;
        results.reserve(ranges.size());
        for (file_range const range : ranges)
            results.push_back(scans.emplace_back([this, range] { return recipe_.scan(range); }).get_future());

        std::optional<os::thread_pool> pool; // After a failure it drops the scans that have not started.
        try {
            auto const threads = std::min(scans.size(), scans_at_once);
            if (threads > 1) pool.emplace(threads, table_.format_name(), threads);
        } catch (config_error const&) { // NOLINT(bugprone-empty-catch): without threads, this one scans
        }
        if (pool)
            for (auto& scan : scans) pool->post([&scan](std::size_t) { scan(); });

        auto const out = disk::open(staging / "results", O_WRONLY | O_CREAT);
        std::vector<scan_entry> entries;
        for (std::size_t k = 0; k < ranges.size(); ++k) {
            if (!pool) scans[k]();
            auto const found = results[k].get();
            entries.push_back({ranges[k], found.records, found.index.size(), found.notes.size()});
            out.write(found.index);
            out.write(found.notes);
        }
        disk::open(staging / "scans", O_WRONLY | O_CREAT).write(std::as_bytes(std::span(entries)));
    }

    static std::vector<finished_scan> finished_scans(disk::path const& finished, std::uint64_t parts) {
        std::vector<finished_scan> all;
        for (std::uint64_t part = 0; part < parts; ++part) {
            auto const name = finished / std::to_string(part) / "scans";
            if (!disk::is_present(name)) continue;
            os::mapping const scans(disk::open(name));
            for (std::uint64_t offset = 0; scan_entry const& entry : items_of<scan_entry>(scans.bytes())) {
                all.push_back({entry, part, offset});
                offset += entry.index_bytes + entry.note_bytes;
            }
        }
        return all;
    }

    static bool cover(std::span<finished_scan const> scans, file_info const& file) {
        std::uint64_t covered = 0;
        for (finished_scan const& scan : scans) covered += scan.entry.range.end - scan.entry.range.first;
        return !scans.empty() && covered == file.size;
    }

    void join(disk::path const& finished, std::uint64_t parts, disk::path const& staging) {
        bool const has_notes = recipe_.layout.has_notes;
        auto const index_file = disk::open(staging / "index", O_WRONLY | O_CREAT);
        auto const notes_file = has_notes ? disk::open(staging / "notes", O_WRONLY | O_CREAT) : os::file();
        std::vector<index_entry> entries;
        auto const add = [&](std::uint64_t records, std::span<std::byte const> numbers,
                             std::span<std::byte const> notes) {
            entries.back().records += records;
            entries.back().index_bytes += numbers.size();
            entries.back().note_bytes += notes.size();
            index_file.write(numbers);
            notes_file.write(notes);
        };

        auto const all_scans = finished_scans(finished, parts);
        std::span rest(all_scans);
        os::mapping results;
        std::uint64_t mapped_part = parts;
        for (std::size_t file = 0; file < file_keys_.size(); ++file) {
            entries.push_back({.file_key = file_keys_[file], .bytes_before = table_.bytes_before(file)});
            std::size_t taken = 0;
            while (taken < rest.size() && rest[taken].entry.range.file == file) ++taken;
            auto const scans = std::exchange(rest, rest.subspan(taken)).first(taken);
            if (cover(scans, table_.files()[file])) {
                for (auto const& [entry, part, offset] : scans) {
                    if (std::exchange(mapped_part, part) != part)
                        results = os::mapping(disk::open(finished / std::to_string(part) / "results"));
                    add(entry.records, results.bytes().subspan(offset, entry.index_bytes),
                        results.bytes().subspan(offset + entry.index_bytes, entry.note_bytes));
                }
            } else if (auto const kept = earlier().find(file_keys_[file])) {
                if (recipe_.layout.holds_offsets)
                    add_moved(*kept, table_.bytes_before(file), add);
                else
                    add(kept->entry.records, kept->index, kept->notes);
            } else { // The index that a part relied on has gone since.
                auto const found = recipe_.scan({file, 0, table_.files()[file].size});
                add(found.records, found.index, found.notes);
            }
        }
        checked_file::write<index_entry>(staging / "entries", entries);
        checked_file::write_sums(staging / "index");
        if (has_notes) checked_file::write_sums(staging / "notes");
        if (recipe_.finish) recipe_.finish(staging);
    }

    /// Adds offsets whose file now has `bytes_before` before it.
    template <class Add>
    static void add_moved(earlier_indexes::result const& kept, std::uint64_t bytes_before, Add const& add) {
        constexpr std::size_t at_once = 1 << 20;
        add(kept.entry.records, {}, kept.notes);
        std::vector<std::uint64_t> moved;
        for (auto rest = items_of<std::uint64_t>(kept.index); !rest.empty(); rest = rest.subspan(moved.size())) {
            auto const some = rest.first(std::min(rest.size(), at_once));
            moved.assign(some.begin(), some.end());
            for (std::uint64_t& offset : moved) offset += bytes_before - kept.entry.bytes_before;
            add(0, std::as_bytes(std::span(moved)), {});
        }
    }

    file_table const& table_;
    index_recipe recipe_;
    disk::path directory_;
    std::vector<std::uint64_t> file_keys_;
    std::optional<earlier_indexes> earlier_;
};

} // namespace dataparallel::detail
