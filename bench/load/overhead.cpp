#include <dataparallel/load/loader.hpp>
#include <dataparallel/order/block_shuffle.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/batch.hpp>

#include <support/yardsticks.hpp>

namespace {

constexpr std::uint64_t free_samples = 10'000'000;

/// Record k is the number k.
struct free_source {
    struct block {
        dp::index first;
        dp::index operator[](std::size_t k) const { return first + k; }
    };
    static std::uint64_t size() { return free_samples; }
    static dp::record_origin origin(dp::index record) { return {"free", record}; }
    static std::uint64_t bytes(dp::record_run run) { return 8 * run.size; }
    static dp::record_run unit(dp::index record) { return {record, 1}; }
    static block read(dp::record_run run) { return {run.first}; }
};

dp::order free_samples_in_blocks(std::uint64_t block_size) {
    return dp::indices(free_samples) | dp::block_shuffle({.seed = 7, .block_size = block_size, .buffer_blocks = 12});
}

/// Times `work`, which handles `samples` samples, against as many elements of a `std::shuffle` of 10M.
template <class Work>
void share_of_std_shuffle(benchmark::State& state, std::uint64_t samples, Work work) {
    double const yardstick = shuffle_yardstick(free_samples);
    double seconds = 0;
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(seconds = least_seconds(3, work));
    state.counters["ns_each"] = seconds * 1e9 / static_cast<double>(samples);
    state.counters["of_shuffle"] = state.counters["ns_each"] / (yardstick * 1e9 / free_samples);
}

/// The argument is the number of workers; all else is as by default.
void loader_overhead(benchmark::State& state, dp::order const& order) {
    dp::plan plan = order | dp::batch({.size = 256});
    share_of_std_shuffle(state, free_samples, [&] {
        dp::index sum = 0;
        for (auto const& batch : dp::loader([&](std::uint64_t) { return plan; }, free_source(), std::identity(),
                                            dp::collect, {.workers = state.range(0)}))
            sum = std::accumulate(batch.data.begin(), batch.data.end(), sum);
        if (sum != free_samples * (free_samples - 1) / 2) state.SkipWithError("samples were lost");
    });
}

/// The arguments are the block's size, and the indices asked for at a time.
void block_shuffle_indices(benchmark::State& state) {
    dp::order const order = free_samples_in_blocks(static_cast<std::uint64_t>(state.range(0)));
    std::vector<dp::index> buffer(static_cast<std::size_t>(state.range(1)));
    constexpr std::uint64_t samples = 1'000'000;
    share_of_std_shuffle(state, samples, [&] {
        for (std::size_t first = 0; first < samples; first += buffer.size()) {
            if (buffer.size() == 1)
                buffer[0] = order[first];
            else
                dp::fill(order, first, buffer);
            benchmark::DoNotOptimize(buffer.data());
        }
    });
}

BENCHMARK_CAPTURE(loader_overhead, in_sequence, dp::indices(free_samples))->DenseRange(1, 2)->Apply(once);
BENCHMARK_CAPTURE(loader_overhead, shuffled, dp::indices(free_samples) | dp::shuffle())->DenseRange(0, 2)->Apply(once);
BENCHMARK_CAPTURE(loader_overhead, blocks_of_1000, free_samples_in_blocks(1000))->DenseRange(1, 2)->Apply(once);
BENCHMARK(block_shuffle_indices)->Args({100, 2000})->Args({1000, 2000})->Args({1000, 1})->Apply(once);

} // namespace
