#pragma once

#include <dataparallel/core/piece.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

namespace dataparallel::detail {

/// Batches that were planned elsewhere, copied piece by piece.
class listed_batches final : public batch_list {
public:
    listed_batches(std::vector<std::vector<piece>> const& batches, bool cuts_samples) : cuts_samples_(cuts_samples) {
        piece most;
        for (auto const& batch : batches) {
            for (piece const& part : batch) {
                most = {std::max(most.sample, part.sample), 0, std::max(most.length, part.length)};
                offsets_.push_back(static_cast<std::uint32_t>(part.offset)); // As in any plan.
            }
            starts_.push_back(offsets_.size());
        }
        if (!pair_span::fits(std::max<index>(1, most.sample), most.length))
            fail<data_error>("stream: sample numbers up to ", most.sample, " and lengths up to ", most.length,
                             " need more than 64 bits together; check the length function");
        slots_ = pair_array(offsets_.size(), pair_span::shaped_for(most.sample, most.length));
        std::uint64_t slot = 0;
        for (auto const& batch : batches)
            for (piece const& part : batch) slots_.pairs().set(slot++, part.sample, part.length);
    }

    std::uint64_t size() const override { return starts_.size() - 1; }

    batch_location locate(std::uint64_t number) const override {
        std::uint64_t const first = starts_[number];
        return {.size = starts_[number + 1] - first, .slots = slots_.pairs().from(first), .offsets = &offsets_[first]};
    }

    input_digests digests() const override { return {}; }

    /// Says only whether any sample was cut.
    losses lost() const override { return {.split_samples = cuts_samples_ ? 1U : 0U}; }

private:
    std::vector<std::uint64_t> starts_{0};
    std::vector<std::uint32_t> offsets_;
    pair_array slots_;
    bool cuts_samples_;
};

/// Without lengths, each piece has length 0.
inline std::vector<piece> pieces_of(batch_view const& batch) {
    std::vector<piece> all;
    all.reserve(batch.size());
    if (batch.has_lengths())
        for (piece const part : batch.pieces()) all.push_back(part);
    else
        for (index const sample : batch) all.push_back({sample, 0, 0});
    return all;
}

/// The state of a plan of these batches, laid out as those of `like` are.
inline plan_state listed_state(std::vector<std::vector<piece>> const& batches, batch_context const& like,
                               bool cuts_samples) {
    plan_state state;
    state.list = std::make_shared<listed_batches>(batches, cuts_samples);
    state.context.layout = like.layout;
    state.context.multiple_of = like.multiple_of;
    state.context.has_lengths = like.has_lengths;
    state.width_is_set = true;
    return state;
}

} // namespace dataparallel::detail
