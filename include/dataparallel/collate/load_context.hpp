#pragma once

#include <dataparallel/core/random.hpp>
#include <dataparallel/plan/step_view.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <iterator>
#include <memory_resource>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

namespace dataparallel {

/// A record that was left out of its batch.
struct bad_record {
    std::size_t place = 0; ///< In the plan's batch.
    index sample = 0;
    std::exception_ptr error{}; ///< A `data_error` that names it.
};

/// What a loader tells a collation of the batch at hand. It is valid during the call.
struct load_context {
    std::uint64_t epoch;
    step_view const& step;
    batch_view const& batch;
    std::uint64_t worker;
    std::pmr::memory_resource* memory;
    /// The records that are left out, by ascending place. A transform sees none.
    std::span<bad_record const> bad;
};

/// What a loader tells a transform of the sample at hand.
struct sample_context : load_context {
    index sample;
    std::size_t place; ///< In `batch`, and so in `batch.pieces()`.

    /// A seed for augmentation, which does not depend on the worker or the rank, and is new in each epoch.
    std::uint64_t sample_key(count seed, count draw = 0) const {
        return dataparallel::sample_key(sample, {seed, epoch, draw});
    }

    /// Like `sample_key`, but new for each draw of a sample that the order holds several times. `use` tells apart
    /// several uses for one draw.
    std::uint64_t draw_key(count seed, count use = 0) const {
        return detail::digest_of("draw", sample_key(seed, use), batch.position(place));
    }
};

/// The plainest collation: the samples as a `std::pmr::vector` in the loader's memory.
inline constexpr auto collect = []<class Sample>(std::span<Sample> samples, load_context const& context) {
    static_assert(!std::ranges::borrowed_range<Sample>,
                  "dataparallel: these samples are views of a block that the batch outlives; "
                  "copy them in the transform or in a collation of your own");
    return std::pmr::vector<Sample>(std::make_move_iterator(samples.begin()), std::make_move_iterator(samples.end()),
                                    context.memory);
};

namespace detail {

/// Whether a collation is `collate_tokens`, which has a message of its own for samples that it cannot take.
template <class Collate>
inline constexpr bool collates_tokens = false;

} // namespace detail
} // namespace dataparallel
