#pragma once

// Reinforcement learning. In each step the ranks generate 64 rollouts, whose lengths nobody knows beforehand, and are
// rewarded for vowels. The online division evens out the work of training on them. docs/tutorials/rl.md walks
// through it.

#include "model.hpp"
#include "settings.hpp"

#include <dataparallel/collate/collate.hpp>
#include <dataparallel/collate/loss.hpp>
#include <dataparallel/collate/online.hpp>
#include <dataparallel/mesh/cp_groups.hpp>

#include <cstdio>
#include <functional>
#include <random>

struct rollout {
    std::vector<int> tokens;
    double reward = 0;
    /// Minus the log of its probability, as the sampler saw it. It stays at home.
    double surprise = 0;

    void serialize(auto& archive) { archive(tokens, reward); }
};

inline constexpr std::size_t prompt_length = 3;
inline constexpr std::size_t longest_rollout = 256;

/// A random prompt, and the model's answer up to its first token 0.
inline rollout generate(context_model const& model, std::uint64_t seed) {
    std::mt19937_64 random(seed);
    rollout made;
    row context{};
    auto const append = [&](int token) {
        made.tokens.push_back(token);
        add(context, model.context_of(token));
    };
    while (made.tokens.size() < prompt_length) append(static_cast<int>(1 + random() % 26));
    while (made.tokens.back() != 0 && made.tokens.size() < longest_rollout) {
        row const shares = model.probabilities(made.tokens.back(), context, std::ssize(made.tokens));
        int const token = std::discrete_distribution(shares.begin(), shares.end())(random);
        append(token);
        made.surprise -= std::log(shares[dp::count(token)]);
        if (std::string_view("aeiou").find(static_cast<char>('a' + token - 1)) != std::string_view::npos) ++made.reward;
    }
    return made;
}

inline void train_on_rollouts(dp::any_communicator& comm, settings const& given) {
    constexpr std::uint64_t per_step = 64;
    std::uint64_t const ranks = dp::count(comm.size());
    std::uint64_t const rank = dp::count(comm.rank());
    dp::cp_groups const groups(comm, dp::mesh({}, comm), given.max_cp);
    context_model model;
    dp::token_batch<> whole;
    dp::token_batch<> slice;

    for (std::uint64_t number = 0; number < given.steps; ++number) {
        std::vector<rollout> mine;
        std::vector<std::size_t> lengths;
        double rewards = 0;
        for (std::uint64_t k = per_step * rank / ranks; k < per_step * (rank + 1) / ranks; ++k) {
            mine.push_back(generate(model, number * per_step + k));
            lengths.push_back(mine.back().tokens.size());
            rewards += mine.back().reward;
        }
        double const baseline = dp::all_reduce(comm, rewards, dp::op::sum) / per_step;

        auto const step = dp::divide_online(
            comm, mine, {.lengths = lengths, .prompts = std::vector(mine.size(), prompt_length)}, given.division());
        std::vector<std::vector<double>> surprises;
        std::uint64_t widest = 1;
        for (dp::batch_view const batch : step) {
            dp::collate(batch, [&](dp::index sample) { return std::span(step.sample(sample).tokens); }, whole);
            dp::cp_slice(whole, slice, batch.cp_shard());
            // Each rollout's loss is its sum over tokens, so the denominator is the same in every step.
            double const weight = dp::loss_weight(batch, per_step, {.averaged_over = ranks});
            std::vector<double> factors;
            for (dp::index const sample : batch) factors.push_back(weight * (step.sample(sample).reward - baseline));
            surprises.push_back(model.backward(groups[batch.cp_shard()], slice, factors));
            widest = std::max<std::uint64_t>(widest, batch.cp_shard().ranks);
        }
        given.audit(comm, std::to_string(number), model.update(comm, 0.1));

        // Back at home, summed over their slices, the trainer's figures must be the sampler's.
        auto const returned = dp::send_back(comm, step, surprises, std::plus());
        double gap = 0;
        for (std::size_t k = 0; k < mine.size(); ++k) gap = std::max(gap, std::abs(returned[k] - mine[k].surprise));
        if (dp::all_reduce(comm, gap, dp::op::max) > 1e-9) throw std::runtime_error("trainer and sampler disagree");

        widest = dp::all_reduce(comm, widest, dp::op::max);
        if (rank == 0)
            std::printf("step %ju: %ju rollouts, %ju tokens, reward %.3f; %ju batches on each rank, CP up to %ju\n",
                        std::uintmax_t{number}, std::uintmax_t{step.samples()}, std::uintmax_t{step.tokens()}, baseline,
                        std::uintmax_t{step.size()}, std::uintmax_t{widest});
    }
}
