#pragma once

#include <dataparallel/cache/detail/background_thread.hpp>
#include <dataparallel/cache/detail/disk.hpp>
#include <dataparallel/core/detail/field_reader.hpp>

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <utility>

namespace dataparallel::detail {

/// Names the rank that leads one call of `build_once` on one storage. While it exists, other jobs leave that call's
/// work folder alone, whether or not locks work. docs/build-once.md gives its text.
class leader_file {
public:
    leader_file() = default;
    leader_file(leader_file const&) = delete;
    leader_file& operator=(leader_file const&) = delete;
    ~leader_file() { remove(); }

    /// Of all ranks that pass one name, exactly one on each storage creates the file. The server decides that, so it
    /// does not matter how late a node sees new files.
    bool try_create(disk::path const& name, int rank) {
        disk::make_folders(name.parent_path());
        auto const file = disk::try_open(name, O_WRONLY | O_CREAT | O_EXCL);
        int const code = errno;
        if (!file && code != EEXIST) disk::report({"write in", name.parent_path().native(), code});
        if (!file) return false;
        name_ = name;
        file.write(message(rank, '\n', ::getpid(), ' ', process_table(), '\n'));
        heartbeat_.emplace([name]() -> background_thread::pause {
            ::utimensat(AT_FDCWD, name.c_str(), nullptr, 0);
            return std::chrono::minutes(1);
        });
        return true;
    }

    void remove() {
        heartbeat_.reset();
        if (!name_.empty() && !home_.is_inherited()) ::unlink(name_.c_str());
        name_.clear();
    }

    /// The leader, or -1 if the file cannot be seen yet.
    static int rank_in(disk::path const& name) {
        auto const text = text_of(name);
        field_reader in(text);
        auto const rank = in.number("\n");
        return in ? static_cast<int>(rank) : -1;
    }

    /// Whether its process is known to be gone, or has given no sign for an hour.
    static bool is_abandoned(disk::path const& name) {
        std::error_code failure;
        auto const touched = std::filesystem::last_write_time(name, failure);
        if (failure) return false;
        if (touched < std::filesystem::file_time_type::clock::now() - std::chrono::hours(1)) return true;
        auto const text = text_of(name);
        field_reader in(text);
        in.number("\n");
        auto const process = in.number(" ");
        auto const here = process_table();
        return !here.empty() && in.accept(here + '\n') && std::in_range<pid_t>(process) &&
               ::kill(static_cast<pid_t>(process), 0) != 0 && errno == ESRCH;
    }

    /// Only a clear answer counts: an error of the file system shows nothing.
    static bool is_gone(disk::path const& name) {
        std::error_code failure;
        return !std::filesystem::exists(name, failure) && !failure;
    }

private:
    static std::string text_of(disk::path const& name) {
        auto const file = disk::try_open(name);
        return file ? file.content() : std::string();
    }

    /// The same for two processes only if a process id means the same to both; empty if that is not known.
    static std::string process_table() {
        std::error_code failure;
        auto const space = std::filesystem::read_symlink("/proc/self/ns/pid", failure);
        auto const boot = text_of("/proc/sys/kernel/random/boot_id");
        if (failure || boot.empty()) return {};
        return std::to_string(checksum_of(message(boot, text_of("/proc/sys/kernel/hostname"), space.native())));
    }

    disk::path name_;
    os::home_process home_;
    std::optional<background_thread> heartbeat_;
};

} // namespace dataparallel::detail
