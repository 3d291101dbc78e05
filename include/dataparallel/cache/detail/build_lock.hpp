#pragma once

#include <dataparallel/cache/detail/disk.hpp>
#include <dataparallel/os/file_lock.hpp>

#include <optional>

namespace dataparallel::detail {

/// Spares jobs from building one cache at the same time. No result depends on it, so where it cannot be had it counts
/// as taken. A file that is left behind tells later calls that there is something to tidy.
class build_lock {
public:
    build_lock() = default;
    build_lock(build_lock const&) = delete;
    build_lock& operator=(build_lock const&) = delete;
    ~build_lock() { release(); }

    explicit operator bool() const { return !name_.empty(); }

    /// False if another job has it.
    bool try_take(disk::path const& name) {
        if (is_busy(name)) {
            lock_.reset();
            return false;
        }
        name_ = name;
        return true;
    }

    void release(bool keep_file = false) {
        if (*this && !keep_file && !home_.is_inherited()) ::unlink(name_.c_str());
        lock_.reset();
        name_.clear();
    }

private:
    bool is_busy(disk::path const& name) try {
        // Another user's file may only be read, and may be gone by then.
        for (int const flags : {O_RDWR | O_CREAT, O_RDONLY, O_RDWR | O_CREAT}) {
            auto& lock = lock_.emplace(name.native(), flags, disk::report);
            if (!lock.opened()) continue;
            auto const result = lock.try_lock();
            // A holder removes the file, so a lock on one that is not in place is worth nothing.
            return result == os::lock_result::busy ||
                   (result == os::lock_result::taken && !lock.opened().is_in_place());
        }
        return false;
    } catch (cache_error const&) { // NFS does not lock a file that is open for reading.
        return false;
    }

    disk::path name_;
    std::optional<os::file_lock> lock_;
    os::home_process home_;
};

} // namespace dataparallel::detail
