#pragma once

#include <dataparallel/order/order.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/detail/token_steps.hpp>
#include <dataparallel/plan/plan.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

namespace dataparallel {

/// Set either `samples` or `tokens`.
struct steps_options {
    /// Samples in a step of the whole job.
    std::optional<count> samples{};
    /// The most tokens in a step. A longer sample is a step by itself.
    std::optional<count> tokens{};
    /// `drop` leaves out a last step that is not full.
    dataparallel::tail tail = dataparallel::tail::keep;
};

namespace detail {

/// All of a column of up to 2^20 entries, and otherwise as many, in runs that are spread evenly over it.
inline column spread_entries(column const& values) {
    constexpr std::uint64_t run = 1024;
    if (values.size() <= run * run) return values;
    return column::computed(run * run, [values, gap = (values.size() - run) / (run - 1)](index k) {
        return values.at(k / run * gap + k % run, "lengths");
    });
}

inline plan plan_steps(order const& samples, column const& lengths, steps_options const& options) {
    if (options.samples.has_value() == options.tokens.has_value())
        fail<config_error>("steps: set either samples or tokens, to the size of a step of the whole job");
    std::uint64_t const width = options.samples.value_or(1);
    if (width == 0 || width > max_batches_per_step)
        fail<config_error>("steps: samples is ", width, "; set it from 1 to ", max_batches_per_step);
    // Only a pass can tell the highest index of an order of the user's own, so a long one is checked as it is read.
    if (samples.size() <= std::uint64_t{1} << 20 || samples.source().index_limit() != no_limit.value())
        require_entries(samples.source(), lengths, "lengths");

    plan_state state;
    state.step_tokens = options.tokens ? require_positive(*options.tokens, "steps: tokens") : 0;
    state.list = std::make_shared<fixed_batches>(samples, options.tokens ? lengths : spread_entries(lengths), 1);
    state.context.layout = batch_layout::packed;
    state.context.has_lengths = true;
    state.context.runs_of = samples.shared_source();
    state.context.run_lengths = lengths;
    state.context.sequences = lengths.sequences();
    state.index_limit = lengths.size();
    state.options_digest = state.step_tokens;
    state.set_steps(count(width), options.tail, "steps");
    lane_shape const shape = samples.source().lanes();
    state.lanes = shape.lanes;
    state.buffer = shape.buffer;
    state.layout = layout_of(samples);
    state.mixes_lanes = shape.lanes > 1 && (shape.run != 1 || width % shape.lanes != 0);
    for (index const change : samples.changes()) state.changes.push_back({change, 0});
    if (options.tokens) cut_steps_by_tokens(state, [tokens = state.step_tokens](std::uint64_t) { return tokens; });
    return plan(std::move(state));
}

} // namespace detail

/// `order | steps(lengths, ...)`: steps that are consecutive runs of the order, and so fair samples of it. Each batch
/// is one sample; `divide` makes real batches of them. By `samples` it takes constant time and memory. The plan keeps
/// the order and the lengths: it copies a named container, and borrows a span or any other view.
inline auto steps(column const& lengths, steps_options const& options) {
    return detail::pipe_from_order([kept = lengths.kept(), options](order const& samples) {
        return detail::plan_steps(samples.kept(), kept, options);
    });
}

} // namespace dataparallel
