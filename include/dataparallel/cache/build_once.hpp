#pragma once

// Needs the CMake component `cache`.

#include <dataparallel/cache/detail/job.hpp>
#include <dataparallel/cache/key.hpp>
#include <dataparallel/cache/options.hpp>
#include <dataparallel/comm/deadline.hpp> // Programs get `without_deadline` through this header.
#include <dataparallel/core/count.hpp>

#include <concepts>
#include <filesystem>
#include <functional>
#include <tuple>

namespace dataparallel {
namespace detail {

inline constexpr std::uint64_t max_cache_parts = 1'000'000;

inline std::filesystem::path build_cache(any_communicator const& comm, build_once_options const& options,
                                         cache_recipe const& recipe) {
    auto const directory = run_together(comm, [&] {
        if (options.directory.empty()) fail<config_error>("build_once: directory is empty; set it to a folder");
        if (options.key.empty()) fail<config_error>("build_once: key is empty; name what is built, as in 'tokens-v1'");
        if (options.visibility_timeout.count() < 0 || options.progress_interval.count() < 0)
            fail<config_error>("build_once: visibility_timeout is ", options.visibility_timeout.count(),
                               " ms and progress_interval ", options.progress_interval.count(),
                               " ms; neither may be negative");
        if (options.lock_timeout && options.lock_timeout->count() < 0)
            fail<config_error>("build_once: lock_timeout is ", options.lock_timeout->count(),
                               " ms; make it 0 or more, or leave it unset");
        if (recipe.build_part && (recipe.parts == 0 || recipe.parts > max_cache_parts))
            fail<config_error>("build_once: parts is ", recipe.parts, "; set it between 1 and ", max_cache_parts);
        return std::filesystem::absolute(options.directory);
    });
    check_agreement(comm, options.key, "the key of build_once");
    check_agreement(comm, std::tuple(recipe.parts, static_cast<bool>(recipe.finish), options.verify),
                    "the parts, merge and verify of build_once");
    return cache_job(comm, directory, options, recipe).run();
}

} // namespace detail

/// Collective: every rank passes the same key. Returns the folder of the finished cache.
///
/// Unless the cache is there and whole, `build(staging)` runs once for each storage that ranks share, and writes files
/// into the empty folder `staging`. It runs on a thread of its own and must not use `comm`. The other ranks wait for
/// as long as it takes. If it throws, every rank throws `cache_error` with its message and nothing is published.
/// A rank that is lost meanwhile is an error within the communicator's deadline, but a rank that is running `build`
/// throws only once that has returned; `on_lost_rank` tells it at once. What it built is kept for the next call.
template <communicator C, std::invocable<std::filesystem::path const&> Build>
std::filesystem::path build_once(C&& comm, build_once_options const& options, Build&& build) {
    auto const finish = [&](std::filesystem::path const&, std::filesystem::path const& staging) { build(staging); };
    return detail::build_cache(comm, options, {0, nullptr, finish});
}

/// As above, with the work spread over all ranks that share a storage: `build_part(part, staging)` runs once for each
/// part below `parts`. Parts that are finished outlive a failure or a crash, and a rerun on any number of ranks builds
/// only the others. The files of part 7 are in the subfolder "7" of the result.
template <communicator C, std::invocable<std::uint64_t, std::filesystem::path const&> BuildPart>
std::filesystem::path build_once(C&& comm, build_once_options const& options, count parts, BuildPart&& build_part) {
    return detail::build_cache(comm, options, {parts, std::ref(build_part), nullptr});
}

/// As above, but `merge(parts, staging)` then reads the folder of all parts, and the cache is what it writes.
template <communicator C, std::invocable<std::uint64_t, std::filesystem::path const&> BuildPart,
          std::invocable<std::filesystem::path const&, std::filesystem::path const&> Merge>
std::filesystem::path build_once(C&& comm, build_once_options const& options, count parts, BuildPart&& build_part,
                                 Merge&& merge) {
    return detail::build_cache(comm, options, {parts, std::ref(build_part), std::ref(merge)});
}

} // namespace dataparallel
