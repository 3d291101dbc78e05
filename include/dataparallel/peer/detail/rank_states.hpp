#pragma once

#include <dataparallel/peer/detail/frame.hpp>

#include <map>

namespace dataparallel::detail::peer {

/// Which of a node's ranks still work, have finished, or have fallen silent. Any thread may call it.
class rank_states {
public:
    rank_states(std::uint64_t serving, std::chrono::milliseconds timeout) : serving_(serving), timeout_(timeout) {}

    void expect(std::uint64_t rank) {
        std::scoped_lock const lock(mutex_);
        ranks_.try_emplace(rank);
    }

    /// Silence is counted in the server's ticks, so a job that is suspended as a whole loses no rank.
    void pass(std::chrono::milliseconds time) {
        std::scoped_lock const lock(mutex_);
        for (auto& [rank, state] : ranks_)
            if (rank != serving_) state.silent_for += time;
    }

    /// Notes the asker, if it is one of this node's, and tells of them all.
    header answer(header const& request) {
        std::scoped_lock const lock(mutex_);
        if (auto const asker = ranks_.find(request.rank); asker != ranks_.end()) {
            presence& state = asker->second;
            state = {.finished = state.finished || request.has(flag::finished),
                     .heartbeats_in_collective =
                         is_closing_ && request.has(flag::in_collective) ? state.heartbeats_in_collective + 1 : 0};
            // The first heartbeat may be from the last collective before the close, which that rank has since left.
            one_is_in_collective_ = one_is_in_collective_ || (!state.finished && state.heartbeats_in_collective >= 2);
        }
        is_closing_ = is_closing_ || request.has(flag::finished);
        if (one_is_in_collective_) return {.kind = kind::done, .flags = flag::in_collective};
        header reply{.kind = kind::done, .flags = flag::finished};
        for (auto const& [rank, state] : ranks_) {
            if (state.silent_for > timeout_)
                reply = {.kind = kind::unknown, .rank = rank};
            else if (!state.finished)
                return {.kind = kind::done};
        }
        return reply;
    }

private:
    struct presence {
        bool finished = false;
        std::uint64_t heartbeats_in_collective = 0;
        std::chrono::milliseconds silent_for{};
    };

    std::uint64_t serving_;
    std::chrono::milliseconds timeout_;
    std::mutex mutex_;
    std::map<std::uint64_t, presence> ranks_;
    bool is_closing_ = false;
    bool one_is_in_collective_ = false;
};

} // namespace dataparallel::detail::peer
