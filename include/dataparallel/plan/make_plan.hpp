#pragma once

#include <dataparallel/plan/detail/length_rules.hpp>
#include <dataparallel/plan/detail/slot_batches.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

namespace dataparallel {

/// How `make_plan` groups your batches into steps.
struct make_plan_options {
    /// The batches of one step of the whole job. Unset it acts as 1, and dealing to several ranks throws.
    std::optional<count> batches_per_step{};
    /// `drop` leaves out a last step that lacks a batch.
    dataparallel::tail tail = dataparallel::tail::keep;
    /// What a batch with lengths costs.
    batch_layout layout = batch_layout::padded;
};

namespace detail {

/// Slots for whole samples, in the sequence given. `lengths` is parallel to `samples`.
inline pair_array make_slots(std::vector<index> const& samples, std::vector<std::uint64_t> const& lengths,
                             std::string_view who) {
    index highest = 0;
    std::uint64_t longest = 0;
    for (std::size_t k = 0; k < samples.size(); ++k) {
        check_length_limit(samples[k], lengths[k], who);
        highest = std::max(highest, samples[k]);
        longest = std::max(longest, lengths[k]);
    }
    pair_array slots(samples.size(), slot_shape(highest, longest, who));
    for (std::size_t k = 0; k < samples.size(); ++k) slots.pairs().set(k, samples[k], lengths[k]);
    return slots;
}

template <class Batches>
concept integer_batches =
    std::ranges::input_range<Batches> && integer<std::ranges::range_value_t<std::ranges::range_reference_t<Batches>>>;

/// `known` is null for a plan without lengths.
template <class Batches>
plan plan_listed(Batches& batches, column const* known, make_plan_options const& options) {
    std::vector<index> samples;
    std::vector<batch_run> runs;
    for (auto&& batch : batches) {
        std::size_t const before = samples.size();
        for (auto const sample : batch) {
            if (is_negative(sample))
                fail<data_error>("make_plan: batch ", runs.size(), " holds ", +sample, "; indices are 0 or more");
            samples.push_back(count(sample));
        }
        if (samples.size() == before) fail<data_error>("make_plan: batch ", runs.size(), " is empty; leave it out");
        check_piece_limit(samples.size(), "make_plan");
        runs.push_back({1, static_cast<std::uint32_t>(samples.size() - before)});
    }
    plan_state state;
    state.context.layout = options.layout;
    state.context.has_lengths = known != nullptr;
    if (known != nullptr) state.context.sequences = known->sequences();
    state.options_digest = static_cast<std::uint64_t>(options.layout);
    state.set_steps(options.batches_per_step, options.tail, "make_plan");
    std::vector<std::uint64_t> lengths = known != nullptr ? samples : std::vector<std::uint64_t>(samples.size());
    if (known != nullptr) known->gather(lengths, "lengths");
    digest of_order;
    digest of_lengths;
    for (batch_run const& run : runs) of_order.add(run.size);
    for (index const sample : samples) of_order.add(sample);
    for (std::uint64_t const length : lengths) of_lengths.add(length);
    slot_store store{.slots = make_slots(samples, lengths, "make_plan"),
                     .digests = {samples.size(), of_order.value(), of_lengths.value()}};
    state.list = std::make_shared<slot_batches>(std::move(store), runs, std::nullopt);
    return plan(std::move(state));
}

} // namespace detail

/// A plan of the user's own batches, a range of ranges of integers, in their sequence. They are copied.
template <detail::integer_batches Batches>
plan make_plan(Batches&& batches, make_plan_options const& options = {}) {
    return detail::plan_listed(batches, nullptr, options);
}

/// The same batches, which also know their pieces, tokens and targets.
template <detail::integer_batches Batches>
plan make_plan(Batches&& batches, column const& lengths, make_plan_options const& options) {
    return detail::plan_listed(batches, &lengths, options);
}

} // namespace dataparallel
