#pragma once

// Finds, before anything is read, a plan under which a rank would decode the same units again and again.

#include <dataparallel/load/detail/read_planner.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

namespace dataparallel::detail {

/// What a rank's first batches do with one unit.
struct unit_usage {
    record_run unit;
    std::uint64_t reads = 0;
    std::uint64_t needs = 0; ///< That those reads serve.

    /// Several passes over a source are within the limit, since each uses what it reads.
    bool exceeds(std::uint64_t limit) const {
        return reads > limit && uint128{needs} * limit < uint128{reads} * unit.size;
    }
};

/// The first unit within `limited` that exceeds the options' limit. It looks at the epoch's first needs, and at many
/// more if a unit is read twice for those. Errors of the plan are left to come in their turn.
inline std::optional<unit_usage> find_overread_unit(read_planner& planner, std::span<record_run const> limited,
                                                    std::uint64_t limit, call_log* log) try {
    constexpr std::uint64_t first_needs = std::uint64_t{1} << 16;
    std::unordered_map<index, unit_usage> usage; // By first record.
    std::unordered_map<background_read const*, std::uint64_t> served;
    bool has_repeats = false;
    for (std::uint64_t needs = 0; needs < (has_repeats ? wanted_records::max_needs : first_needs);) {
        auto const job = planner.next(log);
        if (!job) break;
        needs += job->batch.size();
        for (record_read const* const read : job->read_of)
            if (read != nullptr) ++served[read];
        for (auto const& ended : job->last_uses) {
            record_run const run = static_cast<record_read const&>(*ended).run;
            std::uint64_t const needs_served = served[ended.get()];
            served.erase(ended.get());
            if (std::ranges::none_of(limited, [&](record_run some) { return run.first - some.first < some.size; }))
                continue;
            unit_usage& own = usage[run.first];
            own = {run, own.reads + 1, own.needs + needs_served};
            if (own.exceeds(limit)) return own;
            has_repeats = has_repeats || own.reads > 1;
        }
    }
    return std::nullopt;
} catch (...) {
    return std::nullopt;
}

/// Throws a `config_error` for a plan that exceeds `max_unit_reads`. It reads nothing.
inline void check_unit_reads(std::shared_ptr<epoch_plan const> const& epoch, stored_records const& source,
                             loader_options const& options, call_log* log) {
    auto const limited = source.costly_units();
    if (limited.empty() || options.max_unit_reads == no_limit.value()) return;
    std::uint64_t const bytes = source.size() == 0 ? 0 : source.bytes({0, source.size()});
    if (bytes <= options.max_bytes_ahead) return;
    read_planner planner(epoch, source, options);
    auto const found = find_overread_unit(planner, limited, options.max_unit_reads, log);
    if (!found) return;
    fail<config_error>(
        "loader: rank ", options.rank, " would decode the ", found->unit.size, " records that start at ",
        to_string(source.origin(found->unit.first)), " at least ", found->reads,
        " times, since the plan scatters them and the source's ", bytes, " bytes exceed max_bytes_ahead, which is ",
        options.max_bytes_ahead,
        ". Use block_shuffle with .block_sizes = unit_sizes(source), and give pack and bucket several lanes or a "
        "window; or convert the source with make_token_store; or raise max_bytes_ahead. To allow it, set "
        "max_unit_reads to no_limit");
}

} // namespace dataparallel::detail
