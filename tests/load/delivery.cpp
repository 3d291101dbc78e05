#include "sources.hpp"

#include <dataparallel/collate/collate.hpp>
#include <dataparallel/plan/balance.hpp>
#include <dataparallel/plan/checkpoint_text.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/plan/skip_steps.hpp>

#include <atomic>
#include <map>
#include <set>

static_assert(std::ranges::input_range<number_loader>);
static_assert(std::movable<number_loader>);

TEST_CASE("a loader delivers what the plans say, whatever its threads and limits") {
    dp::detail::random_stream random(2);
    for (std::uint64_t trial = 0; trial < 250; ++trial) {
        std::uint64_t const size = 1 + random.below(300);
        std::uint64_t const width = 1 + random.below(4);
        std::uint64_t const kind = trial % 7;
        dp::block_shuffle_options const blocks{.seed = trial,
                                               .block_size = 1 + random.below(20),
                                               .buffer_blocks = 1 + random.below(5),
                                               .lanes = kind == 0 ? width : 1,
                                               .batch_size = 1 + random.below(9)};
        std::vector<dp::index> subset(size); // With gaps and repeats.
        for (dp::index& sample : subset) sample = random.below(size);
        std::ranges::sort(subset);
        plan_function const plan_of = [&](std::uint64_t epoch) {
            auto options = blocks;
            options.epoch = epoch;
            dp::order order = kind == 1 || kind == 2 ? dp::order(subset) : dp::indices(size);
            order = kind == 2 || kind == 3 ? order | dp::shuffle({trial, epoch}) : order | dp::block_shuffle(options);
            if (kind < 5) return order | dp::batch({.size = options.batch_size, .batches_per_step = width});
            auto const packed =
                order |
                dp::pack(subset,
                         {.max_tokens = 200, .batches_per_step = width, .oversize = dp::oversize::split, .window = 40});
            return kind == 5 ? packed | dp::skip_steps({.first = 0, .steps = 1}) : packed | dp::balance({.window = 4});
        };
        std::uint64_t const ranks = 1 + random.below(5);
        dp::loader_options const options{.rank = random.below(ranks),
                                         .ranks = ranks,
                                         .epochs = 2,
                                         .workers = random.below(4),
                                         .read_threads = 1 + random.below(2),
                                         .max_batches_ahead = random.below(6),
                                         .max_bytes_ahead = random.below(3000),
                                         .max_read_bytes = random.below(500),
                                         .max_gap_bytes = random.below(2) * 30};
        numbers const source{.records = size, .unit_size = 1 + random.below(2) * random.below(30)};
        CAPTURE(trial);
        auto loader = load_numbers(plan_of, source, options);
        REQUIRE(take(loader) == planned(plan_of, {options.rank, ranks}, 2));
        CHECK(loader.stats().reads == source.reads().size());
        CHECK(loader.stats().bytes == 10 * source.records_read());
        CHECK(loader.stats().peak_bytes_ahead <= options.max_bytes_ahead.value());
        CHECK_FALSE(loader.next());
    }
}

TEST_CASE("a checkpoint counts what was taken, not what was fetched") {
    dp::loader_options options{.max_batches_ahead = GENERATE(0, 1, 4)};
    auto const restored = [&](number_loader const& loader) {
        options.resume = dp::parse_checkpoint(to_string(loader.checkpoint()));
        return load_numbers(in_sequence(20, 2), {20}, options);
    };
    auto loader = load_numbers(in_sequence(20, 2), {20}, options);
    take(loader, 2);
    let_it_run();
    loader = restored(loader);
    CHECK(take(loader, 1) == number_batches{{4, 5}});
    loader = restored(restored(loader));
    take(loader, 2);
    CHECK(take_all(restored(loader))[0] == number_batch{10, 11});
}

TEST_CASE("three epochs of 4, cut at each of the 13 positions, equal the uninterrupted run") {
    plan_function const plan_of = [](std::uint64_t epoch) {
        return dp::indices(4) | dp::shuffle({7, epoch}) | dp::batch({});
    };
    for (std::size_t cut = 0; cut <= 12; ++cut) {
        auto first = load_numbers(plan_of, {4}, {.epochs = 3});
        auto all = take(first, cut);
        std::ranges::copy(take_all(load_numbers(plan_of, {4}, {.epochs = 3, .resume = first.checkpoint()})),
                          std::back_inserter(all));
        CHECK(all == planned(plan_of, {}, 3));
    }
}

TEST_CASE("a loader resumes on other ranks, from the last whole step") {
    auto const plan_of = always(dp::indices(24) | dp::batch({.size = 1, .batches_per_step = 4}));
    auto before = load_numbers(plan_of, {24}, {.rank = 1, .ranks = 2, .data_identity = "v1"});
    for (auto const& batch : before) {
        CHECK(batch.ends_step == (batch.data[0] % 4 == 3));
        if (batch.data[0] == 9) break; // Two steps and a half.
    }
    for (int const ranks : {4, 3, 1}) {
        std::multimap<dp::index, std::uint64_t> step_of;
        for (int rank = 0; rank < ranks; ++rank)
            for (auto const& batch :
                 load_numbers(plan_of, {24},
                              {.rank = rank, .ranks = ranks, .resume = before.checkpoint(), .data_identity = "v1"}))
                if (!batch.batch.is_filler()) step_of.emplace(batch.data[0], batch.step.number());
        std::multimap<dp::index, std::uint64_t> expected;
        for (dp::index sample = 8; sample < 24; ++sample) expected.emplace(sample, sample / 4);
        CHECK(step_of == expected);
    }
    CHECK_THROWS_WITH(load_numbers(plan_of, {24}, {.resume = before.checkpoint(), .data_identity = "v2"}),
                      says("identity"));
    CHECK_THROWS_WITH(load_numbers(in_sequence(23, 1), {24}, {.resume = before.checkpoint()}), says("24 to 23"));
}

TEST_CASE("a sample's key depends on the epoch, and not on threads or ranks") {
    auto const keys = [](int threads, int ranks) {
        std::map<std::pair<std::uint64_t, dp::index>, dp::index> found;
        for (int rank = 0; rank < ranks; ++rank)
            for (auto const& batch :
                 load_numbers(always(dp::indices(30) | dp::batch({.size = 1, .batches_per_step = 3})), {30},
                              {.rank = rank, .ranks = ranks, .epochs = 2, .workers = threads},
                              [](dp::index, auto const& sample) { return sample.sample_key(7); }))
                found[{batch.epoch, batch.batch[0]}] = batch.data[0];
        return found;
    };
    auto const alone = keys(1, 1);
    CHECK(alone == keys(4, 3));
    auto const values = alone | std::views::values;
    CHECK(std::set(values.begin(), values.end()).size() == 60);
}

TEST_CASE("each worker has its own state, and the audit sees each sample in order") {
    struct state {
        std::uint64_t worker;
        std::thread::id thread = std::this_thread::get_id();
        std::mutex immovable{};
    };
    std::atomic<int> made = 0;
    std::vector<dp::sample_report> audit;
    dp::loader loader(
        always(dp::indices(150) | dp::batch({.size = 2, .batches_per_step = 2})), numbers{150},
        [](dp::index, dp::sample_context const& sample, state& mine) {
            return mine.thread == std::this_thread::get_id() && mine.worker == sample.worker ? mine.worker : 99;
        },
        [](std::span<std::uint64_t> workers) { return std::make_unique<std::uint64_t>(workers[0]); },
        {.rank = 1, .ranks = 2, .workers = 3, .on_sample = [&](auto const& report) { audit.push_back(report); }},
        [&](std::uint64_t worker) { return ++made, state{worker}; });
    for (auto const& batch : loader) {
        CHECK(*batch.data < 3);
        REQUIRE(audit.size() == 2 * (batch.step.number() + 1));
        CHECK(audit.back().worker == *batch.data);
        CHECK(audit.back().sample == batch.batch[1]);
        CHECK(audit.back().is_filler == (batch.step.number() == 37));
    }
    CHECK((made >= 1 && made <= 3));
    CHECK(audit[50].origin == dp::record_origin{"b.bin", 2});
    CHECK(audit[50].rank == 1);
    CHECK(loader.stats().batches == 38);
    CHECK(loader.stats().samples == 74);
}

TEST_CASE("batches are made in the caller's memory, and outlive their loader") {
    std::pmr::synchronized_pool_resource pinned;
    std::vector const lengths{3, 2, 4, 1};
    std::vector const tokens{5, 5, 5, 5};
    using collated = dp::token_batch<std::int64_t, std::pmr::polymorphic_allocator<>>;
    auto const batch = first_batch(
        dp::loader([&](std::uint64_t) { return dp::indices(4) | dp::pack(lengths, {.max_tokens = 5}); }, numbers{4},
                   [&](dp::index record) { return std::span(tokens).first(static_cast<std::size_t>(lengths[record])); },
                   [](auto sequences, dp::load_context const& context) {
                       collated into(context.memory);
                       dp::collate(context.batch, sequences, into);
                       return into;
                   },
                   {.memory = &pinned}));
    CHECK(batch.data.tokens.get_allocator().resource() == &pinned);
    CHECK(batch.data.tokens.size() == batch.batch.tokens());
    CHECK(batch.step.targets() == 3);
    CHECK(take_all(load_numbers(in_sequence(1, 1), {1}, {.memory = &pinned}))[0].get_allocator().resource() == &pinned);
}

TEST_CASE("views::take takes no batch beyond those that it shows") {
    auto loader = load_numbers(in_sequence(5, 1), {5});
    std::vector<dp::index> seen;
    for (int const batches : {2, 0, 1}) {
        for (auto const& batch : loader | std::views::take(batches)) seen.push_back(batch.data[0]);
        CHECK(loader.checkpoint().step == seen.size());
    }
    for (auto const& batch : loader) seen.push_back(batch.data[0]);
    CHECK(seen == std::vector<dp::index>{0, 1, 2, 3, 4});
}
