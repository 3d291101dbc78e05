#include "sources.hpp"

#include <dataparallel/format/fixed.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/testing/memory_storage.hpp>

#include <atomic>
#include <stdexcept>

namespace {

number_transform failing_at(std::vector<dp::index> samples) {
    return [samples = std::move(samples)](dp::index record, auto const&) {
        if (std::ranges::count(samples, record) != 0) throw std::domain_error("not a picture");
        return record;
    };
}

} // namespace

TEST_CASE("when item 3 throws in a worker, items 0, 1 and 2 arrive and then that error") {
    auto loader = load_numbers(in_sequence(10, 1), {10}, {.workers = GENERATE(0, 1, 4)}, failing_at({3, 4}));
    CHECK(take(loader, 3) == number_batches{{0}, {1}, {2}});
    CHECK_THROWS_WITH(loader.next(), says("sample 3") && says("record 3 of 'a.bin'") && says("not a picture"));
    try {
        loader.next();
        FAIL("the error did not come again");
    } catch (dp::data_error const& problem) {
        CHECK_THROWS_AS(std::rethrow_if_nested(problem), std::domain_error);
    }
    CHECK(loader.checkpoint().step == 3);
}

TEST_CASE("bad records are flagged and counted up to the limit, and every batch still comes") {
    auto const plan_of = always(dp::indices(10) | dp::batch({.size = 2, .batches_per_step = 2}));
    int flagged = 0;
    dp::loader_options options{.epochs = 2, .max_bad_records = 4, .on_sample = [&](auto const& report) {
                                   flagged += report.is_bad && !report.is_filler;
                               }};
    auto loader = load_numbers(plan_of, {10}, options, failing_at({1, 4, 5, 8}));
    auto const first = first_batch(loader);
    REQUIRE(first.bad.size() == 1);
    CHECK(first.bad[0].place == 1);
    CHECK_THROWS_WITH(std::rethrow_exception(first.bad[0].error), says("record 1 of 'a.bin'"));
    CHECK(take(loader, 5) == number_batches{{2, 3}, {}, {6, 7}, {9}, {9}});
    CHECK(take(loader).size() == 6);
    CHECK(loader.stats().bad_records == 8);
    CHECK(loader.stats().samples == 12);
    CHECK(flagged == 8);

    options.max_bad_records = 2;
    auto strict = load_numbers(plan_of, {10}, options, failing_at({1, 4, 5, 8}));
    take(strict, 2);
    CHECK_THROWS_WITH(strict.next(), says("sample 5") && says("max_bad_records, which is 2"));
}

TEST_CASE("a failing storage is no bad record, and a new loader goes on from the checkpoint") {
    dp::testing::memory_storage files;
    for (char const name : std::string("abcdef")) files.write(std::string(1, name), std::string(20, name));
    dp::fixed_records const source(files, dp::list_files(files), {.record_bytes = 1});
    auto const order =
        GENERATE(dp::indices(120), dp::indices(120) | dp::block_shuffle({.block_size = 20, .buffer_blocks = 1}));
    auto const open = [&](dp::loader_options const& options) {
        return dp::loader(
            always(order | dp::batch({.size = 10})), source,
            [](std::span<std::byte const> record) { return std::to_integer<dp::index>(record[0]); }, dp::collect,
            options);
    };
    auto const whole = take_all(open({}));
    std::string const third(1, static_cast<char>(whole[4][0]));

    files.fail_reads(third);
    auto broken = open({.max_bad_records = dp::no_limit});
    CHECK(take(broken, 4).size() == 4);
    CHECK_THROWS_AS(broken.next(), dp::storage_error);
    files.fail_reads(third, 0);
    CHECK(take_all(open({.resume = broken.checkpoint()})) == number_batches(whole.begin() + 4, whole.end()));

    files.write(third, std::string(20, '?'));
    CHECK_THROWS_WITH(take_all(open({})), says("'" + third + "'") && says("changed"));
}

TEST_CASE("an error in a later plan, a collation or a worker's state comes in its turn") {
    auto planning = load_numbers(
        [](std::uint64_t epoch) { return epoch == 0 ? in_sequence(3, 1)(0) : throw std::domain_error("no plan"); }, {3},
        {.epochs = 2});
    CHECK(take(planning, 3).size() == 3);
    CHECK_THROWS_AS(planning.next(), std::domain_error);

    auto const collate = [](std::span<dp::index> samples) {
        return samples[0] < 1 ? 0 : throw std::domain_error("ragged");
    };
    dp::loader collating(in_sequence(3, 1), numbers{3}, std::identity(), collate);
    CHECK(collating.next());
    CHECK_THROWS_AS(collating.next(), std::domain_error);

    dp::loader stateless(in_sequence(3, 1), numbers{3}, std::identity(), dp::collect, {},
                         [](std::uint64_t) -> int { throw std::domain_error("no decoder"); });
    CHECK_THROWS_AS(stateless.next(), std::domain_error);
}

TEST_CASE("a loader is destroyed with its queue full, or at any other moment") {
    numbers const source{1000};
    {
        auto const full = load_numbers(in_sequence(1000, 1), source, {.epochs = dp::no_limit});
        CHECK(eventually([&] { return source.reads().size() == 8; }));
    }
    auto const blocks =
        always(dp::indices(1000) | dp::block_shuffle({.block_size = 3, .buffer_blocks = 9}) | dp::batch({.size = 5}));
    for (std::size_t taken = 0; taken < 40; ++taken) {
        auto loader = load_numbers(blocks, source, {.epochs = dp::no_limit, .workers = 3});
        take(loader, taken);
    }
    CHECK(source.records_in_memory() == 0);
}

TEST_CASE("a loader refuses what cannot work") {
    auto const run = [](dp::loader_options const& options) { take_all(load_numbers(in_sequence(4, 1), {4}, options)); };
    CHECK_THROWS_WITH(run({.rank = 1}), says("rank is 1"));
    CHECK_THROWS_WITH(run({.ranks = 2}), says("batches_per_step"));
    CHECK_THROWS_WITH(run({.epochs = 0}), says("epochs is 0"));
    CHECK_THROWS_WITH(run({.resume = dp::checkpoint{.epoch = 1}}), says("starts in epoch 1"));
    CHECK_THROWS_WITH(run({.workers = 100'000}), says("limit"));
    CHECK_THROWS_WITH(run({.read_threads = 0}), says("read_threads is 0"));
    CHECK_THROWS_WITH(run({.memory = nullptr}), says("memory is null"));
    CHECK_THROWS_WITH(load_numbers({}, {4}), says("empty"));
    CHECK_THROWS_WITH(load_numbers(always({}), {4}, {.epochs = dp::no_limit}), says("no steps"));
    CHECK(take_all(load_numbers(always({}), {0}, {.epochs = 3})).empty());
    for (dp::order const& order :
         {dp::indices(5), dp::indices(5) | dp::block_shuffle({.block_size = 2, .buffer_blocks = 1})})
        CHECK_THROWS_WITH(take_all(load_numbers(always(order | dp::batch({})), {4})),
                          says("sample 4") && says("4 records"));
}

TEST_CASE("a collation sees no gap unless bad records are allowed, in filler too") {
    auto const collate = [short_batches = std::make_shared<std::atomic<int>>()](std::span<dp::index> samples) {
        *short_batches += samples.size() == 2 ? 0 : 1;
        return short_batches;
    };
    dp::loader loader(always(dp::indices(6) | dp::batch({.size = 2, .batches_per_step = 2})), numbers{6},
                      failing_at({5}), collate, {.rank = GENERATE(0, 1), .ranks = 2});
    auto const first = first_batch(loader);
    CHECK_THROWS_WITH(loader.next(), says("sample 5"));
    CHECK(*first.data == 0);
}
