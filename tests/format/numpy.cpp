// Files that NumPy writes while the test runs.

#include "token_files.hpp"

#include <dataparallel/format/lengths.hpp>
#include <dataparallel/format/npy.hpp>
#include <dataparallel/format/tokens.hpp>

#include <bit>
#include <cmath>
#include <cstdlib>

TEST_CASE("what NumPy writes is read, or refused by name") {
    if (std::getenv("DATAPARALLEL_PYTHON") == nullptr) {
        WARN("Skipped: DATAPARALLEL_PYTHON names no Python with NumPy");
        return;
    }
    scratch_folder const folder;
    auto const command =
        "\"$DATAPARALLEL_PYTHON\" '" DATAPARALLEL_TESTS_DIR "/format/write_npy.py' '" + folder.path().string() + "'";
    REQUIRE(std::system(command.c_str()) == 0);
    dp::local_storage const disk({.root = folder.path()});
    auto const arrays = [&](std::string const& name, dp::npy_records_options const& options = {}) {
        return dp::npy_records(disk, {disk.stat(name + ".npy")}, options);
    };
    auto const tokens = [&](std::string const& name, dp::token_records_options const& options = {}) {
        return dp::token_records<>(disk, {disk.stat(name + ".npy")}, options);
    };

    for (int code = 0; code <= static_cast<int>(dp::element_type::float64); ++code)
        for (char const* version : {"-1", "-2", "-3"}) {
            auto const type = static_cast<dp::element_type>(code);
            auto const name = std::string(dp::element_name(type)) + version;
            INFO(name);
            auto const rows = arrays(name).read({0, 2});
            CHECK(rows[1].type() == type);
            CHECK(rows[1].to_vector<double>() == std::vector<double>{1, 0, code == 0 ? 1.0 : 100.0});
            if (dp::element_name(type).find("int") != std::string_view::npos)
                CHECK(read_all(tokens(name, {.end_of_document = 0})) == texts{"0", "1 1 1 0", "100"});
        }

    auto const converted = arrays("halves", {.whole_files = true}).read({0, 1})[0].to_vector<float>();
    auto const expected = arrays("halves_as_floats", {.whole_files = true}).read({0, 1})[0].to_vector<float>();
    CHECK(converted.size() == 65536);
    CHECK(std::ranges::equal(converted, expected, [](float left, float right) {
        return std::isnan(right) ? std::isnan(left) : std::bit_cast<int>(left) == std::bit_cast<int>(right);
    }));

    CHECK(arrays("no_rows").size() == 0);
    CHECK(tokens("no_rows").size() == 0);
    CHECK(dp::read_lengths(folder / "lengths.npy") == std::vector{3U, 0U, 70000U});

    constexpr std::uint64_t huge = (std::uint64_t{1} << 31) + 5;
    CHECK(arrays("huge").size() == huge);
    CHECK(arrays("huge").read({huge - 1, 1})[0].values<std::uint8_t>()[0] == 42);
    CHECK(tokens("huge").read_pieces(std::array{dp::piece{0, huge - 2, 2}}) == std::vector{0, 42});

    CHECK(read_all(tokens("bare", {.token_bytes = 4, .end_of_document = 100257})) == texts{"5 100257", "6 7"});
    CHECK_THROWS_WITH(tokens("bare"), says("set token_bytes"));
    CHECK_THROWS_WITH(arrays("bare"), says("token_records"));

    for (auto const& [name, cause] : {std::pair("column_order", "column order"),
                                      {"big_endian", "big-endian"},
                                      {"objects", "Python objects"},
                                      {"structured", "structured array"},
                                      {"text", "'<U1' is not read"},
                                      {"complex", "'<c8' is not read"}}) {
        CHECK_THROWS_WITH(arrays(name), says(cause));
        CHECK_THROWS_WITH(tokens(name, {.token_bytes = 2}), says(cause));
    }
}
