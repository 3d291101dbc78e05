#pragma once

#include <dataparallel/plan/deal.hpp>
#include <dataparallel/plan/detail/plan_divider.hpp>
#include <dataparallel/plan/divide_options.hpp>

#include <memory>
#include <utility>
#include <variant>

namespace dataparallel {

/// `plan | divide(...)`: each step's samples, cut anew into equally many batches for every rank, within the budgets
/// and even in cost. Every rank works out the same division alone, when it reads the step. Like `deal` it gives a
/// `dealt_view`, which keeps the cost function, a copy of any named container, and any view.
inline auto divide(divide_options options) {
    if (auto* const costs = std::get_if<column>(&options.sample_cost)) *costs = costs->kept();
    for (sample_budget& budget : options.budgets) budget.amounts = budget.amounts.kept();
    return detail::pipe_from_plan([options = std::move(options)](plan const& whole) {
        data_shard const shard{options.rank, options.ranks};
        detail::check_shard(shard, "divide");
        return dealt_view(whole, shard, std::make_shared<detail::plan_divider>(whole, options));
    });
}

/// Throws `data_error` now if `divide` would meet a sample that cannot fit in the steps that are left. The error names
/// the largest, and what would hold it. This reads the lengths once; `divide` does so itself up to 2^20 samples.
inline void check_fit(dealt_view const& mine) {
    if (mine.divider() != nullptr) mine.divider()->check_fit();
}

} // namespace dataparallel
