#include "support.hpp"

#include <dataparallel/comm/in_order.hpp>
#include <dataparallel/comm/rank_zero.hpp>
#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/comm/single_communicator.hpp>
#include <dataparallel/order/shard.hpp>

#include <atomic>
#include <numeric>
#include <unordered_set>

TEST_CASE("the agreement check names the ranks that differ") {
    CHECK(shared_error(3, [](any_comm& comm) { dp::check_agreement(comm, comm.rank() == 2 ? 2 : 1, "the seed"); }) ==
          "ranks disagree on the seed: rank 2 has 2; ranks 0, 1 have 1");
    CHECK_THAT(
        shared_error(3, [](any_comm& comm) { dp::check_agreement(comm, comm.rank() == 0 ? 1e-9 : 2e-9, "the rate"); }),
        says("rank 0 has 1e-09; ranks 1, 2 have 2e-09"));
    CHECK_THAT(shared_error(3,
                            [](any_comm& comm) {
                                std::vector<int> lengths(10'000);
                                lengths.back() = comm.rank() % 2;
                                dp::check_agreement(comm, lengths, "the lengths");
                            }),
               says("rank 1 has [0, 0") && says("ranks 0, 2 have") && says("digest"));
    CHECK_THAT(shared_error(9, [](any_comm& comm) { dp::check_agreement(comm, comm.rank(), "it"); }),
               says("3 more differ"));
}

TEST_CASE("equal sets agree whatever their order in memory") {
    rank_body const compare_sets = [](any_comm& comm) {
        std::unordered_set<int> ids(comm.rank() == 0 ? 3 : 1000);
        for (int id = 0; id < 50; ++id) ids.insert(comm.rank() == 0 ? id : 49 - id);
        dp::check_agreement(comm, ids, "the ids");
    };
    CHECK(shared_error(2, compare_sets).empty());
}

TEST_CASE("run_together throws one rank's exception on all") {
    auto const failing_with = [](auto const& problem) {
        return [problem](any_comm& comm) {
            dp::run_together(comm, [&] {
                if (comm.rank() == 2) throw problem;
            });
        };
    };
    CHECK(shared_error<dp::data_error>(4, failing_with(dp::data_error("bad record"))) == "rank 2: bad record");
    CHECK(shared_error(4, failing_with(std::out_of_range("too far"))) == "rank 2: too far");
    CHECK(shared_error(4, failing_with(std::out_of_range(""))) == "rank 2: ");
    CHECK_THAT(shared_error(3, failing_with(42)), says("rank 2") && says("not a std::exception"));

    auto const outcomes = dp::testing::try_ranks({.ranks = 3}, failing_with(std::out_of_range("too far")));
    try {
        std::rethrow_exception(outcomes[2].error);
    } catch (dp::comm_error const& problem) {
        CHECK_THROWS_AS(std::rethrow_if_nested(problem), std::out_of_range);
    }
    CHECK(dp::run_together(dp::single_communicator(), [] { return 7; }) == 7);
}

TEST_CASE("run_together frees ranks that wait in a collective inside it, at any depth") {
    int const thrown_at = GENERATE(0, 1, 2, 3);
    CHECK(shared_error<dp::data_error>(3, [&](any_comm& comm) {
              auto const reach = [&](int point) {
                  if (comm.rank() == 1 && point == thrown_at) throw dp::data_error("bad record");
              };
              dp::run_together(comm, [&] {
                  reach(0);
                  dp::run_together(comm, [] {});
                  reach(1);
                  dp::run_together(comm, [&] {
                      dp::barrier(comm);
                      reach(2);
                      (void)dp::all_reduce(comm, 1, dp::op::sum);
                  });
                  reach(3);
              });
          }) == "rank 1: bad record");
}

TEST_CASE("work on rank zero") {
    std::atomic<int> runs = 0;
    auto const results = dp::testing::run_ranks(
        {.ranks = 3, .faults = {{.rank = 0, .kind = dp::testing::fault_kind::stalls}}}, [&](any_comm& comm) {
            ensure(dp::on_rank_zero(comm, [&] { return ++runs; }).has_value() == (comm.rank() == 0));
            return dp::from_rank_zero(comm, [&] { return std::to_string(++runs); });
        });
    CHECK(results == std::vector<std::string>(3, "2"));
    CHECK(shared_error<dp::storage_error>(3, [](any_comm& comm) {
              dp::from_rank_zero(comm, [] { throw dp::storage_error("disk full"); });
          }) == "rank 0: disk full");
}

TEST_CASE("results are gathered in input order without filler") {
    std::size_t const samples = GENERATE(0U, 1U, 5U);
    auto const layout = GENERATE(dp::shard_layout::strided, dp::shard_layout::contiguous);
    std::vector<double> values(samples);
    std::iota(values.begin(), values.end(), 0);
    auto const gathered = dp::testing::run_ranks(2, [&](any_comm& comm) {
        auto const mine = dp::indices(samples) | dp::shard({.rank = comm.rank(), .ranks = 2, .layout = layout});
        ensure(mine.size() == (samples + 1) / 2);
        std::vector<double> results;
        for (auto const sample : mine) results.push_back(values[sample]);
        return dp::all_gather_in_order(comm, mine, results);
    });
    CHECK(gathered == std::vector(2, values));
}

TEST_CASE("results that are repeated, missing or miscounted are refused") {
    auto const gathering = [](dp::index second) {
        return [second](any_comm& comm) {
            (void)dp::all_gather_in_order(
                comm, std::vector<std::pair<dp::index, double>>{{comm.rank() == 0 ? 0 : second, 1.0}});
        };
    };
    CHECK_THAT(shared_error<dp::data_error>(2, gathering(0)), says("position 0") && says("filler"));
    CHECK_THAT(shared_error<dp::data_error>(2, gathering(1ULL << 60)), says("no rank has a result for position 1"));
    CHECK_THAT(shared_error<dp::config_error>(
                   2,
                   [](any_comm& comm) {
                       auto const mine = dp::indices(4) | dp::shard({.rank = comm.rank(), .ranks = 2});
                       (void)dp::all_gather_in_order(comm, mine, std::vector<double>(comm.rank() == 1 ? 1 : 2));
                   }),
               says("rank 1: all_gather_in_order: there are 1 results for a shard of 2"));
}
