#include "sources.hpp"

#include <dataparallel/collate/collate.hpp>
#include <dataparallel/comm/local_ranks.hpp>

#include <support/files.hpp>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <fstream>
#include <map>
#include <memory>
#include <numeric>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using batch_set = std::multiset<std::vector<int>>;

/// The real batches of each step, whichever rank got them.
std::map<std::uint64_t, batch_set> batches_by_step(std::vector<seen_stream> const& ranks, std::uint64_t from = 0) {
    std::map<std::uint64_t, batch_set> steps;
    for (auto const& rank : ranks)
        for (auto const& batch : rank.batches)
            if (!batch.filler && batch.step >= from) steps[batch.step].insert(batch.records);
    return steps;
}

/// The share of a step's records that come from its commonest part.
double largest_share(batch_set const& step) {
    std::map<int, int> of_part;
    int most = 0;
    int all = 0;
    for (auto const& batch : step) {
        for (int const record : batch) most = std::max(most, ++of_part[record / 1000]);
        all += static_cast<int>(batch.size());
    }
    return static_cast<double>(most) / all;
}

using stats_field = std::uint64_t dp::stream_stats::*;

std::uint64_t job_total(std::vector<seen_stream> const& ranks, stats_field field) {
    std::uint64_t total = 0;
    for (auto const& rank : ranks) total += rank.stats.*field;
    return total;
}

dp::stream_source<int> sized_parts(std::vector<int> const& sizes) {
    auto source = numbered_parts(sizes);
    for (int const size : sizes) source.sizes.push_back(static_cast<std::uint64_t>(size));
    return source;
}

dp::stream_options from_text(std::string const& text, dp::stream_options options) {
    options.resume = dp::parse_stream_checkpoint(text);
    return options;
}

/// Part p has records of p, 2 p, ... tokens, which say where they come from.
dp::stream_source<std::vector<int>> token_parts() {
    return {.parts = 3, .open = [](std::uint64_t part) {
                return [part, next = std::uint64_t{0}]() mutable -> std::optional<std::vector<int>> {
                    if (++next > 2 + 6 * part) return std::nullopt;
                    std::vector<int> tokens(next * (part + 1));
                    std::iota(tokens.begin(), tokens.end(), static_cast<int>(10'000 * part + 100 * (next - 1)));
                    return tokens;
                };
            }};
}

} // namespace

TEST_CASE("63 or 17 shards in lanes are read once, interleaved to the end, with filler only in the last step") {
    std::vector const sizes(GENERATE(std::size_t{63}, std::size_t{17}, std::size_t{8}), 160);
    std::atomic<std::size_t> reads = 0;
    auto source = numbered_parts(sizes);
    source.open = [&reads, open = source.open](std::uint64_t part) {
        return [&reads, read = open(part)] {
            auto const record = read();
            reads += record ? 1 : 0;
            return record;
        };
    };
    auto const seen = read_on_ranks(8, [&](auto& comm) {
        return dp::stream(comm, source, {.size = 8, .batches_per_step = 8}, {.shuffle_buffer = 16, .lanes = 8});
    });
    CHECK(seen[0].split == dp::stream_split::lanes);
    CHECK(sorted_records(seen) == all_numbers(sizes));
    CHECK(reads == 160 * sizes.size());
    CHECK(job_total(seen, &dp::stream_stats::records_read) == reads);
    CHECK(job_total(seen, &dp::stream_stats::filler_batches) < 8);
    CHECK(job_total(seen, &dp::stream_stats::sent_batches) <= reads / 8 / 6);
    for (auto const& [number, step] : batches_by_step(seen)) CHECK(largest_share(step) <= 0.25);
}

TEST_CASE("with their sizes, very uneven shards each keep their share of every step") {
    std::vector const sizes{960, 3, 480, 0, 240, 120, 1, 60, 200, 30, 300, 6};
    auto const seen = read_on_ranks(4, [&](auto& comm) {
        return dp::stream(comm, sized_parts(sizes), {.size = 3, .batches_per_step = 16}, {.lanes = 8});
    });
    CHECK(sorted_records(seen) == all_numbers(sizes));
    CHECK(job_total(seen, &dp::stream_stats::records_read) == 2400);
    CHECK(job_total(seen, &dp::stream_stats::filler_batches) < 16);
    auto steps = batches_by_step(seen);
    steps.erase(50); // It holds the few batches that the lanes' short ones add.
    REQUIRE(steps.size() == 50);
    for (auto const& [number, step] : steps) CHECK((largest_share(step) > 0.3 && largest_share(step) < 0.51));
}

TEST_CASE("lanes give the same steps on any ranks, and resume exactly on any others") {
    dp::detail::random_stream random(GENERATE(range(0U, 12U)));
    auto const below = [&](std::uint64_t limit) { return static_cast<int>(random.below(limit)); };
    int const lanes = 1 + below(6);
    std::vector<int> sizes(static_cast<std::size_t>(lanes + below(5)));
    for (int& size : sizes) size = below(std::uint64_t{4} << below(6));
    auto source = below(2) == 0 ? sized_parts(sizes) : numbered_parts(sizes);
    if (below(3) == 0) std::ranges::reverse(source.sizes); // Wrong sizes lose nothing.
    int const width = 1 + below(8);
    bool const packs = below(2) == 0;
    auto const tail = below(3) == 0 ? dp::tail::drop : dp::tail::keep;
    dp::stream_options const options{.seed = below(99), .shuffle_buffer = below(20), .lanes = lanes};
    CAPTURE(sizes, source.sizes, lanes, width, packs, tail);
    auto const read = [&](int ranks, dp::stream_options const& with) {
        return read_on_ranks(ranks, [&](auto& comm) {
            if (!packs) return dp::stream(comm, source, {.size = 3, .batches_per_step = width, .tail = tail}, with);
            dp::pack_options const packing{.max_tokens = 24, .batches_per_step = width, .tail = tail, .window = 10};
            return dp::stream(comm, source, length_of_number, packing, with);
        });
    };
    auto const whole = read(1, options);
    for (int const ranks : {2, 3, 7}) {
        auto const seen = read(ranks, options);
        CHECK(batches_by_step(seen) == batches_by_step(whole));
        CHECK(job_total(seen, &dp::stream_stats::records_read) == all_numbers(sizes).size());
        CHECK(job_total(seen, &dp::stream_stats::samples) + job_total(seen, &dp::stream_stats::dropped_samples) ==
              all_numbers(sizes).size());
        if (tail == dp::tail::keep) CHECK(sorted_records(seen) == all_numbers(sizes));
        for (auto const& rank : seen) {
            CHECK(rank.checkpoints == whole[0].checkpoints);
            CHECK(rank.batches.size() == whole[0].stats.steps * static_cast<std::size_t>((width + ranks - 1) / ranks));
            if (tail == dp::tail::drop && !packs)
                CHECK(std::ranges::all_of(rank.batches, [](auto const& batch) { return batch.records.size() == 3; }));
        }
    }
    auto const& saved = whole[0].checkpoints;
    for (std::size_t step = 0; step < saved.size(); step += 1 + saved.size() / 8) {
        auto const rest = read(1 + below(4), from_text(saved[step], options));
        CHECK(batches_by_step(rest) == batches_by_step(whole, step));
        CHECK(rest.back().checkpoints == std::vector(saved.begin() + static_cast<std::ptrdiff_t>(step), saved.end()));
    }
    CHECK(read(2, from_text(saved.back(), options))[0].batches.empty());
}

TEST_CASE("the order of a stream with lanes and its checkpoint never change") {
    std::vector const sizes{300, 20, 150, 0, 77, 410, 90};
    auto const digest_of_run = [](seen_stream const& seen) {
        dp::detail::digest all;
        for (auto const& batch : seen.batches) {
            all.add(batch.step).add(batch.records.size());
            for (int const record : batch.records) all.add(static_cast<std::uint64_t>(record));
        }
        return dp::detail::to_hex(all.value());
    };
    dp::stream_options options{.seed = 7, .epoch = 1, .shuffle_buffer = 16, .lanes = 3};
    auto const packed = [&] {
        dp::pack_options const packing{.max_tokens = 40, .batches_per_step = 4, .window = 32};
        return read_all({dp::single_communicator(), sized_parts(sizes), length_of_number, packing, options});
    };
    CHECK(digest_of_run(read_batches(1, sizes, {.size = 5, .batches_per_step = 4}, options)[0]) == "2328146e501e3528");
    CHECK(digest_of_run(packed()) == "cb3683b9beececb5");
    CHECK(packed().checkpoints[30] + '\n' == read_file(DATAPARALLEL_TESTS_DIR "/fuzz/seeds/stream_checkpoint/lanes"));
    options.epoch = 2;
    CHECK(digest_of_run(packed()) != "cb3683b9beececb5");
    CHECK_THROWS_WITH(dp::parse_stream_checkpoint("dataparallel-stream-checkpoint version=3"), says("version is 3"));

    std::string const line = packed().checkpoints[30];
    for (std::size_t at = 0; at < line.size(); ++at) {
        CHECK_THROWS_AS(dp::parse_stream_checkpoint(line.substr(0, at)), dp::checkpoint_error);
        std::string damaged = line;
        damaged[at] = line[at] == '1' ? '2' : '1';
        CHECK_THROWS_AS(dp::parse_stream_checkpoint(damaged), dp::checkpoint_error);
    }
}

TEST_CASE("a resumed lane reads again only from the part of its oldest buffered record") {
    std::vector const sizes(40, 500);
    dp::batch_options const batching{.size = 64, .batches_per_step = 4};
    dp::stream_options const options{.shuffle_buffer = 16, .split = dp::stream_split::lanes};
    auto const saved = read_batches(1, sizes, batching, options)[0].checkpoints[70];
    auto const rest = read_batches(3, sizes, batching, from_text(saved, {.shuffle_buffer = 16}));
    CHECK(rest[0].split == dp::stream_split::lanes);
    CHECK(job_total(rest, &dp::stream_stats::samples) == 20'000 - 70 * 256);
    CHECK(job_total(rest, &dp::stream_stats::records_read) == 4 * 1000);
}

TEST_CASE("a batch that goes to another rank keeps its pieces and origins, and collates") {
    auto const tokens_on = [](int ranks) {
        auto const seen = dp::testing::run_ranks(ranks, [](dp::any_communicator& comm) {
            dp::pack_options const packing{
                .max_tokens = 16, .multiple_of = 4, .batches_per_step = 4, .oversize = dp::oversize::split};
            std::vector<std::vector<std::int64_t>> rows;
            for (auto const& step : dp::stream(comm, token_parts(), &std::vector<int>::size, packing, {.lanes = 2})) {
                for (auto const& batch : step) {
                    auto const [part, record] = batch.origin(0);
                    if (batch[0][0] != static_cast<int>(10'000 * part + 100 * record)) throw std::logic_error("origin");
                    dp::token_batch<std::int64_t> collated;
                    dp::collate(batch.planned(), batch, collated);
                    if (!batch.is_filler()) rows.emplace_back(collated.tokens.begin(), collated.tokens.end());
                }
            }
            return rows;
        });
        std::multiset<std::vector<std::int64_t>> all;
        for (auto const& rank : seen) all.insert(rank.begin(), rank.end());
        return all;
    };
    CHECK(tokens_on(1).size() > 20);
    CHECK(tokens_on(4) == tokens_on(1));
}

TEST_CASE("records of any class go between ranks through to_bytes and from_bytes") {
    using boxed = std::unique_ptr<int>;
    dp::stream_source<boxed> source{.open = [](std::uint64_t) {
        return
            [next = 0]() mutable { return ++next <= 10 ? std::optional(std::make_unique<int>(next)) : std::nullopt; };
    }};
    auto const sums = [&] {
        return dp::testing::run_ranks(2, [&](dp::any_communicator& comm) {
            int sum = 0;
            for (auto const& step : dp::stream(comm, source, {.batches_per_step = 2}, {.lanes = 1})) sum += *step[0][0];
            return sum;
        });
    };
    CHECK_THROWS_WITH(sums(), says("to_bytes and from_bytes"));
    source.to_bytes = [](boxed const& record) { return std::to_string(*record); };
    CHECK_THROWS_WITH(sums(), says("set both"));
    source.from_bytes = [](std::string_view text) { return std::make_unique<int>(std::stoi(std::string(text))); };
    CHECK(sums() == std::vector{25, 30});
    source.from_bytes = [](std::string_view) -> boxed { throw dp::data_error("no such record"); };
    for (auto const& outcome : dp::testing::try_ranks({.ranks = 2}, [&](dp::any_communicator& comm) {
             dp::stream(comm, source, {.batches_per_step = 2}, {.lanes = 1}).next();
         }))
        CHECK_THAT(outcome.message, says("rank 1") && says("no such record"));
}

TEST_CASE("a failure in a lane throws on all ranks, and the checkpoint goes on from before it") {
    std::vector const sizes{600, 600, 600};
    dp::batch_options const batching{.size = 64, .batches_per_step = 3};
    auto source = numbered_parts(sizes);
    source.open = [open = source.open](std::uint64_t part) {
        return [read = open(part)] {
            auto const record = read();
            if (record == 1300) throw dp::storage_error("the disk is gone");
            return record;
        };
    };
    auto const saved = dp::testing::run_ranks(2, [&](dp::any_communicator& comm) {
        dp::stream steps(comm, source, batching, {.lanes = 3});
        try {
            while (steps.next()) {
            }
        } catch (dp::storage_error const& problem) {
            return std::pair(std::string(problem.what()), to_string(steps.checkpoint()));
        }
        throw std::logic_error("nothing was thrown");
    });
    CHECK(saved[0] == saved[1]);
    CHECK_THAT(saved[0].first, says("rank 1") && says("the disk is gone"));
    CHECK(saved[0].second == read_batches(1, sizes, batching, {.lanes = 3})[0].checkpoints[4]);
}

TEST_CASE("lanes refuse what cannot work, and ranks that differ") {
    dp::batch_options const four{.size = 1, .batches_per_step = 4};
    CHECK_THROWS_WITH(read_batches(2, {5, 5, 5}, four, {.lanes = 4}), says("only 3 parts; set lanes to 3"));
    CHECK_THROWS_WITH(read_batches(1, {5}, four, {.split = dp::stream_split::lanes}), says("lanes is 4"));
    CHECK_THROWS_WITH(read_batches(1, {5}, four, {.lanes = 0}), says("lanes is 0"));
    CHECK_THROWS_WITH(read_batches(1, {5}, four, {.split = dp::stream_split::parts, .lanes = 1}), says("has none"));
    CHECK(read_batches(2, {0, 0}, four, {.lanes = 2})[1].batches.empty());

    auto const attempt = [&](std::vector<std::uint64_t> const& sizes_of_rank_1, dp::stream_options const& of_rank_1) {
        read_on_ranks(2, [&](auto& comm) {
            auto source = sized_parts({5, 9});
            if (comm.rank() == 1) source.sizes = sizes_of_rank_1;
            return dp::stream(comm, source, four, comm.rank() == 1 ? of_rank_1 : dp::stream_options{.lanes = 2});
        });
    };
    CHECK_THROWS_WITH(attempt({5}, {.lanes = 2}), says("1 sizes for 2 parts"));
    CHECK_THROWS_WITH(attempt({9, 5}, {.lanes = 2}), says("disagree") && says("sizes"));
    CHECK_THROWS_WITH(attempt({5, 9}, {.lanes = 1}), says("disagree") && says("lanes"));
    CHECK_THROWS_WITH(attempt({5, 9}, {}), says("disagree") && says("lanes"));

    auto const saved = read_batches(1, {5, 9}, four, {.lanes = 2})[0].checkpoints[1];
    auto const plain = read_batches(1, {5, 9}, four)[0].checkpoints[1];
    CHECK_THROWS_WITH(read_batches(1, {5, 9}, four, from_text(saved, {.lanes = 1})), says("lanes changed from 2 to 1"));
    CHECK_THROWS_WITH(read_batches(1, {5, 9}, four, from_text(plain, {.lanes = 2})), says("it has no lanes"));
    CHECK_THROWS_WITH(read_batches(2, {5, 9}, four, from_text(saved, {.split = dp::stream_split::parts})),
                      says("it has lanes"));
    CHECK_THROWS_WITH(attempt({5, 9}, from_text(saved, {})), says("sizes of the parts"));
}

TEST_CASE("four processes read files in lanes and stop, and three go on") {
    scratch_folder const folder;
    auto const path_of = [&](auto const&... name) { return folder.path() / dp::detail::message(name...); };
    std::multiset<std::string> lines;
    dp::stream_source<std::string> source{.parts = 17, .open = [&](std::uint64_t part) {
                                              return [in = std::make_shared<std::ifstream>(path_of("part", part))] {
                                                  std::string line;
                                                  return std::getline(*in, line) ? std::optional(line) : std::nullopt;
                                              };
                                          }};
    for (int part = 0; part < 17; ++part) {
        std::string text;
        for (int line = 0; line < 1 + part * part; ++line)
            text += *lines.insert(dp::detail::message("line ", line, " of ", part)) + '\n';
        write_file(path_of("part", part), text);
        source.sizes.push_back(text.size());
    }
    auto const run = [&](int ranks, std::uint64_t last_step, dp::stream_options const& options) {
        dp::run_local_ranks({.ranks = ranks}, [&](dp::any_communicator& comm) {
            dp::pack_options const packing{.max_tokens = 64, .batches_per_step = 8, .window = 40};
            dp::stream steps(comm, source, [](std::string const& line) { return line.size(); }, packing, options);
            std::ofstream out(path_of("seen", comm.rank()), std::ios::app);
            for (auto const& step : steps) {
                for (auto const& batch : step)
                    for (auto const& line : batch) out << (batch.is_filler() ? "" : line + '\n');
                if (step.number() == last_step) break;
            }
            if (comm.rank() == 0) write_file(path_of("checkpoint"), to_string(steps.checkpoint()));
        });
    };
    run(4, 19, {.shuffle_buffer = 30, .lanes = 8});
    REQUIRE(dp::parse_stream_checkpoint(read_file(path_of("checkpoint"))).step == 20);
    run(3, dp::no_limit, from_text(read_file(path_of("checkpoint")), {.shuffle_buffer = 30}));
    std::multiset<std::string> seen;
    for (int rank = 0; rank < 4; ++rank) {
        std::ifstream in(path_of("seen", rank));
        for (std::string line; std::getline(in, line);) seen.insert(line);
    }
    CHECK(seen == lines);
}
