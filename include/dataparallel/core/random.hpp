#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/digest.hpp>

#include <cstdint>

namespace dataparallel {

/// What a `sample_key` depends on beside the sample.
struct sample_key_options {
    /// The same on all ranks and in all epochs.
    count seed = 0;
    /// Each epoch gives another result from one seed.
    count epoch = 0;
    /// Tells apart several uses for one sample: a crop and a flip, or the passes of a blend.
    count draw = 0;
};

/// A seed for one sample's augmentation. It does not depend on the rank or thread that loads the sample.
constexpr std::uint64_t sample_key(count sample, sample_key_options const& options) {
    return detail::digest_of("sample", options.seed, options.epoch, options.draw, sample);
}

namespace detail {

/// The SplitMix64 sequence of a key, which should come from `digest_of`.
class random_stream {
public:
    constexpr explicit random_stream(std::uint64_t key) : state_(key) {}

    constexpr std::uint64_t next() { return mix(state_ += golden_gamma); }

    /// Exactly uniform in [0, bound); `bound` is positive.
    constexpr std::uint64_t below(std::uint64_t bound) {
        for (;;) {
            uint128 const product = uint128{next()} * bound;
            auto const fraction = static_cast<std::uint64_t>(product);
            if (fraction >= bound || fraction >= (0 - bound) % bound) return static_cast<std::uint64_t>(product >> 64);
        }
    }

private:
    std::uint64_t state_;
};

} // namespace detail
} // namespace dataparallel
