#pragma once

// Reads verify what they return, so the checksum must be faster than a copy. xxHash picks its
// instructions when it is compiled, which on x86-64 means SSE2. This kernel gives its value for one full block.

#include <dataparallel/core/detail/checksum.hpp>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <array>
#include <cstring>

namespace dataparallel::detail::peer {

inline constexpr std::size_t block_size = 16384;

using block_kernel = std::uint64_t (*)(std::byte const*);

inline std::uint64_t hash_block_plain(std::byte const* block) { return checksum_of(std::span(block, block_size)); }

#if defined(__x86_64__)

// XXH3 takes rounds of 16 stripes of 64 bytes into 8 lanes, each stripe with its own part of a public secret.
namespace xxh3 {

using lanes = std::array<std::uint64_t, 8>;
using four_lanes [[gnu::vector_size(32)]] = std::uint64_t;

inline constexpr std::size_t rounds = block_size / 1024;
inline constexpr lanes start{XXH_PRIME32_3, XXH_PRIME64_1, XXH_PRIME64_2, XXH_PRIME64_3,
                             XXH_PRIME64_4, XXH_PRIME32_2, XXH_PRIME64_5, XXH_PRIME32_1};

inline unsigned char const* scramble_key() { return XXH3_kSecret + 128; }
inline unsigned char const* stripe_key(std::size_t round, std::size_t stripe) {
    return XXH3_kSecret + (stripe == 15 && round == rounds - 1 ? 121 : 8 * stripe);
}

inline std::uint64_t merge(lanes const& sums) {
    lanes keys{};
    std::memcpy(keys.data(), XXH3_kSecret + 11, sizeof keys);
    std::uint64_t value = block_size * XXH_PRIME64_1;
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
#pragma GCC unroll 16
            for (std::size_t stripe = 0; stripe < 16; ++stripe) {
                four_lanes const data = load_four(block + 64 * stripe + half);
                four_lanes const keyed = data ^ load_four(stripe_key(round, stripe) + half);
                sum += four_lanes(_mm256_mul_epu32(__m256i(keyed), __m256i(keyed >> 32)));
                plain += data;
            }
            sum += __builtin_shufflevector(plain, plain, 1, 0, 3, 2);
            if (round + 1 < rounds) sum = (sum ^ (sum >> 47) ^ load_four(scramble_key() + half)) * XXH_PRIME32_1;
            std::memcpy(&sums[half / 8], &sum, sizeof sum);
        }
    }
    return merge(sums);
}

} // namespace xxh3

#endif

inline block_kernel fastest_block_kernel() {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2")) return xxh3::hash_avx2;
#endif
    return hash_block_plain;
}

/// `checksum_of(block)`
inline std::uint64_t hash_block(std::span<std::byte const> block) {
    static block_kernel const best = fastest_block_kernel();
    return block.size() == block_size ? best(block.data()) : checksum_of(block);
}

} // namespace dataparallel::detail::peer
