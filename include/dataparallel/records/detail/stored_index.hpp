#pragma once

// An index in a cache. docs/records.md gives its layout.

#include <dataparallel/cache/detail/checked_file.hpp>
#include <dataparallel/records/file_table.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel::detail {

/// What an index has of one file.
struct index_entry {
    std::uint64_t records = 0;
    std::uint64_t index_bytes = 0;
    std::uint64_t note_bytes = 0;
    std::uint64_t file_key = 0;     ///< A digest of all that the scan's result depends on.
    std::uint64_t bytes_before = 0; ///< The total size of the earlier files.
};

struct index_layout {
    std::string_view kind;      ///< Starts the key, and holds the layout's version.
    std::uint64_t settings = 0; ///< A digest of the options that change the numbers.
    /// For the indexes of release 1.0, which have no entries. It makes a file's from the numbers that earlier files
    /// have left.
    index_entry (*derive_entry)(file_table const& table, std::size_t file,
                                std::span<std::uint64_t const> rest) = nullptr;
    bool holds_offsets = false; ///< Whether each number counts bytes from the start of the joined files.
    bool has_notes = false;     ///< Whether a scan also gives notes, which are joined in a file of their own.
};

inline std::string index_name(file_table const& table) { return table.format_name() + ": the index"; }

/// The mapped files of an index, whose sizes fit its entries.
struct stored_index {
    stored_index(disk::path const& folder, file_table const& table, index_layout const& layout)
        : entries(checked_file::map<index_entry>(folder / "entries", index_name(table))),
          index(checked_file::map<std::byte>(folder / "index", index_name(table))) {
        if (layout.has_notes) notes = checked_file::map<std::byte>(folder / "notes", index_name(table));
        uint128 index_bytes = 0;
        uint128 note_bytes = 0;
        for (index_entry const& entry : entries.checked()) {
            index_bytes += entry.index_bytes;
            note_bytes += entry.note_bytes;
        }
        if (index_bytes != index.size() || note_bytes != notes.size())
            refuse_damaged(index_name(table), message("in '", folder.native(), "'"));
    }

    shared_table<index_entry> entries;
    shared_table<std::byte> index;
    shared_table<std::byte> notes;
};

struct mapped_numbers {
    std::vector<index_entry> entries; ///< One for each file.
    shared_table<std::uint64_t> numbers;
};

inline mapped_numbers map_numbers(disk::path const& folder, file_table const& table, index_layout const& layout) {
    auto const refuse = [&] { refuse_damaged(index_name(table), message("in '", folder.native(), "'")); };
    if (!layout.derive_entry || disk::is_present(folder / "entries")) {
        stored_index const stored(folder, table, layout);
        auto const entries = stored.entries.checked();
        if (entries.size() != table.files().size()) refuse();
        return {{entries.begin(), entries.end()}, stored.index.as<std::uint64_t>()};
    }
    auto const mapped = std::make_shared<os::mapping const>(disk::open(folder / "index"));
    auto rest = items_of<std::uint64_t>(mapped->bytes());
    mapped_numbers found{{}, {rest, mapped}};
    for (std::size_t file = 0; file < table.files().size(); ++file) {
        auto const numbers = found.entries.emplace_back(layout.derive_entry(table, file, rest)).index_bytes / 8;
        if (numbers > rest.size()) refuse();
        rest = rest.subspan(numbers);
    }
    if (!rest.empty()) refuse();
    return found;
}

} // namespace dataparallel::detail
