#pragma once

#include <dataparallel/peer/detail/eviction_policy.hpp>

#include <thread>

namespace dataparallel::detail::peer {

/// What a node keeps: the files, their index and their room. Any thread may call it.
class object_store {
public:
    using content_writer = std::function<void(object_writer&)>;

    object_store(context& shared, hit_table& table, std::string folder)
        : shared_(shared),
          table_(table),
          folder_(open_file(std::move(folder), O_PATH | O_DIRECTORY)),
          policy_(table.uses()) {}

    /// Takes over earlier jobs' objects. Copies that do not belong here in this job give way to any newcomer. What was
    /// published under another key only takes up its room.
    void adopt(std::vector<object> found, std::uint64_t key, std::function<bool(object const&)> const& belongs_here) {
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
            bool const is_spare = what.key != key || !belongs_here(what);
            insert(std::move(what), is_spare, is_spare ? eviction_policy::never : eviction_policy::earlier_job);
        }
        evict(policy_.choose(excess_with(0), {.copies = eviction_policy::any_time}));
    }

    /// Null unless the object is here and is known to be current.
    object_ref find(std::string const& name, std::uint64_t version = 0) {
        std::scoped_lock const lock(mutex_);
        auto const found = index_.find(name);
        if (found == index_.end()) return nullptr;
        auto const& kept = found->second;
        return (kept.checked || kept.what->published != 0) && kept.what->version() == version ? use(kept) : nullptr;
    }

    object_ref find_stamped(std::string const& name, std::uint64_t stamp) {
        std::scoped_lock const lock(mutex_);
        entry const* const kept = entry_of(name, stamp);
        return kept == nullptr ? nullptr : use(*kept);
    }

    /// Returns an earlier copy if it was made from this state of the source, and otherwise removes it. `invalidations`
    /// is the count from before the source was examined.
    object_ref confirm(object const& current, std::uint64_t invalidations) {
        std::scoped_lock const lock(mutex_);
        auto const found = index_.find(current.name);
        if (found == index_.end()) return nullptr;
        auto& kept = found->second;
        auto const& old = *kept.what;
        if (old.published == 0 &&
            (old.key != current.key || old.source_size != current.source_size || old.modified != current.modified)) {
            erase(found->first);
            return nullptr;
        }
        kept.checked = kept.checked || invalidations == invalidations_;
        kept.update_slot();
        return use(kept);
    }

    /// Has this copy, and every fill that is under way, checked against the source again before it is used.
    void invalidate(std::string const& name) {
        std::scoped_lock const lock(mutex_);
        ++invalidations_;
        if (auto const replica = key_of(name, part::replica); index_.contains(replica)) erase(replica);
        auto const found = index_.find(name);
        if (found == index_.end()) return;
        found->second.checked = false;
        found->second.update_slot();
    }

    std::uint64_t invalidations() const { return invalidations_; }

    /// Keeps a copy of which a read wants `wanted` bytes. `invalidations` is as for `confirm`. Null if the policy or
    /// the disk refuses.
    object_ref keep_copy(object what, std::uint64_t wanted, std::uint64_t invalidations, content_writer const& write,
                         bool is_spare = false) {
        std::unique_lock lock(mutex_);
        if (clock::now() < no_writes_until_) return nullptr;
        bool const has_room = is_spare ? reserve(what.size, {.spares = eviction_policy::earlier_job}).is_enough
                                       : reserve(what.size, {}).is_enough ||
                                             reserve(what.size, {.copies = policy_.note_miss(what, wanted)}).is_enough;
        if (!has_room) return nullptr;
        try {
            std::uint64_t const verified_as = write_unlocked(lock, what, false, write);
            auto& made = insert(std::move(what), is_spare, ++table_.uses(), verified_as);
            made.checked = invalidations == invalidations_;
            made.unread = made.what->published == 0;
            return made.what;
        } catch (disk_error const&) {
            no_writes_until_ = after(shared_.options.retry_after);
            return nullptr;
        }
    }

    /// Keeps an only copy. The object that it replaces stays until the new one is whole.
    object_ref keep_published(object what, bool durable, content_writer const& write) {
        std::unique_lock lock(mutex_);
        insist_on_room(lock, "publish", what);
        std::uint64_t const verified_as = write_unlocked(lock, what, durable, write);
        std::uint64_t const now = what.sequence = ++table_.uses();
        return insert(std::move(what), false, now, verified_as).what;
    }

    /// Takes room for a plain file, which the caller writes.
    object_ref keep_plain(object what) {
        std::unique_lock lock(mutex_);
        insist_on_room(lock, "make a local file of", what);
        return insert(std::move(what), true, ++table_.uses()).what;
    }

    struct read_note {
        bool is_first = false; ///< Once for each copy that this job made: the read for which the source was read.
        std::uint64_t verified_as = 0;
    };

    read_note note_read(object const& what) {
        std::scoped_lock const lock(mutex_);
        entry* const kept = entry_of(what.name, what.stamp);
        if (kept == nullptr) return {};
        read_note const note{std::exchange(kept->unread, false), kept->shared->verified_as};
        kept->update_slot();
        return note;
    }

    /// The whole file was verified while it had this `status_digest`.
    void note_verified(object const& what, std::uint64_t verified_as) {
        std::scoped_lock const lock(mutex_);
        if (entry* const kept = entry_of(what.name, what.stamp)) kept->shared->verified_as = verified_as;
    }

    /// Does nothing if the name now stands for another object.
    bool remove(std::string const& name, std::uint64_t stamp) {
        std::scoped_lock const lock(mutex_);
        if (entry_of(name, stamp) == nullptr) return false;
        erase(name);
        return true;
    }

    void hold(std::string const& name) {
        std::scoped_lock const lock(mutex_);
        policy_.hold(name);
    }

    void release(std::string const& name) {
        std::scoped_lock const lock(mutex_);
        policy_.release(name);
    }

    /// Sorted by name.
    std::vector<object_ref> published() const {
        std::scoped_lock const lock(mutex_);
        std::vector<object_ref> all;
        all.reserve(published_.size());
        for (auto const& kept : published_) all.push_back(kept.second);
        return all;
    }

    /// Calls `visit(key)` for the copies that are not spare.
    void for_each_copy(std::function<void(std::string_view)> const& visit) const {
        std::scoped_lock const lock(mutex_);
        for (auto const& [key, kept] : index_)
            if (!kept.is_spare && kept.what->published == 0) visit(key);
    }

    peer_traffic content() const {
        std::scoped_lock const lock(mutex_);
        return {index_.size() + foreign_.objects, used_};
    }

    object_reader open(object const& what) const { return {folder_, what.stamp, what.size}; }

    std::string path_of(object const& what) const {
        if (part_in(what.name) != part::plain) return object_path(folder_.name(), what.stamp);
        return object_path(folder_.name(), what.stamp, plain_suffix_for(name_in(what.name)));
    }

private:
    struct entry : eviction_policy::candidate {
        bool checked = false;
        bool unread = false;

        /// Only its home knows whether a published object is current, and a copy's first read counts as the source's.
        void update_slot() const { shared->stamp = what->published == 0 && checked && !unread ? what->stamp : 0; }
    };

    entry* entry_of(std::string const& name, std::uint64_t stamp) {
        auto const found = index_.find(name);
        return found != index_.end() && found->second.what->stamp == stamp ? &found->second : nullptr;
    }

    object_ref use(entry const& kept) {
        kept.shared->last_use = ++table_.uses();
        return kept.what;
    }

    /// Its bytes are already counted in `used_`. A copy yields to a published object, which is then returned.
    entry& insert(object what, bool is_spare, std::uint64_t last_use, std::uint64_t verified_as = 0) {
        if (auto const old = index_.find(what.name); old != index_.end()) {
            if (old->second.what->published > what.published) {
                delete_file(what);
                return old->second;
            }
            erase(what.name);
        }
        auto const made = std::make_shared<object const>(std::move(what));
        entry& kept =
            index_.emplace(made->name, entry{{made, table_.add(*made, made->version()), is_spare}}).first->second;
        kept.shared->last_use = last_use;
        kept.shared->verified_as = verified_as;
        if (made->published != 0)
            published_.emplace(made->name, made);
        else
            policy_.add(kept);
        return kept;
    }

    void delete_file(object const& what) {
        ::unlink(path_of(what).c_str());
        used_ -= what.size;
    }

    void erase(std::string_view name) {
        auto const removed = index_.extract(name);
        if (published_.erase(name) == 0) policy_.remove(removed.mapped());
        delete_file(*removed.mapped().what);
    }

    void evict(eviction_policy::choice const& chosen) {
        for (auto const* const victim : chosen.victims) {
            shared_.tally(&peer_cache_stats::evicted, victim->what->size);
            erase(victim->what->name);
        }
    }

    /// What must go so that `size` more bytes fit. `size` is within the capacity.
    std::uint64_t excess_with(std::uint64_t size) const {
        return used_ - std::min(used_, shared_.options.capacity.value() - size);
    }

    /// Takes room for `size` bytes, if evicting copies that are idle enough makes enough.
    eviction_policy::choice reserve(std::uint64_t size, eviction_policy::idle_before limits) {
        if (size > shared_.options.capacity) return {};
        auto chosen = policy_.choose(excess_with(size), limits);
        if (!chosen.is_enough) return chosen;
        evict(chosen);
        used_ += size;
        return chosen;
    }

    std::string crowding() const {
        return message(", and too much of it is published, held or in use",
                       foreign_.bytes == 0 ? "" : message(" (", foreign_.bytes, " bytes under another key)"),
                       "; withdraw objects, end holds or raise capacity");
    }

    /// Reserves room by evicting what it must, and waits for reads and writes of that to end.
    void insist_on_room(std::unique_lock<std::mutex>& lock, std::string_view verb, object const& what) {
        for (auto const deadline = after(shared_.options.timeout);;) {
            shared_.require_running();
            auto const room = reserve(what.size, {.copies = eviction_policy::any_time});
            if (room.is_enough) return;
            bool const is_too_large = what.size > shared_.options.capacity;
            if (is_too_large || (!room.is_enough_once_reads_end && writes_ == 0) || clock::now() >= deadline)
                fail<cache_error>("peer_cache: cannot ", verb, " '", name_in(what.name), "' of ", what.size,
                                  " bytes: capacity is ", shared_.options.capacity,
                                  is_too_large ? "; raise it" : crowding());
            lock.unlock();
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
            lock.lock();
        }
    }

    /// Writes into reserved room, which a failure gives back. Stamps `what`, and returns its file's `status_digest`.
    std::uint64_t write_unlocked(std::unique_lock<std::mutex>& lock, object& what, bool durable,
                                 content_writer const& write) {
        ++writes_;
        lock.unlock();
        auto const undo = [&] {
            ::unlink(path_of(what).c_str());
            lock.lock();
            --writes_;
            used_ -= what.size;
        };
        std::uint64_t verified_as = 0;
        try {
            what.stamp = random_word();
            object_writer out(folder_.name(), what);
            out.allocate();
            write(out);
            verified_as = out.finish(durable);
        } catch (disk_error const&) {
            shared_.tally(&peer_cache_stats::failed_writes);
            undo();
            throw;
        } catch (...) {
            undo();
            throw;
        }
        lock.lock();
        --writes_;
        return verified_as;
    }

    context& shared_;
    hit_table& table_;
    os::file folder_;
    mutable std::mutex mutex_;
    eviction_policy policy_;
    // The keys view the objects' names.
    std::unordered_map<std::string_view, entry> index_;
    std::map<std::string_view, object_ref> published_;
    peer_traffic foreign_;
    std::uint64_t used_ = 0;
    std::size_t writes_ = 0; ///< Objects that have their room, and are not yet in the index.
    std::atomic<std::uint64_t> invalidations_ = 0;
    clock::time_point no_writes_until_;
};

} // namespace dataparallel::detail::peer
