#pragma once

#include <dataparallel/comm/communicator.hpp>
#include <dataparallel/comm/detail/group_state.hpp>
#include <dataparallel/comm/detail/parts.hpp>
#include <dataparallel/core/error.hpp>

#include <memory>
#include <type_traits>
#include <utility>

namespace dataparallel {

class any_communicator;

namespace detail {

/// A back end's functions; null where it lacks the refinement.
struct comm_functions {
    void (*all_gather)(void*, std::span<std::byte const>, std::span<std::byte>) = nullptr;
    bool (*barrier)(void*, std::uint64_t) = nullptr;
    void (*broadcast)(void*, std::span<std::byte>, int) = nullptr;
    void (*gather)(void*, std::span<std::byte const>, std::span<std::byte>, int) = nullptr;
    void (*all_reduce)(void*, std::span<std::byte>, reduction const&) = nullptr;
    void (*all_to_all)(void*, sent_parts, received_parts, std::uint64_t) = nullptr;
    any_communicator (*subgroup)(void*, std::span<int const>) = nullptr;
    bool (*suspend_deadline)(void*, bool) = nullptr;
    void (*observe)(void*, collective_call const&) = nullptr;
    group_state* (*group)(void*) = nullptr;
    /// Is shown the parts of an `all_to_all` before its opening exchange, which can then carry their beginning.
    void (*offer_parts)(void*, sent_parts) = nullptr;
};

/// Our back ends keep their `group_state` private, and make this their friend.
struct group_access {
    template <class C>
    static auto of(C& comm) -> decltype(static_cast<group_state*>(comm.shared_state())) {
        return comm.shared_state();
    }

    template <class C>
    static auto offer_parts(C& comm, sent_parts to) -> decltype(comm.write_first_chunk(to)) {
        return comm.write_first_chunk(to);
    }
};

/// A borrowed communicator of any type. The collectives are written once, against this.
struct channel {
    void* object;
    comm_functions const* native;
    int rank;
    int size;

    std::size_t ranks() const { return static_cast<std::size_t>(size); }

    /// Null for a communicator that is not one of our back ends.
    group_state* group() const { return native->group != nullptr ? native->group(object) : nullptr; }
    /// The job's number for each rank; empty where that is not known.
    std::span<int const> job_ranks() const {
        return group() != nullptr ? group()->job_ranks() : std::span<int const>();
    }
    int job_rank(int member) const {
        return job_ranks().empty() ? member : job_ranks()[static_cast<std::size_t>(member)];
    }
};

template <communicator C>
channel channel_of(C& comm);

} // namespace detail

/// Any communicator, with its refinements, so that code that uses one need not be a template.
/// It refers to a named communicator, which must outlive it, and owns a temporary one. Copies share the communicator.
class any_communicator {
public:
    template <class C>
        requires(!std::same_as<std::remove_cvref_t<C>, any_communicator> && communicator<C>)
    any_communicator(C&& comm) { // NOLINT(bugprone-forwarding-reference-overload): the constraint leaves copies alone
        if constexpr (std::is_lvalue_reference_v<C>) {
            channel_ = detail::channel_of(comm);
        } else {
            auto owned = std::make_shared<std::remove_cv_t<C>>(std::forward<C>(comm));
            channel_ = detail::channel_of(*owned);
            owner_ = std::move(owned);
        }
    }

    int rank() const { return channel_.rank; }
    int size() const { return channel_.size; }
    void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) const {
        channel_.native->all_gather(channel_.object, mine, all);
    }

    /// Whether `subgroup` can make groups of more than one rank.
    bool has_subgroups() const { return channel_.native->subgroup != nullptr; }

private:
    template <communicator C>
    friend detail::channel detail::channel_of(C& comm);

    detail::channel channel_{};
    std::shared_ptr<void> owner_;
};

namespace detail {

template <class C>
constexpr comm_refinements refinements_of() {
    if constexpr (requires { requires std::same_as<decltype(C::refinements), comm_refinements const>; })
        return C::refinements;
    else
        return {};
}

template <class C>
inline constexpr comm_functions functions_of = [] {
    using input = std::span<std::byte const>;
    using output = std::span<std::byte>;
    constexpr comm_refinements has = refinements_of<C>();
    comm_functions table;
    table.all_gather = [](void* c, input mine, output all) { static_cast<C*>(c)->all_gather(mine, all); };
    if constexpr (has.barrier)
        table.barrier = [](void* c, std::uint64_t token) -> bool { return static_cast<C*>(c)->barrier(token); };
    if constexpr (has.broadcast)
        table.broadcast = [](void* c, output data, int root) { static_cast<C*>(c)->broadcast(data, root); };
    if constexpr (has.gather)
        table.gather = [](void* c, input mine, output all, int root) { static_cast<C*>(c)->gather(mine, all, root); };
    if constexpr (has.all_reduce)
        table.all_reduce = [](void* c, output data, reduction const& how) {
            static_cast<C*>(c)->all_reduce(data, how);
        };
    // A wrapper may have copied the `refinements` of one of our back ends before they had this one.
    if constexpr (has.all_to_all && requires(C& c) { c.all_to_all(sent_parts(), received_parts(), std::uint64_t{}); })
        table.all_to_all = [](void* c, sent_parts to, received_parts from, std::uint64_t longest) {
            static_cast<C*>(c)->all_to_all(to, from, longest);
        };
    if constexpr (has.subgroup)
        table.subgroup = [](void* c, std::span<int const> members) -> any_communicator {
            return static_cast<C*>(c)->subgroup(members);
        };
    if constexpr (has.deadline)
        table.suspend_deadline = [](void* c, bool suspended) -> bool {
            return static_cast<C*>(c)->suspend_deadline(suspended);
        };
    if constexpr (has.observe)
        table.observe = [](void* c, collective_call const& call) { static_cast<C*>(c)->observe(call); };
    if constexpr (requires(C& c) { group_access::of(c); })
        table.group = [](void* c) { return group_access::of(*static_cast<C*>(c)); };
    if constexpr (requires(C& c) { group_access::offer_parts(c, sent_parts()); })
        table.offer_parts = [](void* c, sent_parts to) { group_access::offer_parts(*static_cast<C*>(c), to); };
    return table;
}();

template <communicator C>
channel channel_of(C& comm) {
    if constexpr (std::same_as<std::remove_cv_t<C>, any_communicator>) {
        return comm.channel_;
    } else {
        // The functions restore the `const` that is cast away here.
        channel const made{const_cast<std::remove_cv_t<C>*>(std::addressof(comm)), &functions_of<C>,
                           static_cast<int>(comm.rank()), static_cast<int>(comm.size())};
        if (made.rank < 0 || made.rank >= made.size)
            fail<config_error>("a communicator says that it is rank ", made.rank, " of ", made.size,
                               "; ranks count from 0");
        return made;
    }
}

/// What each of our back ends checks in `all_gather`.
inline void check_gather_room(std::span<std::byte const> mine, std::span<std::byte> all, int ranks) {
    if (all.size() != mine.size() * static_cast<std::size_t>(ranks))
        fail<config_error>("all_gather: the result has room for ", all.size(), " bytes but ", ranks, " ranks send ",
                           mine.size(), " each; size it to their product");
}

} // namespace detail
} // namespace dataparallel
