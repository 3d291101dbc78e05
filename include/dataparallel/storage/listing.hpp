#pragma once

#include <dataparallel/storage/detail/hidden.hpp>
#include <dataparallel/storage/detail/names.hpp>
#include <dataparallel/storage/storage.hpp>

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

namespace dataparallel {

/// Which files `list_files` keeps.
struct list_files_options {
    std::string folder = {};                           ///< The root, if empty.
    std::string suffix = {};                           ///< Keeps the names that end in it, in either ASCII case.
    std::function<bool(file_info const&)> filter = {}; ///< Keeps the files for which it is true.
    /// Also keeps files and folders below `folder` whose names start with a dot, and what tools leave behind,
    /// such as `_temporary/`.
    bool include_hidden = false;
};

/// The chosen files below a folder, at any depth, sorted by the bytes of their names: the same list in whatever order
/// the storage gives them. Choosing no file at all throws `missing_file_error`.
template <storage S>
std::vector<file_info> list_files(S const& from, list_files_options const& options = {}) {
    auto const prefix = detail::folder_prefix(options.folder, "list_files");
    auto files = from.list(std::string_view(prefix).substr(0, prefix.empty() ? 0 : prefix.size() - 1));
    detail::sort_by_name(files);
    if (auto const twice = std::ranges::adjacent_find(files, {}, &file_info::name); twice != files.end())
        detail::fail<storage_error>("list_files: the storage lists '", twice->name, "' twice");
    auto const listed = files.size();
    std::erase_if(files, [&](file_info const& file) {
        if (!file.name.starts_with(prefix))
            detail::fail<storage_error>("list_files: the storage lists '", file.name, "' below '", prefix,
                                        "'; its names must be relative to the root, not to the folder");
        auto const below = std::string_view(file.name).substr(prefix.size());
        if (!options.include_hidden && (detail::is_in_hidden_folder(below) ||
                                        detail::is_hidden_file(below.substr(below.rfind('/') + 1), file.size)))
            return true;
        return !detail::has_suffix(below, options.suffix) || (options.filter && !options.filter(file));
    });
    if (files.empty())
        detail::fail<missing_file_error>("list_files: none of the ", listed, " files below '", options.folder,
                                         "' is chosen; check the root, the folder, the suffix and the filter");
    return files;
}

} // namespace dataparallel
