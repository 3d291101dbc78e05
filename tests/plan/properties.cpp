#include "plans.hpp"

#include <support/files.hpp>

#include <dataparallel/plan/stored.hpp>

#include <thread>

namespace {

/// A seeded random pipeline.
class random_shape {
public:
    explicit random_shape(std::uint64_t seed) : random_(seed) {
        std::uint64_t const size = chance(10) ? 1500 : random_.below(150);
        std::uint64_t const longest = chance(8) ? 200'000 : 1 + random_.below(60);
        lengths = random_lengths(size, longest, seed);
        for (auto& length : lengths) length = chance(20) ? 0 : length;
        if (chance(3)) groups = random_lengths(size, 3, seed + 1);
        samples = random_order(size, seed);
        options = {.max_tokens = longest / 2 + 4 + random_.below(3 * longest),
                   .max_samples = chance(2) ? dp::count(1 + random_.below(9)) : dp::no_limit,
                   .multiple_of = 1 + random_.below(4),
                   .batches_per_step = 1 + random_.below(6),
                   .tail = chance(2) ? dp::tail::drop : dp::tail::keep,
                   .oversize = static_cast<dp::oversize>(1 + random_.below(3)),
                   .min_length = chance(5) ? 3 : 0,
                   .max_length = chance(5) ? dp::count(longest + 2) : dp::no_limit,
                   .window = chance(3) ? dp::count(1 + random_.below(70)) : dp::no_limit};
        if (!groups.empty()) options.groups = groups;
        plan = random_planner();
        if (chance(3))
            plan = plan | dp::ramp({.increment = 1 + random_.below(3),
                                    .every = 1 + random_.below(4),
                                    .steps_before = random_.below(3)});
        if (chance(3)) plan = plan | dp::balance({.window = 1 + random_.below(9)});
    }

    bool chance(std::uint64_t one_in) { return random_.below(one_in) == 0; }
    dp::skip_steps_options some_steps() { return {.first = random_.below(plan.size()), .steps = random_.below(4)}; }

    length_list lengths;
    length_list groups;
    dp::order samples;
    dp::pack_options options;
    dp::plan plan;

private:
    dp::order random_order(std::uint64_t size, std::uint64_t seed) {
        switch (size < 4 ? 0 : random_.below(6)) {
        case 1: return (shuffled(size, seed) | dp::split({.train = 1, .test = 1})).test;
        case 2: return dp::indices(size) | dp::weighted(random_lengths(size, 9), {.seed = seed});
        case 3: return dp::indices(size) | dp::torch_shuffle({.seed = seed});
        case 4:
            return dp::blend({{dp::indices(size / 4), 2}, {dp::indices(size - size / 4), 1}},
                             {.size = size, .exhausted = dp::exhausted::repeat});
        default: return shuffled(size, seed);
        }
    }

    dp::plan random_planner() {
        auto& o = options;
        switch (random_.below(6)) {
        case 0:
            o.max_tokens = dp::no_limit;
            o.max_samples = 1 + random_.below(9);
            groups.clear();
            return samples | dp::batch(lengths, {o.max_samples, o.batches_per_step, o.tail});
        case 1:
            return samples | dp::bucket_by_cost({lengths}, [](std::uint64_t n, auto longest) { return n * longest[0]; },
                                                {o.max_tokens, o.max_samples, o.batches_per_step, o.tail,
                                                 dp::oversize::skip, o.window, o.groups});
        case 2:
        case 3:
            return samples | dp::bucket(lengths, {o.max_tokens, o.max_samples, o.multiple_of, o.batches_per_step,
                                                  o.tail, o.oversize, o.min_length, o.max_length, o.window, o.groups,
                                                  chance(2) ? dp::count(1 + random_.below(5)) : dp::no_limit});
        default: return samples | dp::pack(lengths, o);
        }
    }

    dp::detail::random_stream random_;
};

bool mixes_groups(dp::plan const& plan, length_list const& groups) {
    return !groups.empty() && std::ranges::any_of(batches_of(plan), [&](index_list const& batch) {
        return std::ranges::any_of(batch, [&](dp::index sample) { return groups[sample] != groups[batch[0]]; });
    });
}

} // namespace

TEST_CASE("random pipelines keep the laws, in memory and stored") {
    scratch_folder const folder;
    for (std::uint64_t seed = 0; seed < 400; ++seed) {
        CAPTURE(seed);
        random_shape shape(seed);
        REQUIRE_FALSE(mixes_groups(shape.plan, shape.groups));
        dp::save_plan(shape.plan, folder / "plan");
        dp::plan const stored = dp::open_plan(folder / "plan");
        REQUIRE(fingerprint(stored) == fingerprint(shape.plan));
        REQUIRE(dp::make_checkpoint(stored, {}) == dp::make_checkpoint(shape.plan, {}));
        REQUIRE(dp::to_string(dp::stats(stored, {.ranks = 2})) == dp::to_string(dp::stats(shape.plan, {.ranks = 2})));

        dp::plan plan = shape.plan;
        while (!plan.empty() && shape.chance(2)) plan = plan | dp::skip_steps(shape.some_steps());
        REQUIRE_NOTHROW(check_laws(plan, shape.samples,
                                   {shape.lengths, shape.options.max_tokens, shape.options.max_samples, {1, 4}}));
        if (plan.size() < 12) REQUIRE_NOTHROW(dp::testing::check_resume([&] { return plan; }));
    }
}

TEST_CASE("threads read one windowed, balanced plan at once") {
    length_list const lengths = random_lengths(4000, 50);
    auto const make = [&] {
        return shuffled(4000) | dp::pack(lengths, {.max_tokens = 100, .batches_per_step = 4, .window = 100}) |
               dp::balance({.window = 30});
    };
    dp::plan const shared = make();
    index_list seen(4);
    std::vector<std::thread> threads;
    threads.reserve(seen.size());
    for (auto& result : seen) threads.emplace_back([&] { result = fingerprint(shared); });
    for (auto& thread : threads) thread.join();
    CHECK(seen == index_list(4, fingerprint(make())));
}

TEST_CASE("a step that spans many windows plans each of them once") {
    std::uint64_t reads = 0;
    auto const lengths = std::views::iota(0, 2048) | std::views::transform([&reads](int sample) {
                             ++reads;
                             return 100 + sample % 300;
                         });
    dp::plan const plan =
        shuffled(2048) | dp::pack(lengths, {.max_tokens = 2048, .batches_per_step = 64, .window = 64});
    reads = 0;
    for (auto step : plan | dp::deal({.rank = 0, .ranks = 8}))
        for (auto batch : step) REQUIRE(batch.size() < step.samples());
    CHECK(reads == 2048);
}

TEST_CASE("a window keeps its samples together, and its batches stay valid") {
    length_list lengths = random_lengths(2000, 50);
    dp::plan const plan = dp::indices(2000) | dp::pack(std::span(lengths), {.max_tokens = 100, .window = 100});
    dp::batch_view const first = plan[0][0];
    index_list const before = listed(first);
    dp::index window = 0;
    for (index_list const& batch : batches_of(plan)) {
        REQUIRE(std::ranges::min(batch) / 100 >= window);
        window = std::ranges::max(batch) / 100;
        REQUIRE(std::ranges::min(batch) / 100 == window);
    }
    CHECK(listed(first) == before);
    ++lengths[1000];
    CHECK_THROWS_WITH(batches_of(plan), says("from position 1000 on have changed"));
}
