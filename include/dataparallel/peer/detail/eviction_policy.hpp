#pragma once

// Which copies give way. An epoch reads every object once, so any objects that stay give as many hits as room allows,
// and replacing one only loses a hit. A newcomer therefore displaces an object only when it has been read more than
// twice over since that object was last used. That never happens within shuffled epochs, and does when the data
// changes. A spare copy, whose bytes can be had without it, gives way to any newcomer that is not spare itself.

#include <dataparallel/peer/detail/hit_table.hpp>

#include <map>
#include <unordered_map>

namespace dataparallel::detail::peer {

/// An object is in use, and is not evicted, while anyone but the store has one of these, or reads it by its slot.
using object_ref = std::shared_ptr<object const>;

/// It only chooses; the store removes. Times are counts of `hit_table::uses`. One thread at a time may call it.
class eviction_policy {
public:
    static constexpr std::uint64_t never = 0;
    static constexpr std::uint64_t earlier_job = 1;
    static constexpr std::uint64_t any_time = ~std::uint64_t{0};

    struct candidate;
    /// By a time that is no later than the last use. Uses change only the slot, and `choose` catches up.
    using queue = std::multimap<std::uint64_t, candidate*>;
    struct candidate {
        object_ref what;
        hit_table::slot_ptr shared;
        bool is_spare = false;
        queue::iterator place = {};
    };

    /// Copies may go if they were last used before these times.
    struct idle_before {
        std::uint64_t copies = never;
        std::uint64_t spares = any_time;
    };

    struct choice {
        std::vector<candidate const*> victims;
        bool is_enough = false;
        bool is_enough_once_reads_end = false;
    };

    explicit eviction_policy(std::atomic<std::uint64_t>& uses) : uses_(uses) { uses = earlier_job; }

    void add(candidate& copy) { copy.place = queue_of(copy).emplace(copy.shared->last_use.load(), &copy); }
    void remove(candidate const& copy) { queue_of(copy).erase(copy.place); }

    /// A hold on a name covers its parts.
    void hold(std::string const& name) { ++holds_[name]; }
    void release(std::string const& name) {
        if (auto const found = holds_.find(name); found != holds_.end() && --found->second == 0) holds_.erase(found);
    }

    /// The least recently used copies that free `bytes`, spare ones first.
    choice choose(std::uint64_t bytes, idle_before limits) {
        std::vector<candidate const*> victims;
        std::uint64_t idle = 0;
        std::uint64_t being_read = 0;
        std::uint64_t const now = uses_;
        auto const take_from = [&](queue& line, std::uint64_t limit) {
            for (auto at = line.begin(); idle < bytes && at != line.end() && at->first < limit;) {
                candidate& copy = *at->second;
                if (auto const last_use = std::min(copy.shared->last_use.load(), now); last_use > at->first) {
                    copy.place = line.emplace(last_use, &copy);
                    at = line.erase(at);
                    continue;
                }
                ++at;
                if (holds_.contains(name_in(copy.what->name))) continue;
                bool const is_idle = copy.what.use_count() == 1 && copy.shared->readers == 0;
                if (is_idle) victims.push_back(&copy);
                (is_idle ? idle : being_read) += copy.what->size;
            }
        };
        take_from(spares_, limits.spares);
        take_from(copies_, limits.copies);
        return {std::move(victims), idle >= bytes, idle + being_read >= bytes};
    }

    /// Notes a read of `wanted` bytes of an object without room. It may displace copies last used before the result.
    std::uint64_t note_miss(object const& what, std::uint64_t wanted) {
        if (newcomers_.size() >= max_newcomers) newcomers_.erase(newcomers_.begin());
        auto const at = newcomers_.try_emplace(checksum_of(what.name), demand{.since = ++uses_}).first;
        at->second.bytes += std::min(wanted, what.size);
        return at->second.bytes <= 2 * what.size ? never : newcomers_.extract(at).mapped().since;
    }

private:
    static constexpr std::size_t max_newcomers = std::size_t{1} << 20;

    struct demand {
        std::uint64_t since = 0;
        std::uint64_t bytes = 0;
    };

    queue& queue_of(candidate const& copy) { return copy.is_spare ? spares_ : copies_; }

    std::atomic<std::uint64_t>& uses_;
    queue copies_;
    queue spares_;
    std::unordered_map<std::uint64_t, demand> newcomers_;
    std::map<std::string, std::uint64_t, std::less<>> holds_;
};

} // namespace dataparallel::detail::peer
