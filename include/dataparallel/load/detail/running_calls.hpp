#pragma once

// What each thread of a loader with a timeout is doing, so that a call that does not return can be named.

#include <dataparallel/core/error.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel::detail {

/// A piece of work that runs the user's code.
struct user_call {
    enum class kind { plan_of, planning, make_state, read, scattered_read, transform, collation };

    kind what = kind::planning;
    std::uint64_t number = 0;            ///< The epoch, the worker, the first sample or the step.
    std::uint64_t extra = 0;             ///< A read's samples; a collation's batch in its step.
    std::vector<std::uint64_t> starts{}; ///< The first sample of each run of a scattered read.
    std::chrono::steady_clock::time_point start{};

    bool is_read() const { return what == kind::read || what == kind::scattered_read; }
};

/// `sample(number)` names a sample.
template <class Name>
std::string describe_call(user_call const& call, Name const& sample) {
    switch (call.what) {
    case user_call::kind::plan_of: return message("plan_of for epoch ", call.number);
    case user_call::kind::planning: return message("finding the samples of step ", call.number);
    case user_call::kind::make_state: return message("make_state of worker ", call.number);
    case user_call::kind::transform: return "the transform of " + sample(call.number);
    case user_call::kind::collation: return message("the collation of batch ", call.extra, " of step ", call.number);
    case user_call::kind::scattered_read: {
        // One call reads them all, so any of them may be the one that is stuck.
        std::size_t const named = std::min<std::size_t>(call.starts.size(), 32);
        std::string text = "the read of ";
        for (std::size_t k = 0; k < named; ++k) text += message(k == 0 ? "" : ", ", sample(call.starts[k]));
        return named == call.starts.size() ? text : message(text, " and ", call.starts.size() - named, " more");
    }
    case user_call::kind::read: break;
    }
    return message("the read of ", sample(call.number),
                   call.extra > 1 ? " to " + sample(call.number + call.extra - 1) : "");
}

/// One thread's current call, which lasts until the next begins or its task ends.
class alignas(64) call_log {
public:
    /// Throws after `close`, so that a thread that was left behind starts nothing.
    void begin(user_call call) {
        std::scoped_lock const lock(mutex_);
        if (is_closed_) fail<error>("loader: it has been stopped");
        call.start = std::chrono::steady_clock::now();
        current_ = std::move(call);
    }

    void end() {
        std::scoped_lock const lock(mutex_);
        current_.reset();
    }

    void close() {
        std::scoped_lock const lock(mutex_);
        is_closed_ = true;
    }

    std::optional<user_call> current() const {
        std::scoped_lock const lock(mutex_);
        return current_;
    }

private:
    mutable std::mutex mutex_;
    std::optional<user_call> current_;
    bool is_closed_ = false;
};

/// `log` is null without a timeout.
inline void begin_call(call_log* log, user_call::kind what, std::uint64_t number, std::uint64_t extra = 0) {
    if (log != nullptr) [[unlikely]]
        log->begin({what, number, extra});
}

/// The logs of all of a loader's threads; none without a timeout.
class running_calls {
public:
    using clock = std::chrono::steady_clock;

    running_calls(std::optional<std::chrono::milliseconds> timeout, std::size_t threads)
        : timeout_(timeout.value_or(std::chrono::milliseconds())), logs_(timeout ? threads : 0) {}

    call_log* log_of(std::size_t thread) { return logs_.empty() ? nullptr : &logs_[thread]; }

    void close() {
        for (call_log& log : logs_) log.close();
    }

    /// When every running call will have outlasted the timeout; nothing if none runs.
    std::optional<clock::time_point> last_deadline() const {
        auto const calls = oldest_first();
        return calls.empty() ? std::nullopt : std::optional(calls.back().start + timeout_);
    }

    /// Throws `storage_error` if the oldest call is a read, and else `error`.
    [[noreturn]] void throw_late(std::string_view awaited,
                                 std::function<std::string(user_call const&)> const& describe) const {
        constexpr std::size_t most = 4;
        auto const calls = oldest_first();
        std::string text = message("loader: ", awaited, " has not come within ", timeout_.count(), " ms");
        for (std::size_t k = 0; k < std::min(most, calls.size()); ++k)
            text += message(k == 0 ? ": " : "; ", describe(calls[k]), " has run for ",
                            (clock::now() - calls[k].start) / std::chrono::milliseconds(1), " ms");
        if (calls.size() > most) text += message("; ", calls.size() - most, " more calls are running");
        text += ". Go on from the checkpoint, with a longer timeout if the work is only slow";
        if (!calls.empty() && calls.front().is_read()) throw storage_error(text);
        throw error(text);
    }

private:
    std::vector<user_call> oldest_first() const {
        std::vector<user_call> calls;
        for (call_log const& log : logs_)
            if (auto const call = log.current()) calls.push_back(*call);
        std::ranges::sort(calls, {}, &user_call::start);
        return calls;
    }

    std::chrono::milliseconds timeout_;
    std::vector<call_log> logs_;
};

} // namespace dataparallel::detail
