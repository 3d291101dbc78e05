#pragma once

#include <dataparallel/comm/subgroup.hpp>
#include <dataparallel/mesh/mesh.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace dataparallel {
namespace detail {

/// Collective: all throw unless `comm` is the mesh's job and all ranks have one mesh and one `purpose`.
/// A mesh that was made offline has never been compared.
inline void check_same_mesh(any_communicator const& comm, mesh const& shape, std::string_view purpose) {
    check_agreement(comm, message(purpose, " of ", to_string(shape)), "the mesh or its use");
    run_together(comm, [&] {
        if (comm.rank() != shape.rank() || comm.size() != shape.size())
            fail<config_error>("mesh: it is for rank ", shape.rank(), " of ", shape.size(),
                               " but the communicator is rank ", comm.rank(), " of ", comm.size(),
                               "; pass the communicator of the whole job");
    });
}

/// `subgroup` where each rank knows its `members`, which ascend. Since no colours are exchanged, the group is also
/// right where the other ranks are only scripted.
inline any_communicator known_group(any_communicator const& comm, std::vector<int> const& members) {
    if (!comm.has_subgroups()) return subgroup(comm, members.front());
    auto const job = channel_of(comm);
    opening_exchange const opening(job, {.kind = collective::subgroup, .signature = digest_of("known members")});
    return job.native->subgroup(job.object, members);
}

inline any_communicator group_along(any_communicator const& comm, mesh const& shape, axes along) {
    std::string purpose = "the group along";
    for (axis const one : all_axes)
        if (along.contains(one)) purpose += message(' ', name_of(one));
    check_same_mesh(comm, shape, purpose);
    if (shape.size(along) == 1) return single_communicator();
    return known_group(comm, shape.group(along));
}

} // namespace detail

/// Collective over the whole job, whose communicator `comm` is. Returns a communicator for `shape.group(along)`, in
/// which this rank is `shape.coordinate(along)`. Each call makes a new one, so keep it.
template <communicator C>
[[nodiscard]] any_communicator subgroup(C&& comm, mesh const& shape, axes along) {
    return detail::group_along(any_communicator(comm), shape, along);
}

} // namespace dataparallel
