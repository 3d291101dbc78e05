#include <dataparallel/collate.hpp>
#include <dataparallel/comm/object_bytes.hpp>
#include <dataparallel/plan.hpp>

#include <support/catch.hpp>

#include <array>
#include <cmath>
#include <limits>
#include <numeric>

namespace {

using array_extents = std::vector<std::uint64_t>;
using array_numbers = std::vector<double>;

array_extents extents_of(dp::array_batch const& batch, std::string_view name) {
    auto const shape = batch[name].shape(); // It outlives the view.
    return {shape.begin(), shape.end()};
}

struct small_picture {
    std::vector<std::uint8_t> pixels;
    int height = 0;
    int width = 0;
    std::int64_t label = 0;
};

dp::array_view pixels_of(small_picture const& picture) {
    return dp::shaped(picture.pixels, {picture.height, picture.width});
}

} // namespace

TEST_CASE("arrays of one shape are stacked, each in its own type") {
    std::vector<small_picture> const pictures{{{1, 2, 3, 4, 5, 6}, 2, 3, 7}, {{7, 8, 9, 10, 11, 12}, 2, 3, 9}};
    dp::array_batch const batch =
        dp::collate_arrays(dp::stacked("image", pixels_of), dp::stacked("label", &small_picture::label),
                           dp::stacked("flags", [](small_picture const&, dp::index sample) {
                               return std::vector<bool>{sample == 0, true};
                           }))(pictures);
    CHECK(batch.size() == 2);
    CHECK(extents_of(batch, "image") == array_extents{2, 2, 3});
    CHECK(std::ranges::equal(batch.values<std::uint8_t>("image"), std::views::iota(1, 13)));
    CHECK(extents_of(batch, "label") == array_extents{2});
    CHECK(std::ranges::equal(batch.values<std::int64_t>("label"), std::array{7, 9}));
    CHECK(std::ranges::equal(batch.values<bool>("flags"), std::array{true, true, false, true}));
    CHECK(dp::named_values(batch).at(1).name == "label");
    CHECK(dp::from_bytes<dp::array_batch>(dp::to_bytes(batch)) == batch);
    CHECK_THROWS_WITH(batch["images"], says("'image', 'label', 'flags'"));
}

TEST_CASE("arrays are padded along any axes, and their lengths are kept") {
    std::vector<small_picture> const pictures{{{1, 2}, 2, 1}, {{3, 4, 5}, 1, 3}};
    auto const both =
        dp::collate_arrays(dp::padded("image", pixels_of, {.value = 9, .axes = 2, .multiple_of = 2}))(pictures);
    CHECK(extents_of(both, "image") == array_extents{2, 2, 4});
    CHECK(both["image"].to_vector<double>() == array_numbers{1, 9, 9, 9, 2, 9, 9, 9, 3, 4, 5, 9, 9, 9, 9, 9});
    CHECK(extents_of(both, "image_lengths") == array_extents{2, 2});
    CHECK(both["image_lengths"].to_vector<double>() == array_numbers{2, 1, 1, 3});

    std::vector<std::vector<std::vector<float>>> const bands{{{1, 2}, {3, 4}}, {{5}, {6}}};
    auto const in_time = dp::collate_arrays(dp::padded("mel", {}, {.value = -0.5, .axis = 1, .length = 3}))(bands);
    CHECK(in_time["mel"].to_vector<double>() == array_numbers{1, 2, -0.5, 3, 4, -0.5, 5, -0.5, -0.5, 6, -0.5, -0.5});
    CHECK(in_time["mel_lengths"].to_vector<double>() == array_numbers{2, 1});

    std::vector<std::vector<std::array<float, 2>>> const boxes{{}, {{1, 2}}};
    auto const some_empty = dp::collate_arrays(dp::padded("boxes"))(boxes);
    CHECK(extents_of(some_empty, "boxes") == array_extents{2, 1, 2});
    CHECK(some_empty["boxes"].to_vector<double>() == array_numbers{0, 0, 1, 2});
}

TEST_CASE("padding is a value of the arrays' type, also where their bytes are not aligned") {
    std::array<std::byte, 17> const bytes{};
    auto const padding = [&](dp::element_type type, double value) {
        std::uint64_t const one = 1;
        std::array const arrays{dp::array_view(type, {&one, 1}, std::span(bytes).subspan(1, dp::element_bytes(type)))};
        dp::array_batch batch;
        batch.pad("x", arrays, {.value = value, .length = 2});
        return batch["x"].to_vector<double>().at(1);
    };
    for (int type = 0; type <= static_cast<int>(dp::element_type::float64); ++type)
        CHECK(padding(static_cast<dp::element_type>(type), 1) == 1);
    CHECK(padding(dp::element_type::float16, -11.5) == -11.5);
    CHECK(std::isinf(padding(dp::element_type::float16, -std::numeric_limits<double>::infinity())));
    CHECK(padding(dp::element_type::int8, -128) == -128);
    CHECK_THROWS_WITH(padding(dp::element_type::uint8, -100), says("no uint8"));
    CHECK_THROWS_AS(padding(dp::element_type::int64, 0x1p63), dp::config_error);
    CHECK_THROWS_AS(padding(dp::element_type::int32, 0.5), dp::config_error);
}

TEST_CASE("a planned array is cut where the plan splits its sample") {
    std::vector<std::vector<float>> const clips{{1, 2, 3, 4, 5, 6, 7}};
    auto const plan = dp::indices(1) |
                      dp::bucket(std::vector{7}, {.max_tokens = 4, .multiple_of = 2, .oversize = dp::oversize::split});
    std::vector<array_numbers> parts;
    for (auto const step : plan)
        parts.push_back(
            dp::collate_arrays(dp::padded("clip", {}, {.planned = true}))(step[0], clips)["clip"].to_vector<double>());
    std::ranges::sort(parts);
    CHECK(parts == std::vector<array_numbers>{{1, 2, 3, 4}, {5, 6, 7, 0}});
    CHECK_THROWS_WITH(dp::collate_arrays(dp::padded("clip"))(plan[0][0], clips), says(".planned = true"));

    auto const other = dp::indices(1) | dp::batch(std::vector{6}, {});
    CHECK_THROWS_WITH(dp::collate_arrays(dp::padded("clip", {}, {.planned = true}))(other[0][0], clips),
                      says("has the length 7 but the plan expects 6"));
}

TEST_CASE("arrays that do not fit together are refused by sample") {
    std::vector<small_picture> const pictures{{{1, 2}, 2, 1}, {{3, 4, 5}, 1, 3}};
    auto const plan = dp::make_plan(std::vector<std::vector<int>>{{40, 17}});
    CHECK_THROWS_WITH(dp::collate_arrays(dp::stacked("image", pixels_of))(plan[0][0], pictures),
                      says("'image' is uint8 in the shape (1, 3) in sample 17") && says("(2, 1) in sample 40"));
    auto const padded_with = [&](dp::pad_options const& options) {
        return dp::collate_arrays(dp::padded("image", pixels_of, options))(pictures);
    };
    CHECK_THROWS_AS(padded_with({}), dp::data_error);
    CHECK_THROWS_WITH(padded_with({.axis = 2}), says("without an axis 2"));
    CHECK_THROWS_WITH(padded_with({.axes = 2, .length = 2}), says("needs 3"));
    CHECK_THROWS_AS(padded_with({.axes = 0}), dp::config_error);
    CHECK_THROWS_AS(padded_with({.axes = 2, .planned = true}), dp::config_error);
    CHECK_THROWS_AS(pixels_of({{1, 2, 3}, 2, 2}), dp::data_error);

    std::vector<std::vector<std::vector<float>>> const ragged{{{1, 2}, {3}}};
    CHECK_THROWS_WITH(dp::collate_arrays(dp::padded("mel"))(ragged), says("rows of 2 and of 1"));
    CHECK_THROWS_WITH(
        dp::collate_arrays(dp::stacked("a", &small_picture::label), dp::stacked("a", &small_picture::width))(pictures),
        says("two arrays are named 'a'"));
}
