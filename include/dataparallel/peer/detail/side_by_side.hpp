#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <future>
#include <system_error>
#include <vector>

namespace dataparallel::detail::peer {

/// Calls `work(k)` for each k below `tasks`, on this thread and up to `helpers` more, and begins them in order. None
/// begins after one has thrown or returned false. It returns, or throws a failure, once all calls have ended.
inline void run_side_by_side(std::size_t tasks, std::size_t helpers, std::function<bool(std::size_t)> const& work) {
    std::atomic<std::size_t> next = 0;
    auto const take_tasks = [&] {
        try {
            for (std::size_t at = next++; at < tasks; at = next++)
                if (!work(at)) next = tasks;
        } catch (...) {
            next = tasks;
            throw;
        }
    };
    std::vector<std::future<void>> started;
    try {
        while (started.size() < helpers && started.size() + 1 < tasks)
            started.push_back(std::async(std::launch::async, take_tasks));
    } catch (std::system_error const&) { // NOLINT(bugprone-empty-catch): fewer threads only take longer
    }
    take_tasks();
    for (auto& helper : started) helper.get();
}

} // namespace dataparallel::detail::peer
