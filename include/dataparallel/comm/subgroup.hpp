#pragma once

#include <dataparallel/comm/detail/protocol.hpp>
#include <dataparallel/comm/single_communicator.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <tuple>
#include <vector>

namespace dataparallel {
namespace detail {

inline any_communicator make_subgroup(channel const& comm, std::int64_t colour, std::int64_t key) {
    struct request {
        std::int64_t colour;
        std::int64_t key;
        int rank;
    };
    opening_exchange const opening(comm, {.kind = collective::subgroup}, bytes_of(std::array{colour, key}));
    std::vector<request> sorted(comm.ranks());
    for (std::size_t rank = 0; rank < comm.ranks(); ++rank) {
        auto const payload = opening.read<std::array<std::int64_t, 2>>(rank);
        sorted[rank] = {payload[0], payload[1], static_cast<int>(rank)};
    }
    std::ranges::sort(sorted, {}, [](request const& one) { return std::tuple(one.colour, one.key, one.rank); });

    if (std::ranges::adjacent_find(sorted, {}, &request::colour) == sorted.end()) return single_communicator();
    // Groups go at their own pace, which an `all_gather` over all ranks cannot imitate.
    if (comm.native->subgroup == nullptr)
        fail<config_error>("subgroup: this communicator cannot make groups of several ranks; give it the `subgroup` "
                           "refinement, or use one of the library's back ends");
    std::vector<int> members;
    for (request const& entry : sorted)
        if (entry.colour == colour) members.push_back(entry.rank);
    return comm.native->subgroup(comm.object, members);
}

} // namespace detail

/// Collective. Returns a communicator for the ranks that pass the same `colour`, ordered by `key` and then by rank.
/// It may outlive `comm`. If `comm` lacks the `subgroup` refinement and some group has more
/// than one rank, every rank throws `config_error` here, so a group that was made always works.
template <communicator C>
[[nodiscard]] any_communicator subgroup(C&& comm, std::int64_t colour, std::int64_t key = 0) {
    return detail::make_subgroup(detail::channel_of(comm), colour, key);
}

} // namespace dataparallel
