#pragma once

#include <dataparallel/comm/collectives.hpp>
#include <dataparallel/comm/detail/part_exchange.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace dataparallel {
namespace detail {

/// A part that is received straight into its own memory.
template <class T>
concept raw_part = raw_range<T> && requires(T& part) { part.resize(0); };

template <class T>
constexpr std::uint64_t part_signature() {
    return raw_part<T> ? digest_of("raw", signature_of<T>()) : signature_of<T>();
}

template <class T>
std::string encode_part(T const& part) {
    if constexpr (raw_part<T>)
        return {reinterpret_cast<char const*>(std::ranges::data(part)), std::span(part).size_bytes()};
    else
        return encode(part);
}

/// A range of arrays of numbers, whose memory outlives a pass over it.
template <class Parts>
concept stored_parts = std::ranges::forward_range<Parts> && raw_range<std::ranges::range_reference_t<Parts>> &&
                       std::ranges::borrowed_range<std::ranges::range_reference_t<Parts>>;

template <class Parts>
using part_element_t = std::ranges::range_value_t<std::ranges::range_reference_t<Parts>>;

} // namespace detail

/// Sends `parts[r]` to rank `r`, and returns what each rank has sent to this one, in rank order. Sizes may differ.
/// A view arrives as a `std::vector` or a `std::string`.
template <communicator C, std::ranges::input_range Parts>
    requires sendable<std::ranges::range_value_t<Parts>>
[[nodiscard]] auto all_to_all(C&& comm, Parts&& parts) {
    using given = std::ranges::range_value_t<Parts>;
    using part = detail::received_t<given>;
    auto const channel = detail::channel_of(comm);
    detail::part_exchange exchange(channel,
                                   {.kind = collective::all_to_all, .signature = detail::part_signature<part>()});
    std::vector<std::string> encoded;
    exchange.open([&] {
        if constexpr (detail::raw_part<part> && detail::stored_parts<Parts>) {
            for (auto&& one : parts) exchange.to.push_back(std::as_bytes(std::span(one)));
        } else {
            for (auto&& one : parts) encoded.push_back(detail::encode_part<part>(detail::content_as<given>(one)));
            for (auto const& bytes : encoded) exchange.to.push_back(std::as_bytes(std::span(bytes)));
        }
    });

    using room = std::conditional_t<detail::raw_part<part>, part, std::string>;
    constexpr std::size_t unit = sizeof(std::ranges::range_value_t<room>);
    auto const sizes = exchange.exchange_sizes();
    std::vector<room> rooms(sizes.size());
    for (std::size_t rank = 0; rank < sizes.size(); ++rank) {
        if (sizes[rank] % unit != 0) exchange.refuse_length(rank, sizes[rank]);
        rooms[rank].resize(sizes[rank] / unit);
        exchange.from.push_back(std::as_writable_bytes(std::span(rooms[rank])));
    }
    exchange.deliver();
    if constexpr (detail::raw_part<part>) {
        return rooms;
    } else {
        encoded.clear();
        std::vector<part> values;
        values.reserve(rooms.size());
        for (auto& bytes : rooms) {
            values.push_back(detail::decode<part>(bytes, channel.job_rank(static_cast<int>(values.size()))));
            std::string().swap(bytes);
        }
        return values;
    }
}

/// For the library's own use: says at compile time that the parts are not `sendable`.
template <std::ranges::input_range Parts>
    requires(!sendable<std::ranges::range_value_t<Parts>>)
auto all_to_all(detail::unused_communicator /*comm*/, Parts const& /*parts*/) {
    using part = detail::received_t<std::ranges::range_value_t<Parts>>;
    detail::require_travels<part>();
    return std::vector<part>();
}

/// The same for numbers, into the caller's memory: `to[r]` goes to rank `r`, and `from[r]` is filled with what that
/// rank sends. Both hold a span or a container for each rank, and do not overlap. Unless every `from[r]` is exactly as
/// long as what is sent, all ranks throw `comm_error`.
template <communicator C, detail::stored_parts To, detail::stored_parts From>
    requires std::same_as<detail::part_element_t<To>&,
                          std::ranges::range_reference_t<std::ranges::range_reference_t<From>>>
void all_to_all(C&& comm, To&& to, From&& from) {
    constexpr std::uint64_t signature = detail::part_signature<std::vector<detail::part_element_t<To>>>();
    detail::part_exchange exchange(detail::channel_of(comm),
                                   {.kind = collective::all_to_all, .in_place = true, .signature = signature});
    exchange.open([&] {
        for (auto&& one : to) exchange.to.push_back(std::as_bytes(std::span(one)));
        for (auto&& one : from) exchange.from.push_back(std::as_writable_bytes(std::span(one)));
    });
    exchange.deliver();
}

} // namespace dataparallel
