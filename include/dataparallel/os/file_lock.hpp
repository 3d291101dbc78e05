#pragma once

#include <dataparallel/os/file.hpp>
#include <dataparallel/os/fork.hpp>

#include <sys/file.h>

#include <cstdint>
#include <optional>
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

    /// Tells those who wait who holds it, until `unlock`. The number is the offset of a one-byte record lock.
    void mark(std::uint64_t holder) {
        record_lock(F_OFD_SETLK, F_RDLCK, holder, 1);
        is_marked_ = true;
    }
    std::optional<std::uint64_t> mark_of_holder() const {
        auto const found = record_lock(F_OFD_GETLK, F_WRLCK, 0, 0);
        return found.l_type == F_RDLCK ? std::optional(static_cast<std::uint64_t>(found.l_start)) : std::nullopt;
    }

    void unlock() {
        if (is_held() && is_marked_) record_lock(F_OFD_SETLK, F_UNLCK, 0, 0);
        if (is_held()) ::flock(file_.number(), LOCK_UN);
        is_held_ = is_marked_ = false;
    }

private:
    using record_range = struct ::flock;

    /// A mark is only a hint, so a failure is passed over.
    record_range record_lock(int command, short type, std::uint64_t first, off_t bytes) const {
        record_range range{};
        range.l_type = type;
        range.l_start = static_cast<off_t>(first);
        range.l_len = bytes;
        ::fcntl(file_.number(), command, &range);
        return range;
    }

    file file_;
    parent_only from_children_;
    home_process home_;
    bool is_held_ = false;
    bool is_marked_ = false;
};

} // namespace dataparallel::detail::os
