#include "corpus.hpp"

#include <dataparallel/collate/context_parallel.hpp>
#include <dataparallel/mesh/mesh.hpp>
#include <dataparallel/plan/pack.hpp>

#include <random>

namespace {

ints slot_numbers(std::size_t slots) {
    ints numbers(slots);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

ints slots_of(std::size_t slots, dp::cp_bounds bounds, dp::cp_shard cp, dp::cp_split split) {
    ints mine(slots);
    mine.resize(dp::cp_slice(slot_numbers(slots), bounds, mine, cp, split).size());
    return mine;
}

batch32 sliced(batch32 const& whole, dp::cp_shard cp, dp::cp_options const& options = {}) {
    batch32 slice;
    dp::cp_slice(whole, slice, cp, options);
    return slice;
}

} // namespace

TEST_CASE("packed sequences are each cut in a zigzag") {
    dp::mesh const mesh({.cp = 2}, {.rank = 0, .ranks = 2});
    auto const texts = counting({5, 3});
    auto const plan = dp::indices(2) | dp::pack(ints{5, 3}, {.max_tokens = 12, .multiple_of = mesh.multiple_of()});
    batch32 whole;
    dp::collate(plan[0][0], lookup_in(texts), whole);
    CHECK(whole.offsets == ints{0, 5, 8});
    CHECK(whole.padded_offsets == ints{0, 8, 12});
    CHECK(slots_of(12, whole.padded_offsets, mesh.cp_shard(), dp::cp_split::zigzag) == ints{0, 1, 6, 7, 8, 11});

    auto const slice = sliced(whole, mesh.cp_shard());
    CHECK(slice.tokens == ints{10, 11, 0, 0, 15, 0});
    CHECK(slice.offsets == whole.offsets);
    CHECK(slice.padded_offsets == whole.padded_offsets);
    CHECK(slice.shape == dp::token_shape{1, 6, 2, 5, 8, 8, 6, false});
    CHECK(sliced(whole, mesh.cp_shard(), {.scope = dp::cp_scope::row}).tokens == ints{10, 11, 12, 16, 17, 0});
}

TEST_CASE("labels are shifted before they are sliced") {
    auto const whole = collated(counting({8}));
    auto const slice = sliced(whole, {.rank = 0, .ranks = 2});
    CHECK(slice.tokens == ints{10, 11, 16, 17});
    CHECK(slice.labels == ints{11, 12, 17, ignored});
    CHECK(slice.positions == ints{0, 1, 6, 7});
    CHECK(sliced(whole, {.rank = 0, .ranks = 2}, {.split = dp::cp_split::contiguous}).labels == ints{11, 12, 13, 14});
}

TEST_CASE("a rank may hold nothing but padding") {
    auto const slice = sliced(collated({{5}}, {.multiple_of = 4}), {.rank = 1, .ranks = 2});
    CHECK(slice.mask == std::vector<std::uint8_t>{0, 0});
    CHECK(slice.labels == ints{ignored, ignored});
}

TEST_CASE("a single rank takes a batch of any lengths whole") {
    auto const whole = collated(counting({3, 2}));
    CHECK(sliced(whole, {}) == whole);
}

TEST_CASE("rows are sliced one by one, into the buffers that are wanted") {
    ints tokens(8);
    ints labels(8);
    ints mine(8);
    auto const whole =
        dp::collate(counting({4, 4}), dp::token_buffers<std::int32_t>{.tokens = tokens, .labels = labels});
    auto const slice = dp::cp_slice(whole, dp::token_buffers<std::int32_t>{.tokens = mine}, {.rank = 1, .ranks = 2},
                                    {.scope = dp::cp_scope::row});
    CHECK(mine == ints{11, 12, 15, 16, 0, 0, 0, 0});
    CHECK(slice.shape.rows == 2);
    CHECK(slice.shape.width == 2);
    batch32 owned;
    CHECK_THROWS_WITH(dp::cp_slice(whole, owned, {.rank = 1, .ranks = 2}), says("padded_offsets"));
}

TEST_CASE("slices are disjoint, their inverse restores the whole, and zigzag evens out causal attention") {
    std::mt19937 random(4);
    for (int round = 0; round < 200; ++round) {
        auto const ranks = static_cast<int>(1 + random() % 5);
        auto const split = round % 2 == 0 ? dp::cp_split::zigzag : dp::cp_split::contiguous;
        auto const unit = static_cast<int>(dp::mesh({.cp = ranks}, {.ranks = ranks}).multiple_of({.split = split}));
        ints offsets{0};
        for (int k = 0; k < 4; ++k) offsets.push_back(offsets.back() + unit * static_cast<int>(random() % 4));
        auto const bounds = round % 3 == 0 ? dp::cp_bounds(unit) : dp::cp_bounds(offsets);
        ints restored(dp::count(offsets.back()), -1);
        ints slot_sums;
        for (int rank = 0; rank < ranks; ++rank) {
            auto const mine = slots_of(restored.size(), bounds, {rank, ranks}, split);
            REQUIRE(mine.size() * dp::count(ranks) == restored.size());
            dp::cp_unslice(mine, bounds, restored, {rank, ranks}, split);
            slot_sums.push_back(std::accumulate(mine.begin(), mine.end(), 0));
        }
        REQUIRE(restored == slot_numbers(restored.size()));
        if (split == dp::cp_split::zigzag) REQUIRE(std::ranges::count(slot_sums, slot_sums[0]) == ranks);
    }
}

TEST_CASE("slicing refuses what does not divide or fit") {
    constexpr dp::cp_shard cp{.rank = 0, .ranks = 2};
    auto whole = collated(counting({4, 6}), {.layout = dp::batch_layout::packed});
    CHECK_THROWS_WITH(sliced(whole, cp), says("at slot 4 has 6 slots") && says("4 equal") && says("multiple_of"));
    CHECK_THROWS_WITH(sliced(whole, {.rank = 2, .ranks = 2}), says("rank is 2"));
    CHECK_THROWS_WITH(sliced(whole, {.ranks = 0}), says("ranks is 0"));
    CHECK_THROWS_WITH(dp::cp_slice(whole, whole, cp), says("same memory"));
    whole.labels.pop_back();
    CHECK_THROWS_WITH(sliced(whole, {}), says("`labels` has 9 values"));

    ints eight(8);
    ints three(3);
    CHECK_THROWS_WITH(dp::cp_slice(eight, 8, three, cp), says("room for 3") && says("has 4"));
    CHECK_THROWS_WITH(dp::cp_unslice(three, 8, eight, cp), says("has 3 values"));
    CHECK_THROWS_WITH(dp::cp_slice(eight, 12, three, cp), says("not whole rows of 12"));
    CHECK_THROWS_WITH(dp::cp_slice(eight, 0, three, cp), says("not whole rows of 0"));
    CHECK_THROWS_WITH(dp::cp_slice(eight, 8, three, {.ranks = std::uint64_t{1} << 63}), says("equal parts"));
    for (ints const& offsets : corpus{{}, {4, 8}, {0, 4}, {0, 12, 8}, {0, -4, 8}})
        CHECK_THROWS_WITH(dp::cp_slice(eight, offsets, three, cp), says("do not rise from 0"));
}

TEST_CASE("only the chosen arrays are collated and sliced") {
    auto const texts = counting({8, 4, 12});
    dp::collate_options options{.layout = dp::batch_layout::packed};
    batch32 const all = collated(texts, options);
    batch32 chosen = all;
    batch32 slice = all;
    for (unsigned bits = 0; bits < 64; ++bits) {
        auto const has = [&](unsigned k) { return (bits >> k & 1U) != 0; };
        options.arrays = {has(0), has(1), has(2), has(3), has(4), has(5)};
        auto const just_chosen = [&](batch32 batch) {
            if (!has(0)) batch.labels.clear();
            if (!has(1)) batch.positions.clear();
            if (!has(2)) batch.segments.clear();
            if (!has(3)) batch.mask.clear();
            if (!has(4)) batch.offsets.clear();
            if (!has(5)) batch.padded_offsets.clear();
            return batch;
        };
        dp::collate(texts, chosen, options);
        REQUIRE(chosen == just_chosen(all));
        dp::cp_options const cut{.scope = has(5) ? dp::cp_scope::sequence : dp::cp_scope::row};
        dp::cp_slice(chosen, slice, {.rank = 1, .ranks = 2}, cut);
        REQUIRE(slice == just_chosen(sliced(all, {.rank = 1, .ranks = 2}, cut)));
    }

    ints tokens(24);
    ints labels(24, 5);
    options.arrays = {};
    CHECK(dp::collate(texts, dp::token_buffers<std::int32_t>{.tokens = tokens, .labels = labels}, options)
              .labels.empty());
    CHECK(labels == ints(24, 5));
}
