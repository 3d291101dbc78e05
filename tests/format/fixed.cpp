#include "helpers.hpp"

#include <dataparallel/format/idx.hpp>
#include <dataparallel/order/shard.hpp>
#include <dataparallel/records/same_files.hpp>

TEST_CASE("fixed records are numbered through their files") {
    auto const from = storage_of({{"a", "#aabb"}, {"b", "#"}, {"c", "#cc"}, {"d", "#ddeeff"}});
    dp::fixed_records const records(from, dp::list_files(from), {.record_bytes = 2, .header_bytes = 1});
    CHECK(from.stats().reads == 0);
    check_every_run(records, from, {"aa", "bb", "cc", "dd", "ee", "ff"});
    CHECK(records.origin(2) == dp::record_origin{"c", 0});
    CHECK(records.origin(5) == dp::record_origin{"d", 2});
    CHECK(records.records_of(3) == dp::record_run{3, 3});
    CHECK(records.unit(4) == dp::record_run{4, 1});
    CHECK(records.bytes({1, 4}) == 8);
}

TEST_CASE("a cut record and a wrong size are refused when the source is made") {
    auto const from = storage_of({{"a", "aabbc"}});
    auto const open = [&](dp::fixed_records_options const& options) {
        dp::fixed_records(from, from.list(""), options);
    };
    CHECK_THROWS_WITH(open({.record_bytes = 2}), says("record 2 of 'a' is cut at 1 of its 2 bytes"));
    CHECK_THROWS_WITH(open({.record_bytes = 1, .header_bytes = 6}), says("header of 6"));
    CHECK_THROWS_WITH(open({}), says("record_bytes is 0"));
    CHECK_THROWS_WITH(open({.record_bytes = 1ULL << 31}), says("1073741824") && says("max_record_bytes"));
}

TEST_CASE("a file that changed, shrank or went is named, and its neighbours are delivered") {
    auto from = storage_of({{"a", "aa"}, {"b", "bbbb"}, {"c", "cc"}});
    dp::fixed_records const records(from, dp::list_files(from), {.record_bytes = 2});
    auto const content = GENERATE(as<std::string>(), "BBBB", "bb", "bbbbbb", "gone");
    content == "gone" ? from.remove("b") : from.write("b", content);
    auto const block = records.read({0, 4});
    CHECK((text_of(block[0]) == "aa" && text_of(block[3]) == "cc"));
    CHECK_THROWS_AS(block[1], dp::data_error);
    CHECK_THROWS_WITH(block[2], says("record 1 of 'b'") && says("since it was listed"));
}

TEST_CASE("a change during a read is seen, unless that check is off; a failing storage is no bad record") {
    memory_storage from({.on_read = [&](auto...) { from.write("a", "AA"); }});
    from.write("a", "aa");
    CHECK_THROWS_WITH(dp::fixed_records(from, from.list(""), {.record_bytes = 2}).read({0, 1})[0], says("changed"));
    CHECK(read_all(dp::fixed_records(from, from.list(""), {.record_bytes = 2, .detect_changes = false})) ==
          texts{"AA"});

    auto down = storage_of({{"a", "aa"}});
    down.fail_reads("a", 1);
    dp::fixed_records const records(down, down.list(""), {.record_bytes = 2});
    CHECK_THROWS_AS(records.read({0, 1}), dp::storage_error);
    CHECK(read_all(records) == texts{"aa"});
}

TEST_CASE("a block outlives its source, and the identity follows names and sizes only") {
    auto const open = [](std::string const& name, std::string const& content) {
        auto const from = storage_of({{"earlier", ""}, {name, content}});
        return dp::fixed_records(from, {from.stat(name)}, {.record_bytes = 1});
    };
    auto const block = open("a", "xy").read({0, 2});
    CHECK(text_of(block[1]) == "y");
    CHECK(open("a", "xy").identity() == open("a", "zz").identity());
    CHECK(open("a", "xy").identity() != open("b", "xy").identity());
    CHECK(open("a", "xy").identity() != open("a", "xyz").identity());
}

TEST_CASE("IDX files give their type, shape and items") {
    auto const images = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x03"s + "abcdef";
    auto const labels = "\0\0\x0B\x01\0\0\0\x02"s + "xxyy";
    auto const from = storage_of({{"i/1", images}, {"i/2", images}, {"labels", labels}});
    dp::idx_records const pictures(from, from.list("i"));
    check_every_run(pictures, from, {"abc", "def", "abc", "def"});
    CHECK(pictures.shape() == std::vector<std::uint32_t>{1, 3});
    dp::idx_records const classes(from, {from.stat("labels")});
    CHECK((classes.type() == dp::idx_type::int16 && classes.shape().empty()));
    CHECK(read_all(classes) == texts{"xx", "yy"});
    CHECK_THROWS_WITH(dp::idx_records(from, from.list("")), says("'labels' and 'i/1' differ"));

    auto const open = [](std::string const& content) {
        auto const one = storage_of({{"f", content}});
        dp::idx_records(one, one.list(""));
    };
    for (std::size_t size = 0; size < images.size(); ++size)
        CHECK_THROWS_AS(open(images.substr(0, size)), dp::data_error);
    CHECK_THROWS_WITH(open("\x1f\x8b\x08\x08"), says("gunzip"));
    CHECK_THROWS_WITH(open("\0\0\x08\x04"s + std::string(16, '\xff')), says("impossible dimension"));
}

TEST_CASE("ranks that list other files all fail, naming the rank and the file") {
    auto const verdict = [](std::vector<dp::file_info> const& odd) {
        auto const outcomes = dp::testing::try_ranks({.ranks = 3}, [&](auto& comm) {
            dp::check_same_files(comm,
                                 comm.rank() == 2 ? odd : std::vector<dp::file_info>{{"a", 1}, {"b", 1}, {"c", 1}});
        });
        for (auto const& outcome : outcomes) CHECK(outcome.message == outcomes[0].message);
        return outcomes[0].message;
    };
    CHECK(verdict({{"a", 1, 7}, {"b", 1, 8}, {"c", 1, 9}}).empty());
    CHECK_THAT(verdict({{"a", 1}, {"b", 1}}), says("rank 2") && says("lacks 'c'"));
    CHECK_THAT(verdict({{"a", 1}, {"ab", 1}, {"b", 1}, {"c", 1}}), says("has 'ab', which rank 0 lacks"));
    CHECK_THAT(verdict({{"a", 1}, {"b", 2}, {"c", 1}}), says("has 2 bytes in 'b'"));
    CHECK_THAT(verdict({{"c", 1}, {"b", 1}, {"a", 1}}), says("another place"));
}

TEST_CASE("ranks share records, not files") {
    auto const shares = [](memory_storage const& from, int ranks) {
        dp::fixed_records const records(from, from.list(""), {.record_bytes = 1});
        texts all(static_cast<std::size_t>(ranks));
        for (int rank = 0; auto& mine : all)
            for (auto const record : dp::indices(records.size()) | dp::shard({.rank = rank++, .ranks = ranks}))
                mine += text_of(records.read({record, 1})[0]);
        return all;
    };
    CHECK(shares(storage_of({{"f", "abcdefgh"}}), 4) == texts{"ae", "bf", "cg", "dh"});
    CHECK(shares(storage_of({{"f", "a"}, {"g", "b"}, {"h", "cdefghijkl"}}), 2) == texts{"acegik", "bdfhjl"});
}
