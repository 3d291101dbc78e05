#pragma once

#include <dataparallel/comm/any_communicator.hpp>
#include <dataparallel/testing/detail/thread_world.hpp>

#include <utility>

namespace dataparallel::detail {

/// The last rank to arrive moves everyone's data, so no buffer is touched after its owner has thrown.
/// Errors name ranks by their number in the whole job.
class thread_communicator {
public:
    static constexpr comm_refinements refinements{
        .broadcast = true, .all_reduce = true, .subgroup = true, .deadline = true, .observe = true};

    thread_communicator(std::shared_ptr<thread_world> world, std::shared_ptr<thread_group> group, int rank)
        : world_(std::move(world)), group_(std::move(group)), rank_(rank) {}
    thread_communicator(thread_communicator&&) noexcept = default;
    ~thread_communicator() {
        if (!group_) return;
        std::scoped_lock const lock(world_->mutex);
        seat().closed = true;
        world_->changed.notify_all();
    }

    int rank() const { return rank_; }
    int size() const { return static_cast<int>(group_->seats.size()); }
    bool suspend_deadline(bool suspended) { return std::exchange(deadline_suspended_, suspended); }

    void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) {
        check_gather_room(mine, all, size());
        exchange(mine, all, [&](auto const& seats) {
            for (auto const& to : seats)
                for (std::size_t from = 0; from < seats.size(); ++from)
                    copy_bytes(to.output.data() + from * mine.size(), seats[from].input.data(), mine.size());
        });
    }

    void broadcast(std::span<std::byte> data, int root) {
        exchange(data, data, [&](auto const& seats) { spread(seats, static_cast<std::size_t>(root)); });
    }

    void all_reduce(std::span<std::byte> data, reduction const& how) {
        exchange(data, data, [&](auto const& seats) {
            std::byte* const total = seats.front().output.data();
            for (auto const& more : std::span(seats).subspan(1))
                how.combine(total, total, more.input.data(), data.size());
            spread(seats, 0);
        });
    }

    thread_communicator subgroup(std::span<int const> members) {
        std::scoped_lock const lock(world_->mutex);
        auto& child = group_->children[{subgroups_made_++, members.front()}];
        if (!child) {
            std::vector<int> world_ranks;
            for (int const member : members)
                world_ranks.push_back(group_->seats[static_cast<std::size_t>(member)].world_rank);
            child = std::make_shared<thread_group>(world_ranks);
        }
        return {world_, child, static_cast<int>(std::ranges::find(members, rank_) - members.begin())};
    }

    void observe(collective_call const& call) {
        std::scoped_lock const lock(world_->mutex);
        int const world_rank = seat().world_rank;
        auto& me = (*world_)[world_rank];
        if (me.killed) throw rank_killed();
        me.calls.push_back(call);
        for (auto const& fault : world_->faults) {
            if (fault.rank != world_rank || fault.in.value_or(call.kind) != call.kind) continue;
            auto const calls =
                fault.in ? std::ranges::count(me.calls, call.kind, &collective_call::kind) : std::ssize(me.calls);
            if (fault.call != calls - 1) continue;
            auto const where = message(" in ", name_of(call.kind), " (an injected fault)");
            if (fault.kind == testing::fault_kind::throws) fail<comm_error>("rank ", world_rank, " failed", where);
            if (fault.kind == testing::fault_kind::dies) {
                me.killed = true;
                me.gone = "died" + where;
                world_->changed.notify_all();
                throw rank_killed();
            }
            me.late = true;
        }
    }

private:
    thread_group::seat& seat() const { return group_->seats[static_cast<std::size_t>(rank_)]; }

    static void spread(std::vector<thread_group::seat> const& seats, std::size_t root) {
        for (auto const& to : seats)
            if (&to != &seats[root]) copy_bytes(to.output.data(), seats[root].input.data(), to.output.size());
    }

    template <class Move>
    void exchange(std::span<std::byte const> input, std::span<std::byte> output, Move const& move) {
        std::unique_lock lock(world_->mutex);
        auto& group = *group_;
        auto& me = (*world_)[seat().world_rank];
        if (me.killed) throw rank_killed();
        world_->has_helper_threads |= me.thread != std::this_thread::get_id();
        seat() = {seat().world_rank, input, output, true, deadline_suspended_, std::exchange(me.late, false), false};

        std::uint64_t const mine = group.exchanges;
        if (group.broken.empty() && std::ranges::all_of(group.seats, &thread_group::seat::arrived) && can_complete()) {
            move(group.seats);
            ++group.exchanges;
            for (auto& other : group.seats) {
                other.arrived = false;
                (*world_)[other.world_rank].waits = nullptr;
            }
            world_->changed.notify_all();
        }
        auto const start = std::chrono::steady_clock::now();
        while (group.exchanges == mine && group.broken.empty()) {
            me.waits = &group;
            if (!can_wait(std::chrono::steady_clock::now() - start)) break;
            world_->changed.wait_for(lock,
                                     std::min<std::chrono::milliseconds>(world_->timeout, std::chrono::seconds(1)));
        }
        me.waits = nullptr;
        if (group.exchanges != mine) return;
        if (group.lost_a_rank) throw rank_lost(group.broken);
        throw comm_error(group.broken);
    }

    /// Breaks the group, and returns false.
    bool give_up(std::string why, bool lost_a_rank) const {
        group_->broken = std::move(why);
        group_->lost_a_rank = lost_a_rank;
        world_->changed.notify_all();
        return false;
    }

    template <class Test>
    std::string name_those(Test const& test) const {
        std::vector<int> ranks;
        for (auto const& other : group_->seats)
            if (test(other)) ranks.push_back(other.world_rank);
        std::ranges::sort(ranks);
        return ranks.empty() ? "" : name_ranks(ranks);
    }

    bool can_complete() const {
        auto const& seats = group_->seats;
        auto const late = name_those([](auto const& other) { return other.late; });
        if (!late.empty() &&
            std::ranges::any_of(seats, [](auto const& other) { return !other.late && !other.deadline_suspended; }))
            return give_up(late + " did not arrive before the deadline (an injected fault)", true);
        if (std::ranges::all_of(seats, [&](auto const& other) { return other.input.size() == seat().input.size(); }))
            return true;
        std::vector<std::string> sizes;
        sizes.reserve(seats.size());
        for (auto const& other : seats) sizes.push_back(message(other.input.size(), " bytes"));
        return give_up("all_gather: sizes differ: " + contrast(sizes, "sends", "send"), false);
    }

    bool can_wait(std::chrono::steady_clock::duration waited) const {
        if (auto loss = world_->loss_in(*group_); !loss.empty()) return give_up(std::move(loss), true);
        auto const absent = [&] { return name_those([](auto const& other) { return !other.arrived; }); };
        if (world_->is_deadlocked())
            return give_up(message("deadlock: every rank waits, and ", absent(), " in another group than this one"),
                           false);
        if (!deadline_suspended_ && std::chrono::duration_cast<std::chrono::milliseconds>(waited) >= world_->timeout)
            return give_up(message(absent(), " did not arrive before the deadline of ", world_->timeout.count(), " ms"),
                           true);
        return true;
    }

    std::shared_ptr<thread_world> world_;
    std::shared_ptr<thread_group> group_;
    int rank_;
    bool deadline_suspended_ = false;
    std::uint64_t subgroups_made_ = 0;
};

} // namespace dataparallel::detail
