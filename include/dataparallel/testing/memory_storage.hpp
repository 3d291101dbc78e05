#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/os/fork.hpp>
#include <dataparallel/storage/detail/names.hpp>
#include <dataparallel/storage/storage.hpp>

#include <chrono>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

namespace dataparallel::testing {

/// Makes the reads of a `memory_storage` slow, or lets a test step in.
struct memory_storage_options {
    /// Every read takes this long. Reads from several threads overlap.
    std::chrono::milliseconds delay = {};
    /// Runs on the caller's thread before each read, with no lock held. It may throw, wait or change the storage.
    std::function<void(std::string_view name, std::uint64_t offset, std::uint64_t size)> on_read = {};
};

/// The calls that a `memory_storage` and its copies have had.
struct memory_storage_stats {
    std::uint64_t lists = 0;
    std::uint64_t stats = 0;
    std::uint64_t reads = 0; ///< Those that succeeded.
    std::uint64_t bytes = 0;
};

/// A storage in memory, with counters, delays and faults. Copies share all of it, and any thread may call anything.
class memory_storage {
public:
    memory_storage() : memory_storage(memory_storage_options{}) {}
    explicit memory_storage(memory_storage_options options) : state_(std::make_shared<state>()) {
        state_->options = std::move(options);
    }

    /// Makes or replaces a file, and gives it a new time of change.
    void write(std::string_view name, std::string_view content) {
        detail::require_file_name(name, who);
        auto bytes = std::make_shared<std::string const>(content);
        std::scoped_lock const lock(state_->mutex);
        state_->files[std::string(name)] = {std::move(bytes), ++state_->clock};
    }
    void write(std::string_view name, std::span<std::byte const> content) {
        write(name, std::string_view(reinterpret_cast<char const*>(content.data()), content.size()));
    }

    void remove(std::string_view name) {
        std::scoped_lock const lock(state_->mutex);
        state_->files.erase(find(name));
    }

    /// Makes the next `times` reads of `name` throw `storage_error`; 0 ends the failures.
    void fail_reads(std::string_view name, count times = no_limit) {
        std::scoped_lock const lock(state_->mutex);
        find(name)->second.faults = times;
    }

    memory_storage_stats stats() const {
        std::scoped_lock const lock(state_->mutex);
        return state_->stats;
    }

    /// Sets all counters to 0.
    void reset_stats() {
        std::scoped_lock const lock(state_->mutex);
        state_->stats = {};
    }

    std::vector<file_info> list(std::string_view folder) const {
        auto const prefix = detail::folder_prefix(folder, who);
        std::scoped_lock const lock(state_->mutex);
        ++state_->stats.lists;
        std::vector<file_info> found;
        auto const& files = state_->files;
        for (auto at = files.lower_bound(prefix); at != files.end() && at->first.starts_with(prefix); ++at)
            found.push_back({at->first, at->second.bytes->size(), at->second.modified});
        if (found.empty() && !prefix.empty()) detail::fail<missing_file_error>(who, ": no folder '", folder, "'");
        return found;
    }

    file_info stat(std::string_view name) const {
        std::scoped_lock const lock(state_->mutex);
        ++state_->stats.stats;
        file const& found = find(name)->second;
        return {std::string(name), found.bytes->size(), found.modified};
    }

    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        if (state_->options.on_read) state_->options.on_read(name, offset, out.size());
        std::this_thread::sleep_for(state_->options.delay);
        std::unique_lock lock(state_->mutex);
        file& found = find(name)->second;
        if (found.faults > 0) {
            --found.faults;
            detail::fail<storage_error>(who, ": the read of '", name, "' was made to fail");
        }
        detail::require_within(name, found.bytes->size(), offset, out.size(), who);
        ++state_->stats.reads;
        state_->stats.bytes += out.size();
        auto const bytes = found.bytes;
        lock.unlock();
        if (!out.empty()) std::memcpy(out.data(), bytes->data() + offset, out.size());
    }

private:
    static constexpr std::string_view who = "memory_storage";

    struct file {
        std::shared_ptr<std::string const> bytes;
        std::int64_t modified = 0;
        std::uint64_t faults = 0;
    };
    using file_map = std::map<std::string, file, std::less<>>;

    struct state {
        memory_storage_options options;
        std::mutex& mutex = detail::os::fork_state::get().mutex; // So a forked child gets a whole copy, unlocked.
        file_map files;
        memory_storage_stats stats;
        std::int64_t clock = 0;
    };

    file_map::iterator find(std::string_view name) const {
        detail::require_file_name(name, who);
        auto const found = state_->files.find(name);
        if (found == state_->files.end()) detail::fail<missing_file_error>(who, ": no file '", name, "'");
        return found;
    }

    std::shared_ptr<state> state_;
};

} // namespace dataparallel::testing
