#pragma once

#include <dataparallel/peer/detail/frame.hpp>
#include <dataparallel/peer/detail/object_store.hpp>
#include <dataparallel/peer/detail/outline_table.hpp>
#include <dataparallel/peer/detail/source_reader.hpp>

namespace dataparallel::detail::peer {

/// The answer to a read, and what keeps its bytes alive.
struct opened {
    frame reply = {};
    object_ref stored = {};
    shared_bytes memory = {};
    std::span<std::byte const> passed = {}; ///< The range that was asked for, within `memory`.
};

inline opened open_stored(object_ref what) {
    header const reply{.kind = kind::stored,
                       .flags = what->published != 0 ? flag::published : 0,
                       .size = what->size,
                       .source_size = what->source_size,
                       .modified = what->modified,
                       .stamp = what->stamp};
    return {.reply = reply, .stored = std::move(what)};
}

inline opened open_unstored(kind reply, std::uint64_t size, file_info const& file) {
    return {.reply = header{.kind = reply, .size = size, .modified = file.modified}};
}

/// Answers the reads that a node cannot answer from what it knows, and keeps what it fetches if there is room. Any
/// thread may call it.
class filler {
public:
    /// Fills `out` from an offset in the object that a request with `flag::spare` names, or throws.
    using peer_supply = std::function<void(frame const&, std::uint64_t offset, std::span<std::byte> out)>;

    filler(context& shared, source_reader& from, object_store& store, hit_table& table, std::uint64_t key)
        : shared_(shared), source_(from), store_(store), key_(key), outlines_(table), fills_(shared), ranges_(shared) {}

    /// Call it once, before any rank reads.
    void copy_from_peers(peer_supply supply) {
        peers_ = std::move(supply);
        has_peers_ = true;
    }

    void invalidate(std::string const& name) {
        store_.invalidate(name);
        outlines_.erase(name);
        ++changes_of(name);
    }

    std::optional<file_info> outline_of(std::string const& name) const { return outlines_.find(name); }

    opened open(frame const& request) {
        // Misses share one fill, and those for one range also share one read of an object that is not kept.
        // A request that follows an announcement joins nothing that began before it.
        flight_key const object_key(request.text, request.version(), changes_of(request.text),
                                    request.has(flag::spare));
        bool mine = false;
        auto const overdue = [] { return refusal("an earlier fetch has not ended"); };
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

private:
    /// A file of the source, with the cache's copy of what was asked for, if there is one.
    struct fetched {
        file_info info;
        object_ref stored;
        shared_bytes decoded;
    };

    /// It makes the asker get the bytes in another way.
    static opened refusal(std::string why) { return {.reply = {{.kind = kind::failed}, std::move(why)}}; }

    /// Names that share a counter only share fewer fills.
    std::atomic<std::uint64_t>& changes_of(std::string_view key) {
        return changes_[checksum_of(key) % changes_.size()];
    }

    static std::uint64_t size_of(std::string_view key, file_info const& info) {
        return part_in(key) == part::chunk ? chunk_in(key).size_in(info.size) : info.size;
    }

    object copy_of(std::string const& key, file_info const& info) const {
        return {{.size = size_of(key, info), .source_size = info.size, .modified = info.modified, .key = key_}, key};
    }

    bool needs_chunks(std::string_view key, file_info const& info) const {
        return part_in(key) == part::whole && is_chunked(shared_.options, info.size);
    }

    void keep_outline(file_info const& info, std::uint64_t invalidations) {
        outlines_.add(info, [&] { return store_.invalidations() == invalidations; });
    }

    /// Fills nothing. Empty if only decoding can tell.
    std::optional<opened> open_for_size(std::string const& name) {
        std::uint64_t const invalidations = store_.invalidations();
        auto const info = source_.stat(name);
        if (auto kept = store_.confirm(copy_of(name, info), invalidations)) return open_stored(std::move(kept));
        if (needs_chunks(name, info)) {
            keep_outline(info, invalidations);
            return open_unstored(kind::chunked, info.size, info);
        }
        auto const size = source_.known_size(info);
        return size ? std::optional(open_unstored(kind::passed, *size, info)) : std::nullopt;
    }

    fetched fetch(frame const& request) {
        auto const& key = request.text;
        std::uint64_t const invalidations = store_.invalidations();
        if (auto kept = store_.find(key, request.version())) return {{}, std::move(kept), nullptr};
        // The version that is asked of a part is compared with the source's once the source has been read.
        file_info const asked{std::string(name_in(key)), request.source_size, request.modified};
        fetched result{part_in(key) == part::whole ? source_.stat(key) : asked, nullptr, nullptr};
        auto const& info = result.info;
        object what = copy_of(key, info);
        result.stored = store_.confirm(what, invalidations);
        if (result.stored) return result;
        auto const keep = [&](object_store::content_writer const& write) {
            return store_.keep_copy(std::move(what), request.length, invalidations, write, request.has(flag::spare));
        };
        if (request.has(flag::spare)) {
            what.size = request.size;
            try {
                if (has_peers_ && info == asked)
                    result.stored = keep([&](object_writer& out) { copy_peer(request, out); });
            } catch (cache_error const&) { // NOLINT(bugprone-empty-catch): the asker turns to the original's node
            }
        } else if (source_.decodes()) {
            result.decoded = source_.decoded(info, request.length);
            what.size = result.decoded->size();
            result.stored = keep([&](object_writer& out) { out.append(*result.decoded); });
            if (result.stored) source_.forget(result.decoded);
        } else if (needs_chunks(key, info)) {
            keep_outline(info, invalidations);
        } else if (carries_bytes(request, what.size)) {
            result.stored = keep([&](object_writer& out) { copy_source(key, info, out); });
        }
        return result;
    }

    void copy_source(std::string_view key, file_info const& info, object_writer& out) const {
        for_each_fill(size_of(key, info), [&](std::uint64_t at, std::span<std::byte> piece) {
            source_.read(info.name, chunk_in(key).offset() + at, piece);
            out.append(piece);
        });
        source_.require_unchanged(info);
    }

    void copy_peer(frame const& request, object_writer& out) const {
        for_each_fill(request.size, [&](std::uint64_t at, std::span<std::byte> piece) {
            peers_(request, at, piece);
            out.append(piece);
        });
    }

    opened pass_on(fetched const& from, frame const& request) const {
        if (from.stored) return open_stored(from.stored);
        if (request.has(flag::spare)) return refusal("it has no room to spare, or could not get the original");
        auto const& key = request.text;
        if (needs_chunks(key, from.info)) return open_unstored(kind::chunked, from.info.size, from.info);
        std::uint64_t const size = from.decoded ? from.decoded->size() : size_of(key, from.info);
        auto found = open_unstored(kind::passed, size, from.info);
        if (!carries_bytes(request, size)) return found;
        if (from.decoded) {
            found.memory = from.decoded;
            found.passed = std::span(*found.memory).subspan(request.offset, request.length);
        } else {
            auto bytes = std::make_shared<std::vector<std::byte>>(request.length);
            source_.read(from.info.name, chunk_in(key).offset() + request.offset, *bytes);
            if (part_in(key) == part::chunk) source_.require_unchanged(from.info);
            found.passed = *bytes;
            found.memory = std::move(bytes);
        }
        return found;
    }

    context& shared_;
    source_reader& source_;
    object_store& store_;
    std::uint64_t key_;
    outline_table outlines_;
    peer_supply peers_;
    std::atomic<bool> has_peers_ = false;
    std::array<std::atomic<std::uint64_t>, 4096> changes_{};
    using flight_key = std::tuple<std::string, std::uint64_t, std::uint64_t, bool>;
    single_flight<flight_key, fetched> fills_;
    single_flight<std::tuple<flight_key, std::uint64_t, std::uint64_t>, opened> ranges_;
};

} // namespace dataparallel::detail::peer
