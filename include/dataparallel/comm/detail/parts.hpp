#pragma once

// The two ways in which the parts of an `all_to_all` pass through a buffer of bounded size.

#include <dataparallel/comm/detail/combine.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// An entry for each rank.
using sent_parts = std::span<std::span<std::byte const> const>;
using received_parts = std::span<std::span<std::byte> const>;

/// For an engine with an all-to-all of its own: up to `limit` bytes of every part, from `first` on, end to end.
struct part_round {
    std::size_t first = 0;
    std::size_t limit = 0;

    template <class Size, class Byte>
    std::vector<Size> sizes(std::span<std::span<Byte> const> parts) const {
        std::vector<Size> found(parts.size());
        for (std::size_t rank = 0; rank < parts.size(); ++rank) found[rank] = static_cast<Size>(of(parts[rank]).size());
        return found;
    }

    void pack(sent_parts parts, std::byte* out) const {
        for (auto const part : parts) {
            copy_bytes(out, of(part).data(), of(part).size());
            out += of(part).size();
        }
    }

    void unpack(std::byte const* in, received_parts parts) const {
        for (auto const part : parts) {
            copy_bytes(of(part).data(), in, of(part).size());
            in += of(part).size();
        }
    }

    template <class Byte>
    std::span<Byte> of(std::span<Byte> part) const {
        part = part.subspan(std::min(first, part.size()));
        return part.first(std::min(limit, part.size()));
    }
};

/// Copies a stretch of a part of `part_bytes`. Where the part outgrows a core's caches, fetching both sides ahead is
/// faster than `memcpy`.
inline void copy_of_part(std::byte* to, std::byte const* from, std::size_t bytes, std::size_t part_bytes) {
    constexpr std::size_t outgrows_caches = std::size_t{512} << 10;
    constexpr std::size_t line = 64;
    constexpr std::size_t ahead = 1024;
    std::size_t done = 0;
    for (; part_bytes >= outgrows_caches && done + ahead < bytes; done += line) {
        __builtin_prefetch(from + done + ahead);
        __builtin_prefetch(to + done + ahead);
        std::memcpy(to + done, from + done, line);
    }
    if (done < bytes) std::memcpy(to + done, from + done, bytes - done);
}

/// For a medium on which all ranks see what each writes. A rank's stream is its size, a table of where its parts for
/// the others start, and then those parts. All write their streams chunk by chunk, and each picks its own part from the
/// others' chunks.
class part_streams {
public:
    static std::uint64_t header_bytes(std::size_t ranks) { return (1 + ranks) * sizeof(std::uint64_t); }

    static std::uint64_t size_in(std::byte const* first_chunk) {
        std::uint64_t size = 0;
        std::memcpy(&size, first_chunk, sizeof size);
        return size;
    }

    /// A stream begins with the part for the next rank, so that all ranks have something to read in every chunk.
    /// Each part starts at a multiple of `alignment`, a power of two.
    void start(std::size_t rank, sent_parts to, std::uint64_t alignment = 1) {
        rank_ = rank;
        to_ = to;
        header_.assign(1 + to.size(), header_bytes(to.size()));
        starts_.assign(to.size(), not_read);
        for (std::size_t turn = 1; turn < to.size(); ++turn) {
            std::size_t const receiver = rank + turn - (rank + turn < to.size() ? 0 : to.size());
            header_[1 + receiver] = (header_[0] + alignment - 1) & ~(alignment - 1);
            header_[0] = header_[1 + receiver] + to[receiver].size();
        }
    }

    /// `position` is the chunk's in the stream. It ascends, in multiples of 8.
    void write(std::uint64_t position, std::span<std::byte> chunk) const {
        copy_overlap(chunk, position, std::as_bytes(std::span(header_)), 0);
        for (std::size_t receiver = 0; receiver < to_.size(); ++receiver)
            if (receiver != rank_) copy_overlap(chunk, position, to_[receiver], header_[1 + receiver]);
    }

    void read(std::size_t sender, std::uint64_t position, std::span<std::byte const> chunk, std::span<std::byte> part) {
        if (part.empty()) return;
        copy_overlap(std::as_writable_bytes(std::span(&starts_[sender], 1)), header_bytes(rank_), chunk, position);
        copy_overlap(part, starts_[sender], chunk, position);
    }

private:
    static constexpr std::uint64_t not_read = std::numeric_limits<std::int64_t>::max();

    /// Both are stretches of one stream, at the given positions.
    static void copy_overlap(std::span<std::byte> out, std::uint64_t out_at, std::span<std::byte const> in,
                             std::uint64_t in_at) {
        std::uint64_t const first = std::max(out_at, in_at);
        std::uint64_t const end = std::min(out_at + out.size(), in_at + in.size());
        if (first < end)
            copy_of_part(out.data() + (first - out_at), in.data() + (first - in_at), end - first, out.size());
    }

    std::size_t rank_ = 0;
    sent_parts to_;
    std::vector<std::uint64_t> header_; ///< of this rank's stream
    std::vector<std::uint64_t> starts_; ///< of this rank's part in each stream
};

} // namespace dataparallel::detail
