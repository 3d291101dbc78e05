#pragma once

// An index in a cache. docs/format.md gives its layout.

#include <dataparallel/cache/build_once.hpp>
#include <dataparallel/os/mapping.hpp>
#include <dataparallel/records/file_table.hpp>
#include <dataparallel/records/same_files.hpp>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel::detail {

/// What one call of a scan gave.
struct index_entry {
    std::uint64_t file = 0;
    std::uint64_t records = 0;
    std::uint64_t numbers = 0;
};

struct index_layout {
    std::string_view kind;  ///< Starts the key, and holds the layout's version.
    std::uint64_t settings; ///< A digest of the options that change the numbers.
    /// Set if the layout stores no entries. It makes a file's from the numbers that earlier files have left.
    index_entry (*derive_entry)(file_table const& table, std::size_t file, std::span<std::uint64_t const> rest);
};

inline os::file open_index_file(std::filesystem::path const& path, int flags) {
    return {path, flags, [](os::failure const& failure) { fail<cache_error>(failure.text()); }};
}

/// Collects one part of an index.
struct index_writer {
    void add(index_entry entry, std::span<std::uint64_t const> found) {
        entries.push_back(entry);
        numbers.write(std::as_bytes(found));
    }

    os::file numbers;
    std::vector<index_entry> entries;
};

/// Collective. `scan_part` adds what belongs to the bytes from `first` up to `end` of the joined files.
inline std::filesystem::path
build_index(any_communicator const& comm, file_table const& table, build_once_options options,
            index_layout const& layout, std::uint64_t part_bytes,
            std::function<void(std::uint64_t first, std::uint64_t end, index_writer&)> const& scan_part) {
    using std::filesystem::path;
    constexpr std::uint64_t max_parts = 4096;
    constexpr int create = O_WRONLY | O_CREAT;
    check_same_files(comm, table.files());

    // Copies on different nodes have times of their own, and a change in any of them calls for a new index.
    digest times;
    for (auto const& file : table.files()) times.add(static_cast<std::uint64_t>(file.modified));
    auto const all_times = all_gather(comm, times.value());
    cache_key key(layout.kind);
    key.add("key", options.key).add("files", listing_digest(table.files())).add("settings", layout.settings);
    for (auto const copy : std::set(all_times.begin(), all_times.end())) key.add("times", copy);
    options.key = key;

    auto const total = table.bytes_before(table.files().size());
    auto const parts = std::clamp<std::uint64_t>(ceil_div(total, part_bytes), 1, max_parts);
    auto const stride = ceil_div(total, parts);
    auto const build_part = [&](std::uint64_t part, path const& staging) {
        index_writer out{open_index_file(staging / "index", create), {}};
        scan_part(part * stride, part + 1 == parts ? no_limit.value() : (part + 1) * stride, out);
        if (!layout.derive_entry)
            open_index_file(staging / "entries", create).write(std::as_bytes(std::span(out.entries)));
    };
    return build_once(comm, options, parts, build_part, [&](path const& finished, path const& staging) {
        auto const join = [&](char const* name) {
            auto const whole = open_index_file(staging / name, create);
            for (std::uint64_t part = 0; part < parts; ++part)
                open_index_file(finished / std::to_string(part) / name, O_RDONLY).for_each_chunk([&](auto chunk) {
                    whole.write(chunk);
                });
        };
        join("index");
        if (!layout.derive_entry) join("entries");
    });
}

[[noreturn]] inline void refuse_index(file_table const& table, std::string_view where) {
    fail<cache_error>(table.format_name(), ": the index is damaged ", where, "; set verify to rebuild it");
}

struct mapped_index {
    os::mapping mapped;
    std::vector<std::uint64_t> records;
    std::vector<std::span<std::uint64_t const>> of_file;
};

template <class T>
std::span<T const> items_of(os::mapping const& mapped) {
    return {reinterpret_cast<T const*>(mapped.bytes().data()), mapped.bytes().size() / sizeof(T)};
}

inline mapped_index map_index(std::filesystem::path const& folder, file_table const& table,
                              index_layout const& layout) {
    mapped_index found{os::mapping(open_index_file(folder / "index", O_RDONLY)), {}, {}};
    auto const stored =
        layout.derive_entry ? os::mapping() : os::mapping(open_index_file(folder / "entries", O_RDONLY));
    auto entries = items_of<index_entry>(stored);
    auto rest = items_of<std::uint64_t>(found.mapped);
    auto const refuse = [&] { refuse_index(table, message("in '", folder.string(), "'")); };
    for (std::size_t file = 0; file < table.files().size(); ++file) {
        auto whole = layout.derive_entry ? layout.derive_entry(table, file, rest) : index_entry{};
        for (; !entries.empty() && entries.front().file == file; entries = entries.subspan(1)) {
            whole.records += entries.front().records;
            whole.numbers += entries.front().numbers;
        }
        if (whole.numbers > rest.size()) refuse();
        found.records.push_back(whole.records);
        found.of_file.push_back(rest.first(whole.numbers));
        rest = rest.subspan(whole.numbers);
    }
    if (!rest.empty() || !entries.empty()) refuse();
    return found;
}

} // namespace dataparallel::detail
