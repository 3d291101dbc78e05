#pragma once

#include <dataparallel/plan/detail/large_buffer.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace dataparallel::detail {

static_assert(std::endian::native == std::endian::little, "dataparallel needs a little-endian CPU");

/// Pairs of integers, each pair in as few bytes as the largest needs, from 4 to 8. Eight readable bytes follow them.
struct pair_span {
    std::byte* data = nullptr;
    std::uint64_t mask = 0;
    std::uint32_t bytes = 8;
    std::uint32_t second_bits = 0;

    struct pair {
        std::uint64_t first;
        std::uint64_t second;
    };

    static bool fits(std::uint64_t max_first, std::uint64_t max_second) {
        return std::bit_width(max_first) + std::bit_width(max_second) <= 64;
    }

    /// The shape for pairs that `fits` accepts, with `max_second` below 2^63.
    static pair_span shaped_for(std::uint64_t max_first, std::uint64_t max_second) {
        auto const low = static_cast<unsigned>(std::bit_width(max_second));
        auto const bits = static_cast<unsigned>(std::bit_width(max_first)) + low;
        unsigned const width = std::max(4U, (bits + 7) / 8);
        return {nullptr, ~std::uint64_t{0} >> (64 - 8 * width), width, low};
    }

    std::byte* address(std::uint64_t k) const { return data + k * bytes; }
    pair_span from(std::uint64_t k) const { return {address(k), mask, bytes, second_bits}; }

    /// Both integers of a pair, as they are stored.
    std::uint64_t word(std::uint64_t k) const {
        std::uint64_t stored = 0;
        std::memcpy(&stored, address(k), sizeof stored);
        return stored & mask;
    }

    pair operator[](std::uint64_t k) const {
        std::uint64_t const both = word(k);
        return {both >> second_bits, both & ((std::uint64_t{1} << second_bits) - 1)};
    }

    void set(std::uint64_t k, std::uint64_t first, std::uint64_t second) const {
        set_word(k, first << second_bits | second);
    }

    /// Two overlapping stores touch no neighbour, so pairs can be written in any sequence.
    void set_word(std::uint64_t k, std::uint64_t both) const {
        auto const head = static_cast<std::uint32_t>(both);
        auto const rest = static_cast<std::uint32_t>(both >> (8 * (bytes - 4)));
        std::byte* const target = address(k);
        std::memcpy(target, &head, sizeof head);
        std::memcpy(target + bytes - 4, &rest, sizeof rest);
    }
};

/// Owns the bytes of a `pair_span`, which are uninitialised at first.
class pair_array {
public:
    /// Bytes after the last pair: a cache line, so that the one after any pair can be prefetched.
    static constexpr std::size_t slack = 64;

    pair_array() = default;
    pair_array(std::uint64_t size, pair_span shape) : buffer_(size * shape.bytes + slack), pairs_(shape), size_(size) {
        pairs_.data = buffer_.as<std::byte>();
        std::memset(pairs_.address(size), 0, slack);
    }

    std::uint64_t size() const { return size_; }
    pair_span const& pairs() const { return pairs_; }

private:
    large_buffer buffer_;
    pair_span pairs_;
    std::uint64_t size_ = 0;
};

} // namespace dataparallel::detail
