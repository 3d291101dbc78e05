#pragma once

#include <dataparallel/order/detail/phases.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/plan/detail/laned_batches.hpp>
#include <dataparallel/plan/detail/length_rules.hpp>
#include <dataparallel/plan/detail/ordered_lengths.hpp>
#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/detail/plan_tables.hpp>
#include <dataparallel/plan/detail/windowed_batches.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// What a planner is to hold of a column. Only one with several windows or lanes reads it after the plan is made.
inline column kept_for(column const& values, order const& samples, std::uint64_t window) {
    return window < samples.size() || samples.source().lanes().lanes > 1 ? values.kept() : values;
}

/// With a window, a planner copies named containers at once, so that it too may outlive them.
template <class Options>
Options keep_if_windowed(Options options, std::span<column> lengths) {
    if (options.window == no_limit) return options;
    for (column& values : lengths) values = values.kept();
    if constexpr (requires { options.groups; })
        if (options.groups) options.groups = options.groups->kept();
    return options;
}

/// Plans an order in windows, which end at each multiple of `window` and at each change of weights. Each is planned
/// once to count its batches, and again when it is read. If `window` covers the order, all are held instead.
inline plan plan_windows(order const& samples, plan_state state, std::uint64_t window, window_planner const& planner,
                         plan_tables const& tables) {
    bool const holds_all = window >= samples.size();
    if (holds_all && samples.changes().empty()) {
        state.list = planner(samples);
        return plan(std::move(state));
    }
    window_maker const make = [ordered = ordered_lengths(samples, holds_all ? plan_tables() : tables),
                               planner](interval part) { return planner(ordered.part(part.first, part.size())); };
    std::vector<std::shared_ptr<batch_list const>> held;
    auto const table =
        (holds_all ? plan_tables() : tables).with(state.options_digest).of(samples).get("window-counts-v3", [&] {
            window_table counts;
            for (index first = 0; first < samples.size();) {
                index const end = first + std::min(window - first % window, phase_at(samples, first).end - first);
                auto const batches = make({std::exchange(first, end), end});
                counts.add(end, window_count(*batches), samples.source().prefix(end).digest);
                if (holds_all) held.push_back(batches);
            }
            return std::move(counts).finish();
        });
    std::span<std::uint64_t const> unread = table.checked();
    auto const list = std::make_shared<windowed_batches>(unread, holds_all ? window_maker() : make, std::move(held));
    list->keep_windows_of(state.stages.back().width);
    for (index const change : samples.changes()) state.changes.push_back({list->batch_at(change)});
    state.list = list;
    return plan(std::move(state));
}

/// As `plan_windows`. If the planner `is_ours`, it notes the plan that release 1.0 made of an order with a schedule.
inline plan plan_one_lane(order const& samples, plan_state state, std::uint64_t window, window_planner const& planner,
                          bool is_ours, plan_tables const& tables) {
    bool const reads_again = window < samples.size();
    if (is_ours && !samples.changes().empty()) {
        std::function<plan()> make = [before = order(samples.shared_source()), state, window, planner, tables] {
            return plan_windows(before, state, window, planner, tables);
        };
        if (!reads_again) make = [made = make()] { return made; }; // The lengths may be gone by the time of a resume.
        state.in_1_0 = std::make_shared<plan_in_1_0>(std::move(make));
    }
    return plan_windows(reads_again ? samples.kept() : samples, std::move(state), window, planner, tables);
}

/// Plans each lane of a layout by itself, a buffer at a time.
inline plan plan_lanes(lane_layout const& layout, plan_state state, window_planner const& planner, bool may_halve,
                       plan_tables const& tables, window_trimmer const& trim) {
    state.options_digest = digest_of(state.options_digest, "lanes", layout.lanes);
    window_maker const make = buffer_planner(layout, planner);
    auto const table =
        tables.with(state.options_digest, layout.buffer, layout.key.value_or(0))
            .of(layout.samples)
            .get("lane-counts-v2", [&] { return count_lanes(layout, make, trim, may_halve && !state.drops_tail); });
    auto const list = std::make_shared<laned_batches>(table.checked(), layout.lanes, state.stages.back().width, make);
    state.changes = list->changes();
    state.list = list;
    return plan(std::move(state));
}

/// Completes `state` with the options that the dynamic planners share, and with the batches that `planner` makes.
/// If it `is_ours`, half of a batch is a batch too, and release 1.0 may have written a checkpoint of its plan.
/// Only lanes use `trim`.
template <class Options>
plan plan_by_window(order const& samples, plan_state state, Options const& options, std::string_view who,
                    window_planner const& planner, bool is_ours = true, plan_tables const& tables = {},
                    window_trimmer const& trim = {}) {
    auto const layout = samples.source().layout();
    std::uint64_t const given = require_positive(options.window, message(who, ": window"));
    std::uint64_t const window = layout && given == no_limit.value() ? layout->buffer : given;
    if (ceil_div(samples.size(), window) > max_windows)
        fail<config_error>(who, layout ? ": a buffer is " : ": window is ", window, ", which cuts ", samples.size(),
                           " samples into more than ", max_windows, " windows; set a larger one");
    state.index_limit = samples.source().index_limit();
    state.options_digest = digest_of(state.options_digest, given);
    state.set_steps(options.batches_per_step, options.tail, who);
    check_piece_limit(std::min(window, samples.size()), who);
    if (std::uint64_t const buffer = samples.source().lanes().buffer;
        buffer != 0 && (layout || window < samples.size()))
        state.buffer = buffer + std::min(window, samples.size());
    if (layout) {
        state.set_lanes(layout, who);
        return plan_lanes({layout->samples, layout->lanes, window, layout->key}, std::move(state), planner, is_ours,
                          tables, trim);
    }
    return plan_one_lane(samples, std::move(state), window, planner, is_ours, tables);
}

} // namespace dataparallel::detail
