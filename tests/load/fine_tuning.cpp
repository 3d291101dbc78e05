// DPO and GRPO through a feed on a mesh, against losses that are worked out from the samples alone.

#include "feed_job.hpp"

#include <dataparallel/comm/local_ranks.hpp>
#include <dataparallel/comm/single_communicator.hpp>
#include <dataparallel/plan/bucket.hpp>
#include <dataparallel/plan/sequence_lengths.hpp>
#include <dataparallel/plan/steps.hpp>
#include <dataparallel/plan/train_on.hpp>

#include <array>
#include <cmath>
#include <map>

namespace fine_tuning {
namespace {

using feed_job::require;
using fed_tokens = dp::fed_batch<dp::token_batch<std::int64_t, dp::batch_allocator<>>>;

/// Answers to one prompt, each after its own copy of it.
struct group {
    std::vector<int> tokens;
    std::vector<std::size_t> lengths;
    std::vector<dp::token_span> answers;
    std::vector<float> old_log_probs; ///< For each token.
    std::vector<double> scores;       ///< For each answer: a reference's log-probability, or an advantage.
};

constexpr dp::index groups = 23;

group group_of(dp::index number, std::size_t answers) {
    group made;
    std::size_t const prompt = 1 + number % 5;
    for (std::size_t answer = 0; answer < answers; ++answer) {
        made.lengths.push_back(prompt + 1 + (number * 7 + answer * 3) % 9);
        made.answers.push_back({made.tokens.size() + prompt, made.lengths.back() - prompt});
        made.scores.push_back(std::sin(static_cast<double>(number + 3 * answer)));
        for (std::size_t at = 0; at < made.lengths.back(); ++at) {
            made.tokens.push_back(static_cast<int>((number + at * (at < prompt ? 1 : 2 + answer)) % 13));
            made.old_log_probs.push_back(-0.125F * static_cast<float>((number + at + answer) % 11));
        }
    }
    return made;
}

struct group_set {
    explicit group_set(std::size_t each)
        : records(groups, [each](dp::index number) { return group_of(number, each); }) {
        for (dp::index number = 0; number < groups; ++number) {
            lengths.push_back(group_of(number, each).lengths);
            answers.push_back(group_of(number, each).answers);
        }
    }

    dp::computed_records<group> records;
    std::vector<std::vector<std::size_t>> lengths;
    std::vector<std::vector<dp::token_span>> answers;
};

/// The model.
double log_prob(std::int64_t token, std::int64_t label, std::int64_t position) {
    return -0.1 * std::log(static_cast<double>(2 + token * 3 + label * 50 + position));
}

/// Calls `use(answer, token, log-probability)` for each token of a group's answers.
void for_answer_tokens(group const& one, std::function<void(std::size_t, std::size_t, double)> const& use) {
    std::size_t start = 0;
    for (std::size_t answer = 0; answer < one.lengths.size(); start += one.lengths[answer++])
        for (std::size_t at = one.answers[answer].first; at < start + one.lengths[answer]; ++at)
            use(answer, at, log_prob(one.tokens[at - 1], one.tokens[at], static_cast<std::int64_t>(at - 1 - start)));
}

double dpo_loss(double chosen, double rejected) { return std::log1p(std::exp(rejected - chosen)); }

double grpo_loss(double now, double old, double advantage) {
    double const ratio = std::exp(now - old);
    return -std::min(ratio * advantage, std::clamp(ratio, 0.8, 1.2) * advantage);
}

/// The sequence that a slot with a token belongs to, in either layout.
template <class Batch>
std::size_t sequence_at(Batch const& data, std::size_t slot) {
    return slot / data.shape.width + dp::count(data.segments[slot] - 1);
}

/// Sums `loss_of(batch)` over each step and the ranks, and compares it with `mean_loss(step's samples)`.
template <class Feed, class LossOf>
void check_steps(dp::any_communicator& comm, dp::mesh const& mesh, Feed& batches, dp::plan const& plan,
                 LossOf const& loss_of, std::function<double(std::vector<dp::index> const&)> const& mean_loss) {
    auto replicas = dp::subgroup(comm, mesh, {dp::axis::dp, dp::axis::cp});
    std::uint64_t steps = 0;
    double loss = 0;
    for (auto const& batch : batches) {
        loss += batch.weight * loss_of(batch);
        if (!batch.ends_step) continue;
        std::vector<dp::index> samples;
        for (auto const planned : plan[steps])
            for (dp::index const sample : planned) samples.push_back(sample);
        double const mean = dp::all_reduce(replicas, std::exchange(loss, 0), dp::op::sum) / replicas.size();
        require(std::abs(mean - mean_loss(samples)) < 1e-9, "a step has the loss of one process");
        require(batch.step.targets == plan[steps++].targets(), "a step has the plan's targets");
    }
    require(steps == plan.size(), "all steps come");
}

/// Three records of the tokens 1 to 8, of which the second is bad.
struct torn_texts {
    struct block {
        dp::index first;

        std::span<int const> operator[](std::size_t k) const {
            static constexpr std::array tokens{1, 2, 3, 4, 5, 6, 7, 8};
            if (first + k == 1) throw dp::data_error("it is torn");
            return tokens;
        }
    };

    static std::uint64_t size() { return 3; }
    static dp::record_origin origin(dp::index record) { return {"texts", record}; }
    static std::uint64_t bytes(dp::record_run run) { return 32 * run.size; }
    static dp::record_run unit(dp::index record) { return {record, 1}; }
    static block read(dp::record_run run) { return {run.first}; }
};

} // namespace

TEST_CASE("DPO through a feed has the loss of one process", "[feed][fork]") {
    group_set const pairs(2);
    dp::order const order = dp::indices(groups) | dp::shuffle({.seed = 7});
    auto const mean_loss = [](std::vector<dp::index> const& samples) {
        double sum = 0;
        for (dp::index const number : samples) {
            group const pair = group_of(number, 2);
            std::vector gain{-pair.scores[0], -pair.scores[1]};
            for_answer_tokens(pair, [&](std::size_t answer, std::size_t, double value) { gain[answer] += value; });
            sum += dpo_loss(gain[0], gain[1]);
        }
        return sum / static_cast<double>(samples.size());
    };
    bool const packs = GENERATE(true, false);
    CHECK_NOTHROW(dp::run_local_ranks({.ranks = 8}, [&](dp::any_communicator& comm) {
        dp::mesh const mesh({.cp = 2, .tp = 2, .ownership = {.one_per_cp_group = !packs}}, comm);
        auto context_parallel = dp::subgroup(comm, mesh, {dp::axis::cp});
        dp::column const lengths = dp::sequence_lengths(pairs.lengths);
        dp::plan const plan =
            (packs ? order |
                         dp::pack(lengths, {.max_tokens = 64, .multiple_of = mesh.multiple_of(), .batches_per_step = 3})
                   : order | dp::bucket(lengths,
                                        {.max_tokens = 64, .multiple_of = mesh.multiple_of(), .batches_per_step = 3})) |
            dp::train_on(pairs.answers);
        dp::feed batches(comm, mesh, [plan](std::uint64_t) { return dp::plan(plan); }, pairs.records,
                         dp::collate_tokens<>().with(dp::per_sequence("reference", &group::scores)),
                         {.denominator = dp::loss_denominator::step_samples});
        auto const loss_of = [&](fed_tokens const& batch) {
            auto const& data = batch.data;
            std::vector<double> sums(data.shape.sequences);
            for (std::size_t slot = 0; slot < data.labels.size(); ++slot)
                if (data.labels[slot] >= 0)
                    sums[sequence_at(data, slot)] +=
                        log_prob(data.tokens[slot], data.labels[slot], data.positions[slot]);
            dp::all_reduce(context_parallel, sums, dp::op::sum);
            auto const reference = data.column<double>("reference");
            double loss = 0;
            for (std::size_t pair = 0; pair + 1 < data.sample_offsets.size(); ++pair) {
                std::size_t const chosen = dp::count(data.sample_offsets[pair]);
                loss += dpo_loss(sums[chosen] - reference[chosen], sums[chosen + 1] - reference[chosen + 1]);
            }
            return loss / context_parallel.size(); // Each of its ranks has the whole loss.
        };
        check_steps(comm, mesh, batches, plan, loss_of, mean_loss);
    }));
}

TEST_CASE("GRPO through a feed has the loss of one process", "[feed][fork]") {
    group_set const rollouts(4);
    auto const mean_loss = [](std::vector<dp::index> const& samples) {
        double sum = 0;
        double targets = 0;
        for (dp::index const number : samples) {
            group const one = group_of(number, 4);
            for_answer_tokens(one, [&](std::size_t answer, std::size_t at, double value) {
                sum += grpo_loss(value, one.old_log_probs[at], one.scores[answer]);
                ++targets;
            });
        }
        return sum / targets;
    };
    dp::plan const plan = dp::indices(groups) | dp::shuffle({.seed = 7}) |
                          dp::steps(dp::sequence_lengths(rollouts.lengths), {.samples = 5}) |
                          dp::train_on(rollouts.answers);
    CHECK_NOTHROW(dp::run_local_ranks({.ranks = 8}, [&](dp::any_communicator& comm) {
        dp::mesh const mesh({.cp = 2, .tp = 2}, comm);
        dp::feed batches(comm, mesh, [plan](std::uint64_t) { return dp::plan(plan); }, rollouts.records,
                         dp::collate_tokens<>().with(dp::per_label("old", &group::old_log_probs),
                                                     dp::per_sequence("advantage", &group::scores)),
                         {.loader = {.divide = dp::divide_options{.max_tokens = 32, .max_cp = 2}}});
        int largest_cp = 0;
        auto const loss_of = [&](fed_tokens const& batch) {
            auto const& data = batch.data;
            auto const old = data.column<float>("old");
            auto const advantages = data.column<double>("advantage");
            double loss = 0;
            for (std::size_t slot = 0; slot < data.labels.size(); ++slot)
                if (data.labels[slot] >= 0)
                    loss += grpo_loss(log_prob(data.tokens[slot], data.labels[slot], data.positions[slot]), old[slot],
                                      advantages[sequence_at(data, slot)]);
            if (batch.cp.ranks == 2) largest_cp = 2;
            return loss;
        };
        check_steps(comm, mesh, batches, plan, loss_of, mean_loss);
        require(largest_cp == 2, "some batch is sliced");
    }));
}

TEST_CASE("a feed counts the targets of spans in pieces, without those of a bad record", "[feed]") {
    torn_texts const records;
    auto const plan_of = [](std::uint64_t) {
        return dp::indices(3) |
               dp::pack(std::vector{8, 8, 8},
                        {.max_tokens = 4, .batches_per_step = 3, .oversize = dp::oversize::keep_end}) |
               dp::train_on(std::vector<std::vector<dp::token_span>>{{{0, 2}, {6, 2}}, {{0, 8}}, {{7, 1}}});
    };
    dp::feed_options const options{.loader = {.max_bad_records = 1, .read_pieces = true}};
    dp::single_communicator comm;
    dp::mesh const mesh({}, comm);
    auto const number = [](std::span<int const> /*piece*/, dp::index sample) { return sample; };
    std::map<std::vector<dp::index>, std::vector<std::int64_t>> labels;
    for (auto const& batch : dp::feed(comm, mesh, plan_of, records,
                                      dp::collate_tokens<>().with(dp::per_sample("number", number)), options)) {
        auto const numbers = batch.data.column<dp::index>("number");
        labels[{numbers.begin(), numbers.end()}].assign(batch.data.labels.begin(), batch.data.labels.end());
        CHECK(batch.step.targets == 3);
    }
    CHECK(labels == decltype(labels){{{}, {}}, {{0}, {-100, 7, 8, -100}}, {{2}, {-100, -100, 8, -100}}});
    auto const how_many = [](std::span<std::span<int const>> pieces) { return pieces.size(); };
    auto const first = dp::feed(comm, mesh, plan_of, records, how_many, options).next();
    CHECK((first && first->step.targets == 3));
}

} // namespace fine_tuning
