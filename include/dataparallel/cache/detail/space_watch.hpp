#pragma once

// An unchecked `std::ofstream` is cut short in silence, so a disk that is full for a moment is an error in itself.

#include <dataparallel/cache/detail/background_thread.hpp>
#include <dataparallel/cache/detail/disk.hpp>

#include <sys/statvfs.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <limits>
#include <thread>

namespace dataparallel::detail {

/// What is left for this user on a folder's file system; without limit where that does not say.
struct free_space {
    explicit free_space(disk::path const& folder) {
        struct ::statvfs space{};
        if (::statvfs(folder.c_str(), &space) != 0) return;
        if (space.f_blocks != 0) bytes = (::geteuid() == 0 ? space.f_bfree : space.f_bavail) * space.f_frsize;
        has_inodes = space.f_files == 0 || space.f_favail != 0;
    }

    bool has_bytes() const { return bytes >= (1U << 16); }

    std::uint64_t bytes = std::numeric_limits<std::uint64_t>::max();
    bool has_inodes = true;
};

/// Notes whether a disk is ever full while this lives. The less is free, the more often it looks.
class space_watch {
public:
    static constexpr std::chrono::microseconds shortest_pause = std::chrono::milliseconds(2);
    static constexpr std::chrono::microseconds longest_pause = std::chrono::milliseconds(200);

    explicit space_watch(disk::path folder) : folder_(std::move(folder)), thread_([this] { return look(); }) {}

    /// Why writes may have been lost, as an `errno`, or 0. `last_error` is the `errno` of the thread that wrote.
    int shortage(int last_error) {
        if (last_error == ENOSPC || last_error == EDQUOT || last_error == EFBIG) return last_error;
        look();
        return was_full_ ? ENOSPC : 0;
    }

private:
    background_thread::pause look() {
        constexpr std::uint64_t fastest_writing = 10'000; // bytes in a microsecond
        free_space const left(folder_);
        if (!left.has_bytes() || (counts_inodes_ && !left.has_inodes)) was_full_ = true;
        if (was_full_) return std::nullopt;
        return std::clamp(std::chrono::microseconds(static_cast<std::int64_t>(left.bytes / fastest_writing)),
                          shortest_pause, longest_pause);
    }

    disk::path folder_;
    bool counts_inodes_ = free_space(folder_).has_inodes; // Some file systems always say that none is free.
    std::atomic<bool> was_full_ = false;
    background_thread thread_;
};

/// Removes a folder, or as much of it as this user may. A full disk is first left full for long enough that the
/// `space_watch` of every other build sees it.
inline void remove_tree(disk::path const& folder) {
    free_space const left(folder);
    if (!left.has_bytes() || !left.has_inodes) std::this_thread::sleep_for(3 * space_watch::longest_pause);
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
}

} // namespace dataparallel::detail
