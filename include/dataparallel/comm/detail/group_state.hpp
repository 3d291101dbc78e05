#pragma once

// How a failure in `run_together` reaches ranks that wait in another group of the job.
//
// A rank that has failed waits at the end of `run_together`, and so will not enter the next exchange of its other
// groups. It posts a notice in each. A rank that waits in just that exchange, inside the same `run_together`, abandons
// it and fails too. So only a wait that could never end is interrupted. Once all have reached the end of
// `run_together`, they complete the abandoned exchanges, and every group is in step again.

#include <dataparallel/comm/detail/wording.hpp>
#include <dataparallel/os/fork.hpp>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// For what must never be destroyed: a buffer that MPI may still write to, or a parent's object in a forked child.
inline void keep_for_good(std::shared_ptr<void> object) {
    struct node {
        std::shared_ptr<void> object;
        node* next;
    };
    static std::atomic<node*> all; // A leak checker finds them from here.
    auto* const added = new node{std::move(object), nullptr};
    added->next = all.exchange(added);
}

/// A group's id, and the number of one of its exchanges.
using exchange_id = std::pair<std::uint64_t, std::uint64_t>;

/// One rank's end of a group. Each of our back ends derives from it.
class group_state {
    struct job_state;

public:
    /// Which group of which job this is. The id is the same on all members.
    struct identity {
        std::shared_ptr<job_state> job;
        std::uint64_t id = 0;
        std::vector<int> job_ranks;
    };

    explicit group_state(identity given) : identity_(std::move(given)), sorted_ranks_(identity_.job_ranks) {
        std::ranges::sort(sorted_ranks_);
    }
    group_state(group_state const&) = delete;
    group_state& operator=(group_state const&) = delete;
    virtual ~group_state() = default;

    static identity whole_job(std::size_t ranks) {
        identity job{std::make_shared<job_state>(), 0, std::vector<int>(ranks)};
        std::iota(job.job_ranks.begin(), job.job_ranks.end(), 0);
        return job;
    }

    /// All members call this equally often.
    identity next_subgroup(std::span<int const> members) {
        identity group{
            identity_.job, digest_of(identity_.id, ++subgroups_made_, static_cast<std::uint64_t>(members.front())), {}};
        group.job_ranks.reserve(members.size());
        for (int const member : members)
            group.job_ranks.push_back(identity_.job_ranks[static_cast<std::size_t>(member)]);
        return group;
    }

    std::uint64_t id() const { return identity_.id; }
    std::span<int const> job_ranks() const { return identity_.job_ranks; }
    bool is_inherited() const { return home_.is_inherited(); }

    // For the back end.

    /// Throws in a forked child, and while an abandoned exchange is open.
    void require_usable() const {
        home_.require("communicator");
        if (abandoned_for_) [[unlikely]]
            throw rank_lost(*abandoned_for_);
    }

    /// Call it as this rank enters an exchange that all members enter.
    void count_exchange() { exchanges_.store(exchanges() + 1, std::memory_order_relaxed); }

    /// Whether a notice could end a wait of this thread.
    bool is_interruptible() const { return !enclosing_groups().empty(); }

    /// Call it now and then while waiting in the exchange that was counted last. Throws if that can never complete.
    void abandon_if_notified() {
        for (group_state* const outer : enclosing_groups()) {
            auto const cause = find_notice(notice_key(*outer, exchanges()));
            if (!cause) continue;
            abandoned_for_ = cause;
            outer->interrupted_by_ = cause;
            std::scoped_lock const lock(job().mutex);
            job().abandoned.emplace_back(exchange_id(id(), exchanges()), sorted_ranks_);
            throw rank_lost(*cause);
        }
    }

    // For `run_together` on this group.

    /// Returns how many calls on this group are now open.
    std::uint64_t enter_section(void const* communicator) {
        home_.require("communicator");
        communicator_.store(communicator, std::memory_order_relaxed);
        std::scoped_lock const lock(job().mutex);
        job().sections.emplace_back(this, std::this_thread::get_id());
        return ++depth_;
    }

    void leave_section() {
        if (is_inherited()) return;
        std::vector<std::shared_ptr<group_state>> released;
        std::scoped_lock const lock(job().mutex);
        auto& open = job().sections;
        open.erase(std::ranges::find(open, section(this, std::this_thread::get_id())));
        --depth_;
        if (open.empty()) released.swap(job().kept);
    }

    /// The failure for which this rank has abandoned an exchange inside the open call.
    std::optional<std::string> const& interrupted_by() const { return interrupted_by_; }

    /// Whether an open call on another group has failed already.
    bool is_inside_failed_section() const {
        std::scoped_lock const lock(job().mutex);
        return std::ranges::any_of(job().sections, [&](section const& open) {
            return open.first != this && open.second == std::this_thread::get_id() && open.first->interrupted_by_;
        });
    }

    /// Tells the groups within this one that this rank enters nothing before this group's next exchange has ended.
    void announce_failure(std::string const& cause) {
        for (auto const& group : groups_within())
            group->post_notice(group->notice_key(*this, group->exchanges() + 1), cause);
    }

    /// The addresses by which `under_way` knows the groups within this one, if they have been in `run_together`.
    std::vector<void const*> communicators_within() const {
        std::vector<void const*> found;
        for (auto const& group : groups_within())
            if (void const* const address = group->communicator_) found.push_back(address);
        return found;
    }

    /// Takes the exchanges that this rank has abandoned in groups within this one.
    std::vector<exchange_id> take_abandoned() {
        std::vector<exchange_id> taken;
        std::scoped_lock const lock(job().mutex);
        std::erase_if(job().abandoned, [&](auto const& entry) {
            bool const is_within = contains(entry.second);
            if (is_within) taken.push_back(entry.first);
            return is_within;
        });
        return taken;
    }

    /// Collective, once all members know of the failure. All pass the same exchanges in the same order.
    void recover(std::span<exchange_id const> abandoned) {
        interrupted_by_.reset();
        auto const groups = groups_within();
        for (auto const& [group_id, exchange] : abandoned) {
            auto const found = std::ranges::find(groups, group_id, &group_state::id);
            if (found == groups.end()) continue;
            group_state& group = **found;
            group.abandoned_for_.reset();
            try {
                group.complete_exchange(group.exchanges() == exchange);
            } catch (comm_error const&) { // NOLINT(bugprone-empty-catch): the group's next call says why it broke
            }
        }
        end_failure();
        std::scoped_lock const lock(job().mutex);
        std::erase_if(job().kept, [&](auto const& group) { return contains(group->sorted_ranks_); });
    }

    /// A message that names the rank at fault is passed on as it is by an enclosing `run_together`.
    void remember_attributed(std::string const& text) {
        std::scoped_lock const lock(job().mutex);
        job().last_attributed = text;
    }
    bool is_attributed(std::string const& text) const {
        std::scoped_lock const lock(job().mutex);
        return job().last_attributed == text;
    }

private:
    template <class State>
    friend class group_handle;

    /// Leaves a notice where the other members' `find_notice` sees it. It may replace this rank's last one. Another
    /// thread may be using the group.
    virtual void post_notice(std::uint64_t key, std::string const& cause) = 0;
    virtual std::optional<std::string> find_notice(std::uint64_t key) = 0;
    /// Enters an abandoned exchange, unless this rank has, and waits for its end.
    virtual void complete_exchange(bool has_entered) = 0;
    /// Collective: the last step of `recover`.
    virtual void end_failure() {}
    /// Whether the members that wait for this rank are told when it destroys its end.
    virtual bool reports_leaving() const = 0;

    /// An open call of `run_together`.
    using section = std::pair<group_state*, std::thread::id>;

    /// What one rank's groups share.
    struct job_state {
        std::mutex mutex;
        std::vector<std::weak_ptr<group_state>> groups;
        std::vector<section> sections;
        std::vector<std::pair<exchange_id, std::vector<int>>> abandoned; ///< with the group's sorted ranks
        /// Groups whose communicator a failure has destroyed, and in which others may still wait.
        std::vector<std::shared_ptr<group_state>> kept;
        std::optional<std::string> last_attributed;
    };

    job_state& job() const { return *identity_.job; }
    std::uint64_t exchanges() const { return exchanges_.load(std::memory_order_relaxed); }
    bool contains(std::vector<int> const& ranks) const { return std::ranges::includes(sorted_ranks_, ranks); }

    /// No later wait has the same key, so a notice need not be withdrawn.
    std::uint64_t notice_key(group_state const& outer, std::uint64_t exchange) const {
        return digest_of(outer.id(), outer.exchanges(), id(), exchange);
    }

    /// The other groups that hold all of this one's ranks, and on which this thread is inside `run_together`.
    std::vector<group_state*> enclosing_groups() const {
        std::vector<group_state*> found;
        std::scoped_lock const lock(job().mutex);
        for (auto const& [outer, thread] : job().sections)
            if (outer != this && thread == std::this_thread::get_id() && outer->contains(sorted_ranks_))
                found.push_back(outer);
        return found;
    }

    std::vector<std::shared_ptr<group_state>> groups_within() const {
        std::unique_lock lock(job().mutex);
        auto const all = job().groups;
        lock.unlock();
        std::vector<std::shared_ptr<group_state>> found;
        for (auto const& known : all)
            if (auto group = known.lock(); group && group.get() != this && contains(group->sorted_ranks_))
                found.push_back(std::move(group));
        return found;
    }

    static void add_to_job(std::shared_ptr<group_state> const& group) {
        std::scoped_lock const lock(group->job().mutex);
        std::erase_if(group->job().groups, [](auto const& known) { return known.expired(); });
        group->job().groups.push_back(group);
    }

    static void release(std::shared_ptr<group_state> const& group) {
        if (group->is_inherited()) return keep_for_good(group);
        bool const is_failing = std::uncaught_exceptions() != 0 || std::current_exception() || group->abandoned_for_;
        if (!is_failing || group->reports_leaving() || !group->is_interruptible()) return;
        std::scoped_lock const lock(group->job().mutex);
        group->job().kept.push_back(group);
    }

    os::home_process home_;
    std::atomic<std::uint64_t> exchanges_ = 0;
    std::optional<std::string> abandoned_for_;
    std::optional<std::string> interrupted_by_;
    std::atomic<void const*> communicator_ = nullptr;
    identity identity_;
    std::vector<int> sorted_ranks_;
    std::uint64_t subgroups_made_ = 0;
    std::uint64_t depth_ = 0;
};

/// A communicator's hold on its state. In a forked child it destroys nothing.
template <class State>
class group_handle {
public:
    explicit group_handle(std::shared_ptr<State> state) : state_(std::move(state)) { group_state::add_to_job(state_); }
    group_handle(group_handle&&) noexcept = default;
    group_handle& operator=(group_handle&& other) noexcept {
        group_handle old(std::move(other));
        state_.swap(old.state_);
        return *this;
    }
    ~group_handle() {
        if (state_) group_state::release(state_);
    }

    State* get() const { return state_.get(); }
    State* operator->() const { return state_.get(); }

private:
    std::shared_ptr<State> state_;
};

} // namespace dataparallel::detail
