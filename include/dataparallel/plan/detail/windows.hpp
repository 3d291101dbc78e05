#pragma once

#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/order/detail/phases.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/plan/detail/length_rules.hpp>
#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/detail/plan_tables.hpp>
#include <dataparallel/plan/detail/window_cache.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline constexpr std::uint64_t max_windows = std::uint64_t{1} << 26;

/// Makes the batches of all samples of an order.
using window_planner = std::function<std::shared_ptr<batch_list const>(order const&)>;

/// Plans an order in windows, which end at each multiple of `window` and at each change of weights. Each is planned
/// once to count its batches, and again when it is read. If `window` covers the order, all are held instead.
class windowed_batches final : public batch_list {
public:
    windowed_batches(order samples, std::uint64_t window, std::uint64_t step_width, window_planner planner,
                     plan_tables const& tables)
        : samples_(std::move(samples)), planner_(std::move(planner)) {
        std::vector<std::size_t> starts_of_phases;
        for (index first = 0; first < samples_.size(); first = starts_.back()) {
            interval const phase = phase_at(samples_, first);
            if (first == phase.first && first != 0) starts_of_phases.push_back(starts_.size() - 1);
            starts_.push_back(first + std::min(window - first % window, phase.end - first));
        }
        bool const holds_all = window >= samples_.size();
        auto const counts = (holds_all ? plan_tables() : tables).of(samples_).get("window-counts-v1", [&] {
            return count_windows(holds_all);
        });
        take_counts(counts.checked());
        for (std::size_t const number : starts_of_phases) changes_.push_back({first_batch_[number]});
        if (!held_.empty()) {
            samples_ = {};
            planner_ = {};
        }
        // A step is read several times, for its counts and its batches, so all of its windows must stay.
        for (std::size_t start = 1, end = 1; start < first_batch_.size(); ++start) {
            while (end < first_batch_.size() && first_batch_[end] < first_batch_[start] + step_width) ++end;
            cache_.keep_at_least(end - start + 2);
        }
    }

    std::uint64_t size() const override { return first_batch_.back(); }
    input_digests digests() const override { return digests_; }
    losses lost() const override { return lost_; }
    std::vector<change_place> const& changes() const { return changes_; }

    batch_location locate(std::uint64_t number) const override {
        std::uint64_t const window = segment_of(first_batch_, number);
        if (!held_.empty()) return held_[window]->locate(number - first_batch_[window]);
        auto batches = cache_.get(window, [&] {
            auto again = plan_window(window);
            if (combined(again->digests()) != window_digests_[window])
                fail<data_error>("the order or the lengths from position ", starts_[window], " on have changed since ",
                                 "the plan was made; a plan with a window reads them again, so keep them as they are, ",
                                 "and let a function of your own give the same each time");
            return again;
        });
        batch_location where = batches->locate(number - first_batch_[window]);
        where.owner = std::move(batches);
        return where;
    }

    drawn_positions drawn_from(std::uint64_t number) const override {
        if (!held_.empty()) return {};
        std::uint64_t const window = segment_of(first_batch_, number);
        return {&samples_.source(), starts_[window], starts_[window + 1] - starts_[window]};
    }

private:
    static std::uint64_t combined(input_digests const& all) { return digest_of(all.order, all.lengths); }

    /// The batches and the digest of each window, and then the digests and the losses of all.
    std::vector<std::uint64_t> count_windows(bool holds_all) {
        std::vector<std::uint64_t> counts;
        input_digests all;
        losses lost;
        for (std::size_t number = 0; number + 1 < starts_.size(); ++number) {
            auto const batches = plan_window(number);
            counts.insert(counts.end(), {batches->size(), combined(batches->digests())});
            lost += batches->lost();
            all.order = digest_of(all.order, batches->digests().order);
            all.lengths = digest_of(all.lengths, batches->digests().lengths);
            if (holds_all) held_.push_back(batches);
        }
        counts.insert(counts.end(), {all.order, all.lengths, lost.skipped_samples, lost.skipped_tokens,
                                     lost.truncated_samples, lost.truncated_tokens, lost.split_samples});
        return counts;
    }

    void take_counts(std::span<std::uint64_t const> counts) {
        for (; first_batch_.size() < starts_.size(); counts = counts.subspan(2)) {
            first_batch_.push_back(first_batch_.back() + counts[0]);
            window_digests_.push_back(counts[1]);
        }
        digests_ = {samples_.size(), counts[0], counts[1]};
        lost_ = {counts[2], counts[3], counts[4], counts[5], counts[6]};
    }

    std::shared_ptr<batch_list const> plan_window(std::uint64_t number) const {
        return planner_(slice(samples_, starts_[number], starts_[number + 1] - starts_[number]));
    }

    order samples_;
    window_planner planner_;
    std::vector<index> starts_{0};
    std::vector<std::uint64_t> first_batch_{0};
    std::vector<std::uint64_t> window_digests_;
    std::vector<change_place> changes_;
    losses lost_;
    input_digests digests_;
    std::vector<std::shared_ptr<batch_list const>> held_;
    window_cache<batch_list> cache_;
};

/// What a planner is to hold of a column. Only one with several windows reads it after the plan is made.
inline column kept_for(column const& values, order const& samples, std::uint64_t window) {
    return window < samples.size() ? values.kept() : values;
}

inline plan plan_windows(order const& samples, plan_state state, std::uint64_t window, window_planner const& planner,
                         plan_tables const& tables) {
    if (window >= samples.size() && samples.changes().empty()) {
        state.list = planner(samples);
    } else {
        auto const list = std::make_shared<windowed_batches>(samples, window, state.stages.back().width, planner,
                                                             tables.with(state.options_digest));
        state.changes = list->changes();
        state.list = list;
    }
    return plan(std::move(state));
}

/// Completes `state` with the options that the dynamic planners share, and with the batches that `planner` makes.
/// `is_in_1_0` says whether release 1.0 had this planner, and so may have written a checkpoint of it.
template <class Options>
plan plan_by_window(order const& samples, plan_state state, Options const& options, std::string_view who,
                    window_planner const& planner, bool is_in_1_0 = true, plan_tables const& tables = {}) {
    std::uint64_t const window = require_positive(options.window, message(who, ": window"));
    if (std::uint64_t const lanes = samples.source().lanes().lanes; lanes > 1)
        fail<config_error>(who, ": the order has ", lanes, " lanes, which need batches of one size; use one lane");
    if (ceil_div(samples.size(), window) > max_windows)
        fail<config_error>(who, ": window is ", window, ", which cuts ", samples.size(), " samples into more than ",
                           max_windows, " windows; set a larger one");
    state.index_limit = samples.source().index_limit();
    state.options_digest = digest_of(state.options_digest, window);
    state.set_steps(options.batches_per_step, options.tail, who);
    check_piece_limit(std::min(window, samples.size()), who);
    bool const reads_again = window < samples.size();
    if (is_in_1_0 && !samples.changes().empty()) {
        std::function<plan()> make = [before = order(samples.shared_source()), state, window, planner, tables] {
            return plan_windows(before, state, window, planner, tables);
        };
        if (!reads_again) make = [made = make()] { return made; }; // The lengths may be gone by the time of a resume.
        state.in_1_0 = std::make_shared<plan_in_1_0>(std::move(make));
    }
    return plan_windows(reads_again ? samples.kept() : samples, std::move(state), window, planner, tables);
}

} // namespace dataparallel::detail
