#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/storage/retry_stats.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

namespace dataparallel::detail {

/// The default of every `max_retries`. It is a number that nobody would choose, and it fits an `int`.
inline constexpr count retries_not_set = 1'000'000'007;

enum class failure_kind {
    /// The server is there, and cannot serve for now.
    transient,
    /// That is an outage if the server has ever answered, and else probably a wrong address.
    unanswered,
    /// Nothing says that it will pass, so it gets only a few retries.
    doubtful,
    permanent
};

/// When a failed call to a storage is tried again, and after what wait. It holds no lock, so a forked child may use it.
class retry_rule {
public:
    /// `options` has the fields `max_retries`, `retry_delay` and `retry_budget`.
    template <class Options>
    retry_rule(Options const& options, std::string_view who)
        : max_retries_(options.max_retries),
          delay_(options.retry_delay),
          budget_(options.retry_budget.value_or(max_retries_ == retries_not_set ? default_budget : duration::max())) {
        if (delay_.count() < 0 || budget_.count() < 0)
            fail<config_error>(who, delay_.count() < 0 ? ": retry_delay is " : ": retry_budget is ",
                               (delay_.count() < 0 ? delay_ : budget_).count(), " ms; it must be 0 or more");
    }

    /// The address is right.
    void note_answer() { has_answered_ = true; }

    std::uint64_t retries() const { return retries_; }

    /// The failures in a row of one call.
    class attempts {
    public:
        explicit attempts(retry_rule& rule) : rule_(&rule) {}

        void succeed() {
            rule_->note_answer();
            rule_->has_given_up_ = false;
        }

        /// The call has made progress, and has all of its retries again.
        void restart() { *this = attempts(*rule_); }

        /// Counts a failure. Either waits for the time of the next attempt, or returns false.
        [[nodiscard]] bool wait_to_retry(failure_kind kind) {
            auto const now = std::chrono::steady_clock::now();
            if (failures_++ == 0) first_failure_ = now;
            if (kind == failure_kind::permanent) return false;
            // The calls that queued up behind one that used up its budget must not each wait as long.
            if (kind == failure_kind::doubtful || rule_->has_given_up_ ||
                (kind == failure_kind::unanswered && !rule_->has_answered_))
                ++doubtful_;
            if (rule_->max_retries_ == retries_not_set ? doubtful_ > few_retries : failures_ > rule_->max_retries_)
                return false;
            auto const left = rule_->budget_ - std::chrono::duration_cast<duration>(now - first_failure_);
            if (left.count() <= 0) {
                rule_->has_given_up_ = is_out_of_time_ = true;
                return false;
            }
            ++rule_->retries_;
            std::this_thread::sleep_for(std::min(left, rule_->pause(failures_, now)));
            return true;
        }

        /// The message for the last failure, whose own is `reason`.
        std::string explain(std::string_view reason) const {
            return message("gave up after ", failures_, failures_ == 1 ? " attempt" : " attempts",
                           is_out_of_time_ ? message(", at the retry_budget of ", rule_->budget_.count(), " ms") : "",
                           ": ", reason);
        }

    private:
        retry_rule* rule_;
        std::uint64_t failures_ = 0;
        std::uint64_t doubtful_ = 0;
        std::chrono::steady_clock::time_point first_failure_;
        bool is_out_of_time_ = false;
    };

private:
    using duration = std::chrono::milliseconds;
    static constexpr duration default_budget = std::chrono::minutes(5);
    static constexpr std::uint64_t few_retries = 4;

    /// Up to half is added at random, so that ranks that failed together do not return together.
    duration pause(std::uint64_t failures, std::chrono::steady_clock::time_point now) const {
        auto const first = std::clamp<duration>(delay_, duration(1), std::chrono::hours(24));
        auto const plain = static_cast<std::uint64_t>(first.count()) << std::min<std::uint64_t>(failures - 1, 6);
        auto const random = mix(static_cast<std::uint64_t>(now.time_since_epoch().count()));
        return duration(static_cast<duration::rep>(plain + random % (plain / 2 + 1)));
    }

    std::uint64_t max_retries_;
    duration delay_;
    duration budget_;
    std::atomic<std::uint64_t> retries_ = 0;
    std::atomic<bool> has_answered_ = false;
    std::atomic<bool> has_given_up_ = false;
};

} // namespace dataparallel::detail
