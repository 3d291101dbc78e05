#pragma once

// Messages whose length only the sender knows.

#include <dataparallel/comm/detail/archive.hpp>
#include <dataparallel/comm/detail/protocol.hpp>

#include <vector>

namespace dataparallel::detail {

struct parcel {
    std::string bytes;
    bool failed = false; ///< `bytes` says why the sender could not encode its value
};

inline std::span<std::byte> writable_bytes(std::string& text) {
    return {reinterpret_cast<std::byte*>(text.data()), text.size()};
}

/// A failure is sent in place of the value, so that every rank throws.
template <class T>
parcel parcel_of(T&& value) {
    try {
        return {encode(content_of(value)), false};
    } catch (...) {
        return {what_of(std::current_exception()), true};
    }
}

/// Announces a parcel in the meeting, and carries it whole if it is short.
struct waybill {
    std::uint64_t length;
    std::uint16_t failed;
    std::uint16_t check;
    std::array<char, 20> start;

    static waybill of(std::string_view bytes, bool failed) {
        waybill made{bytes.size(), failed, 0, {}};
        made.check = made.right_check();
        bytes.copy(made.start.data(), made.start.size());
        return made;
    }

    /// Nothing is allocated for a length that was damaged on its way.
    static waybill from(meeting const& met, std::size_t rank) {
        constexpr std::uint64_t max_length = std::uint64_t{1} << 40;
        auto const read = met.read<waybill>(rank);
        if (read.check != read.right_check() || read.length > max_length)
            fail<comm_error>("the message from rank ", rank, " is corrupt or too long: it gives a length of ",
                             read.length, " bytes, and the limit is ", max_length);
        return read;
    }

    bool is_whole() const { return length <= start.size(); }
    std::uint16_t right_check() const { return static_cast<std::uint16_t>(digest_of(length, failed)); }
};
static_assert(sizeof(waybill) == meeting::max_note);

[[noreturn]] inline void fail_to_send(collective_call const& call, std::size_t rank, std::string_view why) {
    fail<comm_error>(name_of(call.kind), ": rank ", rank, " could not serialize its value: ", why);
}

/// The root's `bytes` go to the room that `make_room(length)` gives on each other rank.
template <class MakeRoom>
void broadcast_uneven(channel const& comm, collective_call const& call, std::span<std::byte> bytes, bool failed,
                      MakeRoom const& make_room) {
    bool const sending = comm.rank == call.root;
    std::string_view const text(reinterpret_cast<char const*>(bytes.data()), sending ? bytes.size() : 0);
    meeting const met(comm, call, bytes_of(waybill::of(text, failed)));
    check_root(comm, call);
    auto const bill = waybill::from(met, static_cast<std::size_t>(call.root));
    std::string why(bill.failed != 0 && !sending ? bill.length : 0, '\0');
    if (!sending) bytes = bill.failed != 0 ? writable_bytes(why) : make_room(bill.length);
    if (bytes.size() != bill.length)
        fail<comm_error>("the message from rank ", call.root, " is corrupt: its length is ", bill.length, " bytes");
    if (bill.is_whole())
        copy_bytes(bytes.data(), bill.start.data(), bytes.size());
    else
        broadcast_agreed(comm, bytes, call.root);
    if (bill.failed != 0) fail_to_send(call, static_cast<std::size_t>(call.root), sending ? text : why);
}

/// Returns the root's bytes on every rank.
inline std::string broadcast_parcel(channel const& comm, collective_call const& call, parcel sent) {
    auto const room = [&] { return writable_bytes(sent.bytes); };
    broadcast_uneven(comm, call, room(), sent.failed, [&](std::size_t length) {
        sent.bytes.resize(length);
        return room();
    });
    return std::move(sent.bytes);
}

/// Returns every rank's bytes; for a `gather`, on the root only.
inline std::vector<std::string> gather_parcels(channel const& comm, collective_call const& call, parcel const& mine) {
    meeting const met(comm, call, bytes_of(waybill::of(mine.bytes, mine.failed)));
    check_root(comm, call);
    std::vector<waybill> bills;
    bills.reserve(comm.ranks());
    for (std::size_t rank = 0; rank < comm.ranks(); ++rank) bills.push_back(waybill::from(met, rank));
    auto const failed = std::find_if(bills.begin(), bills.end(), [](waybill const& bill) { return bill.failed != 0; });
    bool const to_all = call.kind != collective::gather || failed != bills.end();
    bool const native_gather = !to_all && comm.native->gather != nullptr;

    std::vector<std::string> all(to_all || comm.rank == call.root ? comm.ranks() : 0);
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
        all[rank].reserve(bills[rank].length);
        all[rank].assign(bills[rank].start.data(), std::min(bills[rank].length, bills[rank].start.size()));
    }
    std::size_t longest = 0;
    for (waybill const& bill : bills) longest = std::max<std::size_t>(longest, bill.length);
    std::vector<std::byte> part;
    std::vector<std::byte> parts;
    for (std::size_t done = sizeof(waybill::start); done < longest; done += part.size()) {
        part.resize(std::min(longest - done, round_bytes(comm)));
        parts.resize(part.size() * (native_gather ? all.size() : comm.ranks()));
        if (done < mine.bytes.size()) mine.bytes.copy(reinterpret_cast<char*>(part.data()), part.size(), done);
        if (native_gather)
            comm.native->gather(comm.object, {part.data(), part.size()}, {parts.data(), parts.size()}, call.root);
        else
            comm.native->all_gather(comm.object, {part.data(), part.size()}, {parts.data(), parts.size()});
        for (std::size_t rank = 0; rank < all.size(); ++rank)
            all[rank].append(reinterpret_cast<char const*>(parts.data() + rank * part.size()),
                             std::min(part.size(), bills[rank].length - all[rank].size()));
    }
    if (failed != bills.end()) {
        auto const rank = static_cast<std::size_t>(failed - bills.begin());
        fail_to_send(call, rank, all[rank]);
    }
    return all;
}

template <class T>
std::vector<received_t<T>> gather_objects(channel const& comm, collective kind, T&& value, int root = 0) {
    auto parcels = gather_parcels(comm, {.kind = kind, .root = root, .signature = signature_of<received_t<T>>()},
                                  parcel_of(value));
    std::vector<received_t<T>> values;
    values.reserve(parcels.size());
    for (auto& bytes : parcels) {
        values.push_back(decode<received_t<T>>(bytes, static_cast<int>(values.size())));
        std::string().swap(bytes);
    }
    return values;
}

} // namespace dataparallel::detail
