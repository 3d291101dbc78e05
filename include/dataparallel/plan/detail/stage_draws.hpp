#pragma once

// Which units of which source each position of a stage holds, and so what its steps use up. It needs no data, which
// lets a history be followed after its sources are gone.

#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/plan/detail/run_history_text.hpp>
#include <dataparallel/plan/detail/stage_schedule.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// For each source of a stage, some of its draws.
using draw_sets = std::vector<std::vector<interval>>;

/// A source's *cuts* are what it has left, cut into rows or documents. A stage draws the first ones.
class stage_draws {
public:
    stage_draws(stage_history stage, run_place start, std::uint64_t most = no_limit)
        : stage_(std::move(stage)), start_(std::move(start)), schedule_(0), cuts_(recipe().sources.size()) {
        stage_scheduler scheduler(stage_, start_, most);
        ran_out_ = scheduler.ran_out();
        schedule_ = std::move(scheduler).take();
        for (auto const& phase : schedule_.phases()) changes_.push_back(phase.start);
        for (std::size_t phase = 1; phase <= changes_.size(); ++phase) {
            number_list const drawn = schedule_.draws_before(phase < changes_.size() ? changes_[phase] : size());
            for (std::size_t k = 0; k < cuts_.size(); ++k) add_cuts(k, {cuts_[k].size(), drawn[k]});
        }
    }

    stage_history const& stage() const { return stage_; }
    stage_recipe const& recipe() const { return stage_.recipe; }
    run_place const& start() const { return start_; }
    source_place const& place(std::size_t source) const { return start_.sources[recipe().sources[source]]; }
    blend_schedule const& schedule() const { return schedule_; }
    std::vector<index> const& changes() const { return changes_; }
    std::uint64_t size() const { return schedule_.size(); }
    bool ran_out() const { return ran_out_; }

    /// The cut that each of a source's draws takes.
    stretch_map const& cuts(std::size_t source) const { return cuts_[source]; }

    /// Of an order of the stage's places. None if it has no buffer.
    std::optional<lane_layout> layout() const {
        if (recipe().buffer == 0) return std::nullopt;
        return lane_layout{order(indices(size()).shared_source(), changes_), recipe().lanes, recipe().buffer,
                           digest_of("blend_run", recipe().seed, stage_.first_step)};
    }

    draw_sets draws_in(stage_progress const& done) const {
        draw_sets draws(cuts_.size());
        for (std::size_t k = 0; k < done.draws.size(); ++k) {
            index next = 0;
            for (std::size_t turn = 0; turn < done.draws[k].size(); ++turn) {
                std::uint64_t const run = done.draws[k][turn];
                history_reader::require(run <= cuts_[k].size() - next, "the samples that are done");
                if (turn % 2 == 1) draws[k].push_back({next, next + run});
                next += run;
            }
        }
        history_reader::require(done.positions <= size(), "the samples that are done");
        if (done.positions == 0) return draws;
        std::vector<interval> places{{0, done.positions}};
        if (auto const lanes = layout())
            places = merged(laned_source(*lanes, recipe().batching.size).places_before(done.positions));
        for (interval const part : places) add_draws(part, draws);
        return draws;
    }

    /// The positions among a source's units that are left, which some of its draws take. They are `merged`.
    std::vector<interval> units_of(std::size_t source, std::vector<interval> const& draws) const {
        std::uint64_t const each = recipe().units_per_draw();
        std::vector<interval> units;
        for (interval const part : draws)
            cuts_[source].for_values(part, [&](interval cut) { units.push_back({cut.first * each, cut.end * each}); });
        return merged(std::move(units));
    }

    /// Where the run stands after some of the stage's draws.
    run_place after(draw_sets const& draws) && {
        carry_lags(draws);
        for (std::size_t k = 0; k < draws.size(); ++k) {
            source_place& place = start_.sources[recipe().sources[k]];
            std::uint64_t const before = place.units_given();
            place.give(units_of(k, draws[k]));
            std::uint64_t const given = place.units_given() - before;
            start_.tokens += recipe().row_length != 0 ? given : place.tokens_in(given);
        }
        return std::move(start_);
    }

private:
    /// Appends the cuts of one phase. Each lane gets a stretch of the phase, so the passes among them are shared out:
    /// then all lanes end a pass together, and nothing comes again before all has come. Late passes are shared out
    /// several at a time, so that the table stays small however far off the run's end is.
    void add_cuts(std::size_t source, interval drawn) {
        constexpr std::uint64_t single_passes = 64;
        std::uint64_t const lanes = recipe().lanes;
        if (lanes == 1 || drawn.size() == 0) return cuts_[source].append(drawn);
        source_place const& from = place(source);
        std::uint64_t const each = recipe().units_per_draw();
        std::uint64_t const first = from.locate(from.left()[drawn.first * each]).pass;
        std::uint64_t const last = from.locate(from.left()[(drawn.end - 1) * each]).pass;
        if (first == last) return cuts_[source].append(drawn);
        std::vector<index> ends;
        for (std::uint64_t pass = first + 1; pass <= last;
             pass += pass - first < single_passes ? 1 : (pass - first) / 4)
            ends.push_back(ceil_div(from.left().size_below(from.start_of_pass(pass)), each));
        ends.push_back(drawn.end);
        // The lanes below `lane` get as many of a round as they would if all cuts of the phase were dealt in turn.
        auto const dealt = [&](std::uint64_t lane, index end) {
            return positions_before({lanes, 1}, lane, end - drawn.first);
        };
        for (std::uint64_t lane = 0; lane < lanes; ++lane) {
            index start = drawn.first;
            for (index const end : ends) {
                cuts_[source].append({start + (dealt(lane, end) - dealt(lane, start)),
                                      start + (dealt(lane + 1, end) - dealt(lane + 1, start))});
                start = end;
            }
        }
    }

    /// What each source's shares of the first `positions` positions come to, in the units of `blend_tree`.
    std::vector<uint128> draws_due(std::uint64_t positions) const {
        std::vector<uint128> due(cuts_.size());
        for (std::size_t phase = 0; phase < changes_.size() && changes_[phase] < positions; ++phase) {
            index const end = std::min(positions, phase + 1 < changes_.size() ? changes_[phase + 1] : size());
            number_list const& weights = schedule_.phases()[phase].weights;
            uint128 const total = total_weight(weights);
            for (std::size_t k = 0; k < due.size(); ++k)
                due[k] += (uint128{weights[k]} << 64) / total * (end - changes_[phase]) >> (64 - blend_tree::lag_bits);
        }
        return due;
    }

    /// Each stage rounds its shares to whole draws. If one is so short that this matters to some source, the next makes
    /// up for it. Otherwise frequent changes would never let a rare source come.
    void carry_lags(draw_sets const& draws) {
        constexpr std::int64_t one_draw = std::int64_t{1} << blend_tree::lag_bits;
        number_list given(draws.size());
        for (std::size_t k = 0; k < draws.size(); ++k)
            for (interval const part : draws[k]) given[k] += part.size();
        auto const positions = static_cast<std::uint64_t>(total_weight(given));
        if (positions == 0) return;
        std::vector<uint128> const due = draws_due(positions);
        bool const is_short =
            std::ranges::any_of(due, [](uint128 own) { return own != 0 && own < uint128{4} * one_draw; });
        for (std::size_t k = 0; k < due.size(); ++k) {
            std::int64_t& lag = start_.lags[recipe().sources[k]];
            auto const added = static_cast<std::int64_t>(due[k] - uint128{given[k]} * one_draw);
            // Past one draw, what is missing lies in an open window or buffer, and comes anyway.
            lag = is_short ? std::clamp(added, -one_draw - lag, one_draw - lag) + lag : 0;
        }
    }

    void add_draws(interval places, draw_sets& draws) const {
        if (places.size() < draws.size()) {
            for (index at = places.first; at < places.end; ++at) {
                auto const [source, ordinal] = schedule_.at(at);
                draws[source].push_back({ordinal, ordinal + 1});
            }
            return;
        }
        number_list const first = schedule_.draws_before(places.first);
        number_list const end = schedule_.draws_before(places.end);
        for (std::size_t k = 0; k < draws.size(); ++k) draws[k].push_back({first[k], end[k]});
    }

    stage_history stage_;
    run_place start_;
    blend_schedule schedule_;
    std::vector<stretch_map> cuts_;
    std::vector<index> changes_;
    bool ran_out_ = false;
};

/// Gives the sources the versions that they have from a stage on.
inline void enter_stage(run_history const& history, std::size_t stage, run_place& place) {
    place.sources.resize(history.sources.size());
    place.lags.resize(history.sources.size());
    for (std::size_t k = 0; k < history.sources.size(); ++k)
        for (source_version const& version : history.sources[k].versions)
            if (version.stage == stage) place.sources[k].change_to(version, history.stages[0].recipe.row_length != 0);
}

/// Follows a history to the start of a stage.
inline run_place place_at_stage(run_history const& history, std::size_t stage) {
    run_place place;
    enter_stage(history, 0, place);
    for (std::size_t k = 0; k < stage; ++k) {
        stage_draws draws(history.stages[k], std::move(place));
        draw_sets const done = draws.draws_in(history.stages[k].done);
        place = std::move(draws).after(done);
        enter_stage(history, k + 1, place);
    }
    return place;
}

} // namespace dataparallel::detail
