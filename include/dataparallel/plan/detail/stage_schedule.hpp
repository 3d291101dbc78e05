#pragma once

// Turns a recipe's steps, tokens and caps into the phases of a blend. It needs no data.

#include <dataparallel/order/blend.hpp>
#include <dataparallel/plan/detail/run_history.hpp>
#include <dataparallel/plan/detail/source_place.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// The sum of the widths of `steps` steps from `first` on, as `ramp` makes them.
inline uint128 width_of_steps(stage_batching const& batching, std::uint64_t first, std::uint64_t steps) {
    uint128 sum = 0;
    uint128 step = uint128{batching.ramp_steps_before} + first;
    while (batching.ramp_start != 0 && steps != 0) {
        uint128 const width = batching.ramp_start +
                              std::min<uint128>(step / batching.ramp_every, batching.width) * batching.ramp_increment;
        if (width >= batching.width) break;
        auto const alike =
            static_cast<std::uint64_t>(std::min<uint128>(steps, batching.ramp_every - step % batching.ramp_every));
        sum += width * alike;
        step += alike;
        steps -= alike;
    }
    return std::min<uint128>(sum + uint128{batching.width} * steps, max_run_units);
}

class stage_scheduler {
public:
    /// Both must outlive it. It makes at most `most` draws.
    stage_scheduler(stage_history const& stage, run_place const& start, std::uint64_t most)
        : stage_(stage),
          recipe_(stage.recipe),
          tokens_before_(start.tokens),
          most_(std::min(most, max_run_units / recipe_.units_per_draw())),
          schedule_(recipe_.sources.size()) {
        for (std::size_t k = 0; k < recipe_.sources.size(); ++k) {
            source_place const& place = start.sources[recipe_.sources[k]];
            index const end =
                recipe_.pass_limits[k] == 0 ? max_run_units : place.start_of_pass(recipe_.pass_limits[k] - 1);
            limits_.push_back(place.version().items == 0 ? 0 : place.left().size_below(end) / recipe_.units_per_draw());
            draw_tokens_.push_back(recipe_.row_length != 0 ? uint128{recipe_.row_length} << 16 : place.mean_length());
            schedule_.start_behind(k, start.lags[recipe_.sources[k]]);
            if (recipe_.by_tokens != 0) sizes_.push_back({indices(place.version().items), 0, place.version().tokens});
        }
        number_list weights = recipe_.weights;
        for (stage_shift const& shift : recipe_.schedule) {
            number_list const before = shares_of(weights);
            draw_until(shift.from, before);
            for (std::size_t k = 0; k < shift.sources.size(); ++k) weights[shift.sources[k]] = shift.weights[k];
            draw_gradually(shift, before, shares_of(weights));
        }
        ran_out_ = !draw_until(recipe_.until, shares_of(weights), stage.spare_steps);
    }

    /// Whether the sources' caps ended it.
    bool ran_out() const { return ran_out_; }
    blend_schedule take() && { return std::move(schedule_); }

private:
    static constexpr std::uint64_t gradual_phases = 32;

    /// They sum to about 2^62.
    static number_list shares_of(number_list const& bits) {
        std::vector<double> weights(bits.size());
        std::ranges::transform(bits, weights.begin(), [](std::uint64_t word) { return std::bit_cast<double>(word); });
        number_list shares = scale_weights(weights, 63, "blend_run");
        uint128 const total = total_weight(shares);
        for (std::uint64_t& share : shares)
            if (share != 0)
                share = std::max<std::uint64_t>(1, static_cast<std::uint64_t>((uint128{share} << 62) / total));
        return shares;
    }

    /// Each phase has the shares of its middle.
    void draw_gradually(stage_shift const& shift, number_list const& before, number_list const& after) {
        std::uint64_t const span = shift.to - shift.from.value;
        std::uint64_t const phases = std::min(span, gradual_phases);
        number_list shares(before.size());
        for (std::uint64_t phase = 0; phase < phases; ++phase) {
            for (std::size_t k = 0; k < shares.size(); ++k)
                shares[k] = static_cast<std::uint64_t>(
                    (uint128{before[k]} * (2 * (phases - phase) - 1) + uint128{after[k]} * (2 * phase + 1)) / phases /
                    2);
            draw_until(
                {shift.from.unit, shift.from.value + static_cast<std::uint64_t>(uint128{span} * (phase + 1) / phases)},
                shares);
        }
    }

    /// It starts another phase wherever a source reaches its cap. Returns false if all that have a share do.
    bool draw_until(run_time end, number_list shares, std::uint64_t spare_steps = 0) {
        while (true) {
            for (std::size_t k = 0; k < shares.size(); ++k)
                if (schedule_.draws_of(k) == limits_[k]) shares[k] = 0;
            if (total_weight(shares) == 0) return draws_until(end, spare_steps, 1) == 0;
            number_list const weights =
                summable(recipe_.by_tokens != 0 ? blend_weights(sizes_, shares, blend_unit::tokens) : shares);
            uint128 const total = total_weight(weights);
            uint128 mean = 0;
            for (std::size_t k = 0; k < weights.size(); ++k) mean += weights[k] * draw_tokens_[k];
            mean = std::max<uint128>(1, mean / total);
            std::uint64_t const draws =
                std::min(draws_until(end, spare_steps, mean), draws_until(recipe_.until, stage_.spare_steps, mean));
            if (draws == 0) return true;
            std::uint64_t const wanted = schedule_.size() + draws;
            schedule_.add_phase_within(weights, draws, limits_);
            if (schedule_.size() == wanted) return true;
        }
    }

    /// How many more draws reach `end`, if each has `mean` tokens in units of 2^-16.
    std::uint64_t draws_until(run_time end, std::uint64_t spare_steps, uint128 mean) const {
        std::uint64_t const room = most_ - schedule_.size();
        auto const beyond = [](uint128 wanted, uint128 reached) { return wanted - std::min(wanted, reached); };
        if (end.unit == run_unit::none) return room;
        uint128 tokens = beyond(end.value, tokens_before_);
        if (end.unit == run_unit::steps) {
            if (end.value <= stage_.first_step) return 0;
            stage_batching const& batching = recipe_.batching;
            uint128 const width =
                width_of_steps(batching, stage_.first_step, end.value - stage_.first_step + spare_steps);
            if (batching.counts_samples())
                return static_cast<std::uint64_t>(
                    std::min<uint128>(room, beyond(width * batching.size, schedule_.size())));
            tokens = std::min<uint128>(width * stage_.batch_tokens, max_run_units);
        }
        uint128 drawn = 0;
        for (std::size_t k = 0; k < draw_tokens_.size(); ++k) drawn += schedule_.draws_of(k) * draw_tokens_[k];
        return static_cast<std::uint64_t>(std::min<uint128>(room, (beyond(tokens << 16, drawn) + mean - 1) / mean));
    }

    stage_history const& stage_;
    stage_recipe const& recipe_;
    std::uint64_t tokens_before_;
    std::uint64_t most_;
    blend_schedule schedule_;
    // By source: the most draws, the tokens in one in units of 2^-16, and for a blend by tokens its size.
    number_list limits_;
    std::vector<uint128> draw_tokens_;
    std::vector<blend_source> sizes_;
    bool ran_out_ = false;
};

} // namespace dataparallel::detail
