#pragma once

#include <dataparallel/plan/checkpoint_text.hpp>
#include <dataparallel/plan/deal.hpp>
#include <dataparallel/plan/divide.hpp>
#include <dataparallel/plan/stats.hpp>

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

namespace dataparallel::testing {

/// A check found that a law does not hold. The message names the law and the place.
struct [[gnu::visibility("default")]] law_violation : error {
    using error::error;
};

/// What `check_laws` holds a plan to.
struct check_laws_options {
    /// The true lengths. They are needed to check pieces, lost tokens and `max_tokens`.
    std::optional<column> lengths{};
    /// The budget of a batch, under the plan's layout and `multiple_of`.
    count max_tokens = no_limit;
    /// The most samples in a batch.
    count max_samples = no_limit;
    /// The numbers of ranks to deal to. Only 1 is tried where `batches_per_step` is not set.
    std::vector<count> rank_counts{1, 2, 3, 8};
    /// If set, the plan is also divided among each of those, with these options but for `rank` and `ranks`.
    std::optional<divide_options> divide{};
};

} // namespace dataparallel::testing

namespace dataparallel::detail {

template <class... Parts>
void require_law(bool holds, Parts const&... parts) {
    if (!holds) fail<testing::law_violation>(parts...);
}

/// Without lengths, a sample stands as a piece of length 0.
inline std::vector<piece> contents_of(batch_view const& batch) {
    std::vector<piece> pieces;
    pieces.reserve(batch.size());
    for (std::uint64_t k = 0; k < batch.size(); ++k)
        pieces.push_back(batch.has_lengths() ? batch.pieces()[k] : piece{.sample = batch[k]});
    return pieces;
}

inline std::uint64_t digest_of_step(step_view const& step) {
    digest all;
    all.add(step.number()).add(step.size());
    for (batch_view const batch : step) {
        all.add(batch.size()).add(batch.is_filler() ? 1U : 0U);
        for (piece const& part : contents_of(batch)) all.add(part.sample).add(part.offset).add(part.length);
    }
    return all.value();
}

/// No token may be delivered more often than the order holds its sample.
inline void check_no_repeats(index sample, std::vector<piece> const& pieces, std::uint64_t times) {
    std::map<std::uint64_t, std::int64_t> changes;
    for (piece const& part : pieces) {
        ++changes[part.offset];
        --changes[part.offset + std::max<std::uint64_t>(1, part.length)];
    }
    std::int64_t copies = 0;
    for (auto const& [offset, change] : changes)
        require_law(static_cast<std::uint64_t>(copies += change) <= times, "exactly once: sample ", sample,
                    " is delivered ", copies, " times but the order holds it ", times, " times");
}

inline void check_exactly_once(plan const& whole, order const& samples, std::optional<column> const& lengths) {
    std::map<index, std::uint64_t> times;
    uint128 tokens = 0;
    for (index const sample : samples) {
        ++times[sample];
        if (lengths) tokens += lengths->at(sample, "lengths");
    }
    std::map<index, std::vector<piece>> delivered;
    for (step_view const step : whole)
        for (batch_view const batch : step)
            for (piece const& part : contents_of(batch)) delivered[part.sample].push_back(part);
    for (auto const& [sample, pieces] : delivered) {
        check_no_repeats(sample, pieces, times[sample]);
        for (piece const& part : pieces)
            require_law(!lengths || part.offset + part.length <= lengths->at(sample, "lengths"),
                        "exactly once: a piece of sample ", sample, " runs past its end");
    }
    plan_stats const all = stats(whole, {.cost = cost::linear});
    std::uint64_t const counted = all.samples + all.dropped_samples + all.skipped_samples;
    require_law(all.split_samples == 0 ? counted == samples.size() : counted >= samples.size() + all.split_samples,
                "exactly once: the order has ", samples.size(), " positions but ", counted,
                " are delivered, dropped or skipped");
    if (lengths && whole.state().context.has_lengths)
        require_law(uint128{all.tokens} + all.dropped_tokens + all.skipped_tokens + all.truncated_tokens == tokens,
                    "exactly once: the tokens that are delivered or counted as lost are not those of the order");
}

inline void check_budgets(plan const& whole, testing::check_laws_options const& options) {
    for (step_view const step : whole) {
        for (batch_view const batch : step) {
            require_law(!batch.empty() && batch.size() <= options.max_samples, "hard budgets: a batch of step ",
                        step.number(), " has ", batch.size(), " samples");
            if (options.max_tokens.value() == no_limit.value()) continue;
            uint128 sum = 0;
            uint128 longest = 0;
            for (piece const& part : contents_of(batch)) {
                std::uint64_t const length =
                    !batch.has_lengths() && options.lengths ? options.lengths->at(part.sample, "lengths") : part.length;
                sum += round_up(length, batch.multiple_of());
                longest = std::max<uint128>(longest, round_up(length, batch.multiple_of()));
            }
            uint128 const tokens = batch.layout() == batch_layout::packed ? sum : longest * batch.size();
            require_law(tokens <= options.max_tokens.value(), "hard budgets: a batch of step ", step.number(),
                        " takes ", static_cast<std::uint64_t>(tokens), " tokens, over ", options.max_tokens);
        }
    }
}

/// Lockstep, and that the ranks together hold each step's batches, whatever their number.
inline void check_dealing(plan const& whole, std::uint64_t ranks) {
    dealt_view const first = whole | deal({.rank = 0, .ranks = ranks});
    for (std::uint64_t rank = 0; rank < ranks; ++rank) {
        dealt_view const mine = whole | deal({.rank = rank, .ranks = ranks});
        require_law(mine.size() == whole.size(), "lockstep: rank ", rank, " of ", ranks, " has ", mine.size(),
                    " steps");
        for (std::uint64_t k = 0; k < whole.size(); ++k) {
            step_view const step = whole[k];
            require_law(mine[k].size() == first[k].size() && mine[k].size() * ranks >= step.size(), "lockstep: rank ",
                        rank, " of ", ranks, " has ", mine[k].size(), " batches in step ", step.number());
            for (std::uint64_t own = 0, slot = rank; own < mine[k].size(); ++own, slot += ranks)
                require_law(mine[k][own].is_filler() == (slot >= step.size()) &&
                                contents_of(mine[k][own]) == contents_of(step[slot % step.size()]),
                            "elastic: slot ", slot, " of step ", step.number(), " differs on ", ranks, " ranks");
        }
    }
}

inline void check_divided_budgets(batch_view const& batch, divide_options const& options, std::uint64_t step) {
    std::uint64_t const cp = batch.cp_shard().ranks;
    require_law(!batch.empty() && batch.size() <= options.max_samples, "hard budgets: a divided batch of step ", step,
                " has ", batch.size(), " samples");
    require_law(batch.multiple_of() % (cp * options.multiple_of) == 0 &&
                    (cp == 1 || batch.multiple_of() % (2 * cp) == 0),
                "hard budgets: a divided batch of step ", step, " is aligned to ", batch.multiple_of());
    require_law(batch.layout() == options.layout && batch.padded_tokens() <= uint128{cp} * options.max_tokens.value(),
                "hard budgets: a divided batch of step ", step, " takes ", batch.padded_tokens(), " tokens on ", cp,
                " ranks");
    for (sample_budget const& budget : options.budgets) {
        uint128 taken = 0;
        for (index const sample : batch) taken += budget.amounts[sample];
        require_law(taken <= budget.limit.value(), "hard budgets: a divided batch of step ", step,
                    " is over the limit of ", budget.limit);
    }
}

/// A draw of a piece: its position, sample, offset and length.
using drawn_piece = std::tuple<index, index, std::uint64_t, std::uint64_t>;

inline void append_draws(batch_view const& batch, std::vector<drawn_piece>& draws) {
    std::uint64_t k = 0;
    for (piece const part : batch.pieces())
        draws.emplace_back(batch.position(k++), part.sample, part.offset, part.length);
}

/// Lockstep, the budgets, aligned groups, and that the ranks, each by itself, together hold each step's samples.
inline void check_division(plan const& whole, divide_options options, std::uint64_t ranks) {
    std::vector<dealt_view> views;
    options.ranks = ranks;
    for (std::uint64_t rank = 0; rank < ranks; ++rank) {
        options.rank = rank;
        views.push_back(whole | divide(options));
    }
    for (std::uint64_t k = 0; k < whole.size(); ++k) {
        std::uint64_t const number = whole[k].number();
        std::vector<drawn_piece> planned;
        std::vector<drawn_piece> delivered;
        for (batch_view const batch : whole[k]) append_draws(batch, planned);
        for (std::uint64_t rank = 0; rank < ranks; ++rank) {
            step_view const mine = views[rank][k];
            require_law(mine.number() == number && mine.size() == views[0][k].size(), "lockstep: rank ", rank, " of ",
                        ranks, " has ", mine.size(), " batches in step ", number);
            for (std::uint64_t slot = 0; slot < mine.size(); ++slot) {
                batch_view const batch = mine[slot];
                check_divided_budgets(batch, options, number);
                std::uint64_t const cp = batch.cp_shard().ranks;
                std::uint64_t const first = rank - rank % cp;
                bool in_step = std::has_single_bit(cp) && cp <= options.max_cp && first + cp <= ranks &&
                               batch.cp_shard().rank == rank % cp;
                for (std::uint64_t peer = first; in_step && peer < first + cp; ++peer) {
                    step_view const theirs = views[peer][k];
                    in_step = slot < theirs.size() && theirs[slot].cp_shard().ranks == cp &&
                              contents_of(theirs[slot]) == contents_of(batch);
                }
                require_law(in_step, "lockstep: slot ", slot, " of step ", number, " on rank ", rank, " of ", ranks,
                            " is not shared by an aligned group of ", cp);
                if (rank == first && !batch.is_filler()) append_draws(batch, delivered);
            }
        }
        std::ranges::sort(planned);
        std::ranges::sort(delivered);
        require_law(delivered == planned, "elastic: step ", number, " holds other samples on ", ranks, " ranks");
    }
}

} // namespace dataparallel::detail

namespace dataparallel::testing {

/// A digest of every value. Record it in a test, to notice when a compiler, a platform or a change gives another order.
inline std::uint64_t fingerprint(order const& samples) {
    detail::digest all;
    detail::for_each_block(samples.source(), [&all](std::span<index> block) {
        for (index const sample : block) all.add(sample);
    });
    return all.value();
}

/// The same for every piece of every step.
inline std::uint64_t fingerprint(plan const& steps) {
    detail::digest all;
    for (step_view const step : steps) all.add(detail::digest_of_step(step));
    return all.value();
}

/// The same for one rank's steps, with the CP size of each batch.
inline std::uint64_t fingerprint(dealt_view const& mine) {
    detail::digest all;
    for (step_view const step : mine) {
        all.add(detail::digest_of_step(step));
        for (batch_view const batch : step) all.add(batch.cp_shard().ranks);
    }
    return all.value();
}

/// Throws `law_violation` unless the order holds each of 0 to size - 1 once, read singly or in bulk.
inline void check_permutation(order const& samples) {
    std::vector<bool> seen(samples.size());
    index position = 0;
    detail::for_each_block(samples.source(), [&](std::span<index> block) {
        for (index const sample : block) {
            detail::require_law(sample < seen.size() && !seen[sample], "permutation: position ", position, " holds ",
                                sample, ", which is out of range or came before");
            detail::require_law(samples[position] == sample, "permutation: position ", position,
                                " changes between reads");
            seen[sample] = true;
            ++position;
        }
    });
}

/// Throws `law_violation` unless a plan that was made from `samples`, and is not resumed, delivers each exactly once or
/// counts it as lost, keeps its budgets, and gives any number of ranks the same steps in lockstep: the same batches
/// under `deal`, and the same samples under `divide`.
inline void check_laws(plan const& whole, order const& samples, check_laws_options const& options = {}) {
    if (options.max_tokens.value() != no_limit.value() && !options.lengths && !whole.state().context.has_lengths)
        detail::fail<config_error>("check_laws: max_tokens is set but there are no lengths; pass them in the options");
    detail::check_exactly_once(whole, samples, options.lengths);
    detail::check_budgets(whole, options);
    for (count const ranks : options.rank_counts) {
        if (ranks == 1 || whole.state().width_is_set) detail::check_dealing(whole, ranks);
        if (options.divide) detail::check_division(whole, *options.divide, ranks);
    }
}

/// Cuts a run at every step, as a restarted job would: a checkpoint as text, then a new call of `make_plan()`.
/// Throws `law_violation` unless each resumes with the steps of the uninterrupted run. Its time is quadratic.
template <class MakePlan>
void check_resume(MakePlan const& make_plan) {
    plan const whole = make_plan();
    std::vector<std::uint64_t> expected;
    for (step_view const step : whole) expected.push_back(detail::digest_of_step(step));
    for (std::uint64_t done = 0; done <= whole.size(); ++done) {
        std::uint64_t const step = done == 0 ? whole.start() : whole[done - 1].number() + 1;
        plan rest = make_plan();
        try {
            rest = rest | resume(parse_checkpoint(to_string(make_checkpoint(whole, {.step = step}))));
        } catch (checkpoint_error const& refusal) {
            detail::fail<law_violation>("elastic: the plan is not the same each time it is made: ", refusal.what());
        }
        detail::require_law(std::ranges::equal(rest, std::span(expected).subspan(done), {}, detail::digest_of_step),
                            "elastic: after a resume at step ", step, " the steps differ from an uninterrupted run's");
    }
}

} // namespace dataparallel::testing
