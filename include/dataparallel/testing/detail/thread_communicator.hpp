#pragma once

#include <dataparallel/comm/any_communicator.hpp>
#include <dataparallel/testing/detail/thread_world.hpp>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

namespace dataparallel::detail {

/// One rank's end of a group of threads. The last rank to arrive moves everyone's data, so no buffer is touched after
/// its owner has thrown. Errors name ranks by their number in the whole job.
class thread_member final : public group_state {
public:
    thread_member(identity given, std::shared_ptr<thread_world> world, std::shared_ptr<thread_group> group, int rank)
        : group_state(std::move(given)), world_(std::move(world)), group_(std::move(group)), rank_(rank) {}
    ~thread_member() override {
        std::scoped_lock const lock(world_->mutex);
        own().closed = true;
        world_->changed.notify_all();
    }

    int rank() const { return rank_; }
    int size() const { return static_cast<int>(group_->members.size()); }
    bool suspend_deadline(bool suspended) { return std::exchange(deadline_suspended_, suspended); }

    void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) {
        check_gather_room(mine, all, size());
        exchange(mine, all, [&](auto const& everyone) {
            for (auto const& to : everyone)
                for (std::size_t from = 0; from < everyone.size(); ++from)
                    copy_bytes(to.output.data() + from * mine.size(), everyone[from].input.data(), mine.size());
        });
    }

    void broadcast(std::span<std::byte> data, int root) {
        exchange(data, data, [&](auto const& everyone) { spread(everyone, static_cast<std::size_t>(root)); });
    }

    void all_reduce(std::span<std::byte> data, reduction const& how) {
        exchange(data, data, [&](auto const& everyone) {
            std::byte* const total = everyone.front().output.data();
            for (auto const& more : std::span(everyone).subspan(1))
                how.combine(total, total, more.input.data(), data.size());
            spread(everyone, 0);
        });
    }

    void all_to_all(sent_parts to, received_parts from) {
        using ends = std::pair<sent_parts, received_parts>;
        ends const mine(to, from);
        exchange(std::as_bytes(std::span(&mine, 1)), {}, [](auto const& everyone) {
            auto const of = [&](std::size_t rank) {
                return reinterpret_cast<ends const*>(everyone[rank].input.data());
            };
            for (std::size_t sender = 0; sender < everyone.size(); ++sender)
                for (std::size_t receiver = 0; receiver < everyone.size(); ++receiver) {
                    auto const part = of(sender)->first[receiver];
                    copy_bytes(of(receiver)->second[sender].data(), part.data(), part.size());
                }
        });
    }

    std::shared_ptr<thread_member> subgroup(std::span<int const> members) {
        auto made = next_subgroup(members);
        std::scoped_lock const lock(world_->mutex);
        auto& child = group_->children[made.id];
        if (!child) child = std::make_shared<thread_group>(made.job_ranks);
        return std::make_shared<thread_member>(std::move(made), world_, child,
                                               static_cast<int>(std::ranges::find(members, rank_) - members.begin()));
    }

    void observe(collective_call const& call) {
        require_usable();
        std::scoped_lock const lock(world_->mutex);
        int const job_rank = own().job_rank;
        auto& me = (*world_)[job_rank];
        if (me.killed) throw rank_killed();
        me.calls.push_back(call);
        for (auto const& fault : world_->faults) {
            if (fault.rank != job_rank || fault.in.value_or(call.kind) != call.kind) continue;
            auto const calls =
                fault.in ? std::ranges::count(me.calls, call.kind, &collective_call::kind) : std::ssize(me.calls);
            if (fault.call != calls - 1) continue;
            auto const where = message(" in ", name_of(call.kind), " (an injected fault)");
            if (fault.kind == testing::fault_kind::throws) fail<comm_error>("rank ", job_rank, " failed", where);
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
    thread_group::member& own() const { return group_->members[static_cast<std::size_t>(rank_)]; }

    static void spread(std::vector<thread_group::member> const& members, std::size_t root) {
        for (auto const& to : members)
            if (&to != &members[root]) copy_bytes(to.output.data(), members[root].input.data(), to.output.size());
    }

    template <class Move>
    void exchange(std::span<std::byte const> input, std::span<std::byte> output, Move const& move) {
        require_usable();
        std::unique_lock lock(world_->mutex);
        auto& group = *group_;
        auto& me = (*world_)[own().job_rank];
        if (me.killed) throw rank_killed();
        world_->has_helper_threads |= me.thread != std::this_thread::get_id();
        count_exchange();
        own() = {own().job_rank, input, output, true, deadline_suspended_, std::exchange(me.late, false), false};

        std::uint64_t const mine = group.exchanges;
        if (group.broken.empty() && std::ranges::all_of(group.members, &thread_group::member::arrived) &&
            can_complete()) {
            move(group.members);
            ++group.exchanges;
            for (auto& other : group.members) {
                other.arrived = false;
                (*world_)[other.job_rank].waits = nullptr;
            }
            world_->changed.notify_all();
        }
        auto const start = std::chrono::steady_clock::now();
        while (group.exchanges == mine && group.broken.empty()) {
            me.waits = nullptr;
            own().arrived = false; // An abandoned exchange must not touch this rank's buffers.
            abandon_if_notified();
            own().arrived = true;
            me.waits = &group;
            if (!can_wait(std::chrono::steady_clock::now() - start)) break;
            world_->changed.wait_for(lock,
                                     std::min<std::chrono::milliseconds>(world_->timeout, std::chrono::seconds(1)));
        }
        me.waits = nullptr;
        if (group.exchanges != mine) return;
        if (!group.lost_a_rank) throw comm_error(group.broken);
        if (me.loss.empty()) me.loss = group.broken;
        throw rank_lost(group.broken);
    }

    void post_notice(std::uint64_t key, std::string const& cause) override {
        std::scoped_lock const lock(world_->mutex);
        if ((*world_)[own().job_rank].killed) return;
        group_->notices[rank_] = {key, cause};
        for (auto& rank : world_->members) // They are not deadlocked until they have looked at it.
            if (rank.waits == group_.get()) rank.waits = nullptr;
        world_->changed.notify_all();
    }

    /// The world's mutex is held.
    std::optional<std::string> find_notice(std::uint64_t key) override {
        for (auto const& entry : group_->notices)
            if (entry.second.first == key) return entry.second.second;
        return std::nullopt;
    }

    /// The ranks that had entered it have withdrawn.
    void complete_exchange(bool has_entered) override {
        if (!has_entered) count_exchange();
    }

    /// The whole job has met again, so no rank is lost.
    void end_failure() override {
        std::scoped_lock const lock(world_->mutex);
        if (id() == 0) (*world_)[own().job_rank].loss.clear();
    }

    bool reports_leaving() const override { return true; }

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
        for (auto const& other : group_->members)
            if (test(other)) ranks.push_back(other.job_rank);
        std::ranges::sort(ranks);
        return ranks.empty() ? "" : name_ranks(ranks);
    }

    bool can_complete() const {
        auto const& members = group_->members;
        auto const late = name_those([](auto const& other) { return other.late; });
        if (!late.empty() &&
            std::ranges::any_of(members, [](auto const& other) { return !other.late && !other.deadline_suspended; }))
            return give_up(late + " did not arrive before the deadline (an injected fault)", true);
        if (std::ranges::all_of(members, [&](auto const& other) { return other.input.size() == own().input.size(); }))
            return true;
        std::vector<std::string> sizes;
        sizes.reserve(members.size());
        for (auto const& other : members) sizes.push_back(message(other.input.size(), " bytes"));
        return give_up("all_gather: sizes differ: " + contrast(sizes, "sends", "send", job_ranks()), false);
    }

    bool can_wait(std::chrono::steady_clock::duration waited) const {
        if (auto loss = world_->loss_in(*group_); !loss.empty()) return give_up(std::move(loss), true);
        auto const absent = [&] { return name_those([](auto const& other) { return !other.arrived; }); };
        if (world_->is_deadlocked())
            return give_up(message("deadlock: every rank waits, and ", absent(), " in another group than this one"),
                           false);
        if (deadline_suspended_ || std::chrono::duration_cast<std::chrono::milliseconds>(waited) < world_->timeout)
            return true;
        std::set<int> blamed;
        for (auto const& other : group_->members)
            if (!other.arrived) blamed.insert(world_->last_awaited_by(other.job_rank));
        for (int const rank : blamed)
            if (auto const& loss = (*world_)[rank].loss; !loss.empty()) return give_up(loss, true);
        return give_up(message(name_ranks(std::vector(blamed.begin(), blamed.end())),
                               " did not arrive before the deadline of ", world_->timeout.count(), " ms"),
                       true);
    }

    std::shared_ptr<thread_world> world_;
    std::shared_ptr<thread_group> group_;
    int rank_;
    bool deadline_suspended_ = false;
};

class thread_communicator {
public:
    static constexpr comm_refinements refinements{
        .broadcast = true, .all_reduce = true, .subgroup = true, .deadline = true, .observe = true, .all_to_all = true};

    explicit thread_communicator(std::shared_ptr<thread_member> member) : state_(std::move(member)) {}

    int rank() const { return state_->rank(); }
    int size() const { return state_->size(); }
    void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) { state_->all_gather(mine, all); }
    void broadcast(std::span<std::byte> data, int root) { state_->broadcast(data, root); }
    void all_reduce(std::span<std::byte> data, reduction const& how) { state_->all_reduce(data, how); }
    void all_to_all(sent_parts to, received_parts from, std::uint64_t /*longest*/) { state_->all_to_all(to, from); }
    thread_communicator subgroup(std::span<int const> members) {
        return thread_communicator(state_->subgroup(members));
    }
    bool suspend_deadline(bool suspended) { return state_->suspend_deadline(suspended); }
    void observe(collective_call const& call) { state_->observe(call); }

private:
    friend struct group_access;
    thread_member* shared_state() const { return state_.get(); }

    group_handle<thread_member> state_;
};

} // namespace dataparallel::detail
