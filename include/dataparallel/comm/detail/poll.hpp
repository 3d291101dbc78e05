#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>

namespace dataparallel::detail {

/// Polls until `is_done()`, or returns false at the timeout. Once the wait is no longer short, it calls `meanwhile()`
/// between polls, and later also sleeps for a small share of the time that it has waited.
template <class IsDone, class Meanwhile>
bool poll_until(IsDone const& is_done, std::chrono::steady_clock::time_point start,
                std::optional<std::chrono::milliseconds> timeout, Meanwhile const& meanwhile) {
    using namespace std::chrono;
    while (!is_done()) {
        auto const waited = steady_clock::now() - start;
        if (timeout && duration_cast<milliseconds>(waited) >= *timeout) return false;
        if (waited > milliseconds(1)) meanwhile();
        if (waited > milliseconds(20)) std::this_thread::sleep_for(std::min<nanoseconds>(waited / 64, milliseconds(5)));
    }
    return true;
}

} // namespace dataparallel::detail
