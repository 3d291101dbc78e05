#include <dataparallel/storage/local.hpp>

#include <fashion/sorted_data.hpp>
#include <support/files.hpp>
#include <support/yardsticks.hpp>

namespace {

struct fashion_pictures {
    fashion_pictures() {
        scratch_folder const folder;
        store_sorted(debian_fashion_folder, folder.path());
        dp::local_storage const disk({.root = folder.path()});
        train = read_pictures(open_pictures(disk, "train.bin"));
        test = read_pictures(open_pictures(disk, "test.bin"));
    }

    /// After 5 epochs, over seeds 0 to 4. A step's gradient is the sum over its lanes, as it is over ranks.
    double mean_accuracy(shuffling how, epoch_shape shape) const {
        constexpr std::uint64_t seeds = 5;
        double sum = 0;
        for (shape.seed = 0; shape.seed < seeds; ++shape.seed) {
            classifier model;
            for (std::uint64_t epoch = 0; epoch < 5; ++epoch) {
                for (auto const step : plan_epoch(train.size(), how, shape, epoch)) {
                    for (auto const batch : step)
                        for (dp::index const sample : batch) model.learn(train[sample]);
                    model.update(step.samples(), epoch);
                }
            }
            sum += model.accuracy(test);
        }
        return sum / seeds;
    }

    std::vector<picture> train;
    std::vector<picture> test;
};

/// Arguments: the lanes, and the blocks in each one's buffer, of which 12 are 2% of the data.
void sorted_fashion_accuracy(benchmark::State& state) {
    if (!std::filesystem::exists(debian_fashion_folder))
        return state.SkipWithError("skipped: install dataset-fashion-mnist");
    static fashion_pictures const data;
    static double const full = data.mean_accuracy(shuffling::full, {});
    epoch_shape const shape{.lanes = static_cast<std::uint64_t>(state.range(0)),
                            .buffer_blocks = static_cast<std::uint64_t>(state.range(1))};
    for ([[maybe_unused]] auto _ : state) {
        state.counters["random"] = data.mean_accuracy(shuffling::corgipile, shape);
        state.counters["stratified"] = data.mean_accuracy(shuffling::stratified, shape);
    }
    state.counters["full"] = full;
    state.counters["points_behind"] = full - state.counters["stratified"];
}

BENCHMARK(sorted_fashion_accuracy)->Args({1, 12})->Args({4, 3})->Args({4, 12})->Iterations(1)->Unit(benchmark::kSecond);

} // namespace
