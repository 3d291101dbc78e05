#pragma once

#include <dataparallel/cache/detail/leader_file.hpp>
#include <dataparallel/cache/detail/names.hpp>
#include <dataparallel/cache/detail/space_watch.hpp>
#include <dataparallel/cache/detail/work_folder.hpp>
#include <dataparallel/os/atomic_write.hpp>

#include <cstdio>
#include <exception>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// The entries of one key in one directory, as one rank sees them. It does not communicate, and it is safe while other
/// jobs use the same entries. `call` is the text that tells one call of `build_once` from all others.
class cache_entries {
public:
    cache_entries(disk::path directory, std::string key, disk::stop_check check_stop)
        : directory_(std::move(directory)),
          key_(std::move(key)),
          name_(cache_name(key_)),
          check_stop_(std::move(check_stop)) {}

    std::string const& key() const { return key_; }
    disk::path const& directory() const { return directory_; }
    result_paths published() const { return {cache() / "files", cache() / "manifest"}; }
    disk::path lock_name() const { return beside("lock"); }
    disk::path leader_name(std::string const& call) const { return beside("ballot-" + call); }
    work_folder work_of(std::string const& call) const { return {beside("work-" + call)}; }

    inspection check(result_paths const& result, bool verify) const {
        return inspect(result.manifest, result.files, key_, verify, check_stop_);
    }

    /// Whether finding each of the cache's files may take long.
    bool has_many_files() const {
        std::error_code missing;
        return std::filesystem::file_size(published().manifest, missing) > (1U << 16) && !missing;
    }

    bool has_debris() const { return disk::is_present(lock_name()) || disk::is_present(beside("work")); }

    /// Those of all calls, and the one that release 1.0 uses for every call.
    std::vector<work_folder> work_folders() const {
        std::vector<work_folder> found;
        for (auto const& rest : names_after("work")) {
            if (rest.empty()) found.push_back({beside("work"), true});
            if (rest.starts_with('-'))
                found.push_back({beside("work" + rest), leader_file::is_gone(leader_name(rest.substr(1)))});
        }
        return found;
    }

    /// Removes what ended calls have left, but their finished work only if `is_published`.
    /// Returns whether something is left, of a running call too, that a later call may have to remove.
    bool remove_debris(bool is_published) const {
        bool is_any_left = false;
        for (auto const& call : names_after("ballot-"))
            if (!leader_file::is_abandoned(leader_name(call)) || ::unlink(leader_name(call).c_str()) != 0)
                is_any_left = true;
        for (auto const& work : work_folders()) {
            bool const is_useful = !is_published && work.has_results();
            auto const debris = is_useful ? work.scratch() : work.root;
            if (work.has_ended) rename_and_remove(debris);
            is_any_left = is_any_left || disk::is_present(debris);
        }
        return is_any_left;
    }

    /// Puts a folder with `files` and `manifest` in the place of the cache, in one step. False if another job's cache
    /// is there first, which then stays.
    bool publish(disk::path const& finished, std::string const& call, bool verify) const {
        bool const is_occupied = std::filesystem::exists(std::filesystem::symlink_status(cache()));
        auto const occupant = disk::try_open(cache(), O_PATH);
        if (check(published(), verify).is_whole()) return false;
        // It stays in this directory, since moving another user's folder out of it takes more rights.
        auto const damaged = work_of(call + "-damaged").root;
        if (is_occupied && (!occupant || occupant.is_in_place()) &&
            std::rename(cache().c_str(), damaged.c_str()) != 0 && errno != ENOENT) {
            int const code = errno;
            disk::report({"replace", cache().native(), code});
        }
        disk::open(finished).sync();
        try {
            os::rename_durably(finished, cache(), [](os::failure const& failure) {
                if (failure.code == ENOTEMPTY || failure.code == EEXIST) throw name_taken();
                disk::report(failure);
            });
        } catch (name_taken const&) {
            return false;
        }
        if (auto const moved = check(published(), false); !moved.is_whole())
            fail<cache_error>("the cache is not whole once moved: ", moved.fault,
                              "; close its files before returning, and link to them only by relative names");
        return true;
    }

private:
    struct [[gnu::visibility("default")]] name_taken : std::exception {};

    disk::path cache() const { return directory_ / name_; }
    disk::path beside(std::string_view role) const { return directory_ / message('.', name_, '.', role); }

    /// What follows `role` in each entry that starts with it.
    std::vector<std::string> names_after(std::string_view role) const {
        auto const prefix = beside(role).filename().string();
        std::vector<std::string> found;
        std::error_code failure;
        for (std::filesystem::directory_iterator at(directory_, failure), end; at != end; at.increment(failure))
            if (auto const name = at->path().filename().string(); name.starts_with(prefix))
                found.push_back(name.substr(prefix.size()));
        return found;
    }

    /// A rank of a failed job may still be building there. It must lose all of its files at once, or it could take the
    /// rest for a finished part.
    static void rename_and_remove(disk::path const& folder) {
        if (folder.native().ends_with("-removed")) return remove_tree(folder);
        disk::path const renamed = folder.native() + "-removed";
        remove_tree(renamed);
        if (::access(folder.c_str(), W_OK) != 0) return;
        remove_tree(std::rename(folder.c_str(), renamed.c_str()) == 0 ? renamed : folder);
    }

    disk::path directory_;
    std::string key_;
    std::string name_;
    disk::stop_check check_stop_;
};

} // namespace dataparallel::detail
