#pragma once

// Every rank calls the same collectives in the same order, with the same types and roots.
// If they do not, every rank throws `comm_error`, and the communicator stays usable.

#include <dataparallel/comm/detail/messages.hpp>

#include <vector>

namespace dataparallel {
namespace detail {

/// True for handles, such as tensors, which assignment would part from the memory that they stand for.
template <class T>
inline constexpr bool has_own_broadcast = false;

/// The communicator of an overload that only reports a mistake. As a conversion it is the worst match, so that a user's
/// own function of that name is still chosen where argument-dependent lookup finds both.
struct unused_communicator {
    template <communicator C>
    unused_communicator(C&& /*comm*/) {} // NOLINT(bugprone-forwarding-reference-overload): it is no communicator
};

} // namespace detail

/// What can travel between ranks: numbers, enums, durations, paths, and optionals, variants, pairs, tuples, arrays,
/// containers and views of such. A view travels by its content; a pointer does not. A default-constructible type opts
/// in with a member `void serialize(auto& archive) { archive(id, name); }` or a free `serialize(archive, value)`.
template <class T>
concept sendable = detail::travels<detail::received_t<T>>;

/// Returns once every rank has called it.
template <communicator C>
void barrier(C&& comm) {
    detail::opening_exchange const opening(detail::channel_of(comm), {.kind = collective::barrier});
}

/// Gives `value` the content that it has on `root`. A container is resized; a span must have the same size everywhere.
template <communicator C, sendable T>
    requires(!detail::has_own_broadcast<std::remove_cvref_t<T>>) &&
            ((detail::travels<std::remove_reference_t<T>> && std::is_lvalue_reference_v<T> &&
              !std::is_const_v<std::remove_reference_t<T>>) ||
             (std::ranges::borrowed_range<T> && std::ranges::sized_range<T> &&
              detail::travels<std::ranges::range_value_t<T>> &&
              std::ranges::output_range<T, std::ranges::range_value_t<T>>))
void broadcast(C&& comm, T&& value, int root = 0) {
    using plain = std::remove_cvref_t<T>;
    auto const channel = detail::channel_of(comm);
    bool const sending = channel.rank == root;
    collective_call call{.kind = collective::broadcast, .root = root};
    call.signature = detail::signature_of<detail::received_t<T>>();
    if constexpr (!detail::travels<plain>) call.elements = std::ranges::size(value);

    if constexpr (detail::raw_range<plain> && !detail::travels<plain>) {
        call.in_place = true;
        detail::broadcast_bytes(channel, call, std::as_writable_bytes(std::span(value)));
    } else if constexpr (detail::raw_range<plain> && requires { value.resize(0); }) {
        auto const room = [&] { return std::as_writable_bytes(std::span(value)); };
        detail::broadcast_uneven(channel, call, room(), false, [&](std::size_t bytes) {
            value.resize(bytes / sizeof(std::ranges::range_value_t<plain>));
            return room();
        });
    } else {
        auto const bytes =
            detail::broadcast_message(channel, call, sending ? detail::message_of(value) : detail::byte_message());
        if (sending) return;
        auto content = detail::decode<detail::received_t<T>>(bytes, root);
        if constexpr (detail::travels<plain>)
            value = std::move(content);
        else if (content.size() == call.elements)
            std::ranges::move(content, std::ranges::begin(value));
        else
            detail::fail<comm_error>("the message from rank ", root, " is corrupt: it has ", content.size(),
                                     " elements");
    }
}

/// Every rank's value, in rank order. Sizes may differ. A view arrives as a `std::vector` or a `std::string`.
template <communicator C, sendable T>
[[nodiscard]] std::vector<detail::received_t<T>> all_gather(C&& comm, T&& value) {
    return detail::gather_objects(detail::channel_of(comm), collective::all_gather, value);
}

/// As `all_gather` on `root`; empty on the other ranks.
template <communicator C, sendable T>
[[nodiscard]] std::vector<detail::received_t<T>> gather(C&& comm, T&& value, int root = 0) {
    return detail::gather_objects(detail::channel_of(comm), collective::gather, value, root);
}

/// For the library's own use: like the next two, it says at compile time that a type is not `sendable`.
template <class T>
    requires(!sendable<T>)
auto broadcast(detail::unused_communicator /*comm*/, T const& /*value*/, int /*root*/ = 0) {
    detail::require_travels<detail::received_t<T>>();
}

/// For the library's own use.
template <class T>
    requires(!sendable<T>)
auto all_gather(detail::unused_communicator /*comm*/, T const& /*value*/) {
    detail::require_travels<detail::received_t<T>>();
    return std::vector<detail::received_t<T>>();
}

/// For the library's own use.
template <class T>
    requires(!sendable<T>)
auto gather(detail::unused_communicator comm, T const& value, int /*root*/ = 0) {
    return all_gather(comm, value);
}

} // namespace dataparallel
