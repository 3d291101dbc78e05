#include "plans.hpp"

#include <support/files.hpp>

TEST_CASE("a run resumes in the same steps on any number of ranks") {
    auto const plan = dp::indices(24) | dp::batch({.size = 1, .batches_per_step = 4});
    for (std::uint64_t const ranks : {4U, 3U, 1U}) {
        std::vector<index_list> steps(6);
        for (std::uint64_t rank = 0; rank < ranks; ++rank)
            for (auto step : resumed_at(plan, 2) | dp::deal({.rank = rank, .ranks = ranks}))
                for (auto batch : step)
                    if (!batch.is_filler()) steps[step.number()].push_back(batch[0]);
        for (index_list& step : steps) std::ranges::sort(step);
        CHECK(steps ==
              std::vector<index_list>{{}, {}, {8, 9, 10, 11}, {12, 13, 14, 15}, {16, 17, 18, 19}, {20, 21, 22, 23}});
    }
}

TEST_CASE("a resumed run can be stopped again") {
    auto const plan = dp::indices(20) | dp::batch({.size = 2});
    auto const mine = resumed_at(plan, 3) | dp::deal({});
    auto const again = plan | dp::resume(dp::make_checkpoint(mine, {.step = mine[1].number() + 1}));
    CHECK(listed(again[0][0]) == index_list{10, 11});
}

TEST_CASE("three epochs resume at each of their positions") {
    auto const epoch = [](std::uint64_t number) { return shuffled(4, 7, number) | dp::batch({.size = 1}); };
    auto const run_from = [&](dp::checkpoint const& at) {
        auto run = batches_of(epoch(at.epoch) | dp::resume(at));
        for (std::uint64_t number = at.epoch + 1; number < 3; ++number)
            std::ranges::copy(batches_of(epoch(number)), std::back_inserter(run));
        return run;
    };
    auto const whole = run_from(dp::make_checkpoint(epoch(0), {}));
    for (unsigned cut = 0; cut <= 12; ++cut) {
        unsigned const number = std::min(cut / 4, 2U);
        auto const saved =
            dp::to_string(dp::make_checkpoint(epoch(number), {.epoch = number, .step = cut - 4 * number}));
        CHECK(run_from(dp::parse_checkpoint(saved)) == std::vector(whole.begin() + cut, whole.end()));
    }
}

TEST_CASE("a checkpoint of another plan is refused, saying what changed") {
    length_list const lengths = random_lengths(100, 20);
    length_list other = lengths;
    ++other[50];
    for (dp::count const window : {dp::no_limit, dp::count(30)}) {
        dp::pack_options options{.max_tokens = 64, .batches_per_step = 2, .window = window};
        dp::plan const plan = shuffled(100) | dp::pack(lengths, options);
        auto const at = dp::resume(dp::make_checkpoint(plan, {.step = 2}));
        CHECK_THROWS_WITH(shuffled(99) | dp::pack(lengths, options) | at, says("from 100 to 99") && !says("lengths"));
        CHECK_THROWS_WITH(shuffled(100, 8) | dp::pack(lengths, options) | at, says("seed") && !says("lengths"));
        CHECK_THROWS_WITH(shuffled(100) | dp::pack(other, options) | at, says("lengths") && !says("seed"));
        CHECK_THROWS_WITH(plan | dp::balance() | at, says("options"));
        CHECK_THROWS_WITH(plan |
                              dp::resume(dp::make_checkpoint(plan, {.data_identity = "v1"}), {.data_identity = "v2"}),
                          says("identity of the data"));
        CHECK_NOTHROW(shuffled(100) | dp::pack(std::vector<short>(lengths.begin(), lengths.end()), options) | at);
        options.max_tokens = 65;
        CHECK_THROWS_WITH(shuffled(100) | dp::pack(lengths, options) | at, says("budget") && !says("lengths"));
    }
}

TEST_CASE("a checkpoint of balanced fixed batches notices any changed length") {
    length_list lengths = random_lengths(4096, 100);
    auto const make = [&] {
        return shuffled(4096) | dp::batch(lengths, {.size = 4, .batches_per_step = 8}) | dp::balance();
    };
    dp::checkpoint const at = dp::make_checkpoint(make(), {.step = 96});
    lengths[shuffled(4096)[2100]] += 50;
    CHECK_THROWS_WITH(make() | dp::resume(at), says("lengths"));
}

TEST_CASE("a checkpoint covers a user's order and cost") {
    auto const pairs = dp::batch(std::vector{1, 2, 3, 4}, {.size = 2});
    dp::plan const plan = std::vector{0, 1, 2, 3} | pairs;
    CHECK_THROWS_AS((std::vector{0, 1, 3, 2} | pairs | dp::resume(dp::make_checkpoint(plan, {}))),
                    dp::checkpoint_error);
    CHECK_THROWS_WITH(plan | dp::balance({.cost = dp::cost::linear}) |
                          dp::resume(dp::make_checkpoint(plan | dp::balance(), {})),
                      says("costs"));
    CHECK_THROWS_WITH(dp::make_checkpoint(plan, {.step = 3}), says("the epoch has 2 steps"));
    dp::checkpoint late = dp::make_checkpoint(plan, {});
    late.step = 3;
    CHECK_THROWS_WITH(plan | dp::resume(late), says("at step 3"));
}

TEST_CASE("damaged checkpoint text is never accepted") {
    dp::checkpoint const at = dp::make_checkpoint(shuffled(500) | dp::batch({.size = 2}), {.epoch = 3, .step = 120});
    std::string const text = dp::to_string(at);
    CHECK(dp::parse_checkpoint("\xEF\xBB\xBF " + text + "\r\n\r\n") == at);
    for (std::size_t k = 0; k < text.size(); ++k) {
        CHECK_THROWS_WITH(dp::parse_checkpoint(text.substr(0, k)), says("cut short"));
        std::string changed = text;
        changed[k] ^= 1;
        CHECK_THROWS_AS(dp::parse_checkpoint(changed), dp::checkpoint_error);
    }
    CHECK_THROWS_WITH(dp::parse_checkpoint("dataparallel-checkpoint version=3 more"), says("version is 3"));
    CHECK_THROWS_WITH(dp::parse_checkpoint("{\"step\": 3}"), says("does not start with"));
    CHECK_THROWS_WITH(dp::parse_checkpoint(text + " " + text), says("more follows"));
}
