#pragma once

// How ranks find one another in a store that may hold the keys of earlier attempts. torchrun's agent keeps its store
// over restarts, and its count of restarts differs between nodes, so no variable names the attempt.
//
// Every rank draws a ticket, a number that the store never gives twice. Rank 0's ticket names the attempt, and it
// writes that as the answer to all tickets. Only live ranks read an answer and sign the attempt's list.

#include <dataparallel/comm/detail/wording.hpp>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace dataparallel::detail {

class store_rendezvous {
public:
    using store_pointer = c10::intrusive_ptr<c10d::Store>;

    store_rendezvous(store_pointer const& store, int rank, int ranks, std::chrono::milliseconds timeout)
        : store_(part_of(store, "dataparallel/connect")), rank_(rank), ranks_(ranks), timeout_(timeout) {}

    /// Returns an unused part of the store once all ranks have come. Otherwise those that came throw the same error.
    store_pointer meet() {
        std::int64_t const ticket = store_->add("tickets", 1);
        std::string const name = rank_ == 0 ? std::to_string(ticket) : await(store_, message("answer/", ticket));
        attempt_ = part_of(store_, "attempt/" + name);
        std::string const signature = message(rank_, ' ', ranks_, ' ');
        attempt_->append("list", {signature.begin(), signature.end()});
        std::string const verdict = rank_ == 0 ? lead(name) : await(attempt_, "verdict");
        if (verdict == complete) return attempt_;
        if (rank_ == 0)
            wait_until_told();
        else
            attempt_->add("told", 1);
        fail<comm_error>("connect: ", verdict);
    }

private:
    static constexpr char const* complete = "complete";
    /// The time that word from rank 0 may take.
    static constexpr std::chrono::seconds grace{2};

    static store_pointer part_of(store_pointer const& store, std::string const& prefix) {
        return c10::make_intrusive<c10d::PrefixStore>(prefix, store);
    }

    std::string await(store_pointer const& store, std::string const& key) const {
        try {
            store->wait({key}, timeout_ + grace);
            return store->get_to_str(key);
        } catch (c10::Error const&) {
            fail<rank_lost>("connect: rank 0 has left, or did not come within ", timeout_.count(),
                            " ms; see its output, and give all ranks the same MASTER_ADDR and MASTER_PORT");
        }
    }

    std::string lead(std::string const& name) {
        using namespace std::chrono;
        std::int64_t answered = 0;
        for (auto const start = steady_clock::now();;) {
            for (std::int64_t const drawn = store_->add("tickets", 0); answered < drawn;)
                store_->set(message("answer/", ++answered), name);
            auto const waited = steady_clock::now() - start;
            if (std::string verdict = judge(duration_cast<milliseconds>(waited) >= timeout_); !verdict.empty()) {
                attempt_->set("verdict", verdict);
                return verdict;
            }
            std::this_thread::sleep_for(std::min<nanoseconds>(waited / 4, milliseconds(50)));
        }
    }

    /// Empty while ranks may still come.
    std::string judge(bool is_late) {
        std::istringstream list(attempt_->get_to_str("list"));
        std::vector<int> claims(static_cast<std::size_t>(ranks_));
        std::string fault;
        signed_ = 0;
        for (int rank = 0, ranks = 0; list >> rank >> ranks; ++signed_) {
            if (ranks != ranks_ || rank < 0 || rank >= ranks_)
                fault = message("rank ", rank, " says that there are ", ranks, " ranks but rank 0 says ", ranks_,
                                "; give all the same WORLD_SIZE, and each job its own MASTER_PORT");
            else if (++claims[static_cast<std::size_t>(rank)] > 1)
                fault = message("two processes claim rank ", rank,
                                "; give each its own RANK, and each job its own MASTER_PORT");
        }
        if (!fault.empty()) return fault;
        if (signed_ == ranks_) return complete;
        if (!is_late) return "";
        std::vector<int> missing;
        for (int rank = 0; rank < ranks_; ++rank)
            if (claims[static_cast<std::size_t>(rank)] == 0) missing.push_back(rank);
        return message(name_ranks(missing), " of ", ranks_, " did not come within ", timeout_.count(),
                       " ms; start every rank, with the same MASTER_ADDR and MASTER_PORT");
    }

    /// The store may end with rank 0.
    void wait_until_told() const {
        auto const end = std::chrono::steady_clock::now() + grace;
        while (attempt_->add("told", 0) < signed_ - 1 && std::chrono::steady_clock::now() < end)
            std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }

    store_pointer store_;
    store_pointer attempt_;
    int rank_;
    int ranks_;
    std::chrono::milliseconds timeout_;
    int signed_ = 0;
};

} // namespace dataparallel::detail
