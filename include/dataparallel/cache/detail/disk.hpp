#pragma once

#include <dataparallel/core/detail/checksum.hpp>
#include <dataparallel/core/error.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

namespace dataparallel::detail::disk {

using path = std::filesystem::path;

[[noreturn]] inline void refuse(std::string_view action, path const& name, int code = errno) {
    std::string_view remedy;
    if (code == ENOSPC || code == EDQUOT) remedy = "; free some space or choose another directory";
    if (code == EROFS || code == EACCES || code == EPERM)
        remedy = "; change its permissions or choose another directory";
    if (code == ENOSYS || code == ENOLCK) remedy = "; mount it with file locks or choose another directory";
    fail<cache_error>("cannot ", action, " '", name.string(), "': ", std::generic_category().message(code), remedy);
}

/// An open file or folder. If opening fails, it is false and `errno` says why.
class handle {
public:
    handle() = default;
    handle(path const& name, int flags) : name_(name), number_(::open(name.c_str(), flags | O_CLOEXEC, 0666)) {}
    handle(handle&& other) noexcept : name_(std::move(other.name_)), number_(std::exchange(other.number_, -1)) {}
    handle& operator=(handle&& other) noexcept {
        name_.swap(other.name_);
        std::swap(number_, other.number_);
        return *this;
    }
    ~handle() {
        if (number_ >= 0) ::close(number_);
    }

    static handle open(path const& name, int flags = O_RDONLY) {
        handle opened(name, flags);
        if (!opened) refuse((flags & O_CREAT) != 0 ? "create" : "open", name);
        return opened;
    }

    explicit operator bool() const { return number_ >= 0; }
    path const& name() const { return name_; }

    /// Whether its name still leads to it.
    bool is_in_place() const {
        struct ::stat held{};
        struct ::stat named{};
        return ::fstat(number_, &held) == 0 && ::stat(name_.c_str(), &named) == 0 && held.st_dev == named.st_dev &&
               held.st_ino == named.st_ino;
    }

    template <class Visit>
    void for_each_chunk(Visit visit) const {
        using chunk = std::array<char, std::size_t{1} << 18>;
        auto const buffer = std::make_unique_for_overwrite<chunk>();
        while (auto const got = ::read(number_, buffer->data(), buffer->size())) {
            if (got > 0)
                visit(std::string_view(buffer->data(), static_cast<std::size_t>(got)));
            else if (errno != EINTR)
                refuse("read", name_);
        }
    }

    std::string content() const {
        std::string all;
        for_each_chunk([&](std::string_view chunk) { all += chunk; });
        return all;
    }

    std::uint64_t content_checksum() const {
        checksum all;
        for_each_chunk([&](std::string_view chunk) { all.add(chunk); });
        return all.value();
    }

    void write(std::string_view text) const {
        while (!text.empty()) {
            auto const put = ::write(number_, text.data(), text.size());
            if (put >= 0)
                text.remove_prefix(static_cast<std::size_t>(put));
            else if (errno != EINTR)
                refuse("write", name_);
        }
    }

    /// Some file systems cannot sync a folder, and say EINVAL.
    void sync() const {
        if (::fsync(number_) != 0 && errno != EINVAL) refuse("write out", name_);
    }

    /// The lock belongs to this handle. One of Boost.Interprocess belongs to the process, and would not keep two of its
    /// threads apart.
    bool try_lock() const {
        if (::flock(number_, LOCK_EX | LOCK_NB) == 0) return true;
        if (errno != EWOULDBLOCK && errno != EINTR) refuse("lock", name_);
        return false;
    }

    /// A child of `fork` shares the lock, so closing is not enough.
    void unlock() const { ::flock(number_, LOCK_UN); }

private:
    path name_;
    int number_ = -1;
};

inline bool is_absence(int code) { return code == ENOENT || code == ENOTDIR; }

inline bool is_present(path const& name) { return ::access(name.c_str(), F_OK) == 0; }

inline void make_folders(path const& name) {
    std::error_code failure;
    std::filesystem::create_directories(name, failure);
    if (failure) refuse("create", name, failure.value());
}

inline void write_synced(path const& name, std::string_view content) {
    auto const file = handle::open(name, O_WRONLY | O_CREAT | O_TRUNC);
    file.write(content);
    file.sync();
}

/// Renames, and makes that last.
inline void move(path const& from, path const& to) {
    if (std::rename(from.c_str(), to.c_str()) != 0) refuse("publish", to);
    handle::open(to.parent_path()).sync();
}

/// What cannot be removed now is found again by the next build.
inline void discard(path const& name) {
    std::error_code ignored;
    std::filesystem::remove_all(name, ignored);
}

/// An unchecked `std::ofstream` is cut short in silence when the disk fills, so a full disk is an error in itself.
inline void require_space(path const& folder) {
    struct ::statvfs space{};
    if (::statvfs(folder.c_str(), &space) != 0 || space.f_blocks == 0) return;
    if ((::geteuid() == 0 ? space.f_bfree : space.f_bavail) * space.f_frsize < (1U << 16))
        refuse("finish", folder, ENOSPC);
}

} // namespace dataparallel::detail::disk
