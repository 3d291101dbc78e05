#pragma once

#include <dataparallel/os/per_process.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace dataparallel::detail {

/// Keeps the latest few windows of a plan, and finds any other that is still in use. Any thread may call it, also in
/// a forked child.
template <class Window>
class window_cache {
public:
    /// Call it before any thread reads.
    void keep_at_least(std::size_t windows) { capacity_ = std::max(capacity_, windows); }

    /// `make` runs under the lock, so that threads that want one window make it once.
    template <class Make>
    std::shared_ptr<Window const> get(std::uint64_t number, Make const& make) const {
        table& all = table_.get();
        std::scoped_lock const lock(all.mutex);
        if (auto const found = all.known.find(number); found != all.known.end())
            if (auto window = found->second.lock()) return window;
        if (all.oldest == all.latest.size()) all.latest.push_back(nullptr);
        std::shared_ptr<Window const>& window = all.latest[all.oldest];
        window.reset(); // Its memory is free before the next is made.
        if (all.known.size() >= all.purge_at) {
            std::erase_if(all.known, [](auto const& entry) { return entry.second.expired(); });
            all.purge_at = 2 * all.known.size() + 16;
        }
        window = make();
        all.known[number] = window;
        all.oldest = (all.oldest + 1) % capacity_;
        return window;
    }

private:
    struct table {
        std::mutex mutex;
        std::vector<std::shared_ptr<Window const>> latest; ///< A ring.
        std::size_t oldest = 0;
        std::map<std::uint64_t, std::weak_ptr<Window const>> known;
        std::size_t purge_at = 16;
    };

    std::size_t capacity_ = 3;
    mutable os::per_process<table> table_;
};

} // namespace dataparallel::detail
