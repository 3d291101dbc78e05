#include "plans.hpp"

TEST_CASE("rows are cut across documents, with one token of overlap") {
    length_list const lengths{3, 0, 7, 2};
    dp::token_rows const rows = std::vector{3, 0, 1, 2} | dp::concatenate(lengths, {.length = 4});
    REQUIRE(rows.size() == 3);
    CHECK(rows.pieces(0) == std::vector<dp::piece>{{3, 0, 2}, {0, 0, 3}});
    CHECK(rows.pieces(1) == std::vector<dp::piece>{{0, 2, 1}, {2, 0, 4}});
    CHECK(rows.pieces(2) == std::vector<dp::piece>{{2, 3, 4}});
    CHECK(dp::stats(rows | dp::batch(rows.lengths(), {.size = 2})).targets == 11);
    CHECK((dp::indices(4) | dp::concatenate(lengths, {.length = 4, .tail = dp::tail::drop})).dropped_tokens() == 3);
    CHECK_THROWS_WITH(rows.pieces(3), says("position 3"));
    CHECK_THROWS_WITH(dp::indices(4) | dp::concatenate(lengths, {}), says("length is 0"));
    CHECK_THROWS_WITH(dp::indices(2) | dp::concatenate(index_list{~0ULL, 1}, {.length = 4}), says("overflows"));
}

TEST_CASE("rows hold every token in sequence, or count it as dropped") {
    dp::detail::random_stream random(4);
    for (std::uint64_t seed = 0; seed < 200; ++seed) {
        length_list lengths = random_lengths(random.below(20), 12, seed);
        for (auto& length : lengths) --length;
        auto const documents = shuffled(lengths.size(), seed);
        dp::concatenate_options const options{1 + random.below(9), random.below(3),
                                              seed % 2 == 0 ? dp::tail::keep : dp::tail::drop};
        auto const tokens_of = [](dp::piece const& part, index_list& tokens) {
            for (std::uint64_t k = 0; k < part.length; ++k) tokens.push_back(100 * part.sample + part.offset + k);
        };
        index_list text;
        for (dp::index const document : documents) tokens_of({document, 0, lengths[document]}, text);
        dp::token_rows const rows = documents | dp::concatenate(lengths, options);
        std::uint64_t end = 0;
        for (dp::index const row : rows) {
            index_list tokens;
            for (dp::piece const& part : rows.pieces(row)) tokens_of(part, tokens);
            REQUIRE(std::ranges::equal(tokens, std::span(text).subspan(row * options.length, tokens.size())));
            REQUIRE(tokens.size() == rows.lengths()[row]);
            end = row * options.length + tokens.size();
            REQUIRE((tokens.size() == options.length + options.overlap ||
                     (options.tail == dp::tail::keep && end == text.size())));
        }
        REQUIRE(end + rows.dropped_tokens() == text.size());
    }
}

TEST_CASE("the GPT recipe is one pipeline, whose checkpoint notices other documents") {
    auto const recipe = [](std::uint64_t seed) {
        auto const rows_of = [seed](std::size_t size) {
            return shuffled(size, seed) | dp::concatenate(random_lengths(size, 90), {.length = 32});
        };
        return dp::blend({{rows_of(50), 3}, {rows_of(9), 1}}, {.size = 120, .exhausted = dp::exhausted::repeat});
    };
    auto const steps = dp::batch({.size = 2, .batches_per_step = 4});
    CHECK_NOTHROW(check_laws(recipe(1) | steps, recipe(1)));
    CHECK_NOTHROW(dp::testing::check_resume([&] { return recipe(1) | steps | dp::ramp({}); }));
    CHECK_THROWS_WITH(recipe(2) | steps | dp::resume(dp::make_checkpoint(recipe(1) | steps, {})),
                      says("the order changed"));
}
