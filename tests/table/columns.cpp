#include "tables.hpp"

#include <dataparallel/storage/mapped.hpp>

#include <fstream>

static_assert(dp::record_source<dp::table_records> && dp::record_source<dp::table_tokens<int>>);

namespace {

std::vector<std::string> const integer_lists{"int8",       "uint8",    "int16",  "uint16",         "int32",
                                             "uint32",     "int64",    "uint64", "large",          "view",
                                             "large_view", "required", "a.b",    "outer.inner.ids"};
std::vector<std::string> const text_columns{"text", "large_text", "text_view", "coded_text", "binary", "image.bytes"};

/// The first column that is wrong, or nothing.
std::string wrong_column(dp::table_row row, int number) {
    auto const tokens = tokens_of_row(static_cast<std::uint64_t>(number));
    std::string text;
    for (int k = 0; k < number % 4; ++k) text += "text " + std::to_string(number);
    for (auto const& name : integer_lists)
        if (list_copy(row.list<int>(name)) != tokens) return name;
    for (auto const& name : text_columns)
        if (row.text(name) != text || row.bytes(name).size() != text.size()) return name;
    for (std::string const name : {"fixed", "tensor"})
        if (list_copy(row.list<int>(name)) != std::vector{number, number + 1, number + 2}) return name;
    for (std::string const name : {"half", "float", "double"})
        if (!std::ranges::equal(row.list<float>(name), tokens, {}, [](float half) { return int(half * 2); }))
            return name;
    if (!std::ranges::equal(row.list<bool>("mask"), tokens, {}, {}, [](int token) { return token % 2 == 1; }))
        return "mask";
    if (!std::ranges::equal(row.texts("messages.content"), tokens, {}, {},
                            [](int token) { return "m" + std::to_string(token); }))
        return "messages.content";
    if (row.number<int>("row") != number || row.number<float>("row") != float(number)) return "row";
    if (row.number<float>("score") != float(-number) / 4) return "score";
    if (row.number<bool>("odd") != (number % 2 == 1)) return "odd";
    if (row.number<int>("coded_number") != number % 3 * 1000) return "coded_number";
    if (std::stoi(std::string(row.text("digest"))) != number) return "digest";
    return {};
}

} // namespace

TEST_CASE("every type of column is read from every kind of table file") {
    std::vector<std::string> columns{"fixed", "tensor", "half",   "float", "double",       "mask",
                                     "row",   "score",  "digest", "odd",   "coded_number", "messages.content"};
    columns.insert(columns.end(), integer_lists.begin(), integer_lists.end());
    columns.insert(columns.end(), text_columns.begin(), text_columns.end());
    auto const is_mapped = GENERATE(false, true);
    dp::any_storage const disk = is_mapped ? dp::any_storage(dp::mapped_storage({.root = table_folder()}))
                                           : dp::any_storage(dp::local_storage({.root = table_folder()}));
    dp::table_records const rows(disk, dp::list_files(disk, {.folder = "types"}),
                                 {.columns = columns, .unit_bytes = is_mapped ? 4000U : 1U << 20});
    REQUIRE(rows.size() == 8 * 300);
    CHECK((dp::unit_sizes(rows).size() > 100) == is_mapped);
    auto const lengths = rows.lengths("outer.inner.ids");
    auto const turns = rows.lengths("messages.content");
    for (dp::index first = 0; first < rows.size(); first += 160) {
        auto const block = rows.read({first, 160});
        for (dp::index record = first; record < first + 160; ++record) {
            INFO(to_string(rows.origin(record)));
            REQUIRE(wrong_column(block[record - first], static_cast<int>(record % 300)).empty());
            REQUIRE(lengths[record] == tokens_of_row(record % 300).size());
            REQUIRE(turns[record] == lengths[record]);
        }
    }
    auto const alone = rows.tokens("int64").read({2 * 300 + 71, 1}); // It outlives its source.
    CHECK(list_copy(alone[0]) == tokens_of_row(71));
}

TEST_CASE("a stream may replace its dictionaries or add to them") {
    std::string const name = GENERATE("dictionaries/replaced.arrow", "dictionaries/grown.arrow");
    auto storage = table_in_memory(name);
    dp::table_records const rows(storage, dp::list_files(storage), {.columns = {"word"}});
    REQUIRE(rows.size() == 40);
    for (dp::index record = 0; record < 40; ++record) {
        storage.reset_stats();
        CHECK(rows.read({record, 1})[0].text("word") == "w" + std::to_string(record / 2));
        if (name == "dictionaries/replaced.arrow") CHECK(storage.stats().bytes < 1000);
    }
}

TEST_CASE("a column that cannot be read is refused with those that can") {
    std::string const name = GENERATE("types/groups.parquet", "types/file", "types/stream.parquet");
    auto const with = [&](std::string const& column) { return open_table(name, {.columns = {column}}); };
    CHECK_THROWS_WITH(with("input_ids"), says(name) && says("no column 'input_ids'") && says("'int8', 'uint8'"));
    CHECK_THROWS_WITH(with("image"), says("'image.bytes', 'image.path'"));
    CHECK_THROWS_WITH(with("messages"), says("'messages.role', 'messages.content'"));
    CHECK_THROWS_WITH(with("image.data"), says("'image.bytes'"));
    CHECK_THROWS_WITH(with("text.body"), says("no member 'body'"));
    CHECK_THROWS_WITH(with("nested"), says("lists of lists"));
    CHECK_THROWS_WITH(with("when"), says("timestamp"));
    CHECK_THROWS_AS(with("when"), dp::data_error);
    CHECK_THROWS_AS(open_table(name, {}), dp::config_error);
    CHECK_THROWS_WITH(open_table(name, {.columns = {"row", "row"}}), says("twice"));
}

TEST_CASE("a row names the call that suits a column") {
    auto const rows = open_table("types/groups.parquet", {.columns = {"text", "float", "row", "messages.role"}});
    auto const block = rows.read({299, 1});
    CHECK_THROWS_WITH(block[0].list<int>("text"), says("read it with text"));
    CHECK_THROWS_WITH(block[0].list<int>("float"), says("list<float>"));
    CHECK_THROWS_WITH(block[0].text("messages.role"), says("texts"));
    CHECK_THROWS_WITH(block[0].list<int>("row"), says("number<"));
    CHECK_THROWS_WITH(block[0].text("binary"), says("add it to columns"));
    CHECK_THROWS_AS(block[0].text("row"), dp::config_error);
    CHECK_THROWS_WITH(block[0].number<std::uint8_t>("row"),
                      says("record 299 of") && says("value 299") && says("uint8"));
    CHECK_THROWS_WITH(rows.lengths("text"), says("not lists"));
    CHECK_THROWS_WITH(rows.tokens("float"), says("tokens are integers"));
    CHECK_THROWS_WITH(rows.tokens("int8"), says("add it to columns"));
    CHECK(block[0].list<double>("float").data() == block[0].list<double>("float").data());
}

TEST_CASE("a null makes its row bad, and no other") {
    auto const rows = open_table("nulls", {.columns = {"ids", "n"}});
    auto const block = rows.read({0, 15});
    auto const members = open_table("nulls_in_structs", {.columns = {"s.x"}}).read({0, 12});
    for (std::size_t file = 0; file < 3; ++file) {
        CHECK(list_copy(block[5 * file].list<int>("ids")) == std::vector{1});
        CHECK_THROWS_WITH(block[5 * file + 1], says("record 1 of 'nulls/") && says("null in the column 'ids'"));
        CHECK_THROWS_AS(block[5 * file + 2], dp::data_error);
        CHECK(block[5 * file + 3].list<int>("ids").empty());
        CHECK_THROWS_WITH(block[5 * file + 4], says("'n'"));
        CHECK(rows.tokens("ids").read({5 * file + 4, 1})[0].front() == 3);
        CHECK_THROWS_AS(members[4 * file + 1], dp::data_error);
        CHECK_THROWS_AS(members[4 * file + 2], dp::data_error);
        CHECK(members[4 * file + 3].text("s.x") == "b");
    }
}

TEST_CASE("shards are matched by the names of their columns") {
    auto const rows = open_table("shards", {.columns = {"ids", "n"}});
    auto const block = rows.read({0, 5});
    std::vector<std::vector<std::int64_t>> const lists{{1, 2}, {65535}, {std::int64_t{1} << 40, -100}, {}};
    for (std::size_t k = 0; k < lists.size(); ++k) {
        CHECK(list_copy(block[k].list<std::int64_t>("ids")) == lists[k]);
        CHECK(block[k].number<std::size_t>("n") == k);
    }
    CHECK_THROWS_WITH(block[4], says("null"));
    CHECK(std::ranges::equal(rows.lengths("ids"), std::vector{2U, 1U, 2U, 0U, 0U}));
    CHECK_THROWS_WITH(rows.tokens("ids").read({2, 1})[0], says("shards/2.arrow") && says("1099511627776"));
    CHECK_THROWS_WITH(open_table("clash", {.columns = {"ids"}}),
                      says("lists of integers in 'clash/0.parquet'") && says("text or bytes in 'clash/1.parquet'"));
}

TEST_CASE("Apache's own sample files give what pyarrow gives") {
    std::ifstream expected(table_folder() / "samples.txt");
    if (!expected) {
        WARN("skipped: DATAPARALLEL_SHARED_DIR is not set");
        return;
    }
    dp::local_storage const disk({.root = DATAPARALLEL_SHARED_DIR "/samples"});
    int columns = 0;
    for (std::string file, column, kind, hex; expected >> file >> column >> kind >> hex; ++columns) {
        INFO(file << ' ' << column);
        std::string wanted;
        for (std::size_t k = 0; k + 1 < hex.size(); k += 2) wanted += char(std::stoi(hex.substr(k, 2), nullptr, 16));
        dp::table_records const rows(disk, {disk.stat(file)}, {.columns = {column}, .unit_bytes = 5000});
        auto const block = rows.read({0, rows.size()});
        std::string found;
        for (std::size_t k = 0; k < rows.size(); ++k, found += ';') try {
                dp::table_row const row = block[k];
                if (kind == "number") found += std::to_string(row.number<std::int64_t>(column)) + ',';
                if (kind == "text") found += std::string(row.text(column)) + ',';
                if (kind == "numbers")
                    for (auto const number : row.list<std::int64_t>(column)) found += std::to_string(number) + ',';
                if (kind == "texts")
                    for (auto const text : row.texts(column)) found += std::string(text) + ',';
            } catch (dp::data_error const& bad) {
                found += std::string(bad.what()).find("has a null") != std::string::npos ? "bad" : bad.what();
            }
        CHECK(found == wanted);
    }
    CHECK(columns > 30);
}
