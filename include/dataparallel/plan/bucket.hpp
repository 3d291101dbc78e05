#pragma once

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

/// Padded batches of like lengths under a token budget, for `bucket`.
struct bucket_options {
    /// The most that samples times the longest length may be. It must be set.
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
    /// Lengths are sorted into this many buckets with about equal tokens; by default each length has its own.
    /// Fewer give more varied batches and more padding.
    count buckets = no_limit;
};

namespace detail {

/// Cuts slots into batches from the longest down, each as large as the budget allows, which gives the fewest.
/// Where slots are not `sorted` exactly, a batch's first need not be its longest.
inline void cut_padded(pair_span slots, std::uint64_t first, std::uint64_t end, bool sorted, length_rules const& rules,
                       std::vector<batch_run>& runs) {
    auto const rounded = [&](std::uint64_t slot) { return round_up(slots[slot].second, rules.multiple_of); };
    std::uint64_t run_longest = no_limit;
    while (first < end) {
        std::uint64_t const most = std::min(rules.max_samples, end - first);
        std::uint64_t longest = rounded(first);
        std::uint64_t size = 1;
        if (sorted) {
            size = longest == 0 ? most : std::min(most, rules.max_tokens / longest);
        } else {
            for (; size < most; ++size) {
                std::uint64_t const with_next = std::max(longest, rounded(first + size));
                if (uint128{with_next} * (size + 1) > rules.max_tokens) break;
                longest = with_next;
            }
        }
        if (sorted && longest == run_longest && size == runs.back().size)
            ++runs.back().batches;
        else
            runs.push_back({1, static_cast<std::uint32_t>(size)});
        run_longest = longest;
        first += size;
    }
}

/// The pieces in each bucket of one group.
inline std::vector<std::uint64_t> bucket_sizes(std::span<length_class const> classes, std::uint64_t buckets) {
    uint128 tokens = 1;
    for (length_class const& kind : classes) tokens += uint128{kind.length} * kind.pieces;
    std::vector<std::uint64_t> sizes;
    uint128 tokens_before = 0;
    uint128 open_bucket = 0;
    for (length_class const& kind : classes) {
        uint128 const bucket = buckets >= classes.size() ? sizes.size() : tokens_before * buckets / tokens;
        if (sizes.empty() || bucket != open_bucket) sizes.push_back(0);
        open_bucket = bucket;
        sizes.back() += kind.pieces;
        tokens_before += uint128{kind.length} * kind.pieces;
    }
    return sizes;
}

inline std::shared_ptr<batch_list const> bucket_window(order const& samples, column const& lengths,
                                                       length_rules const& rules, std::uint64_t buckets) {
    sorted_pieces sorted = piece_sorter::sort(samples, lengths, rules);
    piece_shuffler shuffler(std::move(sorted.queue), sorted.key);
    std::vector<batch_run> runs;
    std::uint64_t end = 0;
    for_each_group(sorted.classes, [&](std::span<length_class const> classes) {
        std::uint64_t const first = end;
        for (std::uint64_t const pieces : bucket_sizes(classes, buckets)) {
            shuffler.move(pieces, [slot = end]() mutable { return slot++; });
            end += pieces;
        }
        cut_padded(shuffler.slots(), first, end, buckets >= classes.size(), rules, runs);
    });
    return std::make_shared<slot_batches>(with_real_lengths(shuffler.finish(), lengths), runs, sorted.key);
}

} // namespace detail

/// `order | bucket(lengths, ...)`: padded batches of like lengths under a token budget, in a shuffled sequence.
inline auto bucket(column lengths, bucket_options const& given) {
    auto const options = detail::keep_if_windowed(given, {&lengths, 1});
    return detail::pipe_from_order([lengths = std::move(lengths), options](order const& samples) {
        detail::length_rules rules("bucket", options);
        rules.groups = detail::kept_for(rules.groups, samples, options.window);
        column const kept = detail::kept_for(lengths, samples, options.window);
        std::uint64_t const buckets = detail::require_positive(options.buckets, "bucket: buckets");
        detail::plan_state state = rules.new_plan(batch_layout::padded, lengths);
        state.options_digest = detail::digest_of(state.options_digest, buckets);
        return detail::plan_by_window(
            samples, std::move(state), options, rules.who,
            [=](order const& window) { return detail::bucket_window(window, kept, rules, buckets); }, true,
            detail::plan_tables(lengths, rules.groups));
    });
}

} // namespace dataparallel
