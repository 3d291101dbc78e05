#include <support/divisions.hpp>
#include <support/histograms.hpp>
#include <support/yardsticks.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

namespace {

template <class Work>
double cpu_seconds(Work const& work) {
    std::clock_t const start = std::clock();
    work();
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

/// Seconds to read a step's lengths and divide it, and to sort as many random integers: the least of five runs of
/// each, in turns, on average over an epoch.
std::pair<double, double> time_steps(std::vector<std::uint32_t> const& lengths, division_job const& job) {
    dp::dealt_view const mine = job.first_rank(lengths, 0);
    std::vector<double> dividing(mine.size(), std::numeric_limits<double>::max());
    std::vector<double> sorting = dividing;
    std::vector<std::uint32_t> values(job.samples);
    std::mt19937 random(1);
    for (int run = 0; run < 5; ++run)
        for (std::size_t k = 0; k < dividing.size(); ++k) {
            dividing[k] = std::min(dividing[k], cpu_seconds([&] { benchmark::DoNotOptimize(mine[k].size()); }));
            for (std::uint32_t& value : values) value = static_cast<std::uint32_t>(random());
            sorting[k] = std::min(sorting[k], cpu_seconds([&] { std::sort(values.begin(), values.end()); }));
            benchmark::DoNotOptimize(values.data());
        }
    auto const mean = [](std::vector<double> const& times) {
        return std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size());
    };
    return {mean(dividing), mean(sorting)};
}

void report_division(benchmark::State& state, std::vector<std::uint32_t> const& lengths, division_job const& job,
                     std::uint64_t steps) {
    auto const [seconds, sort_seconds] = time_steps(lengths, job);
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(seconds);
    division_figures const figures = measure_division(lengths, job, steps);
    state.counters["slowest_%"] = 100 * figures.over_least;
    state.counters["worst_step_%"] = 100 * figures.worst_over_least;
    state.counters["by_slot_%"] = 100 * figures.slots_over_least;
    state.counters["batches_%"] = 100 * figures.over_fewest_batches;
    state.counters["filler_%"] = 100 * figures.filler;
    state.counters["traffic"] = figures.traffic;
    state.counters["ns_each"] = seconds * 1e9 / static_cast<double>(job.samples);
    if (job.samples >= 16'384) state.counters["sorts"] = seconds / sort_seconds; // Smaller sorts are too quick to time.
    state.SetLabel(std::to_string(job.samples) + " samples on " + std::to_string(job.ranks) + " ranks");
}

void divide_real(benchmark::State& state) {
    if (!have_histograms()) return state.SkipWithError(no_histograms);
    auto const& [name, job] = real_division_jobs.at(static_cast<std::size_t>(state.range(0)));
    report_division(state, real_lengths(name), job, job.ranks == 8 ? 2000 : 300);
}

/// Arguments: the ranks, with 16 samples for each, and the median length. At 3,650 the batches are about 95% full.
void divide_log_normal(benchmark::State& state) {
    auto const ranks = static_cast<std::uint64_t>(state.range(0));
    constexpr std::uint64_t steps = 5; // More than a view keeps.
    report_division(state, heavy_tailed_lengths(steps * 16 * ranks, static_cast<double>(state.range(1)), 32'768),
                    {ranks, 16 * ranks, 32'768}, steps);
}

BENCHMARK(divide_real)->DenseRange(0, 3)->Apply(once);
BENCHMARK(divide_log_normal)->Args({1024, 3000})->Args({10'240, 3000})->Args({1024, 3650})->Apply(once);

} // namespace
