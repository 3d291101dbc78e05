#pragma once

#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/plan/detail/lane_cutter.hpp>
#include <dataparallel/plan/detail/lane_turns.hpp>
#include <dataparallel/plan/detail/plan_state.hpp>
#include <dataparallel/plan/detail/windowed_batches.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Runs `planner` on one buffer of a layout, shuffled if the layout says so.
inline window_maker buffer_planner(lane_layout const& layout, window_planner planner) {
    return [layout, planner = std::move(planner)](interval window) {
        std::vector<index> samples(window.size());
        layout.samples.source().fill(window.first, samples);
        if (!layout.key) return planner(order(std::move(samples)));
        std::vector<index> shuffled(samples.size());
        permutation(samples.size(), digest_of(*layout.key, window.first)).fill(0, shuffled);
        for (index& entry : shuffled) entry = samples[entry];
        return planner(order(std::move(shuffled)));
    };
}

/// The one pass over the data behind `laned_batches`. After the windows' table it lists, for each phase, its batches,
/// each lane's first batch among the windows', and its odd turns after their number.
/// With `fills_last_round`, batches are halved so that all lanes end together and no rank gets another's as filler.
inline std::vector<std::uint64_t> count_lanes(lane_layout const& layout, window_maker const& make,
                                              window_trimmer const& trim, bool fills_last_round) {
    window_table windows;
    std::vector<std::vector<interval>> phases; // Each lane's batches.
    std::uint64_t batches = 0;
    for (index place = 0; place < layout.samples.size();) {
        interval const phase = phase_at(layout.samples, place);
        lane_cutter cutter(layout, phase, make, trim);
        // The last phase ends in another way.
        std::uint64_t const so_far =
            digest_of(layout.prefix(phase.end).digest, phase.end == layout.samples.size() ? 1U : 0U);
        std::vector<interval>& lanes = phases.emplace_back();
        for (interval const stretch : cutter.stretches()) {
            std::uint64_t const first = batches;
            cutter.for_each_window(stretch, [&](interval window, window_count const& counted) {
                windows.add(window.end, counted, so_far);
                batches += counted.batches;
            });
            lanes.push_back({first, batches});
            place = stretch.end;
        }
        std::ranges::sort(lanes, [](interval left, interval right) {
            return left.size() != right.size() ? left.size() > right.size() : left.first < right.first;
        });
    }

    std::vector<std::uint64_t> table = std::move(windows).finish();
    std::span<std::uint64_t const> unread = table;
    windowed_batches const planned(unread, make);
    auto const size_of = [&planned](std::uint64_t batch) { return planned.locate(batch).size; };
    for (std::vector<interval> const& lanes : phases) {
        std::uint64_t turns = 0;
        for (interval const lane : lanes) turns += lane.size();
        std::uint64_t const lacking =
            fills_last_round && &lanes == &phases.back() ? round_up(batches, layout.lanes) - batches : 0;
        auto filled = fit_lanes(lanes, turns + lacking, size_of);
        table.push_back(filled ? turns + lacking : turns);
        if (!filled) filled = fit_lanes(lanes, turns, size_of);
        std::vector<odd_turn> const odd = std::move(filled).value_or(std::vector<odd_turn>());
        for (interval const lane : lanes) table.push_back(lane.first);
        table.push_back(odd.size());
        for (odd_turn const& entry : odd)
            table.insert(table.end(), {entry.turn, entry.batch, static_cast<std::uint64_t>(entry.part)});
    }
    return table;
}

/// The batches of lanes that take turns. Within a phase, batch n and batch n + lanes are of one lane.
class laned_batches final : public batch_list {
public:
    /// `table` is from `count_lanes`.
    laned_batches(std::span<std::uint64_t const> table, std::uint64_t lanes, std::uint64_t step_width,
                  window_maker make)
        : windows_(table, std::move(make)), lanes_(lanes) {
        windows_.keep_windows_of(step_width / lanes, lanes);
        while (!table.empty()) {
            std::uint64_t const first = phase_starts_.back();
            phase_starts_.push_back(first + table[0]);
            for (std::uint64_t const start : table.subspan(1, lanes)) lane_starts_.push_back(start);
            std::uint64_t odd = table[lanes + 1];
            for (table = table.subspan(lanes + 2); odd != 0; --odd, table = table.subspan(3))
                odd_.push_back({first + table[0], table[1], static_cast<batch_part>(table[2])});
        }
    }

    std::vector<change_place> changes() const {
        std::vector<change_place> places;
        for (std::size_t phase = 1; phase + 1 < phase_starts_.size(); ++phase) places.push_back({phase_starts_[phase]});
        return places;
    }

    std::uint64_t size() const override { return phase_starts_.back(); }
    input_digests digests() const override { return windows_.digests(); }
    losses lost() const override { return windows_.lost(); }

    input_digests digests_before(std::uint64_t batches) const override {
        std::uint64_t const phase_end = phase_starts_[segment_of(phase_starts_, batches - 1) + 1];
        return windows_.digests_before(std::min(phase_end, windows_.size()));
    }

    batch_location locate(std::uint64_t number) const override {
        if (auto const odd = std::ranges::lower_bound(odd_, number, {}, &odd_turn::turn);
            odd != odd_.end() && odd->turn == number)
            return part_of(windows_.locate(odd->batch), odd->part);
        std::size_t const phase = segment_of(phase_starts_, number);
        std::uint64_t const turn = number - phase_starts_[phase];
        return windows_.locate(lane_starts_[phase * lanes_ + turn % lanes_] + turn / lanes_);
    }

private:
    windowed_batches windows_;
    std::uint64_t lanes_;
    std::vector<std::uint64_t> phase_starts_{0};
    /// By phase and then lane.
    std::vector<std::uint64_t> lane_starts_;
    std::vector<odd_turn> odd_;
};

} // namespace dataparallel::detail
