#pragma once

#include <dataparallel/comm/collectives.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/torch/communicator.hpp>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>
#include <functional>

namespace dataparallel {

/// Makes this rank's end of a new process group, whose ranks meet in `store`.
using torch_group_maker =
    std::function<c10::intrusive_ptr<c10d::Backend>(c10::intrusive_ptr<c10d::Store> const& store, int rank, int ranks)>;

namespace detail {

class splitting_torch_communicator : public torch_communicator {
public:
    static constexpr comm_refinements refinements{
        .broadcast = true, .all_reduce = true, .subgroup = true, .deadline = true, .all_to_all = true};

    splitting_torch_communicator(std::shared_ptr<torch_group> group, torch_communicator_options const& given,
                                 torch_group_maker make)
        : torch_communicator(std::move(group), given), make_(std::move(make)) {}

    any_communicator subgroup(std::span<int const> members) {
        auto const& store = state().store;
        // The first member draws a number from the store, so that no two groups of a job share their keys.
        std::int64_t drawn = 0;
        run_together(*this, [&] { drawn = members.front() == rank() ? store->add("dataparallel/groups", 1) : 0; });
        auto const number = dataparallel::all_gather(*this, drawn)[static_cast<std::size_t>(members.front())];
        auto const place = static_cast<int>(std::ranges::find(members, rank()) - members.begin());
        c10::intrusive_ptr<c10d::Backend> backend;
        run_together(*this, [&] {
            auto const keys = c10::make_intrusive<c10d::PrefixStore>(message("dataparallel/group/", number), store);
            backend = make_(keys, place, static_cast<int>(members.size()));
            torch_group::require_backend(backend);
        });
        auto made = state().next_subgroup(members);
        made.id = static_cast<std::uint64_t>(number); // Jobs that share a store must not share notices.
        return splitting_torch_communicator(std::make_shared<torch_group>(std::move(made), std::move(backend), store),
                                            options(), make_);
    }

private:
    torch_group_maker make_;
};

} // namespace detail

/// `comm` with the `subgroup` refinement, which a mesh's groups need. A process group cannot make others by itself:
/// that takes a store that all ranks share, and the code that makes the back end.
inline any_communicator with_subgroups(torch_communicator const& comm, c10::intrusive_ptr<c10d::Store> store,
                                       torch_group_maker make_group) {
    if (!store || !make_group)
        detail::fail<config_error>("with_subgroups: the store or make_group is null; pass those that made the group");
    return detail::splitting_torch_communicator(
        detail::torch_group::of_whole_job(comm.native_handle(), std::move(store)), comm.options(),
        std::move(make_group));
}

} // namespace dataparallel
