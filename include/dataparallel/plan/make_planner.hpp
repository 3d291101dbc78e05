#pragma once

#include <dataparallel/plan/detail/returned_batches.hpp>
#include <dataparallel/plan/detail/windows.hpp>
#include <dataparallel/plan/make_plan.hpp>
#include <dataparallel/plan/plan.hpp>

#include <concepts>
#include <optional>
#include <ranges>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {

/// How `make_planner` calls your function, and what it checks of the batches.
struct make_planner_options {
    /// The batches of one step of the whole job. Unset it acts as 1, and dealing to several ranks throws.
    std::optional<count> batches_per_step{};
    /// `drop` leaves out a last step that lacks a batch.
    dataparallel::tail tail = dataparallel::tail::keep;
    /// Plan this many consecutive positions at a time. The plan then keeps the order, the lengths and the function.
    /// With lanes it always does, and plans a buffer at a time unless this is set.
    count window = no_limit;
    /// What a batch with lengths costs.
    batch_layout layout = batch_layout::padded;
    /// Lengths are rounded up to a multiple of this before they are budgeted.
    count multiple_of = 1;
    /// A batch that costs more is an error.
    count max_tokens = no_limit;
    /// Whether the function may leave out samples or tokens, which the stats then count.
    bool allow_loss = false;
};

namespace detail {

template <class Batches>
concept piece_batches = std::ranges::input_range<Batches> &&
                        std::same_as<std::ranges::range_value_t<std::ranges::range_reference_t<Batches>>, piece>;

inline plan_state new_users_plan(bool has_lengths, make_planner_options const& options) {
    bool const has_budget = require_positive(options.max_tokens, "make_planner: max_tokens") != no_limit.value();
    if (has_budget && !has_lengths)
        fail<config_error>("make_planner: max_tokens is ", options.max_tokens, " but there are no lengths; pass them");
    if (options.multiple_of == 0 || options.multiple_of > max_sample_length)
        fail<config_error>("make_planner: multiple_of is ", options.multiple_of, "; set it from 1 to ",
                           max_sample_length);
    plan_state state;
    state.context.has_lengths = has_lengths;
    state.context.layout = options.layout;
    state.context.multiple_of = options.multiple_of;
    state.max_tokens = has_budget ? options.max_tokens.value() : 0;
    state.options_digest = digest_of(static_cast<std::uint64_t>(options.layout), options.multiple_of, state.max_tokens);
    return state;
}

inline void require_budget(batch_list const& batches, batch_context const& context, std::uint64_t max_tokens) {
    for (std::uint64_t number = 0; number < batches.size(); ++number) {
        batch_view const batch(context, false, [&] { return batches.locate(number); });
        if (batch.padded_tokens() > max_tokens)
            fail<data_error>("make_planner: the batch that starts with sample ", batch[0], " takes ",
                             batch.padded_tokens(), " tokens but max_tokens is ", max_tokens, "; make it smaller");
    }
}

/// `batches_of(window)` is the user's function.
template <class BatchesOf>
plan plan_with(order const& samples, std::optional<column> const& lengths, BatchesOf const& batches_of,
               make_planner_options const& options) {
    plan_state state = new_users_plan(lengths.has_value(), options);
    if (lengths) state.context.sequences = lengths->sequences();
    auto const planner = [=](order const& window) {
        returned_batches returned(window, lengths);
        for (auto&& batch : batches_of(window)) {
            for (std::ranges::range_value_t<decltype(batch)> const entry : batch) returned.add(entry);
            returned.end_batch();
        }
        auto batches = std::move(returned).finish(options.allow_loss);
        if (state.max_tokens != 0) require_budget(*batches, state.context, state.max_tokens);
        return batches;
    };
    return plan_by_window(samples, state, options, "make_planner", planner, /*is_ours=*/false);
}

} // namespace detail

/// `order | make_planner(plan_window, ...)`: a planner of the user's own. `plan_window(order)` returns the batches of a
/// window's samples, as a range of ranges of integers, which are checked. It must own what it uses, give the same
/// result each time and on every rank, and be safe to call from any thread.
template <std::invocable<order const&> PlanWindow>
auto make_planner(PlanWindow plan_window, make_planner_options const& options = {}) {
    static_assert(detail::integer_batches<std::invoke_result_t<PlanWindow const&, order const&>>,
                  "dataparallel: a planner returns a range of ranges of integers; for pieces, pass the lengths too");
    return detail::pipe_from_order([plan_window = std::move(plan_window), options](order const& samples) {
        return detail::plan_with(samples, std::nullopt, plan_window, options);
    });
}

/// The same with lengths. `plan_window(order, lengths)` returns batches of integers, or of `piece` to cut samples.
template <std::invocable<order const&, column const&> PlanWindow>
auto make_planner(column lengths, PlanWindow plan_window, make_planner_options const& given = {}) {
    auto const options = detail::keep_if_windowed(given, {&lengths, 1});
    using batches = std::invoke_result_t<PlanWindow const&, order const&, column const&>;
    static_assert(detail::integer_batches<batches> || detail::piece_batches<batches>,
                  "dataparallel: a planner returns a range of ranges of integers or of pieces");
    return detail::pipe_from_order(
        [lengths = std::move(lengths), plan_window = std::move(plan_window), options](order const& samples) {
            column const kept = detail::kept_for(lengths, samples, options.window);
            return detail::plan_with(
                samples, kept, [plan_window, kept](order const& window) { return plan_window(window, kept); }, options);
        });
}

} // namespace dataparallel
