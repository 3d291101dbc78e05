#include "helpers.hpp"

#include <dataparallel/comm/local_ranks.hpp>
#include <dataparallel/format/decoded.hpp>
#include <dataparallel/format/lines.hpp>
#include <dataparallel/format/token_store.hpp>
#include <dataparallel/load/feed.hpp>
#include <dataparallel/order.hpp>
#include <dataparallel/plan.hpp>
#include <dataparallel/records/any_record_source.hpp>

#include <atomic>
#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <thread>

namespace {

using parsed_samples = std::vector<dp::tokenised_sample>;
using line_parser = std::function<parsed_samples(std::string_view)>;

/// Each word is a sample and each letter a token: a and A are 1. Capitals carry the loss.
parsed_samples parse_words(std::string_view line) {
    if (line.starts_with('#')) return {};
    if (line.starts_with('!')) throw dp::data_error("it is no sentence");
    if (line.starts_with('?')) throw std::out_of_range("no such letter");
    parsed_samples samples(1);
    for (char const letter : line) {
        if (letter == ' ') {
            samples.emplace_back();
            continue;
        }
        if (letter <= 'Z') samples.back().trained.push_back({samples.back().tokens.size(), 1});
        samples.back().tokens.push_back(letter % 32);
    }
    return samples;
}

/// Each sample as "1 2 3 | 1+2 | 7": its tokens, its spans and its record.
template <class Token>
texts describe_store(dp::token_store<Token> const& store) {
    texts samples = read_all(store);
    auto const spans = store.trained_spans();
    for (dp::index k = 0; k < store.size(); ++k) {
        samples[k] += " |";
        for (auto const [first, size] : spans[k]) samples[k] += dp::detail::message(' ', first, '+', size);
        samples[k] += dp::detail::message(" | ", store.source_records()[k]);
    }
    return samples;
}

dp::line_records sentences_in(memory_storage const& from) { return {from, from.list("")}; }

/// Some hundred lines of up to three words, in three files.
memory_storage many_sentences() {
    memory_storage from;
    for (unsigned file = 0; file < 3; ++file) {
        std::string text;
        for (unsigned k = file; k < 300; k += 3)
            text += k % 17 == 0
                        ? "#\n"
                        : std::string(1 + k % 5, 'a') + "Bc" + std::string(k % 4, 'D') + (k % 7 == 0 ? " eF\n" : "\n");
        from.write(std::to_string(file), text);
    }
    return from;
}

dp::token_store<> store_words(dp::any_communicator const& comm, dp::line_records const& lines,
                              std::filesystem::path const& directory, line_parser const& parse = parse_words,
                              dp::token_store_options const& options = {.part_bytes = 2000}) {
    return dp::make_token_store(comm, lines, parse, {.directory = directory, .key = "words"}, options);
}

dp::single_communicator const one_rank;

} // namespace

TEST_CASE("a token store holds what the parser returns, in any of its forms") {
    scratch_folder const cache;
    auto const lines = sentences_in(storage_of({{"a", "abCD\n#\n"}, {"b", "e Fg\n"}}));
    auto const words = store_words(one_rank, lines, cache.path());
    CHECK(describe_store(words) == texts{"1 2 3 4 | 2+1 3+1 | 0", "5 | | 2", "6 7 | 0+1 | 2"});
    CHECK(std::ranges::equal(words.lengths(), std::vector{4U, 1U, 2U}));
    CHECK(words.dropped_records() == 1);
    CHECK(words.reads_are_views());
    CHECK_THROWS_AS(words.trained_spans()[3], dp::data_error);

    auto const as_bytes = [](std::string_view line) -> std::optional<std::span<unsigned char const>> {
        if (line == "#") return std::nullopt;
        return std::span(reinterpret_cast<unsigned char const*>(line.data()), 2);
    };
    auto const bytes =
        dp::make_token_store<std::uint16_t>(one_rank, lines, as_bytes, {.directory = cache.path(), .key = "bytes"});
    CHECK(describe_store(bytes) == texts{"97 98 | 0+2 | 0", "101 32 | 0+2 | 2"});
    CHECK(read_all(dp::megatron_records(dp::local_storage({.root = bytes.folder()}), "files/0/tokens")) ==
          read_all(bytes));
    CHECK(describe_store(dp::open_token_store(one_rank, bytes.folder())) == describe_store(bytes));

    CHECK(store_words(one_rank, sentences_in(storage_of({{"a", "#\n"}})), cache.path()).size() == 0);
    CHECK(store_words(one_rank, sentences_in({}), cache.path()).size() == 0);
}

TEST_CASE("ranks share the work on a token store once, and their number does not change it") {
    auto const from = many_sentences();
    auto const lines = sentences_in(from);
    scratch_folder const first;
    auto const expected = store_words(one_rank, lines, first.path());
    REQUIRE(expected.files().size() == 10);

    scratch_folder const second;
    std::array<std::atomic<std::uint64_t>, 3> parsed{};
    auto const make = [&](dp::any_communicator& comm) {
        return store_words(comm, lines, second.path(), [&](std::string_view line) {
            ++parsed.at(static_cast<std::size_t>(comm.rank()));
            return parse_words(line);
        });
    };
    auto const before = from.stats().bytes;
    for (int run = 0; run < 2; ++run)
        for (auto const& store : dp::testing::run_ranks(3, make)) {
            CHECK((describe_store(store) == describe_store(expected)));
            CHECK(store.identity() == expected.identity());
            CHECK(store.dropped_records() == 18);
        }
    CHECK(std::array<std::uint64_t, 3>{parsed[0], parsed[1], parsed[2]} == std::array<std::uint64_t, 3>{120, 90, 90});
    CHECK(from.stats().bytes - before == lines.bytes_before(3));
}

TEST_CASE("a token store is made again when its source or its key changes") {
    scratch_folder const cache;
    auto from = storage_of({{"a", "aB\n"}});
    auto const old = store_words(one_rank, sentences_in(from), cache.path());
    from.write("a", "Ab\n");
    auto const changed = store_words(one_rank, sentences_in(from), cache.path());
    CHECK(describe_store(changed) == texts{"1 2 | 0+1 | 0"});
    CHECK(changed.identity() != old.identity());

    line_parser const other = [](std::string_view) { return parse_words("z"); };
    auto const under_key = [&](std::string const& key) {
        return read_all(
            dp::make_token_store(one_rank, sentences_in(from), other, {.directory = cache.path(), .key = key}));
    };
    CHECK(under_key("words") == texts{"1 2"});
    CHECK(under_key("words-v2") == texts{"26"});
    CHECK_THROWS_AS(under_key(""), dp::config_error);

    for (char const* line : {"a", "ab"}) { // The files of this source are not known.
        dp::any_record_source const erased(sentences_in(storage_of({{"a", line}})));
        CHECK(
            dp::make_token_store(one_rank, erased, parse_words, {.directory = cache.path(), .key = "k"}).lengths()[0] ==
            std::string_view(line).size());
    }
}

TEST_CASE("a token store reads each unit of its source once, and gives a batch parser batches") {
    auto const from = many_sentences();
    std::atomic<int> decoded = 0;
    dp::decoded_records const files(from, from.list(""), [&](std::span<std::byte const> bytes, dp::file_info const&) {
        ++decoded;
        texts lines;
        std::istringstream in(text_of(bytes));
        for (std::string line; std::getline(in, line);) lines.push_back(line);
        return lines;
    });
    std::vector<std::size_t> sizes;
    auto const parse_many = [&](std::span<std::reference_wrapper<std::string const> const> lines) {
        sizes.push_back(lines.size());
        std::vector<parsed_samples> results;
        for (std::string const& line : lines) results.push_back(parse_words(line));
        return results;
    };
    scratch_folder const cache;
    decoded = 0;
    auto const store = dp::make_token_store(one_rank, files, dp::batch_parser(parse_many, 64),
                                            {.directory = cache.path(), .key = "many"}, {.part_bytes = 2000});
    CHECK(decoded == 3);
    CHECK(sizes == std::vector<std::size_t>{64, 36, 64, 36, 64, 36});
    CHECK((describe_store(store) == describe_store(store_words(one_rank, sentences_in(from), cache.path()))));
}

TEST_CASE("a record that cannot be stored is named on every rank, or skipped and counted") {
    bool const in_batches = GENERATE(false, true);
    auto const make = [&](dp::any_communicator const& comm, dp::line_records const& lines, bool skips,
                          std::filesystem::path const& directory) {
        if (!in_batches) return store_words(comm, lines, directory, parse_words, {.skip_bad_records = skips});
        dp::batch_parser const parse([](std::span<std::string_view const> some) {
            std::vector<parsed_samples> results;
            for (auto const line : some)
                if (line != "lost") results.push_back(parse_words(line));
            return results;
        });
        return dp::make_token_store(comm, lines, parse, {.directory = directory, .key = "k"},
                                    {.skip_bad_records = skips});
    };
    scratch_folder const cache;
    auto from = storage_of({{"a", "a\nb\n!\nc\n"}, {"b", "d\n"}});
    auto const lines = sentences_in(from);
    auto const failures = dp::testing::run_ranks(2, [&](dp::any_communicator& comm) {
        try {
            return make(comm, lines, false, cache.path()).identity();
        } catch (dp::cache_error const& failure) {
            return std::string(failure.what());
        }
    });
    for (auto const& failure : failures)
        CHECK_THAT(failure, says("record 2 of 'a': it is no sentence") && says("skip_bad_records"));

    from.remove("b");
    auto const rest = make(one_rank, lines, true, cache.path());
    CHECK(describe_store(rest) == texts{"1 | | 0", "2 | | 1", "3 | | 3"});
    CHECK(rest.bad_records() == 2);
    CHECK(rest.dropped_records() == 0);

    CHECK_THROWS_WITH(make(one_rank, sentences_in(storage_of({{"c", "a\n?\n"}})), true, cache.path()),
                      says("record 1 of 'c': the parser failed: no such letter"));
    if (in_batches)
        CHECK_THROWS_WITH(make(one_rank, sentences_in(storage_of({{"d", "a\nlost\n"}})), true, cache.path()),
                          says("1 results for 2 records"));
}

TEST_CASE("a token that does not fit its store is an error even where bad records are skipped") {
    scratch_folder const cache;
    line_parser const wide = [](std::string_view) { return parsed_samples{{.tokens = {70'000}}}; };
    CHECK_THROWS_WITH(dp::make_token_store<std::uint16_t>(one_rank, sentences_in(storage_of({{"a", "a\n"}})), wide,
                                                          {.directory = cache.path(), .key = "k"},
                                                          {.skip_bad_records = true}),
                      says("record 0 of 'a'") && says("70000") && says("wider"));
}

TEST_CASE("a token store keeps the sequences of a sample, and one of version 1 opens") {
    scratch_folder const cache;
    auto const lines = sentences_in(storage_of({{"a", "a\n#\n"}}));
    auto const make = [&](std::uint64_t second) {
        line_parser const parse = [=](std::string_view line) {
            if (line == "#") return parsed_samples{};
            return parsed_samples{{{1, 2, 1, 3, 4}, {{1, 1}, {3, 2}}, {2, second}}, {{7}}};
        };
        return dp::make_token_store(one_rank, lines, parse, {.directory = cache.path(), .key = "pairs"});
    };
    CHECK_THROWS_WITH(make(4), says("record 0 of 'a': its sequences have 6 tokens together, but it has 5"));
    auto const released = dp::open_token_store(one_rank, DATAPARALLEL_TESTS_DIR "/fixtures/1.1/token_store",
                                               {.directory = cache / "index", .verify = true});
    for (auto const& store : {make(3), released}) {
        CHECK(describe_store(store) == texts{"1 2 1 3 4 | 1+1 3+2 | 0", "7 | | 0"});
        CHECK(store.dropped_records() == 1);
        auto const plan = dp::indices(2) |
                          dp::pack(dp::sequence_lengths(store.sequences()), {.max_tokens = 12, .multiple_of = 4}) |
                          dp::train_on(store.trained_spans());
        CHECK(plan[0][0].sequences() == 3);
        CHECK(plan[0][0].targets() == 3);
    }
}

TEST_CASE("a token store goes on after a rank is killed, on another number of ranks, and reports progress") {
    scratch_folder const root;
    auto const lines = sentences_in(many_sentences());
    auto const killed = [&](dp::any_communicator& comm) {
        store_words(comm, lines, root / "cache", [&, parsed = 0](std::string_view line) mutable {
            if (comm.rank() == 1 && ++parsed == 75) std::raise(SIGKILL); // In the middle of its third part.
            return parse_words(line);
        });
    };
    CHECK_THROWS_WITH(dp::run_local_ranks({.ranks = 2}, killed), says("rank 1"));
    CHECK_THROWS_WITH(dp::open_token_store(one_rank, root / "cache"), says("no finished store"));

    std::atomic<std::uint64_t> parsed = 0;
    std::atomic<std::uint64_t> parts_reported = 0;
    line_parser const parse = [&](std::string_view line) {
        for (int waits = 0; parts_reported == 0 && waits < 10'000; ++waits)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        ++parsed;
        return parse_words(line);
    };
    dp::build_once_options cache{.directory = root / "cache", .key = "words", .progress_interval = {}};
    cache.on_progress = [&](dp::cache_progress const& now) {
        if (now.parts != 0) parts_reported = now.parts;
    };
    auto const stores = dp::testing::run_ranks(3, [&](dp::any_communicator& comm) {
        return dp::make_token_store(comm, lines, parse, cache, {.part_bytes = 2000});
    });
    CHECK(parsed >= 90);
    CHECK(parsed <= 240);
    CHECK(parts_reported == 10);
    CHECK(stores[0].identity() == store_words(one_rank, lines, root / "other").identity());
}

TEST_CASE("a token store is opened without its source, also as a copy, and damage is found") {
    namespace fs = std::filesystem;
    scratch_folder const root;
    auto const lines = sentences_in(many_sentences());
    auto const made = store_words(one_rank, lines, root / "cache");
    CHECK(dp::open_token_store(one_rank, root / "cache").folder() == made.folder());

    fs::create_directory(root / "elsewhere");
    auto const copy = root / "elsewhere/chat";
    fs::copy(made.folder(), copy, fs::copy_options::recursive);
    auto const opened = dp::testing::run_ranks(2, [&](auto& comm) { return dp::open_token_store(comm, copy / ""); });
    CHECK((describe_store(opened[1]) == describe_store(made)));
    CHECK(opened[1].identity() == made.identity());

    auto const change_a_byte = [](fs::path const& file) { write_file(file, read_file(file).replace(0, 1, "\x7f")); };
    change_a_byte(copy / "files/3/notes");
    CHECK_THROWS_WITH(dp::open_token_store(one_rank, copy, {.directory = root / "index"}),
                      says("3/notes' does not have its checksum"));
    CHECK_THROWS_WITH(dp::open_token_store(one_rank, copy, {.verify = true}), says("checksum"));
    fs::resize_file(copy / "files/2/tokens.bin", 4);
    CHECK_THROWS_WITH(dp::open_token_store(one_rank, copy), says("2/tokens.bin' has 4 bytes"));

    dp::detail::write_manifest(copy / "manifest", {"token-store-v2\n", {}});
    CHECK_THROWS_WITH(dp::open_token_store(one_rank, copy), says("version 2"));
    CHECK_THROWS_WITH(dp::open_token_store(one_rank, root / "none"), says("none"));
    store_words(one_rank, sentences_in({}), root / "cache");
    CHECK_THROWS_WITH(dp::open_token_store(one_rank, root / "cache"), says("holds 2 stores"));

    fs::remove(made.folder() / "files/4/tokens.idx");
    CHECK(store_words(one_rank, lines, root / "cache").identity() == made.identity());
}

TEST_CASE("a fine-tuning job trains on each span of a token store once, stopping on 4 ranks and resuming on 3") {
    scratch_folder const cache;
    auto const from = many_sentences();
    using target_counts = std::map<std::int64_t, int>;
    auto const train = [&](int ranks, int cp, std::optional<dp::checkpoint> const& resume, std::uint64_t stop,
                           target_counts& targets) {
        auto const results = dp::testing::run_ranks(ranks, [&](dp::any_communicator& comm) {
            auto const open = [&](dp::any_communicator& owners) {
                return store_words(owners, sentences_in(from), cache.path());
            };
            auto const plan_of = [](dp::token_store<> const& store, std::uint64_t epoch) {
                return dp::indices(store.size()) | dp::shuffle({.seed = 1, .epoch = epoch}) |
                       dp::pack(store.lengths(), {.max_tokens = 32, .multiple_of = 4, .batches_per_step = 6}) |
                       dp::train_on(store.trained_spans());
            };
            dp::feed batches(comm, dp::mesh({.cp = cp}, comm), plan_of, open, {.loader = {.resume = resume}});
            target_counts seen;
            for (auto const& batch : batches) {
                for (std::int64_t const label : batch.data.labels) seen[label] += batch.is_filler ? 0 : 1;
                if (batch.ends_step && batch.step.number + 1 == stop) break;
            }
            return std::pair(seen, batches.checkpoint());
        });
        for (auto const& [seen, place] : results)
            for (auto const& [label, times] : seen)
                if (label != -100) targets[label] += times;
        return results[0].second;
    };
    target_counts expected;
    for (auto const& line : read_all(sentences_in(from)))
        for (char const letter : line)
            if (letter >= 'A' && letter <= 'Z') ++expected[letter % 32];

    target_counts targets;
    auto const saved = train(4, 2, std::nullopt, 5, targets);
    CHECK(targets != expected);
    train(3, 1, saved, dp::no_limit, targets);
    CHECK(targets == expected);
}
