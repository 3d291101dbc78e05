#pragma once

#include <dataparallel/comm/detail/wording.hpp>
#include <dataparallel/testing/faults.hpp>

#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace dataparallel::detail {

/// Unwinds a rank that a fault has killed. It is no `std::exception`, so ordinary handlers let it pass.
struct [[gnu::visibility("default")]] rank_killed {};

struct thread_group {
    /// One rank's part in the exchange that is under way.
    struct member {
        int job_rank = 0;
        std::span<std::byte const> input;
        std::span<std::byte> output;
        bool arrived = false;
        bool deadline_suspended = false;
        bool late = false;
        bool closed = false;
    };

    explicit thread_group(std::vector<int> const& job_ranks) : members(job_ranks.size()) {
        for (std::size_t rank = 0; rank < members.size(); ++rank) members[rank].job_rank = job_ranks[rank];
    }

    std::vector<member> members;
    std::uint64_t exchanges = 0;
    std::map<int, std::pair<std::uint64_t, std::string>> notices; ///< each rank's last key and cause
    std::string broken;                                           ///< why no exchange can succeed any more
    bool lost_a_rank = false;
    std::map<std::uint64_t, std::shared_ptr<thread_group>> children;
};

/// What the threads of one `run_ranks` share. One mutex guards it and all their groups.
struct thread_world {
    struct member {
        std::thread::id thread;
        std::vector<collective_call> calls;
        std::string gone; ///< how it ended; empty while it runs
        std::string loss; ///< the first loss of a rank that it has seen, and so probably why it leaves
        thread_group const* waits = nullptr;
        bool killed = false;
        bool late = false;
    };

    std::mutex mutex;
    std::condition_variable changed;
    std::vector<member> members;
    std::vector<testing::fault> faults;
    std::chrono::milliseconds timeout{};
    /// Once a second thread has acted for a rank, a rank that waits may still make progress.
    bool has_helper_threads = false;

    member& operator[](int rank) { return members[static_cast<std::size_t>(rank)]; }

    /// What became of a rank that will never arrive; empty if there is none.
    std::string loss_in(thread_group const& group) {
        for (auto const& entry : group.members) {
            auto const& rank = (*this)[entry.job_rank];
            if (rank.gone.empty() && !entry.closed) continue;
            if (!rank.killed && !rank.loss.empty()) return rank.loss;
            return message("rank ", entry.job_rank, ' ', rank.gone.empty() ? "has left the group" : rank.gone);
        }
        return {};
    }

    /// Follows the waits to a rank that does not wait. In a circle of waits it is `first` itself.
    int last_awaited_by(int first) {
        int rank = first;
        for (std::size_t hops = 0; hops < members.size(); ++hops) {
            auto const* const group = (*this)[rank].waits;
            if (group == nullptr) return rank;
            auto const absent = std::ranges::find(group->members, false, &thread_group::member::arrived);
            if (absent == group->members.end()) return rank;
            rank = absent->job_rank;
        }
        return first;
    }

    /// Every rank waits, and none is about to be woken by an error.
    bool is_deadlocked() {
        auto const runs = [](member const& rank) { return rank.gone.empty() && rank.waits == nullptr; };
        auto const will_wake = [&](member const& rank) {
            return rank.waits != nullptr && !(rank.waits->broken.empty() && loss_in(*rank.waits).empty());
        };
        return !has_helper_threads && std::ranges::none_of(members, runs) && std::ranges::none_of(members, will_wake);
    }
};

} // namespace dataparallel::detail
