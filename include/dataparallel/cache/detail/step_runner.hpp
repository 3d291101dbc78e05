#pragma once

#include <dataparallel/cache/detail/background_thread.hpp>
#include <dataparallel/cache/options.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/comm/reduce.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <functional>
#include <optional>
#include <thread>
#include <utility>

namespace dataparallel::detail {

/// Keeps ranks together through work of any length. The work runs on a thread of its own, while the calling threads
/// sleep and meet briefly up to ten times a second. So no collective is long, waiting costs no CPU, and the
/// communicator's deadline ends the wait only for a rank that is stopped or gone.
class step_runner {
public:
    using clock = std::chrono::steady_clock;

    step_runner(any_communicator comm, build_once_options const& options) : comm_(std::move(comm)), options_(options) {}

    /// Collective, and for work that is over at once. If it throws on any rank, all throw `cache_error`.
    void run_quick(std::function<void()> const& work) {
        run_together(comm_, [&] {
            try {
                if (progress_failure_) std::rethrow_exception(progress_failure_);
                work();
            } catch (...) {
                std::string_view const prefix = "build_once: ";
                auto const text = what_of(std::current_exception());
                std::throw_with_nested(cache_error(text.starts_with(prefix) ? text : message(prefix, text)));
            }
        });
    }

    /// As `run_quick`, for slow work. Only ranks that pass `has_work` run it. If the communicator throws, the work is
    /// asked to stop and is waited for, since it refers to the caller's objects.
    void run_slow(cache_stage stage, bool has_work, std::function<void()> const& work) {
        std::exception_ptr failure;
        std::atomic<bool> busy = has_work;
        auto const note_failure = [&] {
            failure = std::current_exception();
            has_failed_ = true;
            busy = false;
        };
        std::optional<background_thread> worker;
        try {
            if (has_work)
                worker.emplace([&]() -> background_thread::pause {
                    try {
                        work();
                    } catch (stopped const&) { // NOLINT(bugprone-empty-catch): the cause is reported where it arose
                    } catch (...) {
                        note_failure();
                    }
                    busy = false;
                    return std::nullopt;
                });
        } catch (...) {
            note_failure();
        }
        try {
            for (std::chrono::microseconds pause(200); is_any_rank_busy(busy); pause = longer(pause))
                sleep(stage, pause);
        } catch (comm_error const& loss) {
            is_cut_off_ = true;
            if (busy && options_.on_lost_rank) options_.on_lost_rank(loss);
            throw;
        } catch (...) {
            is_cut_off_ = true;
            throw;
        }
        worker.reset();
        run_quick([&] {
            if (failure) std::rethrow_exception(failure);
        });
    }

    static std::chrono::microseconds longer(std::chrono::microseconds pause) {
        return std::min<std::chrono::microseconds>(pause + pause / 4, std::chrono::milliseconds(100));
    }

    static std::chrono::milliseconds since(clock::time_point start) {
        return std::chrono::duration_cast<std::chrono::milliseconds>(clock::now() - start);
    }

    /// It also reports progress, if that is due.
    void sleep(cache_stage stage, std::chrono::microseconds pause) {
        std::this_thread::sleep_for(pause);
        auto const elapsed = since(start_);
        if (!options_.on_progress || progress_failure_ || elapsed - reported_ < options_.progress_interval) return;
        reported_ = elapsed;
        try {
            options_.on_progress({stage, elapsed, all_parts_done_, all_parts_});
        } catch (...) {
            progress_failure_ = std::current_exception();
            has_failed_ = true;
        }
        home_.require("build_once");
    }

    /// Whether slow work or `on_progress` is known to have thrown on some rank.
    bool has_failed() const { return has_failed_; }

    /// Ends the slow work that calls it, if the step cannot succeed any more.
    void check_stop() const {
        if (has_failed_ || is_cut_off_) throw stopped();
    }

    void expect_parts(std::uint64_t parts) { parts_ = parts; }
    void count_part() { ++parts_done_; }

private:
    struct [[gnu::visibility("default")]] stopped : std::exception {};

    /// Collective. It also shares the counters.
    bool is_any_rank_busy(bool busy) {
        std::array<std::uint64_t, 4> sums{busy, has_failed_, parts_done_, parts_};
        all_reduce(comm_, std::span<std::uint64_t>(sums), op::sum);
        if (sums[1] != 0) has_failed_ = true;
        all_parts_done_ = sums[2];
        all_parts_ = sums[3];
        return sums[0] != 0;
    }

    any_communicator comm_;
    build_once_options const& options_;
    os::home_process home_;
    clock::time_point start_ = clock::now();
    std::chrono::milliseconds reported_{};
    std::exception_ptr progress_failure_;
    std::atomic<bool> has_failed_ = false;
    std::atomic<bool> is_cut_off_ = false; // The communicator has thrown.
    std::atomic<std::uint64_t> parts_done_ = 0;
    std::uint64_t parts_ = 0;
    std::uint64_t all_parts_done_ = 0;
    std::uint64_t all_parts_ = 0;
};

} // namespace dataparallel::detail
