#pragma once

#include <dataparallel/comm/guards.hpp>
#include <dataparallel/comm/rank_zero.hpp>
#include <dataparallel/plan/divide_options.hpp>

#include <bigram/snapshot.hpp>
#include <support/fortunes.hpp>

namespace dp = dataparallel;

struct settings {
    std::uint64_t max_tokens = 512;
    std::uint64_t max_cp = 8;
    std::uint64_t steps = 20;
    std::filesystem::path text = fortunes_folder;
    std::size_t every = 1;
    std::filesystem::path save;
    std::filesystem::path resume;
    std::filesystem::path record;
    std::filesystem::path compare;

    /// It is not part of the plan, so a run may resume with another budget, and on other ranks.
    dp::divide_options division() const {
        return {.max_tokens = max_tokens, .max_cp = max_cp, .sample_cost = dp::cost::transformer(64)};
    }

    /// Records a step's gradient and loss, or compares them with those of an earlier run.
    void audit(dp::any_communicator& comm, std::string const& step, std::vector<double> const& values) const {
        if (!record.empty()) dp::from_rank_zero(comm, [&] { write_snapshot(record / step, {step, values}); });
        if (!compare.empty()) dp::run_together(comm, [&] { require_equal({step, values}, compare / step); });
    }
};
