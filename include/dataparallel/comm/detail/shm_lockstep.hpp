#pragma once

#include <dataparallel/comm/detail/group_state.hpp>
#include <dataparallel/comm/detail/shm_blame.hpp>

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>

#include <climits>
#include <memory>
#include <utility>

namespace dataparallel::detail {

/// The one synchronisation of a shared-memory group: each rank writes a few bytes as it arrives, and waits for all.
/// Arrivals alternate between two places. A rank can be at most one step ahead, so it never overwrites an unread one.
class shm_lockstep final : public group_state {
public:
    static constexpr std::size_t max_payload = sizeof(shm_arrival::payload);

    /// A subgroup's part of the segment. The whole job's group needs none.
    struct area {
        std::uint64_t offset = 0;
        os::mapping region;
    };

    shm_lockstep(identity given, std::size_t rank, std::shared_ptr<shm_segment> segment, area mapped)
        : group_state(std::move(given)),
          segment_(std::move(segment)),
          area_(std::move(mapped)),
          shape_{job_ranks().size(), segment_->view().shape().slot_bytes},
          start_(area_.offset != 0 ? area_.region.bytes().data() : segment_->view().first_group()),
          header_(*reinterpret_cast<shm_group_header*>(start_)),
          members_(reinterpret_cast<shm_member*>(&header_ + 1), shape_.ranks),
          rank_(rank) {}

    ~shm_lockstep() override {
        members_[rank_].has_left = true;
        if (++header_.departures == shape_.ranks && area_.offset != 0)
            segment_->free_area(area_.offset, shape_.group_bytes());
    }

    std::shared_ptr<shm_segment> const& segment() const { return segment_; }

    /// Returns whether all ranks passed the same `tag`.
    bool step(std::uint16_t tag = 0, std::span<std::byte const> payload = {}) {
        throw_if_broken();
        count_exchange();
        ++step_;
        cpu_ = static_cast<std::uint16_t>(::sched_getcpu());
        auto& arrival = members_[rank_].arrivals[step_ & 1];
        copy_payload(arrival.payload.data(), payload.data(), payload.size());
        arrival.stamp = std::bit_cast<std::uint64_t>(stamp{step_, tag, cpu_});
        return finish_step(tag);
    }

    /// Valid until the next step.
    std::byte const* payload_of(std::size_t rank) const { return members_[rank].arrivals[step_ & 1].payload.data(); }
    std::uint16_t tag_of(std::size_t rank) const { return stamp_of(rank).tag; }

    /// One slot for each rank, from two sets in turn. A step lies between any two uses of a set, and ranks have read
    /// the first use by the time that they take that step.
    std::byte* next_slots() {
        std::byte* const slots = coming_slots();
        second_set_ = !second_set_;
        return slots;
    }

    /// What `next_slots` will give. A rank may write its own slot before it knows that the others make the same call.
    std::byte* coming_slots() const {
        throw_if_broken();
        return start_ + shape_.slots_at() + (second_set_ ? 0 : shape_.ranks * shape_.slot_bytes);
    }

    std::uint32_t steps() const { return step_; }

    /// Every collective opens with a full payload, for which a constant size makes a few vector moves.
    static void copy_payload(std::byte* to, std::byte const* from, std::size_t bytes) {
        if (bytes == max_payload)
            std::memcpy(to, from, max_payload);
        else
            copy_bytes(to, from, bytes);
    }

    /// Fails this call and every later one, on all members.
    [[noreturn, gnu::cold]] void break_group(std::string const& why, bool lost_a_rank) {
        header_.failure.set(why, lost_a_rank);
        for (auto& word : header_.sleepers)
            if (word.exchange(0) != 0) futex(word, FUTEX_WAKE, INT_MAX);
        is_broken_ = true;
        if (header_.failure.is_set()) throw_failure();
        throw rank_lost(why);
    }

    void throw_if_broken() const {
        require_usable();
        if (is_broken_ || header_.failure.is_set()) [[unlikely]]
            throw_failure();
    }

    /// Ranks that miss this one after it has gone report this.
    void set_cause(std::string const& why) const { own_process().cause.set(why, true); }

    bool deadline_suspended = false;

private:
    using clock = std::chrono::steady_clock;

    struct stamp {
        std::uint32_t step;
        std::uint16_t tag;
        std::uint16_t cpu;
    };

    stamp stamp_of(std::size_t rank) const {
        return std::bit_cast<stamp>(members_[rank].arrivals[step_ & 1].stamp.load());
    }
    bool has_arrived(std::size_t rank) const { return stamp_of(rank).step == step_; }
    std::atomic<std::uint32_t>& sleepers() const { return header_.sleepers[step_ & 1]; }
    std::uint32_t sleep_mark() const { return step_ | 1; }

    static void futex(std::atomic<std::uint32_t>& word, int command, std::uint32_t value,
                      timespec const* limit = nullptr) {
        ::syscall(SYS_futex, &word, command, value, limit, nullptr, 0);
    }

    shm_process& own_process() const { return shm_blame(*segment_).process(job_ranks()[rank_]); }

    bool finish_step(std::uint16_t tag) {
        bool same = true;
        for (std::size_t rank = 0; rank < members_.size(); ++rank) {
            if (!has_arrived(rank)) wait_from(rank);
            same &= stamp_of(rank).tag == tag;
        }
        if (sleepers() == sleep_mark() && sleepers().exchange(0) != 0) futex(sleepers(), FUTEX_WAKE, INT_MAX);
        return same;
    }

    static void relax() {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
    }

    enum class awaited { nobody, on_other_cpus, on_this_cpu };

    /// An arrival that is two steps old still tells where its rank ran.
    awaited look(std::size_t first) const {
        auto found = awaited::nobody;
        for (std::size_t rank = first; rank < members_.size(); ++rank) {
            auto const seen = stamp_of(rank);
            if (seen.step == step_) continue;
            if (seen.cpu == cpu_) return awaited::on_this_cpu;
            found = awaited::on_other_cpus;
        }
        return found;
    }

    /// Spins for ranks on other processors and yields to ranks on this one, then sleeps. A yield may instead hand a
    /// whole time slice to another program; once that is seen, all ranks sleep in place of yielding for a while.
    [[gnu::noinline]] void wait_from(std::size_t first) {
        using namespace std::chrono;
        constexpr int spins_between_clocks = 32;
        constexpr auto longest_awake = microseconds(200);
        constexpr auto slow_yield = microseconds(700);
        clock::time_point start;
        for (;;) {
            auto found = look(first);
            for (int spin = 0; found == awaited::on_other_cpus && spin < spins_between_clocks; ++spin) {
                relax();
                found = look(first);
            }
            if (found == awaited::nobody) return;
            auto const now = clock::now();
            if (start == clock::time_point()) start = now;
            if (now - start > longest_awake) break;
            if (found == awaited::on_other_cpus) continue;
            if (now.time_since_epoch().count() < header_.crowded_until.load(std::memory_order_relaxed)) break;
            ::sched_yield();
            if (auto const after = clock::now(); after - now > slow_yield) {
                // One slow yield is mostly to a rank that is still at work; another program takes them again and again.
                if (step_ - std::exchange(last_slow_step_, step_) > 3) continue;
                auto const until = after + std::min<clock::duration>(20 * (after - now), milliseconds(200));
                header_.crowded_until.store(until.time_since_epoch().count(), std::memory_order_relaxed);
            }
        }
        sleep_from(first, start);
    }

    void sleep_from(std::size_t first, clock::time_point checked) {
        using namespace std::chrono;
        struct ends_wait {
            shm_process& process;
            ~ends_wait() { process.awaits.store(0, std::memory_order_relaxed); }
        } const at_exit{own_process()};
        auto const timeout = segment_->timeout();
        auto const nap = std::clamp(timeout / 4, milliseconds(1), milliseconds(50));
        timespec const limit{0, static_cast<long>(nanoseconds(nap).count())};
        for (clock::duration waited{};;) {
            sleepers() = sleep_mark();
            if (look(first) == awaited::nobody) return;
            throw_if_broken();
            futex(sleepers(), FUTEX_WAIT, sleep_mark(), &limit);
            if (look(first) == awaited::nobody) return;
            auto const now = clock::now();
            if (now - checked < nap) continue;
            // Time in which this process was suspended, as by Ctrl-Z with the rest of its job, hardly counts.
            waited += std::min<clock::duration>(now - std::exchange(checked, now), seconds(1));
            check_on_others(!deadline_suspended && duration_cast<milliseconds>(waited) >= timeout);
        }
    }

    void check_on_others(bool is_overdue) {
        shm_blame const blame(*segment_);
        auto const loss =
            blame.loss_among(job_ranks(), those([&](std::size_t rank) { return members_[rank].has_left.load(); }));
        // Read after the probes: a rank may rightly end as soon as this step is complete.
        auto const late = those([&](std::size_t rank) { return !has_arrived(rank); });
        if (late.empty()) return;
        own_process().awaits = static_cast<std::uint32_t>(late.front()) + 1;
        abandon_if_notified();
        if (loss) break_group(*loss, true);
        if (is_overdue) break_group(blame.lateness_of(late), true);
    }

    /// The job's numbers for the members that pass the test.
    template <class Test>
    std::vector<int> those(Test const& test) const {
        std::vector<int> ranks;
        for (std::size_t rank = 0; rank < members_.size(); ++rank)
            if (test(rank)) ranks.push_back(job_ranks()[rank]);
        return ranks;
    }

    [[noreturn, gnu::cold, gnu::noinline]] void throw_failure() const {
        if (!header_.failure.is_set()) throw rank_lost(segment_->who() + "an earlier collective failed");
        std::string const why = header_.failure.text.get();
        if (!header_.failure.lost_a_rank) throw comm_error(why);
        set_cause(why);
        throw rank_lost(why);
    }

    void post_notice(std::uint64_t key, std::string const& cause) override {
        members_[rank_].notice_key = 0;
        members_[rank_].notice.set(cause);
        members_[rank_].notice_key = key;
    }

    std::optional<std::string> find_notice(std::uint64_t key) override {
        for (auto const& member : members_) {
            if (member.notice_key != key) continue;
            auto cause = member.notice.get();
            if (member.notice_key == key) return cause;
        }
        return std::nullopt;
    }

    void complete_exchange(bool has_entered) override {
        if (has_entered)
            finish_step(0);
        else
            step();
        second_set_ = false; // Only the ranks that had entered may have taken slots.
    }

    /// The whole job has met again, so no rank is lost.
    void end_failure() override {
        if (id() != 0) return;
        own_process().was_overdue = false;
        own_process().cause.clear();
    }

    bool reports_leaving() const override { return true; }

    std::shared_ptr<shm_segment> segment_;
    area area_;
    shm_shape shape_;
    std::byte* start_;
    shm_group_header& header_;
    std::span<shm_member> members_;
    std::size_t rank_;
    std::uint32_t step_ = 0;
    std::uint32_t last_slow_step_ = 0;
    std::uint16_t cpu_ = 0;
    bool is_broken_ = false;
    bool second_set_ = false;
};

} // namespace dataparallel::detail
