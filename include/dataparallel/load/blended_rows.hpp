#pragma once

// Needs only the standard library.

#include <dataparallel/load/blended_records.hpp>
#include <dataparallel/load/row_records.hpp>
#include <dataparallel/plan/blend_run.hpp>

#include <initializer_list>
#include <utility>
#include <vector>

namespace dataparallel {

/// The record source of a run of rows: record k is the tokens of the row that the plan's index k stands for.
/// `sources[k]` has the documents of the recipe's source k.
template <record_source Documents>
blended_records<row_records<Documents>> blended_rows(blend_run const& run, std::vector<Documents> sources) {
    if (sources.size() != run.blend().sources())
        detail::fail<config_error>("blended_rows: the recipe has ", run.blend().sources(), " sources but there are ",
                                   sources.size(), " record sources; give one for each");
    std::vector<row_records<Documents>> rows;
    rows.reserve(sources.size());
    for (Documents& documents : sources) rows.emplace_back(run.rows(rows.size()), std::move(documents));
    return {run.blend(), std::move(rows)};
}

/// The same for a braced list.
template <record_source Documents>
blended_records<row_records<Documents>> blended_rows(blend_run const& run, std::initializer_list<Documents> sources) {
    return blended_rows(run, std::vector<Documents>(sources));
}

} // namespace dataparallel
