#pragma once

#include <dataparallel/plan/detail/best_fit.hpp>
#include <dataparallel/plan/detail/exact_fill.hpp>
#include <dataparallel/plan/detail/pack_layout.hpp>
#include <dataparallel/plan/detail/piece_sorter.hpp>
#include <dataparallel/plan/detail/windows.hpp>
#include <dataparallel/plan/oversize.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {

/// Sequences laid end to end under a token budget, for `pack`.
struct pack_options {
    /// The most that a batch's lengths may sum to. It must be set.
    count max_tokens = 0;
    /// The most samples in a batch.
    count max_samples = no_limit;
    /// Lengths are rounded up to a multiple of this before they are budgeted.
    count multiple_of = 1;
    /// The batches of one step of the whole job. Unset it acts as 1, and dealing to several ranks throws.
    std::optional<count> batches_per_step{};
    /// `drop` leaves out a last step that lacks a batch.
    dataparallel::tail tail = dataparallel::tail::keep;
    /// What becomes of a sample that is over the budget.
    dataparallel::oversize oversize = dataparallel::oversize::error;
    /// Samples with a length outside [min_length, max_length] are skipped and counted.
    count min_length = 0;
    /// The longest sample that is not skipped.
    count max_length = no_limit;
    /// Plan this many consecutive positions at a time. The plan then keeps the order and the lengths.
    /// With lanes it always does, and plans a buffer at a time unless this is set.
    count window = no_limit;
    /// A key for each sample; no batch mixes keys.
    std::optional<column> groups{};
};

namespace detail {

/// The tightest of several packings, the earliest of equals. It stops at one that meets the lower bound.
inline packing pack_tightest(packing_problem const& problem) {
    uint128 tokens = 0;
    std::uint64_t pieces = 0;
    for (length_class const& kind : problem.classes) {
        tokens += uint128{kind.length} * kind.pieces;
        pieces += kind.pieces;
    }
    auto const by_tokens = static_cast<std::uint64_t>((tokens + problem.capacity - 1) / problem.capacity);
    std::uint64_t const fewest = std::max(by_tokens, ceil_div(pieces, problem.max_samples));
    packing best = exact_fill::solve(problem, exact_fill::mode::mixed);
    auto const consider = [&best](packing other) {
        if (other.batches < best.batches) best = std::move(other);
    };
    if (best.batches > fewest) consider(exact_fill::solve(problem, exact_fill::mode::longest_first));
    if (best.batches > fewest) consider(best_fit::solve(problem));
    return best;
}

inline packing pack_groups(std::vector<length_class> const& all_classes, length_rules const& rules) {
    packing all;
    for_each_group(all_classes, [&](std::span<length_class const> classes) {
        packing const part = pack_tightest({classes, rules.max_tokens, rules.max_samples});
        auto const first_kind = static_cast<std::uint32_t>(classes.data() - all_classes.data());
        std::size_t entry = 0;
        for (packing::pattern const& pattern : part.patterns) {
            for (; entry < pattern.end_entry; ++entry)
                all.entries.push_back({first_kind + part.entries[entry].kind, part.entries[entry].pieces});
            all.close_pattern(pattern.batches);
        }
    });
    return all;
}

inline std::shared_ptr<batch_list const> pack_window(order const& samples, column const& lengths,
                                                     length_rules const& rules) {
    sorted_pieces sorted = piece_sorter::sort(samples, lengths, rules);
    pack_layout const layout(pack_groups(sorted.classes, rules), sorted.classes.size());
    piece_shuffler shuffler(std::move(sorted.queue), sorted.key);
    for (std::size_t kind = 0; kind < sorted.classes.size(); ++kind)
        shuffler.move(sorted.classes[kind].pieces, layout.slots_of(kind));
    return std::make_shared<slot_batches>(with_real_lengths(shuffler.finish(), lengths), layout.runs(), sorted.key);
}

/// The fewest last positions of a window without which its tokens need one batch less, and all but fill the others.
inline std::uint64_t positions_past_full_packs(order const& window, column const& lengths, length_rules const& rules) {
    std::vector<std::uint64_t> tokens(window.size());
    fill(window, 0, tokens);
    lengths.gather(tokens, "lengths");
    std::uint64_t const budget = std::min(rules.longest_piece(), max_sample_length);
    std::uint64_t over = 0; // Fewer than 2^32 terms, each below 2^32.
    for (std::uint64_t& length : tokens) {
        bool const is_whole = length >= rules.min_length && length <= rules.longest_whole();
        length = is_whole ? std::min(round_up(length, rules.multiple_of), budget) : 0;
        over += length;
    }
    std::uint64_t positions = 0;
    for (over %= budget; over != 0; ++positions) over -= std::min(over, tokens[tokens.size() - 1 - positions]);
    return positions;
}

} // namespace detail

/// `order | pack(lengths, ...)`: batches whose lengths sum to at most a budget, in a shuffled sequence.
/// It never makes more batches than best-fit decreasing would.
inline auto pack(column lengths, pack_options const& given) {
    auto const options = detail::keep_if_windowed(given, {&lengths, 1});
    return detail::pipe_from_order([lengths = std::move(lengths), options](order const& samples) {
        detail::length_rules rules("pack", options);
        rules.groups = detail::kept_for(rules.groups, samples, options.window);
        column const kept = detail::kept_for(lengths, samples, options.window);
        detail::plan_state state = rules.new_plan(batch_layout::packed, lengths);
        return detail::plan_by_window(
            samples, std::move(state), options, rules.who,
            [=](order const& window) { return detail::pack_window(window, kept, rules); }, true,
            detail::plan_tables(lengths, rules.groups),
            [&](order const& window) { return detail::positions_past_full_packs(window, kept, rules); });
    });
}

} // namespace dataparallel
