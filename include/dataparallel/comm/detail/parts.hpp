#pragma once

// The two ways in which the parts of an `all_to_all` pass through a buffer of bounded size.

#include <dataparallel/comm/detail/combine.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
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
        std::ranges::transform(parts, found.begin(), [this](auto part) { return static_cast<Size>(of(part).size()); });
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

/// For a medium on which all ranks see what each writes. A rank's stream is a table of where its parts start, and then
/// the parts. All write their streams chunk by chunk, and each picks its own part from the others' chunks.
class part_streams {
public:
    static std::uint64_t table_bytes(std::size_t ranks) { return ranks * sizeof(std::uint64_t); }

    /// A stream begins with the part for the next rank, so that all ranks have something to read in every chunk.
    part_streams(std::size_t rank, sent_parts to, received_parts from)
        : rank_(rank), to_(to), from_(from), starts_(2 * to.size(), not_read), size_(table_bytes(to.size())) {
        for (std::size_t turn = 1; turn <= to.size(); ++turn) {
            std::size_t const receiver = rank + turn - (rank + turn < to.size() ? 0 : to.size());
            starts_[receiver] = size_;
            size_ += to[receiver].size();
        }
    }

    /// Of this rank's stream.
    std::uint64_t size() const { return size_; }

    /// `position` is the chunk's in the stream. It ascends, in multiples of 8.
    void write(std::uint64_t position, std::span<std::byte> chunk) const {
        copy_overlap(chunk, position, std::as_bytes(std::span(starts_).first(to_.size())), 0);
        for (std::size_t receiver = 0; receiver < to_.size(); ++receiver)
            copy_overlap(chunk, position, to_[receiver], starts_[receiver]);
    }

    void read(std::size_t sender, std::uint64_t position, std::span<std::byte const> chunk) {
        if (from_[sender].empty()) return;
        std::uint64_t& start = starts_[to_.size() + sender];
        copy_overlap(std::as_writable_bytes(std::span(&start, 1)), table_bytes(rank_), chunk, position);
        copy_overlap(from_[sender], start, chunk, position);
    }

private:
    static constexpr std::uint64_t not_read = std::numeric_limits<std::int64_t>::max();

    /// Both are stretches of one stream, at the given positions.
    static void copy_overlap(std::span<std::byte> out, std::uint64_t out_at, std::span<std::byte const> in,
                             std::uint64_t in_at) {
        std::uint64_t const first = std::max(out_at, in_at);
        std::uint64_t const end = std::min(out_at + out.size(), in_at + in.size());
        if (first < end) copy_bytes(out.data() + (first - out_at), in.data() + (first - in_at), end - first);
    }

    std::size_t rank_;
    sent_parts to_;
    received_parts from_;
    /// Of each rank's part in this rank's stream, and then of this rank's part in each stream.
    std::vector<std::uint64_t> starts_;
    std::uint64_t size_;
};

} // namespace dataparallel::detail
