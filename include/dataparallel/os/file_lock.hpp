#pragma once

#include <dataparallel/os/file.hpp>
#include <dataparallel/os/fork.hpp>

#include <sys/file.h>

#include <string>
#include <utility>

namespace dataparallel::detail::os {

enum class lock_result {
    taken,
    busy,
    /// The file system has no locks.
    unsupported
};

/// An exclusive lock on a file, which ends with this object or its process. A forked child never holds it.
/// It is `flock`, since Boost's file lock belongs to a whole process, and ranks may be threads.
class file_lock {
public:
    /// Opens the file and does not lock it yet. If opening fails, `opened()` is false and `errno` says why.
    file_lock(std::string name, int flags, reporter report, open_options options = {})
        : from_children_([&] {
              file_ = file::try_open(std::move(name), flags, report, options);
              return file_.number();
          }) {}
    file_lock(file_lock const&) = delete;
    file_lock& operator=(file_lock const&) = delete;
    /// Closing is not enough while a mapping of the file remains.
    ~file_lock() { unlock(); }

    file const& opened() const { return file_; }
    bool is_held() const { return is_held_ && !home_.is_inherited(); }

    /// It does not wait.
    [[nodiscard]] lock_result try_lock() {
        is_held_ = ::flock(file_.number(), LOCK_EX | LOCK_NB) == 0;
        if (is_held_) return lock_result::taken;
        if (errno == EWOULDBLOCK || errno == EINTR) return lock_result::busy;
        if (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP) return lock_result::unsupported;
        file_.refuse("lock");
    }

    void unlock() {
        if (is_held()) ::flock(file_.number(), LOCK_UN);
        is_held_ = false;
    }

private:
    file file_;
    parent_only from_children_;
    home_process home_;
    bool is_held_ = false;
};

} // namespace dataparallel::detail::os
