#include "plans.hpp"

#include <support/histograms.hpp>

TEST_CASE("balancing regroups the same batches within each window") {
    length_list const lengths = random_lengths(6000, 400);
    dp::plan const packed = shuffled(6000) | dp::pack(lengths, {.max_tokens = 1024, .batches_per_step = 8});
    dp::plan const even = packed | dp::balance({.window = 32});
    CHECK(std::ranges::is_permutation(batches_of(even | std::views::take(32)),
                                      batches_of(packed | std::views::take(32))));
    CHECK(dp::stats(even).batches == dp::stats(packed).batches);
    CHECK(dp::stats(even, {.ranks = 8}).idle < dp::stats(packed, {.ranks = 8}).idle / 3);

    int rises = 0;
    for (std::uint64_t k = 1; k < 128; ++k)
        rises += dp::cost::quadratic(even[k][0]).value() > dp::cost::quadratic(even[k - 1][0]).value();
    CHECK(rises == Approx(64).margin(16));
}

TEST_CASE("balancing never merges batches past their budget") {
    length_list const lengths{8, 3, 3, 3, 3};
    dp::plan const even = pack_all(lengths, {.max_tokens = 10, .batches_per_step = 2}) | dp::balance();
    CHECK(dp::stats(even).batches == 3);
    CHECK_NOTHROW(check_laws(even, dp::indices(5), {.lengths = lengths, .max_tokens = 10}));
}

TEST_CASE("the idle share counts waiting and filler, under any cost") {
    dp::plan const plan = dp::indices(4) | dp::batch(std::vector{1, 3, 3, 1}, {.size = 1, .batches_per_step = 2});
    CHECK(dp::stats(plan).idle == 0);
    CHECK(dp::stats(plan, {.ranks = 2, .cost = dp::cost::linear}).idle == Approx(1 - 8.0 / 12));
    CHECK(dp::stats(plan, {.ranks = 2}).idle == Approx(1 - 20.0 / 36));
    CHECK(dp::stats(plan, {.ranks = 4}).idle == Approx(1 - 20.0 / 72));
    auto const by_parity = [](dp::batch_view const& batch) { return batch[0] % 2; };
    CHECK(dp::stats(plan | dp::balance({.cost = by_parity}), {.ranks = 2, .cost = by_parity}).idle == 0);
}

TEST_CASE("balance refuses what it cannot do") {
    dp::plan const plan = dp::indices(9) | dp::batch({.size = 1, .batches_per_step = 2});
    CHECK_THROWS_WITH(plan | dp::balance({.window = 0}), says("window is 0"));
    CHECK_THROWS_WITH(plan | dp::balance({.cost = nullptr}), says("cost is empty"));
    CHECK_THROWS_WITH(plan | dp::balance({.cost = [](auto const&) { return -1; }}), says("-1"));
    CHECK_THROWS_WITH(resumed_at(plan, 1) | dp::balance(), says("put balance before"));
    CHECK((dp::plan() | dp::balance()).empty());
}

TEST_CASE("generated lengths balance on eight ranks") {
    for (auto const& [longest, budget] : {std::pair{2048U, 8192U}, {131'072U, 131'072U}}) {
        dp::plan const packed =
            pack_all(long_tailed_lengths(12'000, longest), {.max_tokens = budget, .batches_per_step = 8});
        auto const idle = [](dp::plan const& plan) {
            return dp::stats(plan | dp::skip_steps({.first = plan.size() - 1, .steps = 1}), {.ranks = 8}).idle;
        };
        CHECK(idle(packed) > 0.1);
        CHECK(idle(packed | dp::balance({.window = dp::no_limit})) <= 0.015);
    }
}

TEST_CASE("real lengths balance on eight ranks") {
    if (!have_histograms()) {
        WARN(no_histograms);
        return;
    }
    for (auto const& [name, budget] : {std::pair{"openchat_2048", 32'768}, {"mooncake_conversation", 131'072}}) {
        dp::plan const even = pack_all(real_lengths(name), {.max_tokens = budget, .batches_per_step = 8}) |
                              dp::balance({.window = dp::no_limit});
        CHECK(dp::stats(even | dp::skip_steps({.first = even.size() - 1, .steps = 1}), {.ranks = 8}).idle <= 0.015);
    }
}
