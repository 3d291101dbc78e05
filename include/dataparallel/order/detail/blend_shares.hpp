#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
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

inline uint128 total_weight(std::vector<std::uint64_t> const& weights) {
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

/// Keeps a ratio of small integers, and takes other shares to the nearest multiple of 1 / `blend_cycle_draws`. One that
/// would vanish is refused, since any other rounding would draw from its source many times too often.
inline std::vector<std::uint64_t> rounded_shares(std::vector<std::uint64_t> weights) {
    weights = in_lowest_terms(std::move(weights));
    uint128 const total = total_weight(weights);
    if (total <= blend_cycle_draws) return weights;
    for (std::size_t source = 0; source < weights.size(); ++source) {
        if (weights[source] == 0) continue;
        weights[source] =
            static_cast<std::uint64_t>((uint128{weights[source]} * blend_cycle_draws + total / 2) / total);
        if (weights[source] == 0)
            fail<config_error>("blend: source ", source, " has a share of the draws below 1/", 2 * blend_cycle_draws,
                               ", which rounds to 0; raise its weight, or set shares to exact");
    }
    return in_lowest_terms(std::move(weights));
}

/// Shares within 2^-40 of those of the sources' sizes become the sizes, so that all sources end a pass together.
/// No weight is positive for an empty source.
inline std::vector<std::uint64_t> exact_shares(std::vector<std::uint64_t> weights, std::vector<std::uint64_t> sizes) {
    for (std::size_t source = 0; source < weights.size(); ++source)
        if (weights[source] == 0) sizes[source] = 0;
    uint128 const total = total_weight(weights);
    uint128 const items = total_weight(sizes);
    bool by_size = true;
    for (std::size_t source = 0; source < weights.size(); ++source) {
        uint128 const share = (uint128{weights[source]} << 63) / total;
        uint128 const size_share = (uint128{sizes[source]} << 63) / items;
        by_size = by_size && std::max(share, size_share) - std::min(share, size_share) < 1U << (63 - 40);
    }
    return summable(in_lowest_terms(std::move(by_size ? sizes : weights)));
}

} // namespace dataparallel::detail
