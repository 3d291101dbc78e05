#pragma once

// A small training job for the tests of the feed, and what one process without a feed makes of it.

#include <dataparallel/load/feed.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/records/computed_records.hpp>

#include <support/catch.hpp>

#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

namespace feed_job {

using text = std::vector<std::uint16_t>;
using text_source = dp::computed_records<text>;
using planner = std::function<dp::plan(std::uint64_t)>;
using token_feed = dp::feed<dp::token_batch<std::int64_t, dp::batch_allocator<>>>;

constexpr dp::index samples = 45;
constexpr dp::index none = dp::no_limit;
constexpr std::size_t vocabulary = 13;

/// Of 1 to 40 tokens.
inline text text_of(dp::index sample) {
    text tokens(1 + sample * 17 % 40);
    for (std::size_t at = 0; at < tokens.size(); ++at)
        tokens[at] = static_cast<std::uint16_t>((sample + at * at) % vocabulary);
    return tokens;
}

inline std::vector<std::size_t> lengths() {
    std::vector<std::size_t> all(samples);
    for (dp::index sample = 0; sample < samples; ++sample) all[sample] = text_of(sample).size();
    return all;
}

inline text_source texts(dp::index bad = none) {
    return {samples,
            [bad](dp::index sample) { return sample == bad ? throw dp::data_error("it is torn") : text_of(sample); }};
}

/// Five batches a step leave filler on two and on four data-parallel ranks.
inline planner packs(std::uint64_t seed = 7, std::uint64_t multiple_of = 8) {
    return [=](std::uint64_t epoch) {
        return dp::indices(samples) | dp::shuffle({.seed = seed, .epoch = epoch}) |
               dp::pack(lengths(), {.max_tokens = 48, .multiple_of = multiple_of, .batches_per_step = 5});
    };
}

/// Failures on other processes and threads travel as exceptions.
inline void require(bool holds, std::string const& what) {
    if (!holds) throw std::logic_error("it does not hold that " + what);
}

/// The loss is the sum of the entries.
using gradient = std::vector<double>;

inline void add_target(gradient& sum, std::int64_t token, std::int64_t label, std::int64_t position, double weight) {
    sum.at(dp::count(token)) += weight * std::log(static_cast<double>(2 + label * 50 + position));
}

struct expected_step {
    dp::fed_step counts;
    gradient sum;
    dp::checkpoint after;
    bool ends_epoch;
};

/// From the plans and the texts alone.
inline std::vector<expected_step> expected_steps(planner const& plan_of, dp::feed_options const& options,
                                                 dp::index bad = none) {
    std::vector<expected_step> run;
    for (std::uint64_t epoch = 0; epoch < options.loader.epochs; ++epoch) {
        dp::plan const plan = plan_of(epoch);
        for (auto const step : plan) {
            dp::fed_step counts{.epoch = epoch, .number = step.number()};
            gradient sum(vocabulary);
            for (auto const batch : step)
                for (dp::index const sample : batch) {
                    ++(sample == bad ? counts.bad_records : counts.samples);
                    text const tokens = sample == bad ? text() : text_of(sample);
                    for (std::size_t at = 0; at + 1 < tokens.size(); ++at, ++counts.targets)
                        add_target(sum, tokens[at], tokens[at + 1], static_cast<std::int64_t>(at), 1);
                }
            auto const all = lengths();
            std::uint64_t const all_targets = std::reduce(all.begin(), all.end()) - samples;
            std::vector<double> const denominators{
                static_cast<double>(counts.targets), static_cast<double>(counts.samples),
                std::ceil(static_cast<double>(all_targets) / static_cast<double>(plan.size())),
                samples / static_cast<double>(plan.size())};
            counts.denominator = denominators[static_cast<std::size_t>(
                options.denominator.value_or(dp::loss_denominator::step_targets))];
            for (double& entry : sum) entry /= counts.denominator;
            run.push_back({counts, sum, dp::make_checkpoint(plan, {.epoch = epoch, .step = step.number() + 1}),
                           step.number() + 1 == plan.size()});
        }
    }
    return run;
}

/// Takes as many steps as are expected, and throws unless this rank finds each of them.
inline void train(dp::any_communicator& comm, dp::mesh const& mesh, token_feed& batches,
                  std::span<expected_step const> expected) {
    auto replicas = dp::subgroup(comm, mesh, {dp::axis::dp, dp::axis::cp});
    for (expected_step const& step : expected) {
        gradient sum(vocabulary);
        for (std::uint64_t taken = 1;; ++taken) {
            auto const batch = batches.next();
            if (!batch) throw std::logic_error("the feed ends early");
            auto const& data = batch->data;
            for (std::size_t slot = 0; slot < data.tokens.size(); ++slot)
                if (data.labels[slot] >= 0)
                    add_target(sum, data.tokens[slot], data.labels[slot], data.positions[slot], batch->weight);
            dp::fed_step counts = step.counts;
            counts.batches_per_rank = batch->step.batches_per_rank;
            require(batch->step == counts, "the step has its counts");
            require(batch->ends_step == (taken == counts.batches_per_rank), "the last batch ends the step");
            require(batch->ends_epoch == (batch->ends_step && step.ends_epoch), "the last step ends the epoch");
            require(batches.checkpoint().step == counts.number + (batch->ends_step ? 1 : 0), "whole steps are counted");
            require(mesh.needs_data() || data.tokens.empty(), "a stage without data gets none");
            if (batch->ends_step) break;
        }
        require(batches.checkpoint() == step.after, "the checkpoint is the plan's");
        dp::all_reduce(replicas, sum, dp::op::mean);
        for (std::size_t at = 0; at < sum.size() && mesh.needs_data(); ++at)
            require(std::abs(sum[at] - step.sum[at]) < 1e-12, "the gradient is that of one process");
    }
}

} // namespace feed_job
