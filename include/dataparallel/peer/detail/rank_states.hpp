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
    frame answer(frame const& request) {
        std::scoped_lock const lock(mutex_);
        if (auto const asker = ranks_.find(request.rank); asker != ranks_.end()) note(asker->second, request);
        is_closing_ = is_closing_ || request.has(flag::finished);
        if (one_is_in_collective_) return header{.kind = kind::done, .flags = flag::in_collective};
        auto const slow = std::ranges::find_if(ranks_, [](auto const& one) { return !one.second.slow_call.empty(); });
        return {summary(), slow == ranks_.end() ? std::string() : slow->second.slow_call};
    }

private:
    struct presence {
        bool finished = false;
        std::uint64_t heartbeats_in_collective = 0;
        std::chrono::milliseconds silent_for{};
        bool gave_up = false;
        std::string slow_call = {};
    };

    void note(presence& state, frame const& request) {
        bool const is_in_collective = is_closing_ && request.has(flag::in_collective);
        state = {.finished = state.finished || request.has(flag::finished),
                 .heartbeats_in_collective = is_in_collective ? state.heartbeats_in_collective + 1 : 0,
                 .gave_up = state.gave_up || request.has(flag::gave_up),
                 .slow_call = request.text};
        // The first heartbeat may be from the last collective before the close, which that rank has since left.
        if (!state.finished && state.heartbeats_in_collective >= 2) one_is_in_collective_ = true;
    }

    /// A rank may have given up because of a silent one, so the silent one is named.
    header summary() const {
        header reply{.kind = kind::done, .flags = flag::finished};
        for (auto const& [rank, state] : ranks_) {
            if (state.gave_up) {
                if (reply.kind == kind::done) reply = {.kind = kind::unknown, .flags = flag::gave_up, .rank = rank};
            } else if (state.silent_for > timeout_) {
                reply = {.kind = kind::unknown, .rank = rank};
            } else if (!state.finished) {
                return {.kind = kind::done, .rank = rank};
            }
        }
        return reply;
    }

    std::uint64_t serving_;
    std::chrono::milliseconds timeout_;
    std::mutex mutex_;
    std::map<std::uint64_t, presence> ranks_;
    bool is_closing_ = false;
    bool one_is_in_collective_ = false;
};

} // namespace dataparallel::detail::peer
