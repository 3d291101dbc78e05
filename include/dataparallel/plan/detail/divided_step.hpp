#pragma once

#include <dataparallel/plan/batch_view.hpp>
#include <dataparallel/plan/detail/division_result.hpp>
#include <dataparallel/plan/detail/pair_array.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace dataparallel {
class plan;
}

namespace dataparallel::detail {

/// One step of a plan, cut anew into batches for every rank. Its batches keep it alive.
struct divided_step : std::enable_shared_from_this<divided_step> {
    division parts;
    /// (sample, length), parallel to `parts.places`.
    pair_array pieces;
    /// The same for offsets; empty if all are 0.
    std::vector<std::uint32_t> offsets;
    /// Where in `parts.batches` each batch of the job first stands, without filler.
    std::vector<std::size_t> job_batches;
    /// For CP sizes 1, 2, 4..., and then for filler.
    std::vector<batch_context> contexts;

    /// Out of line, so that reading a dealt step stays short.
    [[gnu::noinline]] batch_view batch(std::uint64_t rank, std::uint64_t slot) const {
        divided_batch const& part = parts.of_rank(rank)[slot];
        auto const locate = [&] {
            return batch_location{.size = part.size,
                                  .slots = pieces.pairs().from(part.first),
                                  .offsets = offsets.empty() ? nullptr : offsets.data() + part.first,
                                  .owner = shared_from_this()};
        };
        return {part.is_filler ? contexts.back() : contexts[static_cast<std::size_t>(std::countr_zero(part.cp))],
                part.is_filler, locate, part.first, static_cast<std::uint32_t>(rank % part.cp)};
    }

    batch_view job_batch(std::uint64_t k) const {
        return batch(job_batches[k] / parts.slots, job_batches[k] % parts.slots);
    }
};

/// How `divide` makes such steps. It is immutable, and any thread may call it.
class step_divider {
public:
    virtual ~step_divider() = default;

    /// `number` is the step's in the epoch.
    virtual std::shared_ptr<divided_step const> step(std::uint64_t number) const = 0;
    virtual std::uint64_t max_tokens() const = 0;
    /// Throws for the sample that is furthest from fitting, if any does not.
    virtual void check_fit() const = 0;
    /// The same options for another plan.
    virtual std::shared_ptr<step_divider const> for_plan(plan const& other) const = 0;
};

} // namespace dataparallel::detail
