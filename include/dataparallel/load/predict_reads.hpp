#pragma once

// Needs the CMake component `loader`.

#include <dataparallel/load/detail/own_runs.hpp>
#include <dataparallel/load/detail/read_planner.hpp>
#include <dataparallel/load/detail/typed_records.hpp>
#include <dataparallel/load/loader_options.hpp>

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <memory>

namespace dataparallel {

/// What the loaders of a whole job read in one epoch, in the terms of `loader_stats`.
struct read_prediction {
    std::uint64_t reads = 0;
    std::uint64_t bytes = 0;
    std::uint64_t busiest_rank_bytes = 0;
    /// All that the source holds; for a blend or token rows, all that the sources under it hold.
    std::uint64_t source_bytes = 0;

    /// 1 if the job reads the source once.
    double times_the_source() const {
        return source_bytes == 0 ? 0 : static_cast<double>(bytes) / static_cast<double>(source_bytes);
    }

    friend void serialize(auto& archive, std::same_as<read_prediction> auto& value) {
        archive(value.reads, value.bytes, value.busiest_rank_bytes, value.source_bytes);
    }
};

/// Works out what loaders with these options would read of a plan, on all of `options.ranks` ranks, without reading.
/// It takes one pass over each rank's batches.
template <record_source Source>
[[nodiscard]] read_prediction predict_reads(plan const& epoch_plan, Source const& source, loader_options options = {}) {
    detail::check_shard({0, options.ranks}, "predict_reads");
    detail::typed_records<Source> const stored(source);
    auto const own = std::make_unique<detail::own_runs>();
    read_prediction all{.source_bytes = stored.size() == 0 ? 0 : stored.bytes({0, stored.size()})};
    for (std::uint64_t rank = 0; rank < options.ranks; ++rank) {
        options.rank = rank;
        detail::read_planner planner(
            std::make_shared<detail::epoch_plan const>(detail::epoch_plan{0, detail::part_of(epoch_plan, options)}),
            stored, options);
        std::uint64_t bytes = 0;
        while (auto const job = planner.next(nullptr)) {
            all.reads += job->reads.size();
            for (auto const& shared : job->reads) bytes += shared->bytes;
            if (job->own_needs == 0 || stored.reads_in_parts(*job)) {
                all.reads += job->own_needs;
                bytes += job->own_bytes;
            } else {
                own->find(*job, stored, options);
                all.reads += own->runs().size();
                bytes += own->bytes();
            }
        }
        all.bytes += bytes;
        all.busiest_rank_bytes = std::max(all.busiest_rank_bytes, bytes);
    }
    return all;
}

} // namespace dataparallel
