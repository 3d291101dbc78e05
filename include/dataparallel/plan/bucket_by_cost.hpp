#pragma once

#include <dataparallel/core/random.hpp>
#include <dataparallel/plan/detail/windows.hpp>
#include <dataparallel/plan/make_plan.hpp>
#include <dataparallel/plan/oversize.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {

/// What a padded batch of `samples` samples costs, given its longest length of each kind.
/// It must give the same result on every rank and in every run.
using padded_cost = std::function<count(std::uint64_t samples, std::span<std::uint64_t const> longest)>;

/// Padded batches under a cost of your own, for `bucket_by_cost`.
struct bucket_by_cost_options {
    /// The most that a batch may cost. It must be set.
    count max_cost = 0;
    /// The most samples in a batch.
    count max_samples = no_limit;
    /// The batches of one step of the whole job. Unset it acts as 1, and dealing to several ranks throws.
    std::optional<count> batches_per_step{};
    /// `drop` leaves out a last step that lacks a batch.
    dataparallel::tail tail = dataparallel::tail::keep;
    /// `error` or `skip`.
    dataparallel::oversize oversize = dataparallel::oversize::error;
    /// Plan this many consecutive positions at a time. The plan then keeps the order, the lengths and the cost.
    count window = no_limit;
    /// A key for each sample; no batch mixes keys.
    std::optional<column> groups{};
    /// Lengths within this percentage of each other count as alike, so that the later lengths of a batch agree too,
    /// and companions change with the order. At 0 the sort is exact. Try 5 where lengths are mostly distinct.
    count length_tolerance = 0;
};

namespace detail {

/// A row for each position of an order: its group, then its length of each kind.
class length_rows {
public:
    length_rows(std::vector<index> const& samples, std::vector<column> const& lengths,
                std::optional<column> const& groups)
        : width_(lengths.size() + 1), cells_(samples.size() * width_) {
        auto const read = [&](column const& values, std::size_t field, std::string_view what) {
            std::vector<std::uint64_t> gathered = samples;
            values.gather(gathered, what);
            for (std::size_t k = 0; k < samples.size(); ++k) cells_[k * width_ + field] = gathered[k];
        };
        if (groups) read(*groups, 0, "groups");
        for (std::size_t kind = 0; kind < lengths.size(); ++kind) read(lengths[kind], kind + 1, "lengths");
    }

    std::span<std::uint64_t const> row(std::size_t position) const { return {&cells_[position * width_], width_}; }
    std::uint64_t group(std::size_t position) const { return row(position).front(); }
    std::span<std::uint64_t const> lengths(std::size_t position) const { return row(position).subspan(1); }

private:
    std::size_t width_;
    std::vector<std::uint64_t> cells_;
};

/// Sorts positions into strips of a like length of one kind, and each strip by the next kind. Strips take turns in
/// direction, so that a batch that spans two is still even. Lengths are blurred by half of the tolerance.
class strip_sorter {
public:
    strip_sorter(length_rows const& rows, std::uint64_t tolerance, std::uint64_t key)
        : rows_(rows), tolerance_(tolerance), random_(digest_of("strips", key)) {}

    /// `positions` are sorted by group.
    void sort_groups(std::span<std::uint32_t> positions) {
        for (std::size_t first = 0, end = 0; first < positions.size(); first = end) {
            while (end < positions.size() && rows_.group(positions[end]) == rows_.group(positions[first])) ++end;
            sort(positions.subspan(first, end - first), 0, true);
        }
    }

private:
    void sort(std::span<std::uint32_t> positions, std::size_t kind, bool falling) {
        std::vector<std::pair<uint128, std::uint32_t>> blurred(positions.size());
        for (std::size_t k = 0; k < positions.size(); ++k)
            blurred[k] = {uint128{rows_.lengths(positions[k])[kind]} * ((200 << 16) + random_.below(tolerance_ << 16)),
                          positions[k]};
        std::ranges::sort(blurred);
        if (falling) std::ranges::reverse(blurred);
        for (std::size_t k = 0; k < positions.size(); ++k) positions[k] = blurred[k].second;
        if (kind + 1 == rows_.lengths(positions.front()).size()) return;
        auto const alike = [&](std::size_t one, std::size_t other) {
            auto const [low, high] = std::minmax(blurred[one].first, blurred[other].first);
            return high * 100 <= low * (100 + tolerance_);
        };
        for (std::size_t first = 0, end = 0; first < positions.size(); first = end, falling = !falling) {
            while (end < positions.size() && alike(first, end)) ++end;
            sort(positions.subspan(first, end - first), kind + 1, falling);
        }
    }

    length_rows const& rows_;
    std::uint64_t tolerance_;
    random_stream random_;
};

/// Cuts the sorted positions into batches, each as large as the cost allows.
inline std::vector<batch_run> cut_by_cost(std::vector<std::uint32_t> const& positions, length_rows const& rows,
                                          padded_cost const& cost, bucket_by_cost_options const& options) {
    std::vector<batch_run> runs;
    std::vector<std::uint64_t> longest;
    for (std::size_t k = 0; k < positions.size(); ++k) {
        std::span<std::uint64_t const> const own = rows.lengths(positions[k]);
        if (k != 0 && runs.back().size < options.max_samples &&
            rows.group(positions[k]) == rows.group(positions[k - 1])) {
            for (std::size_t kind = 0; kind < own.size(); ++kind) longest[kind] = std::max(longest[kind], own[kind]);
            if (cost(runs.back().size + std::uint64_t{1}, longest) <= options.max_cost.value()) {
                ++runs.back().size;
                continue;
            }
        }
        runs.push_back({1, 1});
        longest.assign(own.begin(), own.end());
    }
    return runs;
}

inline std::shared_ptr<batch_list const> cost_window(order const& window, std::vector<column> const& lengths,
                                                     padded_cost const& cost, bucket_by_cost_options const& options) {
    std::vector<index> samples(window.size());
    fill(window, 0, samples);
    length_rows const rows(samples, lengths, options.groups);
    slot_store store;
    digest of_order;
    digest of_lengths;
    std::vector<std::uint32_t> positions;
    for (std::uint32_t k = 0; k < samples.size(); ++k) {
        std::uint64_t const alone = cost(1, rows.lengths(k));
        of_order.add(samples[k]);
        of_lengths.add(alone);
        for (std::uint64_t const cell : rows.row(k)) of_lengths.add(cell);
        if (alone <= options.max_cost)
            positions.push_back(k);
        else if (options.oversize == oversize::skip)
            store.lost += {.skipped_samples = 1, .skipped_tokens = rows.lengths(k).front()};
        else
            fail<data_error>("bucket_by_cost: sample ", samples[k], " costs ", alone, " alone but max_cost is ",
                             options.max_cost, "; raise max_cost, or set oversize to skip");
    }
    std::ranges::sort(positions, [&rows](std::uint32_t left, std::uint32_t right) {
        std::span<std::uint64_t const> const row = rows.row(left);
        auto const differing = std::mismatch(row.begin(), row.end(), rows.row(right).begin());
        return differing.first != row.end() ? *differing.first > *differing.second : left < right; // No ties.
    });
    if (options.length_tolerance != 0)
        strip_sorter(rows, options.length_tolerance, key_of_order(window)).sort_groups(positions);
    std::vector<batch_run> const runs = cut_by_cost(positions, rows, cost, options);
    for (batch_run const& run : runs) of_lengths.add(run.size);

    std::vector<index> sorted_samples;
    std::vector<std::uint64_t> first_lengths;
    for (std::uint32_t const position : positions) {
        sorted_samples.push_back(samples[position]);
        first_lengths.push_back(rows.lengths(position).front());
    }
    store.slots = make_slots(sorted_samples, first_lengths, "bucket_by_cost");
    store.digests = {samples.size(), of_order.value(), of_lengths.value()};
    return std::make_shared<slot_batches>(std::move(store), runs, key_of_order(window));
}

} // namespace detail

/// `order | bucket_by_cost({frames, text}, cost, ...)`: padded batches under a user's cost over several lengths, in a
/// shuffled sequence. Samples are sorted by the first length, then the next; pieces and tokens are of the first.
inline auto bucket_by_cost(std::vector<column> lengths, padded_cost cost, bucket_by_cost_options const& given) {
    auto const options = detail::keep_if_windowed(given, lengths);
    return detail::pipe_from_order([lengths = std::move(lengths), cost = std::move(cost),
                                    options](order const& samples) {
        detail::require_positive(options.max_cost, "bucket_by_cost: max_cost");
        detail::require_positive(options.max_samples, "bucket_by_cost: max_samples");
        if (lengths.empty() || !cost)
            detail::fail<config_error>("bucket_by_cost: give at least one range of lengths, and a cost function");
        if (options.oversize != oversize::error && options.oversize != oversize::skip)
            detail::fail<config_error>("bucket_by_cost: a sample with several lengths cannot be truncated or split; "
                                       "set oversize to error or skip");
        for (column const& values : lengths) values.refuse_sequences("bucket_by_cost", "use bucket or pack");
        std::vector<column> kept = lengths;
        for (column& values : kept) values = detail::kept_for(values, samples, options.window);
        bucket_by_cost_options own = options;
        if (own.groups) own.groups = detail::kept_for(*own.groups, samples, options.window);
        if (options.length_tolerance > 100)
            detail::fail<config_error>("bucket_by_cost: length_tolerance is ", options.length_tolerance,
                                       "; it is a percentage, from 0 to 100");
        detail::plan_state state;
        state.has_groups = options.groups.has_value();
        state.context.has_lengths = true;
        state.options_digest =
            detail::digest_of(options.max_cost, options.max_samples, lengths.size(),
                              static_cast<std::uint64_t>(options.oversize), options.groups ? 1U : 0U);
        if (options.length_tolerance != 0)
            state.options_digest = detail::digest_of(state.options_digest, options.length_tolerance);
        return detail::plan_by_window(samples, std::move(state), options, "bucket_by_cost", [=](order const& window) {
            return detail::cost_window(window, kept, cost, own);
        });
    });
}

} // namespace dataparallel
