#include "plans.hpp"

#include <support/divisions.hpp>
#include <support/histograms.hpp>

#include <cmath>
#include <iterator>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

namespace {

dp::plan_quality quality_of(auto const& steps, dp::quality_options const& options = {}) {
    return dp::stats(steps, {.quality = options}).quality.value_or(dp::plan_quality{});
}

/// A mean over each step puts too much of the loss on long samples; one denominator for all steps does not.
void check_unbiased_weight(length_list const& lengths) {
    dp::plan const plan =
        shuffled(lengths.size()) | dp::bucket(lengths, {.max_tokens = 131'072, .batches_per_step = 8}) | dp::balance();
    length_list sorted = lengths;
    std::ranges::sort(sorted);
    std::uint32_t const threshold = sorted[sorted.size() * 9 / 10];
    double by_step = 0;
    double by_mean = 0;
    for (std::uint64_t done = 0; done < plan.size(); done += 20) { // As if it restarted every 20 steps.
        dp::plan const rest = resumed_at(plan, done);
        double const weight = 1 / dp::mean_step(rest).samples;
        for (auto step : rest | std::views::take(20))
            for (auto batch : step)
                for (dp::index const sample : batch) {
                    by_step += lengths[sample] >= threshold ? 1 / static_cast<double>(step.samples()) : 0;
                    by_mean += lengths[sample] >= threshold ? weight : 0;
                }
    }
    auto const steps = static_cast<double>(plan.size());
    CHECK(by_step / steps > 0.3);
    CHECK(std::abs(quality_of(plan).loss_by_length.back() - by_step / steps) < 0.005);
    CHECK(std::abs(by_mean / steps - 0.1) < 0.001);
    dp::plan const fair = shuffled(lengths.size()) | dp::steps(lengths, {.samples = 256, .tail = dp::tail::drop});
    CHECK(std::abs(quality_of(fair).loss_by_length.back() - 0.1) < 1e-9);
}

} // namespace

TEST_CASE("a weight from the mean step gives the longest tenth a tenth of the loss") {
    check_unbiased_weight(heavy_tailed_lengths(6000, 8000, 131'072));
    if (have_histograms())
        check_unbiased_weight(real_lengths("mooncake_conversation"));
    else
        WARN(no_histograms);
}

TEST_CASE("the mean step is that of the whole epoch") {
    dp::plan const plan = dp::indices(5) | dp::steps(length_list{2, 4, 6, 8, 11}, {.samples = 3});
    dp::step_means const mean = dp::mean_step(resumed_at(plan | dp::skip_steps({.first = 0, .steps = 1}), 1));
    CHECK(mean.samples == 2.5);
    CHECK(mean.tokens == 16);
    CHECK(mean.targets == 13);
    CHECK(dp::mean_step(dp::indices(1'000'000'000'000) | dp::batch({.size = 4, .batches_per_step = 8})).samples == 32);
    CHECK(dp::mean_step(dp::plan()).samples == 0);
}

TEST_CASE("8 ranks get exactly the 64 rollouts of each step") {
    length_list const lengths = heavy_tailed_lengths(640, 2000, 16'384);
    dp::plan const plan = dp::indices(640) | dp::steps(lengths, {.samples = 64});
    std::vector<index_list> found(10);
    for (int rank = 0; rank < 8; ++rank)
        for (auto step : plan | dp::divide({.rank = rank, .ranks = 8, .max_tokens = 16'384}))
            for (auto batch : step)
                if (!batch.is_filler()) std::ranges::copy(batch, std::back_inserter(found[step.number()]));
    for (std::uint64_t step = 0; step < 10; ++step) {
        index_list expected(64);
        std::iota(expected.begin(), expected.end(), 64 * step);
        std::ranges::sort(found[step]);
        CHECK(found[step] == expected);
    }
}

TEST_CASE("under steps, the copies of a repeated source share a batch no more than under batch") {
    length_list const lengths = heavy_tailed_lengths(1000, 1000, 32'768);
    dp::order const order =
        dp::blend({{dp::indices(1000)}}, {.seed = 7, .size = 4000, .exhausted = dp::exhausted::repeat});
    CHECK(quality_of(order | dp::bucket(lengths, {.max_tokens = 32'768})).copies_in_batch > 0.2);
    for (int const samples : {125, 128}) {
        dp::plan const steps = order | dp::steps(lengths, {.samples = samples});
        CHECK(quality_of(steps | dp::divide({.ranks = 8, .max_tokens = 32'768})).copies_in_batch <=
              quality_of(order | dp::batch({.size = samples / 8})).copies_in_batch);
    }
}

TEST_CASE("each draw has its own position and key, the same on other ranks and after a resume") {
    std::vector<double> weights(1010, 1.0);
    std::fill_n(weights.begin(), 10, 100.0);
    dp::order const order = dp::indices(1010) | dp::weighted(weights, {.seed = 7, .size = 1000});
    length_list const lengths = random_lengths(1010, 50);
    auto const keys_of = [](dp::dealt_view const& mine, std::map<dp::index, std::uint64_t>& keys) {
        for (auto const step : mine)
            for (auto const batch : step)
                for (std::size_t k = 0; k < batch.size() && !batch.is_filler(); ++k)
                    keys[batch.position(k)] =
                        dp::sample_context{{0, step, batch, 0, nullptr, {}}, batch[k], k}.draw_key(7);
    };
    for (dp::plan const& plan :
         {order | dp::steps(lengths, {.samples = 100}),
          order | dp::pack(lengths, {.max_tokens = 128, .batches_per_step = 20, .window = 300})}) {
        std::map<dp::index, std::uint64_t> keys;
        keys_of(plan | dp::deal({}), keys);
        REQUIRE(keys.size() == 1000);
        CHECK(keys.rbegin()->first == 999);
        auto const values = keys | std::views::values;
        CHECK(std::set(values.begin(), values.end()).size() == 1000);
        std::map<dp::index, std::uint64_t> later;
        for (int rank = 0; rank < 3; ++rank)
            keys_of(resumed_at(plan, 4) | dp::divide({.rank = rank, .ranks = 3, .max_tokens = 200}), later);
        CHECK(later.size() == dp::stats(resumed_at(plan, 4)).samples);
        CHECK(std::ranges::includes(keys, later));
    }
}

TEST_CASE("with a tolerance, bucket_by_cost pads little and gives new batches in each epoch") {
    length_list const frames = random_lengths(30'000, 3000, 1);
    length_list const text = random_lengths(30'000, 300, 2);
    auto const plan_of = [&](std::uint64_t epoch, std::uint64_t tolerance) {
        return shuffled(30'000, 7, epoch) |
               dp::bucket_by_cost({frames, text}, [](std::uint64_t n, auto most) { return n * most[0] * most[1]; },
                                  {.max_cost = 4'000'000, .length_tolerance = tolerance});
    };
    auto const real_work = [&](dp::plan const& plan) {
        std::uint64_t real = 0;
        std::uint64_t padded = 0;
        for (index_list const& batch : batches_of(plan)) {
            std::uint64_t most_frames = 0;
            std::uint64_t most_text = 0;
            for (dp::index const sample : batch) {
                real += std::uint64_t{frames[sample]} * text[sample];
                most_frames = std::max<std::uint64_t>(most_frames, frames[sample]);
                most_text = std::max<std::uint64_t>(most_text, text[sample]);
            }
            REQUIRE(batch.size() * most_frames * most_text <= 4'000'000);
            padded += batch.size() * most_frames * most_text;
        }
        return static_cast<double>(real) / static_cast<double>(padded);
    };
    dp::plan const exact = plan_of(0, 0);
    CHECK(real_work(exact) < 0.7);
    CHECK(quality_of(exact, {.next_epoch = plan_of(1, 0)}).returning_batches.value_or(0) > 0.5);
    dp::plan const tolerant = plan_of(0, 5);
    CHECK(real_work(tolerant) > 0.9);
    CHECK(quality_of(tolerant, {.next_epoch = plan_of(1, 5)}).returning_batches.value_or(1) < 0.05);
    CHECK(dp::stats(tolerant).samples == 30'000);
    CHECK_THROWS_WITH(plan_of(0, 101), says("length_tolerance is 101"));
}

TEST_CASE("budgets for text and for image patches are both filled to within 1% in large steps") {
    length_list const text = heavy_tailed_lengths(6000, 350, 4096);
    length_list patches = random_lengths(6000, 16);
    for (auto& amount : patches) amount = amount > 8 ? 0 : 256 * amount;
    auto const bound_of = [](length_list const& amounts) {
        return (std::accumulate(amounts.begin(), amounts.end(), std::uint64_t{0}) + 8191) / 8192;
    };
    dp::plan const plan = shuffled(6000) | dp::steps(text, {.samples = 6000});
    dp::divide_options const options{.ranks = 2, .max_tokens = 8192, .budgets = {{patches, 8192}}};
    CHECK(dp::stats(plan | dp::divide(options)).batches * 100 <= std::max(bound_of(text), bound_of(patches)) * 101);
    check_laws(plan, shuffled(6000), {.rank_counts = {2}, .divide = options});
}

TEST_CASE("stats report the quality of a plan on request") {
    length_list const lengths{1, 2, 3, 4, 10, 20};
    auto const plan_of = [&](std::vector<index_list> const& batches) { return dp::make_plan(batches, lengths, {}); };
    dp::plan const plan = plan_of({{0, 0, 1, 2}, {3, 1, 2}, {4, 4}, {5}});
    CHECK(!dp::stats(plan).quality);
    dp::quality_options const options{.next_epoch = plan_of({{5}, {2, 3, 1}, {4, 0}}),
                                      .source_of = [](dp::index sample) { return sample / 4; }};
    dp::plan_quality const quality = quality_of(plan, options);
    CHECK(quality.fewest_samples == 1);
    CHECK(quality.most_samples == 4);
    CHECK(std::abs(quality.samples_spread - std::sqrt(1.25) / 2.5) < 1e-9);
    CHECK(std::abs(quality.loss_by_length.front() - 1.0 / 16) < 1e-9);
    CHECK(std::abs(quality.loss_by_length.back() - 0.25) < 1e-9);
    CHECK(quality.source_tokens == std::vector{16.0 / 56, 40.0 / 56});
    CHECK_THAT(dp::to_string(dp::stats(plan, {.quality = options})),
               says("1 to 4 samples a step, spread 44.72%, 25.00% of the loss on the longest tenth, 40.00% of "
                    "samples beside a copy, 33.33% of batches return, source 0 70.00%, source 1 30.00%"));
}

TEST_CASE("stats of a divided plan count each batch once, and filler as idle") {
    dp::plan const plan = dp::indices(2) | dp::steps(length_list{20, 4}, {.samples = 2});
    dp::plan_stats const stats = dp::stats(plan | dp::divide({.rank = 1, .ranks = 3, .max_tokens = 16, .max_cp = 2}));
    CHECK(dp::to_string(stats) ==
          "1 steps, 2 batches, 2 samples, 24 tokens, 22 targets, fill 50.00%, padding 0.00%, idle 20.00%");
    dp::plan_stats const padded = dp::stats(plan | dp::divide({.ranks = 3, .max_tokens = 20}));
    CHECK(padded.filler_batches == 1);
    CHECK(std::abs(padded.idle - 0.6) < 1e-9);
}
