#include "plans.hpp"
#include "scheduled_plans.hpp"

#include <support/files.hpp>

#include <dataparallel/load/loader.hpp>
#include <dataparallel/plan/stored.hpp>
#include <dataparallel/records/computed_records.hpp>

#include <algorithm>
#include <iterator>
#include <map>
#include <ranges>
#include <sstream>
#include <string>

namespace {

index_list samples_of(dp::plan const& plan) {
    index_list samples;
    for (index_list const& batch : batches_of(plan)) samples.insert(samples.end(), batch.begin(), batch.end());
    return samples;
}

/// Whether all samples of `scheduled::mixed` that were drawn before its change come before all others.
bool keeps_schedule(index_list const& samples) {
    auto const is_early = [](dp::index sample) { return sample < scheduled::change; };
    return std::ranges::is_partitioned(samples, is_early) && is_early(samples.front()) && !is_early(samples.back());
}

/// What release 1.0 gave for one pipeline, in epoch 1.
struct run_of_1_0 {
    std::uint64_t rest = 0;         ///< The fingerprint of the steps from 5 on.
    std::uint64_t planned_anew = 0; ///< That of their `remaining`, packed.
    dp::checkpoint at_step_5;
    dp::checkpoint at_step_9;
};

std::filesystem::path schedule_fixtures() { return DATAPARALLEL_TESTS_DIR "/fixtures/1.0/scheduled_blend"; }

run_of_1_0 recorded_run(std::string const& wanted) {
    std::istringstream lines(read_file(schedule_fixtures() / "runs.txt"));
    run_of_1_0 run;
    std::string name;
    std::string first;
    std::string second;
    while (name != wanted) {
        lines >> name >> run.rest >> run.planned_anew >> std::ws;
        REQUIRE(std::getline(std::getline(lines, first), second).good());
    }
    run.at_step_5 = dp::parse_checkpoint(first);
    run.at_step_9 = dp::parse_checkpoint(second);
    return run;
}

/// Whether a pipeline of `scheduled` asks for a permutation or for draws, which ends the schedule.
bool ends_schedule(std::string const& name) {
    return name.find("shuffle") != std::string::npos || name.starts_with("weighted") || name == "block_sizes" ||
           name == "rows" || name == "blend_of_blend";
}

} // namespace

TEST_CASE("no planner or order-keeping adaptor moves a sample across a change of weights") {
    scratch_folder const folder;
    for (auto const& pipeline : scheduled::pipelines()) {
        CAPTURE(pipeline.first);
        if (ends_schedule(pipeline.first)) continue;
        dp::plan const plan = pipeline.second();
        CHECK(keeps_schedule(samples_of(plan)));
        dp::order const left = dp::remaining(resumed_at(plan, 7), {.partly_done = dp::partly_done::repeat});
        CHECK(keeps_schedule(samples_of(scheduled::packed(left))));
        if (pipeline.first == "all_adaptors") continue; // Prompts and skipped steps cannot be stored.
        dp::save_plan(plan, folder / "plan");
        dp::plan const even = dp::open_plan(folder / "plan") | dp::balance({.window = dp::no_limit});
        CHECK(keeps_schedule(samples_of(even)));
        CHECK(fingerprint(even) == fingerprint(plan | dp::balance({.window = dp::no_limit})));
    }
}

TEST_CASE("random schedules survive, and their plans keep the laws") {
    dp::detail::random_stream random(11);
    length_list const lengths = random_lengths(600, 30);
    auto const shuffle_phases = dp::make_adaptor([](dp::order const& phase) { return phase | dp::shuffle(); });
    for (std::uint64_t round = 0; round < 40; ++round) {
        CAPTURE(round);
        dp::blend_options options{.seed = round, .size = 1 + random.below(300)};
        for (std::uint64_t at = 1 + random.below(60); at < 300; at += 1 + random.below(round % 2 == 0 ? 9 : 120))
            options.changes.push_back({at, {1, static_cast<double>(random.below(4))}});
        dp::blend_view const mixed = dp::blend({{dp::indices(300)}, {dp::indices(300)}}, options);
        std::map<dp::index, std::ptrdiff_t> phase;
        for (dp::index position = 0; position < mixed.size(); ++position)
            phase[mixed[position]] = std::ranges::count_if(
                options.changes, [position](dp::weight_change const& change) { return change.position <= position; });
        dp::order const order = round % 3 == 0 ? mixed | shuffle_phases : dp::order(mixed);
        dp::count const window = round % 4 < 2 ? dp::no_limit : dp::count(1 + random.below(100));
        dp::count const width = 1 + random.below(5);
        dp::tail const tail = round % 5 == 0 ? dp::tail::drop : dp::tail::keep;
        for (dp::plan const& plan :
             {order | dp::batch(lengths, {.size = 1 + round % 4, .batches_per_step = width, .tail = tail}),
              order | dp::pack(lengths, {.max_tokens = 64,
                                         .batches_per_step = width,
                                         .tail = tail,
                                         .min_length = round % 20,
                                         .window = window})}) {
            dp::plan const even = plan | dp::balance({.window = 1 + random.below(9)});
            check_laws(even, order, {.lengths = lengths, .rank_counts = {2}});
            auto const phase_of = [&phase](dp::index sample) { return phase.at(sample); };
            CHECK(std::ranges::is_sorted(samples_of(even), {}, phase_of));
            for (dp::plan const& whole : {plan, even})
                CHECK(std::ranges::is_sorted(dp::remaining(resumed_at(whole, whole.size() / 3)) | shuffle_phases, {},
                                             phase_of));
        }
    }
}

TEST_CASE("token rows and blends of blends keep a schedule") {
    dp::token_rows const rows = scheduled::rows_of(scheduled::mixed());
    index_list kinds; // Of each row: 0 before the change, 2 after it, and 1 if it holds both.
    for (dp::index const row : samples_of(scheduled::packed(rows) | dp::balance())) {
        std::vector<dp::piece> const pieces = rows.pieces(row);
        kinds.push_back((pieces.front().sample < scheduled::change ? 0U : 1U) +
                        (pieces.back().sample < scheduled::change ? 0U : 1U));
    }
    CHECK(kinds.size() == rows.size());
    CHECK(kinds.back() == 2);
    CHECK(std::ranges::is_sorted(kinds));

    dp::blend_view const outer = dp::blend({{scheduled::mixed(), 3}, {dp::indices(50), 1}},
                                           {.size = 3000, .exhausted = dp::exhausted::repeat, .shuffle = false});
    CHECK(listed(outer) == filled(outer));
    index_list inner;
    for (dp::index const sample : samples_of(scheduled::packed(outer)))
        if (auto const origin = outer.origin(sample); origin.source == 0) inner.push_back(origin.item);
    REQUIRE(inner.size() == 2250);
    for (std::ptrdiff_t const first : {0, 1000}) {
        index_list const pass(inner.begin() + first, inner.begin() + first + 1000);
        CHECK(keeps_schedule(pass));
        CHECK(std::ranges::is_permutation(pass, filled(scheduled::mixed())));
    }
    dp::order const endless = dp::blend({{scheduled::mixed()}},
                                        {.size = 1'000'000'000, .exhausted = dp::exhausted::repeat, .shuffle = false});
    CHECK(endless.changes().size() == 2 * 65'536);
}

TEST_CASE("a checkpoint of release 1.0 goes on with that release's plan") {
    scratch_folder const folder;
    auto all = scheduled::pipelines();
    all.merge(scheduled::renumbered_pipelines());
    for (auto const& pipeline : all) {
        CAPTURE(pipeline.first);
        run_of_1_0 const run = recorded_run(pipeline.first);
        dp::plan const plan = pipeline.second();
        dp::checkpoint const own = dp::make_checkpoint(plan, {.epoch = 1, .step = 9});
        CHECK((own == run.at_step_9) == ends_schedule(pipeline.first));
        if (pipeline.first != "all_adaptors") {
            dp::save_plan(plan, folder / "plan");
            CHECK(fingerprint(dp::open_plan(folder / "plan") | dp::resume(run.at_step_5)) == run.rest);
        }

        dp::plan const rest = plan | dp::resume(run.at_step_5);
        CHECK(fingerprint(rest) == run.rest);
        CHECK(fingerprint(scheduled::packed(dp::remaining(rest, {dp::partly_done::repeat}))) == run.planned_anew);
        CHECK(dp::make_checkpoint(rest, {.epoch = 1, .step = 9}) == run.at_step_9);
        CHECK(dp::make_checkpoint(plan, {.epoch = 1, .step = 9}) == run.at_step_9);
        CHECK(dp::make_checkpoint(pipeline.second(), {.epoch = 1, .step = 9}) == run.at_step_9);
        CHECK(dp::make_checkpoint(plan, {.epoch = 2, .step = 9}).lengths_digest == own.lengths_digest);
        CHECK(dp::make_checkpoint(plan, {.epoch = 2, .step = 9}).options_digest == own.options_digest);
        CHECK(dp::make_checkpoint(plan | dp::resume(own), {.epoch = 1, .step = 9}) == own);
        CHECK(dp::make_checkpoint(plan, {.epoch = 1, .step = 9}) == own);
    }
    CHECK_THROWS_WITH(scheduled::packed(scheduled::mixed()) |
                          dp::resume(recorded_run("pack").at_step_5, {.data_identity = "v2"}),
                      says("identity of the data") && !says("seed"));
    CHECK_THROWS_AS(scheduled::packed(scheduled::mixed()) | dp::resume(recorded_run("bucket").at_step_5),
                    dp::checkpoint_error);
}

TEST_CASE("what release 1.0 planned rightly, or stored, stays as it was") {
    dp::plan const batched = scheduled::batched(scheduled::mixed());
    CHECK(dp::make_checkpoint(batched, {.epoch = 1, .step = 5}) == recorded_run("batch").at_step_5);
    CHECK(fingerprint(resumed_at(batched, 5)) == recorded_run("batch").rest);

    scratch_folder const folder;
    dp::save_plan(batched, folder / "plan");
    run_of_1_0 const balanced = recorded_run("batch_balance");
    CHECK(fingerprint(dp::open_plan(folder / "plan") | dp::balance() | dp::resume(balanced.at_step_5)) ==
          balanced.rest);

    run_of_1_0 const packed = recorded_run("pack");
    CHECK(fingerprint(dp::open_plan(schedule_fixtures() / "pack.plan") | dp::resume(packed.at_step_5)) == packed.rest);
}

TEST_CASE("a shuffle or a plain range ends the schedule, and gives what release 1.0 gave") {
    run_of_1_0 const run = recorded_run("rows_of_shuffle");
    dp::plan const rows = scheduled::batched(scheduled::rows_of(scheduled::mixed() | dp::shuffle({.seed = 7})));
    CHECK(dp::make_checkpoint(rows, {.epoch = 1, .step = 5}) == run.at_step_5);
    CHECK(fingerprint(rows | dp::resume(run.at_step_5)) == run.rest);
    dp::order const plain = scheduled::mixed() | std::views::take(scheduled::draws);
    CHECK(fingerprint(resumed_at(scheduled::packed(plain), 5)) == recorded_run("pack").rest);
}

TEST_CASE("a loader ends the epoch of release 1.0 on its plan, and keeps the schedule in the next") {
    run_of_1_0 const run = recorded_run("pack_window");
    auto const make = scheduled::pipelines().at("pack_window");
    dp::computed_records const records(2 * scheduled::items, [](dp::index sample) { return sample; });
    dp::loader loader([&](std::uint64_t) { return make(); }, records, [](dp::index sample) { return sample; },
                      dp::collect, {.epochs = 3, .resume = run.at_step_5});
    std::map<std::uint64_t, index_list> by_epoch;
    std::vector<dp::checkpoint> saved;
    for (auto& batch : loader) {
        saved.push_back(loader.checkpoint());
        if (!batch.is_filler()) std::ranges::copy(batch.data, std::back_inserter(by_epoch[batch.epoch]));
    }
    CHECK(by_epoch[1] == samples_of(make() | dp::resume(run.at_step_5)));
    CHECK(std::ranges::count(saved, run.at_step_9) != 0);
    CHECK(by_epoch[2] == samples_of(make()));
}

TEST_CASE("damage to a stored plan's schedule is an error") {
    scratch_folder const folder;
    auto const make = [](bool has_schedule) {
        dp::order const mixed = dp::blend({{dp::indices(6)}}, {.size = 6, .changes = {{3, {1}}}});
        return (has_schedule ? mixed : dp::order(mixed.shared_source())) |
               dp::pack(random_lengths(6, 8), {.max_tokens = 8});
    };
    dp::checkpoint const old = dp::make_checkpoint(make(false), {});
    dp::save_plan(make(true), folder / "plan");
    std::string const bytes = read_file(folder / "plan");
    auto const read_all = [&](std::string const& content) {
        write_file(folder / "other", content);
        dp::plan const opened = dp::open_plan(folder / "other");
        return index_list{fingerprint(opened), fingerprint(opened | dp::resume(old))};
    };
    CHECK(read_all(bytes) == index_list{fingerprint(make(true)), fingerprint(make(false))});
    for (std::size_t k = 0; k < bytes.size(); ++k) {
        std::string changed = bytes;
        changed[k] ^= 4;
        CHECK_THROWS_AS(read_all(changed), dp::data_error);
    }
}
