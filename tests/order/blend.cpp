#include <dataparallel/order/blend.hpp>
#include <dataparallel/testing/laws.hpp>

#include <support/orders.hpp>

#include <numeric>

namespace {

std::vector<dp::blend_source> sources_with(std::vector<double> const& weights, std::uint64_t items = 1'000'000) {
    std::vector<dp::blend_source> sources;
    sources.reserve(weights.size());
    for (double const weight : weights) sources.push_back({.items = dp::indices(items), .weight = weight});
    return sources;
}

index_list draws_by_source(dp::blend_view const& mixed, std::size_t sources) {
    index_list draws(sources);
    for (dp::index const sample : filled(mixed)) ++draws[mixed.origin(sample).source];
    return draws;
}

/// The weights are whole numbers.
bool every_prefix_is_close(std::vector<double> const& weights, std::uint64_t size) {
    auto const mixed = dp::blend(sources_with(weights), {.size = size, .shuffle = false});
    double const total = std::accumulate(weights.begin(), weights.end(), 0.0);
    std::vector<double> draws(weights.size());
    for (std::uint64_t position = 0; position < size; ++position) {
        dp::blend_draw const draw = mixed.draw(position);
        if (static_cast<double>(draw.item) != draws[draw.source]++) return false;
        for (std::size_t source = 0; source < weights.size(); ++source)
            if (std::abs(draws[source] * total - static_cast<double>(position + 1) * weights[source]) >= total)
                return false;
    }
    return true;
}

/// The furthest that any prefix is from the sum of a source's shares. Requires that each source is read in sequence,
/// and never while its weight is 0.
double furthest_from_shares(std::vector<double> weights, std::vector<dp::weight_change> const& changes,
                            std::uint64_t size, dp::blend_shares shares = dp::blend_shares::rounded) {
    constexpr std::uint64_t items = 1ULL << 32;
    auto const mixed =
        dp::blend(sources_with(weights, items), {.size = size, .shuffle = false, .changes = changes, .shares = shares});
    std::vector<double> lags(weights.size());
    index_list next(weights.size());
    auto change = changes.begin();
    double furthest = 0;
    dp::index position = 0;
    for (dp::index const sample : filled(mixed)) {
        if (change != changes.end() && change->position.value() == position) weights = change++->weights;
        std::uint64_t const drawn = sample / items;
        if (weights[drawn] == 0 || sample % items != next[drawn]++) FAIL("a wrong draw at position " << position);
        double const total = std::accumulate(weights.begin(), weights.end(), 0.0);
        --lags[drawn];
        for (std::size_t source = 0; source < lags.size(); ++source)
            furthest = std::max(furthest, std::abs(lags[source] += weights[source] / total));
        ++position;
    }
    return furthest;
}

/// Whole numbers of any magnitude up to 2^`bits`; about a third are 0.
std::vector<double> uneven_weights(dp::detail::random_stream& random, std::size_t sources, std::uint64_t bits = 12) {
    std::vector<double> weights(sources);
    for (double& weight : weights)
        if (random.below(3) != 0) weight = static_cast<double>(1 + random.below(2ULL << random.below(bits)));
    ++weights[random.below(sources)];
    return weights;
}

constexpr auto exact_shares = dp::blend_shares::exact;

std::vector<dp::blend_source> weighted_by_size(index_list const& sizes, double scale = 1) {
    std::vector<dp::blend_source> sources;
    sources.reserve(sizes.size());
    for (std::uint64_t const size : sizes)
        sources.push_back({.items = dp::indices(size), .weight = static_cast<double>(size) * scale});
    return sources;
}

} // namespace

TEST_CASE("a blend gives each source its share") {
    CHECK(draws_by_source(dp::blend(sources_with({1, 1, 1}), {.size = 10}), 3) == index_list{4, 3, 3});
    CHECK(draws_by_source(dp::blend(sources_with({999, 1}), {.size = 10'000}), 2) == index_list{9990, 10});
    CHECK(draws_by_source(dp::blend(sources_with({0.3, 0, 0.7}), {.size = 1000}), 3) == index_list{300, 0, 700});
    CHECK(dp::blend(sources_with({1, 2}), {.size = 0}).empty());
}

TEST_CASE("every prefix of a blend is less than one draw from its share") {
    std::vector<double> one_large(51, 1);
    one_large[0] = 50;
    CHECK(every_prefix_is_close({999, 1}, 10'000));
    CHECK(every_prefix_is_close({40, 40, 40, 1, 1, 1, 1, 1}, 400));
    CHECK(every_prefix_is_close(one_large, 300));
    dp::detail::random_stream random(2);
    for (int round = 0; round < 150; ++round) {
        std::vector<double> weights(1 + random.below(12));
        for (double& weight : weights) weight = static_cast<double>(random.below(2ULL << random.below(9)));
        ++weights[random.below(weights.size())];
        CAPTURE(weights);
        REQUIRE(every_prefix_is_close(weights, 1 + random.below(1500)));
    }
}

TEST_CASE("a blend by tokens goes through each source's mean length") {
    auto const mixed =
        dp::blend({{.items = dp::indices(500), .tokens = 500}, {.items = dp::indices(70), .tokens = 700}},
                  {.size = 110, .unit = dp::blend_unit::tokens});
    CHECK(draws_by_source(mixed, 2) == index_list{100, 10});
}

TEST_CASE("after a change of weights each source goes on where it was") {
    auto const mixed = dp::blend(sources_with({1, 1}), {.size = 406, .shuffle = false, .changes = {{6, {1, 3}}}});
    index_list next{3, 3};
    for (dp::index position = 6; position < mixed.size(); ++position)
        REQUIRE(mixed.draw(position).item == next[mixed.draw(position).source]++);
    CHECK(next == index_list{103, 303});
}

TEST_CASE("changes of weights neither starve nor overdraw a rare source") {
    std::vector<dp::weight_change> annealing;
    for (int k = 1; k < 200; ++k) annealing.push_back({1000 * k, {7000.0 - 20 * k, 2999.0 + 20 * k, 1}});
    CHECK(furthest_from_shares({7000, 2999, 1}, annealing, 200'000) < 1.5);
    std::vector<dp::weight_change> restated;
    std::vector<dp::weight_change> in_turns;
    for (int k = 1; k < 1000; ++k) {
        restated.push_back({2 * k, {1, 1, 1}});
        in_turns.push_back({k, {1.0 - k % 2, 1.0 * (k % 2), 1}});
    }
    CHECK(furthest_from_shares({1, 1, 1}, restated, 2000) < 1);
    CHECK(furthest_from_shares({1, 0, 1}, in_turns, 1000) < 1.5);
}

TEST_CASE("over random changes each source stays near the sum of its shares") {
    dp::detail::random_stream random(3);
    for (int round = 0; round < 40; ++round) {
        std::size_t const sources = 1 + random.below(2ULL << random.below(5));
        std::vector<dp::weight_change> changes;
        std::uint64_t size = 0;
        changes.reserve(200);
        for (int k = 0; k < 200; ++k)
            changes.push_back({size += 1 + random.below(1ULL << random.below(9)), uneven_weights(random, sources, 30)});
        CAPTURE(round);
        REQUIRE(furthest_from_shares(uneven_weights(random, sources), changes, size + 100) < 3);
    }
}

TEST_CASE("changes that are chosen to drive sources from their shares cannot drive them far", "[slow]") {
    constexpr std::size_t sources = 6;
    dp::detail::random_stream random(4);
    dp::detail::blend_schedule schedule(sources);
    std::vector<double> lags(sources);
    auto const spread = [](std::vector<double> const& values) {
        return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    };
    std::vector<dp::weight_change> changes;
    std::uint64_t size = 0;
    for (int k = 0; k < 400; ++k) {
        dp::detail::blend_schedule worst = schedule;
        std::vector<double> worst_lags(sources);
        std::uint64_t worst_length = 0;
        changes.push_back({size});
        for (int attempt = 0; attempt < 60; ++attempt) {
            std::vector<double> const weights = uneven_weights(random, sources);
            index_list whole;
            for (double const weight : weights) whole.push_back(static_cast<std::uint64_t>(weight));
            std::uint64_t const length = 1 + random.below(1ULL << random.below(7));
            dp::detail::blend_schedule tried = schedule;
            tried.add_phase(whole, length);
            std::vector<double> after = lags;
            double const total = std::accumulate(weights.begin(), weights.end(), 0.0);
            for (std::size_t source = 0; source < sources; ++source)
                after[source] += static_cast<double>(length) * weights[source] / total;
            tried.for_each(size, length, [&](dp::detail::source_draw drawn) { --after[drawn.source]; });
            if (spread(after) < spread(worst_lags)) continue;
            worst = std::move(tried);
            worst_lags = after;
            worst_length = length;
            changes.back().weights = weights;
        }
        schedule = std::move(worst);
        lags = worst_lags;
        size += worst_length;
    }
    std::vector<double> const first = changes.front().weights;
    changes.erase(changes.begin());
    changes.push_back({size, {1, 10, 100, 1000, 10'000, 1}});
    CHECK(furthest_from_shares(first, changes, size + 50'000) < 7);
    auto const stopped = dp::blend(sources_with(first, 1500), {.exhausted = dp::exhausted::stop, .changes = changes});
    auto const repeated = dp::blend(sources_with(first, 1500),
                                    {.size = size + 50'000, .exhausted = dp::exhausted::repeat, .changes = changes});
    CHECK(filled(repeated) == listed(repeated));
    CHECK(repeated.draw(stopped.size()).pass == 1);
    index_list const draws = draws_by_source(stopped, sources);
    CHECK(*std::max_element(draws.begin(), draws.end()) == 1500);
}

TEST_CASE("a larger size or a later change keeps a blend's earlier positions, and a stop is the first overdraw") {
    dp::detail::random_stream random(5);
    for (int round = 0; round < 60; ++round) {
        std::size_t const number = 1 + random.below(9);
        auto const sources = sources_with(uneven_weights(random, number), 1 + random.below(200));
        dp::blend_options options{.seed = round, .size = 2000, .exhausted = dp::exhausted::repeat};
        for (std::uint64_t at = 1 + random.below(99); at < 2000; at += 1 + random.below(300))
            options.changes.push_back({at, uneven_weights(random, number, 40)});
        auto const whole = dp::blend(sources, options);
        index_list const all = filled(whole);
        CAPTURE(round);
        REQUIRE(all == listed(whole));

        options.exhausted = dp::exhausted::stop;
        std::uint64_t first_repeat = 0;
        while (first_repeat < all.size() && whole.draw(first_repeat).pass == 0) ++first_repeat;
        REQUIRE(dp::blend(sources, options).size() == first_repeat);

        options.exhausted = dp::exhausted::repeat;
        std::uint64_t const size = random.below(2000);
        options.size = size;
        std::erase_if(options.changes, [size](auto const& change) { return change.position.value() >= size; });
        index_list const prefix = filled(dp::blend(sources, options));
        REQUIRE(std::equal(prefix.begin(), prefix.end(), all.begin()));
    }
}

TEST_CASE("ten thousand changes over a trillion draws keep the count") {
    dp::blend_options options{.size = 1'000'000'000'000, .shuffle = false};
    for (std::int64_t k = 1; k < 10'000; ++k) {
        auto const moved = static_cast<double>(k);
        options.changes.push_back({k * 100'000'000, {20'000 - moved, 9999 + moved, 1}});
    }
    auto const mixed = dp::blend(sources_with({20'000, 9999, 1}, 1ULL << 40), options);
    std::vector<double> const due{150'005'000e8 / 30'000, 149'985'000e8 / 30'000, 1e12 / 30'000};
    index_list drawn(3);
    for (dp::index position = mixed.size() - 60'000; position < mixed.size(); ++position)
        drawn[mixed.draw(position).source] = mixed.draw(position).item + 1;
    for (std::size_t source = 0; source < 3; ++source)
        CHECK(std::abs(static_cast<double>(drawn[source]) - due[source]) < 1.5);
}

TEST_CASE("a blend weighted by size gives each item exactly once", "[slow]") {
    auto const sources = weighted_by_size({2'000'003, 700'001, 0, 12'345, 1});
    CHECK_THROWS_WITH(dp::blend(weighted_by_size({500'000'011, 700'001}), {.size = 500'700'012}),
                      says("set shares to exact"));
    auto const mixed = dp::blend(sources, {.seed = 1, .size = 2'712'350, .shares = exact_shares});
    CHECK_NOTHROW(dp::testing::check_permutation(filled(mixed)));
}

TEST_CASE("sources that are weighted by size, however scaled, run out together") {
    dp::detail::random_stream random(6);
    for (int round = 0; round < 100; ++round) {
        index_list sizes(1 + random.below(40));
        for (std::uint64_t& size : sizes) size = random.below(2ULL << random.below(44));
        sizes.push_back(1ULL << 32);
        std::uint64_t const total = std::accumulate(sizes.begin(), sizes.end(), std::uint64_t{0});
        CAPTURE(sizes);
        REQUIRE(dp::blend(weighted_by_size(sizes), {.size = total, .shares = exact_shares}).size() == total);
        auto sources = weighted_by_size(sizes, 1 / static_cast<double>(total));
        REQUIRE(dp::blend(sources, {.exhausted = dp::exhausted::stop, .shares = exact_shares}).size() == total);
        for (dp::blend_source& source : sources) {
            source.tokens = source.items.size() * (1 + random.below(4000)) + source.items.size() / 3;
            source.weight = static_cast<double>(source.tokens.value());
        }
        REQUIRE(dp::blend(sources, {.size = total, .unit = dp::blend_unit::tokens, .shares = exact_shares}).size() ==
                total);
    }
}

TEST_CASE("a share that is too small to round is refused, or kept exactly") {
    CHECK_THROWS_WITH(dp::blend(sources_with({1, 1e-8}), {.size = 1}), says("source 1 has a share"));
    auto const mixed = dp::blend(sources_with({1, 1e-8}, 1ULL << 40),
                                 {.size = 1'000'000'000, .shuffle = false, .shares = exact_shares});
    CHECK(mixed.draw(999'999'999) == dp::blend_draw{0, 999'999'989, 0});
    CHECK(dp::blend(sources_with({1, 1e-300}, 9), {.exhausted = dp::exhausted::stop, .shares = exact_shares}).size() ==
          9);
    dp::detail::random_stream random(7);
    for (int round = 0; round < 60; ++round) {
        std::vector<double> weights = uneven_weights(random, 1 + random.below(30));
        weights.push_back(1e-9);
        CAPTURE(weights);
        REQUIRE(furthest_from_shares(weights, {}, 3000, exact_shares) < 1.68);
    }
}

TEST_CASE("an exhausted source repeats, stops the blend or is an error") {
    std::vector<dp::blend_source> const sources{{.items = dp::indices(9)}, {.items = dp::indices(2)}};
    CHECK_THROWS_WITH(dp::blend(sources, {.size = 6}), says("source 1 runs out") && says("position 5"));
    CHECK(dp::blend(sources, {.size = 5}).size() == 5);
    CHECK(dp::blend(sources, {.size = 6, .exhausted = dp::exhausted::stop}).size() == 5);
    CHECK(dp::blend(sources, {.exhausted = dp::exhausted::stop, .changes = {{3, {1, 0}}}}).size() == 10);
    CHECK(dp::blend(sources, {.size = 6, .exhausted = dp::exhausted::repeat}).draw(5).pass == 1);
}

TEST_CASE("each pass over a source is a new permutation, in bulk or singly") {
    std::vector<dp::blend_source> const sources{{.items = dp::indices(50), .weight = 1},
                                                {.items = dp::indices(5000), .weight = 70}};
    auto const mixed = dp::blend(
        sources, {.seed = 3, .size = 14'000, .exhausted = dp::exhausted::repeat, .changes = {{5001, {1, 50}}}});
    CHECK(filled(mixed) == listed(mixed));
    std::map<std::pair<std::uint64_t, std::uint64_t>, index_list> passes;
    for (dp::index position = 0; position < mixed.size(); ++position) {
        auto const [source, item, pass] = mixed.draw(position);
        passes[{source, pass}].push_back(item);
    }
    for (std::uint64_t source = 0; source < 2; ++source) {
        CHECK(passes[{source, 1}].size() == sources[source].items.size());
        CHECK_NOTHROW(dp::testing::check_permutation(passes[{source, 1}]));
        CHECK(passes[{source, 0}] != passes[{source, 1}]);
    }
}

TEST_CASE("a blend of other orders gives their items, and joins their lengths") {
    auto const mixed =
        dp::blend({{.items = std::vector{7, 2}}, {.items = std::vector{1}}}, {.size = 3, .shuffle = false});
    CHECK(listed(mixed) == index_list{0, 2, 1});
    CHECK(mixed.origin(1) == dp::blend_origin{0, 2});
    dp::column const lengths = mixed.join({std::views::iota(10, 20), std::vector{30, 31}});
    CHECK(index_list{lengths[0], lengths[1], lengths[2]} == index_list{17, 12, 31});
    CHECK_THROWS_WITH(mixed.join({}), says("0 columns for 2 sources"));
}

TEST_CASE("a blend of a trillion draws gives its last position", "[slow]") {
    std::vector<double> weights(30);
    for (std::size_t k = 0; k < weights.size(); ++k) weights[k] = std::sqrt(static_cast<double>(k + 1));
    double const total = std::accumulate(weights.begin(), weights.end(), 0.0);
    auto const mixed = dp::blend(sources_with(weights, 1ULL << 40), {.size = 1'000'000'000'000, .shuffle = false});
    dp::blend_draw const last = mixed.draw(mixed.size() - 1);
    CHECK(static_cast<double>(last.item) == Approx(1e12 * weights[last.source] / total).epsilon(1e-4));
}

TEST_CASE("a blend refuses bad sources and changes") {
    auto const two = sources_with({1, 1});
    CHECK_THROWS_WITH(dp::blend({{dp::indices(0)}, {dp::indices(2)}, {dp::indices(1)}}, {.size = 1}),
                      says("source 0 is empty"));
    CHECK_THROWS_WITH(dp::blend({}, {.size = 1}), says("0 sources"));
    CHECK_THROWS_WITH(dp::blend(two, {}), says("size is not set"));
    CHECK_THROWS_WITH(dp::blend(sources_with({1, -1}), {.size = 1}), says("weight 1 is negative"));
    CHECK_THROWS_WITH(dp::blend(two, {.size = 1, .unit = dp::blend_unit::tokens}), says("source 0 has 0 tokens"));
    CHECK_THROWS_WITH(dp::blend(two, {.size = 1, .changes = {{5, {1}}}}), says("1 weights for 2 sources"));
    CHECK_THROWS_WITH(dp::blend(two, {.size = 9, .changes = {{5, {1, 2}}, {5, {2, 1}}}}), says("ascending"));
}
