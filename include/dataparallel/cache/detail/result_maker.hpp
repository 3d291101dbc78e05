#pragma once

#include <dataparallel/cache/detail/cache_entries.hpp>
#include <dataparallel/comm/guards.hpp>

#include <sys/resource.h>

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Puts finished parts, or a finished cache, into one call's work folder. Nothing gets a manifest that may be cut.
class result_maker {
public:
    /// Says where in any work folder one result lies.
    using locator = std::function<result_paths(work_folder const&)>;

    result_maker(cache_entries const& entries, work_folder mine)
        : entries_(entries), mine_(std::move(mine)), others_(entries.work_folders()), space_(entries.directory()) {
        std::erase_if(others_, [&](work_folder const& work) { return work.root == mine_.root; });
    }

    /// Takes the result from another call that has finished it. That call may still run, on a node whose locks this one
    /// does not see, so its files are linked or copied, and then checked.
    bool try_reuse(locator const& locate) {
        for (auto const& other : others_) {
            auto const source = locate(other);
            auto const target = locate(mine_);
            auto const copied = try_copy(source, staging_of(target));
            if (!copied) continue;
            finish(target, *copied);
            if (other.has_ended) {
                ::unlink(source.manifest.c_str());
                remove_tree(source.files);
            }
            return true;
        }
        return false;
    }

    /// Calls `write(staging)`.
    void build(locator const& locate, std::function<void(disk::path const&)> const& write) {
        auto const target = locate(mine_);
        auto const staging = staging_of(target);
        try {
            disk::make_folders(staging);
            auto const held = disk::open(staging);
            write_checked(staging, write);
            auto const made = sync_and_list(staging, entries_.key());
            check_size_limit(staging, made);
            if (!held.is_in_place())
                fail<cache_error>("'", staging.native(),
                                  "' was removed or replaced during the build; write into it as it is");
            finish(target, made);
        } catch (...) {
            if (!home_.is_inherited()) remove_tree(staging);
            throw;
        }
    }

private:
    disk::path staging_of(result_paths const& target) const { return mine_.scratch() / target.files.filename(); }

    void finish(result_paths const& target, manifest const& made) const {
        disk::make_folders(target.files.parent_path());
        disk::make_folders(target.manifest.parent_path());
        os::rename_durably(staging_of(target), target.files, disk::report);
        write_manifest(target.manifest, made);
    }

    /// A source that is damaged, unreadable or being removed is no error: the result is built again.
    std::optional<manifest> try_copy(result_paths const& source, disk::path const& staging) const {
        using options = std::filesystem::copy_options;
        for (auto const form : {options::create_hard_links, options::none}) {
            try {
                auto seen = entries_.check(source, false);
                if (!seen.is_whole()) break;
                disk::make_folders(staging);
                std::filesystem::copy(source.files, staging, options::recursive | options::copy_symlinks | form);
                if (sync_and_list(staging, entries_.key()) == seen.found) return std::move(seen.found);
            } catch (std::runtime_error const&) { // NOLINT(bugprone-empty-catch): see above
            }
            remove_tree(staging);
        }
        return std::nullopt;
    }

    void write_checked(disk::path const& staging, std::function<void(disk::path const&)> const& write) {
        if (int const code = space_.shortage(0)) disk::report({"write in", staging.native(), code});
        errno = 0;
        try {
            write(staging);
        } catch (...) {
            // A stream's own error does not say why it failed.
            int const code = space_.shortage(errno);
            if (code == 0) throw;
            std::throw_with_nested(cache_error(
                message(what_of(std::current_exception()), "; meanwhile: ", std::generic_category().message(code))));
        }
        int const code = space_.shortage(errno);
        home_.require("build_once");
        if (code != 0) disk::report({"finish", staging.native(), code});
    }

    /// A process that ignores SIGXFSZ, as Python does, has its files cut at exactly its limit.
    static void check_size_limit(disk::path const& staging, manifest const& made) {
        ::rlimit limit{};
        if (::getrlimit(RLIMIT_FSIZE, &limit) != 0) return;
        for (auto const& file : made.files)
            if (file.size == limit.rlim_cur) disk::report({"finish", (staging / file.name).native(), EFBIG});
    }

    cache_entries const& entries_;
    work_folder mine_;
    std::vector<work_folder> others_;
    space_watch space_;
    os::home_process home_;
};

} // namespace dataparallel::detail
