#include "feed_job.hpp"

#include <dataparallel/format/megatron.hpp>
#include <dataparallel/format/megatron_writer.hpp>
#include <dataparallel/load/blended_rows.hpp>
#include <dataparallel/plan/skip_steps.hpp>
#include <dataparallel/storage/local.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <support/files.hpp>

#include <map>
#include <mutex>
#include <set>
#include <thread>

namespace {

/// Its tokens count up from `first`, so each is unique.
dp::megatron_records<> written_corpus(scratch_folder const& folder, std::string const& name, int first, int documents) {
    dp::megatron_writer<std::int32_t> writer(folder / name);
    for (int k = 0; k < documents; ++k) {
        std::vector<std::int32_t> document(dp::count(5 + k * 7 % 40));
        for (std::int32_t& token : document) token = first++;
        writer.add_document(document);
    }
    writer.finish();
    return {dp::local_storage({.root = folder.path()}), name};
}

} // namespace

TEST_CASE("a feed takes a run through changes on other meshes, and reads its blocks about once") {
    scratch_folder const folder;
    std::map<std::string, dp::megatron_records<>> files;
    files.emplace("web", written_corpus(folder, "web", 0, 12'000));
    files.emplace("code", written_corpus(folder, "code", 1'000'000, 6000));
    std::optional<dp::checkpoint> saved;
    std::mutex mutex;
    std::vector<std::int64_t> inputs;
    std::uint64_t bytes = 0;
    auto const train = [&](std::vector<std::string> const& names, std::uint64_t row_length, int dp_size, int tp,
                           std::uint64_t stop) {
        dp::run_recipe recipe{.row_length = row_length,
                              .batching = dp::batch_options{.size = 2, .batches_per_step = 4},
                              .until = {.tokens = 200'000},
                              .lanes = 4,
                              .buffer = 32};
        std::vector<dp::megatron_records<>> sources;
        for (std::string const& name : names)
            recipe.sources.push_back(
                {.name = name, .lengths = sources.emplace_back(files.at(name)).lengths(), .block_size = 16});
        std::set<std::string> ends;
        dp::testing::run_ranks(dp_size * tp, [&](auto& comm) {
            dp::blend_run const run(recipe, saved);
            dp::feed batches(comm, dp::mesh({.tp = tp}, comm), [&](std::uint64_t) { return run.plan(); },
                             dp::blended_rows(run, sources), dp::collate_tokens<>{{.drop_last_token = true}},
                             {.loader = {.resume = saved}});
            for (auto& batch : batches) {
                std::scoped_lock const lock(mutex);
                if (!batch.is_filler && comm.rank() % tp == 0)
                    inputs.insert(inputs.end(), batch.data.tokens.begin(), batch.data.tokens.end());
                if (batch.ends_step && batch.step.number + 1 == stop) break;
            }
            std::scoped_lock const lock(mutex);
            ends.insert(dp::to_string(batches.checkpoint()));
            ends.insert(dp::to_string(dp::make_checkpoint(run.plan(), {.step = stop})));
            bytes += batches.stats().bytes;
        });
        REQUIRE(ends.size() == 1);
        saved = dp::parse_checkpoint(*ends.begin());
    };
    train({"web"}, 20, 2, 2, 250);
    train({"code", "web"}, 40, 4, 1, 300);
    bytes = 0;
    train({"web", "code"}, 40, 1, 2, 750);
    CHECK(static_cast<double>(bytes) < 1.15 * 450 * 8 * 41 * sizeof(std::int32_t));
    CHECK(inputs.size() == 200'000);
    CHECK(std::set(inputs.begin(), inputs.end()).size() == inputs.size());
    CHECK(std::ranges::count_if(inputs, [](std::int64_t token) { return token >= 1'000'000; }) ==
          Approx(80'000).margin(800));
}

TEST_CASE("a loader takes a run of whole documents, for one epoch only") {
    dp::blend_run const run({.sources = {{"texts", 1, feed_job::lengths()}},
                             .batching = dp::pack_options{.max_tokens = 48, .window = 20},
                             .until = {.step = 30}});
    auto const load = [&](std::uint64_t epochs) {
        return dp::loader([&](std::uint64_t) { return run.plan(); },
                          dp::blended_records(run.blend(), {feed_job::texts()}), std::identity(),
                          dp::collate_tokens<>(), {.epochs = epochs});
    };
    std::uint64_t steps = 0;
    for (auto const& batch : load(1)) {
        std::vector<std::int64_t> expected;
        for (dp::document_use const& use : run.documents_in(steps++))
            std::ranges::copy(feed_job::text_of(use.document), std::back_inserter(expected));
        CHECK(std::ranges::equal(batch.data.tokens, expected));
    }
    CHECK(steps == 30);
    CHECK_THROWS_WITH(load(2), says("loader: epochs is 2"));
}

TEST_CASE("a feed's checkpoint carries a skip, and resumes on a longer plan") {
    auto const plan_of = [](std::uint64_t size) {
        return dp::indices(size) | dp::batch(feed_job::lengths(), {.size = 2, .batches_per_step = 2});
    };
    std::vector<std::uint64_t> steps;
    dp::testing::run_ranks(2, [&](auto& comm) {
        dp::mesh const mesh({.tp = 2}, comm);
        dp::feed first(
            comm, mesh, [&](std::uint64_t) { return plan_of(24) | dp::skip_steps({.first = 3, .steps = 2}); },
            feed_job::texts());
        for (int batch = 0; batch < 5; ++batch) first.next();
        dp::feed rest(comm, mesh, [&](std::uint64_t) { return plan_of(32); }, feed_job::texts(),
                      {.loader = {.resume = first.checkpoint(), .future_may_differ = true}});
        for (auto& batch : rest)
            if (batch.ends_step && comm.rank() == 1) steps.push_back(batch.step.number);
    });
    CHECK(steps == std::vector<std::uint64_t>{2, 5, 6, 7});
}

TEST_CASE("each epoch's plan can be made on the calling thread, from the last epoch's results") {
    for (int const workers : {0, 2}) {
        dp::testing::run_ranks(2, [&](auto& comm) {
            std::uint64_t taken = 0;
            auto const plan_of = [&, caller = std::this_thread::get_id()](std::uint64_t epoch) {
                feed_job::require(std::this_thread::get_id() == caller, "the caller plans");
                std::uint64_t const all = dp::all_reduce(comm, taken, dp::op::sum);
                return dp::indices(epoch == 1 ? 0 : 4 + all) | dp::batch(feed_job::lengths(), {.batches_per_step = 2});
            };
            dp::feed batches(comm, dp::mesh({}, comm), plan_of, feed_job::texts(),
                             {.loader = {.epochs = 4, .workers = workers, .plan_on_caller = true}});
            while (batches.next()) ++taken;
            feed_job::require(taken == 2 + 4 + 8, "each epoch grows by what was taken before it");
        });
    }
}
