#pragma once

#include <dataparallel/order/detail/permutation.hpp>
#include <dataparallel/plan/detail/batch_list.hpp>
#include <dataparallel/plan/detail/pair_array.hpp>
#include <dataparallel/plan/detail/staged_loop.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Pieces, laid out so that each batch is a run of slots.
struct slot_store {
    /// (sample, length)
    pair_array slots{};
    /// Empty unless a sample was split.
    std::vector<std::uint32_t> offsets{};
    losses lost{};
    input_digests digests{};
};

/// `batches` like batches of `size` slots each, which lie end to end after those of the run before.
struct batch_run {
    std::uint32_t batches = 0;
    std::uint32_t size = 0;
};

/// What a planner's shuffles are keyed by: the order's size and its values at up to 4,096 evenly spaced positions.
/// Equal orders so give equal plans, however they were made.
inline std::uint64_t key_of_order(order const& samples) {
    std::vector<index> probes(std::min<std::uint64_t>(samples.size(), 4096));
    for (std::size_t k = 0; k < probes.size(); ++k) probes[k] = k * samples.size() / probes.size();
    samples.source().gather(probes);
    digest key;
    for (index const sample : probes) key.add(sample);
    return key.add(samples.size()).value();
}

/// Batches that are held in memory.
class slot_batches final : public batch_list {
public:
    /// With a key the batches come in a shuffled sequence, and otherwise as they lie.
    slot_batches(slot_store store, std::vector<batch_run> const& runs, std::optional<std::uint64_t> key)
        : store_(std::move(store)) {
        std::vector<run_cursor> cursors;
        cursors.reserve(runs.size());
        std::uint64_t slots = 0;
        std::uint32_t largest = 0;
        for (batch_run const& run : runs) {
            size_ += run.batches;
            cursors.push_back({static_cast<std::uint32_t>(size_), static_cast<std::uint32_t>(slots), run.size});
            slots += std::uint64_t{run.batches} * run.size;
            largest = std::max(largest, run.size);
        }
        table_ = pair_array(size_, pair_span::shaped_for(slots, largest));
        if (key) {
            interleave(cursors, *key);
        } else {
            std::uint64_t number = 0;
            for (run_cursor& run : cursors)
                for (; number < run.end_batch; ++number) take_batch(table_.pairs(), number, run);
        }
    }

    std::uint64_t size() const override { return size_; }
    input_digests digests() const override { return store_.digests; }
    losses lost() const override { return store_.lost; }

    batch_location locate(std::uint64_t number) const override { return flat().locate(number); }

    flat_batches flat() const override {
        return {table_.pairs(), store_.slots.pairs(), store_.offsets.empty() ? nullptr : store_.offsets.data(), size_};
    }

    std::uint64_t samples(std::uint64_t first, std::uint64_t batches) const override {
        std::uint64_t total = 0;
        for (std::uint64_t k = 0; k < batches; ++k) total += table_.pairs()[first + k].second;
        return total;
    }

private:
    struct run_cursor {
        std::uint32_t end_batch;
        std::uint32_t next_slot;
        std::uint32_t size;
    };

    static void take_batch(pair_span table, std::uint64_t number, run_cursor& run) {
        std::uint32_t const first = run.next_slot;
        run.next_slot = first + run.size;
        table.set(number, first, run.size);
    }

    /// Draws the run of each batch by a permutation. A run's batches are alike and their
    /// samples already shuffled, so it hands them out front to back, which keeps reading local.
    void interleave(std::vector<run_cursor>& cursors, std::uint64_t key) {
        // The run of every 2^shift-th batch: with several for each run, the search from there seldom takes a step.
        auto const shift = std::bit_width(size_ / std::max<std::uint64_t>(2 * cursors.size(), 1 << 14));
        std::vector<std::uint32_t> first_run((size_ >> shift) + 1);
        std::uint32_t run = 0;
        for (std::uint64_t batch = 0; batch < size_; batch += std::uint64_t{1} << shift) {
            while (cursors[run].end_batch <= batch) ++run;
            first_run[batch >> shift] = run;
        }
        permutation const shuffled(size_, digest_of("batches", key));
        pair_span const table = table_.pairs();
        std::uint32_t const* const hints = first_run.data();
        run_cursor* const all = cursors.data();
        std::array<index, block_values> drawn{};
        for (std::uint64_t first = 0; first < size_; first += block_values) {
            std::size_t const number = std::min<std::uint64_t>(block_values, size_ - first);
            shuffled.fill(first, {drawn.data(), number});
            staged_loop(
                number,
                [&](std::size_t k) {
                    run_cursor* from = all + hints[drawn[k] >> shift];
                    while (from->end_batch <= drawn[k]) ++from;
                    return from;
                },
                [=](std::size_t k, run_cursor* from) { take_batch(table, first + k, *from); });
        }
    }

    slot_store store_;
    /// (first slot, size) for each batch.
    pair_array table_;
    std::uint64_t size_ = 0;
};

} // namespace dataparallel::detail
