#include "feed_job.hpp"
#include "sources.hpp"

#include <dataparallel/comm/local_ranks.hpp>
#include <dataparallel/load/blended_records.hpp>
#include <dataparallel/load/row_records.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/steps.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <stream/forked.hpp>

#include <atomic>
#include <chrono>
#include <future>
#include <memory>

namespace feed_job {
namespace {

struct job_shape {
    int ranks;
    dp::mesh_options mesh;
    dp::cp_options cp{};
};

/// On real processes: the steps from `first` up to `last`, after a resume unless `first` is 0.
void run_on_processes(job_shape const& job, planner const& plan_of, dp::feed_options options, std::size_t first,
                      std::size_t last, dp::index bad = none) {
    auto const expected = expected_steps(plan_of, options, bad);
    last = std::min(last, expected.size());
    if (first != 0) options.loader.resume = expected.at(first - 1).after;
    options.cp = job.cp;
    dp::run_local_ranks({.ranks = job.ranks}, [&](dp::any_communicator& comm) {
        dp::mesh const mesh(job.mesh, comm);
        bool has_opened = false;
        auto const open = [&] { return has_opened = true, texts(bad); };
        dp::feed batches(comm, mesh, plan_of, open, options);
        require(has_opened == mesh.owns_loader(), "just the owners open the source");
        require(first == 0 || batches.checkpoint() == options.loader.resume, "it starts at the checkpoint");
        train(comm, mesh, batches, std::span(expected).subspan(first, last - first));
        require(last != expected.size() || (!batches.next() && !batches.next()), "the feed ends, and stays ended");
        require((batches.stats().batches != 0) == mesh.owns_loader(), "just the owners load");
    });
}

/// What every rank throws, which must be the same.
std::string shared_error(job_shape const& job,
                         std::function<void(dp::any_communicator&, dp::mesh const&)> const& body) {
    auto const outcomes = dp::testing::try_ranks(
        {.ranks = job.ranks}, [&](dp::any_communicator& comm) { body(comm, dp::mesh(job.mesh, comm)); });
    for (auto const& outcome : outcomes) CHECK(outcome.message == outcomes[0].message);
    return outcomes[0].message;
}

void drain(auto&& batches) {
    while (batches.next()) {
    }
}

planner steps_of_samples(std::uint64_t per_step) {
    return [=](std::uint64_t epoch) {
        return dp::indices(samples) | dp::shuffle({.seed = 7, .epoch = epoch}) |
               dp::steps(lengths(), {.samples = per_step});
    };
}

struct tagged : dp::token_batch<std::int32_t> {
    dp::index first = 0;

    void serialize(auto& archive) {
        token_batch::serialize(archive);
        archive(first);
    }
};

/// Not tokens, and without a way to be sent.
struct picture_batch {
    std::vector<std::size_t> sizes;
};

constexpr auto collate_pictures = [](std::span<std::size_t> sizes) {
    return picture_batch{{sizes.begin(), sizes.end()}};
};
constexpr auto size_of_text = [](text const& tokens) { return tokens.size(); };

} // namespace

TEST_CASE("on any mesh a feed gives the loss and gradient of one process, across a resume too", "[feed][fork]") {
    std::vector<job_shape> const jobs{
        {1, {}},
        {8, {.cp = 2, .tp = 2}},
        {4, {}},
        {4, {.cp = 2, .tp = 2, .ownership = {.one_per_cp_group = true}}},
        {6, {.pp = 3, .tp = 2, .ownership = {.end_stages_only = true}}},
        {8, {.pp = 2, .cp = 4}, {.split = dp::cp_split::contiguous, .scope = dp::cp_scope::row}}};
    for (std::size_t k = 0; k < jobs.size(); ++k) {
        CAPTURE(k);
        dp::feed_options const options{
            .loader = {.epochs = 2, .workers = k % 3, .max_batches_ahead = 1 + k, .max_bad_records = 2},
            .denominator = static_cast<dp::loss_denominator>(k % 4)};
        dp::index const bad = k % 2 == 0 ? none : 9;
        std::size_t const stop = 2 + k; // One of these is an epoch's end.
        CHECK_NOTHROW(run_on_processes(jobs[k], packs(), options, 0, stop, bad));
        CHECK_NOTHROW(run_on_processes(jobs[(k + 1) % jobs.size()], packs(), options, stop, none, bad));
    }
}

TEST_CASE("a feed divides steps among DP x CP, with a CP size for each sample", "[feed][fork]") {
    // Texts of over 24 tokens need two ranks or more.
    dp::feed_options options{.loader = {.epochs = 2}, .denominator = dp::loss_denominator::mean_targets};
    options.loader.divide = {.max_tokens = 24, .max_cp = 4};
    CHECK_NOTHROW(run_on_processes({8, {.cp = 2, .tp = 2}}, steps_of_samples(11), options, 0, 3));
    CHECK_NOTHROW(run_on_processes({3, {}}, steps_of_samples(11), options, 3, 7));
    CHECK_NOTHROW(run_on_processes({4, {.pp = 2, .cp = 2}}, steps_of_samples(11), options, 7, none));

    options.cp.sequence_parallel = true;
    auto const largest = dp::testing::run_ranks(8, [&](dp::any_communicator& comm) {
        dp::mesh const mesh({.tp = 2}, comm);
        std::uint64_t most = 0;
        for (auto const& batch : dp::feed(comm, mesh, steps_of_samples(11), texts(), options)) {
            require(batch.cp.rank == mesh.data_shard().rank % batch.cp.ranks, "groups are aligned");
            require(batch.data.tokens.size() <= 24 && batch.data.tokens.size() % 2 == 0,
                    "a slice fits, and divides again");
            most = std::max(most, batch.cp.ranks.value());
        }
        return most;
    });
    CHECK(std::ranges::min(largest) >= 2);
}

TEST_CASE("an owner's failure reaches every rank before the step begins", "[feed]") {
    auto const expected = expected_steps(packs(), {});
    dp::plan const plan = packs()(0);
    dp::index const bad = plan[2][3][0]; // In the second batch of the second data-parallel rank.
    std::atomic<int> reported = 0;
    dp::feed_options const options{
        .loader = {.max_batches_ahead = 1, .on_sample = [&](dp::sample_report const& report) {
                       require(report.step < 2, "only delivered samples are reported");
                       ++reported;
                   }}};
    auto const message = shared_error(
        {12, {.pp = 3, .tp = 2, .ownership = {.end_stages_only = true}}}, [&](auto& comm, auto const& mesh) {
            dp::feed batches(comm, mesh, packs(), texts(bad), options);
            train(comm, mesh, batches, std::span(expected).first(2));
            require(throws_saying<dp::data_error>("it is torn", [&] { batches.next(); }), "the error keeps its type");
            require(batches.checkpoint() == expected[1].after, "the checkpoint stays right");
            dp::barrier(comm);
            batches.next();
        });
    CHECK_THAT(message, says("rank 2: ") && says("sample " + std::to_string(bad)));
    CHECK(reported > 0);

    CHECK_THAT(shared_error({4, {.tp = 2}},
                            [](auto& comm, auto const& mesh) {
                                auto const open = [](dp::any_communicator& owners) {
                                    return owners.rank() == 1 ? throw dp::storage_error("no disk") : texts();
                                };
                                dp::feed const batches(comm, mesh, packs(), open);
                            }),
               says("rank 2: no disk"));
}

TEST_CASE("an owner's timeout reaches every rank", "[feed]") {
    std::promise<void> release;
    std::shared_future<void> const released = release.get_future();
    auto const left_behind = std::make_shared<int>();
    auto const message = shared_error({4, {.tp = 2}}, [&](auto& comm, auto const& mesh) {
        bool const is_stuck = comm.rank() == 2;
        text_source const source(samples, [released, left_behind, is_stuck](dp::index sample) {
            if (is_stuck) released.wait();
            return text_of(sample);
        });
        drain(dp::feed(comm, mesh, packs(), source,
                       {.loader = {.timeout = std::chrono::milliseconds(is_stuck ? 1000 : 600'000)}}));
    });
    release.set_value();
    CHECK_THAT(message, says("rank 2: ") && says("1000 ms"));
    CHECK(eventually([&] { return left_behind.use_count() == 1; }));
}

TEST_CASE("ranks that disagree all learn of it", "[feed]") {
    auto const error_if_rank_two_has = [](planner const& plan_of, dp::feed_options const& options,
                                          dp::index bad = none) {
        return shared_error({4, {.cp = 2}}, [&](auto& comm, auto const& mesh) {
            bool const differs = comm.rank() == 2;
            dp::feed_options const usual{.loader = {.epochs = 2, .max_bad_records = 2}};
            drain(dp::feed(comm, mesh, differs ? plan_of : packs(), texts(differs ? bad : none),
                           differs ? options : usual));
        });
    };
    dp::feed_options const same{.loader = {.epochs = 2, .workers = 0, .max_bad_records = 2}};
    CHECK(error_if_rank_two_has(packs(), same).empty());
    CHECK_THAT(error_if_rank_two_has(packs(8), same), says("rank 2: ") && says("epoch 0 has another order or seed"));
    CHECK_THAT(error_if_rank_two_has(packs(7, 4), same), says("other options"));
    CHECK_THAT(error_if_rank_two_has([](std::uint64_t epoch) { return packs(7 + epoch)(epoch); }, same),
               says("epoch 1 has another order"));
    CHECK_THAT(error_if_rank_two_has(packs(), {}), says("the feed's options") && says("0 to 1") && says("0 to 2"));
    dp::plan const plan = packs()(0);
    CHECK_THAT(error_if_rank_two_has(packs(), same, plan[0][1][0]), says("different bad records"));
    auto resumed = same;
    resumed.loader.resume = dp::make_checkpoint(plan, {.step = 1});
    CHECK_THAT(error_if_rank_two_has(packs(), resumed), says("the checkpoint to resume from"));

    CHECK_THAT(shared_error({3, {}},
                            [](auto& comm, auto const& mesh) {
                                dp::feed_options options;
                                options.loader.divide = {.max_tokens = 64};
                                if (comm.rank() == 1)
                                    options.loader.divide->sample_cost = [](std::uint64_t length) {
                                        return 50 - length;
                                    };
                                drain(dp::feed(comm, mesh, steps_of_samples(11), texts(), options));
                            }),
               says("is divided") && says("sample_cost"));
}

TEST_CASE("a feed that does not suit its mesh is refused when it is made", "[feed]") {
    auto const refusal = [](job_shape const& job, planner const& plan_of, dp::collate_options const& collation,
                            dp::feed_options const& options = {}) {
        return shared_error(job, [&](auto& comm, auto const& mesh) {
            dp::feed const batches(comm, mesh, plan_of, texts(), dp::collate_tokens<>{collation}, options);
        });
    };
    job_shape const sliced{2, {.cp = 2}};
    CHECK_THAT(refusal(sliced, packs(7, 2), {}), says("multiple of 4") && says("multiple_of is 2"));
    CHECK(refusal(sliced, packs(7, 2), {.multiple_of = 4}).empty());
    CHECK(refusal(sliced, packs(7, 1), {.width = 48}, {.cp = {.scope = dp::cp_scope::row}}).empty());
    CHECK_THAT(refusal(sliced, packs(), {.end_of_document = 2}), says("cp_scope::row"));
    CHECK_THAT(refusal(sliced, packs(), {}, {.loader = {.ranks = 2}}), says("the mesh gives them"));
    CHECK_THAT(refusal(sliced, packs(), {}, {.averaged_over = 0}), says("averaged_over is 0"));
    dp::feed_options divided;
    divided.loader.divide = {.max_tokens = 64, .max_cp = 2};
    CHECK_THAT(refusal({2, {.cp = 2, .ownership = {.one_per_cp_group = true}}}, packs(), {}, divided),
               says("turn off one_per_cp_group"));
    CHECK_THAT(refusal({3, {.pp = 3, .ownership = {.end_stages_only = true}}}, packs(), {}, divided),
               says("off end_stages_only"));
    CHECK_THAT(shared_error({2, {}}, [](auto& comm,
                                        auto const&) { dp::feed const batches(comm, dp::mesh(), packs(), texts()); }),
               says("communicator of the whole job"));
    CHECK_THAT(shared_error({2, {.tp = 2}},
                            [](auto& comm, auto const& mesh) {
                                dp::feed const batches(comm, mesh, packs(), texts(), size_of_text, collate_pictures);
                            }),
               says("`serialize`"));

    // Rows are checked as they come, and still on all ranks at once.
    CHECK_THAT(shared_error({4, {.cp = 2, .ownership = {.one_per_cp_group = true}}},
                            [](auto& comm, auto const& mesh) {
                                drain(dp::feed(comm, mesh, packs(7, 1), texts(),
                                               dp::collate_tokens<>{{.drop_last_token = true}}));
                            }),
               says("equal parts"));
}

TEST_CASE("a feed takes data that is not tokens, and weighs its samples", "[feed]") {
    auto const plan_of = [](text_source const& source, std::uint64_t /*epoch*/) {
        return dp::indices(source.size()) | dp::batch({.size = 10, .batches_per_step = 5});
    };
    auto const means = dp::testing::run_ranks(3, [&](dp::any_communicator& comm) {
        double sum = 0;
        for (auto const& batch :
             dp::feed(comm, dp::mesh({}, comm), plan_of, texts(), size_of_text, collate_pictures, {.averaged_over = 1}))
            sum += batch.weight * static_cast<double>(std::reduce(batch.data.sizes.begin(), batch.data.sizes.end()));
        return dp::all_reduce(comm, sum, dp::op::sum);
    });
    auto const all = lengths();
    CHECK(means[0] == Approx(static_cast<double>(std::reduce(all.begin(), all.end())) / samples));

    dp::feed_options const by_targets{.loader = {.max_bad_records = 1},
                                      .denominator = dp::loss_denominator::step_targets};
    dp::single_communicator alone;
    CHECK_THROWS_WITH(drain(dp::feed(alone, {}, plan_of, texts(), size_of_text, collate_pictures, by_targets)),
                      says("no lengths"));
    dp::feed counted(alone, {}, packs(), texts(9), size_of_text, collate_pictures, by_targets);
    auto const expected = expected_steps(packs(), by_targets, 9);
    for (auto const& batch : counted) CHECK(batch.step.targets == expected[batch.step.number].counts.targets);
}

TEST_CASE("a type that derives from token_batch is sliced and keeps its own fields", "[feed]") {
    auto const collate = [](std::span<text> sequences, dp::load_context const& context) {
        tagged out;
        dp::collate(context, sequences, out, {.drop_last_token = true, .arrays = {.labels = true}});
        out.first = context.batch[0];
        return out;
    };
    text_source const rows(2, [](dp::index row) { return row == 0 ? text{1, 2, 3, 4, 5} : text{6, 7, 8, 9, 10}; });
    auto const seen = dp::testing::run_ranks(4, [&](dp::any_communicator& comm) {
        std::vector<std::int32_t> labels;
        auto const plan_of = [](std::uint64_t /*epoch*/) { return dp::indices(2) | dp::batch({.size = 1}); };
        for (auto const& batch : dp::feed(comm, dp::mesh({.cp = 2, .tp = 2}, comm), plan_of, rows, collate)) {
            require(batch.data.first == batch.step.number && batch.data.positions.empty(), "it is as collated");
            labels.insert(labels.end(), batch.data.labels.begin(), batch.data.labels.end());
        }
        return labels;
    });
    CHECK(seen == std::vector<std::vector<std::int32_t>>{{2, 5, 7, 10}, {2, 5, 7, 10}, {3, 4, 8, 9}, {3, 4, 8, 9}});
}

TEST_CASE("token rows over a blend go through a feed as they are", "[feed]") {
    auto const rows = dp::indices(samples) | dp::concatenate(lengths(), {.length = 16, .tail = dp::tail::drop});
    auto const mixed = dp::blend({{rows, 3}, {rows, 1}}, {.seed = 7, .size = 40});
    text_source const sevens(samples, [](dp::index sample) { return text(text_of(sample).size(), 7); });
    dp::blended_records const source(mixed, {dp::row_records(rows, texts()), dp::row_records(rows, sevens)});
    auto const plan_of = [&](std::uint64_t /*epoch*/) { return mixed | dp::batch({.size = 2, .batches_per_step = 4}); };

    text all;
    for (dp::index sample = 0; sample < samples; ++sample) std::ranges::copy(text_of(sample), std::back_inserter(all));
    std::int64_t expected = 0;
    for (dp::index const item : mixed) {
        auto const [from, row] = mixed.origin(item);
        for (std::size_t at = 1; at <= 16; ++at) expected += from == 0 ? all[16 * row + at] : 7;
    }
    auto const sums = dp::testing::run_ranks(4, [&](dp::any_communicator& comm) {
        std::int64_t sum = 0;
        for (auto const& batch :
             dp::feed(comm, dp::mesh({.cp = 2}, comm), plan_of, source,
                      dp::collate_tokens<>{{.drop_last_token = true, .arrays = {.labels = true}}})) {
            require(batch.step.targets == 128 && batch.data.shape.width == 8, "each rank has half of each row");
            sum += std::reduce(batch.data.labels.begin(), batch.data.labels.end());
        }
        return dp::all_reduce(comm, sum, dp::op::sum);
    });
    CHECK(sums[0] == expected);
}

TEST_CASE("where a step has more batches than the loader makes ahead, the next is loaded meanwhile", "[feed]") {
    dp::feed batches(dp::single_communicator(), {}, packs(), texts(), {.loader = {.max_batches_ahead = 2}});
    for (int taken = 0; taken < 5; ++taken) batches.next();
    CHECK(batches.stats().batches == 5 + 3);
    CHECK(batches.checkpoint().step == 1);
}

TEST_CASE("a forked child cannot call a feed, but destroys it and keeps its batches", "[feed][fork]") {
    auto const expected = expected_steps(packs(), {});
    CHECK_NOTHROW(dp::run_local_ranks({.ranks = 2}, [&](dp::any_communicator& comm) {
        dp::mesh const mesh({.tp = 2}, comm);
        auto batches = std::make_unique<token_feed>(comm, mesh, packs(), texts());
        auto const kept = batches->next();
        require(result_in_child([&] {
                    bool const refuses = throws_saying<dp::config_error>("forked child", [&] { batches->next(); });
                    batches.reset();
                    return refuses && kept && !kept->data.tokens.empty();
                }) == 1,
                "the child is refused");
        for (int taken = 1; taken < 5; ++taken) batches->next();
        train(comm, mesh, *batches, std::span(expected).subspan(1));
    }));
}

} // namespace feed_job
