#include "plans.hpp"

#include <range/v3/view/enumerate.hpp>

#include <sstream>

static_assert(std::ranges::random_access_range<dp::plan> && std::ranges::view<dp::plan>);
static_assert(std::ranges::random_access_range<dp::dealt_view> && ranges::view_<dp::dealt_view>);
static_assert(std::ranges::sized_range<dp::batch_view> && std::ranges::random_access_range<dp::step_view>);

TEST_CASE("a dropped tail is counted, and holds other samples in the next epoch") {
    auto const epoch = [](std::uint64_t number) {
        return shuffled(100, 7, number) | dp::batch({.size = 3, .batches_per_step = 7, .tail = dp::tail::drop});
    };
    for (int rank = 0; rank < 7; ++rank) CHECK((epoch(0) | dp::deal({.rank = rank, .ranks = 7})).size() == 4);
    CHECK(dp::stats(epoch(0)).dropped_samples == 16);
    CHECK_FALSE(std::ranges::is_permutation(listed(dp::remaining(resumed_at(epoch(0), 4))),
                                            listed(dp::remaining(resumed_at(epoch(1), 4)))));
}

TEST_CASE("a last step is dropped if it lacks a batch or holds a short one") {
    auto const steps = [](int size) {
        return (dp::indices(size) | dp::batch({.size = 2, .batches_per_step = 2, .tail = dp::tail::drop})).size();
    };
    CHECK(index_list{steps(3), steps(4), steps(6), steps(7), steps(8)} == index_list{0, 1, 1, 1, 2});
    dp::plan_stats const none =
        dp::stats(pack_all({3, 3}, {.max_tokens = 8, .batches_per_step = 2, .tail = dp::tail::drop}));
    CHECK(dp::to_string(none) == "0 steps, 0 batches, 0 samples, 2 samples dropped, 6 tokens lost");
    CHECK(none.fill + none.padding + none.idle == 0);
}

TEST_CASE("evaluation of five values on two ranks weighs filler as nothing") {
    auto const plan = dp::indices(5) | dp::batch({.size = 1, .batches_per_step = 2});
    double sum = 0;
    for (int rank = 0; rank < 2; ++rank) {
        auto const mine = plan | dp::deal({.rank = rank, .ranks = 2});
        CHECK(mine.size() == 3);
        CHECK(mine[2].samples() == 1);
        for (auto step : mine)
            for (auto batch : step) sum += batch.is_filler() ? 0 : static_cast<double>(batch[0]);
    }
    CHECK(sum / 5 == 2);
    CHECK(dp::stats(plan, {.ranks = 2}).filler_batches == 1);
}

TEST_CASE("dealing to several ranks needs batches_per_step, and any value serves") {
    CHECK_THROWS_WITH(dp::indices(9) | dp::batch({.size = 2}) | dp::deal({.rank = 0, .ranks = 2}),
                      says("batches_per_step"));
    CHECK((dp::indices(9) | dp::batch({.size = 2}) | dp::deal({})).size() == 5);
    auto const one = dp::indices(9) | dp::batch({.size = 2, .batches_per_step = 1});
    CHECK((one | dp::deal({.rank = 2, .ranks = 3}))[0][0].is_filler());
    CHECK_THROWS_WITH(one | dp::deal({.rank = 0, .ranks = 0}), says("ranks is 0"));
    CHECK_THROWS_WITH(one[5], says("position 5"));
}

TEST_CASE("fixed batches of a huge order take no memory or time") {
    auto const order = shuffled(1ULL << 40);
    auto const plan = order | dp::batch({.size = 24, .batches_per_step = 8}) | dp::ramp({.every = 10}) |
                      dp::skip_steps({.first = 1000, .steps = 3});
    dp::plan_stats const stats = dp::stats(plan, {.ranks = 3});
    CHECK(stats.skipped_samples == 3 * 8 * 24);
    CHECK(stats.samples + stats.skipped_samples == order.size());
    CHECK(filled(plan.back().back()).back() == order.back());
    CHECK(dp::remaining(resumed_at(plan, 5)).size() == order.size() - 5 * 24 - 3 * 8 * 24);
}

TEST_CASE("a plan outlives its lengths, and range adaptors take it") {
    auto lengths = std::make_unique<length_list>(length_list{5, 3, 4});
    dp::plan const fixed = dp::indices(3) | dp::batch(*lengths, {.size = 2});
    dp::plan const packed = pack_all(*lengths, {.max_tokens = 12});
    dp::plan const spanned = dp::indices(3) | dp::batch(std::span(*lengths), {.size = 2});
    dp::column const joined = dp::blend({{dp::indices(3)}}, {.size = 3}).join({*lengths});
    (*lengths)[0] = 99;
    lengths.reset();
    CHECK(spanned[0].tokens() == 8);
    CHECK(joined[0] == 5);
    CHECK(index_list{fixed[0].tokens(), fixed[0][0].padded_tokens(), packed[0].tokens()} == index_list{8, 10, 12});
    for (auto [k, step] : fixed | ranges::views::enumerate) CHECK(step.number() == k);
    CHECK((fixed | std::views::drop(1)).front().samples() == 1);
    CHECK_THROWS_WITH((dp::indices(3) | dp::batch({.size = 2}))[0].tokens(), says("without lengths"));
}

TEST_CASE("a missing length or prompt throws when the plan is made, not on one rank later") {
    CHECK_THROWS_WITH(shuffled(100) | dp::batch(length_list(99), {.size = 2}),
                      says("sample 99 has no entry in lengths"));
    CHECK_THROWS_WITH(pack_all({1, 2}, {.max_tokens = 2}) | dp::mask_prompts(std::vector{0}),
                      says("no entry in prompts"));
    CHECK_NOTHROW((dp::indices(100) | dp::split({.train = 1, .test = 1})).train | dp::batch(length_list(50), {}));
}

TEST_CASE("targets leave out each piece's first token and its prompt") {
    CHECK(pack_all({5, 3}, {.max_tokens = 8})[0].targets() == 6);
    auto const masked = [](dp::oversize choice) {
        return pack_all({8}, {.max_tokens = 4, .oversize = choice}) | dp::mask_prompts(std::vector{6});
    };
    std::ostringstream printed;
    printed << dp::stats(masked(dp::oversize::truncate));
    CHECK(printed.str() == "1 steps, 1 batches, 1 samples, 4 tokens, 0 targets, fill 100.00%, padding 0.00%, "
                           "1 samples truncated, 4 tokens lost, 1 samples without targets");
    CHECK(dp::stats(masked(dp::oversize::split)).targets == 2);
}

TEST_CASE("a plan is made from the user's own batches") {
    std::vector<std::vector<int>> const mine{{4, 1}, {0}, {3, 2}};
    length_list const lengths{1, 2, 3, 4, 5};
    auto const plan = dp::make_plan(mine, lengths, {.batches_per_step = 2, .layout = dp::batch_layout::packed});
    CHECK(batches_of(plan) == std::vector<index_list>{{4, 1}, {0}, {3, 2}});
    CHECK(plan[0].tokens() == 8);
    CHECK(listed(dp::costliest_batch(plan)) == index_list{4, 1});
    CHECK(listed(dp::costliest_batch(plan, [](dp::batch_view const& batch) { return 9 - batch.size(); })) ==
          index_list{0});
    dp::plan const empty;
    CHECK_THROWS_WITH(dp::costliest_batch(empty), says("no steps"));
    CHECK_THROWS_WITH(dp::make_plan(std::vector<std::vector<int>>{{1}, {}}), says("batch 1 is empty"));
    CHECK_THROWS_WITH(dp::make_plan(std::vector<std::vector<int>>{{-2}}), says("holds -2"));
}
