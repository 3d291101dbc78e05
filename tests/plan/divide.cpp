#include "plans.hpp"

#include <dataparallel/plan/stored.hpp>

#include <support/divisions.hpp>
#include <support/files.hpp>
#include <support/histograms.hpp>

#include <bit>
#include <map>
#include <thread>

namespace {

dp::plan one_step(length_list const& lengths) {
    return dp::indices(lengths.size()) | dp::steps(lengths, {.samples = lengths.size()});
}

} // namespace

TEST_CASE("divide keeps the laws under random options") {
    dp::detail::random_stream random(15);
    for (std::uint64_t round = 0; round < 150; ++round) {
        std::uint64_t const ranks = 1 + random.below(9);
        std::uint64_t const size = 1 + random.below(round % 4 == 0 ? 6 : 70);
        std::uint64_t const multiple = round % 3 == 0 ? 1 + random.below(4) : 1;
        dp::divide_options options{.max_tokens = 24 + random.below(60),
                                   .max_cp = std::uint64_t{1} << random.below(4),
                                   .max_samples = round % 5 == 0 ? 1 + random.below(4) : dp::no_limit.value(),
                                   .multiple_of = multiple,
                                   .layout = round % 7 < 2 ? dp::batch_layout::padded : dp::batch_layout::packed};
        std::uint64_t const longest =
            std::min(options.max_cp.value(), std::bit_floor(ranks)) * (options.max_tokens / 12 * 12);
        length_list lengths = random_lengths(size, longest + 1, round);
        for (auto& length : lengths) length = (length - 1) >> random.below(round % 2 == 0 ? 1 : 6);
        if (round % 3 == 1) options.sample_cost = dp::cost::transformer(2);
        if (round % 3 == 2) options.sample_cost = random_lengths(size, 1000, round + 1);
        for (std::uint64_t more = random.below(3); more > 0; --more)
            options.budgets.push_back({random_lengths(size, 10, round + more), 10 + random.below(30)});
        CAPTURE(round);
        dp::order const order = shuffled(size, round);
        check_laws(order | dp::steps(lengths, {.samples = 1 + random.below(size + 3)}), order,
                   {.lengths = lengths, .rank_counts = {ranks}, .divide = options});
    }
}

TEST_CASE("divide ends any plan that has lengths") {
    length_list const lengths = random_lengths(150, 90);
    dp::order const order = shuffled(150);
    dp::plan const pieces = order | dp::pack(lengths, {.max_tokens = 64,
                                                       .multiple_of = 4,
                                                       .batches_per_step = 30,
                                                       .oversize = dp::oversize::split,
                                                       .window = 100});
    dp::plan const fixed = order | dp::batch(lengths, {.size = 4, .batches_per_step = 9});
    dp::plan const by_tokens =
        order | dp::steps(lengths, {.tokens = 2000}) | dp::ramp({.start = 500, .increment = 700});
    scratch_folder const folder;
    dp::save_plan(by_tokens, folder / "plan");
    dp::divide_options const options{.max_tokens = 100, .max_cp = 2, .sample_cost = dp::cost::transformer(8)};
    for (dp::plan const& plan : {pieces, fixed, fixed | dp::balance(), by_tokens, dp::open_plan(folder / "plan"),
                                 by_tokens | dp::skip_steps({.first = 1, .steps = 2}),
                                 order | dp::bucket(lengths, {.max_tokens = 200, .batches_per_step = 10})})
        check_laws(plan, order, {.lengths = lengths, .rank_counts = {1, 3}, .divide = options});
    CHECK((pieces | dp::divide({.max_tokens = 100}))[0][0].multiple_of() == 4);
    CHECK(fingerprint(dp::open_plan(folder / "plan") | dp::divide(options)) ==
          fingerprint(by_tokens | dp::divide(options)));
    CHECK((dp::plan() | dp::divide(options)).empty());
}

TEST_CASE("a divided run resumes on other ranks, with its masks and the job's counts") {
    length_list const lengths = random_lengths(200, 60);
    length_list const prompts = random_lengths(200, 20, 2);
    dp::plan const plan = shuffled(200) | dp::steps(lengths, {.samples = 64}) | dp::mask_prompts(prompts);
    dp::dealt_view const before = plan | dp::divide({.rank = 7, .ranks = 8, .max_tokens = 32, .max_cp = 4});
    dp::plan const rest = plan | dp::resume(dp::make_checkpoint(before, {.step = 2}));
    std::uint64_t targets = 0;
    for (int rank = 0; rank < 3; ++rank) {
        dp::step_view const step = (rest | dp::divide({.rank = rank, .ranks = 3, .max_tokens = 100}))[0];
        CHECK(step.number() == 2);
        CHECK(step.samples() == 64);
        CHECK(step.targets() == plan[2].targets());
        CHECK(step.batches() == 3 * step.size());
        for (auto batch : step) targets += batch.targets();
    }
    CHECK(targets == plan[2].targets());
    CHECK(before[2].tokens() == plan[2].tokens());
}

TEST_CASE("long samples are spread over aligned groups, and short ones stay whole") {
    dp::plan const plan = one_step({61, 30, 5, 6, 7, 8, 9, 10, 11, 12});
    std::map<dp::index, std::uint64_t> sizes;
    for (int rank = 0; rank < 4; ++rank)
        for (auto batch : (plan | dp::divide({.rank = rank, .ranks = 4, .max_tokens = 16, .max_cp = 8}))[0])
            for (dp::index const sample : batch) sizes[sample] = batch.cp_shard().ranks;
    CHECK(sizes[0] == 4);
    CHECK(sizes[1] == 2);
    for (dp::index sample = 2; sample < 10; ++sample) CHECK(sizes[sample] == 1);

    // This sample fits one rank, but would keep the others waiting.
    dp::batch_view const spread =
        (one_step({100, 2, 2, 2, 2}) | dp::divide({.rank = 3, .ranks = 4, .max_tokens = 128, .max_cp = 4}))[0][0];
    CHECK(spread.cp_shard().rank == 3);
    CHECK(spread.cp_shard().ranks == 4);
    CHECK(spread.padded_tokens() == 104);
}

TEST_CASE("filler repeats the cheapest sample, and is cut only if none fits one rank") {
    dp::batch_view const whole = (one_step({9, 3}) | dp::divide({.rank = 2, .ranks = 3, .max_tokens = 16}))[0][0];
    CHECK(whole.is_filler());
    CHECK(whole.pieces()[0] == dp::piece{1, 0, 3});
    dp::batch_view const cut =
        (one_step({30}) | dp::divide({.rank = 2, .ranks = 3, .max_tokens = 16, .max_cp = 2}))[0][0];
    CHECK(cut.is_filler());
    CHECK(cut.pieces()[0] == dp::piece{0, 0, 16});
    dp::token_batch<> collated;
    dp::collate(cut, std::vector<std::vector<int>>{std::vector<int>(30, 1)}, collated);
    CHECK(collated.tokens.size() == 16);
}

TEST_CASE("batches of like cost share a slot") {
    // The other rank matches the long sample in the first slot, rather than cutting two even batches.
    dp::plan const plan = one_step({8, 2, 2, 2, 2, 2, 2});
    for (int rank = 0; rank < 2; ++rank) {
        dp::step_view const step = (plan | dp::divide({.rank = rank, .ranks = 2, .max_tokens = 9}))[0];
        REQUIRE(step.size() == 2);
        CHECK(step[0].tokens() == 8);
        CHECK(step[1].tokens() == 2);
    }
}

TEST_CASE("padded batches hold like lengths, and equal samples are shared evenly") {
    dp::divide_options const padded{.ranks = 8, .max_tokens = 4096, .layout = dp::batch_layout::padded};
    dp::plan_stats const stats = dp::stats(one_step(random_lengths(1000, 500)) | dp::divide(padded));
    CHECK(stats.padding < 0.03);
    CHECK(stats.idle < 0.02);
    CHECK(dp::stats(one_step(length_list(40, 1300)) | dp::divide(padded)).idle == 0);
}

TEST_CASE("where batches hold few samples, divide packs about as tightly as pack") {
    length_list lengths = random_lengths(600, 220);
    for (auto& length : lengths) length += 60;
    CHECK(dp::stats(one_step(lengths) | dp::divide({.max_tokens = 384})).batches <=
          pack_all(lengths, {.max_tokens = 384}).size() * 102 / 100);
}

TEST_CASE("a sample that cannot fit is named at once, with what would hold it") {
    dp::plan const plan = dp::indices(4) | dp::steps(length_list{5, 40, 5, 100}, {.samples = 2});
    CHECK_THROWS_WITH(plan | dp::divide({.ranks = 8, .max_tokens = 32}),
                      says("sample 3 has length 100") && says("max_tokens to 100, or max_cp to 4"));
    CHECK_THROWS_WITH(resumed_at(plan, 1) | dp::divide({.ranks = 3, .max_tokens = 32, .max_cp = 8}),
                      says("max_tokens to 50, or run on at least 4 ranks"));
    CHECK_NOTHROW(plan | dp::skip_steps({.first = 1, .steps = 1}) | dp::divide({.max_tokens = 40}));
    CHECK_THROWS_WITH(plan | dp::divide({.max_tokens = 100, .budgets = {{length_list{1, 9, 7, 1}, 6}}}),
                      says("sample 1 takes 9 of budgets[0]"));
    CHECK_THROWS_WITH(plan | dp::divide({.max_tokens = 100, .sample_cost = length_list{1, 1}}),
                      says("no entry in sample_cost"));

    // A long run is checked on request, or else as each step is read.
    length_list const lengths{5, 40};
    dp::order const repeated =
        dp::blend({{dp::indices(2)}}, {.size = 1'000'000'000'000, .exhausted = dp::exhausted::repeat});
    dp::dealt_view const tight = repeated | dp::steps(lengths, {.samples = 8}) | dp::divide({.max_tokens = 32});
    CHECK_THROWS_WITH(dp::check_fit(tight), says("sample 1 has length 40"));
    CHECK_THROWS_AS(tight[0], dp::data_error);
    CHECK_NOTHROW(dp::check_fit(tight.whole() | dp::divide({.max_tokens = 40})));
}

TEST_CASE("divide refuses bad options, and plans that it would undo") {
    length_list const lengths = random_lengths(64, 9);
    dp::plan const plan = one_step(lengths);
    auto const divide = dp::divide({.max_tokens = 16});
    CHECK_THROWS_WITH(plan | dp::divide({}), says("max_tokens is 0"));
    CHECK_THROWS_WITH(plan | dp::divide({.rank = 2, .ranks = 2, .max_tokens = 16}), says("rank is 2"));
    CHECK_THROWS_WITH(plan | dp::divide({.max_tokens = 16, .max_cp = 6}), says("power of two"));
    CHECK_THROWS_WITH(plan | dp::divide({.max_tokens = 16, .multiple_of = 32}), says("multiple_of is 32"));
    CHECK_THROWS_WITH(plan | dp::divide({.max_tokens = 16, .budgets = {{lengths}}}), says("budgets[0] is 0"));
    CHECK_THROWS_WITH(
        (plan | dp::divide({.max_tokens = 16, .sample_cost = [](std::uint64_t n) { return n << 58; }}))[0],
        says("larger units"));
    CHECK_THROWS_WITH(dp::indices(4) | dp::batch({.size = 2}) | divide, says("no lengths"));

    dp::plan const in_lanes = dp::indices(64) |
                              dp::block_shuffle({.block_size = 4, .buffer_blocks = 2, .lanes = 2, .batch_size = 4}) |
                              dp::steps(lengths, {.samples = 8});
    CHECK_THROWS_WITH(in_lanes | divide, says("2 lanes") && says("token store") && says("online"));
    CHECK_THROWS_WITH(in_lanes | dp::deal({.ranks = 2}), says("2 lanes"));

    scratch_folder const folder;
    dp::save_plan(pack_all(lengths, {.max_tokens = 16, .groups = lengths}), folder / "plan");
    CHECK_THROWS_WITH(dp::open_plan(folder / "plan") | divide, says("groups"));
    CHECK_THROWS_WITH(pack_all(lengths, {.max_tokens = 4, .oversize = dp::oversize::split}) |
                          dp::divide({.max_tokens = 16, .sample_cost = lengths}),
                      says("splits samples"));
}

TEST_CASE("check_laws finds ranks that divide differently") {
    length_list const lengths = random_lengths(40, 30);
    auto const unsteady = [calls = std::make_shared<std::uint64_t>()](std::uint64_t) {
        return dp::sample_key(++*calls, {}) % 1000;
    };
    CHECK_THROWS_WITH(
        check_laws(one_step(lengths), dp::indices(40),
                   {.rank_counts = {2}, .divide = dp::divide_options{.max_tokens = 2000, .sample_cost = unsteady}}),
        says("elastic: step 0 holds other samples on 2 ranks"));
}

TEST_CASE("threads that read one divided view agree") {
    dp::dealt_view const mine = shuffled(600) | dp::steps(random_lengths(600, 100), {.samples = 40}) |
                                dp::divide({.rank = 1, .ranks = 4, .max_tokens = 64, .max_cp = 2});
    std::uint64_t theirs = 0;
    std::thread other([&] { theirs = fingerprint(mine); });
    std::uint64_t const ours = fingerprint(mine);
    other.join();
    CHECK(ours == theirs);
}

TEST_CASE("on generated lengths with a heavy tail, ranks are even with few batches") {
    length_list const lengths = heavy_tailed_lengths(4096, 8000, 131'072);
    division_figures const whole = measure_division(lengths, {.ranks = 8, .samples = 256, .max_tokens = 131'072}, 16);
    CHECK(whole.over_least < 0.01);
    CHECK(whole.over_fewest_batches < 0.1);
    CHECK(whole.filler == 0);
    division_figures const spread =
        measure_division(lengths, {.ranks = 64, .samples = 512, .max_tokens = 32'768, .max_cp = 8}, 8);
    CHECK(spread.over_least < 0.01);
    CHECK(spread.over_fewest_batches < 0.3);
    CHECK(spread.traffic < 0.2);
}

TEST_CASE("on real lengths, ranks are even with few batches", "[slow]") {
    if (!have_histograms()) {
        WARN(no_histograms);
        return;
    }
    for (auto const& [name, job] : real_division_jobs) {
        CAPTURE(name, job.ranks, job.max_cp);
        division_figures const figures = measure_division(real_lengths(name), job, job.samples < 512 ? 100 : 20);
        CHECK(figures.over_least < 0.01);
        CHECK(figures.filler < 0.01);
        CHECK(figures.over_fewest_batches < (job.max_cp > 1 ? 0.3 : 0.05));
        CHECK(figures.traffic < 0.2);
    }
}
