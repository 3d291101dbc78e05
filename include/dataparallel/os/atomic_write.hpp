#pragma once

#include <dataparallel/os/file.hpp>
#include <dataparallel/os/fork.hpp>

#include <cstdio>
#include <filesystem>
#include <string>
#include <utility>

namespace dataparallel::detail::os {

/// Renames a file or a folder, and syncs the folder that it enters, so that the new name survives a power cut.
inline void rename_durably(std::filesystem::path const& from, std::filesystem::path const& to, reporter report) {
    if (std::rename(from.c_str(), to.c_str()) != 0) report({"publish", to.native()});
    // A folder that may be written but not read cannot be synced.
    auto const folder = file::try_open(to.parent_path() / ".", O_RDONLY | O_DIRECTORY, report);
    if (folder)
        folder.sync();
    else if (errno != EACCES)
        folder.refuse("open");
}

enum class durability { synced, unsynced };

/// A file that replaces its target at once or not at all. Until `publish` it has a temporary name in the same file
/// system, and it is removed if that never comes. A forked child's copy removes nothing.
class atomic_write {
public:
    atomic_write(std::string temporary, reporter report, int more_flags = 0, open_options options = {})
        : out_(std::move(temporary), O_WRONLY | O_CREAT | O_TRUNC | more_flags, report, options), report_(report) {}
    atomic_write(atomic_write const&) = delete;
    atomic_write& operator=(atomic_write const&) = delete;
    ~atomic_write() {
        if (!is_published_ && !home_.is_inherited() && out_.is_in_place()) ::unlink(out_.name().c_str());
    }

    file const& out() const { return out_; }

    void publish(std::string const& target, durability wanted = durability::synced) {
        if (wanted == durability::synced) {
            out_.sync();
            rename_durably(out_.name(), target, report_);
        } else if (std::rename(out_.name().c_str(), target.c_str()) != 0) {
            report_({"publish", target});
        }
        is_published_ = true;
    }

private:
    file out_;
    reporter report_;
    home_process home_;
    bool is_published_ = false;
};

} // namespace dataparallel::detail::os
