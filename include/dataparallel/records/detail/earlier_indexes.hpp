#pragma once

#include <dataparallel/records/detail/stored_index.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <system_error>
#include <unordered_map>

namespace dataparallel::detail {

/// Finds what the indexes of other lists of files, in one directory, have of the files of this list.
/// One that is damaged or cannot be read is passed over. Any thread may call `find`.
class earlier_indexes {
public:
    struct result {
        index_entry entry;
        std::span<std::byte const> index;
        std::span<std::byte const> notes;
    };

    earlier_indexes(disk::path const& directory, file_table const& table, index_layout const& layout,
                    std::span<std::uint64_t const> file_keys) {
        for (std::uint64_t const key : file_keys) places_[key];
        std::error_code failure;
        for (std::filesystem::directory_iterator at(directory, failure), end; at != end; at.increment(failure)) {
            if (!at->path().filename().native().starts_with(layout.kind)) continue;
            try {
                add(std::make_shared<stored_index const>(at->path() / "files", table, layout));
            } catch (cache_error const&) { // NOLINT(bugprone-empty-catch): its files are scanned again
            }
        }
    }

    /// The result is checked, and valid while this is.
    std::optional<result> find(std::uint64_t file_key) const try {
        place const& at = places_.at(file_key);
        if (!at.within) return std::nullopt;
        return result{at.entry, at.within->index.checked(at.index_at, at.entry.index_bytes),
                      at.within->notes.checked(at.notes_at, at.entry.note_bytes)};
    } catch (cache_error const&) {
        return std::nullopt;
    }

private:
    struct place {
        std::shared_ptr<stored_index const> within;
        index_entry entry;
        std::uint64_t index_at = 0;
        std::uint64_t notes_at = 0;
    };

    void add(std::shared_ptr<stored_index const> const& stored) {
        place next{stored, {}};
        for (index_entry const& entry : stored->entries.checked()) {
            next.entry = entry;
            if (auto const wanted = places_.find(entry.file_key); wanted != places_.end() && !wanted->second.within)
                wanted->second = next;
            next.index_at += entry.index_bytes;
            next.notes_at += entry.note_bytes;
        }
    }

    std::unordered_map<std::uint64_t, place> places_;
};

} // namespace dataparallel::detail
