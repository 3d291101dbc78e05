#include "token_files.hpp"

#include <dataparallel/format/lengths.hpp>
#include <dataparallel/format/npy.hpp>

#include <cmath>
#include <numeric>

namespace {

dp::npy_records open_npy(std::string const& content, dp::npy_records_options const& options = {}) {
    auto const from = storage_of({{"a", content}});
    return {from, from.list(""), options};
}

std::vector<std::uint32_t> npy_lengths(std::string const& content, dp::read_lengths_options const& options = {}) {
    std::istringstream in(content);
    return dp::read_lengths(in, "'a'", options);
}

} // namespace

TEST_CASE("an array_view gives its values as they are, or converted") {
    std::vector<std::int16_t> const values{1, -2, 300, 4, 5, 6};
    std::array<std::uint64_t, 2> const shape{2, 3};
    dp::array_view const array(dp::element_type_of<std::int16_t>, shape, std::as_bytes(std::span(values)));
    CHECK(array.size() == 6);
    CHECK(array.values<std::int16_t>().data() == values.data());
    CHECK(array.to_vector<float>()[1] == -2.0F);
    CHECK_THROWS_WITH(array.values<float>(), says("holds int16, not float32"));
    CHECK_THROWS_WITH(array.to_vector<std::int8_t>(), says("300 does not fit int8"));
    CHECK_THROWS_WITH(dp::array_view(dp::element_type::float32, shape, array.bytes()), says("takes 24 bytes, not 12"));
    dp::array_view const odd(dp::element_type::float16, {}, array.bytes().subspan(1, 2));
    CHECK_THROWS_WITH(odd.values<dp::float16>(), says("not aligned"));
    CHECK_THROWS_WITH(odd.to_vector<int>(), says("float or double"));
}

TEST_CASE("the rows of .npy files are records, or their whole arrays") {
    auto const from = storage_of({{"a", npy_file("<i2", "(3, 2)", stored_bytes_of<std::int16_t>({1, 2, 3, 4, 5, -6}))},
                                  {"b", npy_file("<f4", "(0, 7)")},
                                  {"c", npy_file("<f8", "(2,)", stored_bytes_of<double>({7, 8}))},
                                  {"d", npy_file("|b1", "(1, 0)")}});
    dp::npy_records const rows(from, from.list(""));
    check_every_run(
        rows, from,
        {"int16 (2,) 1 2", "int16 (2,) 3 4", "int16 (2,) 5 -6", "float64 () 7", "float64 () 8", "bool (0,)"});
    CHECK(std::ranges::equal(rows.lengths(), std::vector<std::uint64_t>{2, 2, 2, 1, 1, 0}));
    CHECK(rows.bytes({2, 2}) == 12 + 2 * sizeof(dp::array_view));
    CHECK(rows.origin(4) == dp::record_origin{"c", 1});

    scratch_folder const cache;
    auto const open = [&](dp::any_communicator const& comm, bool whole_files = true) {
        return dp::npy_records(comm, from, from.list(""), {.directory = cache.path()}, {.whole_files = whole_files});
    };
    auto const arrays = dp::testing::run_ranks(2, open).back();
    CHECK(read_all(arrays) == texts{"int16 (3, 2) 1 2 3 4 5 -6", "float32 (0, 7)", "float64 (2,) 7 8", "bool (1, 0)"});
    CHECK(std::ranges::equal(arrays.lengths(), std::vector<std::uint64_t>{3, 0, 2, 1}));
    CHECK(read_all(open(dp::single_communicator(), false)) == read_all(rows));
}

TEST_CASE("a .npy header is read as other writers spell it") {
    for (char const* header : {R"({"shape":(2,1),"fortran_order":True,"descr":"u1"})",
                               "{'descr': '>u1', 'fortran_order': False, 'shape': (2L, 1L), }\n"})
        CHECK(read_all(open_npy(npy_with_header(header, "\5\6"))) == texts{"uint8 (1,) 5", "uint8 (1,) 6"});
    auto const long_header = "{'descr': '|u1', 'fortran_order': False," + std::string(9000, ' ') + "'shape': (1,)}";
    CHECK(read_all(open_npy(npy_with_header(long_header, "\5"))) == texts{"uint8 () 5"});
    CHECK(npy_lengths(npy_with_header(long_header, "\5")) == std::vector{5U});
}

TEST_CASE("a .npy that is wrong is refused with the cause") {
    auto const good = npy_file("<i4", "(2,)", "abcdefgh");
    for (std::size_t size = 0; size < good.size(); ++size) {
        CHECK_THROWS_AS(open_npy(good.substr(0, size)), dp::data_error);
        CHECK_THROWS_AS(npy_lengths(good.substr(0, size)), dp::data_error);
    }
    for (auto const& [content, cause] : std::initializer_list<std::pair<std::string, char const*>>{
             {good.substr(0, good.size() - 1), "8 bytes, but 7 follow; it was cut short"},
             {good + good, "save one array in a file"},
             {std::string(good).replace(6, 1, "\4"), "version is 4.0"},
             {"\x93NUMPY\2\0\xff\xff\xff\x7f"s, "over the limit of 65536"},
             {npy_file("<i4", "(4611686018427387904, 4)"), "overflows"},
             {npy_file("<i4", "(-1,)"), "damaged"},
             {npy_file("<i4", "(1,1,1,1,1,1,1,1,1)", "abcd"), "limit of 8 dimensions"},
             {npy_with_header("{'descr': '<i4', 'shape': (0,)}"), "damaged"},
             {"PK\3\4\0\0"s, "npz_records"}}) {
        CHECK_THROWS_WITH(open_npy(content), says("npy_records: 'a'") && says(cause));
        CHECK_THROWS_WITH(npy_lengths(content), says("read_lengths: 'a'") && says(cause));
    }
    CHECK_THROWS_WITH(open_npy(npy_file("<i4", "()", "abcd")), says("set whole_files"));
    CHECK_THROWS_WITH(open_npy(good, {.max_record_bytes = 3}), says("raise max_record_bytes"));
}

TEST_CASE("lengths come from a .npy") {
    std::vector<std::uint32_t> many(50'000);
    std::iota(many.begin(), many.end(), 0xffff0000U);
    CHECK((npy_lengths(npy_file("<u4", "(50000,)", stored_bytes_of(many))) == many));
    auto const reals = [](std::vector<double> const& two) { return npy_file("<f8", "(2, 1)", stored_bytes_of(two)); };
    CHECK(npy_lengths(reals({3, 0})) == std::vector{3U, 0U});
    for (double const wrong : {-1.0, 0.5, 0x1p32, std::nan("")})
        CHECK_THROWS_WITH(npy_lengths(reals({3, wrong})), says("entry 1 is") && says("whole number"));
    CHECK_THROWS_WITH(npy_lengths(reals({3, 4}), {.max_samples = 1}), says("max_samples"));
    CHECK_THROWS_WITH(npy_lengths(reals({3, 4}), {.column = "n"}), says("no names"));
    CHECK_THROWS_WITH(npy_lengths(npy_file("|u1", "(2, 2)", "abcd")), says("one number for each sample"));
    CHECK_THROWS_WITH(npy_lengths(npy_file("|u1", "(0,)")), says("holds no lengths"));
}

TEST_CASE("Lhotse's features are read") {
    if (std::string_view(DATAPARALLEL_SHARED_DIR).empty())
        return [] { WARN("skipped: DATAPARALLEL_SHARED_DIR is not set"); }();
    auto const rows = open_npy(read_file(DATAPARALLEL_SHARED_DIR "/samples/lhotse_features.npy"));
    REQUIRE(rows.size() == 50);
    auto const block = rows.read({0, 50});
    double sum = 0;
    for (std::size_t k = 0; k < 50; ++k)
        for (float const value : block[k].values<float>()) sum += value;
    CHECK(block[49].size() == 23);
    CHECK(sum == Approx(-30.832018));
}
