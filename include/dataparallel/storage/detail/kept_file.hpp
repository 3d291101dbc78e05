#pragma once

// The two ways to keep a local file between reads, and how many of each a process keeps.

#include <dataparallel/os/file.hpp>
#include <dataparallel/os/mapping.hpp>

#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <fstream>
#include <string>
#include <tuple>
#include <utility>

namespace dataparallel::detail {

/// Whether `path` still leads to the file that had the status `then`, and nothing has changed that file.
inline bool is_unchanged(std::string const& path, os::file::status_type const& then) {
    auto const marks = [](os::file::status_type const& of) {
        return std::tie(of.st_dev, of.st_ino, of.st_size, of.st_mtim.tv_sec, of.st_mtim.tv_nsec, of.st_ctim.tv_sec,
                        of.st_ctim.tv_nsec);
    };
    os::file::status_type now{};
    return ::stat(path.c_str(), &now) == 0 && marks(now) == marks(then);
}

struct [[gnu::visibility("default")]] open_file {
    os::file file;
    os::file::status_type status;

    struct limits {
        std::size_t files = 0;
        std::size_t numbers = 0;

        /// The system gives out the lowest free number, so a high one shows that the program needs what is left.
        bool admits(open_file const& opened) const { return std::cmp_less(opened.file.number(), numbers); }
    };

    static limits current_limits() {
        ::rlimit allowed{};
        ::getrlimit(RLIMIT_NOFILE, &allowed);
        return {std::min<std::size_t>(allowed.rlim_cur / 4, 4096), allowed.rlim_cur / 4 * 3};
    }
};

/// It holds no descriptor. Blocks share it, so it may outlive its storage.
class [[gnu::visibility("default")]] mapped_file {
public:
    explicit mapped_file(os::file const& opened) : path(opened.name()), status(opened.status()), pages(opened, status) {
        ++living_;
    }
    mapped_file(mapped_file const&) = delete;
    mapped_file& operator=(mapped_file const&) = delete;
    ~mapped_file() { --living_; }

    struct limits {
        std::size_t files = 0;

        static bool admits(mapped_file const& /*mapped*/) { return true; }
    };

    static limits current_limits() { return {most_mappings() / 4}; }

    /// The heap and the threads' stacks need mappings too, so half of them are left.
    static bool has_room() { return living_ < most_mappings() / 2; }

    std::string const path;
    os::file::status_type const status;
    os::mapping const pages;

private:
    static std::size_t most_mappings() {
        static std::atomic<std::size_t> known = 0; // A guarded static could be left locked by a fork.
        if (std::size_t setting = 0; known == 0)
            known = std::ifstream("/proc/sys/vm/max_map_count") >> setting ? setting : 65'530;
        return known;
    }

    static inline std::atomic<std::size_t> living_ = 0;
};

} // namespace dataparallel::detail
