#pragma once

#include <dataparallel/peer/detail/catalog.hpp>
#include <dataparallel/peer/detail/transfer.hpp>

#include <set>

namespace dataparallel::detail::peer {

/// What a read of one object learned.
struct outcome {
    std::uint64_t size = 0; ///< Of the file, also where a chunk was read.
    std::int64_t modified = 0;
    peer_origin origin = peer_origin::source;
    std::optional<std::size_t> keeper = {}; ///< The node that has it stored.
    bool is_chunked = false;                ///< Nothing was read: ask for its chunks.

    bool is_version_of(outcome const& other) const { return size == other.size && modified == other.modified; }
};

/// Under `first_reader`, who is to keep an object that no node has.
enum class claimant { nobody, home, reader };

/// Gets one object's bytes from wherever they are: this node, the one that keeps or published it, or the source. Every
/// call leaves `out` alone if the range is not within the object. Any thread may call it.
class router {
public:
    router(context& shared, job_layout const& job, transfer const& nodes, catalog const& published, source_reader& from)
        : shared_(shared), job_(job), nodes_(nodes), catalog_(published), source_(from) {}

    outcome read_object(std::string const& name, std::uint64_t offset, std::span<std::byte> out, claimant who) const {
        header const range{.kind = kind::read, .offset = offset, .length = out.size()};
        if (auto const hit = nodes_.find_hit(name);
            hit && (!carries_bytes(range, hit->size) || nodes_.read_hit(*hit, offset, out)))
            return {hit->size, hit->modified, peer_origin::local, job_.mine};
        if (auto const outline = nodes_.find_hit(key_of(name, part::outline));
            outline && (!needs_lease(name) || has_lease(*outline)))
            return {.size = outline->size, .modified = outline->modified, .is_chunked = true};
        frame const request(range, name);
        std::optional<header> notice;
        try {
            auto const asked_at = clock::now();
            auto const got = read_placed(request, out, who);
            if (has_bytes(got.reply)) return outcome_of(got);
            if (got.reply.kind == kind::chunked) return renew_lease(name, note_outline(name, got), asked_at);
            if (got.reply.kind != kind::elsewhere) return renew_lease(name, read_source(request, out, true), asked_at);
            notice = got.reply;
        } catch (...) {
            notice = catalog_.locate(name);
            if (!notice || notice->has(flag::from_source)) throw;
        }
        return read_published(*notice, request, out);
    }

    /// The range lies in one chunk of that version of the file. Empty if the source now has another version.
    std::optional<outcome> read_chunk(file_info const& file, std::uint64_t offset, std::span<std::byte> out) const {
        auto const request = chunk_request(file, offset, out.size());
        if (read_own_part(request, out)) return outcome{file.size, file.modified, peer_origin::local, job_.mine};
        try {
            if (auto const got = read_placed(request, out, claimant::reader); has_bytes(got.reply))
                return outcome{file.size, file.modified, got.origin, outcome_of(got).keeper};
            source_.read(file.name, offset, out);
        } catch (std::exception const&) {
            if (source_.stat(file.name) == file) throw;
            return std::nullopt;
        }
        // Only a look after the read shows that its bytes are of that version.
        return source_.stat(file.name) == file ? std::optional(outcome{file.size, file.modified}) : std::nullopt;
    }

    /// Whether this node lists the chunk in which `offset` lies.
    bool has_chunk(file_info const& file, std::uint64_t offset) const {
        auto const request = chunk_request(file, offset, 0);
        return nodes_.find_hit(request.text, request.version()).has_value();
    }

    outcome read_source(std::string const& name, std::uint64_t offset, std::span<std::byte> out) const {
        return read_source({{.offset = offset, .length = out.size()}, name}, out);
    }

private:
    struct served {
        frame reply = header{.kind = kind::failed};
        std::size_t node = 0;
        peer_origin origin = peer_origin::source;
    };

    static outcome outcome_of(served const& got) {
        return {got.reply.size, got.reply.modified, got.origin,
                got.reply.kind == kind::stored ? std::optional(got.node) : std::nullopt};
    }

    frame chunk_request(file_info const& file, std::uint64_t offset, std::uint64_t length) const {
        std::uint64_t const chunk_bytes = shared_.options.chunk_bytes;
        return {{.kind = kind::read,
                 .offset = offset % chunk_bytes,
                 .length = length,
                 .source_size = file.size,
                 .modified = file.modified},
                key_of(file.name, part::chunk, {chunk_bytes, offset / chunk_bytes})};
    }

    bool read_own_part(frame const& request, std::span<std::byte> out) const {
        auto const hit = nodes_.find_hit(request.text, request.version());
        return hit && nodes_.read_hit(*hit, request.offset, out);
    }

    static std::uint64_t ticks_of(clock::time_point time) {
        return static_cast<std::uint64_t>(time.time_since_epoch().count());
    }

    bool needs_lease(std::string const& name) const {
        return shared_.options.placement == peer_placement::home && job_.home_of(name) != job_.mine;
    }

    /// A slot may have its previous object's number there, which is all but certain to be out of this range.
    bool has_lease(hit_table::hit const& outline) const {
        std::uint64_t const end = outline.shared->verified_as;
        auto const now = clock::now();
        return ticks_of(now) < end && end <= ticks_of(now + shared_.lease_time());
    }

    /// `told` is what the home or the source has said when it was asked at that time.
    outcome renew_lease(std::string const& name, outcome const& told, clock::time_point asked_at) const {
        if (!told.is_chunked) return told;
        if (auto const listed = nodes_.find_hit(key_of(name, part::outline));
            listed && told.is_version_of({listed->size, listed->modified}))
            listed->shared->verified_as = ticks_of(asked_at + shared_.lease_time());
        return told;
    }

    /// Lets this node know the size of a chunked file, so that its ranks need not ask the home for each read.
    outcome note_outline(std::string const& name, served const& got) const {
        if (got.node != job_.mine && !nodes_.find_hit(key_of(name, part::outline)) &&
            catalog_.watch(name, needs_lease(name)))
            nodes_.read(job_.mine, {{.kind = kind::read}, name}, {});
        return {.size = got.reply.size, .modified = got.reply.modified, .is_chunked = true};
    }

    served read_placed(frame const& request, std::span<std::byte> out, claimant who) const {
        std::size_t const home = job_.home_of(request.text);
        if (shared_.options.placement == peer_placement::home) return read_from(home, request, out);
        header const question{.kind = kind::place,
                              .flags = who == claimant::nobody ? 0 : flag::claim,
                              .rank = job_.server_of(who == claimant::reader ? job_.mine : home)};
        auto const place = catalog_.try_ask(home, {question, request.text});
        if (!place) return {};
        if (place->kind == kind::elsewhere) return {*place};
        auto got = read_from(job_.node_served_by(place->rank), request, out);
        // That node has no room or is lost, so the next reader gets its chance.
        if (!out.empty() && (got.reply.kind == kind::passed || got.reply.kind == kind::failed))
            catalog_.try_ask(home, {{.kind = kind::unplace, .rank = place->rank}, request.text});
        return got;
    }

    served ask(std::size_t node, frame const& request, std::span<std::byte> out) const {
        auto reply = nodes_.read(node, request, out);
        auto const nearest = node == job_.mine ? peer_origin::local : peer_origin::peer;
        auto const origin = reply.has(flag::from_source) ? peer_origin::source : nearest;
        return {std::move(reply), node, origin};
    }

    served read_from(std::size_t node, frame const& request, std::span<std::byte> out) const {
        if (!shared_.options.keep_remote || node == job_.mine || out.empty()) return ask(node, request, out);
        frame without_bytes = request;
        without_bytes.flags |= flag::direct;
        auto original = ask(node, without_bytes, out);
        if (original.reply.kind != kind::stored || !carries_bytes(request, original.reply.size)) return original;
        auto got = read_spare(original, request, out);
        if (got.reply.kind != kind::stored) got = ask(node, request, out);
        if (original.origin == peer_origin::source) got.origin = original.origin;
        return got;
    }

    /// Reads this node's copy of what another has stored. The node makes the copy if it has room to spare.
    served read_spare(served const& original, frame const& request, std::span<std::byte> out) const {
        auto const& found = original.reply;
        bool const is_replica = found.has(flag::published);
        frame const spare({.kind = kind::read,
                           .flags = flag::spare,
                           .offset = request.offset,
                           .length = request.length,
                           .size = found.size,
                           .source_size = is_replica ? found.stamp : found.source_size,
                           .modified = found.modified,
                           .stamp = found.stamp,
                           .rank = job_.server_of(original.node)},
                          is_replica ? key_of(request.text, part::replica) : request.text);
        if (is_replica && read_own_part(spare, out)) return {found, job_.mine, peer_origin::local};
        if (part_in(request.text) == part::whole && !catalog_.watch(request.text, false)) return {};
        try {
            auto got = ask(job_.mine, spare, out);
            if (got.origin == peer_origin::source) got.origin = peer_origin::peer; // This read made the copy.
            return got;
        } catch (error const&) {
            return {}; // The source could not confirm the version, but the original may still serve.
        }
    }

    outcome read_published(header notice, frame request, std::span<std::byte> out) const {
        request.flags |= flag::published_only;
        for (std::set<std::uint64_t> tried;;) {
            std::size_t const holder = job_.node_served_by(notice.rank);
            auto const got = read_from(holder, request, out);
            auto const& reply = got.reply;
            if (has_bytes(reply)) return outcome_of(got);
            // It may have been replaced or withdrawn just now. The home hears of that last, so it is asked last.
            auto const held = catalog_.ask_holders(request.text);
            auto latest = catalog_.locate(request.text);
            if (!latest || latest->has(flag::from_source)) return read_source(request, out);
            tried.insert(notice.stamp);
            if (tried.contains(latest->stamp) && held && reply.kind == kind::unknown) latest = held;
            if (tried.contains(latest->stamp))
                fail<cache_error>("peer_cache: the only copy of '", request.text, "', published on the node of rank ",
                                  notice.rank, ", is lost (",
                                  reply.text.empty() ? "it was damaged, or is being withdrawn" : reply.text,
                                  "); publish it again");
            notice = *latest;
        }
    }

    /// With `may_chunk`, a large file is not read, since the nodes that have its chunks may be well.
    outcome read_source(frame const& request, std::span<std::byte> out, bool may_chunk = false) const {
        auto const info = source_.stat(request.text);
        if (may_chunk && is_chunked(shared_.options, info.size))
            return {.size = info.size, .modified = info.modified, .is_chunked = true};
        if (auto const known = source_.known_size(info); known && out.empty()) return {*known, info.modified};
        auto const decoded = source_.decodes() ? source_.decoded(info, out.size()) : nullptr;
        std::uint64_t const size = decoded ? decoded->size() : info.size;
        if (carries_bytes(request, size)) {
            if (decoded)
                std::memcpy(out.data(), &(*decoded)[request.offset], out.size());
            else
                source_.read(request.text, request.offset, out);
        }
        return {size, info.modified};
    }

    context& shared_;
    job_layout const& job_;
    transfer const& nodes_;
    catalog const& catalog_;
    source_reader& source_;
};

} // namespace dataparallel::detail::peer
