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
    struct wish {
        std::int64_t colour;
        std::int64_t key;
        std::int64_t rank;
    };
    meeting const met(comm, {.kind = collective::subgroup}, bytes_of(std::array{colour, key}));
    std::vector<wish> sorted(comm.ranks());
    for (std::size_t rank = 0; rank < comm.ranks(); ++rank) {
        auto const note = met.read<std::array<std::int64_t, 2>>(rank);
        sorted[rank] = {note[0], note[1], static_cast<std::int64_t>(rank)};
    }
    std::sort(sorted.begin(), sorted.end(), [](wish const& left, wish const& right) {
        return std::tie(left.colour, left.key, left.rank) < std::tie(right.colour, right.key, right.rank);
    });

    auto const same_colour = [](wish const& left, wish const& right) { return left.colour == right.colour; };
    if (std::adjacent_find(sorted.begin(), sorted.end(), same_colour) == sorted.end()) return single_communicator();
    // Groups go at their own pace, which an `all_gather` over all ranks cannot imitate.
    if (comm.native->subgroup == nullptr)
        fail<config_error>("subgroup: this communicator cannot make groups of several ranks; give it the `subgroup` "
                           "refinement, or use one of the library's back ends");
    std::vector<int> members;
    for (wish const& entry : sorted)
        if (entry.colour == colour) members.push_back(static_cast<int>(entry.rank));
    return comm.native->subgroup(comm.object, {members.data(), members.size()});
}

} // namespace detail

/// Collective. Returns a communicator for the ranks that pass the same `colour`, ordered by `key` and then by rank.
/// It is independent of `comm` and may outlive it. If `comm` lacks the `subgroup` refinement and some group has more
/// than one rank, every rank throws `config_error` here, so a group that was made always works.
template <communicator C>
[[nodiscard]] any_communicator subgroup(C&& comm, std::int64_t colour, std::int64_t key = 0) {
    return detail::make_subgroup(detail::channel_of(comm), colour, key);
}

} // namespace dataparallel
