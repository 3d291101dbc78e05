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
          acceptor_(io_, tcp::endpoint(address, 0).protocol()),
          timer_(io_),
          quick_(shared.options.max_transfers, "peer_cache", shared.threads),
          slow_(shared.options.max_transfers, "peer_cache", shared.threads) {
        tcp::endpoint const any_port(address, 0);
        net_error failure;
        if (acceptor_.bind(any_port, failure) || acceptor_.listen(tcp::acceptor::max_listen_connections, failure))
            fail<cache_error>("peer_cache: cannot listen on ", address.to_string(), ": ", failure.message(),
                              "; set address to an address or an interface of this host");
        endpoint_ = acceptor_.local_endpoint();
        tick();
        thread_ = os::start_thread("peer_cache", shared.threads, [this] { run(); });
    }
    server(server const&) = delete;
    server& operator=(server const&) = delete;

    ~server() { stop(); }

    /// From then on, the others find this node dead. Workers may still be in the source.
    void stop() {
        if (!thread_.joinable()) return;
        io_.stop();
        thread_.join();
        acceptor_.shut_down();
        waiting_.reset();
        for (auto const& asker : sessions_) asker->socket().shut_down();
        quick_.stop();
        slow_.stop();
    }

    /// After `stop`. Workers that have not ended by the deadline are left to end by themselves.
    void join(clock::time_point deadline) {
        quick_.join(deadline);
        slow_.join(deadline);
    }

    tcp::endpoint const& endpoint() const { return endpoint_; }

private:
    using session_ref = std::shared_ptr<session>;

    void run() {
        while (!io_.stopped()) {
            try {
                io_.run();
            } catch (std::exception const&) {
                // Memory is short, probably. The others are still served.
                shared_.tally(&peer_cache_stats::rejected);
            }
        }
    }

    void accept() {
        accepting_ = true;
        acceptor_.async_wait(tcp::acceptor::wait_read, [this](net_error const& failure) {
            accepting_ = false;
            if (failure) return;
            bool nobody_waits = false;
            try {
                waiting_ = std::make_shared<session>(shared_, io_, endpoint_.protocol(), [&] {
                    int const number =
                        ::accept4(acceptor_.native_handle(), nullptr, nullptr, connected_socket::socket_flags);
                    nobody_waits = number < 0 && (errno == EAGAIN || errno == ECONNABORTED);
                    return number;
                });
            } catch (link_error const&) {
                if (!nobody_waits) return; // Out of descriptors, probably. The next tick tries again.
            }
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
        auto const victim = *std::ranges::min_element(sessions_, {}, [&](session_ref const& asker) {
            if (asker->trusted)
                return std::pair(asker->working ? standing::working : standing::idle, asker->idle_since);
            return std::pair(asker->idle_since < recently ? standing::silent : standing::newcomer, asker->idle_since);
        });
        if (victim->working) return false;
        drop(victim, !victim->trusted);
        return true;
    }

    void drop(session_ref const& asker, bool rejected) {
        if (sessions_.erase(asker) != 0 && rejected) shared_.tally(&peer_cache_stats::rejected);
        asker->socket().shut_down();
    }

    void tick() {
        timer_.expires_after(shared_.tick_interval());
        timer_.async_wait([this](net_error const&) { tick(); });
        admit();
        node_.ranks().pass(shared_.tick_interval());
        std::vector<session_ref> silent;
        auto const now = clock::now();
        for (auto const& asker : sessions_) {
            auto const waited = std::chrono::duration_cast<std::chrono::milliseconds>(now - asker->idle_since);
            if (asker->working) asker->send_busy();
            if (!asker->trusted && waited > shared_.options.timeout) silent.push_back(asker);
        }
        for (auto const& asker : silent) drop(asker, true);
    }

    /// Calls `then` once the bytes are there, and drops the connection if they do not come.
    void receive(session_ref const& asker, void* to, std::size_t size, void (server::*then)(session_ref const&)) {
        asio::async_read(asker->socket(), asio::buffer(to, size),
                         [this, asker, then](net_error const& failure, std::size_t) {
                             if (failure || !sessions_.contains(asker)) return drop(asker, !asker->trusted);
                             (this->*then)(asker);
                         });
    }

    void read_request(session_ref const& asker) {
        receive(asker, static_cast<header*>(&asker->request), sizeof(header), &server::read_name);
    }

    void read_name(session_ref const& asker) {
        auto& request = asker->request;
        if (!is_acceptable(request, token_)) return drop(asker, true);
        request.text.resize(request.text_size);
        receive(asker, request.text.data(), request.text.size(), &server::start_work);
    }

    void start_work(session_ref const& asker) {
        auto const& request = asker->request;
        bool const needs_name =
            request.kind != kind::heartbeat && request.kind != kind::list && request.kind != kind::kept;
        if (request.sum != sum_of(request, request.text) || (needs_name && !is_file_name(name_in(request.text))))
            return drop(asker, true);
        asker->trusted = true;
        if (auto const reply = node_.answer_at_once(request)) return end_work(asker, asker->send_at_once(*reply));
        asker->working = true;
        asker->begin_work();
        // The pair lets go of the session first, since its socket must end before the server does.
        (node_.is_slow(request) ? slow_ : quick_)
            .post([this, kept = std::pair(shared_.owner.lock(), asker)](std::size_t) {
                block_broken_pipes();
                bool const usable = kept.second->answer(node_);
                asio::post(io_, [this, answered = kept.second, usable] { end_work(answered, usable); });
            });
    }

    void end_work(session_ref const& asker, bool usable) {
        asker->working = false;
        asker->idle_since = clock::now();
        usable ? read_request(asker) : drop(asker, false);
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
    private_socket<tcp::acceptor> acceptor_;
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
