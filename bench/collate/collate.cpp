#include <dataparallel/collate/collate.hpp>
#include <dataparallel/collate/context_parallel.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/pack.hpp>

#include <support/histograms.hpp>
#include <support/yardsticks.hpp>

#include <cstring>
#include <map>

namespace {

constexpr std::size_t batch_tokens = 8192;
/// Enough batches that the branch predictor cannot learn their lengths.
constexpr std::size_t epoch_tokens = std::size_t{32} << 20;

struct workload {
    char const* histogram = "wikipedia_512";
    /// Each sample has its own place in a corpus far larger than the caches, where otherwise it has just been read.
    bool from_memory = false;
    dp::collate_options options{};
};

std::vector<std::uint32_t> const& epoch_lengths(std::string const& histogram) {
    static std::map<std::string, std::vector<std::uint32_t>> read;
    auto& lengths = read[histogram];
    if (!lengths.empty()) return lengths;
    auto const all = real_lengths(histogram);
    for (std::size_t tokens = 0; tokens < epoch_tokens; tokens += lengths.back())
        lengths.push_back(all[lengths.size() % all.size()]);
    return lengths;
}

/// Times `work(batch)` in turn with `plain(batch)`, and reports their ratio under the name `ratio`.
/// Each short stretch of batches counts with its least time in many passes, which leaves out other programs' turns.
template <class Work, class Plain>
void against(benchmark::State& state, char const* ratio, std::size_t batches, Work const& work, Plain const& plain) {
    constexpr std::size_t stretch = 64;
    auto const pass = [&](auto const& one, std::vector<double>& least) {
        least.resize(batches / stretch, std::numeric_limits<double>::max());
        for (std::size_t k = 0; k < least.size(); ++k) {
            auto const run = [&] {
                for (std::size_t batch = k * stretch; batch < (k + 1) * stretch; ++batch) one(batch);
            };
            least[k] = std::min(least[k], least_seconds(1, run));
        }
        return std::reduce(least.begin(), least.end());
    };
    std::vector<double> ours;
    std::vector<double> theirs;
    double seconds = 0;
    double yardstick = 0;
    for ([[maybe_unused]] auto _ : state) {
        for (int run = 0; run < 24; ++run) {
            seconds = pass(work, ours);
            yardstick = pass(plain, theirs);
        }
        state.SetIterationTime(seconds);
    }
    state.counters["us_a_batch"] = seconds * 1e6 / static_cast<double>(ours.size() * stretch);
    state.counters[ratio] = seconds / yardstick;
}

/// The yardstick is a `memcpy` of the `bytes` that `work` writes, between two buffers in the cache.
template <class Work>
void against_memcpy(benchmark::State& state, std::size_t batches, std::size_t bytes, Work const& work) {
    std::vector<char> const from(bytes, 1);
    std::vector<char> to(bytes);
    against(state, "times_memcpy", batches, work, [&](std::size_t /*batch*/) {
        std::memcpy(to.data(), from.data(), bytes);
        benchmark::DoNotOptimize(to.data());
    });
}

/// Packed batches with tokens, labels, positions and offsets.
template <class Token, class Int>
void collate_epoch(benchmark::State& state, workload const& load) {
    if (!have_histograms()) return state.SkipWithError(no_histograms);
    auto const& lengths = epoch_lengths(load.histogram);
    auto const plan =
        dp::indices(lengths.size()) | dp::shuffle({.seed = 7}) | dp::pack(lengths, {.max_tokens = batch_tokens});

    std::vector<Token> const corpus(load.from_memory ? epoch_tokens + batch_tokens : batch_tokens, 5);
    std::vector<std::size_t> starts(lengths.size());
    std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), std::size_t{0});
    std::vector<std::vector<std::span<Token const>>> records;
    for (auto const step : plan) {
        auto& of_batch = records.emplace_back();
        std::size_t read = 0;
        for (dp::index const sample : step[0]) {
            of_batch.emplace_back(corpus.data() + (load.from_memory ? starts[sample] : read), lengths[sample]);
            read += lengths[sample];
        }
    }

    std::vector<Int> tokens(batch_tokens);
    std::vector<Int> labels(batch_tokens);
    std::vector<Int> positions(batch_tokens);
    std::vector<std::int32_t> offsets(batch_tokens + 1);
    dp::token_buffers<Int> const out{.tokens = tokens, .labels = labels, .positions = positions, .offsets = offsets};
    std::size_t const slots = std::reduce(lengths.begin(), lengths.end(), std::size_t{0}) / plan.size();
    against_memcpy(state, plan.size(), 3 * slots * sizeof(Int), [&](std::size_t batch) {
        benchmark::DoNotOptimize(dp::collate(plan[batch][0], records[batch], out, load.options));
    });
}

void from_32_to_32(benchmark::State& state, workload const& load) {
    collate_epoch<std::int32_t, std::int32_t>(state, load);
}
void from_32_to_64(benchmark::State& state) { collate_epoch<std::int32_t, std::int64_t>(state, {}); }
void from_16_to_32(benchmark::State& state) { collate_epoch<std::uint16_t, std::int32_t>(state, {}); }
void from_16_to_64(benchmark::State& state) { collate_epoch<std::uint16_t, std::int64_t>(state, {}); }

/// Blocks of a fixed size, so that it is vectorised at -O2 too.
#if defined(__x86_64__)
[[gnu::target("avx2")]]
#endif
void widen(std::uint16_t const* __restrict from, std::int32_t* __restrict tokens, std::int32_t* __restrict labels,
           std::size_t slots) {
    for (std::size_t block = 0; block < slots; block += 64)
        for (std::size_t k = 0; k < 64; ++k) {
            tokens[block + k] = from[block + k];
            labels[block + k] = from[block + k + 1];
        }
}

/// Shuffled rows of 2,049 tokens in main memory as just tokens and labels, beside a loop that takes a batch in one run.
void rows_to_tokens_and_labels(benchmark::State& state) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2")) return state.SkipWithError("the plain loop needs AVX2");
#endif
    constexpr std::size_t width = 2048;
    constexpr std::size_t rows = 8;
    constexpr std::size_t batches = 4096;
    std::vector<std::uint16_t> const corpus(batches * rows * (width + 1), 5);
    auto const plan = dp::indices(batches * rows) | dp::shuffle({.seed = 7}) | dp::batch({.size = rows});
    std::vector<std::span<std::uint16_t const>> records;
    for (auto const step : plan)
        for (dp::index const row : step[0]) records.emplace_back(corpus.data() + row * (width + 1), width + 1);

    dp::token_batch<std::int32_t, dp::batch_allocator<>> out;
    auto const collate = [&](std::size_t batch) {
        benchmark::DoNotOptimize(dp::collate(plan[batch][0], std::span(records).subspan(batch * rows, rows), out,
                                             {.drop_last_token = true, .arrays = {.labels = true}}));
    };
    auto const runs = dp::indices(batches) | dp::shuffle({.seed = 7});
    collate(0);
    against(state, "times_plain_loop", batches, collate, [&](std::size_t batch) {
        widen(corpus.data() + runs[batch] * rows * width, out.tokens.data(), out.labels.data(), rows * width);
        benchmark::DoNotOptimize(out.tokens.data());
    });
}

/// A zigzag slice of each of 16 sequences, for one of two ranks, of all the arrays of a batch.
void slice_batch(benchmark::State& state) {
    constexpr std::size_t batches = 4096;
    dp::token_batch<std::int32_t> whole;
    dp::token_batch<std::int32_t> slice;
    dp::collate(std::vector(16, std::vector<std::int32_t>(batch_tokens / 16)), whole);
    against_memcpy(state, batches, batch_tokens / 2 * (4 * sizeof(std::int32_t) + 1), [&](std::size_t /*batch*/) {
        benchmark::DoNotOptimize(dp::cp_slice(whole, slice, {.rank = 0, .ranks = 2}));
    });
}

BENCHMARK_CAPTURE(from_32_to_32, wikipedia, workload{})->Apply(once);
BENCHMARK_CAPTURE(from_32_to_32, squad, workload{.histogram = "squad_384"})->Apply(once);
BENCHMARK_CAPTURE(from_32_to_32, openchat, workload{.histogram = "openchat_2048"})->Apply(once);
BENCHMARK_CAPTURE(from_32_to_32, from_memory, workload{.from_memory = true})->Apply(once);
BENCHMARK_CAPTURE(from_32_to_32, end_of_document, workload{.options = {.end_of_document = 2}})->Apply(once);
BENCHMARK(from_32_to_64)->Apply(once);
BENCHMARK(from_16_to_32)->Apply(once);
BENCHMARK(from_16_to_64)->Apply(once);
BENCHMARK(rows_to_tokens_and_labels)->Apply(once);
BENCHMARK(slice_batch)->Apply(once);

} // namespace
