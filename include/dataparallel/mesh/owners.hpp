#pragma once

#include <dataparallel/comm/deadline.hpp>
#include <dataparallel/mesh/groups.hpp>

#include <algorithm>
#include <concepts>
#include <exception>
#include <functional>
#include <optional>
#include <type_traits>
#include <vector>

namespace dataparallel {

/// In what sequence the owners run the factory of `open_on_owners`.
struct open_on_owners_options {
    /// For a factory that writes a cache of its own: rank 0 runs it alone, and the other owners once it has returned.
    /// As they do not run it together, the communicator that each is handed holds that rank alone.
    bool rank_zero_first = false;
};

namespace detail {

/// `run_together`, where a rank that is done waits for the others without a deadline.
/// Collectives inside `work` keep theirs: a rank that has given up on another there does not wait for it for ever here.
inline void run_and_wait(any_communicator const& comm, std::function<void()> const& work) {
    std::optional<without_deadline> no_deadline;
    run_together(comm, [&] {
        try {
            work();
        } catch (rank_lost const&) {
            throw;
        } catch (...) {
            no_deadline.emplace(comm);
            throw;
        }
        no_deadline.emplace(comm);
    });
}

/// Frees owners that wait in a collective for one that threw. Each then throws its own failure, or else one that
/// counts as remote, so that the job's report names the cause by its rank in the job.
inline void run_among_owners(any_communicator& owners, std::function<void(any_communicator&)> const& open) {
    std::exception_ptr own;
    try {
        run_and_wait(owners, [&] {
            try {
                open(owners);
            } catch (...) {
                own = std::current_exception();
                throw;
            }
        });
    } catch (error const& shared) {
        if (own) std::rethrow_exception(own);
        throw rank_lost(shared.what());
    }
}

inline int count_openers(mesh const& shape) {
    if (shape.ownership().every_rank_opens) return shape.size();
    int const stages = shape.size(axis::pp);
    int const in_a_stage = shape.size() / stages / shape.size(shape.sharing_axes());
    return in_a_stage * (shape.ownership().end_stages_only ? std::min(stages, 2) : stages);
}

/// The ranks that own a loader, ascending, of which this must be one.
inline std::vector<int> list_owners(mesh const& shape) {
    auto const in_my_stage =
        shape.group(shape.ownership().one_per_cp_group ? axes(axis::dp) : axes{axis::dp, axis::cp});
    int const stages = shape.size(axis::pp);
    std::vector<int> owners;
    for (int stage = 0; stage < stages; ++stage) {
        if (shape.ownership().end_stages_only && stage != 0 && stage != stages - 1) continue;
        int const distance = shape.rank_at(axis::pp, stage) - shape.rank();
        for (int const rank : in_my_stage) owners.push_back(rank + distance);
    }
    std::ranges::sort(owners);
    return owners;
}

inline void open_data(any_communicator comm, mesh const& shape, open_on_owners_options const& options,
                      bool communicates, std::function<void(any_communicator&)> const& open) {
    check_same_mesh(comm, shape,
                    message("open_on_owners", options.rank_zero_first ? " with rank_zero_first" : "",
                            communicates ? " with a communicator" : ""));
    int const openers = count_openers(shape);
    if (options.rank_zero_first || !communicates || openers == 1) {
        any_communicator alone = single_communicator();
        auto const open_if = [&](bool is_turn) {
            run_and_wait(comm, [&] {
                if (is_turn && shape.opens_data()) open(alone);
            });
        };
        if (options.rank_zero_first) open_if(shape.rank() == 0);
        open_if(!options.rank_zero_first || shape.rank() != 0);
    } else if (openers == shape.size()) {
        run_and_wait(comm, [&] { open(comm); });
    } else {
        any_communicator owners =
            known_group(comm, shape.opens_data() ? list_owners(shape) : std::vector{shape.rank()});
        run_and_wait(comm, [&] {
            if (shape.opens_data()) run_among_owners(owners, open);
        });
    }
}

} // namespace detail

/// Collective over the whole job. Calls `factory(any_communicator& owners)`, or `factory()`, on the ranks where
/// `shape.opens_data()`, and returns its result in an optional that is empty elsewhere. `owners` holds just those
/// ranks, in order, as `build_once` needs; a copy of it may be kept while `comm` lives.
/// Ranks wait for the slowest without a deadline. If the factory throws anywhere, all throw as in `run_together`.
template <communicator C, class Factory>
    requires std::invocable<Factory&, any_communicator&> || std::invocable<Factory&>
auto open_on_owners(C&& comm, mesh const& shape, Factory&& factory, open_on_owners_options const& options = {}) {
    constexpr bool communicates = std::invocable<Factory&, any_communicator&>;
    auto const open = [&]([[maybe_unused]] any_communicator& owners) {
        if constexpr (std::invocable<Factory&, any_communicator&>)
            return factory(owners);
        else
            return factory();
    };
    using result = std::invoke_result_t<decltype(open), any_communicator&>;
    if constexpr (std::is_void_v<result>) {
        detail::open_data(comm, shape, options, communicates, open);
    } else {
        std::optional<result> opened;
        detail::open_data(comm, shape, options, communicates,
                          [&](any_communicator& owners) { opened.emplace(open(owners)); });
        return opened;
    }
}

} // namespace dataparallel
