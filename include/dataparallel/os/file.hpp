#pragma once

#include <dataparallel/core/error.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace dataparallel::detail::os {

/// A system call that failed.
struct failure {
    std::string_view action; ///< A verb, such as "open".
    std::string_view name;
    int code = errno;

    std::string text() const {
        return message("cannot ", action, " '", name, "': ", std::generic_category().message(code));
    }
};

/// Throws the error that the users of a file's owner know, with its remedy.
using reporter = void (*)(failure const&);

inline bool is_absence(int code) { return code == ENOENT || code == ENOTDIR; }

struct open_options {
    mode_t mode = 0666;    ///< Of a new file, before the umask.
    int within = AT_FDCWD; ///< The folder in which a relative name starts.
};

/// An open file or folder. Calls that a signal interrupts are repeated, and failures go to its reporter.
class file {
public:
    using status_type = struct ::stat;

    file() = default;
    file(std::string name, int flags, reporter report, open_options options = {})
        : file(try_open(std::move(name), flags, report, options)) {
        if (number_ < 0) refuse((flags & O_CREAT) != 0 ? "create" : "open");
    }
    file(file&& other) noexcept { swap(other); }
    file& operator=(file&& other) noexcept {
        swap(other);
        return *this;
    }
    ~file() {
        if (number_ >= 0) ::close(number_);
    }

    /// If opening fails, the file is false and `errno` says why.
    static file try_open(std::string name, int flags, reporter report, open_options options = {}) {
        file opened;
        opened.name_ = std::move(name);
        opened.report_ = report;
        do opened.number_ = ::openat(options.within, opened.name_.c_str(), flags | O_CLOEXEC, options.mode);
        while (opened.number_ < 0 && errno == EINTR);
        return opened;
    }

    explicit operator bool() const { return number_ >= 0; }
    int number() const { return number_; }
    std::string const& name() const { return name_; }

    status_type status() const {
        status_type found{};
        if (::fstat(number_, &found) != 0) refuse("examine");
        return found;
    }
    std::uint64_t size() const { return static_cast<std::uint64_t>(status().st_size); }

    /// Whether its name still leads to it.
    bool is_in_place() const {
        status_type held{};
        status_type named{};
        return ::fstat(number_, &held) == 0 && ::stat(name_.c_str(), &named) == 0 && held.st_dev == named.st_dev &&
               held.st_ino == named.st_ino;
    }

    /// Returns the bytes read, which are fewer than asked for only at the end of the file.
    [[nodiscard]] std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const {
        std::size_t done = 0;
        while (done < out.size()) {
            auto const got = ::pread(number_, &out[done], out.size() - done, static_cast<off_t>(offset + done));
            if (got == 0) break;
            if (got > 0)
                done += static_cast<std::size_t>(got);
            else if (errno != EINTR)
                refuse("read");
        }
        return done;
    }

    /// Calls `visit(std::string_view)` for the whole file, from its start.
    template <class Visit>
    void for_each_chunk(Visit visit) const {
        auto const buffer = std::make_unique_for_overwrite<std::array<char, std::size_t{1} << 18>>();
        std::uint64_t offset = 0;
        while (auto const got = read_at(offset, std::as_writable_bytes(std::span(*buffer)))) {
            visit(std::string_view(buffer->data(), got));
            offset += got;
        }
    }

    std::string content() const {
        std::string all;
        for_each_chunk([&](std::string_view chunk) { all += chunk; });
        return all;
    }

    /// Goes on where the last write ended.
    void write(std::span<std::byte const> bytes) const {
        while (!bytes.empty()) {
            auto const put = ::write(number_, bytes.data(), bytes.size());
            if (put >= 0)
                bytes = bytes.subspan(static_cast<std::size_t>(put));
            else if (errno != EINTR)
                refuse("write");
        }
    }
    void write(std::string_view text) const { write(std::as_bytes(std::span(text))); }

    /// Sets where the next write starts.
    void seek(std::uint64_t offset) const {
        if (::lseek(number_, static_cast<off_t>(offset), SEEK_SET) < 0) refuse("write");
    }

    /// Reserves the space, so that a full disk shows here and not in a later write or page fault.
    void allocate(std::uint64_t bytes, std::uint64_t offset = 0) const {
        if (int const code = try_allocate(bytes, offset); code != 0) refuse(message("get ", bytes, " bytes for"), code);
    }

    /// Returns 0, or the code of the failure.
    [[nodiscard]] int try_allocate(std::uint64_t bytes, std::uint64_t offset) const {
        int code = EINTR;
        while (code == EINTR) code = ::posix_fallocate(number_, static_cast<off_t>(offset), static_cast<off_t>(bytes));
        return code;
    }

    /// Some file systems cannot sync a folder, and say EINVAL.
    void sync() const {
        if (::fsync(number_) != 0 && errno != EINVAL) refuse("write out");
    }

    [[noreturn]] void refuse(std::string_view action, int code = errno) const {
        report_({action, name_, code});
        std::terminate(); // A reporter throws.
    }

private:
    void swap(file& other) noexcept {
        name_.swap(other.name_);
        std::swap(report_, other.report_);
        std::swap(number_, other.number_);
    }

    std::string name_;
    reporter report_ = nullptr;
    int number_ = -1;
};

} // namespace dataparallel::detail::os
