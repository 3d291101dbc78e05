#pragma once

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/peer/detail/context.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

namespace dataparallel::detail::peer {

/// The cache's disk refused something.
struct disk_error : cache_error {
    using cache_error::cache_error;
};

/// A file of the cache is gone, short, unreadable or wrong.
struct damage_error : disk_error {
    using disk_error::disk_error;
};

/// An open file of the cache directory.
class file {
public:
    /// O_NONBLOCK and O_NOFOLLOW keep a pipe or a link that lies in a file's place from being used.
    file(std::string path, int flags, int within = AT_FDCWD) : path_(std::move(path)), number_(open(within, flags)) {
        if (number_ >= 0) return;
        if (errno == ENOENT && (flags & O_CREAT) == 0) damaged("is gone");
        refuse("open", errno);
    }
    file(file const&) = delete;
    file& operator=(file const&) = delete;
    ~file() { ::close(number_); }

    int number() const { return number_; }

    std::uint64_t size() const { return static_cast<std::uint64_t>(status().st_size); }

    /// Sets the time of change to a little while ago, so that even a write within this tick of the clock alters it.
    void backdate() const {
        std::array<timespec, 2> const times{{{0, UTIME_OMIT}, {status().st_mtim.tv_sec - 4, 0}}};
        ::futimens(number_, times.data());
    }

    /// Stays the same for as long as nobody writes to a backdated file. It is 0 for any other file.
    std::uint64_t seal() const {
        auto const now = status();
        if (now.st_mtim.tv_sec >= now.st_ctim.tv_sec - 2) return 0;
        digest all;
        for (auto const part : {now.st_mtim.tv_sec, now.st_ctim.tv_sec, now.st_ctim.tv_nsec, now.st_size})
            all.add(static_cast<std::uint64_t>(part));
        return all.add(now.st_ino).value();
    }

    void read(std::uint64_t offset, std::span<std::byte> out) const {
        while (!out.empty()) {
            auto const got = ::pread(number_, out.data(), out.size(), static_cast<off_t>(offset));
            if (got < 0 && errno == EINTR) continue;
            if (got <= 0) damaged(got == 0 ? "is cut short" : "cannot be read: " + reason(errno));
            offset += static_cast<std::uint64_t>(got);
            out = out.subspan(static_cast<std::size_t>(got));
        }
    }

    /// Goes on where the last write ended.
    void write(std::span<std::byte const> bytes) const {
        while (!bytes.empty()) {
            auto const put = ::write(number_, bytes.data(), bytes.size());
            if (put < 0 && errno != EINTR) refuse("write", errno);
            if (put > 0) bytes = bytes.subspan(static_cast<std::size_t>(put));
        }
    }

    void allocate(std::uint64_t bytes) const {
        if (int const code = ::posix_fallocate(number_, 0, static_cast<off_t>(bytes)); code != 0)
            refuse(message("get ", bytes, " bytes for"), code);
    }

    void sync() const {
        if (::fsync(number_) != 0) refuse("sync", errno);
    }

    void rename(std::string const& to) const {
        if (::rename(path_.c_str(), to.c_str()) != 0) refuse("rename", errno);
    }

    [[noreturn]] void damaged(std::string_view how) const { fail<damage_error>("peer_cache: '", path_, "' ", how); }

    [[noreturn]] void refuse(std::string_view action, int code) const {
        fail<disk_error>("peer_cache: cannot ", action, " '", path_, "': ", reason(code));
    }

private:
    /// Only a file's owner may ask for O_NOATIME, and some mounts give all files one owner.
    int open(int within, int flags) const {
        int const number = ::openat(within, path_.c_str(), flags | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW, 0600);
        return number < 0 && errno == EPERM && (flags & O_NOATIME) != 0 ? open(within, flags & ~O_NOATIME) : number;
    }

    using file_status = struct ::stat;

    file_status status() const {
        file_status found{};
        if (::fstat(number_, &found) != 0) refuse("examine", errno);
        return found;
    }

    std::string path_;
    int number_;
};

} // namespace dataparallel::detail::peer
