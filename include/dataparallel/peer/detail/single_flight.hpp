#pragma once

#include <dataparallel/peer/detail/context.hpp>

#include <future>
#include <map>
#include <mutex>
#include <optional>

namespace dataparallel::detail::peer {

/// Calls with one key that overlap in time share the first one's result, or its exception.
template <class Key, class Result>
class single_flight {
public:
    explicit single_flight(context const& shared) : shared_(shared) {}

    /// Empty if the first call has run for `busy_timeout`, or the cache stops.
    template <class Work>
    std::optional<Result> run(Key const& key, Work const& work) {
        std::unique_lock lock(mutex_);
        auto const [at, is_first] = flights_.try_emplace(key);
        std::promise<Result> promise;
        if (is_first) at->second = {promise.get_future().share(), after(shared_.options.busy_timeout)};
        flight const joined = at->second;
        lock.unlock();
        if (is_first) {
            try {
                promise.set_value(work());
            } catch (...) {
                promise.set_exception(std::current_exception());
            }
            std::scoped_lock const relock(mutex_);
            flights_.erase(at);
        }
        while (joined.result.wait_until(std::min(joined.deadline, after(wait_slice))) != std::future_status::ready)
            if (shared_.stopping || clock::now() >= joined.deadline) return std::nullopt;
        return joined.result.get();
    }

private:
    struct flight {
        std::shared_future<Result> result;
        clock::time_point deadline;
    };

    context const& shared_;
    std::mutex mutex_;
    std::map<Key, flight> flights_;
};

} // namespace dataparallel::detail::peer
