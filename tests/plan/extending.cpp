// An order, an adaptor and planners as a user writes them, from public names alone.

#include <dataparallel/dataparallel.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/plan/stored.hpp>
#include <dataparallel/records/computed_records.hpp>
#include <dataparallel/testing/laws.hpp>

#include <support/files.hpp>
#include <support/orders.hpp>

#include <algorithm>
#include <atomic>
#include <map>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <vector>

namespace user {
namespace {

using piece_batches = std::vector<std::vector<dp::piece>>;

dp::order rotation(std::uint64_t size, std::uint64_t by) {
    return dp::make_order(size, [=](dp::index position) { return (position + by) % size; },
                          {.identity = "rotation by " + std::to_string(by), .index_limit = size});
}

auto reversed() {
    return dp::make_adaptor([](dp::order const& base) {
        return dp::make_order(base.size(), [base](dp::index position) { return base[base.size() - 1 - position]; });
    });
}

/// Fills each batch to exactly 16 tokens, and cuts samples where it must.
piece_batches fill_exactly(dp::order const& window, dp::column const& lengths) {
    piece_batches batches;
    std::uint64_t room = 0;
    for (dp::index const sample : window) {
        for (std::uint64_t offset = 0; offset < lengths[sample];) {
            if (room == 0) batches.emplace_back(), room = 16;
            std::uint64_t const length = std::min(room, lengths[sample] - offset);
            batches.back().push_back({sample, offset, length});
            offset += length;
            room -= length;
        }
    }
    return batches;
}

std::vector<int> some_lengths() {
    std::vector<int> lengths(120);
    for (std::size_t k = 0; k < lengths.size(); ++k) lengths[k] = static_cast<int>(1 + dp::sample_key(k, {}) % 24);
    return lengths;
}

dp::plan exact_plan(dp::order const& samples) {
    std::vector<int> const local = some_lengths();
    return samples | dp::make_planner(
                         local, fill_exactly,
                         {.batches_per_step = 4, .window = 25, .layout = dp::batch_layout::packed, .max_tokens = 16});
}

/// The plan of samples 0 and 1, of 6 and 4 tokens, whose planner returns `batches`.
template <class Batches>
dp::plan returning(Batches const& batches, dp::make_planner_options const& options = {}) {
    auto const constant = [batches](dp::order const& /*window*/, dp::column const& /*lengths*/) { return batches; };
    return dp::indices(2) | dp::make_planner(std::vector{6, 4, 9}, constant, options);
}

} // namespace

TEST_CASE("a user's order has random access at any size, and goes through our adaptors and checkpoints") {
    dp::order const huge = rotation(1ULL << 50, 5) | reversed();
    CHECK(huge[0] == 4);
    CHECK((huge | dp::batch({.size = 2}))[2][0][1] == (1ULL << 50) - 1);
    CHECK_NOTHROW(dp::testing::check_permutation(rotation(700, 5) | dp::shuffle() | reversed()));

    auto const plan_of = [](dp::order const& samples) { return samples | dp::batch({.size = 9}); };
    dp::testing::check_resume([&] { return plan_of(rotation(100, 5) | reversed()); });
    auto const at = dp::resume(dp::make_checkpoint(plan_of(rotation(100, 5) | reversed()), {.step = 3}));
    CHECK_THROWS_WITH(plan_of(rotation(100, 6) | reversed()) | at, says("the order changed"));
    CHECK_THROWS_WITH(plan_of(rotation(100, 105) | reversed()) | at, says("the order changed")); // By its identity.
    CHECK_THROWS_WITH(plan_of(rotation(100, 5)) | at, says("the order changed"));
}

TEST_CASE("what a user's order returns is checked") {
    CHECK_THROWS_WITH(dp::make_order(3, [](dp::index k) { return 1 - static_cast<int>(k); }), says("2 holds -1"));
    dp::order const wild = dp::make_order(9999, [](dp::index k) { return k == 7 ? 9999 : k; }, {.index_limit = 9999});
    CHECK_THROWS_WITH(filled(wild), says("position 7 holds 9999"));
    std::uint64_t calls = 0;
    CHECK_THROWS_WITH(dp::make_order(3, [&calls](dp::index) { return ++calls; }), says("position alone"));
    CHECK_THROWS_WITH(rotation(121, 0) | dp::pack(some_lengths(), {.max_tokens = 32}), says("120 has no entry"));

    std::uint64_t reads = 0; // Of a position that no first look reaches.
    dp::order const fickle = dp::make_order(9999, [&reads](dp::index k) { return k == 1 ? ++reads % 2 : 0; });
    CHECK_THROWS_WITH(fickle | dp::pack(std::vector{1, 2}, {.max_tokens = 8, .groups = std::vector{0, 1}}),
                      says("changed between two reads"));
}

TEST_CASE("a user's planner keeps the laws, and works with every adaptor") {
    std::vector<int> const lengths = some_lengths();
    dp::order const samples = rotation(120, 5) | reversed();
    auto const make = [&] { return exact_plan(samples) | dp::ramp({.start = 2}) | dp::balance({.window = 4}); };
    dp::testing::check_laws(make(), samples, {.lengths = lengths, .max_tokens = 16});
    dp::testing::check_resume(make);
    dp::plan const plan = make();
    CHECK(dp::stats(plan).fill > 0.95);
    CHECK(dp::stats(plan).split_samples > 60);
    CHECK(dp::stats(plan | dp::mask_prompts(lengths)).targets == 0);
    CHECK(std::ranges::is_permutation(listed(dp::remaining(plan)), listed(samples)));

    scratch_folder const folder;
    dp::save_plan(plan, folder / "plan");
    auto const at = dp::resume(dp::make_checkpoint(plan, {.step = 3}));
    CHECK(dp::testing::fingerprint(dp::open_plan(folder / "plan") | at) == dp::testing::fingerprint(plan | at));

    auto const chunks_of = [](std::size_t size) {
        return dp::indices(6) | dp::make_planner([size](dp::order const& window) {
                   std::vector<index_list> batches(window.size() / size);
                   for (std::size_t k = 0; k < window.size(); ++k) batches[k / size].push_back(window[k]);
                   return batches;
               });
    };
    CHECK(listed(chunks_of(3)[1][0]) == index_list{3, 4, 5});
    CHECK_THROWS_AS(chunks_of(2) | dp::resume(dp::make_checkpoint(chunks_of(3), {})), dp::checkpoint_error);
}

TEST_CASE("a user's planner is called again for the windows that are read, and for no others") {
    std::atomic<int> calls = 0;
    auto const whole_window = [&calls](dp::order const& window) {
        ++calls;
        return std::vector<dp::order>{window};
    };
    dp::plan const plan = dp::indices(1000) | dp::make_planner(whole_window, {.window = 10});
    CHECK(calls.exchange(0) == 100);
    CHECK(plan[57][0][3] == 573);
    CHECK(plan[57].samples() == 10);
    CHECK(calls == 1);
}

TEST_CASE("a user's adaptor and planner keep a blend's schedule") {
    dp::order const mixed =
        dp::blend({{dp::indices(60), 1}, {dp::indices(60), 0}}, {.size = 60, .changes = {{33, {0, 1}}}});
    auto const backwards = [](dp::order const& window) {
        return std::vector<index_list>{listed(window | std::views::reverse)};
    };
    dp::plan const plan = mixed | reversed() | dp::make_planner(backwards);
    REQUIRE(plan.size() == 2);
    CHECK(std::ranges::equal(plan[0][0], mixed | std::views::take(33)));
}

TEST_CASE("the loader delivers a user's pieces once, across a resume on other ranks") {
    std::vector<int> const lengths = some_lengths();
    dp::computed_records const records(120, [&](dp::index sample) { // Every token is another.
        std::vector<std::int32_t> tokens(static_cast<std::size_t>(lengths[sample]));
        std::iota(tokens.begin(), tokens.end(), static_cast<std::int32_t>(100 * sample));
        return tokens;
    });
    auto const plan_of = [](std::uint64_t epoch) { return exact_plan(rotation(120, epoch) | reversed()); };
    auto const as_it_is = [](std::vector<std::int32_t> const& tokens) { return tokens; };
    auto const collate = [](std::span<std::vector<std::int32_t>> samples, dp::load_context const& context) {
        dp::token_batch<std::int32_t> collated;
        dp::collate(context, samples, collated);
        return collated.tokens;
    };
    std::map<std::int32_t, int> times;
    std::optional<dp::checkpoint> saved;
    for (std::uint64_t const ranks : {2U, 3U}) {
        auto const from = saved;
        for (std::uint64_t rank = 0; rank < ranks; ++rank) {
            dp::loader loader(plan_of, records, as_it_is, collate,
                              {.rank = rank, .ranks = ranks, .epochs = 1, .resume = from});
            for (auto& batch : loader) {
                if (!batch.is_filler())
                    for (std::int32_t const token : batch.data) ++times[token];
                saved = loader.checkpoint();
                if (!from && batch.ends_step && batch.step.number() == 6) break;
            }
        }
    }
    CHECK(times.size() == std::accumulate(lengths.begin(), lengths.end(), std::size_t{0}));
    CHECK(std::ranges::max(times | std::views::values) == 1);
}

TEST_CASE("what a user's planner returns is checked") {
    using lists = std::vector<std::vector<int>>;
    CHECK_THROWS_WITH(returning(lists{{0, 1}, {}}), says("a batch is empty"));
    CHECK_THROWS_WITH(returning(lists{{0, -1}}), says("holds -1"));
    CHECK_THROWS_WITH(returning(lists{{0, 1, 2}}), says("sample 2, which is not in its window"));
    CHECK_THROWS_WITH(returning(lists{{0, 1}, {1}}), says("sample 1") && says("2 times"));
    CHECK_THROWS_WITH(returning(lists{{0}}), says("sample 1") && says("allow_loss"));
    CHECK_THROWS_WITH(returning(lists{{0, 1}}, {.max_tokens = 11}), says("takes 12 tokens"));
    CHECK_THROWS_WITH(returning(lists{{0, 1}}, {.multiple_of = 0}), says("multiple_of is 0"));
    CHECK_THROWS_WITH(returning(piece_batches{{{0, 4, 3}}}), says("3 tokens from offset 4 of sample 0"));
    CHECK_THROWS_WITH(returning(piece_batches{{{0, 2, dp::no_limit}}}), says("which has 6"));
    CHECK_THROWS_WITH(returning(piece_batches{{{0, 2, 0}}}), says("0 tokens"));
    CHECK_THROWS_WITH(returning(piece_batches{{{0, 0, 4}, {0, 3, 3}, {1, 0, 4}}}), says("sample 0") && says("2 times"));
    CHECK_THROWS_WITH(returning(piece_batches{{{0, 0, 2}, {0, 3, 3}, {1, 0, 4}}}), says("allow_loss"));

    dp::plan const lossy = returning(piece_batches{{{0, 2, 4}}}, {.allow_loss = true});
    dp::testing::check_laws(lossy, dp::indices(2), {.lengths = std::vector{6, 4}});
    dp::plan_stats const all = dp::stats(lossy);
    CHECK(index_list{all.skipped_samples, all.skipped_tokens, all.truncated_samples, all.truncated_tokens} ==
          index_list{1, 4, 1, 2});

    int calls = 0;
    auto const fickle = [&calls](dp::order const& window) {
        return ++calls <= 2 ? std::vector<index_list>{{window[0]}, {window[1]}}
                            : std::vector<index_list>{listed(window)};
    };
    dp::plan const plan = dp::indices(4) | dp::make_planner(fickle, {.window = 2});
    CHECK_THROWS_WITH(plan[1][0], says("give the same each time"));
}

} // namespace user
