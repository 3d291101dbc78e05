#include "plans.hpp"

#include <dataparallel/order/blend.hpp>
#include <dataparallel/order/block_shuffle.hpp>
#include <dataparallel/testing/laws.hpp>

#include <set>

namespace {

std::vector<int> aspect_keys(std::size_t samples) {
    std::vector<int> keys(samples);
    for (std::size_t k = 0; k < samples; ++k) keys[k] = static_cast<int>(dp::detail::digest_of(k) % 7 / 3);
    return keys;
}

std::vector<std::vector<dp::index>> grouped_samples(dp::plan const& plan) {
    std::vector<std::vector<dp::index>> found;
    for (auto const step : plan)
        for (auto const batch : step) found.emplace_back(batch.begin(), batch.end());
    return found;
}

} // namespace

// A program for release 1.0 may have such a constant.
constexpr dp::batch_options constant_options{.size = 3};
static_assert(constant_options.size.value() == 3);

TEST_CASE("batch keeps groups apart, in the sequence of the order") {
    using batches = std::vector<std::vector<dp::index>>;
    std::vector<int> const keys{5, 9, 5, 5, 9, 2, 5, 9};
    CHECK(grouped_samples(dp::indices(8) | dp::batch({.size = 2, .groups = keys})) ==
          batches{{0, 2}, {1, 4}, {3, 6}, {5}, {7}});
    CHECK(grouped_samples(dp::indices(8) | dp::batch({.size = 2, .groups = keys, .window = 4})) ==
          batches{{0, 2}, {1}, {3}, {4, 7}, {5}, {6}});

    auto const full = dp::indices(8) | dp::batch(keys, {.size = 2, .tail = dp::tail::drop, .groups = keys});
    CHECK(grouped_samples(full) == batches{{0, 2}, {1, 4}, {3, 6}});
    CHECK(dp::stats(full).skipped_samples == 2);
    CHECK(full[1][0].tokens() == 18);

    CHECK_THROWS_WITH(dp::indices(9) | dp::batch({.groups = keys}), says("groups"));
    CHECK_THROWS_WITH(full | dp::divide({.max_tokens = 100}), says("groups"));
}

TEST_CASE("batch with groups keeps the laws") {
    auto const keys = aspect_keys(300);
    dp::order const mixed = dp::blend({{dp::indices(150), 1}, {dp::indices(150), 1}}, {.seed = 1, .size = 300});
    dp::order const in_lanes = dp::indices(300) | dp::block_shuffle({.block_size = 10, .buffer_blocks = 3, .lanes = 2});
    for (dp::order const& samples : {dp::order(shuffled(300, 7, 0)), mixed, in_lanes, dp::order(dp::indices(0))})
        for (dp::count const window : {dp::count(3), dp::count(70), dp::no_limit})
            for (dp::tail const tail : {dp::tail::keep, dp::tail::drop}) {
                auto const make = [&] {
                    return samples |
                           dp::batch(
                               {.size = 5, .batches_per_step = 6, .tail = tail, .groups = keys, .window = window});
                };
                dp::testing::check_laws(make(), samples);
                if (window != 3U) dp::testing::check_resume(make);
                for (auto const& batch : grouped_samples(make())) {
                    REQUIRE(std::ranges::all_of(batch, [&](dp::index k) { return keys[k] == keys[batch[0]]; }));
                    REQUIRE((tail == dp::tail::drop ? batch.size() == 5 : batch.size() <= 5));
                }
            }
}

TEST_CASE("batch with groups keeps ranks on their lanes, owns its keys and notices other ones") {
    auto const plan_with = [](int first_key) {
        auto keys = aspect_keys(20000);
        keys[0] = first_key;
        return dp::indices(20000) | dp::block_shuffle({.block_size = 100, .buffer_blocks = 4, .lanes = 4}) |
               dp::batch({.size = 8, .batches_per_step = 4, .groups = keys});
    };
    dp::plan const plan = plan_with(0);
    std::size_t blocks_read = 0;
    for (int rank = 0; rank < 4; ++rank) {
        std::set<dp::index> blocks;
        for (auto const step : plan | dp::deal({.rank = rank, .ranks = 4}))
            for (auto const batch : step)
                if (!batch.is_filler())
                    for (dp::index const sample : batch) blocks.insert(sample / 100);
        blocks_read += blocks.size();
    }
    CHECK(blocks_read <= 210);
    CHECK_THROWS_WITH(plan_with(1) | dp::resume(dp::make_checkpoint(plan, {.step = 5})), says("groups"));
}
