#include "plans.hpp"

#include <support/files.hpp>

#include <dataparallel/plan/stored.hpp>
#include <dataparallel/testing/check_read_once.hpp>

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lane_tests {
namespace {

using dp::testing::check_read_once;

constexpr std::uint64_t block = 20;
/// Two buffers of 4 blocks, and the block that they reach into.
constexpr std::uint64_t held = 9;

dp::order blocks_in(std::uint64_t lanes, dp::order const& samples, std::uint64_t seed = 7, std::uint64_t run = 0) {
    return samples | dp::block_shuffle(
                         {.seed = seed, .block_size = block, .buffer_blocks = 4, .lanes = lanes, .batch_size = run});
}

template <class ValueOf>
index_list column_of(std::uint64_t size, ValueOf const& value_of) {
    index_list values(size);
    for (dp::index k = 0; k < size; ++k) values[k] = value_of(k);
    return values;
}

index_list blocks_of(std::uint64_t size) {
    return column_of(size, [](dp::index sample) { return sample / block; });
}

/// Lengths that grow along the data, so that equally many samples are far from equal work.
index_list sorted_lengths(std::uint64_t size) {
    return column_of(size, [size](dp::index k) { return 1 + dp::sample_key(k, {}) % (4 + 56 * k / size); });
}

index_list delivered(dp::plan const& plan) {
    index_list samples;
    for (index_list const& batch : batches_of(plan)) samples.insert(samples.end(), batch.begin(), batch.end());
    return samples;
}

index_list ascending(index_list samples) {
    std::ranges::sort(samples);
    return samples;
}

std::vector<index_list> triples(dp::order const& window) {
    std::vector<index_list> batches((window.size() + 2) / 3);
    for (dp::index k = 0; k < window.size(); ++k) batches[k / 3].push_back(window[k]);
    return batches;
}

using planner = std::function<dp::plan(dp::order const&, index_list const& lengths, std::uint64_t width)>;

std::map<std::string, planner> planners() {
    using list = index_list const&;
    auto const cost = [](std::uint64_t samples, std::span<std::uint64_t const> most) { return samples * most[0]; };
    return {
        {"batch", [](dp::order const& in, list lengths,
                     std::uint64_t width) { return in | dp::batch(lengths, {.size = 2, .batches_per_step = width}); }},
        {"pack",
         [](dp::order const& in, list lengths, std::uint64_t width) {
             return in | dp::pack(lengths, {.max_tokens = 128, .batches_per_step = width});
         }},
        {"groups",
         [](dp::order const& in, list lengths, std::uint64_t width) {
             index_list const groups = column_of(lengths.size(), [](dp::index k) { return k % 3; });
             return in | dp::pack(lengths, {.max_tokens = 128, .batches_per_step = width, .groups = groups});
         }},
        {"bucket",
         [](dp::order const& in, list lengths, std::uint64_t width) {
             return in | dp::bucket(lengths, {.max_tokens = 128, .batches_per_step = width});
         }},
        {"bucket_by_cost",
         [cost](dp::order const& in, list lengths, std::uint64_t width) {
             return in | dp::bucket_by_cost({lengths}, cost, {.max_cost = 128, .batches_per_step = width});
         }},
        {"make_planner", [](dp::order const& in, list, std::uint64_t width) {
             return in | dp::make_planner(triples, {.batches_per_step = width});
         }}};
}

dp::plan packed(dp::order const& samples, index_list const& lengths, std::uint64_t width) {
    return planners().at("pack")(samples, lengths, width);
}

TEST_CASE("every planner keeps each rank on its own blocks, and keeps the laws") {
    index_list const lengths = sorted_lengths(6007);
    dp::order const samples = blocks_in(8, dp::indices(lengths.size()));
    dp::testing::check_permutation(samples);
    for (auto const& entry : planners()) {
        CAPTURE(entry.first);
        dp::plan const plan = entry.second(samples, lengths, 16);
        check_laws(plan, samples, {.rank_counts = {3}});
        check_read_once(plan, blocks_of(lengths.size()), {.rank_counts = {2, 8}, .blocks_held = held});
        CHECK(fingerprint(plan) != fingerprint(entry.second(blocks_in(8, dp::indices(6007), 8), lengths, 16)));
        CHECK_THROWS_WITH(entry.second(samples, lengths, 12), says("is 12") && says("8 lanes"));
    }
}

TEST_CASE("the check of law 8 fails without lanes, and for a rank that needs more than it holds") {
    index_list const lengths = sorted_lengths(2000);
    dp::plan const one_lane =
        blocks_in(1, dp::indices(2000)) | dp::pack(lengths, {.max_tokens = 128, .batches_per_step = 8, .window = 80});
    CHECK_THROWS_WITH(check_read_once(one_lane, blocks_of(2000)), says("8 ranks read") && says("of 100"));
    dp::plan const wide =
        blocks_in(4, dp::indices(2000)) | dp::pack(lengths, {.max_tokens = 128, .batches_per_step = 4, .window = 500});
    CHECK_NOTHROW(check_read_once(wide, blocks_of(2000)));
    CHECK_THROWS_AS(check_read_once(wide, blocks_of(2000), {.blocks_held = held}), dp::testing::law_violation);
}

TEST_CASE("512 lanes read each block once, and end together") {
    index_list const lengths = sorted_lengths(61'440);
    dp::plan const plan = packed(blocks_in(512, dp::indices(lengths.size())), lengths, 512);
    check_read_once(plan, blocks_of(lengths.size()), {.rank_counts = {64, 512}, .blocks_held = held});
    CHECK(ascending(delivered(plan)) == listed(dp::indices(lengths.size())));
    CHECK(plan[plan.size() - 1].size() == 512);
}

TEST_CASE("lanes cost few batches, and their steps are fair samples to the last") {
    length_list const lengths = long_tailed_lengths(64'000, 256);
    auto const make = [&](std::uint64_t lanes, bool pads) {
        dp::order const samples =
            dp::indices(lengths.size()) | dp::block_shuffle({.block_size = 200, .buffer_blocks = 4, .lanes = lanes});
        dp::count const window = lanes == 1 ? dp::count(800) : dp::no_limit;
        return pads ? samples | dp::bucket(lengths, {.max_tokens = 256, .batches_per_step = 16, .window = window})
                    : samples | dp::pack(lengths, {.max_tokens = 256, .batches_per_step = 16, .window = window});
    };
    for (bool const pads : {false, true}) {
        CAPTURE(pads);
        dp::plan const plan = make(16, pads);
        CHECK(plan.state().batches * 1000 <= make(1, pads).state().batches * 1003);
        for (dp::step_view const step : plan) {
            std::set<std::uint64_t> longest;
            for (dp::batch_view const batch : step) longest.insert(batch.longest());
            REQUIRE(longest.size() >= 8);
            REQUIRE(*longest.rbegin() > 64);
        }
    }
}

TEST_CASE("packs in lanes are nearly as few as those of the whole epoch, even from buffers of 50 batches") {
    length_list const lengths = random_lengths(48'000, 128);
    dp::pack_options const options{.max_tokens = 1024, .batches_per_step = 4};
    dp::plan const plan = dp::indices(lengths.size()) |
                          dp::block_shuffle({.block_size = 200, .buffer_blocks = 4, .lanes = 4}) |
                          dp::pack(lengths, options);
    CHECK(plan.state().batches * 1000 <= pack_all(lengths, options).state().batches * 1003);
}

TEST_CASE("planners ignore a batch_size, and batch keeps to it") {
    index_list const lengths = sorted_lengths(900);
    dp::plan const plan = packed(blocks_in(4, dp::indices(900)), lengths, 4);
    dp::plan const with_size = packed(blocks_in(4, dp::indices(900), 7, 32), lengths, 4);
    CHECK(fingerprint(plan) == fingerprint(with_size));
    CHECK(dp::make_checkpoint(plan, {}) == dp::make_checkpoint(with_size, {}));
    CHECK_THROWS_AS(packed(blocks_in(2, dp::indices(900)), lengths, 4) | dp::resume(dp::make_checkpoint(plan, {})),
                    dp::checkpoint_error);
}

TEST_CASE("lanes that cannot be made equal lose nothing") {
    index_list lengths = sorted_lengths(400);
    lengths[123] = 9000; // More pieces than a lane's share.
    for (std::uint64_t const size : {0U, 1U, 5U, 9U, 400U}) {
        for (dp::tail const tail : {dp::tail::keep, dp::tail::drop}) {
            CAPTURE(size);
            dp::order const samples = blocks_in(8, dp::indices(size));
            auto const make = [&] {
                return samples | dp::pack(lengths, {.max_tokens = 32,
                                                    .batches_per_step = 8,
                                                    .tail = tail,
                                                    .oversize = dp::oversize::split,
                                                    .min_length = 2});
            };
            check_laws(make(), samples, {.lengths = lengths, .max_tokens = 32, .rank_counts = {3, 8}});
            if (size < 400) dp::testing::check_resume(make);
        }
    }
}

TEST_CASE("adaptors of plans keep the lanes, or say how to") {
    index_list const lengths = sorted_lengths(4000);
    index_list const blocks = blocks_of(4000);
    dp::order const samples = blocks_in(4, dp::indices(4000));
    scratch_folder const folder;
    for (char const* name : {"batch", "bucket"}) {
        CAPTURE(name);
        dp::plan const plan = planners().at(name)(samples, lengths, 12);
        dp::plan const even = plan | dp::ramp({.start = 4, .increment = 4, .every = 3}) | dp::balance({.window = 8});
        check_laws(even, samples, {.rank_counts = {4}});
        check_read_once(even, blocks, {.blocks_held = 2 * held});
        CHECK(dp::stats(even, {.ranks = 4}).idle < dp::stats(plan, {.ranks = 4}).idle);
        CHECK_THROWS_WITH(plan | dp::ramp({.start = 4}), says("increment is 1") && says("multiples"));

        dp::plan const rest = resumed_at(plan | dp::skip_steps({.first = 30, .steps = 2}), 20);
        check_read_once(rest, blocks, {.blocks_held = held});
        dp::plan const anew = packed(dp::remaining(rest), lengths, 4);
        CHECK(ascending(delivered(anew)) == ascending(delivered(rest)));
        check_read_once(anew, blocks, {.blocks_held = 2 * held});

        dp::save_plan(plan, folder / "plan");
        dp::plan const opened = dp::open_plan(folder / "plan");
        CHECK(fingerprint(opened | dp::balance()) == fingerprint(plan | dp::balance()));
        CHECK_THROWS_WITH(dp::remaining(opened), says("make the plan again"));
    }
}

TEST_CASE("adaptors of orders keep the lanes, or say how to") {
    index_list const lengths = sorted_lengths(4000);
    index_list const blocks = blocks_of(4000);
    dp::order const samples = blocks_in(4, dp::indices(4000));
    auto const [train, validation, test] = samples | dp::split({.train = 8, .validation = 1, .test = 1});
    index_list all;
    for (dp::order const& part : {train, validation, test, blocks_in(4, train, 9)}) {
        dp::plan const plan = packed(part, lengths, 4);
        check_read_once(plan, blocks, {.rank_counts = {4}, .blocks_held = held});
        if (all.size() < 4000) std::ranges::copy(delivered(plan), std::back_inserter(all));
    }
    CHECK(ascending(all) == listed(dp::indices(4000)));

    dp::order const odd = samples | dp::make_adaptor([](dp::order const& base) {
                              index_list kept = listed(base);
                              std::erase_if(kept, [](dp::index sample) { return sample % 2 == 0; });
                              return kept;
                          });
    CHECK(odd.size() == 2000);
    check_read_once(packed(odd, lengths, 4), blocks, {.rank_counts = {4}});
    check_read_once(samples | dp::steps(lengths, {.samples = 12}), blocks, {.rank_counts = {4}, .blocks_held = held});

    CHECK_THROWS_WITH(samples | dp::shuffle(), says("leave out shuffle"));
    CHECK_THROWS_WITH(samples | dp::torch_shuffle(), says("leave out torch_shuffle"));
    CHECK_THROWS_WITH(samples | dp::weighted(lengths), says("leave out weighted"));
    CHECK_THROWS_WITH(samples | dp::in_lanes(2), says("4 lanes already"));
    CHECK_THROWS_WITH(dp::indices(9) | dp::in_lanes(0), says("lanes is 0"));
    CHECK_THROWS_WITH(dp::blend({{samples}, {dp::indices(9)}}, {.size = 9}), says("source 1") && says(".lanes = 4"));
    CHECK_THROWS_WITH(packed(samples, lengths, 4) | dp::divide({.ranks = 4, .max_tokens = 128}), says("lanes"));
}

TEST_CASE("an unshuffled evaluation gives each lane its own files, in sequence") {
    dp::order const samples = dp::indices(6403) | dp::in_lanes(8);
    dp::plan const plan = samples | dp::batch({.size = 16, .batches_per_step = 8});
    index_list all;
    for (std::uint64_t rank = 0; rank < 8; ++rank)
        for (dp::step_view const step : plan | dp::deal({.rank = rank, .ranks = 8}))
            if (!step[0].is_filler()) std::ranges::copy(step[0], std::back_inserter(all));
    CHECK(all == listed(dp::indices(6403)));
    index_list const files = column_of(6403, [](dp::index sample) { return sample / 100; });
    check_read_once(plan, files, {.blocks_held = 2});
    check_read_once(packed(samples, sorted_lengths(6403), 8), files);

    dp::plan const huge = dp::indices(1ULL << 50) | dp::in_lanes(4) | dp::batch({.size = 2, .batches_per_step = 4});
    CHECK(listed(huge[5][3]) == index_list{(3ULL << 48) + 10, (3ULL << 48) + 11});
}

TEST_CASE("a blend of sources with lanes keeps their blocks, its shares and its schedule") {
    index_list const lengths = sorted_lengths(3000);
    dp::blend_view const mixed =
        dp::blend({{blocks_in(4, dp::indices(3000), 1), 1}, {blocks_in(4, dp::indices(3000), 2), 0}},
                  {.size = 4501, .changes = {{2003, {1, 3}}}});
    CHECK(listed(mixed) == filled(mixed));
    index_list const blocks = column_of(mixed.items(), [&](dp::index sample) {
        return mixed.origin(sample).source * 1000 + mixed.origin(sample).item / block;
    });
    for (auto const& entry : planners()) {
        CAPTURE(entry.first);
        dp::plan const plan = entry.second(
            mixed, column_of(6000, [all = mixed.join({lengths, lengths})](dp::index k) { return all[k]; }), 4);
        check_laws(plan, mixed, {.rank_counts = {}});
        check_read_once(plan, blocks, {.blocks_held = held + 2, .shared_blocks = 3});
        for (dp::plan const& whole :
             {plan, plan | dp::balance(), packed(dp::remaining(resumed_at(plan, 9)), index_list(6000, 9), 4)}) {
            index_list const samples = delivered(whole);
            CHECK(std::ranges::is_partitioned(samples, [](dp::index sample) { return sample < 2003; }));
            auto const last = std::span(samples).last(600);
            auto const second = std::ranges::count_if(last, [](dp::index sample) { return sample >= 3000; });
            CHECK((second > 400 && second < 500));
        }
    }
}

TEST_CASE("lanes meet the copies of a repeated source at unrelated times") {
    dp::blend_view const mixed =
        dp::blend({{blocks_in(4, dp::indices(2000))}}, {.size = 8000, .exhausted = dp::exhausted::repeat});
    std::map<dp::index, std::set<std::uint64_t>> passes;
    std::map<dp::index, index_list> times;
    for (dp::index position = 0; position < mixed.size(); ++position) {
        passes[mixed.draw(position).item].insert(mixed.draw(position).pass);
        times[mixed[position]].push_back(position);
    }
    CHECK(passes.size() == 2000);
    CHECK(std::ranges::all_of(passes, [](auto const& entry) { return entry.second.size() == 4; }));
    CHECK(std::ranges::none_of(times, [](auto const& entry) { return entry.second[3] - entry.second[0] < 640; }));
}

TEST_CASE("token rows over documents with lanes come from a few blocks at a time") {
    index_list const lengths = sorted_lengths(4000);
    dp::token_rows const rows =
        blocks_in(8, dp::indices(4000)) | dp::concatenate(lengths, {.length = 64, .overlap = 0});
    dp::testing::check_permutation(rows);
    index_list tokens(4000);
    for (dp::index const row : rows)
        for (dp::piece const part : rows.pieces(row)) tokens[part.sample] += part.length;
    CHECK(tokens == lengths);
    dp::plan const plan = rows | dp::batch({.size = 2, .batches_per_step = 8});
    for (bool const last : {false, true})
        check_read_once(plan,
                        column_of(rows.size(),
                                  [&](dp::index row) {
                                      return (last ? rows.pieces(row).back() : rows.pieces(row).front()).sample / block;
                                  }),
                        {.blocks_held = 2 * held});
    CHECK_FALSE(std::ranges::is_sorted(batches_of(plan | dp::deal({.rank = 0, .ranks = 8}))));
}

TEST_CASE("each pass of a small source is cut into other rows") {
    length_list const lengths = random_lengths(300, 40);
    for (dp::order const& documents : {shuffled(300), blocks_in(2, dp::indices(300))}) {
        dp::token_rows const rows = documents | dp::concatenate(lengths, {.length = 64, .overlap = 0, .passes = 4});
        length_list tokens(300);
        std::set<std::pair<dp::index, std::uint64_t>> starts;
        for (dp::index const row : rows) {
            starts.emplace(rows.pieces(row).front().sample, rows.pieces(row).front().offset);
            for (dp::piece const part : rows.pieces(row))
                tokens[part.sample] += static_cast<std::uint32_t>(part.length);
        }
        CHECK(std::ranges::equal(tokens, lengths, {}, {}, [](std::uint32_t length) { return 4 * length; }));
        CHECK(starts.size() * 10 > rows.size() * 9);
    }
    CHECK_THROWS_WITH(shuffled(300) | dp::concatenate(lengths, {.length = 64, .passes = 0}), says("passes is 0"));
    CHECK_THROWS_WITH(dp::blend({{dp::indices(9)}}, {.size = 9, .changes = {{4, {1}}}}) |
                          dp::concatenate(lengths, {.length = 64, .passes = 2}),
                      says("weights change"));
}

} // namespace
} // namespace lane_tests
