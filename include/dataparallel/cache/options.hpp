#pragma once

#include <dataparallel/core/error.hpp>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace dataparallel {

/// What a call of `build_once` is waiting for.
enum class cache_stage {
    checking,   ///< Verifying checksums.
    queueing,   ///< Another job is building with the same key.
    building,   ///< The user's functions are running.
    publishing, ///< Syncing, or waiting for the result to show on this node.
};

/// What `build_once_options::on_progress` is told.
struct cache_progress {
    cache_stage stage = cache_stage::checking;
    std::chrono::milliseconds elapsed = {}; ///< Since the call began.
    std::uint64_t parts_done = 0;           ///< Of `parts`, including those kept from an earlier run.
    std::uint64_t parts = 0;                ///< Summed over all storages that are being built on; 0 without parts.
};

/// Where a cache lies, what identifies it, and how to wait for it.
struct build_once_options {
    std::filesystem::path directory = {}; ///< Holds any number of caches. It may differ between ranks.
    std::string key = {};                 ///< Any text, the same on all ranks, that changes when the content should.
    bool verify = false;                  ///< Also reads a finished cache to check its checksums.
    /// How long what one node has written may take to show on another. It does not limit the build.
    std::chrono::milliseconds visibility_timeout = std::chrono::seconds(90);
    /// Called on the calling thread of each rank that sets it, while there is something to wait for.
    std::function<void(cache_progress const&)> on_progress = {};
    /// The least time between two calls of `on_progress`.
    std::chrono::milliseconds progress_interval = std::chrono::seconds(1);
    /// The longest wait for another job that is building with the same key; by default there is no limit.
    std::optional<std::chrono::milliseconds> lock_timeout = std::nullopt;
    /// Gets the communicator's error at once, on the calling thread, if this rank cannot throw it until its builder
    /// has returned.
    std::function<void(comm_error const&)> on_lost_rank = {};
};

} // namespace dataparallel
