#pragma once

// The protocol of `all_to_all`, on bytes.

#include <dataparallel/comm/detail/failure.hpp>
#include <dataparallel/comm/detail/parts.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// What a rank tells all others in the opening exchange. Its part for itself does not count.
struct parts_header {
    std::uint64_t longest = 0;
    std::uint64_t total = 0;
    /// Digests of the sizes that it sends, less those of the sizes that it expects. Over all ranks they cancel.
    std::uint64_t balance = 0;
    std::uint32_t failed = 0;
    std::uint32_t check = 0;

    std::uint32_t right_check() const { return static_cast<std::uint32_t>(mix(mix(longest + failed) + total)); }
    parts_header& sealed() {
        check = right_check();
        return *this;
    }
};
static_assert(sizeof(parts_header) == opening_exchange::max_payload);

/// One call of `all_to_all`: fill `to`, `open`, and `deliver` once `from` has the right sizes.
class part_exchange {
public:
    part_exchange(channel const& comm, collective_call const& call)
        : comm_(comm), call_(call), me_(static_cast<std::size_t>(comm.rank)) {
        to.reserve(comm.ranks());
        from.reserve(comm.ranks());
    }

    /// Calls `list_parts`, which fills `to`, and for a call in place `from` too. If it throws on any rank, or the ranks
    /// of a call in place disagree on a size, all throw.
    template <class ListParts>
    void open(ListParts const& list_parts) {
        std::exception_ptr failure;
        parts_header mine;
        try {
            list_parts();
            mine = describe_parts();
        } catch (...) {
            failure = std::current_exception();
            mine.failed = 1;
        }
        if (call_.in_place && !failure && comm_.native->offer_parts != nullptr)
            comm_.native->offer_parts(comm_.object, to);
        all_ = exchange_headers(mine.sealed());
        if (all_.failed != 0 || all_.balance != 0) refuse(failure);
    }

    /// Collective: the bytes that each rank has for this one.
    std::vector<std::uint64_t> exchange_sizes() const {
        std::size_t const ranks = comm_.ranks();
        std::vector<std::uint64_t> sent(ranks);
        std::vector<std::uint64_t> received(ranks);
        std::vector<std::span<std::byte const>> out(ranks);
        std::vector<std::span<std::byte>> in(ranks);
        for (std::size_t rank = 0; rank < ranks; ++rank) {
            sent[rank] = to[rank].size();
            out[rank] = bytes_of(sent[rank]);
            in[rank] = std::as_writable_bytes(std::span(&received[rank], 1));
        }
        move_parts(out, in, ranks > 1 ? sizeof(std::uint64_t) : 0, (ranks - 1) * sizeof(std::uint64_t));
        for (std::size_t rank = 0; rank < ranks; ++rank)
            if (rank != me_ && received[rank] > all_.longest) refuse_length(rank, received[rank]);
        return received;
    }

    void deliver() { move_parts(to, from, all_.longest, all_.total); }

    [[noreturn]] void refuse_length(std::size_t rank, std::uint64_t bytes) const {
        fail<comm_error>("all_to_all: the message from rank ", comm_.job_rank(static_cast<int>(rank)),
                         " is corrupt: it gives a length of ", bytes, " bytes");
    }

    std::vector<std::span<std::byte const>> to;
    std::vector<std::span<std::byte>> from;

private:
    static constexpr std::uint64_t max_total = std::uint64_t{1} << 40;

    static std::uint64_t size_digest(std::uint64_t sender, std::uint64_t receiver, std::uint64_t bytes) {
        return mix(mix(sender << 32 | receiver) + bytes);
    }

    parts_header describe_parts() const {
        if (to.size() != comm_.ranks() || (call_.in_place && from.size() != comm_.ranks()))
            fail<config_error>("all_to_all: there are ", to.size() != comm_.ranks() ? to.size() : from.size(),
                               " parts for ", comm_.size, " ranks; give one for each rank, if only an empty one");
        if (call_.in_place) require_room(me_, to[me_].size());
        parts_header header;
        for (std::size_t rank = 0; rank < to.size(); ++rank) {
            if (rank == me_) continue;
            header.longest = std::max<std::uint64_t>(header.longest, to[rank].size());
            header.total += to[rank].size();
            if (call_.in_place)
                header.balance += size_digest(me_, rank, to[rank].size()) - size_digest(rank, me_, from[rank].size());
        }
        if (header.total > max_total)
            fail<config_error>("all_to_all: the parts have ", header.total, " bytes, and the limit is ", max_total,
                               "; send them in several calls");
        return header;
    }

    void require_room(std::size_t sender, std::uint64_t bytes) const {
        if (bytes != from[sender].size())
            fail<comm_error>("all_to_all: rank ", comm_.job_rank(static_cast<int>(sender)), " sends ", bytes,
                             " bytes where this rank expects ", from[sender].size(),
                             "; make the two spans equally long, or use the form that returns the parts");
    }

    /// Returns the highest of the sizes, and the sum of the balances.
    parts_header exchange_headers(parts_header const& mine) const {
        opening_exchange const opening(comm_, call_, bytes_of(mine));
        parts_header all;
        for (std::size_t rank = 0; rank < comm_.ranks(); ++rank) {
            auto const theirs = opening.read<parts_header>(rank);
            if (theirs.check != theirs.right_check() || theirs.total > max_total || theirs.longest > theirs.total)
                refuse_length(rank, theirs.total);
            all.longest = std::max(all.longest, theirs.longest);
            all.total = std::max(all.total, theirs.total);
            all.balance += theirs.balance;
            all.failed |= theirs.failed;
        }
        return all;
    }

    [[noreturn, gnu::cold, gnu::noinline]] void refuse(std::exception_ptr const& failure) const {
        auto const sizes = all_.failed == 0 && call_.in_place ? exchange_sizes() : std::vector<std::uint64_t>();
        joint_section(comm_).run([&] {
            if (failure) std::rethrow_exception(failure);
            for (std::size_t rank = 0; rank < sizes.size(); ++rank) require_room(rank, sizes[rank]);
        });
        fail<comm_error>("all_to_all: a message is corrupt: it reports a fault that no rank has");
    }

    /// `longest` and `total` are the highest of any rank. This rank's own entries are left empty.
    void move_parts(std::span<std::span<std::byte const>> out, std::span<std::span<std::byte>> in,
                    std::uint64_t longest, std::uint64_t total) const {
        copy_of_part(in[me_].data(), out[me_].data(), out[me_].size(), out[me_].size());
        out[me_] = {};
        in[me_] = {};
        if (longest == 0) return;
        if (comm_.native->all_to_all != nullptr) return comm_.native->all_to_all(comm_.object, out, in, longest);

        part_streams streams;
        streams.start(me_, out);
        std::uint64_t const end = part_streams::header_bytes(comm_.ranks()) + total;
        std::vector<std::byte> chunk;
        std::vector<std::byte> chunks;
        for (std::uint64_t position = 0; position < end; position += chunk.size()) {
            chunk.resize(std::min<std::uint64_t>(end - position, round_bytes(comm_)));
            chunks.resize(chunk.size() * comm_.ranks());
            streams.write(position, chunk);
            comm_.native->all_gather(comm_.object, chunk, chunks);
            for (std::size_t rank = 0; rank < comm_.ranks(); ++rank)
                streams.read(rank, position, std::span(chunks).subspan(rank * chunk.size(), chunk.size()), in[rank]);
        }
    }

    channel comm_;
    collective_call call_;
    std::size_t me_;
    parts_header all_;
};

} // namespace dataparallel::detail
