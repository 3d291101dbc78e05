#include "corpus.hpp"

#include <dataparallel/collate/context_parallel.hpp>
#include <dataparallel/collate/loss.hpp>
#include <dataparallel/mesh/mesh.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/deal.hpp>
#include <dataparallel/plan/mean_step.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/plan/prompts.hpp>
#include <dataparallel/plan/stats.hpp>

TEST_CASE("the loss is the mean over tokens, whether ranks sum or average, and filler adds nothing") {
    // A label is its own loss: one token of loss 4 on one rank, and three of loss 0 on another.
    corpus const texts{{9, 4}, {9, 0, 0, 0}};
    auto const plan = dp::indices(2) | dp::batch(lengths_in(texts), {.size = 1, .batches_per_step = 2});
    for (int const ranks : {1, 2, 3, 5}) {
        double summed = 0;
        double averaged = 0;
        for (int rank = 0; rank < ranks; ++rank) {
            auto const mine = plan | dp::deal({rank, ranks});
            for (auto const batch : mine[0]) {
                batch32 out;
                dp::collate(batch, lookup_in(texts), out);
                double const loss = std::ranges::max(out.labels);
                summed += loss * dp::loss_weight(batch, mine[0].targets());
                averaged += loss * dp::loss_weight(out.shape, mine[0].targets(), {.averaged_over = ranks}) / ranks;
            }
        }
        CHECK(summed == 1.0);
        CHECK(averaged == Approx(1.0));
    }
    CHECK_THROWS_WITH(dp::loss_weight(plan[0][0], 4, {.averaged_over = 0}), says("averaged_over is 0"));
}

TEST_CASE("a step's counts do not grow with tensor or context parallelism") {
    auto const texts = counting({8, 8});
    auto const plan = dp::indices(2) | dp::pack(lengths_in(texts), {.max_tokens = 8, .batches_per_step = 2});
    std::ptrdiff_t labels_on_owners = 0;
    for (int rank = 0; rank < 8; ++rank) {
        dp::mesh const mesh({.dp = 2, .cp = 2, .tp = 2}, {rank, 8});
        auto const mine = plan | dp::deal(mesh.data_shard());
        CHECK(mine[0].tokens() == 16);
        CHECK(mine[0].targets() == 14);
        batch32 whole;
        batch32 slice;
        dp::collate(mine[0][0], lookup_in(texts), whole);
        dp::cp_slice(whole, slice, mesh.cp_shard());
        if (mesh.owns_loader())
            labels_on_owners += std::ssize(slice.labels) - std::ranges::count(slice.labels, ignored);
    }
    CHECK(labels_on_owners == 14);
}

TEST_CASE("a sample that is truncated to part of its prompt has no targets and no weight") {
    auto const plan = dp::indices(1) | dp::pack(ints{8}, {.max_tokens = 4, .oversize = dp::oversize::truncate}) |
                      dp::mask_prompts(ints{6});
    batch32 out;
    dp::collate(plan[0][0], counting({8}), out);
    CHECK(out.labels == ints(4, ignored));
    CHECK(plan[0].targets() == 0);
    CHECK(dp::loss_weight(plan[0][0], plan[0].targets()) == 0.0);
    CHECK(dp::stats(plan).samples_without_targets == 1);
}

TEST_CASE("with the mean step as the denominator, a sample or a target weighs the same in every step") {
    // A step of one long sample, and a step of three short ones.
    auto const plan =
        dp::make_plan(std::vector<std::vector<dp::index>>{{0}, {1, 2, 3}}, ints{10, 2, 2, 2}, {.batches_per_step = 1});
    auto const mean = dp::mean_step(plan);
    for (auto const step : plan) {
        CHECK(dp::sample_loss_weight(step[0], mean.samples) == 0.5);
        CHECK(dp::sample_loss_weight(step[0], mean.samples, {.averaged_over = 4}) == 2.0);
        CHECK(dp::loss_weight(step[0], mean.targets) == 1.0 / 6);
    }
    auto const second = plan | dp::deal({.rank = 1, .ranks = 2});
    CHECK(dp::sample_loss_weight(second[0][0], mean.samples) == 0.0);
    CHECK_THROWS_WITH(dp::sample_loss_weight(plan[0][0], -1), says("step_samples is -1"));
}
