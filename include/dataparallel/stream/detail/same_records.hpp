#pragma once

// Compares what the ranks of a strided stream have read.

#include <dataparallel/comm/collectives.hpp>
#include <dataparallel/comm/detail/wording.hpp>
#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/stream/stream_options.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace dataparallel::detail {

struct record_summary {
    stream_origin origin{};
    std::uint64_t content = 0; ///< A digest, which covers the length too.

    friend bool operator==(record_summary const&, record_summary const&) = default;
    void serialize(auto& archive) { archive(origin.part, origin.record, content); }
};

inline std::uint64_t digest_of_records(std::vector<record_summary> const& records) {
    digest all;
    for (auto const& [origin, content] : records) all.add(origin.part).add(origin.record).add(content);
    return all.value();
}

/// Collective, for ranks whose digests differ. All throw an error that names the first record that does.
[[noreturn]] inline void refuse_different_records(any_communicator& comm, std::vector<record_summary> const& mine) {
    std::vector<record_summary> of_rank_zero = mine;
    broadcast(comm, of_rank_zero);
    auto const alike = static_cast<std::size_t>(std::ranges::mismatch(mine, of_rank_zero).in1 - mine.begin());
    std::size_t const first = std::ranges::min(all_gather(comm, alike));
    std::string found = "no more records";
    if (first < mine.size())
        found = message("record ", mine[first].origin.record, " of part ", mine[first].origin.part, " with digest ",
                        to_hex(mine[first].content));
    fail<data_error>("stream: ranks read different data: ", contrast(all_gather(comm, found), "has", "have"),
                     ". Give all the same parts; if records may differ, set the source's digest to what may not");
}

} // namespace dataparallel::detail
