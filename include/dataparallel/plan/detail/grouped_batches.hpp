#pragma once

#include <dataparallel/order/order.hpp>
#include <dataparallel/plan/detail/slot_batches.hpp>
#include <dataparallel/plan/make_plan.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Each sample joins its group's open batch, or opens one. Batches come in the sequence in which they were opened, so
/// the order is kept as far as it can be, and the short ones are not all at the end.
inline std::shared_ptr<batch_list const> grouped_batches(order const& window, column const& groups,
                                                         std::optional<column> const& lengths, std::uint64_t size,
                                                         bool drops_short) {
    std::vector<index> samples(window.size());
    window.source().fill(0, samples);
    auto const values_in = [&](column const& values, std::string_view what) {
        std::vector<std::uint64_t> found = samples;
        values.gather(found, what);
        return found;
    };
    std::vector<std::uint64_t> batch_of = values_in(groups, "groups"); // Each key gives way to its sample's batch.
    std::vector<std::uint64_t> const length_of =
        lengths ? values_in(*lengths, "lengths") : std::vector<std::uint64_t>(samples.size());

    digest of_order;
    digest of_columns;
    std::vector<std::uint32_t> sizes;
    std::unordered_map<std::uint64_t, std::size_t> open_batch;
    for (std::size_t k = 0; k < samples.size(); ++k) {
        of_order.add(samples[k]);
        of_columns.add(batch_of[k]).add(length_of[k]);
        std::size_t& open = open_batch.try_emplace(batch_of[k], sizes.size()).first->second;
        if (open != sizes.size() && sizes[open] == size) open = sizes.size();
        if (open == sizes.size()) sizes.push_back(0);
        ++sizes[open];
        batch_of[k] = open;
    }

    auto const is_kept = [&](std::size_t batch) { return !drops_short || sizes[batch] == size; };
    std::vector<batch_run> runs;
    std::vector<std::size_t> next_slot(sizes.size());
    std::size_t slots = 0;
    for (std::size_t batch = 0; batch < sizes.size(); ++batch) {
        if (!is_kept(batch)) continue;
        runs.push_back({1, sizes[batch]});
        next_slot[batch] = std::exchange(slots, slots + sizes[batch]);
    }

    slot_store store{.digests = {samples.size(), of_order.value(), of_columns.value()}};
    std::vector<index> placed(slots);
    std::vector<std::uint64_t> placed_lengths(slots);
    for (std::size_t k = 0; k < samples.size(); ++k) {
        if (is_kept(batch_of[k])) {
            std::size_t const slot = next_slot[batch_of[k]]++;
            placed[slot] = samples[k];
            placed_lengths[slot] = length_of[k];
        } else {
            store.lost += {.skipped_samples = 1, .skipped_tokens = length_of[k]};
        }
    }
    store.slots = make_slots(placed, placed_lengths, "batch");
    return std::make_shared<slot_batches>(std::move(store), runs, std::nullopt);
}

} // namespace dataparallel::detail
