#include "plans.hpp"

#include <support/files.hpp>

#include <dataparallel/plan/stored.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <future>
#include <numeric>
#include <ranges>
#include <vector>

TEST_CASE("whatever keeps a named container copies it") {
    auto const cost = [](std::uint64_t samples, auto longest) { return samples * longest[0]; };
    auto const single = dp::batch({.size = 1});
    using list = length_list const&;
    std::vector<std::function<dp::plan(list)>> const makers{
        [](list v) { return v | dp::pack(v, {.max_tokens = 256, .window = 9, .groups = v}); },
        [](list v) { return v | dp::bucket(v, {.max_tokens = 256, .window = 9, .groups = v}); },
        [&](list v) { return v | dp::bucket_by_cost({v}, cost, {.max_cost = 256, .window = 9, .groups = v}); },
        [](list v) { return v | dp::batch(v, {.size = 2}) | dp::mask_prompts(v); },
        [&](list v) { return v | dp::shuffle() | single; },
        [&](list v) { return v | dp::torch_shuffle() | single; },
        [&](list v) { return v | dp::block_shuffle({.block_size = 4, .buffer_blocks = 2}) | single; },
        [&](list v) { return v | dp::weighted(v) | single; },
        [&](list v) { return (v | dp::split({.train = 1})).train | single; },
        [&](list v) { return v | dp::make_adaptor([](dp::order const& same) { return same; }) | single; },
        [](list v) {
            dp::blend_view const mixed = dp::blend({{v}}, {.size = 100});
            return mixed | dp::pack(mixed.join({v}), {.max_tokens = 256, .window = 9});
        }};
    length_list counting(100);
    std::iota(counting.begin(), counting.end(), 0U);
    for (std::size_t k = 0; k < makers.size(); ++k) {
        CAPTURE(k);
        length_list local = counting;
        dp::plan const plan = makers[k](local);
        std::ranges::fill(local, 1U);
        CHECK(fingerprint(plan) == fingerprint(makers[k](counting)));
    }

    length_list local = counting;
    auto const packer = dp::pack(local, {.max_tokens = 256, .window = 9, .groups = local});
    dp::shard_view const mine = local | dp::shard({});
    dp::token_rows const rows = local | dp::concatenate(counting, {.length = 4});
    std::ranges::fill(local, 7U);
    CHECK(fingerprint(counting | packer) == fingerprint(makers[0](counting)));
    CHECK(mine[3] == 3);
    CHECK(rows.pieces(0).front().sample == 1);
}

TEST_CASE("a forked child reads a plan that another thread was in the middle of reading") {
    std::atomic<bool> stalls = false;
    std::promise<void> has_stalled;
    std::promise<void> may_go_on;
    auto const lengths = std::views::iota(0, 400) | std::views::transform([&](int sample) {
                             if (stalls.exchange(false)) {
                                 has_stalled.set_value();
                                 may_go_on.get_future().wait();
                             }
                             return 1 + sample % 13;
                         });
    auto const make = [&] {
        return shuffled(400) | dp::pack(lengths, {.max_tokens = 32, .batches_per_step = 2, .window = 20}) |
               dp::balance({.window = 4});
    };
    scratch_folder const folder;
    dp::save_plan(make(), folder / "plan");
    dp::plan const stored = dp::open_plan(folder / "plan");
    std::uint64_t const expected = fingerprint(make());
    dp::plan plan = make();

    stalls = true; // The reader stops while it holds the locks of both the balancing's and the planner's windows.
    auto reader = std::async(std::launch::async, [&plan] { return fingerprint(plan); });
    has_stalled.get_future().wait();
    pid_t const child = ::fork();
    if (child == 0) {
        ::alarm(60);
        bool const is_right = fingerprint(plan) == expected && fingerprint(stored) == expected;
        plan = {};
        ::_exit(is_right ? 0 : 1);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    may_go_on.set_value();
    CHECK(status == 0);
    CHECK(reader.get() == expected);
}
