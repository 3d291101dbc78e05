#pragma once

// Messages whose length only the sender knows.

#include <dataparallel/comm/detail/archive.hpp>
#include <dataparallel/comm/detail/protocol.hpp>

#include <vector>

namespace dataparallel::detail {

struct byte_message {
    std::string bytes;
    bool failed = false; ///< `bytes` says why the sender could not encode its value
};

inline std::span<std::byte> writable_bytes(std::string& text) { return std::as_writable_bytes(std::span(text)); }

/// A failure is sent in place of the value, so that every rank throws.
template <class T>
byte_message message_of(T&& value) {
    try {
        return {encode(content_of(value)), false};
    } catch (...) {
        return {what_of(std::current_exception()), true};
    }
}

/// Announces a message in the opening exchange, and carries it whole if it is short.
struct message_header {
    std::uint64_t length;
    std::uint16_t failed;
    std::uint16_t check;
    std::array<char, 20> start;

    static message_header of(std::string_view bytes, bool failed) {
        message_header made{bytes.size(), failed, 0, {}};
        made.check = made.right_check();
        bytes.copy(made.start.data(), made.start.size());
        return made;
    }

    /// Nothing is allocated for a length that was damaged on its way.
    static message_header from(opening_exchange const& opening, std::size_t rank) {
        constexpr std::uint64_t max_length = std::uint64_t{1} << 40;
        auto const read = opening.read<message_header>(rank);
        if (read.check != read.right_check() || read.length > max_length)
            fail<comm_error>("the message from rank ", rank, " is corrupt or too long: it gives a length of ",
                             read.length, " bytes, and the limit is ", max_length);
        return read;
    }

    bool is_whole() const { return length <= start.size(); }
    std::uint16_t right_check() const { return static_cast<std::uint16_t>(digest_of(length, failed)); }
};
static_assert(sizeof(message_header) == opening_exchange::max_payload);

[[noreturn]] inline void fail_to_send(collective_call const& call, int rank, std::string_view why) {
    fail<comm_error>(name_of(call.kind), ": rank ", rank, " could not serialize its value: ", why);
}

/// The root's `bytes` go to the room that `make_room(length)` gives on each other rank.
template <class MakeRoom>
void broadcast_uneven(channel const& comm, collective_call const& call, std::span<std::byte> bytes, bool failed,
                      MakeRoom const& make_room) {
    bool const sending = comm.rank == call.root;
    std::string_view const text(reinterpret_cast<char const*>(bytes.data()), sending ? bytes.size() : 0);
    opening_exchange const opening(comm, call, bytes_of(message_header::of(text, failed)));
    check_root(comm, call);
    auto const header = message_header::from(opening, static_cast<std::size_t>(call.root));
    std::string why(header.failed != 0 && !sending ? header.length : 0, '\0');
    if (!sending) bytes = header.failed != 0 ? writable_bytes(why) : make_room(header.length);
    if (bytes.size() != header.length)
        fail<comm_error>("the message from rank ", call.root, " is corrupt: its length is ", header.length, " bytes");
    if (header.is_whole())
        copy_bytes(bytes.data(), header.start.data(), bytes.size());
    else
        broadcast_agreed(comm, bytes, call.root);
    if (header.failed != 0) fail_to_send(call, comm.job_rank(call.root), sending ? text : why);
}

/// Returns the root's bytes on every rank.
inline std::string broadcast_message(channel const& comm, collective_call const& call, byte_message sent) {
    auto const room = [&] { return writable_bytes(sent.bytes); };
    broadcast_uneven(comm, call, room(), sent.failed, [&](std::size_t length) {
        sent.bytes.resize(length);
        return room();
    });
    return std::move(sent.bytes);
}

/// Returns every rank's bytes; for a `gather`, on the root only.
inline std::vector<std::string> gather_messages(channel const& comm, collective_call const& call,
                                                byte_message const& mine) {
    opening_exchange const opening(comm, call, bytes_of(message_header::of(mine.bytes, mine.failed)));
    check_root(comm, call);
    std::vector<message_header> headers;
    headers.reserve(comm.ranks());
    for (std::size_t rank = 0; rank < comm.ranks(); ++rank) headers.push_back(message_header::from(opening, rank));
    auto const failed = std::ranges::find_if(headers, [](message_header const& header) { return header.failed != 0; });
    bool const to_all = call.kind != collective::gather || failed != headers.end();
    bool const native_gather = !to_all && comm.native->gather != nullptr;

    std::vector<std::string> all(to_all || comm.rank == call.root ? comm.ranks() : 0);
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
        all[rank].reserve(headers[rank].length);
        all[rank].assign(headers[rank].start.data(), std::min(headers[rank].length, headers[rank].start.size()));
    }
    std::size_t longest = 0;
    for (message_header const& header : headers) longest = std::max<std::size_t>(longest, header.length);
    std::vector<std::byte> part;
    std::vector<std::byte> parts;
    for (std::size_t done = sizeof(message_header::start); done < longest; done += part.size()) {
        part.resize(std::min(longest - done, round_bytes(comm)));
        parts.resize(part.size() * (native_gather ? all.size() : comm.ranks()));
        if (done < mine.bytes.size()) mine.bytes.copy(reinterpret_cast<char*>(part.data()), part.size(), done);
        if (native_gather)
            comm.native->gather(comm.object, part, parts, call.root);
        else
            comm.native->all_gather(comm.object, part, parts);
        for (std::size_t rank = 0; rank < all.size(); ++rank)
            all[rank].append(reinterpret_cast<char const*>(parts.data() + rank * part.size()),
                             std::min(part.size(), headers[rank].length - all[rank].size()));
    }
    if (failed != headers.end()) {
        auto const rank = static_cast<std::size_t>(failed - headers.begin());
        fail_to_send(call, comm.job_rank(static_cast<int>(rank)), all[rank]);
    }
    return all;
}

template <class T>
std::vector<received_t<T>> gather_objects(channel const& comm, collective kind, T&& value, int root = 0) {
    auto messages = gather_messages(comm, {.kind = kind, .root = root, .signature = signature_of<received_t<T>>()},
                                    message_of(value));
    std::vector<received_t<T>> values;
    values.reserve(messages.size());
    for (auto& bytes : messages) {
        values.push_back(decode<received_t<T>>(bytes, static_cast<int>(values.size())));
        std::string().swap(bytes);
    }
    return values;
}

} // namespace dataparallel::detail
