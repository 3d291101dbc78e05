#include "varied_draws.hpp"

#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/order/split.hpp>
#include <dataparallel/order/weighted.hpp>
#include <dataparallel/testing/laws.hpp>

#include <support/orders.hpp>

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <limits>
#include <ranges>

TEST_CASE("a split cuts an order into three parts that share nothing") {
    auto const order = dp::indices(1000) | dp::shuffle({.seed = 1});
    auto const [train, validation, test] = order | dp::split({.train = 0.7, .validation = 0.2, .test = 0.1});
    CHECK(index_list{train.size(), validation.size(), test.size()} == index_list{700, 200, 100});
    index_list joined = filled(train);
    for (dp::order const& part : {validation, test}) std::ranges::copy(part, std::back_inserter(joined));
    CHECK(joined == filled(order));
    CHECK((order | dp::split({.train = 9, .test = 1})).validation.empty());
    CHECK((dp::indices(0) | dp::split({.train = 9, .test = 1})).train.empty());
    CHECK_THROWS_WITH(dp::indices(5) | dp::split({.train = 99, .test = 1}), says("test would get none"));
    CHECK_THROWS_WITH(order | dp::split({.validation = 0.1, .test = 0.1}), says("train is 0"));
}

TEST_CASE("bad weights are named") {
    auto const with = [](std::vector<double> const& weights) { return dp::indices(2) | dp::weighted(weights); };
    CHECK_THROWS_WITH(with({1, -2}), says("weight 1 is negative"));
    CHECK_THROWS_WITH(with({std::numeric_limits<double>::quiet_NaN(), 1}), says("weight 0 is NaN"));
    CHECK_THROWS_WITH(with({1, std::numeric_limits<double>::infinity()}), says("infinite"));
    CHECK_THROWS_WITH(with({0, -0.0}), says("all 2 weights are 0"));
    CHECK_THROWS_WITH(with({1}), says("sample 1 has no entry"));
    CHECK_THROWS_WITH(dp::weighted(std::vector{1, -3}), says("weight 1 is -3"));
    CHECK_THROWS_WITH(dp::indices(9) | dp::split({}), says("weights are 0"));
    CHECK_THROWS_WITH(dp::indices(3) | dp::weighted(std::vector{1, 0, 1}, {.size = 3, .replacement = false}),
                      says("only 2"));
}

TEST_CASE("weights mean the same in any type and at any scale") {
    auto const draws = [](auto const& weights) { return filled(dp::indices(3) | dp::weighted(weights, {.size = 50})); };
    index_list const expected = draws(std::vector{1, 2, 5});
    CHECK(draws(std::vector{0.125F, 0.25F, 0.625F}) == expected);
    CHECK(draws(std::vector{0x1p-1074, 0x2p-1074, 0x5p-1074}) == expected);
    CHECK(draws(std::vector{0x1p1020, 0x2p1020, 0x5p1020}) == expected);
}

TEST_CASE("draws with replacement follow the weights of the order's samples") {
    std::vector<double> const weights{1000, 1, 0, 3, 6};
    auto const drawn = std::vector{4, 3, 2, 1} | dp::weighted(weights, {.seed = 5, .size = 50'000});
    index_list const values = filled(drawn);
    CHECK(std::ranges::count(values, 0U) + std::ranges::count(values, 2U) == 0);
    for (dp::index const sample : {1U, 3U, 4U})
        CHECK(static_cast<double>(std::ranges::count(values, sample)) == Approx(5000 * weights[sample]).margin(400));
    CHECK(drawn[49'999] == values.back());
    CHECK(filled(std::vector{4, 3, 2, 1} | dp::weighted(weights, {.seed = 5, .epoch = 1, .size = 50'000})) != values);
}

TEST_CASE("draws without replacement follow the weights that are left") {
    std::vector<int> const weights{1, 2, 7};
    double pairs[3][3] = {};
    for (int seed = 0; seed < 10'000; ++seed) {
        auto const drawn = dp::indices(3) | dp::weighted(weights, {.seed = seed, .size = 2, .replacement = false});
        ++pairs[drawn[0]][drawn[1]];
    }
    for (std::size_t first = 0; first < 3; ++first)
        for (std::size_t second = 0; second < 3; ++second)
            CHECK(pairs[first][second] ==
                  Approx(first == second ? 0 : 1000.0 * weights[first] * weights[second] / (10 - weights[first]))
                      .margin(170));
    std::vector<double> extreme(300, 1e-300);
    extreme[7] = 1e300;
    CHECK_NOTHROW(dp::testing::check_permutation(dp::indices(300) | dp::weighted(extreme, {.replacement = false})));
}

TEST_CASE("weighted draws are those of release 1.0") { CHECK(digest_of_varied_draws() == 0xd724a43835242a0); }

TEST_CASE("too many samples for weighted draws are refused at once") {
    auto const ones = std::views::iota(0LL, 1LL << 40) | std::views::transform([](long long) { return 1.0; });
    CHECK_THROWS_AS(dp::indices(1ULL << 40) | dp::weighted(ones), dp::config_error);
    CHECK_THROWS_WITH(dp::indices((1ULL << 31) + 1) | dp::weighted(std::vector{1}), says("limit of 2147483648"));
}

TEST_CASE("weighted draws peak below 20 bytes a sample", "[slow]") {
    constexpr int samples = 2'000'000;
    auto const peak_bytes = [] {
        ::rusage usage{};
        ::getrusage(RUSAGE_SELF, &usage);
        return usage.ru_maxrss * 1024;
    };
    for (bool const replacement : {true, false}) {
        pid_t const child = ::fork(); // Its peak starts anew, and it returns the bytes a sample, rounded up.
        if (child == 0) {
            auto const weights =
                std::views::iota(0, samples) | std::views::transform([](int k) { return k % 97 + 0.1; });
            auto const before = peak_bytes();
            dp::order const drawn = dp::indices(samples) | dp::weighted(weights, {.replacement = replacement});
            ::_exit(drawn.size() == samples ? static_cast<int>((peak_bytes() - before + samples - 1) / samples) : 255);
        }
        int status = -1;
        ::waitpid(child, &status, 0);
        REQUIRE(WIFEXITED(status));
        CHECK(WEXITSTATUS(status) <= 20);
    }
}
