#include "helpers.hpp"

#include <dataparallel/format/megatron.hpp>
#include <dataparallel/format/megatron_writer.hpp>

namespace {

template <class T>
std::string little_endian(std::vector<T> const& values) {
    return text_of(std::as_bytes(std::span(values)));
}

std::string megatron_index(char code, std::vector<std::int32_t> const& lengths,
                           std::vector<std::int64_t> const& offsets, std::vector<std::int64_t> const& bounds) {
    return "MMIDIDX\0\0\1\0\0\0\0\0\0\0"s + code + little_endian<std::uint64_t>({lengths.size(), bounds.size()}) +
           little_endian(lengths) + little_endian(offsets) + little_endian(bounds);
}

// What Megatron-LM's IndexedDatasetBuilder wrote for these documents.
std::string const narrow_index = megatron_index(8, {3, 2, 1, 5}, {0, 6, 10, 12}, {0, 1, 3, 4});
std::string const narrow_data = little_endian<std::uint16_t>({1, 2, 3, 4, 5, 6, 65535, 0, 7, 8, 9});
std::string const wide_index = megatron_index(4, {2, 4}, {0, 8}, {0, 1, 2});
std::string const wide_data = little_endian<std::int32_t>({100000, 2, 3, 4, 5, 128255});

memory_storage both_shards() {
    return storage_of({{"a.idx", wide_index}, {"a.bin", wide_data}, {"b.idx", narrow_index}, {"b.bin", narrow_data}});
}

} // namespace

TEST_CASE("Megatron files are written byte for byte as Megatron-LM writes them") {
    scratch_folder const folder;
    dp::megatron_writer<std::uint16_t> narrow(folder / "megatron_uint16");
    narrow.add_document({1, 2, 3});
    narrow.add_sequence(std::vector{4, 5});
    CHECK_THROWS_WITH(narrow.add_sequence({1, 65536}), says("65536") && says("sequence 2"));
    narrow.add_document(std::views::iota(6, 7));
    narrow.add_sequence({65535, 0, 7, 8, 9});
    narrow.finish();
    CHECK_THROWS_WITH(narrow.end_document(), says("finished"));
    dp::megatron_writer wide(folder / "megatron_int32");
    wide.add_document({100000, 2});
    wide.add_document({3, 4, 5, 128255});
    wide.finish();

    std::filesystem::path const shared = DATAPARALLEL_SHARED_DIR;
    if (shared.empty()) WARN("Skipped the comparison with Megatron-LM's own files: no shared folder");
    for (auto const& [name, expected] : {std::pair{"megatron_uint16.idx", narrow_index},
                                         {"megatron_uint16.bin", narrow_data},
                                         {"megatron_int32.idx", wide_index},
                                         {"megatron_int32.bin", wide_data}}) {
        CHECK(read_file(folder / name) == expected);
        if (!shared.empty()) CHECK(read_file(shared / "reference" / name) == expected);
    }
}

TEST_CASE("a Megatron writer that is not finished leaves the old files and nothing else") {
    scratch_folder const folder;
    write_file(folder / "a.idx", wide_index);
    dp::megatron_writer(folder / "a").add_document({1});
    CHECK(dp::local_storage({.root = folder.path()}).list("").size() == 1);
    CHECK(read_file(folder / "a.idx") == wide_index);
    CHECK_THROWS_WITH(dp::megatron_writer(folder / "absent/a"), says("absent/a.bin") && says("No such file"));
}

TEST_CASE("Megatron shards of different types are read as one source") {
    auto const from = both_shards();
    dp::megatron_records const records(from, dp::list_files(from));
    check_every_run(records, from, {"100000 2", "3 4 5 128255", "1 2 3", "4 5", "6", "65535 0 7 8 9"});
    CHECK(std::ranges::equal(records.lengths(), std::array{2U, 4U, 3U, 2U, 1U, 5U}));
    CHECK(records.origin(3) == dp::record_origin{"b.bin", 1});
    CHECK(records.bytes({1, 2}) == 28);
    CHECK(records.documents() == 5);
    CHECK((records.document(1) == dp::record_run{1, 1} && records.document(3) == dp::record_run{3, 2}));
    CHECK_THROWS_WITH(records.document(5), says("no document 5"));

    std::array<std::int32_t, 2> piece{};
    records.read_tokens(5, 2, piece);
    CHECK(piece == std::array{7, 8});
    CHECK_THROWS_WITH(records.read_tokens(5, 4, piece), says("record 3 of 'b.bin'") && says("5 tokens"));
}

TEST_CASE("a token that does not fit, or a sequence over the limit, is one bad record") {
    auto const from = both_shards();
    auto const narrowed = dp::megatron_records<std::int16_t>(from, "b").read({0, 4});
    CHECK(text_of(narrowed[2]) == "6");
    CHECK_THROWS_WITH(narrowed[3], says("record 3 of 'b.bin'") && says("65535"));

    auto const limited = dp::megatron_records(from, from.list(""), {.max_record_bytes = 12}).read({0, 6});
    CHECK_THROWS_WITH(limited[1], says("16 bytes") && says("max_record_bytes"));
    CHECK((text_of(limited[0]) == "100000 2" && text_of(limited[3]) == "4 5"));
}

TEST_CASE("Megatron sequences of many lengths come back as they were written") {
    scratch_folder const folder;
    dp::megatron_writer<std::uint16_t> writer(folder / "a");
    texts expected;
    for (int sequence = 0; sequence < 96; ++sequence) {
        std::vector<std::int64_t> tokens(static_cast<std::size_t>(sequence * 7 % 41));
        std::iota(tokens.begin(), tokens.end(), sequence * 600);
        writer.add_document(tokens);
        expected.push_back(text_of(std::span<std::int64_t const>(tokens)));
    }
    writer.finish();
    dp::megatron_records<std::int64_t> const records(dp::local_storage({.root = folder.path()}), "a");
    CHECK(read_all(records) == expected);
    for (dp::index sequence = 0; sequence < 96; ++sequence)
        CHECK(read_run(records, {sequence, 1})[0] == expected[sequence]);
}

TEST_CASE("Megatron offsets pass 2^31 and 2^32") {
    scratch_folder const folder;
    write_file(folder / "a.idx",
               megatron_index(8, {1 << 30, 1 << 30, 1 << 30}, {0, 1LL << 31, 1LL << 32}, {0, 1, 2, 3}));
    std::ofstream(folder / "a.bin").seekp((std::streamoff{3} << 31) - 2) << "\x07\x01";
    dp::megatron_records const records(dp::local_storage({.root = folder.path()}), "a");
    CHECK(
        (records.byte_offset(0) == 0 && records.byte_offset(1) == 1ULL << 31 && records.byte_offset(2) == 1ULL << 32));
    std::array<std::int32_t, 2> last{};
    records.read_tokens(2, (1 << 30) - 2, last);
    CHECK(last == std::array{0, 263});
    CHECK_THROWS_WITH(records.read({0, 3})[2], says("over the limit"));
}

TEST_CASE("a damaged Megatron index is refused, saying how") {
    auto const open = [](std::string const& index, std::string const& data = wide_data) {
        return dp::megatron_records(storage_of({{"a.idx", index}, {"a.bin", data}}), "a").size();
    };
    auto const with = [](std::size_t at, char value) { return std::string(wide_index).replace(at, 1, 1, value); };
    for (std::size_t size = 0; size < wide_index.size(); ++size)
        CHECK_THROWS_AS(open(wide_index.substr(0, size)), dp::data_error);
    CHECK(open(wide_index + "\0\1"s) == 2); // Multimodal.
    CHECK(open(megatron_index(4, {}, {}, {0}), "") == 0);
    CHECK_THROWS_WITH(open(with(0, 'X')), says("MMIDIDX"));
    CHECK_THROWS_WITH(open(with(9, 2)), says("version 2"));
    CHECK_THROWS_WITH(open(with(17, 7)), says("type 7"));
    CHECK_THROWS_WITH(open(with(25, 0x40)), says("does not fit its 4611686018427387906 sequences"));
    CHECK_THROWS_WITH(open(megatron_index(4, {8, -2}, {0, 32}, {0, 1, 2})), says("length -2"));
    CHECK_THROWS_WITH(open(megatron_index(4, {2, 4}, {0, -8}, {0, 1, 2})), says("sequence 1 at byte -8"));
    CHECK_THROWS_WITH(open(megatron_index(4, {2, 4}, {0, 8}, {0, 3, 2})), says("document 1 at sequence 3"));
    CHECK_THROWS_WITH(open(megatron_index(4, {2, 4}, {0, 8}, {0, 1})), says("last document ends at 1"));
    CHECK_THROWS_WITH(open(wide_index, wide_data.substr(1)), says("'a.bin' has 23"));

    auto from = both_shards();
    from.remove("b.idx");
    CHECK_THROWS_WITH(dp::megatron_records(from, from.list("")), says("'b.bin'") && says("restore its index"));
    for (auto const& [name, content, reader] : {std::array{"a.parquet"s, "PAR1\x15\x04"s, "table_records"s},
                                                {"a.bin"s, "\x93NUMPY\1"s, "token_records or npy_records"s},
                                                {"a.jsonl"s, "{}\n"s, "line_records"s},
                                                {"a.index"s, wide_index, "give it the suffix .idx"s}}) {
        auto const other = storage_of({{name, content}});
        CHECK_THROWS_WITH(dp::megatron_records(other, other.list("")), says(name) && says(reader));
    }
}

TEST_CASE("a second Megatron writer of one prefix is refused, and a dead one's files are taken over") {
    scratch_folder const folder;
    write_file(folder / ".a.bin.partial", std::string(100, 'x'));
    dp::megatron_writer first(folder / "a");
    first.add_document({100000, 2});
    CHECK_THROWS_WITH(dp::megatron_writer(folder / "a"), says("another writer") && says("a.bin"));
    first.add_document({3, 4, 5, 128255});
    first.finish();
    CHECK(read_file(folder / "a.bin") == wide_data);
    CHECK_NOTHROW(dp::megatron_writer(folder / "a"));
    CHECK(read_file(folder / "a.idx") == wide_index);
}

TEST_CASE("Megatron sequences that pass the writer's buffer keep their order") {
    scratch_folder const folder;
    dp::megatron_writer writer(folder / "a");
    std::vector<std::int32_t> all;
    for (int const length : {3, 16'381, 1, 40'000, 9'000, 9'000, 2}) {
        auto const tokens = std::views::iota(static_cast<int>(all.size())) | std::views::take(length);
        writer.add_document(tokens);
        std::ranges::copy(tokens, std::back_inserter(all));
    }
    writer.finish();
    CHECK((read_file(folder / "a.bin") == little_endian(all)));
}

TEST_CASE("an index without documents, as fairseq and older merges write it, is read as sequences") {
    auto const merged = megatron_index(4, {2, 4}, {0, 8}, {0});
    auto const no_bounds = megatron_index(4, {2, 4}, {0, 8}, {});
    auto const fairseq = std::string(no_bounds).erase(26, 8);
    auto const from = storage_of({{"a.idx", narrow_index},
                                  {"a.bin", narrow_data},
                                  {"b.idx", GENERATE_COPY(as<std::string>(), merged, no_bounds, fairseq,
                                                          std::string(fairseq).replace(17, 1, "\x09"))},
                                  {"b.bin", wide_data}});
    dp::megatron_records const records(from, from.list(""));
    check_every_run(records, from, {"1 2 3", "4 5", "6", "65535 0 7 8 9", "100000 2", "3 4 5 128255"});
    CHECK(records.documents() == 5);
    CHECK((records.document(3) == dp::record_run{4, 1} && records.document(4) == dp::record_run{5, 1}));

    auto const open = [](std::string const& index, std::string const& data = wide_data) {
        return read_all(dp::megatron_records(storage_of({{"a.idx", index}, {"a.bin", data}}), "a"));
    };
    for (auto const& whole : {merged, fairseq})
        for (std::size_t size = 0; size < whole.size(); ++size)
            CHECK_THROWS_AS(open(whole.substr(0, size)), dp::data_error);
    CHECK_THROWS_WITH(open(fairseq, wide_data + "1234"), says("'a.bin' has 28"));
    CHECK(open(megatron_index(10, {1}, {0}, {}).erase(26, 8), little_endian<std::uint64_t>({7})) == texts{"7"});
    CHECK_THROWS_WITH(open("TNTIDX\0\0"s + std::string(64, '\0')), says("'lazy' or 'cached'"));
}
