#pragma once

// Measures `divide` from outside: from the batches that each rank gets, and costs that are worked out here.

#include <dataparallel/core/random.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/divide.hpp>
#include <dataparallel/plan/steps.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

/// About log-normal, with a deviation of 1 in the logarithm.
inline std::vector<std::uint32_t> heavy_tailed_lengths(std::size_t size, double median, double longest) {
    dataparallel::detail::random_stream random(1);
    std::vector<std::uint32_t> lengths(size);
    for (auto& length : lengths) {
        double normal = -6;
        for (int k = 0; k < 12; ++k) normal += static_cast<double>(random.below(1 << 20)) / (1 << 20);
        length = static_cast<std::uint32_t>(std::clamp(median * std::exp(normal), 1.0, longest));
    }
    return lengths;
}

struct division_job {
    std::uint64_t ranks = 1;
    std::uint64_t samples = 1; ///< In a step.
    std::uint64_t max_tokens = 1;
    std::uint64_t max_cp = 1;

    /// Full steps of one shuffled epoch.
    dataparallel::dealt_view first_rank(std::span<std::uint32_t const> lengths, std::uint64_t epoch) const {
        namespace dp = dataparallel;
        return dp::indices(lengths.size()) | dp::shuffle({.seed = 7, .epoch = epoch}) |
               dp::steps(lengths, {.samples = samples, .tail = dp::tail::drop}) |
               dp::divide({.ranks = ranks,
                           .max_tokens = max_tokens,
                           .max_cp = max_cp,
                           .sample_cost = dp::cost::transformer(4096)});
    }
};

inline constexpr std::array<std::pair<char const*, division_job>, 4> real_division_jobs{
    {{"mooncake_conversation", {8, 256, 131'072}},
     {"mooncake_conversation", {64, 1024, 131'072}},
     {"mooncake_conversation", {64, 512, 32'768, 8}},
     {"openchat_2048", {64, 1024, 8192}}}};

/// Shares, over all steps. The least possible cost is a rank's mean, or the costliest sample over `max_cp`.
struct division_figures {
    double over_least = 0;          ///< The slowest rank's cost, with filler, above the least possible.
    double worst_over_least = 0;    ///< The same in the worst step.
    double slots_over_least = 0;    ///< The same if all ranks wait for each other after every batch.
    double over_fewest_batches = 0; ///< Batches above ceil(tokens / (ranks x budget)).
    double filler = 0;              ///< Of the batches.
    double traffic = 0;             ///< Tokens x (CP size - 1), over that of a fixed CP of 8.
};

inline division_figures measure_division(std::span<std::uint32_t const> lengths, division_job const& job,
                                         std::uint64_t steps) {
    auto const cost_of = [&](dataparallel::index sample) { return (24576.0 + lengths[sample]) * lengths[sample]; };
    auto const ranks = static_cast<double>(job.ranks);
    std::uint64_t const in_epoch = lengths.size() / job.samples;
    dataparallel::dealt_view epoch;
    division_figures sums;
    double least = 0;
    double slots = 0;
    double fewest = 0;
    double tokens = 0;
    for (std::uint64_t number = 0; number < steps; ++number) {
        std::uint64_t const k = number % in_epoch;
        if (k == 0) epoch = job.first_rank(lengths, number / in_epoch);
        double mean = 0;
        double costliest = 0;
        for (auto batch : epoch.whole()[k]) {
            mean += cost_of(batch[0]) / ranks;
            costliest = std::max(costliest, cost_of(batch[0]) / static_cast<double>(job.max_cp));
        }
        double slowest = 0;
        std::vector<double> slot_costs(epoch[k].size());
        for (std::uint64_t rank = 0; rank < job.ranks; ++rank) {
            double busy = 0;
            std::size_t slot = 0;
            for (auto batch : epoch.for_rank(rank)[k]) {
                auto const cp = static_cast<double>(batch.cp_shard().ranks.value());
                double cost = 0;
                for (dataparallel::index const sample : batch) cost += cost_of(sample) / cp;
                busy += cost;
                slot_costs[slot] = std::max(slot_costs[slot], cost);
                ++slot;
                sums.filler += batch.is_filler() ? 1 : 0;
                sums.traffic += static_cast<double>(batch.tokens()) * (cp - 1) / cp;
            }
            slowest = std::max(slowest, busy);
        }
        auto const step_tokens = static_cast<double>(epoch[k].tokens());
        tokens += step_tokens;
        least += std::max(mean, costliest);
        slots += static_cast<double>(slot_costs.size());
        fewest += std::ceil(step_tokens / ranks / static_cast<double>(job.max_tokens));
        sums.over_least += slowest;
        sums.worst_over_least = std::max(sums.worst_over_least, slowest / std::max(mean, costliest) - 1);
        sums.slots_over_least += std::accumulate(slot_costs.begin(), slot_costs.end(), 0.0);
    }
    return {sums.over_least / least - 1, sums.worst_over_least,       sums.slots_over_least / least - 1,
            slots / fewest - 1,          sums.filler / slots / ranks, sums.traffic / tokens / 7};
}
