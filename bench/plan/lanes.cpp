#include <dataparallel/order/blend.hpp>
#include <dataparallel/order/block_shuffle.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/bucket.hpp>
#include <dataparallel/plan/concatenate.hpp>
#include <dataparallel/plan/deal.hpp>
#include <dataparallel/plan/pack.hpp>

#include <support/histograms.hpp>
#include <support/yardsticks.hpp>

#include <cstdint>
#include <map>
#include <numeric>
#include <span>
#include <vector>

namespace lane_benchmarks {
namespace {

constexpr std::uint64_t block = 400;
constexpr std::uint64_t buffer = 4;

std::span<std::uint32_t const> lengths() {
    static std::vector<std::uint32_t> const all = real_lengths("wikipedia_512");
    return all;
}

dp::order in_blocks(std::uint64_t size, std::uint64_t lanes, std::uint64_t seed = 7) {
    return dp::indices(size) |
           dp::block_shuffle({.seed = seed, .block_size = block, .buffer_blocks = buffer, .lanes = lanes});
}

/// The blocks that a rank for each lane needs, filler included, over those that the job needs.
/// `visit_blocks(sample, visit)` names a sample's blocks.
template <class VisitBlocks>
double times_read(dp::plan const& plan, std::uint64_t ranks, VisitBlocks const& visit_blocks) {
    std::vector<std::uint64_t> last_reader(lengths().size() / block + 2, ranks);
    std::uint64_t reads = 0;
    std::uint64_t needed = 0;
    for (std::uint64_t rank = 0; rank < ranks; ++rank) {
        auto const use = [&](std::uint64_t number) {
            needed += last_reader[number] == ranks ? 1U : 0U;
            reads += last_reader[number] != rank ? 1U : 0U;
            last_reader[number] = rank;
        };
        for (auto const step : plan | dp::deal({.rank = rank, .ranks = ranks}))
            for (auto const batch : step)
                for (dp::index const sample : batch) visit_blocks(sample, use);
    }
    return static_cast<double>(reads) / static_cast<double>(needed);
}

template <class MakePlan>
dp::plan timed(benchmark::State& state, MakePlan const& make_plan) {
    dp::plan plan;
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(least_seconds(1, [&] { plan = make_plan(); }));
    return plan;
}

/// The arguments are whether to pad, and the lanes. One lane has a window of one buffer, and must run first.
void planners_in_lanes(benchmark::State& state) {
    static std::map<bool, std::uint64_t> batches_of_one_lane;
    if (!have_histograms()) return state.SkipWithError(no_histograms);
    bool const pads = state.range(0) != 0;
    auto const lanes = static_cast<std::uint64_t>(state.range(1));
    dp::order const samples = in_blocks(lengths().size(), lanes);
    dp::count const window = lanes == 1 ? dp::count(block * buffer) : dp::no_limit;
    dp::plan const plan = timed(state, [&] {
        return pads ? samples | dp::bucket(lengths(), {.max_tokens = 4096, .batches_per_step = lanes, .window = window})
                    : samples | dp::pack(lengths(), {.max_tokens = 4096, .batches_per_step = lanes, .window = window});
    });
    std::uint64_t const batches = plan.size() * lanes;
    auto const tokens = std::accumulate(lengths().begin(), lengths().end(), std::uint64_t{0});
    state.counters["percent_over_bound"] =
        100 * (4096 * static_cast<double>(batches) / static_cast<double>(tokens) - 1);
    if (lanes == 1) {
        batches_of_one_lane[pads] = batches;
        return;
    }
    if (batches_of_one_lane.contains(pads))
        state.counters["percent_over_one_lane"] =
            100 * (static_cast<double>(batches) / static_cast<double>(batches_of_one_lane[pads]) - 1);
    state.counters["times_read"] =
        times_read(plan, lanes, [](dp::index sample, auto const& use) { use(sample / block); });
}
BENCHMARK(planners_in_lanes)->ArgsProduct({{0, 1}, {1, 8, 64, 512}})->Apply(once);

void rows_in_lanes(benchmark::State& state) {
    if (!have_histograms()) return state.SkipWithError(no_histograms);
    auto const lanes = static_cast<std::uint64_t>(state.range(0));
    dp::token_rows const rows = in_blocks(lengths().size(), lanes) | dp::concatenate(lengths(), {.length = 2048});
    dp::plan const plan = timed(state, [&] { return rows | dp::batch({.size = 2, .batches_per_step = lanes}); });
    state.counters["times_read"] = times_read(plan, lanes, [&](dp::index row, auto const& use) {
        for (dp::piece const part : rows.pieces(row)) use(part.sample / block);
    });
}
BENCHMARK(rows_in_lanes)->Arg(8)->Arg(64)->Arg(512)->Apply(once);

/// A quarter of the documents and the rest, at 1:3, packed.
void blend_in_lanes(benchmark::State& state) {
    if (!have_histograms()) return state.SkipWithError(no_histograms);
    auto const lanes = static_cast<std::uint64_t>(state.range(0));
    std::uint64_t const first = lengths().size() / 4 / block * block;
    dp::blend_view const mixed =
        dp::blend({{in_blocks(first, lanes, 1), 1}, {in_blocks(3 * first, lanes, 2), 3}}, {.size = 4 * first});
    dp::column const joined = mixed.join({lengths().first(first), lengths().subspan(first)});
    dp::plan const plan =
        timed(state, [&] { return mixed | dp::pack(joined, {.max_tokens = 4096, .batches_per_step = lanes}); });
    state.counters["times_read"] = times_read(plan, lanes, [&](dp::index sample, auto const& use) {
        auto const origin = mixed.origin(sample);
        use((origin.source * first + origin.item) / block);
    });
}
BENCHMARK(blend_in_lanes)->Arg(8)->Arg(64)->Arg(512)->Apply(once);

} // namespace
} // namespace lane_benchmarks
