#pragma once

// Asking the serving rank where a file is takes longer than reading a small one, so it lists its copies in memory that
// the node's other ranks share. It alone adds and removes slots. Readers take no lock and never wait: when a slot is
// missing, or changes under them, they ask.
//
// The memory is a System V segment. Unlike a mapped file, it cannot be cut short or run out of disk (both are SIGBUS),
// and it goes with its last user. Where there is none, the table is empty.

#include <dataparallel/peer/detail/object_file.hpp>

#include <sys/shm.h>

#include <memory>
#include <optional>

namespace dataparallel::detail::peer {

/// What a node's ranks share about one object.
struct slot {
    std::atomic<std::uint64_t> stamp;               ///< 0 unless it may be read without asking. It never gets another.
    std::array<std::atomic<std::uint64_t>, 2> name; ///< A digest of the key and the version.
    std::atomic<std::uint64_t> size;
    std::atomic<std::int64_t> modified;
    /// The file's `status_digest` when it was last known to be right, or 0. An outline has the end of its lease here.
    std::atomic<std::uint64_t> verified_as;
    std::atomic<std::uint64_t> last_use;
    std::atomic<std::uint32_t> readers; ///< Those of the slot's previous object too, until they finish.
    std::atomic<std::uint32_t> next;    ///< In its bucket. Slots count from 1.
};
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

class hit_table {
    struct end_read {
        void operator()(slot* read) const { --read->readers; }
    };

    struct free_slot {
        hit_table* table;
        void operator()(slot* old) const { table == nullptr ? delete old : table->remove(*old); }
    };

public:
    /// The object is in use while `reading` lives.
    struct hit {
        std::uint64_t stamp;
        std::uint64_t size;
        std::int64_t modified;
        slot* shared;
        std::unique_ptr<slot, end_read> reading;
    };
    using slot_ptr = std::unique_ptr<slot, free_slot>;

    hit_table() = default;
    hit_table(hit_table const&) = delete;
    hit_table& operator=(hit_table const&) = delete;
    ~hit_table() {
        if (!slots_.empty()) ::shmdt(slots_.data());
    }

    /// For the serving rank. Returns what the others pass to `attach`.
    int create(std::uint64_t capacity) {
        int const id = ::shmget(IPC_PRIVATE, bytes_for(slots_for(capacity)), IPC_CREAT | 0600);
        if (id < 0) return id;
        attach(id, capacity);
        ::shmctl(id, IPC_RMID, nullptr); // Linux lets others attach for as long as anyone has.
        return slots_.empty() ? -1 : id;
    }

    void attach(int id, std::uint64_t capacity) {
        std::size_t const slots = slots_for(capacity);
        if (shmid_ds found{}; ::shmctl(id, IPC_STAT, &found) != 0 || found.shm_segsz != bytes_for(slots)) return;
        void* const memory = ::shmat(id, nullptr, 0);
        if (reinterpret_cast<std::intptr_t>(memory) == -1) return;
        slots_ = {static_cast<slot*>(memory), slots};
        buckets_ = {reinterpret_cast<bucket*>(slots_.data() + slots), slots / slots_per_bucket};
        clock_ = &slots_[0].last_use;
    }

    /// The node's count of uses, which is the time of the eviction policy.
    std::atomic<std::uint64_t>& uses() const { return *clock_; }

    /// Counts as a use. Any thread of any rank may call it. A process that may be killed while the job goes on must not
    /// `keep` the object, which would then stay for good.
    std::optional<hit> find(std::string_view name, std::uint64_t version = 0, bool keep = true) const {
        constexpr int longest_walk = 64; // Slots that are reused under a walk could lead it in a circle.
        if (slots_.empty()) return std::nullopt;
        auto const wanted = XXH3_128bits_withSeed(name.data(), name.size(), version);
        std::uint32_t number = bucket_of(wanted.low64);
        for (int step = 0; step < longest_walk && number != 0 && number < slots_.size(); ++step) {
            slot& one = slots_[number];
            std::uint64_t const stamp = one.stamp;
            if (stamp != 0 && one.name[0] == wanted.low64 && one.name[1] == wanted.high64) {
                if (keep) ++one.readers;
                hit found{stamp, one.size, one.modified, &one, {keep ? &one : nullptr, {}}};
                if (one.stamp != stamp) break;
                one.last_use = ++uses();
                return found;
            }
            number = one.next;
        }
        return std::nullopt;
    }

    /// A slot with no stamp yet; a private one if the table is full.
    slot_ptr add(object const& what, std::uint64_t version = 0) {
        std::scoped_lock const lock(mutex_);
        if (free_ == 0 && taken_ + 1 >= slots_.size()) return {new slot(), {nullptr}};
        std::uint32_t const number = free_ != 0 ? std::exchange(free_, slots_[free_].next) : ++taken_;
        auto const name = XXH3_128bits_withSeed(what.name.data(), what.name.size(), version);
        slot& one = slots_[number];
        one.name[0] = name.low64;
        one.name[1] = name.high64;
        one.size = what.size;
        one.modified = what.modified;
        one.next = bucket_of(name.low64).load();
        bucket_of(name.low64) = number;
        return {&one, {this}};
    }

private:
    using bucket = std::atomic<std::uint32_t>;
    static constexpr std::size_t slots_per_bucket = 4;

    /// Slots are taken from the front, so those that are never needed cost no memory.
    static std::size_t slots_for(std::uint64_t capacity) {
        return std::bit_ceil(std::clamp<std::uint64_t>(capacity / 16384, 1 << 16, 1 << 24));
    }

    static std::size_t bytes_for(std::size_t slots) {
        return slots * sizeof(slot) + slots / slots_per_bucket * sizeof(bucket);
    }

    bucket& bucket_of(std::uint64_t digest) const { return buckets_[digest & (buckets_.size() - 1)]; }

    void remove(slot& old) {
        std::scoped_lock const lock(mutex_);
        old.stamp = 0;
        auto const number = static_cast<std::uint32_t>(&old - slots_.data());
        bucket* before = &bucket_of(old.name[0]);
        while (*before != number) before = &slots_[*before].next;
        *before = old.next.load();
        old.next = std::exchange(free_, number);
    }

    std::span<slot> slots_;
    std::span<bucket> buckets_;
    std::atomic<std::uint64_t> own_clock_ = 0;
    std::atomic<std::uint64_t>* clock_ = &own_clock_;
    std::mutex mutex_; ///< For adding and removing.
    std::uint32_t taken_ = 0;
    std::uint32_t free_ = 0;
};

} // namespace dataparallel::detail::peer
