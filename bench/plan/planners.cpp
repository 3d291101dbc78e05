#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/balance.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/bucket.hpp>
#include <dataparallel/plan/checkpoint.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/plan/stats.hpp>
#include <dataparallel/plan/stored.hpp>

#include <support/files.hpp>
#include <support/histograms.hpp>
#include <support/memory.hpp>
#include <support/yardsticks.hpp>

#include <ranges>

namespace {

using length_vector = std::vector<std::uint32_t>;

length_vector const& wikipedia() {
    static length_vector const lengths = real_lengths("wikipedia_512");
    return lengths;
}

length_vector wikipedia_repeated(std::size_t size) {
    length_vector lengths(size);
    for (std::size_t k = 0; k < size; ++k) lengths[k] = wikipedia()[k % wikipedia().size()];
    return lengths;
}

dp::order shuffled(std::uint64_t size) { return dp::indices(size) | dp::shuffle({.seed = 7}); }

dp::plan packed(length_vector const& lengths, std::uint64_t budget = 512) {
    return shuffled(lengths.size()) | dp::pack(lengths, {.max_tokens = budget, .batches_per_step = 8});
}

dp::plan pack_512(length_vector const& lengths) { return packed(lengths); }

dp::plan bucket_4096(length_vector const& lengths) {
    return shuffled(lengths.size()) | dp::bucket(lengths, {.max_tokens = 4096, .batches_per_step = 8});
}

void read_back(dp::plan const& plan) {
    std::uint64_t sum = 0;
    for (auto step : plan)
        for (auto batch : step)
            for (dp::index const sample : batch) sum += sample;
    benchmark::DoNotOptimize(sum);
}

struct usage {
    double nanoseconds; ///< For each sample.
    double peak_bytes;  ///< For each sample.
};

template <class MakePlan>
usage measure(std::uint64_t samples, int runs, MakePlan const& make_plan) {
    double seconds = 0;
    double const peak = peak_bytes_during([&] { seconds = least_seconds(runs, [&] { read_back(make_plan()); }); });
    return {seconds * 1e9 / static_cast<double>(samples), peak / static_cast<double>(samples)};
}

void report(benchmark::State& state, usage const& used, std::uint64_t samples) {
    for ([[maybe_unused]] auto _ : state)
        state.SetIterationTime(used.nanoseconds * 1e-9 * static_cast<double>(samples));
    state.counters["ns_each"] = used.nanoseconds;
    state.counters["peak_bytes_each"] = used.peak_bytes;
}

/// Shuffles, plans and reads back Wikipedia's lengths.
void against_sort(benchmark::State& state, dp::plan (*make_plan)(length_vector const&)) {
    if (!have_histograms()) return state.SkipWithError(no_histograms);
    length_vector const& lengths = wikipedia();
    static double const sort_seconds = sort_yardstick(lengths.size());
    usage const used = measure(lengths.size(), 5, [&] { return make_plan(lengths); });
    report(state, used, lengths.size());
    dp::plan_stats const stats = dp::stats(make_plan(lengths));
    state.counters["of_a_sort"] = used.nanoseconds * 1e-9 * static_cast<double>(lengths.size()) / sort_seconds;
    state.SetLabel(dp::to_string(stats));
}

void ten_times_the_samples(benchmark::State& state, dp::plan (*make_plan)(length_vector const&)) {
    if (!have_histograms()) return state.SkipWithError(no_histograms);
    auto const at_size = [&](std::size_t size) {
        length_vector const lengths = wikipedia_repeated(size);
        return measure(size, 5, [&] { return make_plan(lengths); });
    };
    usage const small = at_size(10'000'000);
    usage const large = at_size(100'000'000);
    report(state, large, 100'000'000);
    state.counters["time_over_10M"] = large.nanoseconds / small.nanoseconds;
    state.counters["memory_over_10M"] = large.peak_bytes / small.peak_bytes;
}

/// Arguments: the samples, and the budget's power of two. Lengths are uniform up to half of the budget.
void distinct_lengths(benchmark::State& state) {
    std::uint64_t const budget = std::uint64_t{1} << state.range(1);
    length_vector lengths(static_cast<std::size_t>(state.range(0)));
    std::mt19937_64 random(1);
    for (auto& length : lengths) length = static_cast<std::uint32_t>(random() % (budget / 2) + 1);
    report(state, measure(lengths.size(), 2, [&] { return packed(lengths, budget); }), lengths.size());
    state.counters["fill"] = dp::stats(packed(lengths, budget), {.cost = dp::cost::linear}).fill;
}

void tightness(benchmark::State& state, char const* name, std::uint64_t budget) {
    if (!have_histograms()) return state.SkipWithError(no_histograms);
    length_vector const lengths = real_lengths(name);
    report(state, measure(lengths.size(), 3, [&] { return packed(lengths, budget); }), lengths.size());
    state.SetLabel(dp::to_string(dp::stats(packed(lengths, budget))));
}

void resume_last_step(benchmark::State& state) {
    if (!have_histograms()) return state.SkipWithError(no_histograms);
    dp::plan const plan = packed(wikipedia());
    auto const seconds_at = [&](std::uint64_t step) {
        dp::checkpoint const at = dp::make_checkpoint(plan, {.step = step});
        constexpr int resumes = 100; // One is too short for the clock.
        return least_seconds(2000,
                             [&] {
                                 for (int k = 0; k < resumes; ++k) {
                                     auto const mine = plan | dp::resume(at) | dp::deal({.rank = 3, .ranks = 4});
                                     benchmark::DoNotOptimize(mine[0][0][0]);
                                 }
                             }) /
               resumes;
    };
    double const first = seconds_at(0);
    double const last = seconds_at(plan.size() - 1);
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(last);
    state.counters["ns"] = last * 1e9;
    state.counters["over_first_step"] = last / first;
}

/// The sum of squared lengths over that of ranks which all wait for the slowest; a rank has one slot in a step.
double balance_of(dp::plan const& plan) {
    double work = 0;
    double waited = 0;
    for (auto step : plan) {
        double slowest = 0;
        for (auto batch : step) {
            auto const cost = static_cast<double>(dp::cost::quadratic(batch).value());
            work += cost;
            slowest = std::max(slowest, cost);
        }
        waited += slowest * static_cast<double>(step.size());
    }
    return 100 * work / waited;
}

void balance(benchmark::State& state, char const* name, std::uint64_t budget) {
    if (!have_histograms()) return state.SkipWithError(no_histograms);
    dp::plan const plan = packed(real_lengths(name), budget);
    for ([[maybe_unused]] auto _ : state)
        state.SetIterationTime(
            least_seconds(1, [&] { state.counters["window_64"] = balance_of(plan | dp::balance()); }));
    state.counters["unbalanced"] = balance_of(plan);
    state.counters["whole_epoch"] = balance_of(plan | dp::balance({.window = dp::no_limit}));
}

/// Lengths that are generated, so that only the plan takes memory.
void billion_in_windows(benchmark::State& state) {
    auto const at_size = [](std::uint64_t size) {
        auto const lengths = std::views::iota(std::uint64_t{0}, size) | std::views::transform([](std::uint64_t sample) {
                                 return (sample * 0x9e3779b97f4a7c15 >> 55) + 1;
                             });
        return measure(size, 1, [&] {
            return shuffled(size) | dp::pack(lengths, {.max_tokens = 2048, .batches_per_step = 8, .window = 1'000'000});
        });
    };
    usage const small = at_size(100'000'000);
    usage const large = at_size(1'000'000'000);
    report(state, large, 1'000'000'000);
    state.counters["peak_MiB"] = large.peak_bytes * 1e9 / (1 << 20);
    state.counters["time_over_100M"] = large.nanoseconds / small.nanoseconds;
}

/// The slowest of 100 openings, each of which reads one step. The file is in the page cache.
void open_stored_plan(benchmark::State& state) {
    if (!have_histograms()) return state.SkipWithError(no_histograms);
    scratch_folder const folder;
    length_vector const lengths = wikipedia_repeated(100'000'000);
    dp::plan plan;
    double const planning = least_seconds(1, [&] { plan = packed(lengths); });
    dp::save_plan(plan, folder / "plan");
    double slowest = 0;
    for (std::uint64_t k = 0; k < 100; ++k) {
        dp::checkpoint const at = dp::make_checkpoint(plan, {.step = (plan.size() - 1) * k / 99});
        slowest = std::max(slowest, least_seconds(1, [&] {
                               dp::plan const rest = dp::open_plan(folder / "plan") | dp::resume(at);
                               benchmark::DoNotOptimize(rest[0].tokens());
                           }));
    }
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(slowest);
    state.counters["percent_of_planning"] = 100 * slowest / planning;
}

BENCHMARK_CAPTURE(against_sort, pack, pack_512)->Apply(once);
BENCHMARK_CAPTURE(against_sort, bucket, bucket_4096)->Apply(once);
BENCHMARK_CAPTURE(ten_times_the_samples, pack, pack_512)->Apply(once);
BENCHMARK_CAPTURE(ten_times_the_samples, bucket, bucket_4096)->Apply(once);
BENCHMARK(distinct_lengths)->ArgsProduct({{100'000, 1'000'000}, {20, 31}})->Apply(once);
BENCHMARK_CAPTURE(tightness, squad, "squad_384", 384)->Apply(once);
BENCHMARK_CAPTURE(tightness, openchat, "openchat_2048", 2048)->Apply(once);
BENCHMARK_CAPTURE(tightness, mooncake, "mooncake_conversation", 131'072)->Apply(once);
BENCHMARK(resume_last_step)->Apply(once);
BENCHMARK_CAPTURE(balance, openchat, "openchat_2048", 32'768)->Apply(once);
BENCHMARK_CAPTURE(balance, wikipedia, "wikipedia_512", 512)->Apply(once);
BENCHMARK_CAPTURE(balance, mooncake, "mooncake_conversation", 131'072)->Apply(once);
BENCHMARK(open_stored_plan)->Apply(once);
BENCHMARK(billion_in_windows)->Apply(once);

} // namespace
