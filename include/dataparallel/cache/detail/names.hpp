#pragma once

#include <dataparallel/cache/detail/manifest.hpp>

#include <algorithm>
#include <string>
#include <string_view>

namespace dataparallel::detail {

/// A name that is safe in any folder, whatever the key holds: a hint for people, then a checksum.
inline std::string cache_name(std::string_view key) {
    std::string name(key.substr(0, std::min<std::size_t>(key.find('\n'), 48)));
    for (char& letter : name) {
        bool const is_plain = (letter >= '0' && letter <= '9') || ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z') ||
                              (letter == '-' && &letter != name.data());
        if (!is_plain) letter = '_';
    }
    return message(name, name.empty() ? "_-" : "-", to_hex(checksum_of(key)));
}

/// Whether `build_once` made this entry of a folder: a cache, or a lock, a work folder or a leader file beside one.
inline bool is_cache_entry(disk::path const& entry) {
    auto const file = entry.filename().string();
    bool const is_hidden = file.starts_with('.');
    auto const name = std::string_view(file).substr(0, is_hidden ? file.find('.', 1) : file.size());
    if (name.size() < 18 || name.find_last_not_of("0123456789abcdef") != name.size() - 17 ||
        name[name.size() - 17] != '-')
        return false;
    auto const role = std::string_view(file).substr(name.size());
    if (is_hidden)
        return role == ".lock" || role == ".work" || role.starts_with(".work-") || role.starts_with(".ballot-");
    return std::filesystem::is_regular_file(entry / "manifest") &&
           disk::open(entry / "manifest").content().starts_with(manifest::magic);
}

} // namespace dataparallel::detail
