#pragma once

#include <dataparallel/plan/batch_view.hpp>

#include <algorithm>
#include <cstdint>

namespace dataparallel::detail {

/// What a planner did not take whole.
struct losses {
    std::uint64_t skipped_samples = 0;
    std::uint64_t skipped_tokens = 0;
    std::uint64_t truncated_samples = 0;
    std::uint64_t truncated_tokens = 0;
    std::uint64_t split_samples = 0;

    losses& operator+=(losses const& more) {
        skipped_samples += more.skipped_samples;
        skipped_tokens = checked_add(skipped_tokens, more.skipped_tokens, "the sum of skipped tokens");
        truncated_samples += more.truncated_samples;
        truncated_tokens = checked_add(truncated_tokens, more.truncated_tokens, "the sum of truncated tokens");
        split_samples += more.split_samples;
        return *this;
    }
};

/// What a checkpoint knows of the data that a plan was made from.
struct input_digests {
    std::uint64_t size = 0;
    std::uint64_t order = 0;
    /// Also covers groups, and what a user's cost function returned.
    std::uint64_t lengths = 0;
};

/// Batches that are runs of one array of slots.
struct flat_batches {
    /// (first slot, size) for each batch.
    pair_span table{};
    pair_span slots{};
    std::uint32_t const* offsets = nullptr;
    std::uint64_t size = 0;

    batch_location locate(std::uint64_t number) const {
        // Batches lie far apart and are mostly read in sequence, so fetch the end of a later one. Its start is mostly
        // the end of a batch that was read before.
        auto const ahead = table[std::min(number + 24, size - 1)];
        __builtin_prefetch(slots.address(ahead.first + ahead.second) + 8);
        auto const [first, pieces] = table[number];
        return {.size = pieces, .slots = slots.from(first), .offsets = offsets != nullptr ? offsets + first : nullptr};
    }
};

/// An epoch's batches in sequence, before they are cut into steps. It is immutable and any thread may call it.
class batch_list {
public:
    batch_list() = default;
    batch_list(batch_list const&) = delete;
    batch_list& operator=(batch_list const&) = delete;
    virtual ~batch_list() = default;

    virtual std::uint64_t size() const = 0;

    /// `number` is below `size()`.
    virtual batch_location locate(std::uint64_t number) const = 0;

    /// The same batches where they are flat, to be read without a virtual call; none otherwise.
    virtual flat_batches flat() const { return {}; }

    virtual input_digests digests() const = 0;

    /// Lists that agree in these and in their options have the same first `batches` batches, of which there are some.
    virtual input_digests digests_before(std::uint64_t /*batches*/) const { return digests(); }

    virtual losses lost() const { return {}; }

    /// The pieces in `batches` batches from `first` on.
    virtual std::uint64_t samples(std::uint64_t first, std::uint64_t batches) const {
        std::uint64_t total = 0;
        for (std::uint64_t k = 0; k < batches; ++k) total += locate(first + k).size;
        return total;
    }
};

} // namespace dataparallel::detail
