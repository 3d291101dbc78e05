#pragma once

// A whole file or a published object is kept under its name. Whatever else a node keeps of a file has a key that is the
// name, a NUL, which no name has, a letter, and some numbers. Such a part is right for one version of its file only, so
// whoever asks for it says which.

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/peer/options.hpp>

#include <algorithm>
#include <cstring>
#include <initializer_list>

namespace dataparallel::detail::peer {

inline constexpr std::size_t max_name_size = 4096;
inline constexpr std::size_t max_key_size = max_name_size + 2 + 2 * sizeof(std::uint64_t);

enum class part : char {
    whole = 0,
    chunk = 'c',   ///< The size of a chunk and the chunk's number follow.
    replica = 'r', ///< A reader's copy of a published object.
    outline = 'o', ///< The size and the time of a file that is kept in chunks. It is never stored.
    plain = 'p',   ///< A file for other libraries to open. Its stamp follows.
};

inline std::string key_of(std::string_view name, part what, std::initializer_list<std::uint64_t> numbers = {}) {
    std::string key;
    key.reserve(name.size() + 2 + numbers.size() * sizeof(std::uint64_t));
    key.append(name).append({'\0', static_cast<char>(what)});
    for (auto const& number : numbers) key.append(reinterpret_cast<char const*>(&number), sizeof number);
    return key;
}

inline std::string_view name_in(std::string_view key) { return key.substr(0, key.find('\0')); }

inline part part_in(std::string_view key) {
    std::size_t const letter = name_in(key).size() + 1;
    return letter < key.size() ? static_cast<part>(key[letter]) : part::whole;
}

struct chunk_place {
    std::uint64_t chunk_bytes = 0;
    std::uint64_t number = 0;

    std::uint64_t offset() const { return number * chunk_bytes; }
    std::uint64_t size_in(std::uint64_t file_size) const {
        return std::min(chunk_bytes, file_size - std::min(file_size, offset()));
    }
};

/// All zero unless the key is a chunk's.
inline chunk_place chunk_in(std::string_view key) {
    chunk_place place;
    if (part_in(key) == part::chunk && key.size() == name_in(key).size() + 2 + sizeof place)
        std::memcpy(static_cast<void*>(&place), &key[key.size() - sizeof place], sizeof place);
    return place;
}

/// Tells the versions of a part apart. It is 0 for a whole object, whose node knows whether it is current.
inline std::uint64_t version_of(std::string_view key, std::uint64_t source_size, std::int64_t modified) {
    return part_in(key) == part::whole ? 0 : mix(mix(source_size) + static_cast<std::uint64_t>(modified));
}

/// Whether a file of the source is kept in chunks.
inline bool is_chunked(peer_cache_options const& options, std::uint64_t size) {
    constexpr std::uint64_t most_chunks_kept_whole = 4;
    return !options.decode && size != 0 && (size - 1) / most_chunks_kept_whole >= options.chunk_bytes.value();
}

} // namespace dataparallel::detail::peer
