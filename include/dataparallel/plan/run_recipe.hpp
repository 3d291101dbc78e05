#pragma once

#include <dataparallel/order/blend.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/plan/ramp.hpp>
#include <dataparallel/plan/steps.hpp>

#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace dataparallel {

/// A source of a `blend_run`. Checkpoints know it by its name. It may grow at its end.
struct named_source {
    std::string name{};
    double weight = 1;
    /// The tokens of each document. Rows, `steps`, `pack` and whatever counts tokens need them.
    /// A named container is copied, and a view is borrowed.
    column lengths{};
    /// Its documents, unshuffled. By default, all that have a length.
    std::optional<order> items{};
    /// After so many passes it gives no more, and the other sources share its weight.
    count max_passes = no_limit;
    /// If set, a pass shuffles blocks of so many consecutive documents, which are then read together.
    count block_size = 0;
    /// Any text that changes when the source is replaced, but not when it grows.
    std::string identity{};
};

/// A time in a run, counted from its first start. Set one of the two.
struct run_point {
    std::optional<count> step{};
    std::optional<count> tokens{};
};

/// A source's new weight.
struct named_weight {
    std::string name{};
    double weight = 0;
};

/// A change of weights that is planned ahead.
struct scheduled_weights {
    run_point from{};
    /// If set, the shares move evenly until here, in at most 32 phases.
    run_point to{};
    /// The sources that it does not name keep their weights.
    std::vector<named_weight> weights{};
};

/// What a `blend_run` is to do from now on. All of it may change from one start to the next.
struct run_recipe {
    /// Up to 65,535, in any sequence: checkpoints know them by name.
    std::vector<named_source> sources{};
    /// Each pass over each source has a shuffle of its own from it.
    count seed = 0;
    /// If set, the samples are rows of tokens, as `concatenate` cuts them. A run has rows always or never.
    count row_length = 0;
    /// As in `concatenate_options`.
    count overlap = 1;
    /// The planner, by its options.
    std::variant<batch_options, steps_options, pack_options> batching{};
    /// It counts the steps of the whole run.
    std::optional<ramp_options> ramp{};
    /// Where the run ends. If it is not set, that is when all sources have reached their `max_passes`.
    run_point until{};
    /// In sequence, and all by steps or all by tokens.
    std::vector<scheduled_weights> schedule{};
    /// Whether the weights are shares of samples or of tokens.
    blend_unit unit = blend_unit::samples;
    /// As in `block_shuffle_options`. With several, each source needs a `block_size`.
    count lanes = 1;
    /// The samples or rows that each lane shuffles together. Blocks need it.
    count buffer = 0;
};

} // namespace dataparallel
