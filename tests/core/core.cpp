#include <dataparallel/core/data_shard.hpp>
#include <dataparallel/core/random.hpp>

#include <support/catch.hpp>

#include <set>

TEST_CASE("a count takes any integer type and refuses a negative value") {
    CHECK(dp::count(std::int8_t{7}) == 7);
    CHECK(dp::count(~std::uint64_t{0}) == dp::no_limit);
    CHECK(dp::no_limit != -1);
    CHECK_THROWS_WITH(dp::count(-3), says("-3"));
    CHECK_THROWS_AS(dp::count(std::int8_t{-1}), dp::config_error);
    static_assert(!std::convertible_to<double, dp::count> && !std::convertible_to<bool, dp::count>);
}

TEST_CASE("overflow is an error that gives both values") {
    CHECK(dp::detail::checked_add(2, 3, "sum") == 5);
    CHECK_THROWS_WITH(dp::detail::checked_add(dp::no_limit, 7, "the cost"), says("the cost") && says("+ 7"));
    CHECK_THROWS_WITH(dp::detail::checked_multiply(1ULL << 32, 1ULL << 32, "the cost"), says("4294967296"));
}

TEST_CASE("sample keys differ with the sample, seed, epoch and draw") {
    std::set<std::uint64_t> keys;
    for (int n = 0; n < 4096; ++n)
        keys.insert(dp::sample_key(n % 8, {.seed = n / 8 % 8, .epoch = n / 64 % 8, .draw = n / 512}));
    CHECK(keys.size() == 4096);
}

TEST_CASE("any header gives the package's version") { CHECK(DATAPARALLEL_VERSION == DATAPARALLEL_PACKAGE_VERSION); }
