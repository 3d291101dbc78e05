#pragma once

#include <dataparallel/comm/detail/archive.hpp>
#include <dataparallel/peer/detail/object_store.hpp>
#include <dataparallel/peer/detail/rank_states.hpp>
#include <dataparallel/peer/detail/source_reader.hpp>

namespace dataparallel::detail::peer {

/// A page of the reply to `list`: names, sizes and times.
using listing = std::vector<std::tuple<std::string, std::uint64_t, std::int64_t>>;

/// The answer to a read, and what keeps its bytes alive.
struct opened {
    frame reply = {};
    object_ref stored = {};
    shared_bytes memory = {};
    std::span<std::byte const> passed = {}; ///< The range that was asked for, within `memory`.
};

/// A node's answers, apart from how they travel. One rank of each node has one, and any thread may call it.
class node {
public:
    node(context& shared, source_reader& from, hit_table& table, std::string folder, std::uint64_t key, int rank)
        : shared_(shared),
          source_(from),
          store_(shared, table, std::move(folder)),
          key_(key),
          rank_(static_cast<std::uint64_t>(rank)),
          ranks_(rank_, shared.options.timeout),
          fills_(shared),
          ranges_(shared) {}

    object_store& store() { return store_; }
    rank_states& ranks() { return ranks_; }

    /// Whether the answer may have to wait for the source or the disk, and should not hold up those that need not.
    bool is_slow(frame const& request) {
        if (request.kind == kind::read) return !open_known(request);
        return request.kind == kind::put || request.kind == kind::recheck;
    }

    opened open(frame const& request) { return counted(locate_bytes(request), request); }

    /// The answer to a request that needs neither the disk nor the source, and has no bytes to send.
    std::optional<frame> answer_at_once(frame const& request) {
        if (request.kind == kind::heartbeat || request.kind == kind::locate) return answer(request);
        if (request.kind != kind::read || (request.length != 0 && !request.has(flag::direct))) return std::nullopt;
        auto const found = open_known(request);
        return found ? std::optional(counted(*found, request).reply) : std::nullopt;
    }

    void discard_damaged(object const& what) {
        if (store_.remove(what.name, what.stamp)) shared_.tally(&peer_cache_stats::damaged);
    }

    frame put(frame const& request, object_store::content_writer const& write) {
        auto const now = std::chrono::system_clock::now().time_since_epoch();
        object what{
            {.size = request.size, .modified = std::chrono::nanoseconds(now).count(), .key = key_, .published = 1},
            request.text};
        return notice_for(*store_.keep_published(std::move(what), request.has(flag::durable), write));
    }

    /// Every request but `read` and `put`.
    frame answer(frame const& request) {
        switch (request.kind) {
        case kind::heartbeat: return ranks_.answer(request);
        case kind::recheck: recheck(request); break;
        case kind::hold: store_.hold(request.text); break;
        case kind::release: store_.release(request.text); break;
        case kind::drop: store_.remove(request.text, request.stamp); break;
        case kind::locate: return locate(request);
        case kind::notice: return replace_notice(request);
        case kind::forget: return forget(request);
        case kind::list: return list_after(request.text);
        default: break;
        }
        return header{.kind = kind::done};
    }

private:
    /// The source is copied in pieces of this size.
    static constexpr std::uint64_t fill_size = std::uint64_t{16} << 20;

    /// A file of the source, with the cache's copy if there is one.
    struct fetched {
        file_info info;
        object_ref stored;
        shared_bytes decoded;
    };

    /// What a home knows of a published or announced name.
    struct notices {
        header latest{.kind = kind::unknown};
        std::map<std::uint64_t, std::uint64_t> sequences; ///< The last that was heard of from each holder.
    };

    header notice_for(object const& what) const {
        return {.kind = kind::elsewhere,
                .size = what.size,
                .modified = what.modified,
                .stamp = what.stamp,
                .rank = rank_,
                .sequence = what.sequence};
    }

    static opened open_stored(object_ref what) {
        header const reply{.kind = kind::stored, .size = what->size, .modified = what->modified, .stamp = what->stamp};
        return {.reply = reply, .stored = std::move(what)};
    }

    opened counted(opened found, header const& request) {
        if (!found.stored || !carries_bytes(request, found.stored->size)) return found;
        auto const note = store_.note_read(*found.stored);
        if (note.is_first) found.reply.flags |= flag::from_source;
        found.reply.verified_as = note.verified_as;
        return found;
    }

    /// Empty if the source must be asked.
    std::optional<opened> open_known(frame const& request) {
        bool const published_only = request.has(flag::published_only);
        auto const notice = published_only ? header{.kind = kind::unknown} : notice_of(request.text);
        auto kept = store_.find(request.text);
        if (notice.kind == kind::elsewhere && !notice.has(flag::from_source) && (notice.rank != rank_ || !kept))
            return opened{.reply = notice};
        if (kept && (!published_only || kept->published != 0)) return open_stored(std::move(kept));
        return published_only ? std::optional(opened{.reply = notice}) : std::nullopt;
    }

    opened locate_bytes(frame const& request) {
        if (auto known = open_known(request)) return *std::move(known);
        // Misses share one fill, and those for one range also share one read of an object that is not kept.
        // A request that follows an announcement joins nothing that began before it.
        flight_key const object_key(request.text, notice_of(request.text).stamp);
        bool mine = false;
        // It makes the asker read the source itself.
        auto const overdue = [] { return opened{.reply = {{.kind = kind::failed}, "an earlier fetch has not ended"}}; };
        auto found = ranges_.run({object_key, request.offset, request.length}, [&] {
            mine = true;
            if (auto sized = request.length == 0 ? open_for_size(request.text) : std::nullopt) return *std::move(sized);
            auto const filled = fills_.run(object_key, [&] { return fetch(request); });
            return filled ? pass_on(*filled, request) : overdue();
        });
        if (!found) return overdue();
        if (mine && !found->stored) found->reply.flags |= flag::from_source;
        return *std::move(found);
    }

    object copy_of(file_info const& info) const {
        return {{.size = info.size, .source_size = info.size, .modified = info.modified, .key = key_}, info.name};
    }

    /// Fills nothing. Empty if only decoding can tell.
    std::optional<opened> open_for_size(std::string const& name) {
        std::uint64_t const invalidations = store_.invalidations();
        auto const info = source_.stat(name);
        if (auto kept = store_.confirm(copy_of(info), invalidations)) return open_stored(std::move(kept));
        auto const size = source_.known_size(info);
        if (!size) return std::nullopt;
        return opened{.reply = header{.kind = kind::passed, .size = *size, .modified = info.modified}};
    }

    fetched fetch(frame const& request) {
        std::uint64_t const invalidations = store_.invalidations();
        if (auto kept = store_.find(request.text)) return {{}, std::move(kept), nullptr};
        fetched result{source_.stat(request.text), nullptr, nullptr};
        auto const& info = result.info;
        object what = copy_of(info);
        result.stored = store_.confirm(what, invalidations);
        if (result.stored) return result;
        if (source_.decodes()) {
            result.decoded = source_.decoded(info, request.length);
            what.size = result.decoded->size();
            result.stored = store_.keep_copy(std::move(what), request.length, invalidations,
                                             [&](object_writer& out) { out.append(*result.decoded); });
            if (result.stored) source_.forget(result.decoded);
        } else if (carries_bytes(request, info.size)) {
            result.stored = store_.keep_copy(std::move(what), request.length, invalidations,
                                             [&](object_writer& out) { copy(info, out); });
        }
        return result;
    }

    void copy(file_info const& info, object_writer& out) const {
        std::vector<std::byte> piece;
        for (std::uint64_t at = 0; at < info.size; at += piece.size()) {
            piece.resize(std::min(fill_size, info.size - at));
            source_.read(info.name, at, piece);
            out.append(piece);
        }
        source_.require_unchanged(info);
    }

    opened pass_on(fetched const& from, frame const& request) const {
        if (from.stored) return open_stored(from.stored);
        std::uint64_t const size = from.decoded ? from.decoded->size() : from.info.size;
        opened found{.reply = header{.kind = kind::passed, .size = size, .modified = from.info.modified}};
        if (!carries_bytes(request, size)) return found;
        if (from.decoded) {
            found.memory = from.decoded;
            found.passed = std::span(*found.memory).subspan(request.offset, request.length);
        } else {
            auto bytes = std::make_shared<std::vector<std::byte>>(request.length);
            source_.read(request.text, request.offset, *bytes);
            found.passed = *bytes;
            found.memory = std::move(bytes);
        }
        return found;
    }

    /// The network may be at fault, and this may be the only copy, so the asker's word is not enough.
    void recheck(frame const& request) {
        auto const kept = store_.find(request.text);
        if (!kept || kept->stamp != request.stamp || !carries_bytes(request, kept->size)) return;
        try {
            std::vector<std::byte> bytes(request.length);
            store_.open(*kept).read(request.offset, bytes);
        } catch (damage_error const&) {
            discard_damaged(*kept);
        }
    }

    header notice_of(std::string const& name) const {
        std::scoped_lock const lock(mutex_);
        auto const found = notices_.find(name);
        return found == notices_.end() ? header{.kind = kind::unknown} : found->second.latest;
    }

    frame locate(frame const& request) {
        if (!request.has(flag::published_only)) return notice_of(request.text);
        auto const kept = store_.find(request.text);
        return kept && kept->published != 0 ? notice_for(*kept) : header{.kind = kind::unknown};
    }

    frame replace_notice(frame const& request) {
        store_.invalidate(request.text);
        std::scoped_lock const lock(mutex_);
        auto& known = notices_[request.text];
        if (!request.has(flag::from_source)) {
            // Two ranks of a node published at once, and this is the version that the other has replaced there.
            if (request.sequence < known.sequences[request.rank]) return header{.kind = kind::unknown};
            known.sequences[request.rank] = request.sequence;
        }
        header const old = std::exchange<header, header const&>(known.latest, request);
        known.latest.kind = kind::elsewhere;
        return old;
    }

    frame forget(frame const& request) {
        std::scoped_lock const lock(mutex_);
        auto const found = notices_.find(request.text);
        if (found == notices_.end() || found->second.latest.stamp != request.stamp)
            return header{.kind = kind::unknown};
        return notices_.extract(found).mapped().latest;
    }

    frame list_after(std::string const& last) const {
        listing page;
        std::size_t bytes = 0;
        for (auto const& what : store_.published()) {
            if (what->name <= last) continue;
            bytes += what->name.size() + 32; // With its numbers, as they are encoded.
            if (bytes > max_reply_text) break;
            page.emplace_back(what->name, what->size, what->modified);
        }
        return {{.kind = kind::done}, encode(page)};
    }

    context& shared_;
    source_reader& source_;
    object_store store_;
    std::uint64_t key_;
    std::uint64_t rank_;
    rank_states ranks_;
    using flight_key = std::pair<std::string, std::uint64_t>;
    single_flight<flight_key, fetched> fills_;
    single_flight<std::tuple<flight_key, std::uint64_t, std::uint64_t>, opened> ranges_;
    mutable std::mutex mutex_;
    std::unordered_map<std::string, notices> notices_;
};

} // namespace dataparallel::detail::peer
