#include "sources.hpp"

#include <dataparallel/plan/pack.hpp>

#include <stream/forked.hpp>

#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <optional>
#include <system_error>

TEST_CASE("a forked child cannot call a loader, but destroys it, keeps its batches and makes another", "[fork]") {
    std::vector<int> const lengths(600, 3);
    auto const plan_of = always(dp::indices(600) | dp::block_shuffle({.block_size = 5, .buffer_blocks = 2}) |
                                dp::pack(lengths, {.max_tokens = 15, .window = 10}));
    auto const whole = planned(plan_of);
    auto const options = GENERATE(dp::loader_options{.workers = 0}, dp::loader_options{.workers = 3},
                                  dp::loader_options{.timeout = std::chrono::hours(1)});
    auto loader = std::make_unique<number_loader>(load_numbers(plan_of, {600}, options));
    number_batches taken;
    for (auto const& batch : *loader) {
        taken.push_back(batch.data);
        if (taken.size() % 20 != 1) continue;
        CHECK(result_in_child([&, kept = batch] {
                  bool const refuses = throws_saying<dp::config_error>("forked child", [&] { loader->next(); }) &&
                                       throws_saying<dp::config_error>("forked child", [&] { loader->stats(); });
                  loader.reset();
                  return refuses && std::ranges::equal(kept.data, kept.batch) && kept.step.tokens() == 15 &&
                         take_all(load_numbers(plan_of, {600}, options)) == whole;
              }) == 1);
    }
    CHECK(taken == whole);
}

TEST_CASE("a loader that the system refuses threads says how many it needs", "[fork]") {
    constexpr int not_enforced = 2;
    rlim_t const limit = GENERATE(1U, 3U, 8U); // No thread, some readers, and some workers.
    int const outcome = result_in_child([&]() -> int {
        constexpr uid_t unused_user = 54321; // The limit does not bind root.
        rlimit const low{limit, limit};
        if ((::geteuid() == 0 && ::setuid(unused_user) != 0) || ::setrlimit(RLIMIT_NPROC, &low) != 0)
            return not_enforced;
        if (throws_saying<dp::error>("needs 20 threads", [] { load_numbers(in_sequence(4, 1), {4}, {.workers = 16}); }))
            return take_all(load_numbers(in_sequence(4, 1), {4}, {.workers = 0})).size() == 4 ? 1 : 0;
        std::vector<std::thread> probes;
        try {
            while (probes.size() < 20) probes.emplace_back(::pause);
        } catch (std::system_error const&) {
            ::_exit(0);
        }
        ::_exit(not_enforced);
    });
    if (outcome == not_enforced)
        WARN("skipped: this system does not enforce RLIMIT_NPROC");
    else
        CHECK(outcome == 1);
}
