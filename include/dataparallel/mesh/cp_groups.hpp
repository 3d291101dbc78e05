#pragma once

#include <dataparallel/core/cp_shard.hpp>
#include <dataparallel/mesh/groups.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace dataparallel {

/// The communicators over which `divide` spreads long samples: among the data- and context-parallel ranks, this rank's
/// aligned group of 1, 2, 4 and so on up to `max_cp`. Copies share them.
class cp_groups {
public:
    /// Collective over the whole job, whose communicator `comm` is. `max_cp` is a power of two.
    template <communicator C>
    cp_groups(C&& comm, mesh const& shape, count max_cp) : place_(shape.dp_cp_shard()) {
        make(any_communicator(comm), shape, max_cp);
    }

    /// The group of a batch with this `cp_shard()`, in which this rank is `shard.rank`. It does not communicate.
    any_communicator& operator[](cp_shard shard) { return groups_[level_of(shard)]; }
    any_communicator const& operator[](cp_shard shard) const { return groups_[level_of(shard)]; }

private:
    void make(any_communicator const& comm, mesh const& shape, std::uint64_t max_cp) {
        detail::check_same_mesh(comm, shape, detail::message("the CP groups up to ", max_cp));
        if (!std::has_single_bit(max_cp))
            detail::fail<config_error>("cp_groups: max_cp is ", max_cp, "; set it to a power of two");
        groups_.emplace_back(single_communicator());
        for (std::uint64_t size = 2; size <= std::min(max_cp, place_.ranks.value()); size *= 2) {
            // The last ranks may be too few for a group, but must take part in making the others'.
            std::uint64_t const first = place_.rank / size * size;
            bool const is_whole = first + size <= place_.ranks;
            std::vector<int> members{shape.rank()};
            if (is_whole) {
                members.resize(size);
                for (std::size_t k = 0; k < size; ++k) members[k] = shape.rank_at({axis::dp, axis::cp}, first + k);
            }
            auto const group = detail::known_group(comm, members);
            if (is_whole) groups_.push_back(group);
        }
    }

    std::size_t level_of(cp_shard shard) const {
        std::uint64_t const size = shard.ranks;
        auto const level = static_cast<std::size_t>(std::countr_zero(size));
        if (!std::has_single_bit(size) || level >= groups_.size() || shard.rank != place_.rank % size)
            detail::fail<config_error>("cp_groups: the batch is for rank ", shard.rank, " of a group of ", size,
                                       ", but this is rank ", place_.rank, " of ", place_.ranks,
                                       ", whose groups go up to ", groups_.back().size(),
                                       "; give divide the same max_cp, and the rank and ranks of mesh.dp_cp_shard()");
        return level;
    }

    data_shard place_;
    std::vector<any_communicator> groups_; ///< of 1, 2, 4, ... ranks
};

} // namespace dataparallel
