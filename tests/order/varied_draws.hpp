#pragma once

// Release 1.0 compiled this file to give the digest that the tests expect.

#include <dataparallel/core/random.hpp>
#include <dataparallel/order/weighted.hpp>
#include <dataparallel/testing/laws.hpp>

#include <cmath>
#include <cstdint>
#include <vector>

/// A digest of weighted draws, for weights of all widths and magnitudes, from orders that lack some samples.
inline std::uint64_t digest_of_varied_draws() {
    namespace dp = dataparallel;
    std::vector<std::uint64_t> digests;
    for (std::uint64_t round = 0; round < 300; ++round) {
        std::vector<std::uint64_t> integers(2 + round % 70);
        std::vector<double> reals(integers.size());
        for (std::size_t k = 0; k < integers.size(); ++k) {
            std::uint64_t const bits = dp::sample_key(k, {.seed = round});
            integers[k] = k != 0 && bits % 7 == 0 ? 0 : bits >> (round % 60 + bits % 5) | 1;
            reals[k] =
                std::ldexp(static_cast<double>(integers[k] >> 11 | 1), -static_cast<int>(bits % (1 + round % 50)));
        }
        for (bool const replacement : {true, false}) {
            dp::order const base = dp::indices(integers.size() - 1);
            dp::weighted_options const options{.seed = round, .replacement = replacement};
            for (dp::order const& drawn :
                 {base | dp::weighted(integers, options), base | dp::weighted(reals, options)}) {
                digests.push_back(dp::testing::fingerprint(drawn));
                digests.push_back(drawn.source().digest()); // It covers every rounded weight.
            }
        }
    }
    return dp::testing::fingerprint(digests);
}
