#include "plans.hpp"

#include <support/histograms.hpp>

#include <functional>
#include <numeric>

namespace {

/// One piece at a time, as the textbooks have it.
std::size_t plain_best_fit(length_list lengths, std::uint64_t capacity, std::uint64_t max_samples) {
    std::ranges::sort(lengths, std::greater());
    std::vector<std::pair<std::uint64_t, std::uint64_t>> bins; // Room and samples.
    for (std::uint64_t const length : lengths) {
        std::size_t best = bins.size();
        for (std::size_t k = 0; k < bins.size(); ++k)
            if (bins[k].first >= length && bins[k].second < max_samples &&
                (best == bins.size() || bins[k].first < bins[best].first))
                best = k;
        if (best == bins.size()) bins.emplace_back(capacity, 0);
        bins[best] = {bins[best].first - length, bins[best].second + 1};
    }
    return bins.size();
}

} // namespace

TEST_CASE("pack never needs more batches than best-fit decreasing") {
    CHECK(pack_all({4, 5, 4, 5}, {.max_tokens = 9}).size() == 2);
    dp::detail::random_stream random(3);
    for (std::uint64_t round = 0; round < 29 * 30; ++round) {
        std::uint64_t const capacity = 5 + round % 29;
        std::uint64_t const cap = round % 3 == 0 ? 1 + random.below(5) : dp::no_limit.value();
        length_list const lengths =
            round < 29 ? length_list{4, 5, 4, 5} : random_lengths(random.below(120), 1 + random.below(capacity), round);
        CAPTURE(lengths, capacity, cap);
        REQUIRE(pack_all(lengths, {.max_tokens = capacity, .max_samples = cap}).size() <=
                plain_best_fit(lengths, capacity, cap));
    }
}

TEST_CASE("where the cap on samples binds too, short samples are spread") {
    length_list const lengths = random_lengths(20'000, 500);
    dp::plan_stats const stats = dp::stats(pack_all(lengths, {.max_tokens = 8192, .max_samples = 34}));
    CHECK(stats.fill > 0.99);
    CHECK(stats.batches < plain_best_fit(lengths, 8192, 34) * 9 / 10);
}

TEST_CASE("where it costs no batch, each batch mixes long and short samples") {
    dp::plan const plan = pack_all(random_lengths(50'000, 512), {.max_tokens = 8192});
    auto const usual =
        std::ranges::count_if(plan, [](auto step) { return step.samples() > 24 && step.samples() < 44; });
    CHECK(static_cast<double>(usual) > 0.95 * static_cast<double>(plan.size()));
}

TEST_CASE("generated lengths pack within 0.2% of the lower bound") {
    length_list peaked = random_lengths(20'000, 128); // The sum of three draws: few are very short or very long.
    for (std::uint64_t const seed : {2U, 3U})
        std::ranges::transform(peaked, random_lengths(peaked.size(), 128, seed), peaked.begin(), std::plus());
    length_list at_cap = random_lengths(20'000, 680); // A quarter are cut to the budget.
    for (auto& length : at_cap) length = std::min(length, 512U);
    for (auto const& [lengths, budget] : {std::pair{peaked, 1024U},
                                          {at_cap, 512U},
                                          {long_tailed_lengths(20'000, 2048), 2048U},
                                          {long_tailed_lengths(8000, 131'072), 131'072U}}) {
        std::uint64_t const tokens = std::accumulate(lengths.begin(), lengths.end(), std::uint64_t{0});
        std::uint64_t const bound = (tokens + budget - 1) / budget;
        CHECK(pack_all(lengths, {.max_tokens = budget}).size() <= bound + bound / 500);
    }
    dp::plan_stats const padded = dp::stats(bucket_all(at_cap, {.max_tokens = 4096}));
    CHECK(padded.padding <= 0.002);
    CHECK(padded.fill > 0.9);
}

TEST_CASE("real lengths pack as tightly as with any peer", "[slow]") {
    if (!have_histograms()) {
        WARN(no_histograms);
        return;
    }
    length_list const wikipedia = real_lengths("wikipedia_512");
    CHECK(pack_all(wikipedia, {.max_tokens = 512}).size() <= 8'135'800);
    CHECK(pack_all(real_lengths("squad_384"), {.max_tokens = 384}).size() <= 40'631);
    CHECK(pack_all(real_lengths("openchat_2048"), {.max_tokens = 2048}).size() <= 4673);
    CHECK(pack_all(real_lengths("mooncake_conversation"), {.max_tokens = 131'072}).size() == 1137);
    dp::plan_stats const padded = dp::stats(bucket_all(wikipedia, {.max_tokens = 4096}));
    CHECK(padded.padding <= 0.001);
    CHECK(padded.fill > 0.9);
}
