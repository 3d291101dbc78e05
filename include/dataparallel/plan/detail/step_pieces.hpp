#pragma once

#include <dataparallel/plan/detail/plan_state.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace dataparallel::detail {

/// The pieces of some consecutive batches of a plan with lengths, end to end, as parallel arrays.
class step_pieces {
public:
    std::vector<index> samples;
    std::vector<std::uint64_t> lengths;
    /// Empty for a run of an order, whose samples are whole.
    std::vector<std::uint32_t> offsets;

    /// `batches` is at least 1.
    step_pieces(plan_state const& state, std::uint64_t first_batch, std::uint64_t batches) : first_batch_(first_batch) {
        if (state.context.runs_of && !state.balanced) {
            samples.resize(state.list->samples(first_batch, batches));
            state.context.runs_of->fill(state.list->locate(first_batch).first, samples);
            lengths = samples;
            state.context.run_lengths.gather(lengths, "lengths");
            return;
        }
        for (std::uint64_t number = first_batch; number < first_batch + batches; ++number) {
            for (piece const part : state.batch(number).pieces()) {
                samples.push_back(part.sample);
                lengths.push_back(part.length);
                offsets.push_back(static_cast<std::uint32_t>(part.offset));
            }
            ends_.push_back(samples.size());
        }
    }

    piece at(std::size_t place) const { return {samples[place], offsets.empty() ? 0 : offsets[place], lengths[place]}; }

    /// What `batch_view::position` says of the piece at `place`.
    index position(plan_state const& state, std::size_t place) const {
        if (ends_.empty()) return state.list->locate(first_batch_).first + place;
        auto const batch = static_cast<std::size_t>(std::ranges::upper_bound(ends_, place) - ends_.begin());
        return state.batch(first_batch_ + batch).position(place - (batch == 0 ? 0 : ends_[batch - 1]));
    }

private:
    std::uint64_t first_batch_;
    std::vector<std::size_t> ends_; ///< Of each batch; none for a run.
};

} // namespace dataparallel::detail
