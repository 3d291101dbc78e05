#pragma once

// How the cache opens and reads the files of its folder, and tells that one has not changed.

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/os/file.hpp>
#include <dataparallel/peer/detail/context.hpp>

#include <array>

namespace dataparallel::detail::peer {

/// The cache's disk refused something.
struct [[gnu::visibility("default")]] disk_error : cache_error {
    using cache_error::cache_error;
};

/// A file of the cache is gone, short, unreadable or wrong.
struct [[gnu::visibility("default")]] damage_error : disk_error {
    using disk_error::disk_error;
};

[[noreturn]] inline void report_disk(os::failure const& failure) {
    if (failure.action == "read" || (failure.action == "open" && failure.code == ENOENT))
        fail<damage_error>("peer_cache: ", failure.text());
    fail<disk_error>("peer_cache: ", failure.text());
}

[[noreturn]] inline void report_damage(os::file const& in, std::string_view how) {
    fail<damage_error>("peer_cache: '", in.name(), "' ", how);
}

/// They keep a pipe or a link that lies in a file's place from being used.
inline constexpr int plain_file = O_NONBLOCK | O_NOFOLLOW;
inline constexpr os::open_options owner_only{.mode = 0600};

inline os::file open_file(std::string path, int flags) {
    return {std::move(path), flags | plain_file, report_disk, owner_only};
}

/// For reading. The folder is open, since walking its path would take a few percent of a small hit's time.
inline os::file open_within(os::file const& folder, std::string name) {
    os::open_options const within{.within = folder.number()};
    auto in = os::file::try_open(std::move(name), O_RDONLY | plain_file | O_NOATIME, report_disk, within);
    // Only a file's owner may ask for O_NOATIME, and some mounts give all files one owner.
    if (!in && errno == EPERM) in = os::file::try_open(in.name(), O_RDONLY | plain_file, report_disk, within);
    if (int const code = errno; !in) report_disk({"open", folder.name() + in.name(), code});
    return in;
}

inline void read_exactly(os::file const& in, std::uint64_t offset, std::span<std::byte> out) {
    if (in.read_at(offset, out) != out.size()) report_damage(in, "is cut short");
}

/// Sets the time of change to a little while ago, so that even a write within this tick of the clock alters it.
inline void backdate(os::file const& written) {
    std::array<timespec, 2> const times{{{0, UTIME_OMIT}, {written.status().st_mtim.tv_sec - 4, 0}}};
    ::futimens(written.number(), times.data());
}

/// Stays the same for as long as nobody writes to a backdated file. It is 0 for any other file.
inline std::uint64_t status_digest(os::file const& in) {
    auto const now = in.status();
    if (now.st_mtim.tv_sec >= now.st_ctim.tv_sec - 2) return 0;
    digest all;
    for (auto const part : {now.st_mtim.tv_sec, now.st_ctim.tv_sec, now.st_ctim.tv_nsec, now.st_size})
        all.add(static_cast<std::uint64_t>(part));
    return all.add(now.st_ino).value();
}

} // namespace dataparallel::detail::peer
