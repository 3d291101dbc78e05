#include "forked.hpp"
#include "sources.hpp"

#include <dataparallel/collate/columns.hpp>
#include <dataparallel/comm/local_ranks.hpp>
#include <dataparallel/load/stream_loader.hpp>

#include <support/files.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <functional>
#include <future>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr auto unchanged = [](int record) { return record; };

dp::stream<int> numbers_on(dp::any_communicator const& comm, dp::stream_source<int> const& source) {
    return {comm, source, {.size = 128, .batches_per_step = 2}, {.lanes = 2}};
}

/// A source that calls `visit` with each record that it gives.
dp::stream_source<int> watched(dp::stream_source<int> source, std::function<void(int)> const& visit) {
    source.open = [visit, open = source.open](std::uint64_t part) {
        return [visit, read = open(part)] {
            auto const record = read();
            if (record) visit(*record);
            return record;
        };
    };
    return source;
}

} // namespace

TEST_CASE("a stream's loader gives the stream's batches, counts and checkpoints, between the trainer's collectives") {
    auto const split = GENERATE(dp::stream_split::lanes, dp::stream_split::parts, dp::stream_split::strided);
    auto const tail = GENERATE(dp::tail::keep, dp::tail::drop);
    auto const [workers, ahead] = GENERATE(table<int, int>({{0, 8}, {1, 1}, {3, 16}}));
    dp::loader_options const options{.workers = workers, .max_batches_ahead = ahead};
    auto const make = [&](dp::any_communicator& comm) {
        return dp::stream(comm, numbered_parts({90, 0, 41, 7, 130, 66, 3}), length_of_number,
                          dp::pack_options{.max_tokens = 32, .batches_per_step = 6, .tail = tail, .window = 20},
                          {.seed = 3, .shuffle_buffer = 16, .split = split});
    };
    auto const expected = read_on_ranks(3, make);
    auto const loaded = dp::testing::run_ranks(3, [&](dp::any_communicator& comm) {
        dp::stream_loader batches(make(comm), unchanged, dp::collect, options);
        seen_stream seen{.batches = {}, .checkpoints = {to_string(batches.checkpoint())}, .stats = {}};
        std::uint64_t targets = 0;
        for (auto const& batch : batches) {
            seen.batches.push_back(
                {batch.step.number(), batch.step.samples(), batch.is_filler(), {batch.data.begin(), batch.data.end()}});
            std::uint64_t const mine = batch.is_filler() ? 0 : batch.batch.targets();
            for (std::uint64_t const each : dp::all_gather(comm, mine)) targets += each;
            if (!batch.ends_step) {
                if (batches.checkpoint().step != batch.step.number()) throw std::logic_error("counted too soon");
                continue;
            }
            if (std::exchange(targets, 0) != batch.step.targets()) throw std::logic_error("wrong targets");
            seen.checkpoints.push_back(to_string(batches.checkpoint()));
        }
        seen.stats = batches.source_stats();
        if (batches.stats().samples != seen.stats.samples || batches.stats().reads != seen.stats.records_read)
            throw std::logic_error("wrong stats");
        return seen;
    });
    auto const without_filler_records = [](std::vector<seen_batch> batches) {
        for (auto& batch : batches)
            if (batch.filler) batch.records.clear();
        return batches;
    };
    for (std::size_t rank = 0; rank < 3; ++rank) {
        CHECK(without_filler_records(loaded[rank].batches) == without_filler_records(expected[rank].batches));
        CHECK(loaded[rank].checkpoints == expected[rank].checkpoints);
        CHECK(loaded[rank].stats.dropped_samples == expected[rank].stats.dropped_samples);
        CHECK(loaded[rank].stats.records_read == expected[rank].stats.records_read);
    }
}

TEST_CASE("a stream's loader reads and transforms ahead on its workers, within its bound") {
    auto const caller = std::this_thread::get_id();
    std::atomic<int> on_caller = 0;
    std::atomic<int> transformed = 0;
    auto const note_thread = [&](int) { on_caller += std::this_thread::get_id() == caller ? 1 : 0; };
    {
        dp::stream_loader batches(
            dp::stream(dp::single_communicator(), watched(numbered_parts({900, 20}), note_thread), {}, {.lanes = 2}),
            [&](int record, dp::sample_context const&, int& state) {
                note_thread(record);
                ++transformed;
                return state;
            },
            dp::collect, {.max_batches_ahead = 8}, [](std::uint64_t) { return 7; });
        for (int taken = 0; taken < 101; ++taken) CHECK(batches.begin()->data[0] == 7);
        for (int waits = 0; waits < 6000 && transformed < 103; ++waits)
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
        CHECK(batches.checkpoint().step == 101);
    }
    CHECK((transformed >= 103 && transformed <= 109));
    CHECK(on_caller == 0);
}

TEST_CASE("a stream's bad records are named, left out and limited") {
    auto const picky = [](int record) {
        if (record == 1005 || record == 1200) throw std::runtime_error("unreadable");
        return record;
    };
    auto const load = [&](dp::loader_options const& options) {
        return dp::stream_loader(numbers_on(dp::single_communicator(), numbered_parts({300, 300})), picky, dp::collect,
                                 options);
    };
    auto strict = load({});
    CHECK(strict.next());
    CHECK_THROWS_WITH(strict.next(), says("record 5 of 'part 1'") && says("unreadable"));
    CHECK_THROWS_AS(strict.next(), dp::data_error);
    CHECK(strict.checkpoint().step == 0);

    auto limited = load({.max_bad_records = 1});
    CHECK_THROWS_WITH(std::ranges::distance(limited), says("record 200 of 'part 1'") && says("max_bad_records"));
    CHECK(limited.checkpoint().step == 1);

    std::vector<std::string> flagged;
    auto lenient = load({.max_bad_records = 2, .on_sample = [&](dp::sample_report const& sample) {
                             if (sample.is_bad) flagged.push_back(to_string(sample.origin));
                         }});
    std::size_t records = 0;
    for (auto const& batch : lenient) records += batch.data.size();
    CHECK(records == 598);
    CHECK(lenient.stats().bad_records == 2);
    CHECK(flagged == std::vector<std::string>{"record 5 of 'part 1'", "record 200 of 'part 1'"});
}

TEST_CASE("a read that fails ahead of time throws on all ranks, after the batches before it") {
    auto const source = watched(numbered_parts({900, 900}), [](int record) {
        if (record == 1600) throw dp::storage_error("the disk is gone");
    });
    std::atomic<std::uint64_t> steps = 0;
    for (auto const& outcome : dp::testing::try_ranks({.ranks = 2}, [&](dp::any_communicator& comm) {
             dp::stream_loader batches(numbers_on(comm, source), unchanged, dp::collect, {.max_batches_ahead = 6});
             try {
                 while (batches.next()) dp::barrier(comm);
             } catch (dp::storage_error const&) {
                 steps += batches.checkpoint().step;
             }
             batches.next();
         }))
        CHECK_THAT(outcome.message, says("rank 1") && says("the disk is gone"));
    CHECK(steps == 2 * 4);
}

TEST_CASE("a stream's loader names a read that does not return, and leaves it behind") {
    std::promise<void> release;
    std::promise<void> gone;
    auto const freed = gone.get_future();
    {
        std::shared_ptr<void> const last_copy(nullptr, [&gone](void*) { gone.set_value(); });
        auto const stuck = [last_copy, until = release.get_future().share()](int) { until.wait(); };
        dp::stream_loader batches(numbers_on(dp::single_communicator(), watched(numbered_parts({9, 9}), stuck)),
                                  unchanged, dp::collect, {.timeout = std::chrono::milliseconds(1000)});
        CHECK_THROWS_WITH(batches.next(), says("within 1000 ms") && says("the read of the stream from step 0"));
        CHECK_THROWS_AS(batches.next(), dp::storage_error);
        CHECK(batches.checkpoint().step == 0);
    }
    release.set_value();
    CHECK(freed.wait_for(std::chrono::minutes(1)) == std::future_status::ready);
}

TEST_CASE("in a forked child a stream's loader throws, and the parent goes on") {
    auto batches = std::optional(
        dp::stream_loader(numbers_on(dp::single_communicator(), numbered_parts({900, 900})), unchanged, dp::collect));
    CHECK(batches->next());
    CHECK(result_in_child([&] {
              bool const refused = throws_saying<dp::config_error>("stream_loader", [&] { batches->next(); });
              batches.reset();
              return refused ? 1 : 0;
          }) == 1);
    CHECK(std::ranges::distance(*batches) == 15);
}

TEST_CASE("a stream's loader refuses the options of plans, and ranks that would communicate at different times") {
    auto const attempt = [](dp::loader_options const& of_rank_1) {
        dp::testing::run_ranks(2, [&](dp::any_communicator& comm) {
            dp::stream_loader const batches(numbers_on(comm, numbered_parts({9, 9})), unchanged, dp::collect,
                                            comm.rank() == 1 ? of_rank_1 : dp::loader_options());
        });
    };
    CHECK_NOTHROW(attempt({.rank = 1, .ranks = 2, .workers = 1}));
    CHECK_THROWS_WITH(attempt({.rank = 1, .ranks = 4}), says("rank 1 of 4"));
    CHECK_THROWS_WITH(attempt({.epochs = 2}), says("a stream for each epoch"));
    CHECK_THROWS_WITH(attempt({.resume = dp::checkpoint()}), says("the stream's options"));
    CHECK_THROWS_WITH(attempt({.workers = 0}), says("disagree") && says("workers"));
    CHECK_THROWS_WITH(attempt({.max_batches_ahead = 2}), says("disagree") && says("max_batches_ahead"));
}

TEST_CASE("four processes load packed tokens and stop, and three go on with the same steps and keys") {
    using tokens = std::vector<int>;
    dp::stream_source<tokens> source{.parts = 5, .open = [](std::uint64_t part) {
                                         return [part, next = 0U]() mutable -> std::optional<tokens> {
                                             if (++next > 5 + 20 * part) return std::nullopt;
                                             return tokens(2 + next * 7 % 40, static_cast<int>(100 * part + next));
                                         };
                                     }};
    source.sizes = {5, 25, 45, 65, 85};
    scratch_folder const folder;
    auto const run = [&](std::string const& name, int ranks, std::uint64_t last_step, dp::stream_options const& with) {
        dp::run_local_ranks({.ranks = ranks}, [&](dp::any_communicator& comm) {
            dp::pack_options const packing{
                .max_tokens = 32, .batches_per_step = 4, .oversize = dp::oversize::split, .window = 16};
            dp::stream_loader batches(
                dp::stream(comm, source, &tokens::size, packing, with),
                [](tokens record, dp::sample_context const& context) {
                    record[1] = static_cast<int>(context.draw_key(5) % 1000);
                    return record;
                },
                dp::collate_tokens<std::int32_t>{});
            std::ofstream out(folder / dp::detail::message(name, comm.rank()), std::ios::app);
            for (auto const& batch : batches) {
                dp::barrier(comm);
                if (!batch.is_filler()) {
                    out << batch.step.number() << ' ' << batch.step.batches() << ' ' << batch.step.tokens() << ':';
                    for (int const token : batch.data.tokens) out << ' ' << token;
                    out << '\n';
                }
                if (batch.ends_step && batch.step.number() == last_step) break;
            }
            if (comm.rank() == 0) write_file(folder / "checkpoint", to_string(batches.checkpoint()));
        });
        std::multiset<std::string> lines;
        for (int rank = 0; rank < 4; ++rank) {
            std::ifstream in(folder / dp::detail::message(name, rank));
            for (std::string line; std::getline(in, line);) lines.insert(line);
        }
        return lines;
    };
    dp::stream_options options{.seed = 2, .shuffle_buffer = 8, .lanes = 4};
    auto const whole = run("whole", 1, dp::no_limit, options);
    CHECK(whole.size() > 140);
    CHECK(run("cut", 4, 12, options).size() == 13 * 4);
    options.resume = dp::parse_stream_checkpoint(read_file(folder / "checkpoint"));
    CHECK(options.resume->step == 13);
    CHECK(run("cut", 3, dp::no_limit, options) == whole);
}

TEST_CASE("a stream can keep the end of a long record, and of its column") {
    using tokens = std::vector<int>;
    dp::stream_source<tokens> const source{.open = [](std::uint64_t) {
        return [left = 1]() mutable -> std::optional<tokens> {
            if (left-- == 0) return std::nullopt;
            return tokens{1, 2, 3, 4, 5, 6, 7, 8};
        };
    }};
    dp::single_communicator comm;
    dp::stream_loader batches(
        dp::stream(comm, source, &tokens::size, dp::pack_options{.max_tokens = 4, .oversize = dp::oversize::keep_end},
                   {}),
        [](tokens record) { return record; }, dp::collate_tokens<>().with(dp::per_label("next", std::identity())));
    auto const batch = batches.next();
    CHECK((batch && std::ranges::equal(batch->data.tokens, tokens{5, 6, 7, 8})));
    CHECK((batch && std::ranges::equal(batch->data.column<int>("next"), tokens{6, 7, 8, 0})));
    CHECK_FALSE(batches.next());
}
