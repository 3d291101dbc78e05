#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/order/column.hpp>
#include <dataparallel/plan/cost.hpp>

#include <variant>
#include <vector>

namespace dataparallel {

/// A budget beside that in tokens, such as one for image patches.
struct sample_budget {
    /// What each sample takes of it.
    column amounts{};
    /// The most that a batch may take, whatever its CP size. It must be set.
    count limit = 0;
};

/// Among which ranks `divide` cuts each step, within what budgets, and by what cost.
struct divide_options {
    /// Among all ranks that share the steps: data-parallel times context-parallel.
    count rank = 0;
    /// How many ranks share the steps.
    count ranks = 1;
    /// The most tokens that a rank takes in one batch, with padding and alignment. It must be set.
    count max_tokens = 0;
    /// The most ranks that one batch is spread over: a power of two.
    count max_cp = 1;
    /// A function of a sample's length, or an entry for each sample. By default the cost is the length.
    std::variant<length_cost, column> sample_cost{};
    /// The most samples in a batch.
    count max_samples = no_limit;
    /// Each rank's part of a sample is rounded up to a multiple of this, and of the plan's `multiple_of`.
    count multiple_of = 1;
    /// In a padded batch, each sample takes the tokens of the longest and the cost of the costliest.
    batch_layout layout = batch_layout::packed;
    /// Further limits on a batch; at most 16.
    std::vector<sample_budget> budgets{};
};

} // namespace dataparallel
