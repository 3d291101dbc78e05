#pragma once

#include <dataparallel/peer/detail/link.hpp>

#include <boost/asio/ip/host_name.hpp>

#include <ifaddrs.h>
#include <net/if.h>

#include <optional>

namespace dataparallel::detail::peer {

/// Equal for ranks that share a kernel and its namespace of this kind: "net" for the loopback interface, "ipc" for
/// shared memory. Containers can share a host name without either.
inline std::uint64_t host_identity(std::string_view space) {
    std::error_code no_such_namespaces;
    return digest_of(open_file("/proc/sys/kernel/random/boot_id", O_RDONLY).content(),
                     std::filesystem::read_symlink(message("/proc/self/ns/", space), no_such_namespaces).string());
}

/// IPv4 if it has that. A link-local IPv6 address means nothing to another host.
inline std::optional<asio::ip::address> address_of_interface(std::string const& name) {
    ifaddrs* first = nullptr;
    if (::getifaddrs(&first) != 0) fail<cache_error>("peer_cache: cannot list the interfaces: ", reason(errno));
    std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> const all(first, ::freeifaddrs);
    std::optional<asio::ip::address> found;
    for (ifaddrs const* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || name != entry->ifa_name) continue;
        auto const family = entry->ifa_addr->sa_family;
        if (family != AF_INET && family != AF_INET6) continue;
        tcp::endpoint one;
        std::memcpy(one.data(), entry->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
        if (family == AF_INET) return one.address();
        if (!found && !one.address().to_v6().is_link_local()) found = one.address();
    }
    return found;
}

inline asio::ip::address address_of_host() {
    asio::io_context io;
    net_error failure;
    auto const host = asio::ip::host_name();
    for (auto const& entry : tcp::resolver(io).resolve(host, "", failure))
        if (!entry.endpoint().address().is_loopback()) return entry.endpoint().address();
    fail<config_error>("peer_cache: the host name '", host, "' has no address that other hosts can reach; set address ",
                       "to an IP address or an interface, such as \"ib0\"");
}

/// The one address to listen on. What the user gave is checked on one host too, where it is not used.
inline asio::ip::address listening_address(std::string const& given, bool one_host) {
    if (given.empty()) return one_host ? asio::ip::address_v4::loopback() : address_of_host();
    net_error not_numeric;
    std::optional address = asio::ip::make_address(given, not_numeric);
    if (not_numeric) address = address_of_interface(given);
    if (!address)
        fail<config_error>("peer_cache: address is '", given, "', which is neither an IP address nor an interface of ",
                           "this host that has one; see `ip address`");
    if (address->is_v6() && address->to_v6().is_v4_mapped())
        address = asio::ip::make_address_v4(asio::ip::v4_mapped, address->to_v6());
    if (address->is_unspecified())
        fail<config_error>("peer_cache: address is '", given, "', which means every interface; name one");
    if (one_host) return asio::ip::address_v4::loopback();
    if (address->is_loopback())
        fail<config_error>("peer_cache: address is '", given, "', a loopback, but the job spans hosts; name an ",
                           "interface that the others can reach");
    return *address;
}

} // namespace dataparallel::detail::peer
