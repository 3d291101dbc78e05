#pragma once

#include <dataparallel/peer/detail/link.hpp>

namespace dataparallel::detail::peer {

struct node_address {
    std::uint64_t id = 0; ///< The folder's, so it outlasts the job and does not depend on ranks or hosts.
    int rank = 0;         ///< The rank that serves it.
    tcp::endpoint endpoint = {};
};

/// The job's nodes, in the order of their serving ranks.
struct job_layout {
    std::vector<node_address> nodes;
    std::size_t mine = 0;
    int rank = 0;
    job_token token = {};
    std::string folder;

    /// Rendezvous hashing: a node that joins or leaves moves only its own share of the names.
    std::size_t home_of(std::string_view name) const {
        std::uint64_t const hash = checksum_of(name);
        auto const best =
            std::ranges::max_element(nodes, {}, [hash](node_address const& one) { return mix(hash ^ one.id); });
        return static_cast<std::size_t>(best - nodes.begin());
    }

    std::size_t node_served_by(std::uint64_t server) const {
        auto const found = std::ranges::find(nodes, static_cast<int>(server), &node_address::rank);
        if (found == nodes.end()) fail<cache_error>("peer_cache: rank ", server, " serves no node");
        return static_cast<std::size_t>(found - nodes.begin());
    }
};

} // namespace dataparallel::detail::peer
