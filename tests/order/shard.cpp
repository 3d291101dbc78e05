#include <dataparallel/order/shard.hpp>
#include <dataparallel/order/shuffle.hpp>

#include <support/orders.hpp>

TEST_CASE("three samples on seven ranks give one slot each, four of them filler") {
    for (int rank = 0; rank < 7; ++rank) {
        auto const mine = dp::indices(3) | dp::shard({.rank = rank, .ranks = 7});
        REQUIRE(mine.size() == 1);
        CHECK(mine.is_filler(0) == (rank >= 3));
        CHECK(mine[0] == dp::count(rank % 3).value());
        CHECK((dp::indices(0) | dp::shard({.rank = rank, .ranks = 7})).empty());
    }
}

TEST_CASE("contiguous shards are runs of positions") {
    auto const of = [](int rank, dp::tail tail) {
        return listed(dp::indices(10) |
                      dp::shard({.rank = rank, .ranks = 4, .tail = tail, .layout = dp::shard_layout::contiguous}));
    };
    CHECK(of(1, dp::tail::pad) == index_list{3, 4, 5});
    CHECK(of(3, dp::tail::pad) == index_list{9, 0, 1});
    CHECK(of(3, dp::tail::keep) == index_list{9});
    CHECK(of(3, dp::tail::drop) == index_list{6, 7});
    CHECK(listed(dp::indices(10) | dp::shard(dp::data_shard{.rank = 1, .ranks = 4})) == index_list{1, 5, 9});
}

TEST_CASE("shards deliver each position once or count it") {
    auto const layout = GENERATE(dp::shard_layout::strided, dp::shard_layout::contiguous);
    auto const tail = GENERATE(dp::tail::pad, dp::tail::drop, dp::tail::keep);
    for (std::uint64_t shape = 0; shape < 24 * 7; ++shape) {
        std::uint64_t const size = shape / 7;
        std::uint64_t const ranks = shape % 7 + 1;
        auto const order = dp::indices(size) | dp::shuffle({.seed = shape});
        std::vector<int> times(size);
        auto const first = order | dp::shard({.rank = 0, .ranks = ranks, .tail = tail, .layout = layout});
        for (std::uint64_t rank = 0; rank < ranks; ++rank) {
            auto const mine = order | dp::shard({.rank = rank, .ranks = ranks, .tail = tail, .layout = layout});
            REQUIRE(filled(mine) == listed(mine));
            REQUIRE((tail == dp::tail::keep || mine.size() == first.size()));
            for (std::uint64_t k = 0; k < mine.size(); ++k) times[mine[k]] += mine.is_filler(k) ? 0 : 1;
        }
        REQUIRE(dp::count(std::ranges::count(times, 1)) == size - first.dropped());
        REQUIRE(dp::count(std::ranges::count(times, 0)) == first.dropped());
    }
}

TEST_CASE("a shard refuses impossible ranks") {
    CHECK_THROWS_WITH(dp::indices(3) | dp::shard({.rank = 0, .ranks = 0}), says("ranks is 0"));
    CHECK_THROWS_WITH(dp::indices(3) | dp::shard({.rank = 4, .ranks = 4}), says("rank is 4"));
    CHECK_THROWS_WITH(dp::indices(3) | dp::shard({.rank = -1, .ranks = 4}), says("-1"));
}
