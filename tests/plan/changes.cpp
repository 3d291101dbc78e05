// A run that changes on the way: its cases, its schedules, and what it refuses.

#include "plans.hpp"

#include <dataparallel/plan/blend_run.hpp>
#include <dataparallel/plan/stored.hpp>

#include <support/files.hpp>

#include <map>
#include <set>

namespace {

dp::run_recipe web_and_code() {
    return {.sources = {{"web", 3, random_lengths(3000, 40, 1)}, {"code", 1, random_lengths(1000, 40, 2)}},
            .seed = 7,
            .batching = dp::batch_options{.size = 2, .batches_per_step = 8},
            .until = {.step = 200}};
}

dp::checkpoint stopped_at(dp::plan const& plan, std::uint64_t step) {
    return dp::parse_checkpoint(dp::to_string(dp::make_checkpoint(plan, {.step = step})));
}

/// Of the steps from `first` to before `end`.
std::vector<dp::document_use> uses_in(dp::blend_run const& run, std::uint64_t first, std::uint64_t end) {
    std::vector<dp::document_use> all;
    for (; first < end; ++first) std::ranges::copy(run.documents_in(first), std::back_inserter(all));
    return all;
}

double share_of_code(dp::blend_run const& run, std::uint64_t first, std::uint64_t end) {
    std::array<double, 2> tokens{};
    for (dp::document_use const& use : uses_in(run, first, end))
        tokens.at(use.source == "code" ? 1 : 0) += static_cast<double>(use.length);
    return tokens[1] / (tokens[0] + tokens[1]);
}

/// Four stages, with every kind of entry that a history has.
dp::checkpoint eventful_run(dp::run_recipe& recipe) {
    recipe = web_and_code();
    dp::checkpoint at = stopped_at(dp::blend_run(recipe).plan() | dp::skip_steps({.first = 5, .steps = 3}), 20);
    recipe.batching = dp::pack_options{.max_tokens = 64, .batches_per_step = 4, .window = 100};
    recipe.sources[1].lengths = random_lengths(1100, 40, 2);
    at = stopped_at(dp::blend_run(recipe, at).plan(), 50);
    recipe.batching = dp::steps_options{.samples = 8};
    recipe.lanes = 4;
    recipe.buffer = 20;
    for (dp::named_source& source : recipe.sources) source.block_size = 10;
    at = stopped_at(dp::blend_run(recipe, at).plan(), 77);
    recipe.schedule = {{.from = {.step = 90}, .to = {.step = 150}, .weights = {{"code", 9}}}};
    return stopped_at(dp::blend_run(recipe, at).plan(), 100);
}

} // namespace

TEST_CASE("a source grows, and a new one is put first: nothing repeats, and nothing is passed over") {
    dp::run_recipe recipe = web_and_code();
    dp::checkpoint const at = stopped_at(dp::blend_run(recipe).plan(), 100);
    recipe.sources[0].lengths = random_lengths(3030, 40, 1);
    recipe.sources.insert(recipe.sources.begin(), {"math", 1, random_lengths(500, 40, 3)});
    recipe.until = {.step = 600};
    dp::blend_run const run(recipe, at);
    CHECK(run.plan()[0].number() == 100);
    std::map<std::string, index_list> given;
    for (dp::document_use const& use : uses_in(run, 0, 600)) given[use.source].push_back(use.document);
    for (dp::named_source const& source : recipe.sources) {
        index_list first_pass = given[source.name];
        REQUIRE(first_pass.size() > source.lengths.size());
        first_pass.resize(source.lengths.size());
        CHECK_FALSE(std::ranges::equal(first_pass | std::views::take(20), given[source.name] |
                                                                              std::views::drop(first_pass.size()) |
                                                                              std::views::take(20)));
        std::ranges::sort(first_pass);
        CHECK(first_pass == listed(dp::indices(source.lengths.size())));
    }
}

TEST_CASE("when the rows double, only tokens that were not trained on follow") {
    dp::run_recipe recipe = web_and_code();
    recipe.row_length = 15;
    recipe.overlap = 0;
    dp::checkpoint const at = stopped_at(dp::blend_run(recipe).plan(), 51);
    recipe.row_length = 30;
    dp::blend_run const run(recipe, at);
    std::set<std::tuple<std::string, dp::index, std::uint64_t>> tokens;
    for (dp::document_use const& use : uses_in(run, 0, 150))
        for (std::uint64_t k = 0; k < use.length; ++k) tokens.emplace(use.source, use.document, use.offset + k);
    CHECK(tokens.size() == 16 * (51 * 15 + 99 * 30));
    CHECK(run.plan()[0].tokens() == 16 * 30);
}

TEST_CASE("a run's skipped steps outlast restarts and changes, and their data does not come again") {
    dp::run_recipe recipe = web_and_code();
    dp::blend_run const first(recipe);
    dp::document_use const spike = first.documents_in(12).front();
    dp::checkpoint at = stopped_at(first.plan() | dp::skip_steps({.first = 10, .steps = 5}), 8);
    CHECK(dp::blend_run(recipe, at).plan()[2].number() == 15);
    at = stopped_at(dp::blend_run(recipe, at).plan(), 30);
    recipe.sources[1].weight = 1.1;
    dp::blend_run const last(recipe, stopped_at(dp::blend_run(recipe, at).plan(), 200));
    CHECK(last.plan().empty());
    CHECK(last.documents_in(12).front() == spike);
    CHECK(last.steps_with(spike.source, spike.document).empty());
    dp::document_use const trained = last.documents_in(16).front();
    CHECK(last.steps_with(trained.source, trained.document) == index_list{16});
}

TEST_CASE("weights change at a step or after so many tokens, at once or gradually") {
    dp::run_recipe recipe = web_and_code();
    recipe.row_length = 10;
    recipe.sources[1].weight = 0;
    recipe.ramp = {.start = 2, .increment = 2, .every = 10};
    recipe.schedule = {{.from = {.step = 50}, .weights = {{"code", 3}}},
                       {.from = {.step = 100}, .to = {.step = 164}, .weights = {{"web", 0}}}};
    dp::blend_run const run(recipe);
    // A change of the batch on the way does not move the schedule.
    dp::checkpoint const at = stopped_at(run.plan(), 15);
    recipe.batching = dp::batch_options{.size = 3, .batches_per_step = 8};
    for (dp::blend_run const& tried : {run, dp::blend_run(recipe, at)}) {
        CHECK(share_of_code(tried, 0, 50) == 0);
        CHECK(share_of_code(tried, 50, 51) == Approx(0.5).margin(0.07));
        for (std::uint64_t step = 100; step < 164; step += 16)
            CHECK(share_of_code(tried, step, step + 16) ==
                  Approx(0.5 + static_cast<double>(step - 92) / 128).margin(0.01));
        CHECK(share_of_code(tried, 164, 200) == 1);
    }
    CHECK(dp::blend_run(recipe, at).plan()[0].size() == 4);

    recipe = web_and_code();
    recipe.row_length = 10;
    recipe.schedule = {{.from = {.tokens = 8000}, .weights = {{"web", 0}}}};
    recipe.until = {.tokens = 16'000};
    dp::checkpoint const short_rows = stopped_at(dp::blend_run(recipe).plan(), 20);
    recipe.row_length = 20;
    dp::blend_run const doubled(recipe, short_rows);
    CHECK(doubled.plan().size() == 40);
    CHECK(share_of_code(doubled, 34, 35) < 0.4);
    CHECK(share_of_code(doubled, 35, 60) == 1);
}

TEST_CASE("under pack, weights are shares of tokens, a schedule comes near its step, and the end at its step") {
    dp::run_recipe recipe = web_and_code();
    recipe.sources[1].lengths = random_lengths(1000, 200, 2);
    recipe.unit = dp::blend_unit::tokens;
    recipe.batching =
        dp::pack_options{.max_tokens = 160, .batches_per_step = 4, .oversize = dp::oversize::truncate, .window = 30};
    recipe.schedule = {{.from = {.step = 150}, .weights = {{"web", 0}}}};
    dp::blend_run const run(recipe);
    CHECK(run.plan().size() == 200);
    CHECK(share_of_code(run, 0, 135) == Approx(0.25).margin(0.03));
    CHECK(share_of_code(run, 165, 200) == 1);
}

TEST_CASE("samples that pack skips do not come again after a change") {
    dp::run_recipe recipe = web_and_code();
    recipe.batching = dp::pack_options{.max_tokens = 64, .batches_per_step = 4, .max_length = 30, .window = 50};
    dp::checkpoint const at = stopped_at(dp::blend_run(recipe).plan(), 100);
    recipe.batching = dp::batch_options{.size = 4};
    dp::blend_run const run(recipe, at);
    auto const later = uses_in(run, 100, 200);
    CHECK(std::ranges::count_if(later, [](auto const& use) { return use.length > 30; }) < 150);
    CHECK(dp::to_string(stopped_at(run.plan(), 100)).size() < 1000);
}

TEST_CASE("a cap ends a source, and the forecast says what each will give") {
    dp::run_recipe recipe = web_and_code();
    recipe.sources[0].lengths = length_list(3000, 10);
    recipe.sources[1].lengths = length_list(100, 20);
    recipe.sources[1].max_passes = 2;
    dp::blend_run const run(recipe);
    CHECK(dp::to_string(run.forecast()) == "source         samples          tokens          passes\n"
                                           "web               3000           30000           1.000\n"
                                           "code               200            4000           2.000\n");
    CHECK(share_of_code(run, 51, 200) == 0);
    recipe.sources.erase(recipe.sources.begin() + 1);
    recipe.until = {.step = 400};
    auto const later = dp::blend_run(recipe, stopped_at(run.plan(), 25)).forecast();
    CHECK(later[0].samples == 6300);
    CHECK(later[1].passes == 1);
    recipe.sources[0].max_passes = 1;
    CHECK_THROWS_WITH(dp::blend_run(recipe), says("max_passes after 188 steps"));
}

TEST_CASE("the history of a source that was dropped needs no data, unless it was cut by its lengths") {
    for (int const planner : {0, 1, 2}) {
        dp::run_recipe recipe = web_and_code();
        if (planner == 1) recipe.row_length = 8;
        if (planner == 2) recipe.batching = dp::pack_options{.max_tokens = 64, .batches_per_step = 4, .window = 50};
        dp::blend_run const first(recipe);
        dp::checkpoint at = stopped_at(first.plan(), 30);
        dp::run_recipe without = recipe;
        without.sources.pop_back();
        if (planner == 2) {
            CHECK_THROWS_WITH(dp::blend_run(without, at), says("'code'") && says("weight 0"));
            recipe.sources[1].weight = 0;
            at = stopped_at(dp::blend_run(recipe, at).plan(), 30);
        }
        dp::blend_run const run(without, at);
        CHECK(share_of_code(run, 30, 200) == 0);
        if (planner != 0) {
            CHECK_THROWS_WITH(run.documents_in(3), says("'code'") && says("weight 0"));
        } else {
            auto const uses = first.documents_in(3);
            CHECK(run.steps_with("code", std::ranges::find(uses, "code", &dp::document_use::source)->document) ==
                  index_list{3});
        }
    }
}

TEST_CASE("a changed plan keeps the laws, and takes the adaptors that leave its steps alone") {
    dp::run_recipe recipe;
    dp::checkpoint const at = eventful_run(recipe);
    recipe.lanes = 1;
    dp::blend_run const run(recipe, at);
    check_laws(run.plan(), run.blend());
    CHECK(fingerprint(run.plan() | dp::resume(at)) == fingerprint(run.plan()));
    CHECK(dp::mean_step(run.plan()).samples == 8);
    CHECK(dp::stats(run.plan() | dp::divide({.ranks = 2, .max_tokens = 64})).samples == 800);
    CHECK(dp::remaining(run.plan()).size() == 800);
    CHECK((run.plan() | dp::mask_prompts(run.blend().join({length_list(3000, 99), length_list(1100, 99)})))[0]
              .targets() == 0);
    CHECK_THROWS_WITH(dp::make_checkpoint(run.plan(), {.step = 3}), says("changed at step 100"));

    dp::plan const fresh = dp::blend_run(web_and_code()).plan();
    scratch_folder const folder;
    CHECK_THROWS_WITH(fresh | dp::balance(), says("blend_run"));
    CHECK_THROWS_WITH(dp::save_plan(fresh, folder / "plan"), says("blend_run"));
    CHECK_THROWS_WITH(fresh | dp::resume(at, {.future_may_differ = true}), says("pass the checkpoint to blend_run"));
}

TEST_CASE("a source that shrank, was replaced or was renamed is refused by name") {
    dp::checkpoint const at = stopped_at(dp::blend_run(web_and_code()).plan(), 10);
    auto const with = [&](dp::named_source source) {
        dp::run_recipe recipe = web_and_code();
        recipe.sources[1] = std::move(source);
        return dp::blend_run(recipe, at);
    };
    length_list const code = random_lengths(1000, 40, 2);
    CHECK_THROWS_WITH(with({"code", 1, random_lengths(999, 40, 2)}), says("'code' shrank from 1000 to 999"));
    CHECK_THROWS_WITH(with({"code", 1, random_lengths(1000, 40, 5)}), says("'code' was replaced: the lengths"));
    CHECK_THROWS_WITH(with({"code", 1, random_lengths(1200, 40, 5)}), says("'code' was replaced: the lengths"));
    CHECK_THROWS_WITH(with({"code", 1, code, shuffled(1000)}), says("'code' was replaced: the items"));
    CHECK_THROWS_WITH(with({.name = "code", .lengths = code, .identity = "v2"}),
                      says("'code' was replaced: the identity"));
    CHECK_THROWS_WITH(with({"code", 0}), says("'code' had lengths, and now has none"));
    CHECK_THROWS_WITH(with({"code", 0, {}, dp::indices(1000)}), says("'code' had lengths, and now has none"));
    CHECK_THROWS_WITH(with({"Code", 1, code}), says("'Code' has the lengths of 'code'"));
    CHECK_THROWS_AS(with({"code", 1, random_lengths(999, 40, 2)}), dp::checkpoint_error);
}

TEST_CASE("lanes go through one pass together, however far off the run's end is") {
    dp::blend_run const run({.sources = {{.name = "web", .items = dp::indices(4000), .block_size = 10}},
                             .batching = dp::batch_options{.size = 2, .batches_per_step = 8},
                             .until = {.step = 1'000'000'000},
                             .lanes = 8,
                             .buffer = 20});
    std::set<dp::index> documents;
    for (dp::document_use const& use : uses_in(run, 0, 250)) documents.insert(use.document);
    CHECK(documents.size() == 4000);
}

TEST_CASE("a rare source keeps its share, however often the run changes") {
    dp::run_recipe recipe = web_and_code();
    recipe.sources[1].weight = 0.03;
    std::optional<dp::checkpoint> at;
    double code = 0;
    for (std::uint64_t step = 0; step < 100; step += 2) {
        recipe.sources[0].weight += 1e-5;
        dp::blend_run const run(recipe, at);
        for (dp::document_use const& use : uses_in(run, step, step + 2)) code += use.source == "code" ? 1 : 0;
        at = stopped_at(run.plan(), step + 2);
    }
    CHECK(code == Approx(1600 * 0.03 / 3.03).margin(1));
}

TEST_CASE("a checkpoint cannot be set back to before its run's last change") {
    dp::run_recipe recipe;
    dp::checkpoint at = eventful_run(recipe);
    at.step = 76;
    CHECK_THROWS_WITH(dp::blend_run(recipe, at), says("its run was changed at step 77"));
}

TEST_CASE("a recipe that cannot work is refused, with the remedy") {
    auto const with = [](std::function<void(dp::run_recipe&)> const& edit,
                         std::optional<dp::checkpoint> const& at = {}) {
        dp::run_recipe recipe = web_and_code();
        edit(recipe);
        return dp::blend_run(recipe, at);
    };
    using recipe = dp::run_recipe;
    CHECK_THROWS_WITH(with([](recipe& r) { r.sources[1].name = "web"; }), says("'web' is listed twice"));
    CHECK_THROWS_WITH(with([](recipe& r) { r.sources[1].name = ""; }), says("source 1 has no name"));
    CHECK_THROWS_WITH(with([](recipe& r) { r.sources[1].weight = -1; }), says("'code'") && says("negative"));
    CHECK_THROWS_WITH(with([](recipe& r) { r.sources[0].weight = r.sources[1].weight = 0; }), says("weights are 0"));
    CHECK_THROWS_WITH(with([](recipe& r) { r.sources[1].lengths = {}; }), says("'code' is empty"));
    CHECK_THROWS_WITH(
        with([](recipe& r) { r.sources[1] = {.name = "code", .items = dp::indices(5)}, r.row_length = 4; }),
        says("'code' has no tokens"));
    CHECK_THROWS_WITH(with([](recipe& r) { r.schedule = {{{.step = 5}, {}, {{"cod", 1}}}}; }), says("names 'cod'"));
    CHECK_THROWS_WITH(with([](recipe& r) { r.schedule = {{{.step = 5}, {}, {{"web", 1}, {"web", 2}}}}; }),
                      says("'web' twice"));
    CHECK_THROWS_WITH(with([](recipe& r) { r.schedule = {{{.step = 5}}, {{.step = 4}}}; }), says("ascending"));
    CHECK_THROWS_WITH(with([](recipe& r) { r.schedule = {{{.step = 5}, {.tokens = 9}}}; }), says("all in tokens"));
    CHECK_THROWS_WITH(with([](recipe& r) { r.until = {}; }), says("never end"));
    CHECK_THROWS_WITH(with([](recipe& r) { r.lanes = 2, r.buffer = 8; }), says("'web' has no block_size"));
    CHECK_THROWS_WITH(with([](recipe& r) { r.batching = dp::pack_options(); }), says("max_tokens is 0"));
    CHECK_THROWS_WITH(with([](recipe& r) { r.batching = dp::pack_options{.max_tokens = 64, .min_length = 50}; }),
                      says("min_length"));
    dp::checkpoint const at = stopped_at(dp::blend_run(web_and_code()).plan(), 10);
    CHECK_THROWS_WITH(with([](recipe& r) { r.row_length = 8; }, at), says("always or never"));
    CHECK_THROWS_WITH(with([](recipe&) {}, stopped_at(shuffled(50) | dp::batch({}), 3)), says("not of a blend_run"));
    CHECK_THROWS_WITH(with([](recipe&) {}).steps_with("cod", 0), says("never had a source 'cod'"));
    CHECK(with([](recipe& r) { r.until = {.step = 4}; }, at).plan().empty());
}

TEST_CASE("a damaged history is refused, and the stored one still resumes") {
    dp::run_recipe recipe;
    dp::checkpoint const at = eventful_run(recipe);
    std::string const text = dp::to_string(at);
    for (std::size_t k = text.find("history=") + 8; text[k] != ' '; ++k) {
        std::string changed = text;
        changed[k] = changed[k] == '1' ? '2' : '1';
        CHECK_THROWS_WITH(dp::parse_checkpoint(changed), says("damaged at the field 'history'"));
        CHECK_THROWS_WITH(dp::parse_checkpoint(text.substr(0, k)), says("cut short"));
    }
    for (std::size_t k = 0; k < at.history.run->text.size(); ++k)
        CHECK_THROWS_WITH(dp::detail::parse_history(at.history.run->text.substr(0, k)), says("history is damaged"));
    dp::checkpoint const stored =
        dp::parse_checkpoint(read_file(DATAPARALLEL_TESTS_DIR "/fixtures/1.1/checkpoint/blend_run.txt"));
    CHECK(dp::to_string(stored) == text);
    CHECK(fingerprint(dp::blend_run(recipe, stored).plan()) == 0x83a77d96fabdaf6d);
}
