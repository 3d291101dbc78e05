#include "helpers.hpp"

#include <dataparallel/format/megatron_mapped.hpp>
#include <dataparallel/load/cached_lengths.hpp>
#include <dataparallel/order.hpp>
#include <dataparallel/plan.hpp>

#include <atomic>
#include <random>

namespace {

namespace fs = std::filesystem;

/// Shards whose number is a multiple of 3 have documents of several sequences.
template <class Token = std::uint16_t>
void add_shard(memory_storage& to, unsigned number, unsigned sequences) {
    std::mt19937 random(number);
    std::vector<std::int32_t> lengths;
    std::vector<std::uint64_t> offsets;
    std::vector<std::uint64_t> bounds{0};
    std::vector<Token> tokens;
    for (unsigned k = 0; k < sequences; ++k) {
        offsets.push_back(tokens.size() * sizeof(Token));
        lengths.push_back(static_cast<std::int32_t>(random() % 6));
        for (int j = 0; j < lengths.back(); ++j) tokens.push_back(static_cast<Token>(random() % 100));
        if (number % 3 != 0 || random() % 2 == 0 || k + 1 == sequences) bounds.push_back(k + 1);
    }
    auto const raw = [](auto const& values) { return text_of(std::as_bytes(std::span(values))); };
    to.write(std::to_string(number) + ".bin", raw(tokens));
    to.write(std::to_string(number) + ".idx",
             "MMIDIDX\0\0\1\0\0\0\0\0\0\0"s + static_cast<char>(dp::detail::megatron_code<Token>) +
                 raw(std::array{lengths.size(), bounds.size()}) + raw(lengths) + raw(offsets) + raw(bounds));
}

dp::megatron_records<> map_alone(memory_storage const& from, fs::path const& directory, bool verify = false) {
    return dp::map_megatron(dp::single_communicator(), from, dp::list_files(from, {.suffix = ".idx"}),
                            {.directory = directory, .verify = verify});
}

void check_same_corpus(dp::megatron_records<> const& mapped, dp::megatron_records<> const& plain) {
    CHECK(mapped.identity() == plain.identity());
    CHECK(std::ranges::equal(mapped.lengths(), plain.lengths()));
    CHECK((read_all(mapped) == read_all(plain)));
    REQUIRE(mapped.documents() == plain.documents());
    for (std::uint64_t k = 0; k < plain.documents(); ++k)
        if (mapped.document(k) != plain.document(k)) FAIL("document " << k);
}

/// All that can be seen of rows or of a plan, with the checkpoint.
std::string described(dp::plan const& plan) {
    std::string text = dp::to_string(dp::make_checkpoint(plan, {}));
    for (auto const step : plan)
        for (auto const batch : step) {
            for (dp::index const sample : batch) text += std::to_string(sample) + ' ';
            text += '\n';
        }
    auto const lost = plan.state().list->lost();
    return text + dp::detail::message(lost.skipped_samples, ' ', lost.skipped_tokens, ' ', lost.truncated_samples, ' ',
                                      lost.truncated_tokens, ' ', lost.split_samples);
}

std::string described(dp::token_rows const& rows) {
    std::string text = dp::to_string(dp::make_checkpoint(rows | dp::batch({.size = 2, .batches_per_step = 4}), {}));
    for (dp::index const row : rows)
        for (auto const [sample, offset, length] : rows.pieces(row))
            text += dp::detail::message(sample, ':', offset, '+', length, ' ');
    return text;
}

std::vector<fs::path> files_below(fs::path const& folder) {
    std::vector<fs::path> found;
    for (auto const& entry : fs::recursive_directory_iterator(folder))
        if (entry.is_regular_file()) found.push_back(entry.path());
    return found;
}

} // namespace

TEST_CASE("a later start on 200 Megatron shards costs the job the listing alone") {
    scratch_folder const cache;
    memory_storage from;
    for (unsigned k = 100; k < 300; ++k)
        k % 5 == 0 ? add_shard<std::int32_t>(from, k, k % 9) : add_shard(from, k, k % 9);
    auto const start = [&](int ranks, std::string const& suffix) {
        from.reset_stats();
        auto const opened = dp::testing::run_ranks(ranks, [&](auto& comm) {
            return dp::map_megatron(comm, from, dp::list_files(comm, from, {.suffix = suffix}),
                                    {.directory = cache.path()});
        });
        auto const requests = from.stats();
        check_same_corpus(opened.back(), dp::megatron_records(from, dp::list_files(from, {.suffix = ".idx"})));
        return requests;
    };
    std::uint64_t index_bytes = 0;
    for (auto const& file : dp::list_files(from, {.suffix = ".idx"})) index_bytes += file.size;
    CHECK(start(4, ".idx").bytes == index_bytes);
    for (auto const* suffix : {".idx", ""}) {
        auto const later = start(3, suffix);
        CHECK((later.lists == 1 && later.stats == 0 && later.reads == 0));
    }
    add_shard(from, 0, 40);
    from.remove("150.idx");
    CHECK(start(2, ".idx").bytes == from.stat("0.idx").size);
}

TEST_CASE("mapped Megatron files that do not fit their index are named") {
    scratch_folder const cache;
    memory_storage from;
    add_shard(from, 1, 20);
    add_shard(from, 2, 20);
    auto const fails_everywhere = [&](std::string const& text) {
        for (auto const& outcome : dp::testing::try_ranks({.ranks = 2}, [&](auto& comm) {
                 dp::map_megatron(comm, from, from.list(""), {.directory = cache.path()});
             }))
            CHECK_THAT(outcome.message, says(text));
    };
    map_alone(from, cache.path());
    from.write("2.bin", "cut");
    fails_everywhere("'2.bin' has 3");
    auto const unlisted = map_alone(from, cache.path());
    CHECK_NOTHROW(read_run(unlisted, {0, 20}));
    CHECK_THROWS_WITH(read_run(unlisted, {20, 20}), says("'2.bin'") && says("changed"));
    from.write("2.idx", "no index");
    fails_everywhere("'2.idx' has 8 bytes");
    from.remove("2.idx");
    fails_everywhere("'2.bin' is neither");
    CHECK(dp::map_megatron(dp::single_communicator(), from, {}, {.directory = cache.path()}).size() == 0);
}

TEST_CASE("no cut or damaged file of a cache is read as wrong data") {
    scratch_folder const cache;
    memory_storage from;
    for (unsigned k = 2; k < 4; ++k) add_shard(from, k, 1700);
    auto const use = [](dp::megatron_records<> const& corpus, dp::column const& lengths) {
        auto const documents = dp::indices(corpus.size()) | dp::shuffle({.seed = 1});
        std::string text;
        for (dp::index k = 0; k < corpus.size(); k += 100) text += read_run(corpus, {k, 100}).back();
        for (std::uint64_t k = 0; k < corpus.documents(); ++k) text += std::to_string(corpus.document(k).size);
        return text + described(documents | dp::concatenate(lengths, {.length = 64})) +
               described(documents | dp::pack(lengths, {.max_tokens = 64, .window = 1000}));
    };
    auto const start = [&](bool verify) {
        auto const corpus = map_alone(from, cache.path(), verify);
        return use(corpus, dp::cached_lengths(dp::single_communicator(), corpus,
                                              {.directory = cache.path(), .verify = verify}));
    };
    dp::megatron_records const plain(from, dp::list_files(from));
    auto const right = use(plain, plain.lengths());
    REQUIRE((start(false) == right));
    int refusals = 0;
    for (auto const& name : files_below(cache.path())) {
        INFO(name);
        auto const content = read_file(name);
        write_file(name, content.substr(0, content.size() / 2));
        CHECK((start(false) == right));
        auto damaged = content;
        damaged[damaged.size() / 16 * 8] ^= 1;
        write_file(name, damaged);
        try {
            auto const found = start(false);
            CHECK((found == right));
        } catch (dp::cache_error const& refusal) {
            CHECK_THAT(refusal.what(), says("is damaged") && says(name.parent_path().string()));
            CHECK((start(true) == right));
            ++refusals;
        }
        write_file(name, content);
    }
    CHECK(refusals >= 6);
}

TEST_CASE("a damaged length is refused by a read and by any planner, and its neighbours stay usable") {
    scratch_folder const cache;
    memory_storage from;
    add_shard(from, 1, 4000);
    map_alone(from, cache.path());
    auto const name = fs::directory_iterator(cache.path())->path() / "files/index";
    write_file(name, read_file(name).replace(2000 * 4, 1, "\7"));
    auto const corpus = map_alone(from, cache.path());
    auto const lengths = dp::cached_lengths(dp::single_communicator(), corpus, {.directory = cache.path()});
    auto const refused = says("index is damaged");
    CHECK_NOTHROW(read_run(corpus, {10, 5}));
    CHECK_THROWS_WITH(read_run(corpus, {2001, 1}), refused);
    CHECK_THROWS_WITH(dp::indices(4000) | dp::pack(lengths, {.max_tokens = 64}), refused);
    CHECK_THROWS_WITH(dp::indices(4000) | dp::shuffle() | dp::concatenate(lengths, {.length = 64}), refused);
}

TEST_CASE("cached tables give the same plans and checkpoints, for any order, lengths and options") {
    scratch_folder const cache;
    std::mt19937 random(3);
    std::vector<int> values(600);
    for (int& length : values) length = static_cast<int>(random() % 40);
    std::vector<int> keys(600);
    auto const all_plans = [&](dp::column const& lengths) {
        texts all;
        auto const plain = dp::indices(600);
        for (dp::order const& samples :
             std::vector<dp::order>{plain | dp::shuffle({.seed = 1}), plain | dp::shuffle({.seed = 1, .epoch = 1}),
                                    dp::indices(0), std::vector{5, 9, 2}, std::vector{5, 9, 3}}) {
            all.push_back(described(samples | dp::concatenate(lengths, {.length = 16})));
            all.push_back(described(samples | dp::concatenate(lengths, {.length = 16, .tail = dp::tail::drop})));
            all.push_back(described(samples | dp::concatenate(lengths, {.length = 17, .overlap = 0})));
            all.push_back(described(samples | dp::pack(lengths, {.max_tokens = 64})));
            all.push_back(described(samples | dp::pack(lengths, {.max_tokens = 64, .window = 100})));
            all.push_back(described(samples | dp::pack(lengths, {.max_tokens = 64, .window = 101})));
            all.push_back(described(samples | dp::pack(lengths, {.max_tokens = 64, .window = 100, .groups = keys})));
            all.push_back(described(samples | dp::bucket(lengths, {.max_tokens = 64, .window = 100})));
            all.push_back(described(samples | dp::bucket(lengths, {.max_tokens = 64, .window = 100, .buckets = 2})));
            for (auto const oversize : {dp::oversize::split, dp::oversize::truncate})
                all.push_back(described(
                    samples |
                    dp::pack(lengths, {.max_tokens = 32, .oversize = oversize, .min_length = 3, .window = 100})));
        }
        return all;
    };
    for (int round = 0; round < 3; ++round) {
        if (round == 1) keys[300] = 1;
        if (round == 2) values[5] = (values[5] + 1) % 40;
        CHECK((all_plans(dp::cached_lengths(dp::single_communicator(), values, {.directory = cache.path()})) ==
               all_plans(values)));
    }
}

TEST_CASE("cached tables of lanes give the same plans, and spare a later start the pass") {
    scratch_folder const cache;
    constexpr std::uint64_t samples = 8000;
    std::atomic<std::uint64_t> reads = 0;
    auto const counted = dp::column::computed(samples, [&](dp::index k) { return ++reads, 1 + k % 29; });
    auto const lengths = dp::cached_lengths(dp::single_communicator(), counted, {.directory = cache.path()});
    for (int const lanes : {2, 4}) {
        auto const blocks =
            dp::indices(samples) | dp::block_shuffle({.block_size = 50, .buffer_blocks = 2, .lanes = lanes});
        auto const packs = [&](dp::column const& of) {
            return blocks | dp::pack(of, {.max_tokens = 64, .batches_per_step = 4});
        };
        auto const rows = [&](dp::column const& of) { return blocks | dp::concatenate(of, {.length = 64}); };
        CHECK((described(packs(lengths)) == described(packs(counted))));
        CHECK((described(rows(lengths)) == described(rows(counted))));
        reads = 0;
        CHECK(packs(lengths)[0].samples() + rows(lengths).size() > 0);
        CHECK(reads < samples / 4);
        CHECK((described(packs(lengths)) == described(packs(counted))));
    }
}

TEST_CASE("one rank builds a table for all, and a later start makes no pass over the lengths") {
    scratch_folder const cache;
    constexpr std::uint64_t samples = 20'000;
    std::atomic<std::uint64_t> reads = 0;
    auto const counted = dp::column::computed(samples, [&](dp::index k) { return ++reads, 1 + k % 9; });
    auto const reads_to_start = [&](auto const& first_step) {
        reads = 0;
        dp::testing::run_ranks(3, [&](auto& comm) {
            return first_step(dp::cached_lengths(comm, counted, {.directory = cache.path(), .key = "ninths"}));
        });
        return reads.load();
    };
    auto const shuffled = dp::indices(samples) | dp::shuffle({.seed = 1});
    auto const rows = [&](dp::column const& lengths) {
        auto const made = shuffled | dp::concatenate(lengths, {.length = 32});
        return dp::make_checkpoint(made | dp::batch({.size = 2}), {}).size + made.pieces(77).size();
    };
    auto const packs = [&](dp::column const& lengths) {
        auto const plan = shuffled | dp::pack(lengths, {.max_tokens = 32, .window = 500});
        return (plan | dp::resume(dp::make_checkpoint(plan, {.step = 900})))[0][0].size();
    };
    CHECK(reads_to_start(rows) / samples == 1);
    CHECK(reads_to_start(rows) < 300);
    CHECK(reads_to_start(packs) / samples == 1);
    CHECK(reads_to_start(packs) < 300);
}

TEST_CASE("cached lengths keep a planner's errors, and refuse ranks that differ") {
    scratch_folder const cache;
    auto const lengths =
        dp::cached_lengths(dp::single_communicator(), std::vector{1, 99, 2}, {.directory = cache.path()});
    CHECK_THROWS_AS(dp::indices(3) | dp::pack(lengths, {.max_tokens = 8, .window = 2}), dp::data_error);
    CHECK_THROWS_AS(dp::indices(4) | dp::concatenate(lengths, {.length = 8}), dp::data_error);
    std::vector<std::uint64_t> const huge{1, (std::uint64_t{1} << 32) + 1, 2, 3};
    auto const skipping = [](dp::column const& of) {
        return described(std::vector{3, 1, 2, 0} | dp::pack(of, {.max_tokens = 8, .max_length = 8, .window = 2}));
    };
    CHECK(skipping(dp::cached_lengths(dp::single_communicator(), huge, {.directory = cache.path()})) == skipping(huge));
    CHECK_THROWS_WITH(dp::cached_lengths(dp::single_communicator(), std::vector{1}, {}), says("directory is empty"));
    for (auto const& outcome : dp::testing::try_ranks({.ranks = 2}, [&](auto& comm) {
             dp::cached_lengths(comm, std::vector{1, comm.rank()}, {.directory = cache.path()});
         }))
        CHECK_THAT(outcome.message, says("disagree on the lengths"));
}
