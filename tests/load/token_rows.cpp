#include <dataparallel/dataparallel.hpp>
#include <dataparallel/format/megatron.hpp>
#include <dataparallel/format/megatron_writer.hpp>
#include <dataparallel/load/loader.hpp>

#include <support/catch.hpp>
#include <support/files.hpp>

#include <numeric>

TEST_CASE("blended token rows of Megatron files go through the loader") {
    scratch_folder const folder;
    std::vector<dp::megatron_records<>> tokens;
    std::vector<dp::token_rows> rows;
    for (int const first : {0, 1000}) { // Each source counts up from here, through documents of 7 tokens.
        std::string const name = std::to_string(first);
        dp::megatron_writer<std::int32_t> writer(folder / name);
        for (int start = first; start < first + 70; start += 7) {
            std::vector<std::int32_t> document(7);
            std::iota(document.begin(), document.end(), start);
            writer.add_document(document);
        }
        writer.finish();
        tokens.emplace_back(dp::local_storage({.root = folder.path()}), name);
        rows.push_back(dp::indices(10) |
                       dp::concatenate(tokens.back().lengths(), {.length = 10, .tail = dp::tail::drop}));
    }
    dp::blend_view const mixed = dp::blend({{rows[0]}, {rows[1]}}, {.size = 12});
    dp::computed_records const records(mixed.items(), [&](dp::index sample) {
        auto const [source, row] = mixed.origin(sample);
        return tokens[source].read_pieces(rows[source].pieces(row));
    });
    dp::loader loader([&](std::uint64_t) { return mixed | dp::batch({.size = 3}); }, records,
                      [](std::vector<std::int32_t> const& row) { return row; }, dp::collect, {});
    std::vector<int> starts;
    for (auto& batch : loader) {
        for (auto const& row : batch.data) {
            CHECK(std::ranges::equal(row, std::views::iota(row[0], row[0] + 11)));
            starts.push_back(row[0]);
        }
    }
    std::ranges::sort(starts);
    CHECK(starts == std::vector{0, 10, 20, 30, 40, 50, 1000, 1010, 1020, 1030, 1040, 1050});
}

TEST_CASE("a computed record that is bad leaves its neighbours usable") {
    dp::computed_records const squares(4, [](dp::index k) { return k != 2 ? k * k : throw dp::data_error("no two"); },
                                       {.name = "squares"});
    auto const block = squares.read({1, 3});
    CHECK(block[2] == 9);
    CHECK_THROWS_WITH(block[1], "no two");
    CHECK(dp::to_string(squares.origin(2)) == "record 2 of 'squares'");
    CHECK_THROWS_AS(squares.read({3, 2}), dp::config_error);
}
