#include <dataparallel/plan/blend_run.hpp>

#include <support/yardsticks.hpp>

#include <cmath>

namespace {

constexpr std::uint64_t changed_sources = 1000;
constexpr std::uint64_t changes = 100;

/// In each change every source has a new weight, and ten sources grow.
dp::run_recipe recipe_after(std::uint64_t change) {
    dp::run_recipe recipe{
        .seed = 7, .batching = dp::batch_options{.size = 8, .batches_per_step = 128}, .until = {.step = 2'000'000}};
    for (std::uint64_t k = 0; k < changed_sources; ++k)
        recipe.sources.push_back({.name = "source-" + std::to_string(k),
                                  .weight = std::sqrt(static_cast<double>(1 + (k * 31 + change * 17) % 997)),
                                  .items = dp::indices(k % changes < change ? 1'010'000 : 1'000'000)});
    return recipe;
}

/// The changes are spread evenly over the steps.
std::string checkpoint_after_changes(std::uint64_t step) {
    std::optional<dp::checkpoint> at;
    for (std::uint64_t change = 0; change <= changes; ++change)
        at = dp::make_checkpoint(dp::blend_run(recipe_after(change), at).plan(),
                                 {.step = step * (change + 1) / (changes + 1)});
    return dp::to_string(at.value_or(dp::checkpoint()));
}

std::string const& late_checkpoint() {
    static std::string const text = checkpoint_after_changes(1'000'000);
    return text;
}

void resume_after_changes(benchmark::State& state) {
    dp::run_recipe const recipe = recipe_after(changes);
    auto const seconds_from = [&](std::string const& text) {
        return least_seconds(5, [&] {
            dp::blend_run const run(recipe, dp::parse_checkpoint(text));
            benchmark::DoNotOptimize(run.blend().origin(run.plan()[0][0][0]));
        });
    };
    double const early = seconds_from(checkpoint_after_changes(1000));
    double const late = seconds_from(late_checkpoint());
    dp::plan const plan = dp::blend_run(recipe, dp::parse_checkpoint(late_checkpoint())).plan();
    auto const now = [&] { return dp::make_checkpoint(plan, {.step = 1'000'001}); };
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(late);
    state.counters["over_step_1000"] = late / early;
    state.counters["MiB"] = static_cast<double>(late_checkpoint().size()) / (1 << 20);
    state.counters["make_ns"] = 1e9 * least_seconds(1000, [&] { benchmark::DoNotOptimize(now()); });
    state.counters["to_string_us"] = 1e6 * least_seconds(20, [&] { benchmark::DoNotOptimize(dp::to_string(now())); });
}

/// A draw gives a source and a document. The argument is how many consecutive positions are read at once.
void draw_after_changes(benchmark::State& state) {
    dp::run_recipe const recipe = recipe_after(changes);
    std::vector<dp::blend_source> sources;
    sources.reserve(recipe.sources.size());
    for (dp::named_source const& source : recipe.sources)
        sources.push_back({source.items.value_or(dp::order()), source.weight});
    dp::blend_view const changed = dp::blend_run(recipe, dp::parse_checkpoint(late_checkpoint())).blend();
    dp::blend_view const plain =
        dp::blend(sources, {.seed = 7, .size = changed.size(), .exhausted = dp::exhausted::repeat});
    constexpr std::uint64_t draws = 1 << 20;
    std::vector<dp::index> samples(dp::count(state.range(0)));
    auto const seconds_of = [&](dp::blend_view const& mixed) {
        return least_seconds(3, [&] {
            for (dp::index first = 0; first < draws; first += samples.size()) {
                dp::fill(mixed, mixed.size() / 2 + first, samples);
                for (dp::index const sample : samples) benchmark::DoNotOptimize(mixed.origin(sample));
            }
        });
    };
    double const seconds = seconds_of(changed);
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(seconds);
    state.counters["ns"] = seconds * 1e9 / draws;
    state.counters["over_plain"] = seconds / seconds_of(plain);
}

BENCHMARK(resume_after_changes)->Apply(once);
BENCHMARK(draw_after_changes)->Arg(1)->Arg(8)->Arg(1024)->Arg(65'536)->Apply(once);

} // namespace
