// Resuming on another plan, whose steps that are done are the same.

#include "plans.hpp"

#include <dataparallel/comm/object_bytes.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <support/files.hpp>

namespace {

struct checkpoint_with_loss : dp::checkpoint {
    double loss = 0;
};

void serialize(auto& archive, checkpoint_with_loss& saved) { archive(saved.step, saved.loss); }

dp::checkpoint through_text(dp::plan const& plan, std::uint64_t step) {
    return dp::parse_checkpoint(dp::to_string(dp::make_checkpoint(plan, {.step = step})));
}

/// What release 1.0 would have written.
dp::checkpoint in_version_1(dp::checkpoint at) {
    at.history = {};
    return dp::parse_checkpoint(dp::to_string(at));
}

dp::plan going_on(dp::plan const& plan, dp::checkpoint const& at) {
    return plan | dp::resume(at, {.future_may_differ = true});
}

dp::blend_view two_sources(std::uint64_t size, double second = 1, std::vector<dp::weight_change> changes = {}) {
    return dp::blend({{dp::indices(700), 3}, {dp::indices(300), second}},
                     {.seed = 7, .size = size, .exhausted = dp::exhausted::repeat, .changes = std::move(changes)});
}

dp::plan in_steps_of_16(dp::order const& samples) { return samples | dp::batch({.size = 2, .batches_per_step = 8}); }

/// Each step's pieces, sorted.
std::vector<index_list> first_steps(dp::plan const& plan, std::uint64_t steps) {
    std::vector<index_list> all;
    for (std::uint64_t k = 0; k < std::min(steps, plan.size()); ++k) {
        index_list& samples = all.emplace_back();
        for (auto batch : plan[k]) std::ranges::copy(batch, std::back_inserter(samples));
        std::ranges::sort(samples);
    }
    return all;
}

/// Mostly the first choice, so that two such plans are often alike.
dp::plan similar_plan(dp::detail::random_stream& random, std::uint64_t kind, std::uint64_t planner) {
    auto const one_of = [&](std::initializer_list<std::uint64_t> all) {
        return all.begin()[random.below(4) != 0 ? 0 : random.below(all.size())];
    };
    std::uint64_t const size = one_of({400, 640, 250, 96});
    std::uint64_t const seed = one_of({7, 8});
    length_list lengths = random_lengths(1000, 30);
    lengths[one_of({999, 3, 200})] += 9;
    auto const source = [&](std::uint64_t items) {
        dp::order const all = dp::indices(items);
        return kind == 1 ? all | dp::block_shuffle({.block_size = 10, .buffer_blocks = 2, .lanes = 2}) : all;
    };
    dp::order samples = dp::blend({{source(700), 3}, {source(300), static_cast<double>(one_of({1, 2}))}},
                                  {.seed = seed,
                                   .size = size,
                                   .exhausted = dp::exhausted::repeat,
                                   .changes = {{one_of({192, 64, 70, 300}), {1, 1}}}});
    if (kind == 2) samples = dp::indices(size);
    if (kind == 3) samples = listed(shuffled(1000, seed) | std::views::take(size));
    if (kind == 4) samples = dp::indices(1000) | dp::weighted(lengths, {.seed = seed, .size = size});
    if (kind == 5) samples = samples | dp::concatenate(lengths, {.length = one_of({16, 20})});
    std::uint64_t const width = one_of({4, 2, 8});
    dp::plan plan;
    if (planner == 0) plan = samples | dp::batch({.size = one_of({16, 8}) / width, .batches_per_step = width});
    if (planner == 1) plan = samples | dp::batch(lengths, {.size = 2, .batches_per_step = width});
    if (planner == 2) return samples | dp::steps(lengths, {.tokens = one_of({200, 210})});
    if (planner >= 3)
        plan = samples |
               dp::pack(lengths,
                        {.max_tokens = one_of({64, 60}), .batches_per_step = width, .window = one_of({64, 100, 5000})});
    if (one_of({0, 1}) == 1) plan = plan | dp::ramp({.start = 2, .increment = 2, .every = one_of({3, 5})});
    return planner == 1 || planner == 4 ? plan | dp::balance({.window = one_of({4, 3})}) : plan;
}

} // namespace

TEST_CASE("a run trains for longer, or with new weights from here on") {
    dp::checkpoint const at = through_text(in_steps_of_16(two_sources(800)), 20);
    for (dp::checkpoint const& saved : {at, in_version_1(at)}) {
        for (dp::order const& samples : {two_sources(1600), two_sources(1600, 1, {{320, {1, 4}}})}) {
            CHECK_THROWS_WITH(in_steps_of_16(samples) | dp::resume(saved), says("future_may_differ"));
            dp::plan const rest = going_on(in_steps_of_16(samples), saved);
            CHECK(rest[0].number() == 20);
            CHECK(fingerprint(rest) == fingerprint(resumed_at(in_steps_of_16(samples), 20)));
        }
    }
    dp::order const three = dp::blend({{dp::indices(700), 3}, {dp::indices(300), 1}, {dp::indices(50), 0}},
                                      {.seed = 7, .size = 400, .changes = {{320, {1, 1, 1}}}});
    CHECK(going_on(in_steps_of_16(three), at).size() == 5);
}

TEST_CASE("a plan whose past would differ is refused, saying how") {
    dp::checkpoint const at = through_text(in_steps_of_16(two_sources(800)), 20);
    for (dp::order const& samples : {two_sources(800, 2), two_sources(800, 1, {{20, {1, 4}}})}) {
        CHECK_THROWS_WITH(going_on(in_steps_of_16(samples), at), says("20 steps that are done") && says("weights"));
        CHECK_THROWS_WITH(going_on(in_steps_of_16(samples), in_version_1(at)), says("version 1"));
    }
    CHECK_THROWS_WITH(going_on(two_sources(800) | dp::batch({.size = 4, .batches_per_step = 8}), at),
                      says("size of a step") && !says("weights"));
    CHECK_THROWS_WITH(going_on(in_steps_of_16(two_sources(100)), at), says("has 7 steps"));
    CHECK_THROWS_WITH(going_on(in_steps_of_16(two_sources(900)) | dp::skip_steps({.first = 18, .steps = 5}), at),
                      says("skips 2"));
    dp::checkpoint edited = at;
    edited.step = 30;
    CHECK_THROWS_WITH(going_on(in_steps_of_16(two_sources(800, 1, {{320, {1, 4}}})), edited), says("edited"));
}

TEST_CASE("micro-batches of 2 x 8 become 4 x 4") {
    dp::checkpoint const at = through_text(in_steps_of_16(shuffled(500)), 9);
    for (dp::checkpoint const& saved : {at, in_version_1(at)}) {
        dp::plan const rest = going_on(shuffled(500) | dp::batch({.size = 4, .batches_per_step = 4}), saved);
        CHECK(rest[0].number() == 9);
        CHECK(first_steps(rest, 99) == first_steps(in_steps_of_16(shuffled(500)) | dp::resume(at), 99));
    }
}

TEST_CASE("another plan is accepted only if the steps that are done are the same") {
    dp::detail::random_stream random(17);
    for (std::uint64_t kind = 0; kind < 6; ++kind) {
        int accepted = 0;
        for (std::uint64_t planner = 0; planner < 5; ++planner) {
            CAPTURE(kind, planner);
            for (int round = 0; round < 40; ++round) {
                dp::plan const before = similar_plan(random, kind, planner);
                dp::plan const after = similar_plan(random, kind, planner);
                dp::checkpoint const at = through_text(before, 1 + random.below(1 + random.below(before.size())));
                for (dp::checkpoint const& saved : {at, in_version_1(at)}) try {
                        dp::plan const rest = going_on(after, saved);
                        REQUIRE(first_steps(before, at.step) == first_steps(dp::plan(rest, 0), at.step));
                        accepted += dp::make_checkpoint(before, {}) != dp::make_checkpoint(after, {}) ? 1 : 0;
                    } catch (dp::checkpoint_error const&) { // NOLINT(bugprone-empty-catch): a refusal is always safe
                    }
            }
        }
        CHECK(accepted > 0);
    }
}

TEST_CASE("checking the past of a long run reads none of it") {
    dp::checkpoint const at = through_text(in_steps_of_16(two_sources(16'000'000'000'000)), 999'999'999'999);
    CHECK(going_on(in_steps_of_16(two_sources(16'000'000'000'160)), at).size() == 11);
}

TEST_CASE("a checkpoint carries skipped steps, through text and through the collectives") {
    dp::plan const plan = in_steps_of_16(shuffled(500));
    dp::plan const skipping =
        plan | dp::skip_steps({.first = 2, .steps = 1}) | dp::skip_steps({.first = 10, .steps = 5});
    dp::checkpoint const at = through_text(skipping, 8);
    CHECK(fingerprint(plan | dp::resume(at)) == fingerprint(skipping | dp::resume(at)));
    CHECK((plan | dp::resume(at))[2].number() == 15);
    CHECK(dp::to_string(dp::make_checkpoint(plan | dp::resume(at), {.step = 8})) == dp::to_string(at));
    std::vector<std::string> received(2);
    dp::testing::run_ranks(2, [&](auto& comm) {
        dp::checkpoint mine = comm.rank() == 0 ? at : dp::checkpoint();
        dp::broadcast(comm, mine);
        received[dp::count(comm.rank())] = dp::to_string(mine);
    });
    CHECK(received == std::vector(2, dp::to_string(at)));
    std::string const text = dp::to_string(at);
    for (std::size_t k = 0; k < text.size(); ++k) {
        std::string changed = text;
        changed[k] ^= 1;
        CHECK_THROWS_AS(dp::parse_checkpoint(changed), dp::checkpoint_error);
    }
}

TEST_CASE("a program of release 1.0 may edit a checkpoint, store its fields, and serialize a type made of it") {
    dp::plan const plan = in_steps_of_16(shuffled(500));
    dp::checkpoint at = through_text(plan | dp::skip_steps({.first = 2, .steps = 3}), 8);
    dp::checkpoint const fields{at.epoch,          at.step,           at.size,       at.order_digest,
                                at.lengths_digest, at.options_digest, at.data_digest};
    CHECK(fields == at);
    CHECK((plan | dp::resume(dp::parse_checkpoint(dp::to_string(fields))))[0].number() == 8);
    at.step = 0;
    CHECK((plan | dp::resume(at)).size() == plan.size() - 3);
    ++at.epoch; // The skip was of the epoch before.
    CHECK((plan | dp::resume(at)).size() == plan.size());
    CHECK((plan | dp::resume(dp::parse_checkpoint(dp::to_string(at)))).size() == plan.size());
    CHECK((plan | dp::resume(dp::from_bytes<dp::checkpoint>(dp::to_bytes(at)))).size() == plan.size());
    CHECK(dp::from_bytes<checkpoint_with_loss>(dp::to_bytes(checkpoint_with_loss{at, 2.5})).loss == 2.5);
}

TEST_CASE("a stored checkpoint of version 2 resumes on a longer plan, with its skip") {
    dp::checkpoint const at =
        dp::parse_checkpoint(read_file(DATAPARALLEL_TESTS_DIR "/fixtures/1.1/checkpoint/plan.txt"));
    dp::plan const rest = going_on(in_steps_of_16(two_sources(1600)), at);
    CHECK(rest.size() == 77);
    CHECK(rest[2].number() == 25);
}
