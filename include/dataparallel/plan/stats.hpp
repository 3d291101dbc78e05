#pragma once

#include <dataparallel/plan/cost.hpp>
#include <dataparallel/plan/deal.hpp>
#include <dataparallel/plan/plan.hpp>
#include <dataparallel/plan/quality.hpp>

#include <algorithm>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace dataparallel {

/// Each piece of a split sample counts as a sample. Without lengths, all that concerns tokens is 0.
struct plan_stats {
    // What the plan's steps deliver; after a resume, the steps that are left.
    std::uint64_t steps = 0;
    std::uint64_t batches = 0;
    std::uint64_t samples = 0;
    std::uint64_t tokens = 0;
    std::uint64_t padded_tokens = 0;
    std::uint64_t targets = 0;
    std::uint64_t samples_without_targets = 0;
    /// Real tokens over the batches' budgets; 0 if there is no budget in tokens.
    double fill = 0;
    /// The share of padded tokens that are not real.
    double padding = 0;

    // For the given number of ranks.
    std::uint64_t filler_batches = 0;
    /// The share of the ranks' time that goes to filler or to waiting for the slowest, under the given cost.
    double idle = 0;

    // What the epoch does not deliver whole.
    std::uint64_t dropped_samples = 0; ///< In a dropped tail.
    std::uint64_t dropped_tokens = 0;
    std::uint64_t skipped_samples = 0; ///< Oversize, outside the accepted lengths, or in a skipped step.
    std::uint64_t skipped_tokens = 0;
    std::uint64_t skipped_steps = 0;
    std::uint64_t truncated_samples = 0;
    std::uint64_t truncated_tokens = 0; ///< Those cut off.
    std::uint64_t split_samples = 0;

    /// Set if the options ask for it.
    std::optional<plan_quality> quality{};

    friend void serialize(auto& archive, std::same_as<plan_stats> auto& all) {
        archive(all.steps, all.batches, all.samples, all.tokens, all.padded_tokens, all.targets,
                all.samples_without_targets, all.fill, all.padding, all.filler_batches, all.idle, all.dropped_samples,
                all.dropped_tokens, all.skipped_samples, all.skipped_tokens, all.skipped_steps, all.truncated_samples,
                all.truncated_tokens, all.split_samples, all.quality);
    }
};

/// How `stats` judges the ranks' time.
struct stats_options {
    /// The ranks that the plan would be dealt to.
    count ranks = 1;
    /// What a batch costs, for `plan_stats::idle`.
    batch_cost cost = dataparallel::cost::quadratic;
    /// Set it, if only to `quality_options{}`, for `plan_stats::quality`. That reads every sample.
    std::optional<quality_options> quality{};
};

namespace detail {

inline double share_of(uint128 part, uint128 whole) {
    return whole == 0 ? 0.0 : static_cast<double>(part) / static_cast<double>(whole);
}

inline void add_tokens(std::uint64_t& total, std::uint64_t more) {
    total = checked_add(total, more, "the plan's tokens");
}

inline void count_losses(plan_state const& state, plan_stats& all) {
    losses const lost = state.list->lost();
    all.skipped_samples = lost.skipped_samples;
    all.skipped_tokens = lost.skipped_tokens;
    all.truncated_samples = lost.truncated_samples;
    all.truncated_tokens = lost.truncated_tokens;
    all.split_samples = lost.split_samples;
    auto const add = [&state](std::uint64_t first, std::uint64_t end, std::uint64_t& samples, std::uint64_t& tokens) {
        samples += state.list->samples(first, end - first);
        if (state.context.has_lengths)
            for (; first < end; ++first) add_tokens(tokens, state.batch(first).tokens());
    };
    add(state.batches, state.list->size(), all.dropped_samples, all.dropped_tokens);
    for (auto const [first, end] : state.skipped) {
        all.skipped_steps += end - first;
        add(state.extent(first).first_batch, state.extent(end).first_batch, all.skipped_samples, all.skipped_tokens);
    }
}

inline void count_tokens(batch_view const& batch, plan_stats& all) {
    add_tokens(all.tokens, batch.tokens());
    add_tokens(all.padded_tokens, batch.padded_tokens());
    for (std::uint64_t k = 0; k < batch.size(); ++k) {
        std::uint64_t const targets = batch.targets_of(k);
        all.targets += targets;
        if (targets == 0) ++all.samples_without_targets;
    }
}

/// How many steps from `step` on are known to have the same counts and costs, so that one stands for all.
inline std::uint64_t like_steps(plan_state const& state, std::uint64_t step, batch_cost const& cost) {
    auto const* const function = cost.target<count (*)(batch_view const&)>();
    bool const counts_samples = function != nullptr && (*function == cost::linear || *function == cost::quadratic);
    if (!state.context.runs_of || state.context.has_lengths || state.balanced || !counts_samples) return 1;
    std::uint64_t end = state.steps - 1;
    for (stage const& next : state.stages)
        if (next.first_step > step) end = std::min(end, next.first_step);
    for (step_range const& gap : state.skipped)
        if (gap.first > step) end = std::min(end, gap.first);
    return std::max<std::uint64_t>(1, end - step);
}

/// Sums over steps, for `fill` and `idle`.
struct rank_time {
    uint128 work = 0;    ///< Of all ranks, without filler.
    uint128 slowest = 0; ///< Of each step's slowest rank.
    uint128 budget = 0;
};

inline rank_time count_dealt(dealt_view const& mine, batch_cost const& cost, plan_stats& all) {
    plan const& input = mine.whole();
    std::uint64_t const ranks = mine.rule().ranks;
    rank_time time;
    std::vector<std::uint64_t> costs;
    for (std::uint64_t k = 0, times = 1; k < input.size(); k += times) {
        step_view const step = input[k];
        times = like_steps(input.state(), step.number(), cost);
        costs.clear();
        for (std::uint64_t slot = 0; slot < step.size(); ++slot) {
            batch_view const batch = step[slot];
            costs.push_back(cost(batch));
            time.work += uint128{costs.back()} * times;
            all.samples += batch.size() * times;
            if (batch.has_lengths()) count_tokens(batch, all);
        }
        std::uint64_t const slots = mine[k].size();
        uint128 slowest = 0;
        for (std::uint64_t rank = 0; rank < std::min<std::uint64_t>(ranks, costs.size()); ++rank) { // The rest repeat.
            uint128 busy = 0;
            dealing const rule = mine.rule().for_rank(rank);
            for (std::uint64_t slot = 0; slot < slots; ++slot) busy += costs[rule.pick(slot, costs.size()).number];
            slowest = std::max(slowest, busy);
        }
        time.slowest += slowest * times;
        all.batches += step.size() * times;
        all.filler_batches += (slots * ranks - step.size()) * times;
    }
    time.budget = uint128{all.batches} * input.state().max_tokens;
    return time;
}

inline rank_time count_divided(dealt_view const& mine, plan_stats& all) {
    rank_time time;
    for (step_view const step : mine.whole()) {
        auto const divided = mine.divider()->step(step.number());
        all.batches += divided->job_batches.size();
        all.samples += step.samples();
        for (std::uint64_t k = 0; k < divided->job_batches.size(); ++k) count_tokens(divided->job_batch(k), all);
        std::uint64_t slowest = 0;
        for (std::uint64_t rank = 0; rank < mine.rule().ranks; ++rank) {
            std::uint64_t busy = 0;
            for (divided_batch const& batch : divided->parts.of_rank(rank)) {
                busy += static_cast<std::uint64_t>(batch.cost);
                all.filler_batches += batch.is_filler ? 1 : 0;
                time.work += batch.is_filler ? 0 : static_cast<std::uint64_t>(batch.cost);
                time.budget += batch.is_filler ? 0 : mine.divider()->max_tokens();
            }
            slowest = std::max(slowest, busy);
        }
        time.slowest += slowest;
    }
    return time;
}

} // namespace detail

/// The whole job's figures, from any rank's view. The ranks are the view's, and so is the cost under `divide`.
inline plan_stats stats(dealt_view const& mine, stats_options const& options = {}) {
    detail::require_cost(options.cost, "stats");
    std::uint64_t const ranks = mine.rule().ranks;
    if (options.ranks != 1 && options.ranks != ranks)
        detail::fail<config_error>("stats: ranks is ", options.ranks, " but the view is for ", ranks, "; leave it out");
    plan_stats all{.steps = mine.size()};
    detail::rank_time const time =
        mine.divider() != nullptr ? detail::count_divided(mine, all) : detail::count_dealt(mine, options.cost, all);
    all.fill = detail::share_of(all.tokens, time.budget);
    all.padding = detail::share_of(all.padded_tokens - all.tokens, all.padded_tokens);
    all.idle = detail::share_of(time.slowest * ranks - time.work, time.slowest * ranks);
    detail::count_losses(mine.whole().state(), all);
    if (options.quality) all.quality = detail::quality_counter(mine, *options.quality).result();
    return all;
}

/// Those of the plan as `deal` hands it out. It reads the plan once, or not at all if it is a `batch` without lengths.
inline plan_stats stats(plan const& input, stats_options const& options = {}) {
    return stats(input | deal({.rank = 0, .ranks = options.ranks}), options);
}

/// One line for a log, without the counts that are 0.
inline std::string to_string(plan_stats const& all) {
    auto const percent = [](double share) {
        auto const hundredths = static_cast<std::uint64_t>(share * 20'000 + 1) / 2;
        return detail::message(hundredths / 100, '.', hundredths / 10 % 10, hundredths % 10, '%');
    };
    std::string text = detail::message(all.steps, " steps, ", all.batches, " batches, ", all.samples, " samples");
    auto const add = [&text](bool shown, auto const&... parts) {
        text += shown ? detail::message(", ", parts...) : "";
    };
    add(all.tokens != 0, all.tokens, " tokens, ", all.targets, " targets");
    add(all.fill > 0, "fill ", percent(all.fill));
    add(all.tokens != 0, "padding ", percent(all.padding));
    add(all.idle > 0, "idle ", percent(all.idle));
    add(all.filler_batches != 0, all.filler_batches, " filler batches");
    add(all.dropped_samples != 0, all.dropped_samples, " samples dropped");
    add(all.skipped_steps != 0, all.skipped_steps, " steps skipped");
    add(all.skipped_samples != 0, all.skipped_samples, " samples skipped");
    add(all.truncated_samples != 0, all.truncated_samples, " samples truncated");
    add(all.split_samples != 0, all.split_samples, " samples split");
    std::uint64_t const lost = all.dropped_tokens + all.skipped_tokens + all.truncated_tokens;
    add(lost != 0, lost, " tokens lost");
    add(all.samples_without_targets != 0, all.samples_without_targets, " samples without targets");
    if (!all.quality) return text;
    plan_quality const& quality = *all.quality;
    add(true, quality.fewest_samples, " to ", quality.most_samples, " samples a step");
    add(quality.samples_spread > 0, "spread ", percent(quality.samples_spread));
    add(all.tokens != 0, percent(quality.loss_by_length.back()), " of the loss on the longest tenth");
    add(quality.copies_in_batch > 0, percent(quality.copies_in_batch), " of samples beside a copy");
    add(quality.returning_batches.has_value(), percent(quality.returning_batches.value_or(0)), " of batches return");
    for (std::size_t source = 0; source < quality.source_samples.size(); ++source)
        add(true, "source ", source, ' ', percent(quality.source_samples[source]));
    return text;
}

/// Prints `to_string(all)`.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, plan_stats const& all) {
    return out << to_string(all);
}

} // namespace dataparallel
