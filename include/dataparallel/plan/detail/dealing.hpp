#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>

#include <cstdint>

namespace dataparallel::detail {

/// One of a step's batches, as a rank gets it.
struct dealt_batch {
    std::uint64_t number = 0; ///< Within the step.
    bool is_filler = false;
};

/// Which of a step's batches a rank gets: slot j goes to rank j % ranks, and a slot past the batches repeats one.
/// By default one rank gets all.
struct dealing {
    std::uint64_t rank = 0;
    std::uint64_t ranks = 1;

    /// How many batches each rank gets of a step that has `width` when it is full.
    std::uint64_t share(std::uint64_t width) const { return ceil_div(width, ranks); }

    /// The rank's `k`-th of a step that has `batches`, at least one.
    dealt_batch pick(std::uint64_t k, std::uint64_t batches) const {
        std::uint64_t const slot = rank + k * ranks;
        if (slot >= batches) [[unlikely]]
            return {slot % batches, true};
        return {slot, false};
    }

    dealing for_rank(std::uint64_t other) const { return {other, ranks}; }
};

} // namespace dataparallel::detail
