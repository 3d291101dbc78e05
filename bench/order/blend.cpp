#include <dataparallel/order/blend.hpp>

#include <support/memory.hpp>
#include <support/yardsticks.hpp>

#include <cmath>

namespace {

constexpr std::size_t blended_draws = 10'000'000;

/// Weights with no short cycle, which is the slowest case.
std::vector<dp::blend_source> irrational_sources(std::size_t number) {
    std::vector<dp::blend_source> sources(number);
    for (std::size_t k = 0; k < number; ++k)
        sources[k] = {dp::indices(1'000'000'000), std::sqrt(static_cast<double>(k + 1))};
    return sources;
}

/// The yardstick: each draw scans every source for the one furthest behind its share.
void scan_every_source(std::vector<dp::blend_source> const& sources, std::span<dp::index> out) {
    double total = 0;
    for (auto const& source : sources) total += source.weight;
    std::vector<double> shares(sources.size());
    std::vector<double> drawn(sources.size());
    for (std::size_t k = 0; k < sources.size(); ++k) shares[k] = sources[k].weight / total;
    for (std::size_t position = 0; position < out.size(); ++position) {
        std::size_t behind = 0;
        double most = -1;
        for (std::size_t k = 0; k < shares.size(); ++k) {
            if (double const lag = shares[k] * static_cast<double>(position + 1) - drawn[k]; lag > most) {
                most = lag;
                behind = k;
            }
        }
        out[position] = behind * 1'000'000'000 + static_cast<dp::index>(drawn[behind]++);
    }
    benchmark::DoNotOptimize(out.data());
}

/// Makes a blend and reads all of it. The yardstick does not shuffle, and is timed on fewer draws where it is slow.
void time_blend(benchmark::State& state, std::vector<dp::blend_source> const& sources, dp::blend_options options = {}) {
    options.size = blended_draws;
    std::vector<dp::index> out(blended_draws);
    std::size_t const scanned = std::min(blended_draws, 300'000'000 / sources.size());
    double const scan_each = least_seconds(3, [&] { scan_every_source(sources, std::span(out).first(scanned)); }) /
                             static_cast<double>(scanned);
    auto const each = [&](bool shuffle) {
        options.shuffle = shuffle;
        return least_seconds(3, [&] { dp::fill(dp::blend(sources, options), 0, out); }) / blended_draws;
    };
    double const plain = each(false);
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(plain * blended_draws);
    state.counters["ns_each"] = plain * 1e9;
    state.counters["times_faster"] = scan_each / plain;
    state.counters["with_shuffles"] = scan_each / each(true);
}

/// `number` changes, `apart` draws apart, that move the weights evenly towards 1.
std::vector<dp::weight_change> annealing(std::vector<dp::blend_source> const& sources, std::uint64_t number,
                                         std::uint64_t apart) {
    std::vector<dp::weight_change> changes(number);
    for (std::uint64_t k = 0; k < number; ++k) {
        changes[k].position = (k + 1) * apart;
        double const done = static_cast<double>(k) / static_cast<double>(number);
        for (auto const& source : sources) changes[k].weights.push_back(source.weight * (1 - done) + done);
    }
    return changes;
}

void blend_sources(benchmark::State& state) {
    time_blend(state, irrational_sources(static_cast<std::size_t>(state.range(0))));
}

void blend_by_size(benchmark::State& state) {
    auto sources = irrational_sources(static_cast<std::size_t>(state.range(0)));
    for (auto& source : sources) {
        source.items = dp::indices(static_cast<std::uint64_t>(source.weight * 1e9));
        source.weight = static_cast<double>(source.items.size());
    }
    time_blend(state, sources, {.shares = dp::blend_shares::exact});
}

void blend_with_changes(benchmark::State& state) {
    auto const sources = irrational_sources(static_cast<std::size_t>(state.range(0)));
    time_blend(state, sources, {.changes = annealing(sources, 100, blended_draws / 101)});
}

void ten_thousand_changes(benchmark::State& state) {
    auto const sources = irrational_sources(30);
    dp::blend_options const options{.size = 1'000'000'000'000,
                                    .exhausted = dp::exhausted::repeat,
                                    .changes = annealing(sources, 10'000, 99'990'000)};
    auto const make = [&] { benchmark::DoNotOptimize(dp::blend(sources, options).size()); };
    state.counters["peak_MiB"] = peak_bytes_during(make) / (1 << 20);
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(least_seconds(3, make));
}

void trillion_draws(benchmark::State& state) {
    constexpr std::uint64_t draws = 1'000'000'000'000;
    constexpr std::uint64_t lookups = 10'000;
    double first = 0;
    double last = 0;
    double const peak = peak_bytes_during([&] {
        auto const mixed = dp::blend(irrational_sources(30), {.size = draws, .exhausted = dp::exhausted::repeat});
        auto const from = [&](dp::index start) {
            return least_seconds(50, [&] {
                for (dp::index k = 0; k < lookups; ++k) benchmark::DoNotOptimize(mixed[start + k]);
            });
        };
        first = from(0);
        last = from(draws - lookups);
    });
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(last);
    state.counters["ns_each"] = last * 1e9 / lookups;
    state.counters["last_over_first"] = last / first;
    state.counters["peak_MiB"] = peak / (1 << 20);
}

BENCHMARK(blend_sources)->Arg(3)->Arg(100)->Arg(1000)->Apply(once);
BENCHMARK(blend_by_size)->Arg(3)->Arg(100)->Arg(1000)->Apply(once);
BENCHMARK(blend_with_changes)->Arg(3)->Arg(100)->Arg(1000)->Apply(once);
BENCHMARK(ten_thousand_changes)->Apply(once);
BENCHMARK(trillion_draws)->Apply(once);

} // namespace
