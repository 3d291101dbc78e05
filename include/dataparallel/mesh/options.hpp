#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/cp_shard.hpp>
#include <dataparallel/mesh/axes.hpp>

#include <array>
#include <optional>

namespace dataparallel {

/// Which ranks read data. By default those at tp 0 own a loader, and only they open the data set.
struct ownership_options {
    /// Only the first and the last pipeline stage get data.
    bool end_stages_only = false;
    /// Only cp 0 owns a loader, and hands whole batches to its context-parallel peers too.
    bool one_per_cp_group = false;
    /// Every rank opens the data set, though the owners of loaders stay the same.
    bool every_rank_opens = false;
};

/// The shape of a mesh, and which of its ranks load data.
struct mesh_options {
    /// Pipeline stages.
    count pp = 1;
    /// By default what remains of the job.
    std::optional<count> dp{};
    /// Context-parallel ranks, which share a batch's sequences.
    count cp = 1;
    /// Tensor-parallel ranks, which get the same batches.
    count tp = 1;
    /// Consecutive ranks differ in the first of these.
    std::array<axis, 4> fastest_first = {axis::tp, axis::cp, axis::dp, axis::pp};
    /// Which ranks open the data and own a loader.
    ownership_options ownership{};
};

/// Which slots each of n context-parallel ranks gets.
enum class cp_split {
    /// Rank r gets part r of n.
    contiguous,
    /// Rank r gets parts r and 2n - 1 - r of 2n, which evens out the work of causal attention.
    zigzag
};

/// What is cut into parts.
enum class cp_scope { sequence, row };

/// How a batch is sliced among context-parallel ranks.
struct cp_options {
    /// Which parts each rank gets.
    cp_split split = cp_split::zigzag;
    /// Whether each sequence is cut by itself, or each row as a whole.
    cp_scope scope = cp_scope::sequence;
    /// The model cuts each slice again among the tensor-parallel ranks. It matters to `mesh::multiple_of` alone.
    bool sequence_parallel = false;
};

namespace detail {

/// A single rank takes everything, whatever its length.
constexpr std::uint64_t cp_parts(std::uint64_t ranks, cp_split split) {
    return ranks > 1 && split == cp_split::zigzag ? 2 * ranks : ranks;
}

} // namespace detail
} // namespace dataparallel
