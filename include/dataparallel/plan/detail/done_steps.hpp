#pragma once

// What a checkpoint knows of the steps that are done, apart from the plan that they belong to.

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/plan/detail/plan_state.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Plans that agree in these have the same samples in each of their first `steps` steps.
struct done_steps {
    std::uint64_t steps = 0;
    std::uint64_t order = 0;
    std::uint64_t lengths = 0;
    /// Stands for how the samples are cut into steps.
    std::uint64_t sizes = 0;

    void serialize(auto& archive) { archive(steps, order, lengths, sizes); }
    friend bool operator==(done_steps const&, done_steps const&) = default;
};

/// The history of a `blend_run`, as text that only it reads. It does not depend on the step.
struct run_record {
    explicit run_record(std::string written, std::uint64_t continued = 0)
        : text(std::move(written)), digest(digest_of(text)), continues(continued) {}

    std::string text;
    std::uint64_t digest;
    /// The `place_digest` of the checkpoint that the run was made from, or 0. It is not stored.
    std::uint64_t continues;
};

/// What version 2 added to a checkpoint.
struct checkpoint_history {
    /// Of no steps in a checkpoint of version 1.
    done_steps done{};
    /// Ascending and apart. They may reach past the steps that are done.
    std::vector<step_range> skipped{};
    std::shared_ptr<run_record const> run{};
    /// The epoch in which those steps are skipped. A program may have changed the checkpoint's since.
    std::uint64_t epoch = 0;

    bool skips_in_another(std::uint64_t given_epoch) const { return !skipped.empty() && epoch != given_epoch; }

    /// Then version 1 says all.
    bool is_empty() const { return done == done_steps() && skipped.empty() && !run; }
    std::uint64_t run_digest() const { return run ? run->digest : 0; }

    /// It serves both directions, and changes nothing while it is written.
    void serialize(auto& archive) {
        std::vector<std::pair<std::uint64_t, std::uint64_t>> gaps;
        gaps.reserve(skipped.size());
        for (step_range const gap : skipped) gaps.emplace_back(gap.first, gap.end);
        checkpoint_history sent{.done = done, .epoch = epoch};
        std::string text = run ? run->text : std::string();
        archive(sent.done, gaps, text, sent.epoch);
        for (auto const& [first, end] : gaps) sent.skipped.push_back({first, end});
        if (!text.empty()) sent.run = std::make_shared<run_record const>(std::move(text));
        if (sent.done != done || sent.skipped != skipped || sent.run_digest() != run_digest() || sent.epoch != epoch)
            *this = std::move(sent);
    }
};

/// Whether each step is a run of the order whose size the options give. Its batches then do not matter.
inline bool has_counted_steps(plan_state const& state) {
    return state.context.runs_of && !state.balanced && state.step_tokens == 0;
}

/// `steps` is at most those of the plan. It reads none of them.
inline done_steps done_steps_of(plan_state const& state, std::uint64_t steps) {
    std::uint64_t const batches = state.extent(steps).first_batch;
    if (batches == 0) return {steps};
    input_digests const input = state.list->digests_before(batches);
    digest sizes;
    if (has_counted_steps(state)) {
        std::uint64_t const batch_size = state.list->samples(0, 1);
        for (stage const& in : state.stages)
            if (in.first_step < steps) sizes.add(in.first_step).add(in.width * batch_size);
        sizes.add(state.list->samples(0, batches));
    } else {
        sizes.add(state.options_without_changes.value_or(state.options_digest)).add(batches).add(input.size);
    }
    return {steps, input.order, input.lengths, sizes.value()};
}

inline void add_skipped(plan_state& state, step_range gap) {
    if (gap.first >= gap.end) return;
    auto& all = state.skipped;
    auto const first = std::ranges::lower_bound(all, gap.first, {}, &step_range::end);
    auto const end = std::ranges::upper_bound(all, gap.end, {}, &step_range::first);
    if (first != end) gap = {std::min(gap.first, first->first), std::max(gap.end, end[-1].end)};
    all.insert(all.erase(first, end), gap);
}

} // namespace dataparallel::detail
