#pragma once

// Continues a history with a recipe, and plans the stages of the result.

#include <dataparallel/plan/checkpoint.hpp>
#include <dataparallel/plan/detail/recipe_reader.hpp>
#include <dataparallel/plan/detail/stage_plan.hpp>
#include <dataparallel/plan/detail/window_cache.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel::detail {

class run_state {
public:
    run_state(run_recipe const& recipe, std::optional<checkpoint> const& saved) : step_(saved ? saved->step : 0) {
        if (saved) history_ = history_in(*saved);
        recipe_reader read(recipe, history_);
        data_ = std::move(read.data);
        if (saved && !read.changes_sources && read.recipe == history_.stages.back().recipe) {
            record_ = saved->history.run;
            present_ = plan_stage(history_.stages.size() - 1);
        } else {
            begin_stage(std::move(read.recipe), saved ? place_digest(*saved) : 0);
        }
        plan_state state = present_->numbered(record_);
        state.count_steps();
        require_within(state.steps);
        if (saved)
            for (step_range const gap : saved->history.skipped)
                add_skipped(state, {gap.first, std::min(gap.end, state.steps)});
        rest_ = plan(std::move(state), step_);
    }

    run_history const& history() const { return history_; }
    stage_plan const& present() const { return *present_; }
    plan const& rest() const { return rest_; }

    /// The number after the stage's last step that is done.
    std::uint64_t end_of(std::size_t stage) const {
        return stage + 1 < history_.stages.size() ? history_.stages[stage + 1].first_step : step_;
    }

    std::size_t stage_of(std::uint64_t step) const {
        auto const next = std::ranges::upper_bound(history_.stages, step, {}, &stage_history::first_step);
        return static_cast<std::size_t>(next - history_.stages.begin()) - 1;
    }

    /// An earlier one is planned again, and the latest few of those are kept.
    std::shared_ptr<stage_plan const> stage(std::size_t number) const {
        return number + 1 == history_.stages.size() ? present_
                                                    : earlier_.get(number, [&] { return plan_stage(number); });
    }

private:
    static run_history history_in(checkpoint const& saved) {
        if (!saved.history.run)
            fail<checkpoint_error>(
                "blend_run: the checkpoint is not of a blend_run, so it does not know the sources' places; ",
                "resume it on its own plan, with future_may_differ for later changes");
        run_history history = parse_history(saved.history.run->text);
        history_reader::require(saved.order_digest == saved.history.run->digest, "its last stage");
        if (std::uint64_t const changed = history.stages.back().first_step; saved.step < changed)
            fail<checkpoint_error>("blend_run: the checkpoint's step is ", saved.step,
                                   " but its run was changed at step ", changed,
                                   "; to go back, use a checkpoint from before that change");
        return history;
    }

    void require_within(std::uint64_t steps) const {
        if (step_ > steps)
            fail<checkpoint_error>("blend_run: the checkpoint is at step ", step_, " but its run ended at step ",
                                   steps);
    }

    std::shared_ptr<stage_plan const> plan_stage(std::size_t number) const {
        return std::make_shared<stage_plan const>(
            stage_draws(history_.stages[number], place_at_stage(history_, number)), data_, record_->digest);
    }

    /// Notes what the last stage has used, and returns where that leaves the sources.
    run_place end_stage() {
        std::size_t const last = history_.stages.size() - 1;
        stage_draws draws(history_.stages[last], place_at_stage(history_, last));
        stage_history& ending = history_.stages[last];
        stage_batching const& batching = ending.recipe.batching;
        std::uint64_t const steps = step_ - ending.first_step;
        if (batching.counts_samples()) {
            uint128 const positions = width_of_steps(batching, ending.first_step, steps) * batching.size;
            ending.done.positions = static_cast<std::uint64_t>(std::min<uint128>(positions, draws.size()));
        } else if (steps != 0) {
            stage_plan const planned(draws, data_, 0);
            require_within(ending.first_step + planned.planned().size());
            ending.done = planned.progress(steps);
        } else if (batching.planner == run_planner::pack) {
            ending.done.draws.resize(ending.recipe.sources.size());
        }
        draw_sets const done = draws.draws_in(ending.done);
        return std::move(draws).after(done);
    }

    /// The tokens that a batch takes of the sources, as measured on the stage's first draws.
    std::uint64_t measure_batch_tokens(stage_history probe, run_place const& place) const {
        constexpr std::uint64_t most_draws = 1 << 16;
        stage_batching& batching = probe.recipe.batching;
        if (batching.window == no_limit.value() && probe.recipe.buffer != 0) batching.window = probe.recipe.buffer;
        batching.ramp_start = 0;
        probe.batch_tokens = batching.size;
        probe.recipe.lanes = 1;
        probe.recipe.buffer = 0;
        stage_plan const planned(stage_draws(probe, place, most_draws), data_, 0);
        plan_state const& state = planned.planned().state();
        uint128 tokens = uint128{state.list->lost().skipped_tokens} + state.list->lost().truncated_tokens;
        for (std::uint64_t number = 0; number < state.list->size(); ++number) tokens += state.batch(number).tokens();
        return state.list->size() == 0
                   ? batching.size
                   : std::max<std::uint64_t>(1, static_cast<std::uint64_t>(tokens / state.list->size()));
    }

    void begin_stage(stage_recipe recipe, std::uint64_t continues) {
        run_place place = history_.stages.empty() ? run_place() : end_stage();
        stage_history& next = history_.stages.emplace_back(stage_history{step_, std::move(recipe), 1, 0, {}});
        std::size_t const number = history_.stages.size() - 1;
        enter_stage(history_, number, place);
        run_time const until = next.recipe.until;
        std::uint64_t const wanted = until.unit == run_unit::steps ? until.value - std::min(until.value, step_) : 0;
        if (next.recipe.batching.planner == run_planner::pack) next.batch_tokens = measure_batch_tokens(next, place);
        // How many draws fill the steps is only estimated where those are cut by tokens.
        if (!next.recipe.batching.counts_samples() && wanted != 0) next.spare_steps = 2 + wanted / 64;
        for (int attempt = 0; attempt < 8; ++attempt, next.spare_steps *= 4) {
            record_ = std::make_shared<run_record const>(history_text(history_), continues);
            present_ = std::make_shared<stage_plan const>(stage_draws(next, place), data_, record_->digest);
            std::uint64_t const steps = present_->planned().size();
            if (present_->draws().ran_out() && (until.unit == run_unit::tokens || steps < wanted))
                fail<config_error>("blend_run: the sources reach their max_passes after ", step_ + steps,
                                   " steps, before until, which is ", until.value,
                                   "; raise max_passes, or leave until unset");
            if (steps > wanted || next.spare_steps == 0 || present_->draws().ran_out()) return;
        }
        fail<config_error>("blend_run: the samples do not fill ", wanted, " steps; check min_length and max_length");
    }

    std::uint64_t step_;
    run_history history_;
    std::vector<source_data> data_;
    std::shared_ptr<run_record const> record_;
    std::shared_ptr<stage_plan const> present_;
    plan rest_;
    window_cache<stage_plan> earlier_;
};

} // namespace dataparallel::detail
