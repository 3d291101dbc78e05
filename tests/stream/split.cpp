#include "sources.hpp"

#include <dataparallel/collate/collate.hpp>

#include <range/v3/view/reverse.hpp>
#include <range/v3/view/take.hpp>

#include <map>
#include <memory>
#include <stdexcept>

static_assert(std::ranges::input_range<dp::stream<int>>);
static_assert(std::ranges::random_access_range<dp::stream_batch<int>>);

TEST_CASE("parts that do not divide among the ranks are split by stride") {
    for (auto const& rank : read_batches(4, {8}, {.size = 1, .batches_per_step = 4})) {
        CHECK(rank.split == dp::stream_split::strided);
        CHECK(rank.real_records().size() == 2);
    }
    auto const ranks = read_batches(2, {1, 1, 10}, {.size = 1, .batches_per_step = 2});
    CHECK(ranks[0].real_records() == std::vector{0, 2000, 2002, 2004, 2006, 2008});
    CHECK(ranks[1].real_records() == std::vector{1000, 2001, 2003, 2005, 2007, 2009});
}

TEST_CASE("streams of 7 and 2 end together, with filler or with the rest counted") {
    auto const kept = read_batches(2, {7, 2}, {.size = 2, .batches_per_step = 2});
    CHECK(kept[0].split == dp::stream_split::parts);
    CHECK(kept[0].batches ==
          std::vector<seen_batch>{
              {0, 4, false, {0, 1}}, {1, 2, false, {2, 3}}, {2, 2, false, {4, 5}}, {3, 1, false, {6}}});
    CHECK(kept[1].batches == std::vector<seen_batch>{{0, 4, false, {1000, 1001}},
                                                     {1, 2, true, {1000, 1001}},
                                                     {2, 2, true, {1000, 1001}},
                                                     {3, 1, true, {1000, 1001}}});
    CHECK(kept[0].stats.records_read == 7);
    CHECK(kept[1].stats.records_read == 2);
    CHECK(kept[1].stats.filler_batches == 3);

    auto const dropped = read_batches(2, {7, 2}, {.size = 2, .batches_per_step = 2, .tail = dp::tail::drop});
    for (auto const& rank : dropped) CHECK(rank.stats.steps == 1);
    CHECK(dropped[0].stats.dropped_samples == 5);
    CHECK(dropped[1].stats.dropped_samples == 0);
}

TEST_CASE("a split by stride deals as a plan does") {
    auto const tail = GENERATE(dp::tail::keep, dp::tail::drop);
    int const ranks = GENERATE(1, 2, 3, 7);
    dp::batch_options const batching{.size = 3, .batches_per_step = 4, .tail = tail};
    auto const seen = read_batches(ranks, {599}, batching);
    for (int rank = 0; rank < ranks; ++rank) {
        std::vector<seen_batch> expected;
        for (auto const step : dp::indices(599) | dp::batch(batching) | dp::deal({rank, ranks}))
            for (auto const batch : step)
                expected.push_back({step.number(), step.samples(), batch.is_filler(), {batch.begin(), batch.end()}});
        CHECK(seen[static_cast<std::size_t>(rank)].batches == expected);
    }
    CHECK(seen[0].stats.dropped_samples == (tail == dp::tail::drop ? 11 : 0));
}

TEST_CASE("packing by window delivers each record once, within the budget and in lockstep") {
    std::vector const sizes{90, 0, 41, 7, 130, 66};
    auto const split = GENERATE(dp::stream_split::parts, dp::stream_split::strided);
    auto const seen = read_on_ranks(3, [&](auto& comm) {
        return dp::stream(comm, numbered_parts(sizes), length_of_number,
                          dp::pack_options{.max_tokens = 32, .batches_per_step = 6, .window = 50},
                          {.seed = 3, .shuffle_buffer = 16, .split = split});
    });
    CHECK(sorted_records(seen) == all_numbers(sizes));
    std::map<std::uint64_t, std::uint64_t> samples_of_step;
    for (auto const& rank : seen) {
        CHECK(rank.batches.size() == seen[0].batches.size());
        for (auto const& batch : rank.batches) {
            int tokens = 0;
            for (int const record : batch.records) tokens += length_of_number(record);
            CHECK((tokens > 0 && tokens <= 32));
            samples_of_step[batch.step] += batch.filler ? 0 : batch.records.size();
        }
    }
    for (auto const& batch : seen[1].batches) CHECK(batch.step_samples == samples_of_step[batch.step]);
}

TEST_CASE("a stream's batches collate, and know their origins and pieces") {
    using tokens = std::vector<int>;
    dp::stream_source<tokens> const source{.open = [](std::uint64_t) {
        return [length = 0U]() mutable { return ++length <= 9 ? std::optional(tokens(length, 5)) : std::nullopt; };
    }};
    dp::stream steps(dp::single_communicator(), source, &tokens::size,
                     dp::bucket_options{.max_tokens = 8, .oversize = dp::oversize::split});
    std::uint64_t total = 0;
    for (auto const& step : steps) {
        CHECK(step[0].origin(0) == dp::stream_origin{0, step[0][0].size() - 1});
        dp::token_batch<> collated;
        auto const labels = dp::collate(step[0].planned(), step[0], collated).labels;
        CHECK(static_cast<std::uint64_t>(std::ranges::count(labels, 5)) == step.targets());
        total += step.tokens();
    }
    CHECK(total == 45);
    CHECK(steps.stats().split_samples == 1);
}

TEST_CASE("a stream and its batches have iterators that adaptors take") {
    dp::stream_source<std::string> const source{
        .open = [](std::uint64_t) { return [text = std::string()]() mutable { return std::optional(text += 'a'); }; }};
    dp::stream steps(dp::single_communicator(), source, {.size = 3});
    auto at = steps.begin();
    at++;
    CHECK(at->number() == 1);
    auto batch = (*at)[0];
    CHECK(*(batch | ranges::views::reverse).begin() == "aaaaaa");
    CHECK(*(batch | std::views::reverse | std::views::drop(1)).begin() == "aaaaa");
    auto const first = batch.begin();
    auto const moved = std::move(batch);
    CHECK(first->size() == 4);
    CHECK(&first[2] == &moved[2]);
    CHECK((first < moved.end() && moved.end() - first == 3));
    for (auto const& step : steps | ranges::views::take(1)) CHECK(step.number() == 2);
}

TEST_CASE("records may be move-only, and a stream may be endless") {
    dp::stream_source<std::unique_ptr<int>> const source{.open = [](std::uint64_t) {
        return [next = 0]() mutable { return std::optional(std::make_unique<int>(next++)); };
    }};
    dp::stream steps(dp::single_communicator(), source, {.size = 2}, {.shuffle_buffer = 8});
    for (auto const& step : steps) {
        CHECK(*step[0][1] < static_cast<int>(2 * step.number()) + 10);
        if (step.number() == 200) break;
    }
    CHECK(steps.stats().records_read < 1000);
}

TEST_CASE("the shuffle buffer is even, and new for each seed and epoch") {
    std::map<std::vector<int>, int> orders;
    for (int seed = 0; seed < 40; ++seed) {
        for (int epoch = 0; epoch < 30; ++epoch) {
            dp::stream_options const options{.seed = seed, .epoch = epoch, .shuffle_buffer = 3};
            ++orders[read_all({dp::single_communicator(), numbered_parts({4}), {.size = 4}, options}).real_records()];
        }
    }
    CHECK(orders.size() == 18); // Three choices of the first, then any order of the rest.
    for (auto const& [records, times] : orders) CHECK((times > 35 && times < 105));
}

TEST_CASE("a failure in one rank's parts throws on all, and the checkpoint stays right") {
    auto source = numbered_parts({900, 900});
    source.open = [open = source.open](std::uint64_t part) {
        return [read = open(part)] {
            auto const record = read();
            if (record == 1300) throw dp::storage_error("the disk is gone");
            return record;
        };
    };
    std::array<std::uint64_t, 2> done{};
    auto const outcomes = dp::testing::try_ranks({.ranks = 2}, [&](dp::any_communicator& comm) {
        dp::stream steps(comm, source, {.size = 128, .batches_per_step = 2});
        try {
            while (steps.next()) {
            }
        } catch (dp::storage_error const&) {
            done.at(static_cast<std::size_t>(comm.rank())) = steps.checkpoint().step;
        }
        steps.next();
    });
    for (auto const& outcome : outcomes) CHECK_THAT(outcome.message, says("rank 1") && says("the disk is gone"));
    CHECK(done == std::array<std::uint64_t, 2>{2, 2});
}

TEST_CASE("a stream refuses what cannot work") {
    dp::batch_options const two{.size = 1, .batches_per_step = 2};
    CHECK(read_batches(2, {0, 0}, two)[0].batches.empty());
    CHECK_THROWS_WITH(read_batches(2, {3, 0}, two), says("rank 1") && says("no batch"));
    CHECK_THROWS_WITH(read_batches(2, {}, two), says("parts is 0"));
    CHECK_THROWS_WITH(read_batches(2, {3}, {.size = 1}), says("batches_per_step"));
    CHECK_THROWS_WITH(read_batches(1, {3}, {.size = 0}), says("size is 0"));
    CHECK_THROWS_WITH(read_batches(2, {3}, two, {.split = dp::stream_split::parts}), says("cannot split 1 parts"));
    CHECK_THROWS_WITH(read_batches(1, {3}, two, {.shuffle_buffer = dp::no_limit}), says("the limit"));
    CHECK_THROWS_WITH(
        read_on_ranks(2, [&](auto& comm) { return dp::stream(comm, numbered_parts({3}), two, {.seed = comm.rank()}); }),
        says("disagree") && says("seed"));
    CHECK_THROWS_WITH(read_all({dp::single_communicator(), numbered_parts({1, 4}), length_of_number,
                                dp::pack_options{.max_tokens = 7}}),
                      says("part 1") && says("sample 2 has length 8"));
    CHECK_THROWS_WITH(dp::stream(dp::single_communicator(), dp::stream_source<int>{}, two), says("open is empty"));
}

TEST_CASE("a stream without lengths refuses to count tokens, since 0 would weigh every loss at 0") {
    dp::stream_source<int> const source{.open = [](std::uint64_t) { return [] { return std::optional(1); }; }};
    dp::stream steps(dp::single_communicator(), source, {.size = 2});
    dp::stream_step<int> const& step = *steps.begin();
    CHECK(step.samples() == 2);
    CHECK_THROWS_WITH(step.targets(), says("without lengths"));
    CHECK_THROWS_WITH(step.tokens(), says("without lengths"));
}
