#include <dataparallel/order/block_shuffle.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/checkpoint.hpp>

#include <support/catch.hpp>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <vector>

namespace {

std::vector<dp::index> values_of(dp::order const& order) {
    std::vector<dp::index> values(order.size());
    dp::fill(order, 0, values);
    return values;
}

std::vector<dp::index> shuffled_blocks(std::uint64_t size, dp::block_shuffle_options const& options) {
    return values_of(dp::indices(size) | dp::block_shuffle(options));
}

std::set<dp::index> blocks_in(std::span<dp::index const> samples, std::uint64_t block_size) {
    std::set<dp::index> blocks;
    for (dp::index const sample : samples) blocks.insert(sample / block_size);
    return blocks;
}

/// Checks that it is a permutation, the same by every path, and that a lane never has more blocks open than its buffer.
void check_block_shuffle(std::uint64_t size, dp::block_shuffle_options const& options,
                         dp::detail::random_stream& random) {
    CAPTURE(size, options.block_size.value(), options.buffer_blocks.value(), options.lanes.value(),
            options.batch_size.value());
    dp::order const order = dp::indices(size) | dp::block_shuffle(options);
    auto values = values_of(order);
    for (int trial = 0; size != 0 && trial < 12; ++trial) {
        dp::index const first = random.below(size);
        std::vector<dp::index> part(1 + random.below(std::min<std::uint64_t>(size - first, 70)));
        dp::fill(order, first, part);
        REQUIRE(std::ranges::equal(part, std::span(values).subspan(first, part.size())));
        REQUIRE(order[first] == values[first]);
    }
    std::vector<std::uint64_t> block_of;
    for (std::uint64_t block = 0; block_of.size() < size; ++block)
        block_of.insert(
            block_of.end(),
            std::min(size, options.block_sizes ? (*options.block_sizes)[block] : options.block_size.value()), block);
    std::map<std::uint64_t, std::map<std::uint64_t, std::uint64_t>> left; // By lane and block.
    auto const lane_of = [&](dp::index position) {
        return position / std::max<std::uint64_t>(1, options.batch_size) % options.lanes;
    };
    for (dp::index position = 0; position < size; ++position) ++left[lane_of(position)][block_of.at(values[position])];
    std::map<std::uint64_t, std::set<std::uint64_t>> open;
    std::uint64_t most_open = 0;
    for (dp::index position = 0; position < size; ++position) {
        std::uint64_t const lane = lane_of(position);
        std::uint64_t const block = block_of[values[position]];
        open[lane].insert(block);
        most_open = std::max<std::uint64_t>(most_open, open[lane].size());
        if (--left[lane][block] == 0) open[lane].erase(block);
    }
    if (options.lanes == 1 || options.batch_size != 0)
        REQUIRE(most_open <= options.buffer_blocks.value());
    else if (!options.block_sizes)
        REQUIRE(most_open <= options.buffer_blocks.value() + 2);
    std::ranges::sort(values);
    REQUIRE(values == values_of(dp::indices(size)));
}

/// Pearson's statistic against equal shares of `kinds` outcomes.
template <class Counts>
double chi_squared(Counts const& counts, double kinds) {
    double total = 0;
    double squares = 0;
    for (auto const& [outcome, times] : counts) total += times, squares += times * times;
    return squares * kinds / total - total;
}

} // namespace

TEST_CASE("a block shuffle is a permutation for every shape") {
    dp::detail::random_stream random(1);
    for (std::uint64_t trial = 0; trial < 1500; ++trial) {
        bool const large = trial % 100 == 99;
        std::uint64_t const size = large ? 4000 + random.below(30'000) : trial < 300 ? trial / 10 : random.below(400);
        dp::block_shuffle_options options{.seed = trial,
                                          .block_size = 1 + random.below(large ? 2000 : 20),
                                          .buffer_blocks = 1 + random.below(12),
                                          .lanes = 1 + random.below(2) * random.below(9),
                                          .batch_size = 1 + random.below(40),
                                          .choice =
                                              trial % 3 == 0 ? dp::block_choice::random : dp::block_choice::stratified};
        check_block_shuffle(size, options, random);
        if (trial % 5 == 4) {
            options.batch_size = 0;
            check_block_shuffle(size, options, random);
        }
        std::vector<std::uint64_t> sizes;
        for (std::uint64_t left = size; left != 0; left -= sizes.back())
            sizes.push_back(random.below(std::min(left, options.block_size.value()) + 1));
        options.block_size = 0;
        options.block_sizes = sizes;
        if (trial % 4 == 3) check_block_shuffle(size, options, random);
    }
    check_block_shuffle(9001, {.block_size = 1, .buffer_blocks = 2000}, random);
    check_block_shuffle(9001, {.block_size = 2, .buffer_blocks = 1}, random);
    check_block_shuffle(9001, {.block_size = dp::no_limit, .buffer_blocks = dp::no_limit}, random);
}

TEST_CASE("a block shuffle of 2^40 samples and more gives any position at once") {
    for (std::uint64_t const size : {(std::uint64_t{1} << 40) + 3, dp::detail::max_order_size}) {
        for (std::uint64_t const block_size : {std::uint64_t{1000}, std::uint64_t{1} << 23, std::uint64_t{3} << 35}) {
            dp::order const order =
                dp::indices(size) |
                dp::block_shuffle({.block_size = block_size, .buffer_blocks = 500, .lanes = 3, .batch_size = 900});
            std::vector<dp::index> last(4000);
            dp::fill(order, size - last.size(), last);
            for (std::size_t k = 0; k < last.size(); k += 37) CHECK(last[k] == order[size - last.size() + k]);
            CHECK(std::ranges::max(last) < size);
            CHECK(std::set(last.begin(), last.end()).size() == last.size());
        }
    }
}

TEST_CASE("a buffer is whole blocks, and a stratified one has one from each range") {
    for (auto const choice : {dp::block_choice::stratified, dp::block_choice::random}) {
        auto const values =
            shuffled_blocks(60'000, {.seed = 7, .block_size = 100, .buffer_blocks = 12, .choice = choice});
        int even_buffers = 0;
        for (std::size_t first = 0; first < values.size(); first += 1200) {
            auto const buffer = std::span(values).subspan(first, 1200);
            CHECK(blocks_in(buffer, 100).size() == 12);
            CHECK(blocks_in(buffer.first(128), 100).size() >= 11);
            even_buffers += blocks_in(buffer, 5000).size() == 12 ? 1 : 0;
        }
        CHECK(even_buffers == (choice == dp::block_choice::stratified ? 50 : 0));
    }
}

TEST_CASE("an epoch does not end on a small buffer") {
    auto const values = shuffled_blocks(2500, {.block_size = 100, .buffer_blocks = 12});
    CHECK(blocks_in(std::span(values).first(900), 100).size() == 9);
    CHECK(blocks_in(std::span(values).last(200), 100).size() == 8);
}

TEST_CASE("a block shuffle favours no order, place or companion") {
    std::map<std::vector<dp::index>, double> one_buffer;
    std::map<std::vector<dp::index>, double> blocks_alone;
    std::map<std::pair<dp::index, dp::index>, double> across_buffers;
    std::map<std::ptrdiff_t, double> short_block_at;
    for (int seed = 0; seed < 6000; ++seed) {
        ++one_buffer[shuffled_blocks(5, {.seed = seed, .block_size = 2, .buffer_blocks = 3})];
        ++blocks_alone[shuffled_blocks(5, {.epoch = seed, .block_size = 1, .buffer_blocks = 1})];
        auto const values = shuffled_blocks(36, {.seed = seed, .block_size = 3, .buffer_blocks = 3});
        ++across_buffers[{values[0] % 3 + values[0] / 12 * 3, values[9] % 3 + values[9] / 12 * 3}];
        auto const uneven = shuffled_blocks(13, {.seed = seed, .block_size = 2, .buffer_blocks = 1});
        ++short_block_at[std::ranges::find(uneven, 12U) - uneven.begin()];
    }
    // Each bound is the mean and more than four standard deviations.
    CHECK(chi_squared(one_buffer, 120) < 190);
    CHECK(chi_squared(blocks_alone, 120) < 190);
    CHECK(chi_squared(across_buffers, 81) < 140);
    CHECK(chi_squared(short_block_at, 7) < 25);
}

TEST_CASE("a block shuffle's values never change") {
    auto const digest = [](std::uint64_t size, dp::block_shuffle_options const& options) {
        dp::detail::digest all;
        for (dp::index const value : shuffled_blocks(size, options)) all.add(value);
        return dp::detail::to_hex(all.value());
    };
    CHECK(shuffled_blocks(11, {.seed = 7, .block_size = 2, .buffer_blocks = 2}) ==
          std::vector<dp::index>{6, 4, 7, 5, 1, 0, 8, 9, 3, 2, 10});
    CHECK(digest(60'001, {.seed = 7, .block_size = 100, .buffer_blocks = 12}) == "0c6ad771e880271a");
    CHECK(
        digest(60'001, {.seed = 7, .epoch = 1, .block_size = 1000, .buffer_blocks = 7, .lanes = 4, .batch_size = 32}) ==
        "022a2ebaea0fe8c6");
    CHECK(digest(60'001, {.seed = 7, .block_size = 3, .buffer_blocks = 12, .choice = dp::block_choice::random}) ==
          "43dcfb608953a6ac");
    CHECK(digest(99, {.seed = 7, .buffer_blocks = 2, .block_sizes = std::vector{10, 0, 50, 1, 30, 8}}) ==
          "4cfc6022b6b56c06");
}

TEST_CASE("a block shuffle refuses wrong options, and checkpoints of others") {
    auto const make = [](dp::block_shuffle_options const& options) {
        return dp::indices(100) | dp::block_shuffle(options);
    };
    CHECK_THROWS_WITH(make({.buffer_blocks = 2}), says("block_size is 0"));
    CHECK_THROWS_WITH(make({.block_size = 2}), says("buffer_blocks is 0"));
    CHECK_THROWS_WITH(make({.block_size = 2, .buffer_blocks = 2, .lanes = 0}), says("lanes is 0"));
    CHECK_THROWS_WITH(make({.block_size = 2, .buffer_blocks = 2, .lanes = dp::no_limit}), says("limit"));
    CHECK_THROWS_WITH(make({.block_size = 2, .buffer_blocks = 2, .lanes = dp::no_limit, .batch_size = 2}),
                      says("limit"));
    CHECK_THROWS_WITH(make({.buffer_blocks = 2, .block_sizes = std::vector{50, 49}}), says("sum to 99"));
    CHECK_THROWS_WITH(make({.block_size = 2, .buffer_blocks = 2, .block_sizes = std::vector{100}}),
                      says("one of them"));

    dp::order const lanes = make({.block_size = 5, .buffer_blocks = 2, .lanes = 2, .batch_size = 4});
    CHECK_THROWS_WITH(lanes | dp::batch({.size = 5, .batches_per_step = 2}), says("runs of 4 in 2 lanes"));
    CHECK_THROWS_WITH(lanes | dp::batch({.size = 4, .batches_per_step = 4}), says("runs of 4 in 2 lanes"));
    auto const at = dp::make_checkpoint(make({.block_size = 5, .buffer_blocks = 2}) | dp::batch({}), {.step = 3});
    CHECK_THROWS_WITH(make({.block_size = 5, .buffer_blocks = 3}) | dp::batch({}) | dp::resume(at),
                      says("order changed"));
}
