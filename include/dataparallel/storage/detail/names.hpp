#pragma once

// The rules for names, which all back ends share. `who` is the back end's name, for messages.

#include <dataparallel/storage/detail/permanent_error.hpp>
#include <dataparallel/storage/storage.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel::detail {

/// Whether `name` is one or more parts between single slashes, of which none is "." or "..".
inline bool is_file_name(std::string_view name) {
    if (name.find('\0') != std::string_view::npos) return false;
    for (std::size_t start = 0; start <= name.size();) {
        std::size_t const end = std::min(name.find('/', start), name.size());
        std::string_view const part = name.substr(start, end - start);
        if (part.empty() || part == "." || part == "..") return false;
        start = end + 1;
    }
    return true;
}

inline void require_file_name(std::string_view name, std::string_view who) {
    if (!is_file_name(name))
        fail<permanent_storage_error>(who, ": '", name.substr(0, name.find('\0')),
                                      "' is not a name below the root; give a ",
                                      "relative one such as 'train/a.bin', with no '.', '..', empty part or NUL");
}

/// What the names below `folder` start with: "" for the root, which is "" or ".", and "a/b/" for "a/b" or "./a/b/".
inline std::string folder_prefix(std::string_view folder, std::string_view who) {
    if (folder.starts_with("./")) folder.remove_prefix(2);
    if (folder.empty() || folder == ".") return {};
    if (folder.size() > 1 && folder.ends_with('/')) folder.remove_suffix(1);
    require_file_name(folder, who);
    return std::string(folder) + '/';
}

/// Ignores the case of ASCII letters.
inline bool has_suffix(std::string_view name, std::string_view suffix) {
    auto const lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter; };
    return name.size() >= suffix.size() &&
           std::ranges::equal(name.substr(name.size() - suffix.size()), suffix, {}, lower, lower);
}

/// By bytes, whatever the locale.
inline void sort_by_name(std::vector<file_info>& files) { std::ranges::sort(files, {}, &file_info::name); }

inline void require_within(std::string_view name, std::uint64_t size, std::uint64_t offset, std::uint64_t length,
                           std::string_view who) {
    if (offset > size || length > size - offset)
        fail<permanent_storage_error>(who, ": '", name, "' has ", size, " bytes, too few for a read of ", length,
                                      " at offset ", offset);
}

} // namespace dataparallel::detail
