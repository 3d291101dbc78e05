#pragma once

// Shows a stream's step as a plan's, which is what a loader's transforms and collations are told of.

#include <dataparallel/plan/deal.hpp>
#include <dataparallel/stream/detail/listed_batches.hpp>
#include <dataparallel/stream/detail/lockstep.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// A number for each record, which depends on nothing but its origin.
inline index sample_number(stream_origin origin, std::uint64_t parts) { return origin.record * parts + origin.part; }
inline stream_origin origin_of_sample(index sample, std::uint64_t parts) { return {sample % parts, sample / parts}; }

/// A stream draws each piece once, so the piece names the draw.
class piece_positions final : public position_source {
public:
    explicit piece_positions(std::shared_ptr<batch_list const> list) : list_(std::move(list)) {}

    index at(std::uint64_t batch, std::uint64_t k) const override {
        batch_location const where = list_->locate(batch);
        return where.offsets[k] == 0 ? where.slots[k].first : digest_of(where.slots[k].first, where.offsets[k]);
    }

private:
    std::shared_ptr<batch_list const> list_;
};

/// Slot k of `as_plan(step)` holds `step.batches[k % distinct_batches(step)]`.
inline std::uint64_t distinct_batches(dealt_step const& step) { return std::max<std::uint64_t>(1, step.real); }

/// One step, with this rank's batches, the records' sample numbers and the whole job's counts.
inline dealt_view as_plan(dealt_step const& step, std::uint64_t parts) {
    std::vector<std::vector<piece>> batches;
    bool cuts_samples = false;
    for (std::uint64_t k = 0; k < distinct_batches(step); ++k) {
        batch_view const view = step.batches[k].view();
        cuts_samples = cuts_samples || view.cuts_samples();
        for (piece& part : batches.emplace_back(pieces_of(view)))
            part.sample = sample_number(step.batches[k].window->origins[part.sample], parts);
    }
    plan_state state = listed_state(batches, step.batches.front().window->batches.state().context, cuts_samples);
    state.job_counts = step.whole;
    state.context.positions = std::make_shared<piece_positions>(state.list);
    // A rank that has only filler is dealt the slots of a second rank, which all lie past the one batch.
    std::uint64_t const ranks = step.real == 0 ? 2 : 1;
    state.stages.assign(1, {.first_step = step.number, .width = ranks * step.batches.size()});
    return plan(std::move(state), step.number) | deal({ranks - 1, ranks});
}

} // namespace dataparallel::detail
