#pragma once

#include <dataparallel/os/fork.hpp>
#include <dataparallel/peer/detail/frame.hpp>

#include <utility> // Asio 1.74 needs it and does not include it.

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>

#include <poll.h>
#include <sys/sendfile.h>

namespace dataparallel::detail::peer {

namespace asio = boost::asio;
using tcp = asio::ip::tcp;
using net_error = boost::system::error_code;

/// The connection is of no more use.
struct [[gnu::visibility("default")]] link_error : cache_error {
    using cache_error::cache_error;
};

/// The other end did not answer in time, so a second try would cost as much again.
struct [[gnu::visibility("default")]] link_timeout : link_error {
    using link_error::link_error;
};

/// Nothing listens there any more.
struct [[gnu::visibility("default")]] link_refused : link_error {
    using link_error::link_error;
};

/// A socket that no child process has, whether it forks or runs another program.
template <class Socket>
class private_socket : public Socket {
public:
    static constexpr int socket_flags = SOCK_CLOEXEC | SOCK_NONBLOCK;

    private_socket(asio::io_context& io, tcp protocol)
        : private_socket(io, protocol, [&] { return ::socket(protocol.family(), SOCK_STREAM | socket_flags, 0); }) {}

    /// `make()` returns a descriptor with `socket_flags`, or sets `errno`.
    template <class Make>
    private_socket(asio::io_context& io, tcp protocol, Make const& make) : Socket(io) {
        int number = -1;
        from_children_ = os::parent_only([&] { return number = make(); });
        if (number < 0) fail<link_error>(reason(errno));
        if (net_error failure; this->assign(protocol, number, failure)) {
            from_children_ = {};
            ::close(number);
            fail<link_error>(failure.message());
        }
    }
    private_socket(private_socket const&) = delete;
    private_socket& operator=(private_socket const&) = delete;
    /// A child that is forked just before the socket closes gets one that is of no use.
    ~private_socket() { shut_down(); }

    void shut_down() { ::shutdown(this->native_handle(), SHUT_RDWR); }

private:
    os::parent_only from_children_;
};

using connected_socket = private_socket<tcp::socket>;

/// A connection that a thread uses directly, with no hand-over to an event loop. Every slice has a deadline, so
/// neither silence nor a trickle holds the thread.
class link {
public:
    /// `accept` is the `make` of `private_socket`.
    template <class Accept>
    link(context const& shared, asio::io_context& io, tcp protocol, Accept const& accept)
        : shared_(shared), socket_(io, protocol, accept) {
        prepare();
    }

    link(context const& shared, asio::io_context& io, tcp::endpoint const& to)
        : shared_(shared), socket_(io, to.protocol()) {
        prepare();
        // Asio's own `connect` has no deadline.
        if (::connect(socket_.native_handle(), to.data(), static_cast<socklen_t>(to.size())) == 0) return;
        int code = errno;
        if (code == EINPROGRESS) {
            await(POLLOUT, after(shared_.options.timeout));
            socklen_t size = sizeof code;
            ::getsockopt(socket_.native_handle(), SOL_SOCKET, SO_ERROR, &code, &size);
        }
        if (code == ECONNREFUSED) fail<link_refused>(reason(code));
        if (code != 0) fail<link_error>(reason(code));
    }

    connected_socket& socket() { return socket_; }

    /// Only a reply that names this request is then taken.
    void send_request(frame request, job_token const& token) {
        request.request = ++requests_;
        auto const bytes = encode_frame(request, token);
        std::memcpy(&awaited_, &bytes[offsetof(header, sum)], sizeof awaited_);
        send(bytes);
    }

    /// With `more`, the bytes wait to share a packet with those that follow.
    void send(std::span<std::byte const> bytes, bool more = false) {
        transfer(POLLOUT, bytes.size(), [&](std::size_t done, net_error& failure) {
            return socket_.send(asio::buffer(&bytes[done], bytes.size() - done), more ? MSG_MORE : 0, failure);
        });
    }

    /// The calling thread must have SIGPIPE blocked.
    void send_file(int descriptor, std::uint64_t offset, std::uint64_t length) {
        transfer(POLLOUT, length, [&](std::size_t done, net_error& failure) -> std::size_t {
            auto at = static_cast<off_t>(offset + done);
            auto const sent = ::sendfile(socket_.native_handle(), descriptor, &at, length - done);
            if (sent > 0) return static_cast<std::size_t>(sent);
            failure.assign(sent == 0 ? EIO : errno, boost::system::system_category());
            return 0;
        });
    }

    void receive(std::span<std::byte> out) {
        transfer(POLLIN, out.size(), [&](std::size_t done, net_error& failure) {
            return socket_.receive(asio::buffer(&out[done], out.size() - done), 0, failure);
        });
    }

    /// Waits through the replies of a node that says it is busy.
    frame receive_reply() {
        auto const deadline = after(shared_.options.busy_timeout);
        while (true) {
            header head;
            receive(std::as_writable_bytes(std::span(&head, 1)));
            if (head.text_size > max_reply_text) fail<link_error>("its reply is malformed");
            std::string text(head.text_size, '\0');
            receive(std::as_writable_bytes(std::span(text)));
            if (head.sum != sum_of(head, text)) fail<link_error>("its reply fails its checksum");
            if (head.request != awaited_) fail<link_error>("its reply is for another request");
            if (head.kind != kind::busy) return {head, std::move(text)};
            if (clock::now() >= deadline)
                fail<link_timeout>("it was busy for ", shared_.options.busy_timeout.count(), " ms");
        }
    }

private:
    static void require(net_error const& failure) {
        if (failure) fail<link_error>(failure.message());
    }

    void prepare() {
        net_error failure;
        require(socket_.non_blocking(true, failure));
        require(socket_.set_option(tcp::no_delay(true), failure));
    }

    template <class Step>
    void transfer(short event, std::size_t size, Step const& step) {
        auto deadline = after(shared_.options.timeout);
        for (std::size_t done = 0, at_deadline = 0; done < size;) {
            net_error failure;
            done += step(done, failure);
            if (done - at_deadline >= slice_size) {
                at_deadline = done;
                deadline = after(shared_.options.timeout);
            }
            if (failure == asio::error::would_block || failure == asio::error::interrupted)
                await(event, deadline);
            else
                require(failure);
        }
    }

    void await(short event, clock::time_point deadline) {
        for (pollfd wanted{socket_.native_handle(), event, 0}; !shared_.stopping;) {
            auto const left = std::chrono::ceil<std::chrono::milliseconds>(deadline - clock::now());
            if (::poll(&wanted, 1, static_cast<int>(std::clamp(left, {}, wait_slice).count())) > 0) return;
            if (left.count() <= 0) fail<link_timeout>("no answer in ", shared_.options.timeout.count(), " ms");
        }
        fail<link_timeout>("the cache is closing");
    }

    context const& shared_;
    connected_socket socket_;
    std::uint64_t requests_ = 0;
    std::uint64_t awaited_ = 0;
};

} // namespace dataparallel::detail::peer
