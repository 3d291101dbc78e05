#include <dataparallel/mesh/cp_groups.hpp>
#include <dataparallel/mesh/groups.hpp>
#include <dataparallel/testing/scripted_communicator.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <support/catch.hpp>

#include <type_traits>

using dp::axis;

TEST_CASE("a single process is a mesh of one") {
    for (dp::mesh const& mesh : {dp::mesh(), dp::mesh({}, dp::single_communicator())}) {
        CHECK(mesh.size() == 1);
        CHECK(mesh.group({axis::pp, axis::dp, axis::cp, axis::tp}) == std::vector{0});
        CHECK(mesh.data_shard() == dp::data_shard{});
        CHECK(mesh.multiple_of() == 1);
        CHECK(mesh.owns_loader());
    }
}

TEST_CASE("ranks that differ only in pp and tp get the same data") {
    for (int const rank : {0, 1, 4, 5}) {
        CHECK(dp::mesh({.pp = 2, .tp = 2}, {rank, 8}).data_shard() == dp::data_shard{0, 2});
        CHECK(dp::mesh({.pp = 2, .tp = 2}, {rank + 2, 8}).data_shard() == dp::data_shard{1, 2});
    }
}

TEST_CASE("coordinates and groups follow every order of the axes") {
    constexpr std::array<int, 4> extents{2, 3, 2, 4};
    constexpr int ranks = 48;
    std::array order{axis::pp, axis::dp, axis::cp, axis::tp};
    auto const digit = [&](int rank, axis which) {
        for (std::size_t k = 0; order[k] != which; ++k) rank /= extents[static_cast<std::size_t>(order[k])];
        return rank % extents[static_cast<std::size_t>(which)];
    };
    do {
        for (int rank = 0; rank < ranks; ++rank) {
            dp::mesh const mesh({.pp = 2, .cp = 2, .tp = 4, .fastest_first = order}, {rank, ranks});
            for (axis const one : order) REQUIRE(mesh.coordinate(one) == digit(rank, one));
            std::vector<int> same_data;
            for (int other = 0; other < ranks; ++other)
                if (digit(other, axis::dp) == digit(rank, axis::dp)) same_data.push_back(other);
            dp::axes const model{axis::tp, axis::pp, axis::cp};
            REQUIRE(mesh.group(model) == same_data);
            REQUIRE(mesh.rank_at(model, mesh.coordinate(model)) == rank);
            REQUIRE(mesh.data_shard() == dp::data_shard{digit(rank, axis::dp), 3});
        }
    } while (std::ranges::next_permutation(order).found);
}

TEST_CASE("a mesh of any size is a small value") {
    static_assert(std::is_trivially_copyable_v<dp::mesh> && sizeof(dp::mesh) <= 64);
    dp::mesh const mesh({.pp = 16, .cp = 16, .tp = 8}, {.rank = 131'071, .ranks = 131'072});
    CHECK(mesh.data_shard() == dp::data_shard{63, 64});
    CHECK(mesh.group(axis::tp).front() == 131'064);
    constexpr int most = std::numeric_limits<int>::max();
    CHECK(dp::mesh({}, {most - 1, most}).rank_at(axis::dp, 5) == 5);
}

TEST_CASE("a mesh gives the multiple that slicing needs") {
    dp::mesh const mesh({.cp = 3, .tp = 4}, {.ranks = 12});
    CHECK(mesh.multiple_of() == 6);
    CHECK(mesh.multiple_of({.split = dp::cp_split::contiguous}) == 3);
    CHECK(mesh.multiple_of({.sequence_parallel = true}) == 24);
    CHECK(dp::mesh({.tp = 4}, {.ranks = 4}).multiple_of({.sequence_parallel = true}) == 4);
}

TEST_CASE("a shape that does not fit is refused") {
    auto const make = [](dp::mesh_options const& options, dp::data_shard job) { return dp::mesh(options, job); };
    CHECK_THROWS_WITH(make({.pp = 2, .dp = 2, .cp = 2, .tp = 2}, {0, 12}), says("is 16") && says("12 ranks"));
    CHECK_THROWS_WITH(make({.cp = 4, .tp = 4}, {0, 12}), says("is 16") && says("12 ranks"));
    CHECK_THROWS_WITH(make({.dp = 2}, {0, 4}), says("is 2") && says("4 ranks"));
    CHECK_THROWS_WITH(make({.tp = 0}, {0, 4}), says("tp is 0"));
    CHECK_THROWS_WITH(make({.dp = 0}, {0, 4}), says("dp is 0"));
    CHECK_THROWS_WITH(make({.dp = (std::uint64_t{1} << 63) + 2, .tp = 2}, {0, 4}), says("overflows"));
    CHECK_THROWS_WITH(make({}, {4, 4}), says("rank is 4"));
    CHECK_THROWS_WITH(make({}, {0, 0}), says("ranks is 0"));
    CHECK_THROWS_WITH(make({}, {0, std::uint64_t{1} << 31}), says("2147483647"));
    CHECK_THROWS_WITH(make({.fastest_first = {axis::tp, axis::dp}}, {0, 4}), says("lacks cp"));
    CHECK_THROWS_WITH(dp::mesh().rank_at(axis::tp, 1), says("place 1"));
}

TEST_CASE("ranks with different meshes all throw") {
    auto const check_all_say = [](dp::mesh_options const& on_rank_2, std::string const& text) {
        auto const join = [&](auto& comm) { dp::mesh(comm.rank() == 2 ? on_rank_2 : dp::mesh_options{.tp = 2}, comm); };
        for (auto const& outcome : dp::testing::try_ranks({.ranks = 4}, join))
            CHECK_THAT(outcome.message, says("rank 2") && says(text));
    };
    check_all_say({.tp = 4}, "tp=4");
    check_all_say({.tp = 3}, "does not divide");
    check_all_say({.tp = 2, .fastest_first = {axis::dp, axis::tp, axis::cp, axis::pp}}, "dp-tp-cp-pp");
    check_all_say({.tp = 2, .ownership = {.every_rank_opens = true}}, "every_rank_opens");
}

TEST_CASE("each group has a communicator") {
    auto const agreed = dp::testing::run_ranks(12, [](auto& comm) {
        dp::mesh const mesh({.cp = 3, .tp = 2, .fastest_first = {axis::cp, axis::tp, axis::dp, axis::pp}}, comm);
        return std::ranges::all_of(std::vector<dp::axes>{axis::pp, axis::tp, {axis::dp, axis::cp}}, [&](auto along) {
            auto group = dp::subgroup(comm, mesh, along);
            return dp::all_gather(group, comm.rank()) == mesh.group(along) && group.rank() == mesh.coordinate(along);
        });
    });
    CHECK(agreed == std::vector<bool>(12, true));
}

TEST_CASE("a scripted rank gets the groups of its mesh") {
    dp::testing::scripted_communicator comm({.rank = 37, .ranks = 4096});
    dp::mesh const mesh({.cp = 2, .tp = 4}, comm);
    for (dp::axes const along : std::vector<dp::axes>{axis::pp, axis::tp, {axis::dp, axis::cp}}) {
        auto const group = dp::subgroup(comm, mesh, along);
        CHECK(group.size() == mesh.size(along));
        CHECK(group.rank() == mesh.coordinate(along));
    }
}

TEST_CASE("a group of other axes, or of another job, is refused on all ranks") {
    auto const other_axes = [](auto& comm) {
        (void)dp::subgroup(comm, dp::mesh({.tp = 2}, comm), comm.rank() == 3 ? axis::dp : axis::tp);
    };
    for (auto const& outcome : dp::testing::try_ranks({.ranks = 4}, other_axes))
        CHECK_THAT(outcome.message, says("rank 3") && says("along dp"));
    auto const other_job = [](auto& comm) { (void)dp::subgroup(comm, dp::mesh({}, {0, 2}), axis::dp); };
    for (auto const& outcome : dp::testing::try_ranks({.ranks = 2}, other_job))
        CHECK_THAT(outcome.message, says("for rank 0 of 2") && says("is rank 1 of 2"));
}

TEST_CASE("CP groups are aligned runs of the data- and context-parallel ranks") {
    auto const gathered = dp::testing::run_ranks(12, [](auto& comm) {
        dp::mesh const mesh({.cp = 2, .tp = 2}, comm);
        dp::cp_groups groups(comm, mesh, 8);
        auto const [place, places] = mesh.dp_cp_shard();
        std::vector<std::vector<int>> members;
        for (std::uint64_t size = 1; place / size * size + size <= places; size *= 2)
            members.push_back(dp::all_gather(groups[{place % size, size}], comm.rank()));
        return members;
    });
    CHECK(gathered[0] == std::vector<std::vector<int>>{{0}, {0, 2}, {0, 2, 4, 6}});
    CHECK(gathered[7] == std::vector<std::vector<int>>{{7}, {5, 7}, {1, 3, 5, 7}});
    CHECK(gathered[10] == std::vector<std::vector<int>>{{10}, {8, 10}});
}

TEST_CASE("CP groups refuse a batch of another rank or size") {
    dp::testing::scripted_communicator comm({.rank = 37, .ranks = 4096});
    dp::mesh const mesh({}, comm);
    dp::cp_groups const groups(comm, mesh, 8);
    CHECK(groups[dp::cp_shard{5, 8}].rank() == 5);
    CHECK_THROWS_WITH((groups[{5, 16}]), says("group of 16") && says("up to 8") && says("max_cp"));
    CHECK_THROWS_WITH((groups[{0, 4}]), says("rank 0 of a group of 4") && says("dp_cp_shard"));
    CHECK_THROWS_WITH((groups[{1, 3}]), says("group of 3"));
    CHECK_THROWS_WITH((groups[{0, 0}]), says("group of 0"));
    CHECK_THROWS_WITH(dp::cp_groups(comm, mesh, 6), says("max_cp is 6"));

    auto const disagree = [](auto& job) { dp::cp_groups(job, dp::mesh({}, job), job.rank() == 1 ? 4 : 2); };
    for (auto const& outcome : dp::testing::try_ranks({.ranks = 4}, disagree))
        CHECK_THAT(outcome.message, says("rank 1") && says("up to 4"));
}
