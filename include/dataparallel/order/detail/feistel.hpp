#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/unroll.hpp>
#include <dataparallel/core/random.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace dataparallel::detail {

/// A Feistel network on pairs (high, low) in [0, rows) x [0, 2^low_bits), the least such grid that holds
/// `size` values. Less than one row lies outside [0, size), so walking on until a value is inside is rare.
/// `Half` holds either part with a bit to spare; 16 bits give the most vector lanes.
template <class Half>
struct feistel {
    static constexpr std::size_t max_rounds = 8;
    static constexpr unsigned half_bits = 8 * sizeof(Half);
    static constexpr std::array<Half, 2> multipliers =
        sizeof(Half) == 2 ? std::array<Half, 2>{0x9e35, 0xd2b7}
                          : std::array<Half, 2>{Half(golden_gamma), Half(0xd2b74407b1ce6e93)};

    std::uint64_t size = 0;
    unsigned low_bits = 0;
    Half low_mask = 0;
    Half rows = 0;
    /// Six rounds pass our statistical tests at every size. Two related inputs stay related through them with a chance
    /// of about rows^-3, so grids of fewer than 2^11 columns get two more as a margin.
    std::size_t rounds = max_rounds;
    std::array<Half, max_rounds> keys{};

    feistel() = default;
    feistel(std::uint64_t values, std::uint64_t key)
        : size(values),
          low_bits(static_cast<unsigned>(std::bit_width(values - 1)) / 2),
          low_mask(static_cast<Half>((std::uint64_t{1} << low_bits) - 1)),
          rows(static_cast<Half>(((values - 1) >> low_bits) + 1)),
          rounds(low_bits < 11 ? max_rounds : 6) {
        random_stream random(key);
        for (Half& round_key : keys) round_key = static_cast<Half>(random.next());
    }

    static Half high_product(Half left, Half right) {
        if constexpr (sizeof(Half) == 2)
            return static_cast<Half>((std::uint32_t{left} * right) >> half_bits);
        else
            return static_cast<Half>((uint128{left} * right) >> half_bits);
    }

    Half scramble(Half part, std::size_t round) const {
        Half const keyed = part ^ keys[round];
        Half const multiplier = multipliers[round % 2];
        return static_cast<Half>(std::uint64_t{keyed} * multiplier) ^ high_product(keyed, multiplier);
    }

    void two_rounds(Half& high, Half& low, std::size_t round) const {
        low ^= static_cast<Half>(scramble(high, round) & low_mask);
        high = static_cast<Half>(high + high_product(scramble(low, round + 1), rows));
        high = std::min(high, static_cast<Half>(high - rows));
    }

    /// Sends several values through the network together, so that their multiplications overlap.
    template <std::size_t Values>
    void encrypt(std::uint64_t* values) const {
        std::array<Half, Values> high{};
        std::array<Half, Values> low{};
        DATAPARALLEL_UNROLL(4)
        for (std::size_t k = 0; k < Values; ++k) {
            high[k] = static_cast<Half>(values[k] >> low_bits);
            low[k] = static_cast<Half>(values[k] & low_mask);
        }
        for (std::size_t round = 0; round < rounds; round += 2) {
            DATAPARALLEL_UNROLL(4)
            for (std::size_t k = 0; k < Values; ++k) two_rounds(high[k], low[k], round);
        }
        DATAPARALLEL_UNROLL(4)
        for (std::size_t k = 0; k < Values; ++k) values[k] = std::uint64_t{high[k]} << low_bits | low[k];
    }

    void walk_inside(std::uint64_t* values, std::size_t number) const {
        for (std::size_t k = 0; k < number; ++k)
            while (values[k] >= size) encrypt<1>(values + k);
    }

    /// The plain kernel: replaces each position by its image.
    void permute(std::uint64_t* values, std::size_t number) const {
        std::size_t k = 0;
        for (; k + 4 <= number; k += 4) encrypt<4>(values + k);
        for (; k < number; ++k) encrypt<1>(values + k);
        walk_inside(values, number);
    }
};

using narrow_feistel = feistel<std::uint16_t>;
using wide_feistel = feistel<std::uint64_t>;

inline constexpr std::uint64_t max_narrow_size = std::uint64_t{1} << 30;

} // namespace dataparallel::detail
