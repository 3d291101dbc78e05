#pragma once

#include <dataparallel/order/order.hpp>
#include <dataparallel/plan/detail/grouped_batches.hpp>
#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/detail/windows.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

namespace dataparallel {

/// Batches of a fixed number of samples, for `batch`.
struct batch_options {
    /// Samples in a batch.
    count size = 1;
    /// The batches of one step of the whole job. Unset it acts as 1, and dealing to several ranks throws.
    std::optional<count> batches_per_step{};
    /// `drop` leaves out a last step that lacks a batch or holds a short one. With `groups` it leaves out every short
    /// batch, and counts its samples as skipped.
    dataparallel::tail tail = dataparallel::tail::keep;
    /// A key for each sample, such as its aspect ratio; no batch mixes keys. Each key may leave a short batch.
    std::optional<column> groups{};
    /// With `groups`, plan this many consecutive positions at a time. The plan then keeps the order and the columns.
    /// With lanes it always does, and plans a buffer at a time unless this is set.
    count window = no_limit;
};

namespace detail {

/// Runs of an order's positions, in constant memory.
class fixed_batches final : public batch_list {
public:
    fixed_batches(order samples, column lengths, std::uint64_t batch_size)
        : samples_(std::move(samples)), lengths_(std::move(lengths)), batch_size_(batch_size) {}

    std::uint64_t size() const override { return ceil_div(samples_.size(), batch_size_); }

    batch_location locate(std::uint64_t number) const override {
        return {.size = samples(number, 1), .first = number * batch_size_};
    }

    std::uint64_t samples(std::uint64_t first, std::uint64_t batches) const override {
        return position(first + batches) - position(first);
    }

    input_digests digests() const override {
        return {samples_.size(), samples_.source().digest(), lengths_digest_.of(lengths_, "lengths")};
    }

    input_digests digests_before(std::uint64_t batches) const override {
        order_prefix const done = samples_.source().prefix(position(batches));
        // Where samples were added, the lengths of the others still count as the same.
        bool const is_part = done.index_limit < lengths_.size() && samples_.source().index_limit() <= lengths_.size();
        return {0, done.digest,
                is_part ? lengths_prefixes_.of(lengths_, done.index_limit, "lengths")
                        : lengths_digest_.of(lengths_, "lengths")};
    }

private:
    index position(std::uint64_t batch) const { return std::min(samples_.size(), batch * batch_size_); }

    order samples_;
    column lengths_;
    lazy_digest lengths_digest_;
    prefix_digests lengths_prefixes_;
    std::uint64_t batch_size_;
};

inline plan plan_grouped(order const& samples, std::optional<column> const& given_lengths, column const& given_groups,
                         batch_options const& options) {
    column const groups = kept_for(given_groups, samples, options.window);
    auto const lengths =
        given_lengths ? std::optional(kept_for(*given_lengths, samples, options.window)) : std::nullopt;
    plan_state state;
    state.context.has_lengths = lengths.has_value();
    if (lengths) state.context.sequences = lengths->sequences();
    state.has_groups = true;
    state.options_digest = digest_of("groups", options.size.value());
    auto const planner = [groups, lengths, size = options.size, drops = options.tail == tail::drop](
                             order const& window) { return grouped_batches(window, groups, lengths, size, drops); };
    return plan_by_window(samples, std::move(state), options, "batch", planner);
}

inline plan plan_fixed(order const& given, std::optional<column> const& lengths, batch_options const& options) {
    std::uint64_t const size = require_positive(options.size, "batch: size");
    if (options.groups) return plan_grouped(given, lengths, *options.groups, options);
    auto const layout = layout_of(given);
    order const samples = layout ? laned(*layout, size) : given.kept();
    lane_shape const shape = samples.source().lanes();
    column const kept = lengths.value_or(column()).owned("lengths");
    if (lengths) require_entries(samples.source(), kept, "lengths");
    plan_state state;
    state.list = std::make_shared<fixed_batches>(samples, kept, size);
    state.context.has_lengths = lengths.has_value();
    state.context.runs_of = samples.shared_source();
    state.context.run_lengths = kept;
    state.context.sequences = kept.sequences();
    state.lanes = shape.lanes;
    state.buffer = shape.buffer;
    state.options_digest = size;
    state.last_batch_is_short = samples.size() % size != 0;
    state.index_limit = lengths ? kept.size() : no_limit.value();
    state.set_steps(options.batches_per_step, options.tail, "batch");
    std::uint64_t const width = state.stages.back().width;
    if (layout) state.set_lanes(layout, "batch");
    if (shape.is_fixed && (size != shape.run || width != shape.lanes))
        fail<config_error>("batch: size is ", size, " and batches_per_step is ", width, ", but the order has runs of ",
                           shape.run, " in ", shape.lanes,
                           " lanes; make them equal, or ranks read each other's blocks");
    for (index const change : samples.changes()) state.changes.push_back({change / size, change % size});
    if (!layout && !samples.changes().empty())
        state.in_1_0 = std::make_shared<plan_in_1_0>([before = order(samples.shared_source()),
                                                      known = lengths ? std::optional(kept) : std::nullopt,
                                                      options] { return plan_fixed(before, known, options); });
    return plan(std::move(state));
}

} // namespace detail

/// `order | batch(...)`: batches of consecutive positions, in constant memory. The plan holds the order.
/// With `groups` it holds the batches of the epoch or of a few windows, as `bucket` does.
inline auto batch(batch_options const& given) {
    return detail::pipe_from_order([options = detail::keep_if_windowed(given, {})](order const& samples) {
        return detail::plan_fixed(samples, {}, options);
    });
}

/// The same batches, which also know their pieces, tokens and targets. A container or a span of lengths is
/// copied; any other view is held.
inline auto batch(column lengths, batch_options const& given) {
    auto const options = detail::keep_if_windowed(given, {&lengths, 1});
    return detail::pipe_from_order([lengths = std::move(lengths), options](order const& samples) {
        return detail::plan_fixed(samples, lengths, options);
    });
}

} // namespace dataparallel
