#pragma once

#include <dataparallel/os/thread_pool.hpp>
#include <dataparallel/peer/detail/session.hpp>
#include <dataparallel/storage/detail/names.hpp>

#include <boost/asio/post.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/steady_timer.hpp>

#include <csignal>
#include <set>
#include <thread>

namespace dataparallel::detail::peer {

/// Serves a node to the ranks that show the job's token. One thread watches all connections, so an idle one costs no
/// thread. Answers that need the source have workers of their own, and do not hold up the hits.
class server {
public:
    server(context& shared, node& served, asio::ip::address const& address, job_token const& token)
        : shared_(shared),
          node_(served),
          token_(token),
          acceptor_(io_),
          timer_(io_),
          quick_(shared.options.max_transfers, "peer_cache", shared.threads),
          slow_(shared.options.max_transfers, "peer_cache", shared.threads) {
        tcp::endpoint const any_port(address, 0);
        net_error failure;
        if (acceptor_.open(any_port.protocol(), failure) || acceptor_.bind(any_port, failure) ||
            acceptor_.listen(tcp::acceptor::max_listen_connections, failure))
            fail<cache_error>("peer_cache: cannot listen on ", address.to_string(), ": ", failure.message(),
                              "; set address to an address or an interface of this host");
        ::fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
        endpoint_ = acceptor_.local_endpoint();
        tick();
        thread_ = os::start_thread("peer_cache", shared.threads, [this] { run(); });
    }
    server(server const&) = delete;
    server& operator=(server const&) = delete;

    /// Waits for the reads of the source that are under way.
    ~server() {
        io_.stop();
        thread_.join();
        ::shutdown(acceptor_.native_handle(), SHUT_RDWR); // A forked child may have the socket too.
        for (auto const& client : sessions_) ::shutdown(client->socket().native_handle(), SHUT_RDWR);
    }

    tcp::endpoint const& endpoint() const { return endpoint_; }

private:
    using session_ref = std::shared_ptr<session>;

    void run() {
        while (!io_.stopped()) {
            try {
                io_.run();
            } catch (std::exception const&) {
                // A connection broke before it was set up, or memory is short. The others are still served.
                shared_.tally(&peer_cache_stats::rejected);
            }
        }
    }

    void accept() {
        accepting_ = true;
        acceptor_.async_accept([this](net_error const& failure, tcp::socket accepted) {
            accepting_ = false;
            if (failure) return; // Out of descriptors, probably. The next tick tries again.
            waiting_ = std::make_shared<session>(shared_, std::move(accepted));
            admit();
        });
    }

    /// While there is no room, newcomers wait in the kernel's queue.
    void admit() {
        if (waiting_ && make_room()) {
            waiting_->idle_since = clock::now();
            sessions_.insert(waiting_);
            read_request(std::exchange(waiting_, nullptr));
        }
        if (!waiting_ && !accepting_) accept();
    }

    /// The connection that has been idle longest gives way. One that has not shown the token goes first once it has had
    /// time to, and until then only if no answer under way will make room.
    bool make_room() {
        if (sessions_.size() < shared_.options.max_connections.value()) return true;
        auto const recently = clock::now() - shared_.tick_interval();
        enum class standing { silent, idle, working, newcomer };
        auto const victim = *std::ranges::min_element(sessions_, {}, [&](session_ref const& client) {
            if (client->trusted)
                return std::pair(client->working ? standing::working : standing::idle, client->idle_since);
            return std::pair(client->idle_since < recently ? standing::silent : standing::newcomer, client->idle_since);
        });
        if (victim->working) return false;
        drop(victim, !victim->trusted);
        return true;
    }

    void drop(session_ref const& client, bool rejected) {
        if (sessions_.erase(client) != 0 && rejected) shared_.tally(&peer_cache_stats::rejected);
        ::shutdown(client->socket().native_handle(), SHUT_RDWR);
    }

    void tick() {
        timer_.expires_after(shared_.tick_interval());
        timer_.async_wait([this](net_error const&) { tick(); });
        admit();
        node_.ranks().pass(shared_.tick_interval());
        std::vector<session_ref> silent;
        auto const now = clock::now();
        for (auto const& client : sessions_) {
            auto const waited = std::chrono::duration_cast<std::chrono::milliseconds>(now - client->idle_since);
            if (client->working) client->send_busy();
            if (!client->trusted && waited > shared_.options.timeout) silent.push_back(client);
        }
        for (auto const& client : silent) drop(client, true);
    }

    /// Calls `then` once the bytes are there, and drops the connection if they do not come.
    void receive(session_ref const& client, void* to, std::size_t size, void (server::*then)(session_ref const&)) {
        asio::async_read(client->socket(), asio::buffer(to, size),
                         [this, client, then](net_error const& failure, std::size_t) {
                             if (failure || !sessions_.contains(client)) return drop(client, !client->trusted);
                             (this->*then)(client);
                         });
    }

    void read_request(session_ref const& client) {
        receive(client, static_cast<header*>(&client->request), sizeof(header), &server::read_name);
    }

    void read_name(session_ref const& client) {
        auto& request = client->request;
        if (!is_acceptable(request, token_)) return drop(client, true);
        request.text.resize(request.text_size);
        receive(client, request.text.data(), request.text.size(), &server::start_work);
    }

    void start_work(session_ref const& client) {
        auto const& request = client->request;
        bool const needs_name = request.kind != kind::heartbeat && request.kind != kind::list;
        if (request.sum != sum_of(request, request.text) || (needs_name && !is_file_name(request.text)))
            return drop(client, true);
        client->trusted = true;
        if (auto const reply = node_.answer_at_once(request)) return end_work(client, client->send_at_once(*reply));
        client->working = true;
        client->begin_work();
        (node_.is_slow(request) ? slow_ : quick_).post([this, client](std::size_t) {
            block_broken_pipes();
            asio::post(io_, [this, client, usable = client->answer(node_)] { end_work(client, usable); });
        });
    }

    void end_work(session_ref const& client, bool usable) {
        client->working = false;
        client->idle_since = clock::now();
        usable ? read_request(client) : drop(client, false);
        admit();
    }

    /// `sendfile` has no MSG_NOSIGNAL. This changes only our own worker's mask.
    static void block_broken_pipes() {
        [[maybe_unused]] thread_local int const once = [] {
            sigset_t signals;
            sigemptyset(&signals);
            sigaddset(&signals, SIGPIPE);
            return pthread_sigmask(SIG_BLOCK, &signals, nullptr);
        }();
    }

    context& shared_;
    node& node_;
    job_token token_;
    asio::io_context io_;
    tcp::acceptor acceptor_;
    asio::steady_timer timer_;
    tcp::endpoint endpoint_;
    bool accepting_ = false;
    session_ref waiting_;
    std::set<session_ref> sessions_;
    os::thread_pool quick_;
    os::thread_pool slow_;
    std::thread thread_;
};

} // namespace dataparallel::detail::peer
