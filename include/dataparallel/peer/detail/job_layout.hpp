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
    std::size_t home_of(std::string_view key) const {
        std::uint64_t const hash = checksum_of(name_in(key));
        if (part_in(key) == part::chunk) return home_of_chunk(hash, chunk_in(key).number);
        return best_for(hash, [](std::size_t) { return true; });
    }

    /// The rank that serves a node, by which requests name it.
    std::uint64_t server_of(std::size_t node) const { return static_cast<std::uint64_t>(nodes[node].rank); }

    std::size_t node_served_by(std::uint64_t server) const {
        auto const found = std::ranges::find(nodes, static_cast<int>(server), &node_address::rank);
        if (found == nodes.end()) fail<cache_error>("peer_cache: rank ", server, " serves no node");
        return static_cast<std::size_t>(found - nodes.begin());
    }

private:
    template <class Allowed>
    std::size_t best_for(std::uint64_t hash, Allowed const& is_allowed) const {
        std::size_t best = 0;
        std::uint64_t highest = 0;
        for (std::size_t node = 0; node < nodes.size(); ++node) {
            if (std::uint64_t const score = mix(hash ^ nodes[node].id); score > highest && is_allowed(node)) {
                best = node;
                highest = score;
            }
        }
        return best;
    }

    /// Chance alone would spread a few dozen chunks unevenly, so no node gets more than its share of a group.
    std::size_t home_of_chunk(std::uint64_t hash, std::uint64_t number) const {
        constexpr std::size_t group = 16;
        auto const share = static_cast<std::ptrdiff_t>((group + nodes.size() - 1) / nodes.size());
        std::array<std::size_t, group> homes{};
        std::size_t const place = number % group;
        for (std::size_t at = 0; at <= place; ++at)
            homes[at] = best_for(mix(hash + number - place + at), [&](std::size_t node) {
                return std::ranges::count(std::span(homes).first(at), node) < share;
            });
        return homes[place];
    }
};

} // namespace dataparallel::detail::peer
