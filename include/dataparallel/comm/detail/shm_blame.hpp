#pragma once

// Finds the rank at fault when one is missing from a collective. That one may only be waiting for another in a second
// group, or have left because it lost another.

#include <dataparallel/comm/detail/shm_segment.hpp>

#include <algorithm>
#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace dataparallel::detail {

/// All ranks here are the job's.
class shm_blame {
public:
    explicit shm_blame(shm_segment const& segment) : segment_(segment) {}

    shm_process& process(int rank) const { return segment_.view().processes()[static_cast<std::size_t>(rank)]; }

    /// What became of a member that will never arrive, if there is one. `departed` have destroyed their communicators.
    std::optional<std::string> loss_among(std::span<int const> members, std::span<int const> departed) const {
        for (int const rank : members) {
            auto const& cause = process(rank).cause;
            if (is_dead(rank))
                return cause.is_set() ? cause.text.get() : message(segment_.who(), "rank ", rank, " died");
            if (cause.is_set() && is_stopped(rank) && process(rank).was_overdue) return cause.text.get();
        }
        for (int const rank : departed)
            if (process(rank).cause.is_set()) return process(rank).cause.text.get();
        if (departed.empty()) return std::nullopt;
        return message(segment_.who(), "rank ", departed.front(), " has left: its communicator was destroyed",
                       trouble_elsewhere());
    }

    /// For ranks that have missed the deadline.
    std::string lateness_of(std::span<int const> late) const {
        std::vector<int> blamed;
        blamed.reserve(late.size());
        for (int const rank : late) blamed.push_back(last_awaited_by(rank));
        if (auto const loss = loss_among(blamed, {})) return *loss;
        bool const any_stopped = std::ranges::any_of(blamed, [&](int rank) { return is_stopped(rank); });
        if (any_stopped) std::erase_if(blamed, [&](int rank) { return !is_stopped(rank); });
        if (blamed.empty()) blamed.assign(late.begin(), late.end()); // It has just been continued.
        for (int const rank : blamed)
            if (!any_stopped && process(rank).cause.is_set()) return process(rank).cause.text.get();
        std::ranges::sort(blamed);
        blamed.erase(std::unique(blamed.begin(), blamed.end()), blamed.end());

        bool const joined = process(blamed.front()).life.state != presence::absent;
        auto text = message(segment_.who(), name_ranks(blamed), joined ? " did not arrive" : " never joined",
                            " before the deadline of ", segment_.timeout().count(), " ms",
                            any_stopped ? "" : trouble_elsewhere(), "; ",
                            joined ? "look for a stopped or stuck process, or raise the timeout"
                                   : "start every rank on this machine, as one user and with one name");
        for (int const rank : blamed) {
            process(rank).cause.set(text, true);
            process(rank).was_overdue = true;
        }
        return text;
    }

private:
    int job_size() const { return static_cast<int>(segment_.view().header().ranks); }
    bool is_dead(int rank) const { return process(rank).life.probe() == presence::dead; }
    bool is_stopped(int rank) const {
        return process(rank).life.seems_stopped(std::min(segment_.timeout() / 2, std::chrono::milliseconds(2000)));
    }

    /// Follows the waits to a rank that does not wait. In a circle of waits it is `first` itself.
    int last_awaited_by(int first) const {
        int rank = first;
        for (int hops = 0; hops < job_size(); ++hops) {
            std::uint32_t const awaits = process(rank).awaits;
            if (awaits == 0 || is_dead(rank) || is_stopped(rank)) return rank;
            rank = static_cast<int>(awaits - 1);
        }
        return first;
    }

    /// A rank can also wait for another outside collectives, as in a read from its cache.
    std::string trouble_elsewhere() const {
        for (int rank = 0; rank < job_size(); ++rank) {
            if (is_dead(rank) && !process(rank).cause.is_set()) return message(", and rank ", rank, " died");
            if (is_stopped(rank)) return message(", and rank ", rank, " seems to be stopped");
        }
        return {};
    }

    shm_segment const& segment_;
};

} // namespace dataparallel::detail
