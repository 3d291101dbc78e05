#include <support/divisions.hpp>
#include <support/histograms.hpp>
#include <support/yardsticks.hpp>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace {

/// Seconds to read one step's lengths and divide it, on average over an epoch.
double seconds_for_a_step(std::vector<std::uint32_t> const& lengths, division_job const& job) {
    dp::dealt_view const mine = job.first_rank(lengths, 0);
    double const epoch = least_seconds(3, [&] {
        for (auto step : mine) benchmark::DoNotOptimize(step.size());
    });
    return epoch / static_cast<double>(mine.size());
}

void report_division(benchmark::State& state, std::vector<std::uint32_t> const& lengths, division_job const& job,
                     std::uint64_t steps) {
    double const seconds = seconds_for_a_step(lengths, job);
    double sort_seconds = std::numeric_limits<double>::max();
    for (int run = 0; run < 3; ++run) sort_seconds = std::min(sort_seconds, sort_yardstick(job.samples));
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
    report_division(state, real_lengths(name), job, 500);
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
