#pragma once

// The history of a `blend_run`. A stage is the steps from one start with a new recipe to the next. The history holds
// what each stage was planned from; where each source stands is worked out from that.

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace dataparallel::detail {

using number_list = std::vector<std::uint64_t>;

/// What a source held, and how it was shuffled, from some stage on.
struct source_version {
    std::uint64_t stage = 0;
    std::uint64_t items = 0;
    std::uint64_t tokens = 0;
    std::uint64_t items_digest = 0;
    /// 0 without lengths.
    std::uint64_t lengths_digest = 0;
    std::uint64_t identity_digest = 0;
    std::uint64_t seed = 0;
    std::uint64_t block_size = 0;

    void fields(auto& visit) {
        visit(stage, items, tokens, items_digest, lengths_digest, identity_digest, seed, block_size);
    }
    friend bool operator==(source_version const&, source_version const&) = default;
};

struct source_history {
    std::string name;
    /// At least one, by ascending stage.
    std::vector<source_version> versions;

    void fields(auto& visit) { visit(name, versions); }
};

enum class run_unit : std::uint64_t { none, steps, tokens };

struct run_time {
    run_unit unit = run_unit::none;
    std::uint64_t value = 0;

    void fields(auto& visit) { visit(unit, value); }
    friend bool operator==(run_time const&, run_time const&) = default;
};

struct stage_shift {
    run_time from;
    /// In the same unit, and not before `from`.
    std::uint64_t to = 0;
    /// Places in the stage's list of sources, and the bits of their new weights.
    number_list sources;
    number_list weights;

    void fields(auto& visit) { visit(from, to, sources, weights); }
    friend bool operator==(stage_shift const&, stage_shift const&) = default;
};

enum class run_planner : std::uint64_t { batch, steps_by_samples, steps_by_tokens, pack };

/// The options of any planner of a run, and of its ramp.
struct stage_batching {
    run_planner planner = run_planner::batch;
    /// A batch's samples or, under `pack`, tokens; 1 under `steps`.
    std::uint64_t size = 1;
    /// A step's batches or, under `steps`, samples or tokens.
    std::uint64_t width = 1;
    std::uint64_t width_is_set = 0;
    std::uint64_t tail = 0;
    std::uint64_t max_samples = 0;
    std::uint64_t multiple_of = 0;
    std::uint64_t oversize = 0;
    std::uint64_t min_length = 0;
    std::uint64_t max_length = 0;
    std::uint64_t window = 0;
    /// 0 without a ramp.
    std::uint64_t ramp_start = 0;
    std::uint64_t ramp_increment = 1;
    std::uint64_t ramp_every = 1;
    std::uint64_t ramp_steps_before = 0;

    /// Whether the options alone say how many samples each step has.
    bool counts_samples() const { return planner == run_planner::batch || planner == run_planner::steps_by_samples; }

    void fields(auto& visit) {
        visit(planner, size, width, width_is_set, tail, max_samples, multiple_of, oversize, min_length, max_length,
              window, ramp_start, ramp_increment, ramp_every, ramp_steps_before);
    }
    friend bool operator==(stage_batching const&, stage_batching const&) = default;
};

/// A `run_recipe` without its data.
struct stage_recipe {
    /// For each of its sources: the place in the history's list, the bits of the weight, and `max_passes` + 1.
    number_list sources;
    number_list weights;
    number_list pass_limits;
    std::uint64_t seed = 0;
    std::uint64_t row_length = 0;
    std::uint64_t overlap = 0;
    stage_batching batching;
    run_time until;
    std::vector<stage_shift> schedule;
    std::uint64_t by_tokens = 0;
    std::uint64_t lanes = 1;
    std::uint64_t buffer = 0;

    /// What one draw takes of its source: tokens for a row, and otherwise one document.
    std::uint64_t units_per_draw() const { return std::max<std::uint64_t>(row_length, 1); }

    void fields(auto& visit) {
        visit(sources, weights, pass_limits, seed, row_length, overlap, batching, until, schedule, by_tokens, lanes,
              buffer);
    }
    friend bool operator==(stage_recipe const&, stage_recipe const&) = default;
};

/// What a stage's steps have used.
struct stage_progress {
    /// Of its order, unless it packs.
    std::uint64_t positions = 0;
    /// Under `pack`, for each source: by turns, how many of its draws are not done and how many are.
    std::vector<number_list> draws;

    void fields(auto& visit) { visit(positions, draws); }
};

struct stage_history {
    std::uint64_t first_step = 0;
    stage_recipe recipe;
    /// Under `pack`, what a batch takes of the sources on average.
    std::uint64_t batch_tokens = 1;
    /// Where steps are cut by tokens, it draws for so many more than it needs.
    std::uint64_t spare_steps = 0;
    /// Set once another stage follows.
    stage_progress done;

    void fields(auto& visit) { visit(first_step, recipe, batch_tokens, spare_steps, done); }
};

struct run_history {
    /// All that the run has ever had, as they first appeared.
    std::vector<source_history> sources;
    std::vector<stage_history> stages;

    void fields(auto& visit) { visit(sources, stages); }
};

} // namespace dataparallel::detail
