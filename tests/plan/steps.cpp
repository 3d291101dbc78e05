#include "plans.hpp"

#include <dataparallel/plan/stored.hpp>

#include <support/files.hpp>

#include <atomic>
#include <ranges>
#include <span>

namespace {

std::vector<index_list> samples_by_step(dp::plan const& plan) {
    std::vector<index_list> steps;
    for (auto step : plan) {
        steps.emplace_back();
        for (auto batch : step) steps.back().insert(steps.back().end(), batch.begin(), batch.end());
    }
    return steps;
}

} // namespace

TEST_CASE("steps by samples are consecutive runs of the order") {
    length_list const lengths = random_lengths(10, 9);
    index_list const order{9, 3, 3, 0, 7, 1, 2};
    CHECK(samples_by_step(order | dp::steps(lengths, {.samples = 3})) ==
          std::vector<index_list>{{9, 3, 3}, {0, 7, 1}, {2}});
    dp::plan const dropping = order | dp::steps(lengths, {.samples = 3, .tail = dp::tail::drop});
    CHECK(dropping.size() == 2);
    CHECK(dp::stats(dropping).dropped_samples == 1);
    CHECK(dropping[1][2].size() == 1);
    CHECK(dropping[1][2].position(0) == 5);
    CHECK((dp::indices(0) | dp::steps(lengths, {.samples = 3})).empty());
}

TEST_CASE("steps by tokens take samples while they fit, and at least one") {
    length_list const lengths{4, 6, 0, 1, 12, 0, 3, 3, 3, 2};
    auto const cut = [&](std::uint64_t size, dp::tail ending) {
        return dp::indices(size) | dp::steps(lengths, {.tokens = 10, .tail = ending});
    };
    CHECK(samples_by_step(cut(10, dp::tail::keep)) == std::vector<index_list>{{0, 1, 2}, {3}, {4}, {5, 6, 7, 8}, {9}});
    CHECK(cut(10, dp::tail::drop).size() == 4);
    CHECK(dp::stats(cut(10, dp::tail::drop)).dropped_tokens == 2);
    CHECK(cut(2, dp::tail::drop).size() == 1);
    CHECK(cut(1, dp::tail::drop).empty());
    CHECK(cut(0, dp::tail::keep).empty());
    CHECK(samples_by_step(cut(10, dp::tail::keep) | dp::ramp({.start = 4, .increment = 3})) ==
          std::vector<index_list>{{0}, {1, 2, 3}, {4}, {5, 6, 7, 8}, {9}});
    CHECK_THROWS_WITH(cut(10, dp::tail::keep) | dp::ramp({.start = 11}), says("tokens is 10"));
}

TEST_CASE("steps keep the laws, also ramped, stored and resumed") {
    length_list const lengths = random_lengths(300, 50);
    dp::order const order = shuffled(300);
    scratch_folder const folder;
    for (dp::tail const ending : {dp::tail::keep, dp::tail::drop}) {
        for (dp::steps_options const& options :
             {dp::steps_options{.samples = 32, .tail = ending}, dp::steps_options{.tokens = 700, .tail = ending}}) {
            auto const make = [&] { return order | dp::steps(lengths, options); };
            auto const ramp = dp::ramp({.start = options.tokens ? 100 : 4, .increment = options.tokens ? 250 : 9});
            check_laws(make(), order, {.lengths = lengths});
            check_laws(make() | ramp, order, {.lengths = lengths});
            CHECK((make() | ramp)[0].samples() < make()[0].samples());
            dp::testing::check_resume([&] { return make() | ramp; });
            dp::save_plan(make(), folder / "plan");
            dp::plan const stored = dp::open_plan(folder / "plan");
            CHECK(fingerprint(stored | ramp) == fingerprint(make() | ramp));
            CHECK(dp::make_checkpoint(stored | ramp, {}) == dp::make_checkpoint(make() | ramp, {}));
            CHECK(stored[3][1].position(0) == make()[3][1].position(0));
            CHECK(dp::remaining(resumed_at(make(), 2))[0] == make()[2][0][0]);
        }
    }
}

TEST_CASE("steps by samples read nothing until they are asked, at 10^12 positions too") {
    constexpr std::uint64_t size = 1'000'000'000'000;
    std::atomic<std::uint64_t> reads = 0;
    auto const lengths = std::views::iota(std::uint64_t{0}, size) | std::views::transform([&](std::uint64_t sample) {
                             ++reads;
                             return sample % 1000 + 1;
                         });
    dp::plan const plan = shuffled(size) | dp::steps(lengths, {.samples = 500});
    auto const divide = dp::divide({.rank = 1, .ranks = 4, .max_tokens = 4096});
    CHECK((plan | divide).size() == size / 500);
    CHECK(reads == 0);
    dp::dealt_view const rest = resumed_at(plan, plan.size() - 1) | divide;
    REQUIRE(rest.size() == 1);
    CHECK(rest[0].samples() == 500);
    CHECK(rest[0][0].position(0) >= size - 500);
    CHECK(shuffled(size)[rest[0][0].position(0)] == rest[0][0][0]);
}

TEST_CASE("steps copy a named container and borrow a span") {
    length_list lengths{1, 2, 3};
    dp::plan const copying = dp::indices(3) | dp::steps(lengths, {.samples = 3});
    dp::plan const borrowing = dp::indices(3) | dp::steps(std::span(lengths), {.samples = 3});
    lengths[0] = 11;
    CHECK(copying[0].tokens() == 6);
    CHECK(borrowing[0].tokens() == 16);
    CHECK_THROWS_WITH(borrowing | dp::resume(dp::make_checkpoint(copying, {})), says("lengths"));
}

TEST_CASE("steps refuse bad options") {
    length_list const lengths{1, 2, 3};
    CHECK_THROWS_WITH(dp::indices(3) | dp::steps(lengths, {}), says("either samples or tokens"));
    CHECK_THROWS_AS(dp::indices(3) | dp::steps(lengths, {.samples = 1, .tokens = 1}), dp::config_error);
    CHECK_THROWS_WITH(dp::indices(3) | dp::steps(lengths, {.samples = 0}), says("samples is 0"));
    CHECK_THROWS_WITH(dp::indices(3) | dp::steps(lengths, {.tokens = 0}), says("tokens is 0"));
    CHECK_THROWS_WITH(dp::indices(4) | dp::steps(lengths, {.samples = 2}), says("sample 3 has no entry"));
}
