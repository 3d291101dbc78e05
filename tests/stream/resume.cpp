#include "sources.hpp"

#include <support/files.hpp>

namespace {

std::vector<seen_batch> from_step(std::vector<seen_batch> batches, std::uint64_t step) {
    std::erase_if(batches, [step](seen_batch const& batch) { return batch.step < step; });
    return batches;
}

dp::stream_options resumed(dp::stream_options options, std::string const& text) {
    options.resume = dp::parse_stream_checkpoint(text);
    return options;
}

} // namespace

TEST_CASE("12 records with a shuffle buffer of 4, cut after 3, go on with the other 9") {
    dp::stream_options const options{.seed = 1, .shuffle_buffer = 4};
    auto const whole = read_batches(1, {12}, {.size = 1}, options);
    CHECK(sorted_records(whole) == all_numbers({12}));
    CHECK(whole[0].real_records() != all_numbers({12}));
    auto const rest = read_batches(1, {12}, {.size = 1}, resumed(options, whole[0].checkpoints[3]));
    CHECK(rest[0].batches.size() == 9);
    CHECK(rest[0].batches == from_step(whole[0].batches, 3));
}

TEST_CASE("a stream resumes exactly at every step, and from a resumed stream's checkpoints") {
    std::vector const sizes{23, 0, 5, 61, 1, 30};
    int const ranks = GENERATE(1, 2);
    dp::stream_options const options{.seed = 5, .epoch = 2, .shuffle_buffer = GENERATE(0, 2, 7, 100, 500)};
    auto const read = [&](dp::stream_options const& with) {
        return read_on_ranks(ranks, [&](auto& comm) {
            // Long records are skipped, which leaves some windows without a batch.
            return dp::stream(comm, numbered_parts(sizes), length_of_number,
                              dp::pack_options{.max_tokens = 16, .batches_per_step = 2, .max_length = 9, .window = 3},
                              with);
        });
    };
    auto const whole = read(options);
    std::string chained = whole[0].checkpoints[0];
    for (std::size_t step = 0; step < whole[0].checkpoints.size(); ++step) {
        CAPTURE(ranks, options.shuffle_buffer.value(), step);
        CHECK(whole.back().checkpoints[step] == whole[0].checkpoints[step]);
        CHECK(chained == whole[0].checkpoints[step]);
        auto const rest = read(resumed(options, chained));
        for (std::size_t rank = 0; rank < rest.size(); ++rank)
            REQUIRE(rest[rank].batches == from_step(whole[rank].batches, step));
        chained = rest[0].checkpoints[rest[0].checkpoints.size() > 1 ? 1 : 0];
    }
}

TEST_CASE("a split by stride resumes on other ranks, and one by parts refuses to") {
    std::vector const sizes{300, 300, 300, 300};
    dp::batch_options const batching{.size = 5, .batches_per_step = 4};
    dp::stream_options options{.shuffle_buffer = 50, .split = dp::stream_split::strided};
    auto const saved = read_batches(2, sizes, batching, options)[0].checkpoints[33];
    for (int const ranks : {1, 3, 4}) {
        auto const whole = read_batches(ranks, sizes, batching, options);
        auto const rest = read_batches(ranks, sizes, batching, resumed({.shuffle_buffer = 50}, saved));
        CHECK(rest.back().batches == from_step(whole.back().batches, 33));
    }
    options.split = dp::stream_split::automatic;
    auto const by_parts = read_batches(2, sizes, batching, options)[0].checkpoints[33];
    for (int const ranks : {1, 3, 4})
        CHECK_THROWS_WITH(read_batches(ranks, sizes, batching, resumed(options, by_parts)), says("split 2 ways"));
}

TEST_CASE("a resume reads only from the oldest record in the buffer") {
    std::vector const sizes(40, 1000);
    dp::stream_options const options{.shuffle_buffer = 64};
    auto const whole = read_batches(1, sizes, {.size = 100}, options)[0];
    auto const at_end = resumed(options, whole.checkpoints[399]);
    CHECK(read_batches(1, sizes, {.size = 100}, at_end)[0].stats.records_read <= 2000);

    auto seekable = numbered_parts(sizes);
    seekable.open_at = [](std::uint64_t part, std::uint64_t next) {
        return [=]() mutable {
            return next < 1000 ? std::optional(static_cast<int>(1000 * part + next++)) : std::nullopt;
        };
    };
    auto const rest = read_all({dp::single_communicator(), seekable, {.size = 100}, at_end});
    CHECK(rest.batches == from_step(whole.batches, 399));
    CHECK(rest.stats.records_read == 40'000 - dp::parse_stream_checkpoint(whole.checkpoints[399]).places[0].read);
}

TEST_CASE("a checkpoint of another stream is refused, saying what changed") {
    auto const saved = read_batches(1, {900, 900}, {.size = 10})[0].checkpoints[150];
    auto const attempt = [&](std::vector<int> const& sizes, int size, dp::stream_options const& options) {
        read_batches(1, sizes, {.size = size}, resumed(options, saved));
    };
    CHECK_THROWS_WITH(attempt({900, 900, 1}, 10, {}), says("parts changed from 2 to 3"));
    CHECK_THROWS_WITH(attempt({900, 900}, 11, {}), says("batching"));
    CHECK_THROWS_WITH(attempt({900, 900}, 10, {.seed = 1}), says("seed"));
    CHECK_THROWS_WITH(attempt({900, 900}, 10, {.epoch = 1}), says("epoch 0"));
    CHECK_THROWS_WITH(attempt({900, 900}, 10, {.data_identity = "v2"}), says("identity"));
    for (int const shorter : {0, 400, 550}) CHECK_THROWS_WITH(attempt({900, shorter}, 10, {}), says("ends before"));
}

TEST_CASE("a stream checkpoint's text survives saving, and no damage") {
    std::string const text = read_file(DATAPARALLEL_TESTS_DIR "/fixtures/1.0/stream_checkpoint/checkpoint.txt");
    dp::stream_options const options{.seed = 7, .epoch = 1, .shuffle_buffer = 4};
    auto const read = [](dp::stream_options const& with) {
        return read_batches(2, {400, 300}, {.size = 4, .batches_per_step = 2}, with);
    };
    auto const line = read(options)[0].checkpoints[70];
    REQUIRE(line + '\n' == text);
    auto const rest = read(resumed(options, "\xEF\xBB\xBF" + line + "\r\n"));
    CHECK(rest[0].batches[0].records == std::vector{1275, 1283, 1282, 1285});
    CHECK(rest[1].batches[0].records == std::vector{282, 283, 280, 286});

    for (std::size_t at = 0; at < line.size(); ++at) {
        CHECK_THROWS_AS(dp::parse_stream_checkpoint(line.substr(0, at)), dp::checkpoint_error);
        std::string damaged = line;
        damaged[at] = line[at] == '9' ? '8' : '9';
        CHECK_THROWS_AS(dp::parse_stream_checkpoint(damaged), dp::checkpoint_error);
    }
    CHECK_THROWS_WITH(dp::parse_stream_checkpoint("dataparallel-stream-checkpoint version=2"), says("version is 2"));
}

TEST_CASE("ranks wait past the deadline for one that finds its place, or counts what it drops") {
    std::vector const sizes{40, 6};
    dp::batch_options const batching{.size = 2, .batches_per_step = 2, .tail = dp::tail::drop};
    auto const options = resumed({}, read_batches(2, sizes, batching)[0].checkpoints[1]);
    auto const run = [&](std::vector<dp::testing::fault> const& faults) {
        return dp::testing::try_ranks({.ranks = 2, .faults = faults}, [&](dp::any_communicator& comm) {
            read_all(dp::stream(comm, numbered_parts(sizes), batching, options));
        });
    };
    constexpr auto stalls = dp::testing::fault_kind::stalls;
    std::size_t const last = run({})[0].calls.size() - 1;
    CHECK(run({{.call = 0, .kind = stalls, .in = dp::collective::all_gather}})[1].message.empty());
    CHECK(run({{.call = last, .kind = stalls}})[1].message.empty());
    CHECK_FALSE(run({{.call = 1, .kind = stalls, .in = dp::collective::all_gather}})[1].ok());
}

TEST_CASE("views::take takes no step beyond those that it shows") {
    dp::stream steps(dp::single_communicator(), numbered_parts({5}), {.size = 1});
    for (auto const& step : steps | std::views::take(2)) CHECK(step.number() < 2);
    CHECK(steps.checkpoint().step == 2);
}
