// Collation against a slot-by-slot model of it, on seeded random plans.

#include "corpus.hpp"

#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/bucket.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/plan/prompts.hpp>

#include <random>

namespace {

template <class Int>
void push_slot(dp::token_batch<Int>& out, std::int64_t token, std::int64_t label, int position, int segment) {
    out.tokens.push_back(static_cast<Int>(token));
    out.labels.push_back(static_cast<Int>(label));
    out.positions.push_back(position);
    out.segments.push_back(segment);
    out.mask.push_back(segment != 0 ? 1 : 0);
}

template <class Int, class Corpus>
dp::token_batch<Int> model_of(dp::batch_view const& batch, Corpus const& texts, ints const& prompts,
                              dp::collate_options const& options) {
    bool const packed = batch.layout() == dp::batch_layout::packed;
    auto const inputs_of = [&](std::uint64_t length) { return length - (options.drop_last_token ? 1 : 0); };
    dp::token_batch<Int> out;
    auto const mark_offset = [&] {
        out.offsets.push_back(static_cast<std::int32_t>(std::ranges::count(out.mask, 1)));
        out.padded_offsets.push_back(static_cast<std::int32_t>(out.tokens.size()));
    };
    int segment = 0;
    for (dp::piece const part : batch.pieces()) {
        auto const& text = texts[part.sample];
        std::uint64_t slots = inputs_of(packed ? part.length : batch.longest());
        while (slots % batch.multiple_of() != 0) ++slots;
        mark_offset();
        segment = packed ? segment + 1 : 1;
        int position = 0;
        for (std::uint64_t at = part.offset; at < part.offset + inputs_of(part.length); ++at, --slots) {
            if (at > part.offset && text[at - 1] == options.end_of_document) {
                mark_offset();
                ++segment;
                position = 0;
            }
            bool const is_target = at + 1 < part.offset + part.length && at + 1 >= dp::count(prompts[part.sample]) &&
                                   !(options.mask_end_of_document && text[at] == options.end_of_document);
            push_slot(out, text[at], is_target ? std::int64_t{text[at + 1]} : ignored, position++, segment);
        }
        for (; slots > 0; --slots) push_slot(out, options.pad_token, ignored, 0, 0);
    }
    mark_offset();
    auto const widest = [](ints steps) {
        std::adjacent_difference(steps.begin(), steps.end(), steps.begin());
        return dp::count(std::ranges::max(steps));
    };
    std::uint64_t const rows = packed ? 1 : batch.size();
    out.shape = {rows,
                 out.tokens.size() / rows,
                 out.offsets.size() - 1,
                 widest(out.offsets),
                 widest(out.padded_offsets),
                 dp::count(out.offsets.back()),
                 out.labels.size() - dp::count(std::ranges::count(out.labels, ignored))};
    return out;
}

dp::plan random_plan(std::vector<std::size_t> const& lengths, std::mt19937& random) {
    auto const order = dp::indices(lengths.size()) | dp::shuffle({.seed = random()});
    dp::count const multiple = std::array{1, 3, 4}[random() % 3];
    auto const oversize = random() % 2 == 0 ? dp::oversize::split : dp::oversize::truncate;
    if (random() % 2 == 0)
        return order | dp::pack(lengths, {.max_tokens = 96, .multiple_of = multiple, .oversize = oversize});
    return order | dp::bucket(lengths, {.max_tokens = 96, .multiple_of = multiple, .oversize = oversize});
}

template <class Token, class Int>
void check_against_model() {
    constexpr Token end_of_document = std::numeric_limits<Token>::max() / 2 + (sizeof(Token) == 2 ? 9 : 0);
    dp::token_batch<Int> out;
    for (unsigned seed = 0; seed < 48; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        std::vector<std::vector<Token>> texts(20);
        ints prompts;
        for (auto& text : texts) {
            text.resize(1 + random() % (random() % 2 == 0 ? 12 : 150));
            for (Token& token : text) token = static_cast<Token>(end_of_document - random() % 30);
            prompts.push_back(static_cast<std::int32_t>(random() % (text.size() + 1) * (random() % 2)));
        }
        dp::collate_options const options{
            .pad_token = 1,
            .drop_last_token = seed % 2 == 0,
            .end_of_document = seed % 3 != 0 ? std::optional<std::int64_t>(end_of_document) : std::nullopt,
            .mask_end_of_document = seed % 3 == 2};
        for (auto const step : random_plan(lengths_in(texts), random) | dp::mask_prompts(prompts)) {
            dp::collate(step[0], lookup_in(texts), out, options);
            REQUIRE(out == model_of<Int>(step[0], texts, prompts, options));
            if (!options.mask_end_of_document) REQUIRE(out.shape.targets == step.targets());
            if (!options.drop_last_token) REQUIRE(out.shape.slots() == step[0].padded_tokens());
        }
    }
}

/// `choose(arrays)` gives the kernel for those arrays.
template <class Token, class Int, class Choose>
void check_kernel(Choose const& choose) {
    constexpr std::size_t room = dp::detail::long_token_run + 64;
    std::vector<Token> from(room);
    std::ranges::generate(from, [random = std::mt19937(1)]() mutable { return static_cast<Token>(random()); });
    auto const written = [&](bool is_plain, std::size_t first, std::size_t size, unsigned wanted) {
        std::vector<Int> out(4 * (size + 16), -7);
        auto const array = [&](unsigned k) { return (wanted >> k & 1U) != 0 ? &out[k * (size + 16)] : nullptr; };
        dp::detail::slot_arrays<Int> const to{&out[3 * (size + 16)], array(0), array(1), array(2), size + 16};
        auto const write = is_plain ? dp::detail::write_run_plain<Token, Int> : choose(to);
        Token const seen = write({from.data(), size, first, 3, std::span(from).first(first)}, to);
        return std::pair(out, seen);
    };
    for (std::size_t first = 0; first < 8; ++first)
        for (std::size_t size = 0; size < 40; ++size)
            for (unsigned wanted = 0; wanted < 8; ++wanted) {
                REQUIRE(written(false, first, size, wanted) == written(true, first, size, wanted));
                if (first != size % 8 || wanted % 6 != 1) continue;
                std::size_t const many = size + dp::detail::long_token_run;
                REQUIRE(written(false, first, many, wanted) == written(true, first, many, wanted));
            }
}

template <class Token, class Int>
void check_fastest_kernel() {
    check_kernel<Token, Int>(dp::detail::fastest_run_kernel<Token, Int>);
}

template <class Token, class Int>
void check_types() {
    check_against_model<Token, Int>();
    check_kernel<Token, Int>([](auto const& to) {
        return to.is_pair() ? dp::detail::write_run_baseline<true, Token, Int>
                            : dp::detail::write_run_baseline<false, Token, Int>;
    });
    check_fastest_kernel<Token, Int>();
}

} // namespace

TEST_CASE("collation agrees with its model and with the plan's counts, and every kernel with the plain one") {
    check_types<std::uint16_t, std::int32_t>();
    check_types<std::uint16_t, std::int64_t>();
    check_types<std::uint32_t, std::int32_t>();
    check_types<std::int32_t, std::int64_t>();
    check_fastest_kernel<std::uint32_t, std::int64_t>();
    check_fastest_kernel<std::int64_t, std::int32_t>();
    check_fastest_kernel<std::uint8_t, std::int64_t>();
}
