#include "plans.hpp"

#include <set>

TEST_CASE("a padded batch is budgeted by its longest sample") {
    length_list mixed(12, 10);
    mixed[1] = 60;
    for (dp::count const buckets : {dp::count(1), dp::no_limit}) {
        for (std::uint64_t seed = 0; seed < 10; ++seed) {
            auto const order = shuffled(12, seed);
            CHECK_NOTHROW(check_laws(order | dp::bucket(mixed, {.max_tokens = 100, .buckets = buckets}), order,
                                     {.lengths = mixed, .max_tokens = 100}));
        }
        CHECK(dp::stats(bucket_all({2, 2, 2, 9}, {.max_tokens = 20, .buckets = buckets})).batches > 1);
    }
}

TEST_CASE("fewer buckets give more padding") {
    length_list const lengths = random_lengths(5000, 500);
    auto const padding = [&](dp::count buckets) {
        return dp::stats(bucket_all(lengths, {.max_tokens = 4096, .buckets = buckets})).padding;
    };
    CHECK(padding(1) > padding(8));
    CHECK(padding(8) > padding(64));
    CHECK(padding(64) > padding(dp::no_limit));
    CHECK(padding(dp::no_limit) < 0.01);
}

TEST_CASE("each choice for an oversize sample is counted") {
    auto const with = [](dp::oversize choice) {
        return dp::stats(pack_all({11, 3}, {.max_tokens = 8, .oversize = choice}));
    };
    CHECK_THROWS_WITH(with(dp::oversize::error), says("sample 0") && says("11") && says("oversize"));
    CHECK(with(dp::oversize::skip).skipped_tokens == 11);
    CHECK(with(dp::oversize::truncate).truncated_tokens == 3);
    CHECK(with(dp::oversize::split).tokens == 14);
    auto const split =
        pack_all({11}, {.max_tokens = 9, .multiple_of = 4, .batches_per_step = 2, .oversize = dp::oversize::split});
    CHECK(std::ranges::is_permutation(std::vector{split[0][0].pieces()[0], split[0][1].pieces()[0]},
                                      std::vector<dp::piece>{{0, 0, 8}, {0, 8, 3}}));
}

TEST_CASE("lengths outside the accepted range are skipped and counted") {
    dp::plan_stats const stats =
        dp::stats(bucket_all({1, 2, 5, 6, 99}, {.max_tokens = 10, .min_length = 2, .max_length = 5}));
    CHECK(index_list{stats.samples, stats.skipped_samples, stats.skipped_tokens} == index_list{2, 3, 106});
}

TEST_CASE("lengths are rounded before they are budgeted") {
    CHECK(pack_all({5, 3}, {.max_tokens = 8}).size() == 1);
    CHECK(pack_all({5, 3}, {.max_tokens = 8, .multiple_of = 4}).size() == 2);
}

TEST_CASE("a user's cost takes several lengths") {
    auto const joint = [](std::uint64_t samples, std::span<std::uint64_t const> longest) {
        return samples * longest[0] * longest[1];
    };
    length_list const frames{100, 1};
    length_list const text{1, 100};
    auto const with = [&](dp::bucket_by_cost_options const& options) {
        return dp::indices(2) | dp::bucket_by_cost({frames, text}, joint, options);
    };
    CHECK(with({.max_cost = 200}).size() == 2);
    CHECK(with({.max_cost = 20'000}).size() == 1);
    CHECK(dp::stats(with({.max_cost = 99, .oversize = dp::oversize::skip})).skipped_samples == 2);
    CHECK_THROWS_WITH(with({.max_cost = 99}), says("sample 0 costs 100"));
    CHECK_THROWS_WITH(with({.max_cost = 99, .oversize = dp::oversize::split}), says("error or skip"));
}

TEST_CASE("a new shuffle gives a new sequence and new companions, and equal orders equal plans") {
    length_list const lengths = random_lengths(3000, 40);
    auto const planner = dp::pack(lengths, {.max_tokens = 64});
    auto const first = batches_of(shuffled(3000, 7, 0) | planner);
    std::set<index_list> both(first.begin(), first.end());
    for (index_list const& batch : batches_of(shuffled(3000, 7, 1) | planner)) both.insert(batch);
    CHECK(both.size() > first.size() * 19 / 10);
    CHECK(batches_of(filled(shuffled(3000, 7, 0)) | planner) == first);
}

TEST_CASE("batches do not drift from long to short over an epoch") {
    length_list const lengths = random_lengths(40'000, 300);
    for (dp::plan const& plan : {pack_all(lengths, {.max_tokens = 512}), bucket_all(lengths, {.max_tokens = 1024})}) {
        std::vector<double> longest(4);
        for (auto step : plan) longest[4 * step.number() / plan.size()] += static_cast<double>(step[0].longest());
        CHECK(std::ranges::max(longest) / std::ranges::min(longest) < 1.06);
    }
}

TEST_CASE("huge budgets and lengths need nothing of their size") {
    length_list const lengths = random_lengths(3000, 0xffffffff);
    for (std::uint64_t const budget : {1ULL << 33, 1ULL << 62, ~0ULL}) {
        CHECK_NOTHROW(check_laws(pack_all(lengths, {.max_tokens = budget}), dp::indices(3000),
                                 {.lengths = lengths, .max_tokens = budget}));
        CHECK_NOTHROW(check_laws(bucket_all(lengths, {.max_tokens = budget}), dp::indices(3000),
                                 {.lengths = lengths, .max_tokens = budget}));
    }
    dp::plan const huge = pack_all(lengths, {.max_tokens = 1ULL << 40});
    CHECK_THROWS_WITH(dp::costliest_batch(huge), says("quadratic cost overflows"));
}

TEST_CASE("bad options and lengths are named") {
    auto const two = dp::indices(2);
    CHECK_THROWS_WITH(pack_all({1}, {}), says("pack: max_tokens is 0"));
    CHECK_THROWS_WITH(bucket_all({1}, {.max_tokens = 8, .max_samples = 0}), says("bucket: max_samples is 0"));
    CHECK_THROWS_WITH(bucket_all({1}, {.max_tokens = 8, .buckets = 0}), says("buckets is 0"));
    CHECK_THROWS_WITH(pack_all({1}, {.max_tokens = 8, .multiple_of = 9}), says("multiple_of is 9"));
    CHECK_THROWS_WITH(pack_all({1}, {.max_tokens = 8, .batches_per_step = 0}), says("batches_per_step is 0"));
    CHECK_THROWS_WITH(pack_all({1}, {.max_tokens = 8, .tail = dp::tail::pad}), says("tail::pad"));
    CHECK_THROWS_WITH(pack_all({1}, {.max_tokens = 8, .min_length = 3, .max_length = 2}), says("min_length is 3"));
    CHECK_THROWS_WITH(pack_all({1}, {.max_tokens = 8, .window = 0}), says("window is 0"));
    CHECK_THROWS_WITH(pack_all({1}, {.max_tokens = -8}), says("-8"));
    CHECK_THROWS_WITH(two | dp::batch({.size = 0}), says("size is 0"));
    CHECK_THROWS_WITH(two | dp::pack(std::vector{1, -4}, {.max_tokens = 8}), says("lengths[1] is -4"));
    CHECK_THROWS_WITH(two | dp::pack(std::vector{1}, {.max_tokens = 8}), says("sample 1 has no entry in lengths"));
    CHECK_THROWS_WITH((std::vector{0, 9} | dp::bucket(std::vector{1, 1}, {.max_tokens = 8})),
                      says("sample 9 has no entry"));
    CHECK_THROWS_WITH(pack_all({1, 1}, {.max_tokens = 8, .groups = std::vector{0}}), says("no entry in groups"));
}

TEST_CASE("input past a limit is refused at once") {
    auto const two = dp::indices(2);
    auto const endless = std::views::iota(0ULL, 1ULL << 50);
    CHECK_THROWS_WITH(dp::indices(1ULL << 32) | dp::pack(endless, {.max_tokens = 8}), says("set a smaller window"));
    CHECK_THROWS_WITH(dp::indices(1ULL << 50) | dp::pack(endless, {.max_tokens = 8, .window = 9}),
                      says("set a larger one"));
    CHECK_THROWS_WITH(two | dp::pack(index_list{1, 1ULL << 32}, {.max_tokens = 1ULL << 40}), says("past the limit"));
    CHECK_THROWS_WITH(pack_all({~0U, ~0U}, {.max_tokens = 1, .oversize = dp::oversize::split}),
                      says("pieces are past the limit"));
    CHECK_THROWS_WITH(two | dp::pack(index_list{~0ULL, 9}, {.max_tokens = 8, .oversize = dp::oversize::skip}),
                      says("overflows"));
}
