#include "token_files.hpp"

#include <dataparallel/collate.hpp>
#include <dataparallel/format/tokens.hpp>
#include <dataparallel/load/cached_lengths.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/load/row_records.hpp>
#include <dataparallel/order.hpp>
#include <dataparallel/plan.hpp>
#include <dataparallel/storage/mapped.hpp>

#include <numeric>
#include <random>

namespace {

using tokens16 = std::vector<std::uint16_t>;

dp::token_records<> open_tokens(memory_storage const& from, dp::token_records_options const& options = {}) {
    return {from, from.list(""), options};
}

std::vector<std::uint64_t> lengths_of_tokens(dp::token_records<> const& records) {
    auto const lengths = records.lengths();
    return {lengths.begin(), lengths.end()};
}

/// The tokens that the ranks' loaders give for each row, in the rows' order.
std::vector<std::vector<std::int32_t>> load_token_rows(dp::token_rows const& rows, dp::token_records<> const& text) {
    std::vector<std::vector<std::int32_t>> found(rows.size());
    auto const plan_of = [&](std::uint64_t) { return rows | dp::shuffle({.seed = 1}) | dp::batch({.size = 4}); };
    auto const copy = [](std::span<std::int32_t const> row) { return std::vector(row.begin(), row.end()); };
    auto const keep = [](auto samples) { return std::vector(samples.begin(), samples.end()); };
    for (auto const& loaded : dp::loader(plan_of, dp::row_records(rows, text), copy, keep))
        for (std::size_t k = 0; k < loaded.data.size(); ++k) found[loaded.batch[k]] = loaded.data[k];
    return found;
}

} // namespace

TEST_CASE("token files of each kind are one source, as whole files or as documents") {
    auto const from = storage_of({{"a.bin", llm_c_file(tokens16{9, 1, 2, 9, 9, 3})},
                                  {"b.bin", llm_c_file(tokens16{})},
                                  {"c.bin", llm_c_file(std::vector<std::uint32_t>{128000, 9})},
                                  {"d.npy", npy_file("<i8", "(2, 2)", stored_bytes_of<std::int64_t>({-4, 9, 5, 6}))},
                                  {"e.npy", stored_bytes_of(tokens16{65535, 65535, 7})},
                                  {"f.bin", ""},
                                  {"g.npy", npy_file("|u1", "(0,)")}});
    auto const whole = open_tokens(from, {.token_bytes = 2});
    check_every_run(whole, from, {"9 1 2 9 9 3", "128000 9", "-4 9 5 6", "65535 65535 7"});
    CHECK(lengths_of_tokens(whole) == std::vector<std::uint64_t>{6, 2, 4, 3});

    auto const documents = open_tokens(from, {.token_bytes = 2, .end_of_document = 9});
    check_every_run(documents, from, {"9", "1 2 9", "9", "3", "128000 9", "-4 9", "5 6", "65535 65535 7"});
    CHECK(lengths_of_tokens(documents) == std::vector<std::uint64_t>{1, 3, 1, 1, 2, 2, 2, 3});
    CHECK(documents.origin(6) == dp::record_origin{"d.npy", 1});
    CHECK(documents.bytes({1, 4}) == 28);
    CHECK_THROWS_AS(documents.lengths()[8], dp::data_error);

    std::array const parts{dp::piece{7, 2, 5}, dp::piece{1, 1, 1}};
    auto const pieces = documents.read_parts(parts);
    CHECK(texts{text_of(pieces[0]), text_of(pieces[1])} == texts{"7", "2"});
}

TEST_CASE("a token file that is wrong is refused with the cause") {
    auto const good = llm_c_file(tokens16{1, 2, 3});
    auto const refusal = [](std::string const& content, dp::token_records_options const& options = {}) {
        open_tokens(storage_of({{"a", content}}), options);
    };
    CHECK_THROWS_WITH(refusal(good.substr(0, 1028)), says("'a' promises 3 tokens of 2 bytes, but has 4"));
    CHECK_THROWS_WITH(refusal(good + "xx"), says("but has 8"));
    CHECK_THROWS_WITH(refusal(good.substr(0, 500), {.token_bytes = 2}), says("cut within its llm.c header"));
    CHECK_THROWS_WITH(refusal(std::string(good).replace(4, 1, "\7")), says("version 7; only version 1"));
    CHECK_THROWS_WITH(refusal(good, {.end_of_document = 128001}), says("holds uint16, so no token is 128001"));
    CHECK_THROWS_WITH(refusal(good.substr(1024)), says("set token_bytes"));
    CHECK_THROWS_WITH(refusal(good.substr(1024), {.token_bytes = 4}), says("no multiple of 4"));
    CHECK_THROWS_AS(refusal(good, {.token_bytes = 3}), dp::config_error);
    CHECK_THROWS_WITH(refusal(npy_file("<f4", "(1,)", "abcd")), says("float32, not tokens; read it with npy_records"));

    std::string lines;
    while (lines.size() < 300) lines += "{\"text\": \"The quick brown fox jumps.\"}\r\n";
    for (dp::count const width : {0, 2}) {
        CHECK_THROWS_WITH(refusal(lines, {.token_bytes = width}), says("line_records"));
        CHECK_THROWS_WITH(refusal("PAR1\x15\x04\x15\0"s, {.token_bytes = width}), says("table_records"));
        CHECK_THROWS_WITH(refusal("\x1f\x8b\x08\0"s, {.token_bytes = width}), says("compressed_line_records"));
        CHECK_THROWS_WITH(refusal("MMIDIDX\0\0\1"s, {.token_bytes = width}), says("megatron_records"));
        CHECK_THROWS_WITH(refusal("BZh91AY&SY\1\2", {.token_bytes = width}), says("bzip2") && says("tar_records"));
        CHECK_THROWS_WITH(refusal("\xff\xd8\xff\xe0\0\x10"s, {.token_bytes = width}), says("file_records"));
        CHECK_THROWS_WITH(refusal("464 2068 7586\n21831 18045\n", {.token_bytes = width}), says("line_records"));
        CHECK_THROWS_WITH(refusal("\0\0\0\0\0\0\0\0\x29\x03\x98\x07\xd8\xea\x82\xa2"s, {.token_bytes = width}),
                          says("TFRecord"));
    }
    CHECK_NOTHROW(refusal(lines, {.token_bytes = 1}));
    for (tokens16 const& start :
         {tokens16{0, 264}, tokens16{640, 5}, tokens16{65279, 1}, tokens16{93, 0}, tokens16(200, 0x200a)})
        CHECK_NOTHROW(refusal(stored_bytes_of(start), {.token_bytes = 2}));
}

TEST_CASE("a token that does not fit spoils only its document, and mapped tokens of the same width are views") {
    scratch_folder const folder;
    std::vector<std::uint32_t> tokens(100, 5);
    tokens[1] = 9;
    tokens[70] = 1U << 31;
    write_file(folder / "a.bin", llm_c_file(tokens));
    dp::mapped_storage const disk({.root = folder.path()});
    dp::token_records const records(disk, dp::list_files(disk), {.end_of_document = 9});
    auto const block = records.read({0, 2});
    CHECK(text_of(block[0]) == "5 9");
    CHECK_THROWS_WITH(block[1], says("record 1 of 'a.bin'") && says("2147483648 does not fit"));
    CHECK(records.reads_are_views());
    CHECK(block[0].data() == records.read({0, 1})[0].data());
    CHECK(records.advise(std::array{dp::piece{0, 0, 2}}));
}

TEST_CASE("ranks share the search for documents, whatever the parts, and a later run reads nothing") {
    std::mt19937 random(3);
    memory_storage from;
    texts expected;
    for (unsigned file = 0; file < 6; ++file) {
        std::vector<std::uint32_t> tokens(random() % 200);
        for (bool starts = true; auto& token : tokens) {
            token = static_cast<std::uint32_t>(random() % (file % 2 == 0 ? 5 : 70));
            if (starts) expected.emplace_back();
            expected.back() += (starts ? "" : " ") + std::to_string(token);
            starts = token == 0;
        }
        from.write(std::to_string(file), file % 3 == 0 ? llm_c_file(tokens) : stored_bytes_of(tokens));
    }
    scratch_folder const cache;
    dp::token_records_options options{.token_bytes = 4, .end_of_document = 0, .part_bytes = GENERATE(301, 1 << 20)};
    auto const open = [&](dp::any_communicator const& comm) {
        return dp::token_records<>(comm, from, from.list(""), {.directory = cache.path()}, options);
    };
    for (auto const& records : dp::testing::run_ranks(3, open)) CHECK(read_all(records) == expected);
    from.reset_stats();
    auto const again = open(dp::single_communicator());
    CHECK(from.stats().reads == 0);
    CHECK(lengths_of_tokens(again) == lengths_of_tokens(open_tokens(from, options)));
    auto const cached = dp::cached_lengths(dp::single_communicator(), again.lengths(), {.directory = cache.path()});
    CHECK(cached[3] == again.lengths()[3]);

    options.end_of_document.reset();
    CHECK(open(dp::single_communicator()).size() == 6);
}

TEST_CASE("rows of one long text hold every token across shards, and only they are read") {
    memory_storage from;
    std::vector<std::int32_t> all;
    for (std::size_t const size : {50'001U, 3U, 0U, 70'000U, 1U}) {
        tokens16 tokens(size);
        std::iota(tokens.begin(), tokens.end(), static_cast<std::uint16_t>(all.size()));
        from.write(std::to_string(from.list("").size()), llm_c_file(tokens));
        all.insert(all.end(), tokens.begin(), tokens.end());
    }
    auto const text = open_tokens(from, {.max_record_bytes = GENERATE(8192, 1 << 30)});
    auto const rows = dp::indices(text.size()) | dp::concatenate(text.lengths(), {.length = 512, .overlap = 0});
    from.reset_stats();
    std::vector<std::int32_t> joined;
    for (auto const& row : load_token_rows(rows, text)) joined.insert(joined.end(), row.begin(), row.end());
    CHECK((joined == all));
    CHECK(from.stats().bytes == 2 * all.size());
}

TEST_CASE("with lanes, the ranks read each token of the files once, in runs of documents") {
    std::mt19937 random(5);
    memory_storage from;
    for (char const* name : {"a", "b", "c"}) {
        tokens16 tokens(20'000);
        for (auto& token : tokens) token = static_cast<std::uint16_t>(random() % 30);
        from.write(name, llm_c_file(tokens));
    }
    auto const documents = open_tokens(from, {.end_of_document = 0});
    auto const plan_of = [&](std::uint64_t) {
        return dp::indices(documents.size()) | dp::block_shuffle({.block_size = 50, .buffer_blocks = 2, .lanes = 4}) |
               dp::pack(documents.lengths(), {.max_tokens = 512, .batches_per_step = 4});
    };
    from.reset_stats();
    std::uint64_t tokens = 0;
    for (unsigned rank = 0; rank < 4; ++rank)
        for (auto const& loaded :
             dp::loader(plan_of, documents, std::identity(), dp::collate_tokens<>(), {.rank = rank, .ranks = 4}))
            tokens += loaded.is_filler() ? 0 : loaded.data.shape.tokens;
    CHECK(tokens == 60'000);
    CHECK(from.stats().bytes <= 126'000);
    CHECK(from.stats().reads < documents.size() / 20);
}

TEST_CASE("a file of more than 2^32 tokens is cut into rows") {
    constexpr std::uint64_t tokens = (std::uint64_t{1} << 32) + 1000;
    scratch_folder const folder;
    write_file(folder / "a.npy", npy_file("<u2", "(" + std::to_string(tokens) + ",)"));
    std::filesystem::resize_file(folder / "a.npy", std::filesystem::file_size(folder / "a.npy") + 2 * tokens - 4);
    std::ofstream(folder / "a.npy", std::ios::app) << stored_bytes_of(tokens16{7, 8});
    dp::local_storage const disk({.root = folder.path()});
    dp::token_records const text(disk, dp::list_files(disk));
    CHECK(text.lengths()[0] == tokens);
    CHECK_THROWS_WITH(text.read({0, 1})[0], says("over the limit") && says("concatenate"));

    auto const rows = dp::indices(1) | dp::concatenate(text.lengths(), {.length = 8, .overlap = 0});
    REQUIRE(rows.size() == tokens / 8);
    auto const plan_of = [&](std::uint64_t) {
        return dp::order(std::vector{rows.size() - 1, 5UL}) | dp::batch({.size = 2});
    };
    auto const as_texts = [](std::span<std::span<std::int32_t const>> two) {
        return texts{text_of(two[0]), text_of(two[1])};
    };
    dp::loader loader(plan_of, dp::row_records(rows, text), std::identity(), as_texts);
    auto const first = loader.next();
    CHECK((first ? first->data : texts{}) == texts{"0 0 0 0 0 0 7 8", "0 0 0 0 0 0 0 0"});
    CHECK(loader.stats().bytes <= 64);
}

TEST_CASE("the token files of nanoGPT and OLMo are read") {
    if (std::string_view(DATAPARALLEL_SHARED_DIR).empty())
        return [] { WARN("skipped: DATAPARALLEL_SHARED_DIR is not set"); }();
    dp::local_storage const disk({.root = DATAPARALLEL_SHARED_DIR "/samples"});
    auto const size_and_sum = [&](char const* name, dp::token_records_options const& options) {
        dp::token_records const records(disk, {disk.stat(name)}, options);
        auto const block = records.read({0, records.size()});
        std::pair<std::size_t, int> found;
        for (std::size_t k = 0; k < records.size(); ++k)
            found = {found.first + block[k].size(), std::accumulate(block[k].begin(), block[k].end(), found.second)};
        return found;
    };
    using totals = std::pair<std::size_t, int>;
    CHECK(size_and_sum("nanogpt_val.bin", {.token_bytes = 2}) == totals{111'540, 4'011'099});
    CHECK(size_and_sum("nanogpt_val.bin", {.token_bytes = 2, .end_of_document = 0}) == totals{111'540, 4'011'099});
    CHECK(size_and_sum("olmo_random_data.npy", {}) == totals{65'536, 3'253'675});
    CHECK_THROWS_WITH(size_and_sum("nanogpt_val.bin", {}), says("token_bytes"));
    CHECK_THROWS_WITH(size_and_sum("numpy_py3-objarr.npy", {}), says("Python objects"));
    CHECK_THROWS_WITH(size_and_sum("apache_list_columns.parquet", {.token_bytes = 2}), says("table_records"));
    CHECK_THROWS_WITH(size_and_sum("apache_generated_zstd.stream", {.token_bytes = 2}), says("table_records"));
    CHECK_THROWS_WITH(size_and_sum("wds_mpdata.tar", {.token_bytes = 2}), says("tar_records"));
}
