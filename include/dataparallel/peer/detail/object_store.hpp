#pragma once

// What a node keeps. An epoch reads every object once, so any objects that stay give as many hits as room allows, and
// replacing one only loses a hit. A newcomer therefore displaces an object only when it has been read more than twice
// over since that object was last used. That never happens within shuffled epochs, and does when the data changes.

#include <dataparallel/peer/detail/hit_table.hpp>

#include <map>
#include <memory>
#include <thread>
#include <unordered_map>

namespace dataparallel::detail::peer {

/// An object is in use, and is not evicted, while anyone but the store has one of these, or reads it by its card.
using object_ref = std::shared_ptr<object const>;

/// Any thread may call it.
class object_store {
public:
    using content_writer = std::function<void(object_writer&)>;

    object_store(context& shared, hit_table& table, std::string folder)
        : shared_(shared), table_(table), folder_(std::move(folder)), open_folder_(folder_, O_PATH | O_DIRECTORY) {
        table.uses() = earlier_job;
    }

    /// Takes over earlier jobs' objects. Copies that no read of this job can ask for give way to any newcomer. What was
    /// published under another key only takes up its room.
    void adopt(std::vector<object> found, std::uint64_t key, std::function<bool(object const&)> const& is_at_home) {
        std::scoped_lock const lock(mutex_);
        // A crash can leave two files of one name. The later one in this order replaces the other.
        std::ranges::sort(found, {}, [](object const& what) { return std::pair(what.published, what.modified); });
        for (auto& what : found) {
            used_ += what.size;
            if (what.published != 0 && what.key != key) {
                ++foreign_.objects;
                foreign_.bytes += what.size;
                continue;
            }
            std::uint64_t const last_use = what.key == key && is_at_home(what) ? earlier_job : never;
            insert(std::move(what), last_use);
        }
        while (used_ > shared_.options.capacity && !copies_.empty()) evict(copies_.begin());
    }

    /// Null unless the object is here and is known to be current.
    object_ref find(std::string const& name) {
        std::scoped_lock const lock(mutex_);
        auto const found = index_.find(name);
        if (found == index_.end()) return nullptr;
        auto const& kept = found->second->second;
        return kept.checked || kept.what->published != 0 ? use(kept) : nullptr;
    }

    /// Returns an earlier copy if it was made from this state of the source, and otherwise removes it. `doubts` is the
    /// count from before the source was examined.
    object_ref confirm(object const& current, std::uint64_t doubts) {
        std::scoped_lock const lock(mutex_);
        auto const found = index_.find(current.name);
        if (found == index_.end()) return nullptr;
        auto& kept = found->second->second;
        auto const& old = *kept.what;
        if (old.published == 0 &&
            (old.key != current.key || old.source_size != current.source_size || old.modified != current.modified)) {
            erase(found->second);
            return nullptr;
        }
        kept.checked = kept.checked || doubts == doubts_;
        kept.update_card();
        return use(kept);
    }

    /// Has this copy, and every fill that is under way, checked against the source again before it is used.
    void doubt(std::string const& name) {
        std::scoped_lock const lock(mutex_);
        ++doubts_;
        auto const found = index_.find(name);
        if (found == index_.end()) return;
        found->second->second.checked = false;
        found->second->second.update_card();
    }

    std::uint64_t doubts() const { return doubts_; }

    /// Keeps a copy of a file of the source, of which a read wants `wanted` bytes. `doubts` is as for `confirm`.
    /// Null if the policy or the disk refuses.
    object_ref keep_copy(object what, std::uint64_t wanted, std::uint64_t doubts, content_writer const& write) {
        std::unique_lock lock(mutex_);
        if (clock::now() < resting_until_ || !admit(what, wanted)) return nullptr;
        try {
            std::uint64_t const seal = write_unlocked(lock, what, false, write);
            auto& made = insert(std::move(what), ++table_.uses(), seal);
            made.checked = doubts == doubts_;
            made.unread = made.what->published == 0;
            return made.what;
        } catch (disk_error const&) {
            resting_until_ = after(shared_.options.retry_after);
            return nullptr;
        }
    }

    /// Keeps an only copy, evicting what it must, and waiting for reads of that to end. The object that it replaces
    /// stays until the new one is whole.
    object_ref keep_published(object what, bool durable, content_writer const& write) {
        std::unique_lock lock(mutex_);
        auto const deadline = after(shared_.options.timeout);
        while (!reserve(what.size, ~std::uint64_t{0})) {
            if (!fits_once_reads_end(what.size) || clock::now() >= deadline || shared_.stopping)
                fail<cache_error>("peer_cache: cannot publish '", what.name, "' of ", what.size, " bytes: capacity is ",
                                  shared_.options.capacity, ", and too much of it is published, held or in use",
                                  foreign_.bytes == 0 ? "" : message(" (", foreign_.bytes, " bytes under another key)"),
                                  "; withdraw objects or raise capacity");
            lock.unlock();
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
            lock.lock();
        }
        std::uint64_t const seal = write_unlocked(lock, what, durable, write);
        std::uint64_t const now = what.turn = ++table_.uses();
        return insert(std::move(what), now, seal).what;
    }

    struct read_note {
        bool is_first = false; ///< Once for each copy that this job made: the read for which the source was read.
        std::uint64_t seal = 0;
    };

    read_note note_read(object const& what) {
        std::scoped_lock const lock(mutex_);
        entry* const kept = entry_of(what.name, what.stamp);
        if (kept == nullptr) return {};
        read_note const note{std::exchange(kept->unread, false), kept->shared->seal};
        kept->update_card();
        return note;
    }

    /// The whole file was verified under this seal.
    void reseal(object const& what, std::uint64_t seal) {
        std::scoped_lock const lock(mutex_);
        if (entry* const kept = entry_of(what.name, what.stamp)) kept->shared->seal = seal;
    }

    /// Does nothing if the name now stands for another object.
    bool remove(std::string const& name, std::uint64_t stamp) {
        std::scoped_lock const lock(mutex_);
        if (entry_of(name, stamp) == nullptr) return false;
        erase(index_.at(name));
        return true;
    }

    void hold(std::string const& name) {
        std::scoped_lock const lock(mutex_);
        ++holds_[name];
    }

    void release(std::string const& name) {
        std::scoped_lock const lock(mutex_);
        if (auto const found = holds_.find(name); found != holds_.end() && --found->second == 0) holds_.erase(found);
    }

    std::vector<object_ref> published() const {
        std::scoped_lock const lock(mutex_);
        std::vector<object_ref> all;
        for (auto const& kept : published_) all.push_back(kept.second.what);
        return all;
    }

    peer_traffic content() const {
        std::scoped_lock const lock(mutex_);
        return {index_.size() + foreign_.objects, used_};
    }

    object_reader open(object const& what) const { return {open_folder_, what.stamp, what.size}; }

private:
    static constexpr std::uint64_t never = 0;
    static constexpr std::uint64_t earlier_job = 1;
    static constexpr std::size_t max_newcomers = std::size_t{1} << 20;

    struct entry {
        object_ref what;
        hit_table::card_ptr shared;
        bool checked = false;
        bool unread = false;

        /// Only its home knows whether a published object is current, and a copy's first read counts as the source's.
        void update_card() const { shared->stamp = what->published == 0 && checked && !unread ? what->stamp : 0; }
    };
    /// By a time that is no later than the last use. Uses change only the card, and `reserve` catches up.
    using queue = std::multimap<std::uint64_t, entry>;
    using position = queue::iterator;

    struct demand {
        std::uint64_t since = 0;
        std::uint64_t bytes = 0;
    };

    queue& queue_of(object const& what) { return what.published != 0 ? published_ : copies_; }

    entry* entry_of(std::string const& name, std::uint64_t stamp) {
        auto const found = index_.find(name);
        return found != index_.end() && found->second->second.what->stamp == stamp ? &found->second->second : nullptr;
    }

    object_ref use(entry const& kept) {
        kept.shared->last_use = ++table_.uses();
        return kept.what;
    }

    /// Its bytes are already counted in `used_`. A copy yields to a published object, which is then returned.
    entry& insert(object what, std::uint64_t last_use, std::uint64_t seal = 0) {
        if (auto const old = index_.find(what.name); old != index_.end()) {
            if (old->second->second.what->published > what.published) {
                delete_file(what);
                return old->second->second;
            }
            erase(old->second);
        }
        auto shared = table_.add(what);
        shared->last_use = last_use;
        shared->seal = seal;
        auto& into = queue_of(what);
        auto const at =
            into.emplace(last_use, entry{std::make_shared<object const>(std::move(what)), std::move(shared)});
        index_.emplace(at->second.what->name, at);
        return at->second;
    }

    void delete_file(object const& what) {
        ::unlink(object_path(folder_, what.stamp).c_str());
        used_ -= what.size;
    }

    void erase(position at) {
        auto const what = at->second.what;
        index_.erase(what->name);
        queue_of(*what).erase(at);
        delete_file(*what);
    }

    void evict(position at) {
        shared_.tally(&peer_cache_stats::evicted, at->second.what->size);
        erase(at);
    }

    /// Moves a copy to its place for a later `time`. Returns what now stands where it stood.
    position requeue(position at, std::uint64_t time) {
        auto const next = std::next(at);
        auto moved = copies_.extract(at);
        moved.key() = time;
        auto const placed = copies_.insert(std::move(moved));
        index_.at(placed->second.what->name) = placed;
        return next == copies_.end() || time < next->first ? placed : next;
    }

    /// Takes room for `size` bytes, if evicting copies that were last used before `idle_before` makes enough.
    bool reserve(std::uint64_t size, std::uint64_t idle_before) {
        std::uint64_t const capacity = shared_.options.capacity;
        if (size > capacity) return false;
        std::vector<position> victims;
        std::uint64_t left = used_;
        std::uint64_t const now = table_.uses();
        for (auto at = copies_.begin(); left > capacity - size;) {
            if (at == copies_.end() || at->first >= idle_before) return false;
            auto const& kept = at->second;
            if (auto const last_use = std::min(kept.shared->last_use.load(), now); last_use > at->first) {
                at = requeue(at, last_use);
                continue;
            }
            if (kept.what.use_count() == 1 && kept.shared->readers == 0 && !holds_.contains(kept.what->name)) {
                victims.push_back(at);
                left -= kept.what->size;
            }
            ++at;
        }
        for (auto const victim : victims) evict(victim);
        used_ += size;
        return true;
    }

    bool fits_once_reads_end(std::uint64_t size) const {
        std::uint64_t const capacity = shared_.options.capacity;
        if (size > capacity) return false;
        std::uint64_t left = used_;
        for (auto at = copies_.begin(); at != copies_.end() && left > capacity - size; ++at)
            if (!holds_.contains(at->second.what->name)) left -= at->second.what->size;
        return left <= capacity - size;
    }

    bool admit(object const& what, std::uint64_t wanted) {
        if (reserve(what.size, earlier_job)) return true;
        if (newcomers_.size() >= max_newcomers) newcomers_.erase(newcomers_.begin());
        auto const at = newcomers_.try_emplace(checksum_of(what.name), demand{.since = ++table_.uses()}).first;
        at->second.bytes += std::min(wanted, what.size);
        if (at->second.bytes <= 2 * what.size) return false;
        std::uint64_t const since = at->second.since;
        newcomers_.erase(at);
        return reserve(what.size, since);
    }

    /// Writes into reserved room, which a failure gives back. Stamps `what`, and returns its file's seal.
    std::uint64_t write_unlocked(std::unique_lock<std::mutex>& lock, object& what, bool durable,
                                 content_writer const& write) {
        lock.unlock();
        auto const undo = [&] {
            ::unlink(object_path(folder_, what.stamp).c_str());
            lock.lock();
            used_ -= what.size;
        };
        std::uint64_t seal = 0;
        try {
            what.stamp = random_word();
            object_writer out(folder_, what);
            out.allocate();
            write(out);
            seal = out.finish(durable);
        } catch (disk_error const&) {
            shared_.tally(&peer_cache_stats::failed_writes);
            undo();
            throw;
        } catch (...) {
            undo();
            throw;
        }
        lock.lock();
        return seal;
    }

    context& shared_;
    hit_table& table_;
    std::string folder_;
    file open_folder_;
    mutable std::mutex mutex_;
    queue copies_;
    queue published_;
    peer_traffic foreign_;
    std::unordered_map<std::string_view, position> index_; // The keys view the entries' names.
    std::unordered_map<std::uint64_t, demand> newcomers_;
    std::map<std::string, std::uint64_t> holds_;
    std::uint64_t used_ = 0;
    std::atomic<std::uint64_t> doubts_ = 0;
    clock::time_point resting_until_;
};

} // namespace dataparallel::detail::peer
