#pragma once

// Every collective opens with one exchange of a fixed size, in which ranks compare their calls. So a mismatch is an
// error on every rank of any back end, and leaves them in step. A small payload is carried in that same exchange.

#include <dataparallel/comm/any_communicator.hpp>
#include <dataparallel/comm/detail/under_way.hpp>
#include <dataparallel/comm/detail/wording.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <vector>

namespace dataparallel::detail {

/// The opening exchange of a collective.
class opening_exchange {
public:
    static constexpr std::size_t max_payload = 32;
    static constexpr std::size_t entry_bytes = sizeof(collective_call) + max_payload;

    /// `payload` has at most `max_payload` bytes, and the same number on all ranks that make the same call.
    opening_exchange(channel const& comm, collective_call const& call, std::span<std::byte const> payload = {}) {
        under_way const waiting(comm.object);
        if (comm.native->observe != nullptr) comm.native->observe(comm.object, call);
        if (comm.native->barrier != nullptr && comm.native->barrier(comm.object, token_of(call))) {
            stride_ = payload.size();
            payloads_ = room(stride_ * comm.ranks());
            if (stride_ != 0) comm.native->all_gather(comm.object, payload, {payloads_, stride_ * comm.ranks()});
            return;
        }
        std::array<std::byte, entry_bytes> mine{};
        std::memcpy(mine.data(), &call, sizeof call);
        copy_bytes(mine.data() + sizeof call, payload.data(), payload.size());
        std::byte* const all = room(entry_bytes * comm.ranks());
        comm.native->all_gather(comm.object, mine, {all, entry_bytes * comm.ranks()});
        for (std::size_t rank = 0; rank < comm.ranks(); ++rank)
            if (std::memcmp(all + rank * entry_bytes, mine.data(), sizeof call) != 0) refuse(comm, all);
        payloads_ = all + sizeof call;
    }
    opening_exchange(opening_exchange const&) = delete;
    opening_exchange& operator=(opening_exchange const&) = delete;

    std::byte const* payload_of(std::size_t rank) const { return payloads_ + rank * stride_; }

    template <class T>
    T read(std::size_t rank) const {
        T value;
        std::memcpy(&value, payload_of(rank), sizeof value);
        return value;
    }

private:
    static_assert(std::has_unique_object_representations_v<collective_call>);

    static std::uint64_t token_of(collective_call const& call) {
        auto const words = std::bit_cast<std::array<std::uint64_t, 3>>(call);
        return digest_of(words[0], words[1], words[2]);
    }

    std::byte* room(std::size_t bytes) {
        if (bytes <= few_.size()) return few_.data();
        many_.resize(bytes);
        return many_.data();
    }

    [[noreturn, gnu::cold, gnu::noinline]] static void refuse(channel const& comm, std::byte const* all) {
        std::size_t const ranks = comm.ranks();
        std::vector<collective_call> calls(ranks);
        std::vector<std::string> texts;
        for (std::size_t rank = 0; rank < ranks; ++rank) {
            std::memcpy(&calls[rank], all + rank * entry_bytes, sizeof(collective_call));
            texts.push_back(describe(calls[rank]));
        }
        throw mismatch_error(
            message("ranks make different calls: ", contrast(texts, "is in", "are in", comm.job_ranks()),
                    ". All must call the same collectives in the same order"),
            std::move(calls));
    }

    std::array<std::byte, 16 * entry_bytes> few_;
    std::vector<std::byte> many_;
    std::byte* payloads_ = nullptr;
    std::size_t stride_ = entry_bytes;
};

template <class T>
std::span<std::byte const> bytes_of(T const& value) {
    return {reinterpret_cast<std::byte const*>(&value), sizeof value};
}

/// Called after the opening exchange, when all ranks are known to have passed the same root and so all throw.
inline void check_root(channel const& comm, collective_call const& call) {
    if (call.root < 0 || call.root >= comm.size)
        fail<config_error>(name_of(call.kind), ": root is ", call.root, " but there are ", comm.size,
                           " ranks; ranks count from 0");
}

/// The bytes that each rank sends at a time where a payload is cut up to bound the scratch memory.
inline std::size_t round_bytes(channel const& comm) {
    constexpr std::size_t scratch = std::size_t{4} << 20;
    return std::max<std::size_t>(1024, scratch / comm.ranks() / 64 * 64);
}

/// Stands in for a missing refinement: gathers `data` part by part and calls `use(part, everyones_part)`.
template <class Use>
void gather_in_rounds(channel const& comm, std::span<std::byte> data, Use const& use) {
    std::vector<std::byte> all;
    while (!data.empty()) {
        auto const part = data.first(std::min(data.size(), round_bytes(comm)));
        all.resize(part.size() * comm.ranks());
        comm.native->all_gather(comm.object, part, all);
        use(part, all.data());
        data = data.subspan(part.size());
    }
}

/// Ranks have agreed on the size and the root.
inline void broadcast_agreed(channel const& comm, std::span<std::byte> data, int root) {
    if (data.empty()) return;
    if (comm.native->broadcast != nullptr) return comm.native->broadcast(comm.object, data, root);
    gather_in_rounds(comm, data, [&](std::span<std::byte> part, std::byte const* all) {
        if (comm.rank != root)
            std::memcpy(part.data(), all + static_cast<std::size_t>(root) * part.size(), part.size());
    });
}

inline void broadcast_bytes(channel const& comm, collective_call const& call, std::span<std::byte> data) {
    bool const is_carried = data.size() <= opening_exchange::max_payload && comm.native->barrier == nullptr;
    opening_exchange const opening(comm, call, is_carried ? data : std::span<std::byte>());
    check_root(comm, call);
    if (!is_carried) return broadcast_agreed(comm, data, call.root);
    if (comm.rank != call.root)
        copy_bytes(data.data(), opening.payload_of(static_cast<std::size_t>(call.root)), data.size());
}

inline void reduce_bytes(channel const& comm, collective_call const& call, std::span<std::byte> data,
                         reduction const& how) {
    bool const is_carried = data.size() <= opening_exchange::max_payload && comm.native->barrier == nullptr;
    opening_exchange const opening(comm, call, is_carried ? data : std::span<std::byte>());
    auto const fold = [&](std::span<std::byte> out, auto const& input_of) {
        if (comm.size > 1) how.combine(out.data(), input_of(0), input_of(1), out.size());
        for (std::size_t rank = 2; rank < comm.ranks(); ++rank)
            how.combine(out.data(), out.data(), input_of(rank), out.size());
    };
    if (data.empty()) return;
    if (is_carried) return fold(data, [&](std::size_t rank) { return opening.payload_of(rank); });
    if (comm.native->all_reduce != nullptr) return comm.native->all_reduce(comm.object, data, how);
    gather_in_rounds(comm, data, [&](std::span<std::byte> part, std::byte const* all) {
        fold(part, [&](std::size_t rank) { return all + rank * part.size(); });
    });
}

} // namespace dataparallel::detail
