#pragma once

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

inline std::string const closing = "Connection: close\r\n";
/// An answer that closes the connection without a byte.
inline std::string const hang_up = "hang up";

/// It announces `promised` bytes, if that is more than it has.
inline std::string http_reply(int status, std::string_view body, std::size_t promised = 0,
                              std::string_view headers = "") {
    return "HTTP/1.1 " + std::to_string(status) + " X\r\n" + std::string(headers) +
           "Content-Length: " + std::to_string(std::max(promised, body.size())) + "\r\n\r\n" + std::string(body);
}

struct scripted_request {
    std::string target; ///< Such as "/a?b=c".
    std::string text;   ///< All of it.

    bool has(std::string_view part) const { return target.find(part) != std::string::npos; }
};

/// An HTTP server on loopback that sends whatever bytes a test gives it. It closes a connection after an answer that
/// says "Connection: close"; after any other, whole or not, it waits for the client.
class scripted_server {
public:
    /// `answer` is called for one GET or HEAD at a time.
    explicit scripted_server(std::function<std::string(scripted_request const&)> answer, char const* host = "127.0.0.1",
                             std::uint16_t wanted_port = 0)
        : answer_(std::move(answer)), listener_(::socket(AF_INET, SOCK_STREAM, 0)) {
        sockaddr_in address{AF_INET, htons(wanted_port), {::inet_addr(host)}, {}};
        socklen_t size = sizeof address;
        auto* const generic = reinterpret_cast<sockaddr*>(&address);
        if (::bind(listener_, generic, size) != 0 || ::listen(listener_, 16) != 0 ||
            ::getsockname(listener_, generic, &size) != 0)
            throw std::runtime_error("cannot listen on loopback");
        port_ = ntohs(address.sin_port);
        acceptor_ = std::thread([this] {
            for (int socket = 0; (socket = ::accept(listener_, nullptr, nullptr)) >= 0;) {
                ++connections_;
                served_.emplace_back(socket, std::thread([this, socket] { serve(socket); }));
            }
        });
    }
    scripted_server(scripted_server const&) = delete;
    scripted_server& operator=(scripted_server const&) = delete;
    ~scripted_server() {
        ::shutdown(listener_, SHUT_RDWR);
        acceptor_.join();
        ::close(listener_);
        for (auto& [socket, thread] : served_) {
            ::shutdown(socket, SHUT_RDWR);
            thread.join();
            ::close(socket);
        }
    }

    std::uint16_t port() const { return port_; }
    int connections() const { return connections_; }
    std::vector<std::string> targets() const {
        std::scoped_lock const lock(mutex_);
        return targets_;
    }

private:
    void serve(int socket) {
        std::string request;
        std::array<char, 4096> buffer{};
        for (ssize_t got = 0; (got = ::read(socket, buffer.data(), buffer.size())) > 0;) {
            request.append(buffer.data(), static_cast<std::size_t>(got));
            if (!request.starts_with("GET") && !request.starts_with("HEAD")) break;
            if (!request.ends_with("\r\n\r\n")) continue;
            std::unique_lock lock(mutex_);
            auto const start = request.find(' ') + 1;
            targets_.push_back(request.substr(start, request.find(' ', start) - start));
            auto const reply = answer_({targets_.back(), request});
            lock.unlock();
            if (reply == hang_up) break;
            ::send(socket, reply.data(), reply.size(), MSG_NOSIGNAL);
            if (reply.find("Connection: close") != std::string::npos) break;
            request.clear();
        }
        ::shutdown(socket, SHUT_RDWR);
    }

    std::function<std::string(scripted_request const&)> answer_;
    int listener_;
    std::uint16_t port_ = 0;
    std::atomic<int> connections_ = 0;
    mutable std::mutex mutex_;
    std::vector<std::string> targets_;
    std::vector<std::pair<int, std::thread>> served_;
    std::thread acceptor_;
};
