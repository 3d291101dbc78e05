#include "helpers.hpp"

#include <dataparallel/dataparallel.hpp>
#include <dataparallel/format/compressed_lines.hpp>
#include <dataparallel/format/lines.hpp>
#include <dataparallel/format/tar.hpp>
#include <dataparallel/load/blended_records.hpp>
#include <dataparallel/load/loader.hpp>

#include <random>

namespace {

/// With a pipe for input, no tool knows the size beforehand.
std::string compressed_by(std::string const& command, std::string const& text) {
    tool_folder const folder;
    write_file(folder / "text", text);
    return folder.output_of("cat text | " + command);
}

dp::compressed_line_records unpacked_lines(std::string const& file,
                                           dp::compressed_line_records_options const& options = {}) {
    auto const from = storage_of({{"f", file}});
    return {from, from.list(""), options};
}

constexpr std::array compressors{"gzip -c", "zstd -qc", "bzip2 -c", "xz -0c", "lz4 -qc"};

} // namespace

TEST_CASE("compressed lines are the lines of the unpacked file") {
    std::string const command = GENERATE(from_range(compressors), "pzstd -qc", "lz4 -qc -B4 -BD -BX");
    INFO(command);
    if (!has_tool_of(command)) return;
    texts contents{"",           "a",         "\n",     "\xEF\xBB\xBF", "\xEF\xBB\xBFone\r\n \t\r\n\r\ntwo\r\r\nlast\r",
                   "\xEF\xBB\n", "a\rb\nc\n", "a\n\n\n"};
    std::mt19937 random(1); // Line ends and marks fall on the borders of the pieces that are unpacked.
    for (contents.emplace_back(); contents.back().size() < 700'000;)
        contents.back() += std::array{"\n", "\r\n", "\xEF\xBB\xBF", " ", "word", "\r"}[random() % 6];
    contents.push_back("first\n" + std::string(300'000, 'x') + "\r\n");

    memory_storage plain;
    memory_storage packed;
    for (char name = 'a'; auto const& text : contents) {
        plain.write({&name, 1}, text);
        packed.write({&name, 1}, compressed_by(command, text));
        ++name;
    }
    for (bool const skip_blank : {true, false}) {
        dp::line_records const expected(plain, plain.list(""), {.skip_blank = skip_blank});
        dp::compressed_line_records const found(packed, packed.list(""), {.skip_blank = skip_blank});
        auto const lines = read_all(expected);
        CHECK((read_all(found) == lines));
        CHECK(std::ranges::equal(found.lengths(), lines, {}, {}, &std::string::size));
        CHECK(found.origin(found.size() - 1) == expected.origin(found.size() - 1));
    }
}

TEST_CASE("members and frames that end in the middle of a line are joined, and no cut or damage loses a line") {
    std::string const command = GENERATE(from_range(compressors));
    INFO(command);
    if (!has_tool_of(command)) return;
    auto const first = compressed_by(command, "one\ntw");
    auto const nothing = compressed_by(command, "");
    auto const whole = first + nothing + compressed_by(command, "o\nthree\n");
    texts const expected{"one", "two", "three"};
    CHECK(read_all(unpacked_lines(whole)) == expected);
    CHECK_THROWS_WITH(unpacked_lines(whole + "more text\n"), says("'f' is cut or damaged"));
    if (!command.starts_with("zstd")) CHECK(read_all(unpacked_lines(whole + std::string(512, '\0'))) == expected);

    for (std::size_t at = 0; at < whole.size(); ++at) {
        INFO(at);
        // A file that is cut between two members is a whole file.
        if (at != first.size() && at != first.size() + nothing.size())
            CHECK_THROWS_AS(unpacked_lines(whole.substr(0, at)), dp::data_error);
        auto damaged = whole;
        damaged[at] ^= 2;
        try {
            auto const found = read_all(unpacked_lines(damaged));
            CHECK(found == expected);
        } catch (dp::data_error const&) { // NOLINT(bugprone-empty-catch): that is right too
        }
    }
}

TEST_CASE("a compressed file is a unit, and its faults stay with its records") {
    auto from = storage_of({{"a", compressed_by("gzip", "1\n22\n")},
                            {"b", compressed_by("gzip", "")},
                            {"c", compressed_by("gzip", "3\n4\n5")}});
    dp::compressed_line_records const records(from, from.list(""), {.detect_changes = false});
    check_every_run(records, from, {"1", "22", "3", "4", "5"});
    CHECK(dp::unit_sizes(records) == std::vector<std::uint64_t>{2, 3});
    CHECK(records.bytes({3, 1}) == 5 + 3 * 16);

    auto const [other, words] = GENERATE(table<std::string, std::string>(
        {{"3\n4 5", "when it was indexed"}, {"3\n4\n567", "cut or damaged"}, {"xxxxx", "when it was indexed"}}));
    auto file = compressed_by("gzip", other);
    file.resize(from.stat("c").size);
    from.write("c", file);
    auto const block = records.read({1, 3});
    CHECK(block[0] == "22");
    CHECK_THROWS_WITH(block[2], says("record 1 of 'c': the file ") && says(words));
    from.fail_reads("a");
    CHECK_THROWS_AS(records.read({0, 1}), dp::storage_error);
    CHECK_THROWS_AS(dp::compressed_line_records(from, from.list("")), dp::storage_error);
}

TEST_CASE("what is not compressed text is refused with its reader") {
    CHECK_THROWS_WITH(unpacked_lines("plain\n"), says("'f' is text; read it with line_records"));
    CHECK_THROWS_WITH(unpacked_lines(""), says("'f' is empty"));
    CHECK_THROWS_WITH(unpacked_lines("PAR1\x15\x04"), says("table_records"));
    CHECK_THROWS_WITH(unpacked_lines(compressed_by("tar czf - text", "a\n")),
                      says("a tar archive; read it with tar_records"));
    CHECK_THROWS_WITH(unpacked_lines(compressed_by("gzip", "\xff\xfe"s + "a\0"s)), says("UTF-16"));
    CHECK_THROWS_WITH(unpacked_lines(compressed_by("gzip", "a\rb\r")), says("CR alone"));
    CHECK_THROWS_WITH(unpacked_lines(compressed_by("gzip", "PAR1\x15\x04")),
                      says("unpacked first") && says("table_records"));
    if (has_tool_of("zstd"))
        CHECK_THROWS_WITH(unpacked_lines(compressed_by("zstd -qc --long=31", "a\n")),
                          says("window over the limit of 128 MiB"));
}

TEST_CASE("a small file that unpacks to gigabytes is refused in little memory", "[slow]") {
    auto const [unit, words] = GENERATE(table<std::string, std::string>(
        {{"xx", "raise max_record_bytes"}, {"\n\n", "raise max_unpacked_bytes"}, {"x\n", "raise max_unpacked_bytes"}}));
    std::string const command = GENERATE("gzip", "zstd -qc");
    if (!has_tool_of(command)) return;
    std::string text;
    while (text.size() < 1 << 20) text += unit;
    auto const member = compressed_by(command, text);
    std::string file;
    for (int k = 0; k < 4096; ++k) file += member;
    CHECK(is_refused_in_little_memory(
        words, [&] { unpacked_lines(file, {.max_record_bytes = 4 << 20, .max_unpacked_bytes = 8 << 20}); }));
}

TEST_CASE("published compressed lines are read") {
    auto const disk = published_archives();
    if (!disk) return;
    auto const line = read_all(dp::line_records(*disk, {disk->stat("dolma_test.jsonl")})).at(0);
    dp::compressed_line_records const records(*disk,
                                              {disk->stat("dolma_test.jsonl.gz"), disk->stat("dolma_test.jsonl.zst")});
    CHECK(read_all(records) == texts{line, line});
}

TEST_CASE("ranks index compressed lines once, and in lanes unpack each file about once in an epoch") {
    scratch_folder const cache;
    memory_storage from;
    for (int file = 0; file < 24; ++file) {
        std::string text;
        for (int line = 0; line < 40; ++line) text += std::to_string(40 * file + line) + '\n';
        from.write(std::to_string(100 + file), compressed_by("gzip", text));
    }
    auto const open = [&](auto& comm) {
        return dp::compressed_line_records(comm, from, from.list(""), {.directory = cache.path()}, {.part_bytes = 500});
    };
    dp::testing::run_ranks(3, open);
    CHECK(from.stats().reads == 24);
    auto const records = dp::testing::run_ranks(2, open)[1];
    CHECK(from.stats().reads == 24);

    dp::plan const plan = dp::indices(records.size()) |
                          dp::block_shuffle({.buffer_blocks = 2, .lanes = 4, .block_sizes = dp::unit_sizes(records)}) |
                          dp::pack(records.lengths(), {.max_tokens = 16, .batches_per_step = 4});
    from.reset_stats();
    std::multiset<int> seen;
    for (int rank = 0; rank < 4; ++rank)
        for (auto const& batch : dp::loader([&](std::uint64_t) { return dp::plan(plan); }, records,
                                            [](std::string_view line) { return std::stoi(std::string(line)); },
                                            dp::collect, {.rank = rank, .ranks = 4}))
            if (!batch.is_filler()) seen.insert(batch.data.begin(), batch.data.end());
    CHECK(std::ranges::equal(seen, std::views::iota(0, 960)));
    CHECK(from.stats().reads <= 24 + 3); // Two lanes may share the file in which they meet.
}

TEST_CASE("a plan that would unpack each file again and again is refused before any read") {
    using lines = dp::any_record_source<std::string_view>;
    std::string text;
    for (int line = 0; line < 200; ++line) text += std::string(static_cast<std::size_t>(1 + line % 30), 'x') + '\n';
    std::string const packed = compressed_by("gzip", text);
    memory_storage from;
    for (int file = 0; file < 40; ++file) from.write(std::to_string(100 + file), packed);
    dp::compressed_line_records const records(from, from.list(""));
    std::uint64_t const all = records.bytes({0, records.size()});
    auto const loaded = [&](auto const& source, dp::plan const& plan, dp::loader_options const& options) {
        std::uint64_t samples = 0;
        for (auto const& batch : dp::loader([&](std::uint64_t) { return plan; }, source, [](auto const&) { return 0; },
                                            dp::collect, options))
            samples += batch.data.size();
        return samples;
    };
    auto const batches = dp::batch({.size = 4});
    auto const whole = dp::indices(records.size());
    auto const files = whole | dp::block_shuffle({.buffer_blocks = 2, .block_sizes = dp::unit_sizes(records)});
    dp::plan const shuffled = whole | dp::shuffle({}) | batches;
    dp::loader_options const small{.workers = 0, .max_bytes_ahead = all / 4};

    from.reset_stats();
    for (dp::plan const& plan : {shuffled, whole | dp::block_shuffle({.block_size = 4, .buffer_blocks = 2}) | batches,
                                 files | dp::pack(records.lengths(), {.max_tokens = 64})})
        CHECK_THROWS_WITH(loaded(lines(records), plan, small),
                          says("of '1") && says("unit_sizes") && says("make_token_store"));
    auto const mixed = dp::blend({{whole | dp::shuffle({}), 1}, {whole | dp::shuffle({}), 1}}, {.size = 8000});
    CHECK_THROWS_WITH(loaded(dp::blended_records<lines>(mixed, {records, records}), mixed | batches, small),
                      says("of '1") && says("unit_sizes") && says("make_token_store"));
    CHECK(from.stats().reads == 0);

    CHECK(loaded(lines(records), files | dp::pack(records.lengths(), {.max_tokens = 64, .window = 200}), small) ==
          8000);
    CHECK(loaded(lines(records), shuffled, {.max_bytes_ahead = all}) == 8000);
    CHECK(loaded(lines(records), shuffled, {.max_bytes_ahead = all / 4, .max_unit_reads = dp::no_limit}) == 8000);
    // Ranks that share a lane use little of each file, and many passes read each often.
    CHECK(loaded(lines(records), files | dp::batch({.size = 4, .batches_per_step = 20}),
                 {.ranks = 20, .max_bytes_ahead = all / 4}) == 400);
    auto const passes = dp::blend(
        {{whole | dp::block_shuffle({.buffer_blocks = 2, .lanes = 2, .block_sizes = dp::unit_sizes(records)}), 1}},
        {.size = 80'000, .exhausted = dp::exhausted::repeat});
    CHECK(loaded(dp::blended_records<lines>(passes, {records}), passes | dp::batch({.size = 4, .batches_per_step = 2}),
                 small) == 80'000);

    tool_folder const shards;
    shards.run("for k in $(seq 100); do echo $k >$k.txt; done; tar cf a.tar *.txt; for k in $(seq 30); do gzip <a.tar "
               ">$k.tgz; done; rm *.txt");
    dp::tar_records const samples(shards.storage(), dp::list_files(shards.storage()));
    CHECK_THROWS_WITH(
        loaded(samples, dp::indices(samples.size()) | dp::shuffle({}) | batches, {.max_bytes_ahead = 500'000}),
        says(".tgz") && says("max_unit_reads"));
}
