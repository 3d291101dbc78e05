#pragma once

// File operations that throw `cache_error`.

#include <dataparallel/core/detail/checksum.hpp>
#include <dataparallel/os/file.hpp>

#include <filesystem>
#include <functional>
#include <string_view>
#include <system_error>

namespace dataparallel::detail::disk {

using path = std::filesystem::path;

/// Long work calls it now and then, and it throws to end that work.
using stop_check = std::function<void()>;

[[noreturn]] inline void report(os::failure const& failure) {
    std::string_view remedy;
    if (failure.code == ENOSPC || failure.code == EDQUOT) remedy = "; free some space or choose another directory";
    if (failure.code == EFBIG) remedy = "; raise the limit on a file's size (ulimit -f), or write smaller files";
    if (failure.code == EROFS || failure.code == EACCES || failure.code == EPERM)
        remedy = "; change its permissions or choose another directory";
    fail<cache_error>(failure.text(), remedy);
}

inline os::file open(path const& name, int flags = O_RDONLY) { return {name.native(), flags, report}; }
inline os::file try_open(path const& name, int flags = O_RDONLY) {
    return os::file::try_open(name.native(), flags, report);
}

inline bool is_present(path const& name) { return ::access(name.c_str(), F_OK) == 0; }

inline void make_folders(path const& name) {
    std::error_code failure;
    std::filesystem::create_directories(name, failure);
    if (failure) report({"create", name.native(), failure.value()});
}

inline std::uint64_t content_checksum(os::file const& file, stop_check const& check_stop = {}) {
    checksum all;
    file.for_each_chunk([&](std::string_view chunk) {
        if (check_stop) check_stop();
        all.add(chunk);
    });
    return all.value();
}

} // namespace dataparallel::detail::disk
