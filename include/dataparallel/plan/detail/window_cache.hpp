#pragma once

#include <dataparallel/plan/detail/key_table.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace dataparallel::detail {

/// Keeps the latest few windows of a plan, and finds any other that is still in use. Any thread may call it.
class window_cache {
public:
    /// Call it before any thread reads.
    void keep_at_least(std::size_t windows) { latest_ = std::max(latest_, windows); }

    /// `make` returns a `std::shared_ptr`. It runs under the lock, so that threads that want one window make it once.
    template <class Make>
    std::shared_ptr<void const> get(std::uint64_t number, Make const& make) const {
        std::lock_guard<std::mutex> const lock(mutex_);
        if (std::uint32_t const place = places_[number]; place != 0)
            if (auto window = known_[place - 1].seen.lock()) return window;
        if (known_.size() >= latest_) known_[known_.size() - latest_].kept.reset();
        std::shared_ptr<void const> window = make();
        if (known_.size() >= purge_at_) purge();
        known_.push_back({number, window, window});
        places_[number] = static_cast<std::uint32_t>(known_.size());
        return window;
    }

private:
    struct entry {
        std::uint64_t number;
        std::weak_ptr<void const> seen;
        std::shared_ptr<void const> kept; ///< Null but in the latest entries.
    };

    void purge() const {
        places_ = key_table(0);
        std::uint32_t alive = 0;
        for (std::size_t k = 0; k < known_.size(); ++k) {
            if (known_[k].seen.expired()) continue;
            places_[known_[k].number] = alive + 1;
            known_[alive++] = known_[k];
        }
        while (known_.size() > alive) known_.pop_back();
        purge_at_ = 2 * known_.size() + 16;
    }

    std::size_t latest_ = 3;
    mutable std::mutex mutex_;
    mutable std::vector<entry> known_; // From the oldest on.
    mutable key_table places_{0};      // Of each window in `known_`, from 1.
    mutable std::size_t purge_at_ = 16;
};

} // namespace dataparallel::detail
