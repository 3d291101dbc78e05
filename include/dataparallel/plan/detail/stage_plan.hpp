#pragma once

// One stage of a run as a blend and a plan.

#include <dataparallel/plan/detail/done_steps.hpp>
#include <dataparallel/plan/detail/source_draws.hpp>
#include <dataparallel/plan/run_recipe.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// A planner's first batches. The history stands for them, so no digest has to read the run's draws.
class stage_batches final : public batch_list {
public:
    stage_batches(std::shared_ptr<batch_list const> planned, std::uint64_t batches, input_digests known)
        : planned_(std::move(planned)), size_(batches), digests_(known) {}

    std::uint64_t size() const override { return size_; }
    batch_location locate(std::uint64_t number) const override { return planned_->locate(number); }
    input_digests digests() const override { return digests_; }
    losses lost() const override { return planned_->lost(); }
    std::uint64_t samples(std::uint64_t first, std::uint64_t batches) const override {
        return planned_->samples(first, batches);
    }

private:
    std::shared_ptr<batch_list const> planned_;
    std::uint64_t size_;
    input_digests digests_;
};

inline pack_options packing_of(stage_batching const& batching) {
    return {batching.size,
            batching.max_samples,
            batching.multiple_of,
            batching.width_is_set != 0 ? std::optional<count>(batching.width) : std::nullopt,
            static_cast<tail>(batching.tail),
            static_cast<oversize>(batching.oversize),
            batching.min_length,
            batching.max_length,
            batching.window};
}

class stage_plan {
public:
    /// `data` is listed as the history's sources are. `identity` stands for the history.
    stage_plan(stage_draws given, std::vector<source_data> const& data, std::uint64_t identity)
        : draws_(std::make_shared<stage_draws const>(std::move(given))),
          identity_(identity),
          blend_(make_blend(data)),
          lengths_(make_lengths()),
          planned_(make_plan()) {}

    stage_draws const& draws() const { return *draws_; }
    source_draws const& source(std::size_t k) const { return *sources_[k]; }
    std::vector<token_rows> const& rows() const { return rows_; }
    blend_view const& blend() const { return blend_; }

    /// The source and the draw that an index of the blend stands for.
    source_draw draw_of(index sample) const {
        std::size_t const k = segment_of(order_->first_index(), sample);
        return {k, sample - order_->first_index()[k]};
    }

    /// Its steps are numbered from 0, and may go on past the recipe's end.
    plan const& planned() const { return planned_; }

    /// The batches before the recipe's end.
    std::uint64_t batches() const {
        run_time const end = draws_->recipe().until;
        plan_state const& state = planned_.state();
        std::uint64_t const steps = end.value - std::min(end.value, draws_->stage().first_step);
        return end.unit == run_unit::steps && steps < state.steps ? state.extent(steps).first_batch
                                                                  : state.list->size();
    }

    /// With the numbers that its steps have in the run. Those before it are empty.
    plan_state numbered(std::shared_ptr<run_record const> record) const {
        plan_state state = planned_.state();
        state.last_batch_is_short = state.last_batch_is_short && batches() == state.list->size();
        state.list =
            std::make_shared<stage_batches>(state.list, batches(), input_digests{draws_->size(), record->digest});
        state.in_1_0 = nullptr;
        state.run = std::move(record);
        if (std::uint64_t const first = draws_->stage().first_step; first != 0) {
            for (stage& part : state.stages) part.first_step += first;
            state.stages.insert(state.stages.begin(), stage{.width = 0});
        }
        return state;
    }

    /// What its first `steps` steps use.
    stage_progress progress(std::uint64_t steps) const {
        plan_state const& state = planned_.state();
        std::uint64_t const batches = state.extent(std::min(steps, state.steps)).first_batch;
        if (state.context.runs_of) return {state.list->samples(0, batches), {}};
        std::vector<bool> is_done(draws_->size());
        for (std::uint64_t number = 0; number < batches; ++number)
            for (index const sample : state.batch(number)) is_done[sample] = true;
        stage_progress done;
        for (std::size_t k = 0; k < sources_.size(); ++k) done.draws.push_back(runs_of_draws(k, is_done));
        return done;
    }

private:
    blend_view make_blend(std::vector<source_data> const& data) {
        std::vector<order> items;
        for (std::uint64_t const listed : draws_->recipe().sources) {
            auto const& drawn =
                sources_.emplace_back(std::make_shared<source_draws const>(draws_, items.size(), data[listed]));
            std::uint64_t const identity = digest_of(identity_, listed);
            if (draws_->recipe().row_length == 0) {
                items.push_back(order_of<drawn_documents>(drawn, identity));
            } else {
                auto const cut = std::make_shared<drawn_rows const>(drawn, identity);
                items.push_back(rows_.emplace_back(order(cut), cut));
            }
        }
        order_ = std::make_shared<blend_order const>(std::move(items), draws_->schedule(), draws_->size(),
                                                     pass_sequence::as_given, 0);
        return {order_, draws_->changes(), draws_->layout()};
    }

    /// None unless every source that is drawn has them.
    std::optional<column> make_lengths() const {
        stage_recipe const& recipe = draws_->recipe();
        if (recipe.row_length != 0)
            return column::computed(blend_.items(),
                                    [tokens = recipe.row_length + recipe.overlap](index) { return tokens; });
        for (auto const& drawn : sources_) {
            if (drawn->size() == 0 || drawn->data().lengths.size() != 0) continue;
            if (recipe.batching.counts_samples()) return std::nullopt;
            fail<config_error>("blend_run: the steps from ", draws_->stage().first_step,
                               " on were cut by the lengths of ", "the source '", drawn->data().name,
                               "'; list it with its lengths and weight 0. Later ",
                               "checkpoints of that start will resume without it");
        }
        return column::computed(blend_.items(), [mixed = blend_, sources = sources_](index sample) {
            auto const [source, document] = mixed.origin(sample);
            return sources[source]->data().lengths.at(document, "a source's lengths");
        });
    }

    plan make_plan() const {
        stage_batching const& batching = draws_->recipe().batching;
        pack_options const shared = packing_of(batching);
        plan made;
        if (batching.planner == run_planner::pack)
            made = blend_ | pack(lengths_.value_or(column()), shared);
        else if (batching.planner == run_planner::steps_by_tokens)
            made = plan_steps(blend_, lengths_.value_or(column()), {.tokens = batching.width, .tail = shared.tail});
        else if (batching.planner == run_planner::steps_by_samples && lengths_)
            made = plan_steps(blend_, *lengths_, {.samples = batching.width, .tail = shared.tail});
        else
            made = plan_fixed(blend_, lengths_, {batching.size, shared.batches_per_step, shared.tail});
        if (batching.ramp_start == 0) return made;
        return made | ramp({batching.ramp_start, batching.ramp_increment, batching.ramp_every,
                            checked_add(batching.ramp_steps_before, draws_->stage().first_step, "ramp: steps_before")});
    }

    /// As in `stage_progress`. A sample that the planner skips counts as done once the one before it is.
    number_list runs_of_draws(std::size_t source, std::vector<bool> const& is_done) const {
        length_rules const rules("pack", packing_of(draws_->recipe().batching));
        auto const is_skipped = [&](index sample) {
            losses lost;
            return !rules.admit(sample, lengths_.value_or(column())[sample], lost);
        };
        index const first = order_->first_index()[source];
        number_list runs{0};
        for (index sample = first; sample < first + sources_[source]->size(); ++sample) {
            bool const follows_done = runs.size() % 2 == 0;
            if ((is_done[sample] || (follows_done && is_skipped(sample))) != follows_done) runs.push_back(0);
            ++runs.back();
        }
        if (runs.size() % 2 == 1) runs.pop_back();
        return runs;
    }

    std::shared_ptr<stage_draws const> draws_;
    std::uint64_t identity_;
    std::vector<std::shared_ptr<source_draws const>> sources_;
    std::vector<token_rows> rows_;
    std::shared_ptr<blend_order const> order_;
    blend_view blend_;
    std::optional<column> lengths_;
    plan planned_;
};

} // namespace dataparallel::detail
