#pragma once

// Objects are stored and sent as blocks with a checksum each. Only the final reader verifies them, so one check covers
// the disk and the network, and a node sends a file without looking at it.

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/peer/detail/block_checksum.hpp>

#include <algorithm>
#include <bit>
#include <functional>
#include <memory>
#include <vector>

namespace dataparallel::detail::peer {

static_assert(std::endian::native == std::endian::little, "the peer cache stores and sends little-endian numbers");

/// Bytes are verified in pieces of this size, while they are still in the CPU's cache.
inline constexpr std::size_t slice_size = 8 * block_size;

constexpr std::uint64_t blocks_in(std::uint64_t bytes) { return bytes / block_size + (bytes % block_size != 0); }

template <class T>
std::span<std::byte> bytes_in(std::vector<T>& values) {
    return std::as_writable_bytes(std::span(values));
}

/// Calls `visit(offset, buffer)` for the pieces in which an object of `size` bytes is copied. They are whole blocks.
template <class Visit>
void for_each_fill(std::uint64_t size, Visit const& visit) {
    std::uint64_t const most = std::min(size, std::uint64_t{16} << 20);
    auto const buffer = std::make_unique_for_overwrite<std::byte[]>(most); // NOLINT(modernize-avoid-c-arrays)
    for (std::uint64_t at = 0; at < size; at += most) visit(at, std::span(buffer.get(), std::min(most, size - at)));
}

/// The stamp, which is an object's random identity, and the position keep a block from passing for another.
inline std::uint64_t block_sum(std::span<std::byte const> block, std::uint64_t stamp, std::uint64_t number) {
    return hash_block(block) ^ mix(stamp + number);
}

/// Appends the sums of `bytes`, which follow the blocks that `sums` covers.
inline void add_sums(std::vector<std::uint64_t>& sums, std::span<std::byte const> bytes, std::uint64_t stamp) {
    for (std::size_t at = 0; at < bytes.size(); at += block_size)
        sums.push_back(block_sum(bytes.subspan(at, std::min(block_size, bytes.size() - at)), stamp, sums.size()));
}

/// The whole blocks that cover a range within an object of `size` bytes.
struct block_range {
    block_range(std::uint64_t size, std::uint64_t offset, std::uint64_t length)
        : first(offset / block_size),
          blocks(length == 0 ? 0 : blocks_in(offset + length) - first),
          begin(first * block_size),
          end(std::min(size, begin + blocks * block_size)),
          wanted(offset) {}

    std::uint64_t first, blocks;
    std::uint64_t begin, end, wanted; ///< In bytes.
};

/// Fills a span with the next bytes of a file or a connection.
using byte_supply = std::function<void(std::span<std::byte>)>;

/// Takes all of `range` from `next` and leaves the wanted part in `out`. Returns whether every block matched its sum.
[[nodiscard]] inline bool take_blocks(block_range const& range, std::span<std::uint64_t const> sums,
                                      std::uint64_t stamp, std::span<std::byte> out, byte_supply const& next) {
    std::array<std::byte, block_size> edge; // Written before it is read.
    std::uint64_t const wanted_end = range.wanted + out.size();
    std::uint64_t const inner_end = wanted_end == range.end ? wanted_end : wanted_end - wanted_end % block_size;
    bool intact = true;
    for (std::uint64_t at = range.begin; at < range.end;) {
        bool const inner = at >= range.wanted && at < inner_end;
        auto const piece = inner ? out.subspan(at - range.wanted, std::min<std::uint64_t>(slice_size, inner_end - at))
                                 : std::span(edge).first(std::min<std::uint64_t>(block_size, range.end - at));
        next(piece);
        for (std::size_t done = 0; done < piece.size(); done += block_size) {
            std::uint64_t const number = (at + done) / block_size;
            auto const block = piece.subspan(done, std::min(block_size, piece.size() - done));
            intact = intact && block_sum(block, stamp, number) == sums[number - range.first];
        }
        if (!inner) {
            std::uint64_t const from = std::max(at, range.wanted);
            std::memcpy(&out[from - range.wanted], &piece[from - at], std::min(at + piece.size(), wanted_end) - from);
        }
        at += piece.size();
    }
    return intact;
}

} // namespace dataparallel::detail::peer
