#pragma once

#include <dataparallel/plan/deal.hpp>
#include <dataparallel/testing/laws.hpp>

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

namespace dataparallel::testing {

/// On which numbers of ranks `check_read_once` counts, and what it allows.
struct check_read_once_options {
    /// The numbers of ranks to deal to. By default 1 and the plan's lanes or, without lanes, its `batches_per_step`.
    std::vector<count> rank_counts{};
    /// The blocks that a rank can hold for each of its lanes. It reads one again if it had to let it go.
    count blocks_held = no_limit;
    /// The blocks that each lane may share with the next: one for each source in each phase of a blend.
    count shared_blocks = 1;
};

} // namespace dataparallel::testing

namespace dataparallel::detail {

/// How many blocks a rank reads if it holds `capacity` of them, and lets go of the one that it used longest ago.
inline std::uint64_t blocks_read(dealt_view const& mine, column const& blocks, std::uint64_t capacity) {
    std::map<std::uint64_t, std::uint64_t> last_use;
    std::map<std::uint64_t, std::uint64_t> by_last_use;
    std::uint64_t reads = 0;
    std::uint64_t time = 0;
    for (step_view const step : mine) {
        for (batch_view const batch : step) {
            if (batch.is_filler()) continue;
            for (index const sample : batch) {
                auto const [entry, is_new] = last_use.try_emplace(blocks.at(sample, "blocks"));
                if (is_new)
                    ++reads;
                else
                    by_last_use.erase(entry->second);
                entry->second = ++time;
                by_last_use[time] = entry->first;
                if (last_use.size() <= capacity) continue;
                last_use.erase(by_last_use.begin()->second);
                by_last_use.erase(by_last_use.begin());
            }
        }
    }
    return reads;
}

} // namespace dataparallel::detail

namespace dataparallel::testing {

/// Throws `law_violation` unless all ranks together read at most 1.05 times the blocks that the plan uses, and those
/// that lanes share. `blocks[sample]` is the block or file that a sample is stored in. Filler does not count.
inline void check_read_once(plan const& whole, column const& blocks, check_read_once_options const& options = {}) {
    std::uint64_t const lanes = whole.state().lanes;
    std::uint64_t const used = detail::blocks_read(whole | deal({}), blocks, no_limit);
    detail::uint128 const most = used + used / 20 + detail::uint128{options.shared_blocks.value()} * (lanes - 1);
    std::vector<count> const usual{1, lanes > 1 ? lanes : whole.state().stages.back().width};
    for (count const ranks : options.rank_counts.empty() ? usual : options.rank_counts) {
        detail::check_shard({0, ranks}, "check_read_once");
        auto const capacity = static_cast<std::uint64_t>(std::min<detail::uint128>(
            detail::uint128{options.blocks_held.value()} * detail::ceil_div(lanes, ranks), no_limit.value()));
        std::uint64_t reads = 0;
        for (std::uint64_t rank = 0; rank < ranks; ++rank)
            reads += detail::blocks_read(whole | deal({.rank = rank, .ranks = ranks}), blocks, capacity);
        detail::require_law(reads <= most, "read once: ", ranks, " ranks read ", reads, " blocks of ", used, ", in ",
                            lanes, " lanes");
    }
}

} // namespace dataparallel::testing
