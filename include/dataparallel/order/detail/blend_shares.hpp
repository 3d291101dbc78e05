#pragma once

#include <dataparallel/core/arithmetic.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline constexpr std::uint64_t max_blend_sources = 65'535;

/// Draws in a blend's cycle, at most and but for rounding. It has many divisors, so that common fractions are exact.
inline constexpr std::uint64_t blend_cycle_draws = 2'520'000;

/// A draw's source, and that source's draws before it.
struct source_draw {
    std::uint64_t source;
    std::uint64_t ordinal;
};

inline uint128 total_weight(std::span<std::uint64_t const> weights) {
    return std::accumulate(weights.begin(), weights.end(), uint128{0});
}

inline std::vector<std::uint64_t> in_lowest_terms(std::vector<std::uint64_t> weights) {
    std::uint64_t common = 0;
    for (std::uint64_t const weight : weights) common = std::gcd(common, weight);
    for (std::uint64_t& weight : weights) weight /= common;
    return weights;
}

/// Drops the fewest low bits that bring the sum below 2^63, but for positive weights, which stay at least 1.
inline std::vector<std::uint64_t> summable(std::vector<std::uint64_t> weights) {
    auto const excess = std::bit_width(static_cast<std::uint64_t>(total_weight(weights) >> 63));
    for (std::uint64_t& weight : weights)
        if (weight != 0) weight = std::max<std::uint64_t>(1, weight >> excess);
    return weights;
}

/// The rounding of a blend's first weights, none of which is positive for an empty source.
/// - Shares within 2^-40 of those of the sources' sizes become the sizes, so that all sources end a pass together.
/// - Otherwise a ratio of small integers is kept, and other shares go to the nearest multiple of
///   1 / `blend_cycle_draws`, unless one would vanish.
inline std::vector<std::uint64_t> first_blend_weights(std::vector<std::uint64_t> weights,
                                                      std::vector<std::uint64_t> sizes) {
    weights = in_lowest_terms(std::move(weights));
    for (std::size_t source = 0; source < weights.size(); ++source)
        if (weights[source] == 0) sizes[source] = 0;
    uint128 const total = total_weight(weights);
    if (total <= blend_cycle_draws) return weights;
    uint128 const items = total_weight(sizes);
    bool by_size = true;
    bool vanishes = false;
    std::vector<std::uint64_t> rounded(weights.size());
    for (std::size_t source = 0; source < weights.size(); ++source) {
        uint128 const share = (uint128{weights[source]} << 63) / total;
        uint128 const size_share = (uint128{sizes[source]} << 63) / items;
        by_size = by_size && std::max(share, size_share) - std::min(share, size_share) < 1U << (63 - 40);
        rounded[source] =
            static_cast<std::uint64_t>((uint128{weights[source]} * blend_cycle_draws + total / 2) / total);
        vanishes = vanishes || (rounded[source] == 0 && weights[source] != 0);
    }
    return summable(in_lowest_terms(std::move(by_size ? sizes : vanishes ? weights : rounded)));
}

} // namespace dataparallel::detail
