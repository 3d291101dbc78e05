#pragma once

#include <dataparallel/core/error.hpp>

#include <algorithm>
#include <array>
#include <cerrno>

namespace dataparallel::detail {

/// Trying again will not help, or was done already.
struct [[gnu::visibility("default")]] permanent_storage_error : storage_error {
    using storage_error::storage_error;
};

/// Whether an `errno` says that the request is wrong or forbidden, and not that the system is in trouble.
inline bool is_permanent_errno(int code) {
    constexpr std::array codes{ENOENT, ENOTDIR, EISDIR, EACCES, EPERM, ELOOP, ENAMETOOLONG, EINVAL, ESPIPE, ENOTSUP};
    return std::ranges::find(codes, code) != codes.end();
}

} // namespace dataparallel::detail
