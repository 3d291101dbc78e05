#pragma once

#include <dataparallel/peer/detail/filler.hpp>
#include <dataparallel/peer/detail/home_table.hpp>
#include <dataparallel/peer/detail/plain_files.hpp>
#include <dataparallel/peer/detail/rank_states.hpp>

namespace dataparallel::detail::peer {

/// A page of the reply to `list`: names, sizes and times.
using listing = std::vector<std::tuple<std::string, std::uint64_t, std::int64_t>>;

/// A node's answers, apart from how they travel. One rank of each node has one, and any thread may call it.
class node {
public:
    node(context& shared, source_reader& from, hit_table& table, std::string folder, std::uint64_t key, int rank)
        : shared_(shared),
          store_(shared, table, std::move(folder)),
          key_(key),
          rank_(static_cast<std::uint64_t>(rank)),
          ranks_(rank_, shared.options.timeout),
          filler_(shared, from, store_, table, key),
          plain_(shared, store_) {}

    object_store& store() { return store_; }
    home_table& home() { return home_; }
    rank_states& ranks() { return ranks_; }
    void copy_from_peers(filler::peer_supply supply) { filler_.copy_from_peers(std::move(supply)); }

    /// Whether the answer may have to wait for the source or the disk, and should not hold up those that need not.
    bool is_slow(frame const& request) {
        if (request.kind == kind::read) return !open_known(request);
        return request.kind == kind::put || request.kind == kind::recheck || request.kind == kind::open_plain;
    }

    opened open(frame const& request) {
        auto known = open_known(request);
        return counted(known ? *std::move(known) : filler_.open(request), request);
    }

    /// The answer to a request that needs neither the disk nor the source, and has no bytes to send.
    std::optional<frame> answer_at_once(frame const& request) {
        if (request.kind == kind::heartbeat || request.kind == kind::locate || request.kind == kind::place ||
            request.kind == kind::unplace || request.kind == kind::watch)
            return answer(request);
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
        case kind::notice: filler_.invalidate(request.text); return home_.replace_notice(request);
        case kind::forget: return home_.forget(request);
        case kind::list: return list_after(request.text);
        case kind::place: return home_.place(request);
        case kind::unplace: home_.unplace(request); break;
        case kind::kept: home_.note_kept(request); break;
        case kind::watch: home_.watch(request); break;
        case kind::changed: filler_.invalidate(request.text); break;
        case kind::open_plain: return plain_.open(request);
        case kind::wrote_plain: plain_.note_written(request); break;
        case kind::close_plain: plain_.close(request); break;
        default: break;
        }
        return header{.kind = kind::done};
    }

private:
    header notice_for(object const& what) const {
        return {.kind = kind::elsewhere,
                .size = what.size,
                .modified = what.modified,
                .stamp = what.stamp,
                .rank = rank_,
                .sequence = what.sequence};
    }

    opened counted(opened found, header const& request) {
        if (!found.stored || !carries_bytes(request, found.stored->size)) return found;
        auto const note = store_.note_read(*found.stored);
        if (note.is_first) found.reply.flags |= flag::from_source;
        found.reply.verified_as = note.verified_as;
        return found;
    }

    /// Empty if the source, or another node, must be asked.
    std::optional<opened> open_known(frame const& request) {
        if (request.has(flag::by_stamp)) {
            auto kept = store_.find_stamped(request.text, request.stamp);
            return kept ? open_stored(std::move(kept)) : opened{.reply = header{.kind = kind::unknown}};
        }
        bool const published_only = request.has(flag::published_only);
        auto const notice = published_only ? header{.kind = kind::unknown} : home_.notice_of(request.text);
        auto kept = store_.find(request.text, request.version());
        if (is_published(notice) && (notice.rank != rank_ || !kept)) return opened{.reply = notice};
        if (kept && (!published_only || kept->published != 0)) return open_stored(std::move(kept));
        if (published_only) return opened{.reply = notice};
        auto const outline = filler_.outline_of(request.text);
        return outline ? std::optional(open_unstored(kind::chunked, outline->size, *outline)) : std::nullopt;
    }

    /// The network may be at fault, and this may be the only copy, so the asker's word is not enough.
    void recheck(frame const& request) {
        auto const kept = store_.find_stamped(request.text, request.stamp);
        if (!kept || !carries_bytes(request, kept->size)) return;
        try {
            std::vector<std::byte> bytes(request.length);
            store_.open(*kept).read(request.offset, bytes);
        } catch (damage_error const&) {
            discard_damaged(*kept);
        }
    }

    frame locate(frame const& request) {
        if (!request.has(flag::published_only)) return home_.locate(request.text);
        auto const kept = store_.find(request.text);
        return kept && kept->published != 0 ? notice_for(*kept) : header{.kind = kind::unknown};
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
    object_store store_;
    std::uint64_t key_;
    std::uint64_t rank_;
    rank_states ranks_;
    home_table home_;
    filler filler_;
    plain_files plain_;
};

} // namespace dataparallel::detail::peer
