#pragma once

// What tools leave among the data. The names are spelt out, since data sets have their own that start with '_'.

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace dataparallel::detail {

/// The folders hold the output of unfinished Hadoop and Spark tasks, the logs of tables, and thumbnails.
inline bool is_hidden_folder(std::string_view part) {
    return part.starts_with('.') || part == "_temporary" || part == "__magic" || part.starts_with("__magic_job-") ||
           part == "_spark_metadata" || part == "_delta_log" || part == "@eaDir";
}

/// The files are unfinished uploads, and the reports and summaries of jobs. An empty marker adds no line or row, and
/// leaving it out would renumber the files of runs that were started with it.
inline bool is_hidden_file(std::string_view part, std::uint64_t size) {
    if (part.starts_with('.') || part.ends_with("._COPYING_")) return true;
    return size > 0 &&
           (part == "_SUCCESS" || part == "_metadata" || part == "_common_metadata" || part.starts_with("_committed_"));
}

/// Whether any of the parts before the last slash is a hidden folder.
inline bool is_in_hidden_folder(std::string_view name) {
    for (std::size_t slash = 0; (slash = name.find('/')) != std::string_view::npos; name.remove_prefix(slash + 1))
        if (is_hidden_folder(name.substr(0, slash))) return true;
    return false;
}

} // namespace dataparallel::detail
