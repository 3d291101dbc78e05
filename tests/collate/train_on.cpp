#include "corpus.hpp"

#include <dataparallel/collate.hpp>
#include <dataparallel/order.hpp>
#include <dataparallel/plan.hpp>

#include <random>
#include <ranges>

namespace {

using span_lists = std::vector<std::vector<dp::token_span>>;
using label_list = std::vector<std::int64_t>;

label_list labels_of_first(dp::plan const& plan, std::vector<std::vector<int>> const& texts) {
    dp::token_batch<> out;
    dp::collate(plan[0][0], [&](dp::index sample) { return std::span(texts[sample]); }, out);
    CHECK(out.shape.targets == plan[0].targets());
    return out.labels;
}

} // namespace

TEST_CASE("only the answers of a conversation carry a loss") {
    dp::plan const plan = dp::indices(1) | dp::pack(std::vector{8}, {.max_tokens = 8});
    label_list const answers{-100, 3, 4, -100, -100, 7, 8, -100};
    for (auto const& spans :
         {std::vector<dp::token_span>{{2, 2}, {6, 2}},
          {{6, 2}, {3, 1}, {2, 2}, {4, 0}, {6, 1}},
          {{2, 2}, {6, ~0ULL}, {100, 1}},
          dp::spans_from_mask(std::vector<bool>{false, false, true, true, false, false, true, true}),
          dp::spans_from_labels(std::vector{-100, -100, 3, 4, -100, -100, 7, 8})}) {
        dp::plan const tuned = plan | dp::train_on(span_lists{spans});
        CHECK(labels_of_first(tuned, {{1, 2, 3, 4, 5, 6, 7, 8}}) == answers);
        CHECK(tuned[0].targets() == 4);
        CHECK(tuned[0][0].prompt(0) == 2);
        CHECK(dp::target_spans(tuned[0][0], 0) == std::vector<dp::token_span>{{2, 2}, {6, 2}});
    }
    CHECK(dp::stats(plan | dp::train_on(span_lists(1))).samples_without_targets == 1);
    CHECK(dp::spans_from_labels(std::vector{0, 5, 0}, 0) == std::vector<dp::token_span>{{1, 1}});
    CHECK_THROWS_WITH(plan | dp::train_on(span_lists()), says("no entry in the list of spans"));
    CHECK_THROWS_AS(dp::indices(1) | dp::batch({}) | dp::train_on(span_lists(1)), dp::config_error);
}

TEST_CASE("truncation can keep the end of a sample") {
    std::vector const lengths{8};
    for (dp::plan const& plan :
         {dp::indices(1) | dp::pack(lengths, {.max_tokens = 4, .oversize = dp::oversize::keep_end}),
          dp::indices(1) | dp::bucket(lengths, {.max_tokens = 4, .oversize = dp::oversize::keep_end})}) {
        CHECK(plan[0][0].pieces()[0] == dp::piece{0, 4, 4});
        CHECK(dp::stats(plan).truncated_tokens == 4);
        for (dp::plan const& tuned :
             {plan | dp::train_on(span_lists{{{6, 2}}}), plan | dp::mask_prompts(std::vector{6})})
            CHECK(labels_of_first(tuned, {{1, 2, 3, 4, 5, 6, 7, 8}}) == label_list{-100, 7, 8, -100});
    }
}

TEST_CASE("a view of spans is read only for the samples that are asked for") {
    constexpr std::uint64_t samples = 1'000'000'000'000;
    auto const all = std::views::iota(std::int64_t{0}, static_cast<std::int64_t>(samples));
    int reads = 0;
    auto const spans = all | std::views::transform([&reads](std::int64_t) {
                           ++reads;
                           return std::array{dp::token_span{3, 2}};
                       });
    dp::plan const plan = dp::indices(samples) |
                          dp::steps(dp::column::computed(samples, [](dp::index) { return 9U; }), {.samples = 4}) |
                          dp::train_on(spans);
    CHECK(reads == 0);
    CHECK(plan[7].targets() == 8);
    CHECK(reads == 4);
}
