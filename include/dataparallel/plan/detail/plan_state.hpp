#pragma once

#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/order/tail.hpp>
#include <dataparallel/plan/detail/batch_list.hpp>
#include <dataparallel/plan/detail/batch_positions.hpp>
#include <dataparallel/plan/detail/step_counts.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline constexpr std::uint64_t max_batches_per_step = std::uint64_t{1} << 31;

/// From step `first_step` until the next stage, each step has `width` batches.
struct stage {
    std::uint64_t first_step = 0;
    std::uint64_t first_batch = 0;
    std::uint64_t width = 1;
};

/// The steps [first, end).
struct step_range {
    std::uint64_t first = 0;
    std::uint64_t end = 0;

    friend bool operator==(step_range const&, step_range const&) = default;
};

struct step_extent {
    std::uint64_t first_batch = 0;
    std::uint64_t batches = 0;
    /// Above `batches` only in a short last step.
    std::uint64_t width = 1;
};

/// Where the weights of a blend change: before this entry of this batch.
struct change_place {
    std::uint64_t batch = 0;
    std::uint64_t entry = 0;
};

class plan_in_1_0;
struct run_record;

/// A list of batches and its division into steps. Adaptors copy and change it; a `plan` never does.
/// Set its fields one by one: after a braced list, g++ 12 warns users that some may be uninitialised.
struct plan_state {
    std::shared_ptr<batch_list const> list{};
    batch_context context{};
    /// The budget of a batch, or 0 if it has none in tokens.
    std::uint64_t max_tokens = 0;
    /// The budget of a step, if `steps` cut them by tokens; 0 otherwise.
    std::uint64_t step_tokens = 0;
    /// Batch n is of lane n % lanes.
    std::uint64_t lanes = 1;
    /// If not 0, a lane uses up each block within about this many of its samples, and a loader holds that much.
    std::uint64_t buffer = 0;
    /// What the lanes were cut from, for `remaining`. Null for the fixed runs of a block shuffle with a `batch_size`.
    std::shared_ptr<lane_layout const> layout{};
    /// Whether there was a layout before the plan was stored.
    bool lost_layout = false;
    std::uint64_t options_digest = 0;
    /// Every index is below this, as far as is known without reading them.
    std::uint64_t index_limit = no_limit;

    bool width_is_set = false;
    bool drops_tail = false;
    bool last_batch_is_short = false;
    /// Whether batches were moved between steps, after which the steps' sizes may not change.
    bool balanced = false;
    bool ramped = false;
    /// Whether no batch may mix the samples of two groups.
    bool has_groups = false;
    /// Whether the order has lanes that the slots of a step do not follow.
    bool mixes_lanes = false;
    std::vector<stage> stages = std::vector<stage>(1);
    /// Ascending and apart.
    std::vector<step_range> skipped{};
    /// Ascending. Nothing may move a sample across one.
    std::vector<change_place> changes{};
    /// Null unless the order has a schedule.
    std::shared_ptr<plan_in_1_0 const> in_1_0{};
    /// Null unless a `blend_run` made the plan.
    std::shared_ptr<run_record const> run{};
    /// Set where `options_digest` also covers the changes of weights.
    std::optional<std::uint64_t> options_without_changes{};
    /// Set where the list holds only one rank's batches of one step of a stream, with `context.positions`.
    std::optional<step_counts> job_counts{};

    // Set by `count_steps`. The counts include skipped steps and leave out a dropped tail.
    std::uint64_t steps = 0;
    std::uint64_t batches = 0;
    flat_batches flat{};

    /// Takes the options that every planner has; `who` names the planner in errors.
    void set_steps(std::optional<count> batches_per_step, tail ending, std::string_view who) {
        std::uint64_t const width = batches_per_step.value_or(1);
        if (width == 0 || width > max_batches_per_step)
            fail<config_error>(who, ": batches_per_step is ", width, "; set it from 1 to ", max_batches_per_step);
        if (ending == tail::pad)
            fail<config_error>(who, ": tail::pad is for shard; use tail::keep, and deal adds flagged filler");
        stages.assign(1, {.width = width});
        width_is_set = batches_per_step.has_value();
        drops_tail = ending == tail::drop;
        options_digest = digest_of(options_digest, who, width, drops_tail ? 1U : 0U);
    }

    /// Call it after `set_steps`.
    void set_lanes(std::shared_ptr<lane_layout const> const& from, std::string_view who) {
        layout = from;
        lanes = from->lanes;
        if (lanes > max_order_lanes)
            fail<config_error>(who, ": the order's ", lanes, " lanes are past the limit of ", max_order_lanes);
        if (stages.back().width % lanes != 0)
            fail<config_error>(who, ": batches_per_step is ", stages.back().width, " but the order has ", lanes,
                               " lanes; make it a multiple of them, or ranks read each other's blocks");
    }

    /// Call once `list` and `stages` are set.
    void count_steps() {
        flat = list->flat();
        if (!context.runs_of && !job_counts) context.positions = std::make_shared<batch_positions>(list);
        context.cuts_samples = list->lost().truncated_samples != 0 || list->lost().split_samples != 0;
        batches = list->size() - (drops_tail && last_batch_is_short ? 1 : 0);
        stage const& last = stage_of(&stage::first_batch, batches);
        std::uint64_t const in_last = batches - last.first_batch;
        if (drops_tail) batches -= in_last % last.width;
        steps = last.first_step + (drops_tail ? in_last / last.width : ceil_div(in_last, last.width));
    }

    stage const& stage_of(std::uint64_t stage::* start, std::uint64_t number) const {
        if (number >= stages.back().*start) return stages.back();
        return std::partition_point(stages.begin(), stages.end(),
                                    [=](stage const& in) { return in.*start <= number; })[-1];
    }

    /// `step` is at most `steps`, at which the extent is empty.
    step_extent extent(std::uint64_t step) const {
        stage const& in = stage_of(&stage::first_step, step);
        std::uint64_t const first = std::min(batches, in.first_batch + (step - in.first_step) * in.width);
        return {first, std::min(in.width, batches - first), in.width};
    }

    std::uint64_t step_of_batch(std::uint64_t batch) const {
        stage const& in = stage_of(&stage::first_batch, batch);
        return in.first_step + (batch - in.first_batch) / in.width;
    }

    /// The steps below `step` that are not skipped.
    std::uint64_t kept_before(std::uint64_t step) const {
        std::uint64_t kept = step;
        for (step_range const& gap : skipped) kept -= std::min(gap.end, step) - std::min(gap.first, step);
        return kept;
    }

    /// The number of the step that has `kept` such steps before it.
    std::uint64_t kept_step(std::uint64_t kept) const {
        for (step_range const& gap : skipped)
            if (gap.first <= kept) kept += gap.end - gap.first;
        return kept;
    }

    batch_view batch(std::uint64_t number, bool filler = false) const {
        return {context, filler, [&] { return flat.size != 0 ? flat.locate(number) : list->locate(number); }, number};
    }
};

} // namespace dataparallel::detail
