#pragma once

// Objects as bytes, for files and for transports of the user's own.

#include <dataparallel/comm/guards.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

namespace dataparallel {
namespace detail {

/// Precedes the object's message.
struct object_bytes_header {
    static constexpr std::uint32_t right_magic = 0x626f'7064; // "dpob"
    static constexpr std::uint32_t current_version = 1;

    std::uint32_t magic = right_magic;
    std::uint32_t version = current_version;
    std::uint64_t signature = 0;
    std::uint64_t checksum = 0;
};

inline std::vector<std::byte> with_header(std::string_view content, std::uint64_t signature) {
    object_bytes_header const header{.signature = signature, .checksum = digest_of_bytes(content)};
    std::vector<std::byte> bytes(sizeof header + content.size());
    std::memcpy(bytes.data(), &header, sizeof header);
    copy_bytes(bytes.data() + sizeof header, content.data(), content.size());
    return bytes;
}

inline std::string_view without_header(std::span<std::byte const> bytes, std::uint64_t signature) {
    object_bytes_header header{.magic = 0};
    if (bytes.size() >= sizeof header) std::memcpy(&header, bytes.data(), sizeof header);
    if (header.magic != object_bytes_header::right_magic)
        fail<data_error>("from_bytes: these ", bytes.size(), " bytes do not start as those of to_bytes do; pass ",
                         "all that it returned, on a machine of the same byte order");
    if (header.version != object_bytes_header::current_version)
        fail<data_error>("from_bytes: the bytes have format version ", header.version, " and this library knows ",
                         object_bytes_header::current_version, "; use the release that wrote them");
    if (header.signature != signature)
        fail<data_error>("from_bytes: the bytes hold another type; ask for the one that to_bytes was given");
    std::string_view const content(reinterpret_cast<char const*>(bytes.data()) + sizeof header,
                                   bytes.size() - sizeof header);
    if (header.checksum != digest_of_bytes(content))
        fail<data_error>("from_bytes: the ", bytes.size(), " bytes fail their checksum, so they are damaged, cut or ",
                         "followed by others; pass exactly what to_bytes returned");
    return content;
}

} // namespace detail

/// Packs whatever can travel between ranks, with a version and a checksum. Equal values give equal bytes.
template <sendable T>
[[nodiscard]] std::vector<std::byte> to_bytes(T&& value) {
    return detail::with_header(detail::encode(detail::content_of(value)),
                               detail::signature_of<detail::received_t<T>>());
}

/// For the library's own use: says at compile time that a type is not `sendable`.
template <class T>
    requires(!sendable<T>)
auto to_bytes(T&& /*value*/) {
    detail::require_travels<detail::received_t<T>>();
    return std::vector<std::byte>();
}

/// The object that `to_bytes` packed; a view comes back as a `std::vector` or a `std::string`. Damaged bytes, or those
/// of another type, throw `data_error`.
template <sendable T>
    requires detail::travels<T>
[[nodiscard]] T from_bytes(std::span<std::byte const> bytes) {
    return detail::decode<T>(detail::without_header(bytes, detail::signature_of<T>()), detail::no_sender);
}

} // namespace dataparallel
