#pragma once

#include <dataparallel/core/cp_shard.hpp>
#include <dataparallel/load/loader_options.hpp>
#include <dataparallel/mesh/options.hpp>

#include <cstdint>
#include <optional>

namespace dataparallel {

/// What the summed loss of a step is divided by.
enum class loss_denominator {
    /// The step's own count, so that its loss is a mean.
    step_targets,
    step_samples,
    /// The count in the epoch's mean step, so that a target or a sample weighs the same in whichever step it falls.
    mean_targets,
    mean_samples
};

/// They must be the same on all ranks, but for the loader's threads, memory, limits and `on_sample`.
struct feed_options {
    /// The epochs, the checkpoint to resume from, `divide`, the workers and so on. The mesh gives `rank` and `ranks`.
    loader_options loader{};
    /// How a `token_batch` is sliced among context-parallel ranks.
    cp_options cp{};
    /// By default `step_targets` for a `token_batch`, and `step_samples` for other data.
    std::optional<loss_denominator> denominator{};
    /// The ranks over which gradients are averaged: by default DP x CP, and 1 if they are summed.
    std::optional<count> averaged_over{};
};

/// A step as every rank sees it. The counts are the whole job's, without filler and bad records.
struct fed_step {
    std::uint64_t epoch = 0;
    std::uint64_t number = 0;           ///< Within the epoch.
    std::uint64_t batches_per_rank = 0; ///< With filler.
    std::uint64_t samples = 0;
    std::uint64_t targets = 0; ///< 0 if neither the data nor the plan has tokens.
    std::uint64_t bad_records = 0;
    /// What the weights divide its summed loss by.
    double denominator = 0;

    friend bool operator==(fed_step const&, fed_step const&) = default;
};

/// One rank's batch. It may outlive its feed.
template <class Data>
struct fed_batch {
    /// Of a `token_batch`, this rank's slice. It is empty on a pipeline stage that needs no data.
    Data data;
    /// The factor for the *sum* of the losses in `data`. It is 0 for filler, and where there is no data.
    double weight = 0;
    /// This rank's place among the context-parallel ranks that share the batch.
    cp_shard cp{};
    fed_step step{};
    bool is_filler = false;
    bool ends_step = true;
    bool ends_epoch = false;
};

} // namespace dataparallel
