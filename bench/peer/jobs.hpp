#pragma once

#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/peer/peer_cache.hpp>
#include <dataparallel/testing/memory_storage.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <support/files.hpp>
#include <support/yardsticks.hpp>

#include <sys/resource.h>

inline constexpr std::size_t nodes = 4;

inline dp::testing::memory_storage make_files(std::size_t files, std::size_t size) {
    dp::testing::memory_storage source;
    for (std::size_t file = 0; file < files; ++file) source.write(std::to_string(file), std::string(size, 'x'));
    return source;
}

/// One cache for each rank. Rank r is on node r % `nodes`.
inline std::vector<dp::peer_cache> start_job(scratch_folder const& disks, dp::any_storage const& source,
                                             dp::peer_cache_options const& options, std::size_t ranks = nodes) {
    return dp::testing::run_ranks(ranks, [&](dp::any_communicator& comm) {
        auto const node = static_cast<std::size_t>(comm.rank()) % nodes;
        auto mine = options;
        mine.directory = disks / std::to_string(node);
        return dp::peer_cache(comm, source, mine);
    });
}

inline std::vector<dp::index> share_of(std::size_t node, std::size_t files, int epoch) {
    auto const order = dp::indices(files) | dp::shuffle({.seed = 7, .epoch = epoch});
    std::vector<dp::index> mine;
    for (std::size_t position = node; position < files; position += nodes) mine.push_back(order[position]);
    return mine;
}

struct race_times {
    double ours = std::numeric_limits<double>::max(); ///< The least, as is the baseline's.
    double baseline = std::numeric_limits<double>::max();
    double median_ratio = 0; ///< Of ours to the baseline's in the same round.
};

/// Two pieces of work take turns, so that both meet the same load.
inline race_times race(std::size_t rounds, std::function<void()> const& ours, std::function<void()> const& baseline) {
    race_times times;
    std::vector<double> ratios(rounds);
    for (auto& ratio : ratios) {
        double const first = least_seconds(1, ours);
        double const second = least_seconds(1, baseline);
        times = {std::min(times.ours, first), std::min(times.baseline, second)};
        ratio = first / second;
    }
    std::ranges::sort(ratios);
    times.median_ratio = ratios[rounds / 2];
    return times;
}

inline long blocks_from_disk() {
    rusage used{};
    ::getrusage(RUSAGE_THREAD, &used);
    return used.ru_inblock;
}
