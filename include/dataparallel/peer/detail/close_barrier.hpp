#pragma once

// A communicator cannot tell a rank with hours of work left from one that is stopped. The cache can, since a working
// rank's threads answer. So ranks wait for one another here, and meet in the communicator once all have finished.
// A rank that waits in the communicator already, as after a failure, ends the wait: only there can it be told.

#include <dataparallel/comm/any_communicator.hpp>
#include <dataparallel/comm/detail/under_way.hpp>
#include <dataparallel/comm/detail/wording.hpp>
#include <dataparallel/peer/detail/network.hpp>

#include <future>
#include <thread>

namespace dataparallel::detail::peer {

class close_barrier {
public:
    /// It keeps showing the node that this rank is alive.
    close_barrier(context& shared, job_layout const& job, network& net, source_reader const& from,
                  any_communicator const& comm)
        : shared_(shared), job_(job), net_(net), source_(from), ranks_(comm.size()), slow_calls_(job.nodes.size()) {
        auto send_heartbeats = [this, watched = channel_of(comm).object, ended = end_.get_future()] {
            while (ended.wait_until(after(2 * shared_.tick_interval())) == std::future_status::timeout) {
                try {
                    net_.call(job_.mine, heartbeat(under_way::on(watched) ? flag::in_collective : 0));
                } catch (std::exception const&) { // NOLINT(bugprone-empty-catch): the node may yet return
                }
            }
        };
        thread_ = os::start_thread("peer_cache", shared.threads, std::move(send_heartbeats));
    }
    close_barrier(close_barrier const&) = delete;
    close_barrier& operator=(close_barrier const&) = delete;

    ~close_barrier() {
        end_.set_value();
        thread_.join();
    }

    /// Returns once all ranks have called it, or one is in a collective instead. Throws once the only ones that have
    /// not are lost, or at the deadline.
    void finish(clock::time_point deadline) {
        answers seen;
        // A node may be lost, or return, while another is waited for, so only a round without a wait counts.
        do seen = ask_all(deadline);
        while (seen.waited && !seen.in_collective && clock::now() < deadline);
        auto const cause = seen.first_cause();
        if (seen.in_collective || cause.empty()) return;
        give_up();
        auto const slow = std::ranges::find_if_not(slow_calls_, [](std::string const& call) { return call.empty(); });
        fail<rank_lost>(
            cause, slow == slow_calls_.end() ? "" : "; when last heard from, " + *slow,
            "; the cache is closed without it. Look for a rank that has failed or is stopped, or raise timeout");
    }

    /// Keeps a rank that finishes later from waiting for this one in the communicator.
    void give_up() {
        try {
            net_.ask(job_.mine, heartbeat(flag::gave_up));
        } catch (lost_node const&) { // NOLINT(bugprone-empty-catch): the others cannot reach it either
        }
    }

private:
    /// What the nodes said.
    struct answers {
        std::string silent;
        std::string gone; ///< Some perhaps only because they gave up on another first, so it names several.
        std::string late;
        std::string gave_up;
        bool waited = false;
        bool in_collective = false;

        std::string first_cause() const {
            for (auto const* const cause : {&silent, &gone, &late})
                if (!cause->empty()) return *cause;
            return gave_up;
        }
    };

    frame heartbeat(std::uint64_t flags) const {
        frame request = net_.heartbeat();
        request.flags = flags;
        if (auto const call = source_.oldest_call(clock::now() - shared_.tick_interval()); !call.empty())
            request.text = message("rank ", job_.rank, " had been ", call).substr(0, max_name_size);
        return request;
    }

    answers ask_all(clock::time_point deadline) {
        answers seen;
        // A rank that is itself cut off should not wait for every node in turn.
        int silent_nodes_left = 4;
        constexpr std::size_t longest_text = 400;
        for (std::size_t step = 0; step < job_.nodes.size() && !seen.in_collective; ++step) {
            try {
                await_node((job_.mine + step) % job_.nodes.size(), deadline, seen);
            } catch (dead_node const& problem) {
                if (seen.gone.size() < longest_text)
                    seen.gone += message(seen.gone.empty() ? "" : "; ", problem.what());
            } catch (lost_node const& problem) {
                seen.silent = problem.what();
                if (--silent_nodes_left == 0 || clock::now() >= deadline) break;
            }
        }
        return seen;
    }

    /// Asks until no rank of the node still works.
    void await_node(std::size_t to, clock::time_point deadline, answers& seen) {
        header reply;
        auto const has_ended = [&] {
            reply = ask(to);
            seen.in_collective = reply.has(flag::in_collective);
            if (reply.has(flag::gave_up))
                seen.gave_up = message("peer_cache: rank ", reply.rank, " has given up in close");
            if (reply.has(flag::in_collective | flag::finished | flag::gave_up)) return true;
            seen.waited = true;
            return false;
        };
        // All ranks may be asking one node.
        if (!poll_until(deadline, has_ended, std::chrono::microseconds(250) * std::max(ranks_, 80)))
            seen.late = message("peer_cache: rank ", reply.rank, " has not finished within the timeout of close");
    }

    header ask(std::size_t to) {
        auto reply = net_.ask_even_if_lost(to, heartbeat(flag::finished));
        slow_calls_[to] = reply.text;
        if (reply.kind != kind::done && !reply.has(flag::gave_up))
            fail<lost_node>("peer_cache: rank ", reply.rank, " has been silent for ", shared_.options.timeout.count(),
                            " ms");
        return reply;
    }

    context& shared_;
    job_layout const& job_;
    network& net_;
    source_reader const& source_;
    int ranks_;
    std::vector<std::string> slow_calls_; // What each node last said.
    std::promise<void> end_;
    std::thread thread_;
};

} // namespace dataparallel::detail::peer
