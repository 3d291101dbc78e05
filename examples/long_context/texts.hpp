#pragma once

// Steps of 64 texts, whatever their lengths. Long texts are spread over several ranks, and short ones stay whole.

#include "model.hpp"
#include "settings.hpp"

#include <dataparallel/load/feed.hpp>
#include <dataparallel/mesh/cp_groups.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/steps.hpp>
#include <dataparallel/records/computed_records.hpp>

#include <cstdio>

inline std::vector<int> letters_of(std::string_view text) {
    std::vector<int> tokens;
    for (char const letter : text) {
        int const lower = letter | ' ';
        tokens.push_back(lower >= 'a' && lower <= 'z' ? lower - 'a' + 1 : 0);
    }
    return tokens;
}

inline void train_on_texts(dp::any_communicator& comm, settings const& given) {
    auto const fortunes = dp::run_together(comm, [&] { return read_fortunes(given.text); });
    std::vector<std::size_t> lengths;
    for (std::size_t k = 0; k < fortunes.size(); k += given.every) lengths.push_back(fortunes[k].text.size());
    dp::computed_records const texts(lengths.size(),
                                     [&](dp::index k) { return letters_of(fortunes[k * given.every].text); });
    auto const plan_of = [&](std::uint64_t epoch) {
        return dp::indices(lengths.size()) | dp::shuffle({.seed = 7, .epoch = epoch}) |
               dp::steps(lengths, {.samples = 64});
    };

    context_model model;
    // Steps differ in tokens. With the mean step as the denominator, every target weighs the same.
    dp::feed_options options{.loader = {.epochs = dp::no_limit, .divide = given.division()},
                             .denominator = dp::loss_denominator::mean_targets};
    if (!given.resume.empty()) {
        auto const saved = dp::from_rank_zero(comm, [&] { return read_snapshot(given.resume); });
        model.restore(saved.values);
        options.loader.resume = dp::parse_checkpoint(saved.checkpoint);
    }
    dp::mesh const mesh({}, comm);
    dp::cp_groups const groups(comm, mesh, given.max_cp);
    dp::feed batches(comm, mesh, plan_of, texts, options);

    std::uint64_t steps = 0;
    std::uint64_t widest = 1;
    for (auto const& batch : batches) {
        model.backward(groups[batch.cp], batch.data, std::vector(batch.data.shape.sequences, batch.weight));
        widest = std::max<std::uint64_t>(widest, batch.cp.ranks);
        if (!batch.ends_step) continue;

        auto const gradient_and_loss = model.update(comm, 8);
        std::string const name = std::to_string(batch.step.epoch) + '-' + std::to_string(batch.step.number);
        given.audit(comm, name, gradient_and_loss);
        std::uint64_t const cp = dp::all_reduce(comm, std::exchange(widest, 1), dp::op::max);
        if (comm.rank() == 0)
            std::printf("step %s: %ju texts, loss %.6f; %ju batches on each rank, CP up to %ju\n", name.c_str(),
                        std::uintmax_t{batch.step.samples},
                        gradient_and_loss.back() * batch.step.denominator / static_cast<double>(batch.step.targets),
                        std::uintmax_t{batch.step.batches_per_rank}, std::uintmax_t{cp});
        if (++steps == given.steps) break;
    }

    snapshot const saved{to_string(batches.checkpoint()), model.state()};
    if (!given.save.empty()) dp::from_rank_zero(comm, [&] { write_snapshot(given.save, saved); });
}
