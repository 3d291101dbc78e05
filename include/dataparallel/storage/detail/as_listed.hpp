#pragma once

#include <dataparallel/storage/storage.hpp>

#include <cstdint>
#include <limits>

namespace dataparallel::detail {

/// The time of change of a file that was not listed. Such a file is compared by its size alone.
inline constexpr std::int64_t unknown_time = std::numeric_limits<std::int64_t>::min();

inline bool is_as_listed(file_info const& now, file_info const& listed) {
    return now.size == listed.size && (now.modified == listed.modified || listed.modified == unknown_time);
}

} // namespace dataparallel::detail
