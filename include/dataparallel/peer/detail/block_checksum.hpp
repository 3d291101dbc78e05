#pragma once

// Reads verify what they return, so the checksum must be faster than a copy. xxHash picks its
// instructions when it is compiled, which on x86-64 means SSE2. This kernel gives its value for one full block.

#include <dataparallel/core/detail/checksum.hpp>
#include <dataparallel/core/detail/unroll.hpp>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <array>
#include <cstring>

namespace dataparallel::detail::peer {

inline constexpr std::size_t block_size = 16384;

#if defined(__x86_64__) && XXH_VERSION_NUMBER >= 801 // The first that gives out its default secret.

// XXH3 takes rounds of 16 stripes of 64 bytes into 8 lanes, each stripe with its own part of a public secret.
// The numbers here are those of its specification.
namespace xxh3 {

using lanes = std::array<std::uint64_t, 8>;
using four_lanes [[gnu::vector_size(32)]] = std::uint64_t;

inline constexpr std::size_t rounds = block_size / 1024;
inline constexpr std::uint64_t prime32 = 0x9e3779b1;
inline constexpr std::uint64_t prime64 = 0x9e3779b185ebca87;
inline constexpr lanes start{0xc2b2ae3d,         prime64,    0xc2b2ae3d27d4eb4f, 0x165667b19e3779f9,
                             0x85ebca77c2b2ae63, 0x85ebca77, 0x27d4eb2f165667c5, prime32};

struct kernel_setup {
    kernel_setup() {
        XXH3_generateSecret_fromSeed(secret.data(), 0);
        __builtin_cpu_init();
        has_avx2 = __builtin_cpu_supports("avx2");
    }

    alignas(64) std::array<unsigned char, 192> secret{};
    bool has_avx2 = false;
};
/// It is made as the program starts, since a fork could catch a function's static half made.
inline kernel_setup const setup;

inline unsigned char const* scramble_key() { return &setup.secret[128]; }
inline unsigned char const* stripe_key(std::size_t round, std::size_t stripe) {
    return &setup.secret[stripe == 15 && round == rounds - 1 ? 121 : 8 * stripe];
}

inline std::uint64_t merge(lanes const& sums) {
    lanes keys{};
    std::memcpy(keys.data(), &setup.secret[11], sizeof keys);
    std::uint64_t value = block_size * prime64;
    for (std::size_t lane = 0; lane < sums.size(); lane += 2) {
        auto const product = __uint128_t{sums[lane] ^ keys[lane]} * (sums[lane + 1] ^ keys[lane + 1]);
        value += static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
    }
    value = (value ^ (value >> 37)) * 0x165667919e3779f9;
    return value ^ (value >> 32);
}

[[gnu::target("avx2")]] inline four_lanes load_four(void const* from) {
    return four_lanes(_mm256_loadu_si256(static_cast<__m256i const*>(from)));
}

[[gnu::target("avx2")]] inline std::uint64_t hash_avx2(std::byte const* block) {
    lanes sums = start;
    for (std::size_t round = 0; round < rounds; ++round, block += 1024) {
        for (std::size_t half = 0; half < 64; half += 32) {
            four_lanes sum = load_four(&sums[half / 8]);
            four_lanes plain{};
            DATAPARALLEL_UNROLL(16)
            for (std::size_t stripe = 0; stripe < 16; ++stripe) {
                four_lanes const data = load_four(block + 64 * stripe + half);
                four_lanes const keyed = data ^ load_four(stripe_key(round, stripe) + half);
                sum += four_lanes(_mm256_mul_epu32(__m256i(keyed), __m256i(keyed >> 32)));
                plain += data;
            }
            sum += __builtin_shufflevector(plain, plain, 1, 0, 3, 2);
            if (round + 1 < rounds) sum = (sum ^ (sum >> 47) ^ load_four(scramble_key() + half)) * prime32;
            std::memcpy(&sums[half / 8], &sum, sizeof sum);
        }
    }
    return merge(sums);
}

} // namespace xxh3

/// `checksum_of(block)`
inline std::uint64_t hash_block(std::span<std::byte const> block) {
    return block.size() == block_size && xxh3::setup.has_avx2 ? xxh3::hash_avx2(block.data()) : checksum_of(block);
}

#else

inline std::uint64_t hash_block(std::span<std::byte const> block) { return checksum_of(block); }

#endif

} // namespace dataparallel::detail::peer
