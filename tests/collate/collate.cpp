#include "corpus.hpp"

#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/plan/prompts.hpp>

#include <array>
#include <string>

TEST_CASE("padded rows get tokens, a mask and labels") {
    auto const out = collated(counting({3, 1, 2}), {.pad_token = 9});
    CHECK(out.tokens == ints{10, 11, 12, 13, 9, 9, 14, 15, 9});
    CHECK(out.labels == ints{11, 12, ignored, ignored, ignored, ignored, 15, ignored, ignored});
    CHECK(out.mask == std::vector<std::uint8_t>{1, 1, 1, 1, 0, 0, 1, 1, 0});
    CHECK(out.positions == ints{0, 1, 2, 0, 0, 0, 0, 1, 0});
    CHECK(out.segments == ints{1, 1, 1, 1, 0, 0, 1, 1, 0});
    CHECK(out.offsets == ints{0, 3, 4, 6});
    CHECK(out.padded_offsets == ints{0, 3, 6, 9});
    CHECK(out.shape == dp::token_shape{3, 3, 3, 3, 3, 6, 3, false});
}

TEST_CASE("no label crosses from one packed sequence to the next") {
    auto const texts = counting({5, 3});
    auto const plan = one_batch(texts, dp::batch_layout::packed);
    batch32 out;
    dp::collate(plan[0][0], texts, out);
    CHECK(out.tokens == ints{10, 11, 12, 13, 14, 15, 16, 17});
    CHECK(out.labels == ints{11, 12, 13, 14, ignored, 16, 17, ignored});
    CHECK(out.positions == ints{0, 1, 2, 3, 4, 0, 1, 2});
    CHECK(out.segments == ints{1, 1, 1, 1, 1, 2, 2, 2});
    CHECK(out.offsets == ints{0, 5, 8});
    CHECK(out.shape == dp::token_shape{1, 8, 2, 5, 5, 8, 6, false});
    CHECK(plan[0].targets() == 6);
}

TEST_CASE("padding is known by its place, not by its token") {
    auto const out = collated({{7, 8, 0}}, {.pad_token = 0, .width = 5, .end_of_document = 0});
    CHECK(out.labels == ints{8, 0, ignored, ignored, ignored});
    CHECK(out.mask == std::vector<std::uint8_t>{1, 1, 1, 0, 0});
    CHECK(out.offsets == ints{0, 3});
}

TEST_CASE("rows of L + 1 tokens fill L slots") {
    auto const texts = counting({5, 5});
    auto const plan = dp::indices(2) | dp::batch(lengths_in(texts), {.size = 2});
    batch32 out;
    dp::collate(plan[0][0], lookup_in(texts), out, {.multiple_of = 4, .drop_last_token = true});
    CHECK(out.tokens == ints{10, 11, 12, 13, 15, 16, 17, 18});
    CHECK(out.labels == ints{11, 12, 13, 14, 16, 17, 18, 19});
    CHECK(out.shape.targets == plan[0].targets());
    CHECK_THROWS_WITH(dp::collate(plan[0][0], texts, out, {.width = 4}), says("needs 5") && says("drop_last_token"));
}

TEST_CASE("an end of document starts a sequence, and masks a label only if asked") {
    corpus const texts{{5, 2, 6, 7, 2}, {2, 8}};
    dp::collate_options options{.layout = dp::batch_layout::packed, .multiple_of = 2, .end_of_document = 2};
    auto const kept = collated(texts, options);
    CHECK(kept.positions == ints{0, 1, 0, 1, 2, 0, 0, 0});
    CHECK(kept.segments == ints{1, 1, 2, 2, 2, 0, 3, 4});
    CHECK(kept.offsets == ints{0, 2, 5, 6, 7});
    CHECK(kept.padded_offsets == ints{0, 2, 6, 7, 8});
    CHECK(kept.labels == ints{2, 6, 7, 2, ignored, ignored, 8, ignored});
    CHECK(kept.shape == dp::token_shape{1, 8, 4, 3, 4, 7, 5, false});

    options.mask_end_of_document = true;
    auto const masked = collated(texts, options);
    CHECK(masked.labels == ints{2, ignored, 7, 2, ignored, ignored, ignored, ignored});
    CHECK(masked.shape.targets == 3);
}

TEST_CASE("a split sample may be given whole or as its piece") {
    auto const texts = counting({10});
    auto const plan = dp::indices(1) | dp::pack(ints{10}, {.max_tokens = 4, .oversize = dp::oversize::split}) |
                      dp::mask_prompts(ints{6});
    REQUIRE(plan.size() == 3);
    corpus const labels{{ignored, ignored, ignored, ignored}, {ignored, 16, 17, ignored}, {19, ignored}};
    for (auto const step : plan) {
        auto const part = step[0].pieces()[0];
        batch32 from_whole;
        batch32 from_piece;
        dp::collate(step[0], texts, from_whole);
        dp::collate(step[0], std::array{std::span(texts[0]).subspan(part.offset, part.length)}, from_piece);
        CHECK(from_whole.labels == labels[part.offset / 4]);
        CHECK(from_whole == from_piece);
    }
}

TEST_CASE("a plan without lengths takes them from the tokens, and text is bytes") {
    std::vector<std::string> const texts{"\xc3\xa9", "a"};
    auto const plan = dp::indices(2) | dp::batch({.size = 2});
    batch32 out;
    dp::collate(plan[0][0], [&](dp::index sample) { return texts[sample] + '!'; }, out);
    CHECK(out.tokens == ints{0xc3, 0xa9, '!', 'a', '!', 0});
}

TEST_CASE("records that a loader left out get no slots, and the others keep their prompts") {
    auto const texts = counting({2, 4, 3, 5, 2});
    auto const plan = one_batch(texts, dp::batch_layout::packed) | dp::mask_prompts(ints{0, 0, 2, 0, 0});
    auto const step = plan[0];
    auto const batch = step[0];
    std::vector<dp::bad_record> const bad{{.place = 0}, {.place = 1}, {.place = 3}};
    dp::load_context const context{0, step, batch, 0, nullptr, bad};
    batch32 out;
    dp::collate(context, corpus{texts[2], texts[4]}, out);
    CHECK(out.tokens == ints{16, 17, 18, 24, 25});
    CHECK(out.labels == ints{ignored, 18, ignored, 25, ignored});
    CHECK(out.shape.targets == 2);
    CHECK_THROWS_WITH(dp::collate(context, texts, out), says("2 samples") && says("5 sequences"));
}

TEST_CASE("no sequences, and empty ones, are collated") {
    CHECK(collated({}).offsets == ints{0});
    CHECK(collated({}, {.layout = dp::batch_layout::packed, .width = 2}).labels == ints{ignored, ignored});
    CHECK(collated({{}, {}}).shape == dp::token_shape{.rows = 2, .sequences = 2});
    CHECK(collated({{}, {4}}).offsets == ints{0, 0, 1});
}

TEST_CASE("the caller's buffers are written only as far as the batch goes") {
    ints tokens(6, 77);
    ints offsets(5, 77);
    auto const view =
        dp::collate(counting({2, 1}), dp::token_buffers<std::int32_t>{.tokens = tokens, .offsets = offsets});
    CHECK(tokens == ints{10, 11, 12, 0, 77, 77});
    CHECK(offsets == ints{0, 2, 3, 77, 77});
    CHECK(view.tokens.size() == 4);
    CHECK(view.offsets.size() == 3);
    CHECK(view.labels.empty());
    CHECK(view.shape.targets == 1);
}

TEST_CASE("collate refuses what it cannot write") {
    using buffers = dp::token_buffers<std::int32_t>;
    auto const texts = counting({5, 3});
    auto const plan = one_batch(texts, dp::batch_layout::packed);
    auto const batch = plan[0][0];
    ints enough(8);
    ints few(2);
    batch32 out;
    CHECK_THROWS_WITH(dp::collate(batch, texts, buffers{}), says("`tokens` has room for 0") && says("has 8"));
    CHECK_THROWS_WITH(dp::collate(batch, texts, buffers{.tokens = enough, .labels = few}), says("`labels`"));
    CHECK_THROWS_WITH(dp::collate(batch, texts, buffers{.tokens = enough, .offsets = few}),
                      says("`offsets` has room for 2") && says("has 3"));
    CHECK_THROWS_WITH(dp::collate(batch, counting({5, 3, 1}), out), says("2 samples") && says("3 sequences"));
    CHECK_THROWS_WITH(dp::collate(batch, counting({5, 2}), out), says("sample 1 has 2 tokens") && says("expects 3"));
    CHECK(out.shape.slots() == 0);

    CHECK_THROWS_WITH(collated(texts, {.multiple_of = 0}), says("multiple_of is 0"));
    CHECK_THROWS_WITH(collated(texts, {.width = 0}), says("width is 0"));
    CHECK_THROWS_WITH(collated(texts, {.multiple_of = 4, .width = 10}), says("10") && says("aligned to 4"));
    CHECK_THROWS_WITH(collated(texts, {.width = 1 << 30}), says("the limit is 2147483647"));
    CHECK_THROWS_WITH(collated(texts, {.multiple_of = dp::no_limit}), says("the limit is 2147483647"));
    CHECK_THROWS_WITH(collated(texts, {.pad_token = std::int64_t{1} << 40}), says("pad_token"));
    CHECK_THROWS_WITH(collated(texts, {.mask_end_of_document = true}), says("end_of_document is not"));
    CHECK_THROWS_WITH(dp::collate(std::array{std::string("a")}, out, {.end_of_document = 256}),
                      says("end_of_document is 256") && says("0 to 255"));

    auto const unmeasured = dp::indices(1) | dp::batch({.size = 1});
    CHECK_THROWS_WITH(
        dp::collate(unmeasured[0][0], [size = 0U](dp::index) mutable { return ints(++size); }, out), says("has grown"));
}

TEST_CASE("a token that the buffers cannot hold is an error wherever it stands") {
    batch32 out;
    for (std::size_t const length : {1U, 5U, 41U}) {
        for (std::size_t place = 0; place < length; ++place) {
            std::vector<std::vector<std::uint32_t>> texts{{1}, std::vector<std::uint32_t>(length, 0x7fffffff)};
            CHECK_NOTHROW(dp::collate(texts, out));
            ++texts[1][place];
            CHECK_THROWS_WITH(dp::collate(texts, out), says("sample 1 has a token outside"));
        }
    }
}

TEST_CASE("a sample that is longer than planned is not cut unless the plan cuts") {
    std::vector<std::vector<int>> const with_end_token{{7, 8, 9, 0}};
    dp::plan const plan = dp::indices(1) | dp::pack(std::vector{3}, {.max_tokens = 8});
    dp::token_batch<> out;
    CHECK_THROWS_WITH(dp::collate(plan[0][0], with_end_token, out), says("has 4 tokens but the plan expects 3;"));
}

TEST_CASE("collate_tokens keeps its options in either spelling") {
    // Within a template, clang 19 drops designated initialisers that reach an aggregate's member through parentheses.
    auto const in_template = [](auto) { return dp::collate_tokens<>({.drop_last_token = true}); };
    CHECK(in_template(0).options.drop_last_token);
    CHECK(dp::collate_tokens<>{{.drop_last_token = true}}.options.drop_last_token);
}
