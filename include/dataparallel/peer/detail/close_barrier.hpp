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
    close_barrier(context& shared, job_layout const& job, network& net, any_communicator const& comm)
        : shared_(shared), job_(job), net_(net) {
        heartbeat_ = os::start_thread(
            "peer_cache", shared.threads, [this, watched = channel_of(comm).object, ended = end_.get_future()] {
                while (ended.wait_until(after(2 * shared_.tick_interval())) == std::future_status::timeout) {
                    header heartbeat = net_.heartbeat();
                    heartbeat.flags = under_way::on(watched) ? flag::in_collective : 0;
                    try {
                        net_.call(job_.mine, heartbeat);
                    } catch (std::exception const&) { // NOLINT(bugprone-empty-catch): the node may yet return
                    }
                }
            });
    }
    close_barrier(close_barrier const&) = delete;
    close_barrier& operator=(close_barrier const&) = delete;

    ~close_barrier() {
        end_.set_value();
        heartbeat_.join();
    }

    /// Returns once all of the job's `ranks` have called it, or one is in a collective instead. Throws once the only
    /// ones that have not are lost.
    void finish(int ranks) {
        // A rank that is itself cut off should not wait for every node in turn.
        constexpr int most_silent_nodes = 4;

        std::string silent;
        std::string gone; // Perhaps only because it gave up on a silent one first.
        // A node may be lost, or return, while another is waited for, so only a round without a wait counts.
        for (bool waited = true; std::exchange(waited, false);) {
            silent = gone = "";
            int silent_nodes = 0;
            for (std::size_t step = 0; step < job_.nodes.size() && silent_nodes < most_silent_nodes; ++step) {
                try {
                    auto const seen = await_node((job_.mine + step) % job_.nodes.size(), ranks, waited);
                    if (seen.has(flag::in_collective)) return;
                } catch (dead_node const& problem) {
                    gone = problem.what();
                } catch (lost_node const& problem) {
                    silent = problem.what();
                    ++silent_nodes;
                }
            }
        }
        if (!silent.empty() || !gone.empty())
            fail<rank_lost>(silent.empty() ? gone : silent, "; the cache is closed without it. Look for a rank that ",
                            "has failed or is stopped, or raise timeout");
    }

private:
    /// Asks until no rank of the node still works, and sets `waited` if that took more than one question.
    header await_node(std::size_t to, int ranks, bool& waited) const {
        // All ranks may be asking one node.
        auto const longest_pause = std::chrono::microseconds(250) * std::max(ranks, 80);
        for (std::chrono::microseconds pause(100);; pause = std::min(2 * pause, longest_pause)) {
            header reply = ask(to);
            if (reply.has(flag::finished) || reply.has(flag::in_collective)) return reply;
            waited = true;
            std::this_thread::sleep_for(pause);
        }
    }

    header ask(std::size_t to) const {
        header request = net_.heartbeat();
        request.flags = flag::finished;
        auto reply = net_.ask_even_if_lost(to, request);
        if (reply.kind != kind::done)
            fail<lost_node>("peer_cache: rank ", reply.rank, " has been silent for ", shared_.options.timeout.count(),
                            " ms");
        return reply;
    }

    context& shared_;
    job_layout const& job_;
    network& net_;
    std::promise<void> end_;
    std::thread heartbeat_;
};

} // namespace dataparallel::detail::peer
