#pragma once

#include <dataparallel/os/thread_pool.hpp>
#include <dataparallel/peer/detail/job_layout.hpp>
#include <dataparallel/peer/detail/node.hpp>

#include <list>

namespace dataparallel::detail::peer {

/// A node does not answer.
struct [[gnu::visibility("default")]] lost_node : cache_error {
    using cache_error::cache_error;
};

/// A node has ended, so it will serve nothing more in this job.
struct dead_node : lost_node {
    using lost_node::lost_node;
};

/// One process's connections to the nodes. A node that fails is lost: calls to it throw at once, until a probe in the
/// background finds it alive. Any thread may call it.
class network {
public:
    /// Takes a reply and whatever follows it.
    using receiver = std::function<void(link&, frame&)>;

    /// `own` is null unless this rank serves its node.
    network(context& shared, job_layout const& job, node* own)
        : shared_(shared), job_(job), own_(own), health_(job.nodes.size()) {
        if (!shared.is_in_child) start_prober(); // A child seldom needs it.
    }

    /// Call it once `stopping` is set.
    void stop() {
        prober_->join();
        std::scoped_lock const lock(mutex_);
        idle_.clear();
    }

    /// The node itself, if this rank serves it. The calls below then use no connection, and move no content.
    node* served_here(std::size_t to) const { return to == job_.mine ? own_ : nullptr; }

    frame ask(std::size_t to, frame const& request, receiver const& rest = {}) {
        throw_if_lost(to);
        return ask_even_if_lost(to, request, rest);
    }

    /// Tries even a lost node, for what cannot be done without it.
    frame ask_even_if_lost(std::size_t to, frame const& request, receiver const& rest = {}) {
        if (to != job_.mine && request.kind != kind::heartbeat) shared_.tally(&peer_cache_stats::peer_requests);
        try {
            return call(to, request, rest);
        } catch (link_refused const& problem) {
            throw dead_node(give_up(to, problem.what()));
        } catch (link_error const& problem) {
            throw lost_node(give_up(to, problem.what()));
        }
    }

    /// Throws `link_error`, and does not count the node as lost.
    frame call(std::size_t to, frame const& request, receiver const& rest = {}) {
        if (node* const here = served_here(to)) return here->answer(request);
        auto connection = take_idle(to);
        // A connection may have been closed to make room, even a new one while the node is crowded.
        for (int tries_left = 3;; --tries_left) {
            try {
                return exchange(to, std::exchange(connection, nullptr), request, rest);
            } catch (link_timeout const&) {
                throw;
            } catch (link_error const&) {
                if (tries_left == 0) throw;
            }
        }
    }

    /// A request that only shows that this rank is alive. A forked child's names no rank, since it may be an orphan.
    header heartbeat() const {
        return {.kind = kind::heartbeat, .rank = static_cast<std::uint64_t>(shared_.is_in_child ? -1 : job_.rank)};
    }

private:
    struct health {
        std::string trouble; ///< Empty unless the node is lost.
        clock::time_point next_probe;
    };
    using idle_link = std::pair<std::size_t, std::unique_ptr<link>>;

    void start_prober() { prober_ = std::make_unique<os::thread_pool>(1, "peer_cache", shared_.threads); }

    frame exchange(std::size_t to, std::unique_ptr<link> connection, frame const& request, receiver const& rest) {
        if (!connection) {
            connection = std::make_unique<link>(shared_, io_, job_.nodes[to].endpoint);
            shared_.tally(&peer_cache_stats::connections);
        }
        connection->send_request(request, job_.token);
        auto reply = connection->receive_reply();
        if (rest) rest(*connection, reply);
        std::scoped_lock const lock(mutex_);
        idle_.emplace_front(to, std::move(connection));
        if (idle_.size() > shared_.options.max_connections.value()) idle_.pop_back();
        return reply;
    }

    void throw_if_lost(std::size_t to) {
        std::scoped_lock const lock(mutex_);
        auto& state = health_[to];
        if (state.trouble.empty()) return;
        if (clock::now() >= state.next_probe) {
            if (!prober_) start_prober();
            state.next_probe = clock::time_point::max();
            prober_->post([this, to](std::size_t) { probe(to); });
        }
        throw lost_node(state.trouble);
    }

    std::unique_ptr<link> take_idle(std::size_t to) {
        std::scoped_lock const lock(mutex_);
        auto const found = std::ranges::find(idle_, to, &idle_link::first);
        if (found == idle_.end()) return nullptr;
        auto connection = std::move(found->second);
        idle_.erase(found);
        return connection;
    }

    std::string give_up(std::size_t to, std::string_view why) {
        auto const& lost = job_.nodes[to];
        std::scoped_lock const lock(mutex_);
        if (health_[to].trouble.empty()) {
            shared_.tally(&peer_cache_stats::lost_nodes);
            health_[to] = {message("peer_cache: cannot reach rank ", lost.rank, " at ",
                                   lost.endpoint.address().to_string(), " port ", lost.endpoint.port(), ": ", why),
                           after(shared_.options.retry_after)};
        }
        idle_.remove_if([to](idle_link const& one) { return one.first == to; });
        return health_[to].trouble;
    }

    void probe(std::size_t to) {
        try {
            exchange(to, nullptr, heartbeat(), {});
            std::scoped_lock const lock(mutex_);
            health_[to].trouble.clear();
        } catch (std::exception const&) {
            std::scoped_lock const lock(mutex_);
            health_[to].next_probe = after(shared_.options.retry_after);
        }
    }

    context& shared_;
    job_layout const& job_;
    node* own_;
    asio::io_context io_; // Sockets need one, but nothing runs it.
    mutable std::mutex mutex_;
    std::vector<health> health_;
    std::list<idle_link> idle_; // The most recently used first.
    std::unique_ptr<os::thread_pool> prober_;
};

} // namespace dataparallel::detail::peer
