#pragma once

// A plain file is a whole copy with nothing added, for a library that opens files itself. The node gives it room and
// counts its users, and the first of those writes it. Once nobody uses it, it stays as a spare copy.

#include <dataparallel/peer/detail/frame.hpp>
#include <dataparallel/peer/detail/object_store.hpp>

namespace dataparallel::detail::peer {

/// A node's answers to `open_plain`, `wrote_plain` and `close_plain`. Any thread may call it.
class plain_files {
public:
    plain_files(context& shared, object_store& store) : shared_(shared), store_(store) {}

    header open(frame const& request) {
        version const wanted(request.text, request.size, request.modified);
        std::unique_lock lock(mutex_);
        if (auto const found = latest_.find(wanted); found != latest_.end()) {
            if (!found->second.is_written) return {.kind = kind::unknown};
            if (auto kept = find_intact(request.text, found->second)) return use(std::move(kept), kind::stored);
        }
        std::uint64_t const stamp = random_word();
        latest_[wanted] = {.stamp = stamp};
        lock.unlock();
        try {
            auto made = store_.keep_plain({{.stamp = stamp, .size = request.size}, key_for(request.text, stamp)});
            lock.lock();
            return use(std::move(made), kind::done);
        } catch (...) {
            if (!lock) lock.lock();
            latest_.erase(wanted);
            throw;
        }
    }

    void note_written(frame const& request) {
        std::scoped_lock const lock(mutex_);
        latest_[{request.text, request.size, request.modified}] = {request.stamp, request.verified_as, true};
    }

    void close(frame const& request) {
        std::scoped_lock const lock(mutex_);
        auto const used = in_use_.find(request.stamp);
        if (used == in_use_.end()) return;
        in_use_.erase(used);
        if (in_use_.contains(request.stamp)) return;
        auto const found = latest_.find({request.text, request.size, request.modified});
        if (found != latest_.end() && found->second.stamp == request.stamp) {
            // It has no checksums, so `always_verify` can only have it written anew.
            if (found->second.is_written && !shared_.options.always_verify) return;
            latest_.erase(found);
        }
        store_.remove(key_for(request.text, request.stamp), request.stamp);
    }

private:
    using version = std::tuple<std::string, std::uint64_t, std::int64_t>;

    struct copy {
        std::uint64_t stamp = 0;
        std::uint64_t written_as = 0; ///< Its `status_digest`.
        bool is_written = false;
    };

    static std::string key_for(std::string_view name, std::uint64_t stamp) {
        return key_of(name, part::plain, {stamp});
    }

    header use(object_ref what, kind reply) {
        std::uint64_t const stamp = what->stamp;
        in_use_.emplace(stamp, std::move(what));
        return {.kind = reply, .stamp = stamp};
    }

    /// Null if it was evicted or changed. A changed one stays for as long as it is used.
    object_ref find_intact(std::string const& name, copy const& known) {
        auto kept = store_.find_stamped(key_for(name, known.stamp), known.stamp);
        if (!kept) return nullptr;
        auto const in = os::file::try_open(store_.path_of(*kept), O_RDONLY | plain_file, report_disk);
        if (in && in.size() == kept->size && status_digest(in) == known.written_as) return kept;
        shared_.tally(&peer_cache_stats::damaged);
        if (!in_use_.contains(known.stamp)) store_.remove(kept->name, known.stamp);
        return nullptr;
    }

    context& shared_;
    object_store& store_;
    std::mutex mutex_;
    std::map<version, copy> latest_;
    std::multimap<std::uint64_t, object_ref> in_use_; ///< By stamp, once for each user.
};

} // namespace dataparallel::detail::peer
