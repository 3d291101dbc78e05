#include "sources.hpp"

#include <dataparallel/collate/results.hpp>
#include <dataparallel/comm/in_order.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <map>
#include <numeric>
#include <stdexcept>
#include <string>

namespace {

using index_results = dp::batch_results<dp::index>;

dp::plan plan_of_1003(int size = 1003) { return dp::indices(size) | dp::batch({.size = 7, .batches_per_step = 4}); }

/// What each of four ranks throws. `add` gets each of its batches, filler too.
std::vector<std::string> gather_errors(std::function<void(index_results&, dp::batch_view const&)> const& add,
                                       int size_on_rank_3 = 1003) {
    std::vector<std::string> errors;
    for (auto const& outcome : dp::testing::try_ranks({.ranks = 4}, [&](dp::any_communicator& comm) {
             index_results mine;
             for (auto const step : plan_of_1003() | dp::deal({comm.rank(), comm.size()}))
                 for (auto const batch : step) add(mine, batch);
             (void)dp::all_gather_in_order(comm, plan_of_1003(comm.rank() == 3 ? size_on_rank_3 : 1003), mine);
         }))
        errors.push_back(outcome.message);
    return errors;
}

} // namespace

TEST_CASE("1,001 of 1,003 results are an error on every rank, as are too many, too few in a batch and another plan") {
    auto const add_all = [](index_results& mine, dp::batch_view const& batch) { mine.add(batch, batch); };
    for (auto const& error : gather_errors(add_all)) CHECK(error.empty());
    for (auto const &error : gather_errors([](auto& mine, auto const& batch) {
             if (batch[0] != 1001) mine.add(batch, batch);
         }))
        CHECK_THAT(error, says("1001 results where the plan has 1003") && says("missing for samples 1001, 1002"));
    for (auto const &error : gather_errors([](auto& mine, auto const& batch) {
             for (int times = batch[0] == 0 ? 2 : batch[0] == 7 ? 0 : 1; times > 0; --times) mine.add(batch, batch);
         }))
        CHECK_THAT(error, says("missing for samples 7, 8") && says("too many for samples 0, 1"));
    for (auto const &error : gather_errors([](auto& mine, auto const& batch) {
             mine.add(batch, std::vector<dp::index>(batch[0] == 1001 ? 0 : batch.size()));
         }))
        CHECK_THAT(error, says("rank 3") && says("samples 1001, 1002 needs 2 results but has 0"));
    for (auto const& error : gather_errors(add_all, 1004)) CHECK_THAT(error, says("missing for sample 1003"));
}

TEST_CASE("results are gathered with pieces, skipped and dropped samples, filler and bad records, on any ranks") {
    std::vector<int> lengths(90);
    std::iota(lengths.begin(), lengths.end(), 1);
    auto const tail = GENERATE(dp::tail::keep, dp::tail::drop);
    dp::plan const plan =
        dp::indices(90) | dp::shuffle({.seed = 3}) |
        dp::pack(
            lengths,
            {.max_tokens = 40, .batches_per_step = 4, .tail = tail, .oversize = dp::oversize::split, .min_length = 4});
    auto const is_bad = [](dp::index sample) { return sample % 17 == 5; };
    std::map<std::pair<dp::index, std::uint64_t>, dp::sample_result<dp::index>> expected;
    for (auto const step : plan)
        for (auto const batch : step)
            for (auto const [sample, offset, length] : batch.pieces())
                expected[{sample, offset}] = {sample, offset,
                                              is_bad(sample) ? std::nullopt : std::optional(1000 * sample + length)};
    REQUIRE(expected.contains({89, 40}));
    REQUIRE_FALSE(expected.contains({0, 0}));

    auto const gathered = dp::testing::run_ranks(GENERATE(1, 3, 5), [&](dp::any_communicator& comm) {
        index_results mine;
        for (auto const &batch :
             load_numbers(always(plan), {90}, {.rank = comm.rank(), .ranks = comm.size(), .max_bad_records = 99},
                          [&](dp::index record, dp::sample_context const& context) {
                              if (is_bad(record)) throw std::domain_error("not a text");
                              return 1000 * record + context.batch.pieces()[context.place].length;
                          }))
            mine.add(batch.batch, batch.data, batch.bad);
        return dp::all_gather_in_order(comm, plan, mine);
    });
    for (auto const& all : gathered) CHECK(std::ranges::equal(all, expected | std::views::values));
}

TEST_CASE("a sample that the plan draws twice has two results") {
    dp::plan const plan = dp::order(std::vector<dp::index>{4, 2, 4}) | dp::batch({.size = 3});
    dp::batch_results<bool> mine;
    mine.add(plan[0][0], std::vector{true, false, true});
    CHECK(dp::testing::run_ranks(1, [&](dp::any_communicator& comm) {
              return dp::all_gather_in_order(comm, plan, mine);
          })[0] == std::vector<dp::sample_result<bool>>{{2, 0, false}, {4, 0, true}, {4, 0, true}});
}
