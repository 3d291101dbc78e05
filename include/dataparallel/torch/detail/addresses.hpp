#pragma once

// The sockets and addresses that a Gloo job needs before it has a store.

#include <dataparallel/core/error.hpp>

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <system_error>

namespace dataparallel::detail {

struct store_address {
    std::string host;
    std::uint16_t port = 0;

    std::string text() const { return message(host, ':', port); }

    /// Null if the host is not known.
    std::unique_ptr<::addrinfo, void (*)(::addrinfo*)> resolve(int flags) const {
        ::addrinfo wanted{};
        wanted.ai_socktype = SOCK_STREAM;
        wanted.ai_flags = flags;
        ::addrinfo* found = nullptr;
        int const code = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found);
        return {code == 0 ? found : nullptr, ::freeaddrinfo};
    }
};

/// A socket that listens on just this address, or none where libtorch should open it. That listens on every address,
/// as a host's name needs: on the host itself it often means loopback. It also shares a port that this process serves.
inline std::optional<int> listen_at(store_address const& at) {
    auto const found = at.resolve(at.host == "localhost" ? 0 : AI_NUMERICHOST);
    if (!found) return std::nullopt;
    int const listener = ::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int const on = 1;
    if (listener >= 0 && ::setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        ::bind(listener, found->ai_addr, found->ai_addrlen) == 0 && ::listen(listener, SOMAXCONN) == 0)
        return listener;
    int const problem = errno;
    if (listener >= 0) ::close(listener);
    if (problem == EADDRINUSE) return std::nullopt;
    fail<config_error>("connect: rank 0 cannot listen on ", at.text(), ": ", std::generic_category().message(problem),
                       "; MASTER_ADDR must be its machine's name or one of its addresses");
}

/// The address of this machine from which it reaches `at`. Nothing is sent.
inline std::string own_address_towards(store_address const& at) {
    auto const found = at.resolve(0);
    for (::addrinfo const* next = found.get(); next != nullptr; next = next->ai_next) {
        int const probe = ::socket(next->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        if (probe < 0) continue;
        ::sockaddr_storage own{};
        auto* const address = reinterpret_cast<::sockaddr*>(&own);
        ::socklen_t size = sizeof own;
        std::array<char, NI_MAXHOST> text{};
        bool const has_route = ::connect(probe, next->ai_addr, next->ai_addrlen) == 0 &&
                               ::getsockname(probe, address, &size) == 0 &&
                               ::getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0;
        ::close(probe);
        if (has_route) return text.data();
    }
    fail<config_error>("connect: this machine has no route to ", at.host, "; set GLOO_SOCKET_IFNAME");
}

} // namespace dataparallel::detail
