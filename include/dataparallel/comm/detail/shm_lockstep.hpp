#pragma once

#include <dataparallel/comm/detail/shm_segment.hpp>

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>

#include <climits>
#include <functional>
#include <utility>

namespace dataparallel::detail {

/// The one synchronisation of the shared-memory back end: each rank posts a few bytes and waits for all the posts.
/// Posts alternate between two places. A rank can be at most one step ahead, so it never overwrites an unread post.
class shm_lockstep {
public:
    static constexpr std::size_t max_payload = sizeof(shm_post::payload);

    shm_lockstep(std::string const& job, std::size_t rank, shm_shape shape, std::chrono::milliseconds limit)
        : segment(job, rank, shape, limit),
          timeout(limit),
          header_(segment.header()),
          seats_(segment.seats(), shape.ranks),
          rank_(rank) {}

    /// Returns whether all ranks passed the same `tag`.
    bool step(std::uint16_t tag = 0, std::span<std::byte const> payload = {}) {
        throw_if_broken();
        ++step_;
        cpu_ = static_cast<std::uint16_t>(::sched_getcpu());
        auto& post = seats_[rank_].posts[step_ & 1];
        copy_payload(post.payload.data(), payload.data(), payload.size());
        post.stamp = std::bit_cast<std::uint64_t>(stamp{step_, tag, cpu_});

        bool same = true;
        for (std::size_t rank = 0; rank < seats_.size(); ++rank) {
            if (!has_arrived(rank)) wait_from(rank);
            same &= stamp_of(rank).tag == tag;
        }
        if (bell() == tune() && bell().exchange(0) != 0) futex(bell(), FUTEX_WAKE, INT_MAX);
        return same;
    }

    /// Valid until the next step.
    std::byte const* payload_of(std::size_t rank) const { return seats_[rank].posts[step_ & 1].payload.data(); }
    std::uint16_t tag_of(std::size_t rank) const { return stamp_of(rank).tag; }

    /// Every collective opens with a full payload, for which a constant size makes a few vector moves.
    static void copy_payload(std::byte* to, std::byte const* from, std::size_t bytes) {
        if (bytes == max_payload)
            std::memcpy(to, from, max_payload);
        else
            copy_bytes(to, from, bytes);
    }

    /// Fails this call and every later one, on all ranks.
    [[noreturn, gnu::cold]] void condemn(std::string const& why, bool lost_a_rank) {
        header_.condemn(segment.who() + why, lost_a_rank);
        for (auto& word : header_.bells)
            if (word.exchange(0) != 0) futex(word, FUTEX_WAKE, INT_MAX);
        is_broken_ = true;
        if (header_.verdict == shm_header::broken) throw_verdict();
        throw rank_lost(segment.who() + why);
    }

    void throw_if_broken() const {
        if (is_broken_ || header_.verdict == shm_header::broken) [[unlikely]]
            throw_verdict();
    }

    /// Says what became of a rank that will never arrive.
    std::optional<std::string> loss_of(std::size_t rank) const {
        auto const state = seats_[rank].life.probe();
        if (state == presence::dead) return message("rank ", rank, " died");
        if (state == presence::left) return message("rank ", rank, " has left: its communicator was destroyed");
        return std::nullopt;
    }

    shm_segment segment;
    std::chrono::milliseconds timeout;
    bool deadline_suspended = false;
    /// While a subgroup gathers, only its parent knows of members that die before they join.
    std::function<std::optional<std::string>()> loss_elsewhere;

private:
    using clock = std::chrono::steady_clock;

    struct stamp {
        std::uint32_t step;
        std::uint16_t tag;
        std::uint16_t cpu;
    };

    stamp stamp_of(std::size_t rank) const { return std::bit_cast<stamp>(seats_[rank].posts[step_ & 1].stamp.load()); }
    bool has_arrived(std::size_t rank) const { return stamp_of(rank).step == step_; }
    std::atomic<std::uint32_t>& bell() const { return header_.bells[step_ & 1]; }
    std::uint32_t tune() const { return step_ | 1; }

    static void futex(std::atomic<std::uint32_t>& word, int command, std::uint32_t value,
                      timespec const* limit = nullptr) {
        ::syscall(SYS_futex, &word, command, value, limit, nullptr, 0);
    }

    static void relax() {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
    }

    enum class awaited { nobody, on_other_cpus, on_this_cpu };

    /// A post that is two steps old still tells where its rank ran.
    awaited look(std::size_t first) const {
        auto found = awaited::nobody;
        for (std::size_t rank = first; rank < seats_.size(); ++rank) {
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
        auto const nap = std::clamp(timeout / 4, milliseconds(1), milliseconds(50));
        timespec const limit{0, static_cast<long>(nanoseconds(nap).count())};
        for (clock::duration waited{};;) {
            bell() = tune();
            if (look(first) == awaited::nobody) return;
            throw_if_broken();
            futex(bell(), FUTEX_WAIT, tune(), &limit);
            if (look(first) == awaited::nobody) return;
            auto const now = clock::now();
            if (now - checked < nap) continue;
            // Time in which this process was suspended, as by Ctrl-Z with the rest of its job, hardly counts.
            waited += std::min<clock::duration>(now - std::exchange(checked, now), seconds(1));
            check_on_others(!deadline_suspended && duration_cast<milliseconds>(waited) >= timeout);
        }
    }

    void check_on_others(bool is_overdue) {
        auto loss = loss_elsewhere ? loss_elsewhere() : std::nullopt;
        for (std::size_t rank = 0; rank < seats_.size() && !loss; ++rank) loss = loss_of(rank);
        // Read after the probes: a rank may rightly end as soon as this step is complete.
        std::vector<int> late;
        for (std::size_t rank = 0; rank < seats_.size(); ++rank)
            if (!has_arrived(rank)) late.push_back(static_cast<int>(rank));
        if (late.empty()) return;
        if (loss) condemn(*loss, true);
        if (!is_overdue) return;
        bool const joined = seats_[static_cast<std::size_t>(late.front())].life.state != presence::absent;
        condemn(message(name_ranks(late), joined ? " did not arrive" : " never joined", " before the deadline of ",
                        timeout.count(), " ms; ",
                        joined ? "look for a stopped or stuck process, or raise the timeout"
                               : "start every rank on this machine, as one user and with one name"),
                true);
    }

    [[noreturn, gnu::cold, gnu::noinline]] void throw_verdict() const {
        if (header_.verdict != shm_header::broken) throw rank_lost(segment.who() + "an earlier collective failed");
        std::string const why(header_.why.data());
        if (header_.lost_a_rank) throw rank_lost(why);
        throw comm_error(why);
    }

    shm_header& header_;
    std::span<shm_seat> seats_;
    std::size_t rank_;
    std::uint32_t step_ = 0;
    std::uint32_t last_slow_step_ = 0;
    std::uint16_t cpu_ = 0;
    bool is_broken_ = false;
};

} // namespace dataparallel::detail
