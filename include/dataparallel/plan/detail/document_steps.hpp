#pragma once

// Finds the steps of a run's stage that hold a document.

#include <dataparallel/plan/detail/stage_plan.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace dataparallel::detail {

/// The position at which a source gives a draw that the schedule has.
inline index position_of(blend_schedule const& schedule, source_draw drawn) {
    interval range{0, schedule.size()};
    while (range.size() > 1) {
        index const middle = range.first + range.size() / 2;
        (schedule.draws_before(middle)[drawn.source] <= drawn.ordinal ? range.first : range.end) = middle;
    }
    return range.first;
}

/// Those of the stage's first `steps` steps, counted from 0, in no sequence and perhaps repeated.
inline std::vector<std::uint64_t> steps_with_document(stage_plan const& stage, std::uint64_t steps, std::size_t source,
                                                      index document) {
    stage_draws const& all = stage.draws();
    plan_state const& state = stage.planned().state();
    std::vector<interval> const used = all.units_of(source, all.draws_in(stage.progress(steps))[source]);
    if (used.empty()) return {};
    std::vector<interval> const draws =
        stage.source(source).draws_with(document, all.place(source).left()[used.back().end - 1]);
    std::vector<std::uint64_t> found;
    if (state.context.runs_of && !state.layout) {
        for (interval const part : draws)
            for (index draw = part.first; draw < part.end; ++draw)
                found.push_back(
                    state.step_of_batch(position_of(all.schedule(), {source, draw}) / all.recipe().batching.size));
        std::erase_if(found, [steps](std::uint64_t step) { return step >= steps; });
        return found;
    }
    std::vector<index> samples;
    for (std::uint64_t number = 0; !draws.empty() && number < state.extent(steps).first_batch; ++number) {
        batch_view const batch = state.batch(number);
        samples.resize(batch.size());
        fill(batch, 0, samples);
        for (index const sample : samples) {
            source_draw const drawn = stage.draw_of(sample);
            if (drawn.source != source) continue;
            auto const part = std::ranges::upper_bound(draws, drawn.ordinal, {}, &interval::end);
            if (part != draws.end() && part->first <= drawn.ordinal) found.push_back(state.step_of_batch(number));
        }
    }
    return found;
}

} // namespace dataparallel::detail
