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
        if (auto const outline = nodes_.find_hit(key_of(name, part::outline)))
            return {.size = outline->size, .modified = outline->modified, .is_chunked = true};
        frame const request(range, name);
        std::optional<header> notice;
        try {
            auto const got = read_placed(request, out, who);
            if (has_bytes(got.reply)) return outcome_of(got);
            if (got.reply.kind == kind::chunked) return note_outline(name, got);
            if (got.reply.kind != kind::elsewhere) return read_source(request, out, true);
            notice = got.reply;
        } catch (...) {
            notice = catalog_.locate(name);
            if (!notice || notice->has(flag::from_source)) throw;
        }
        return read_published(*notice, request, out);
    }

    /// The range lies in one chunk of that version of the file. Empty if the source now has another version.
    std::optional<outcome> read_chunk(file_info const& file, std::uint64_t offset, std::span<std::byte> out) const {
        std::uint64_t const chunk_bytes = shared_.options.chunk_bytes;
        frame const request({.kind = kind::read,
                             .offset = offset % chunk_bytes,
                             .length = out.size(),
                             .source_size = file.size,
                             .modified = file.modified},
                            key_of(file.name, part::chunk, {chunk_bytes, offset / chunk_bytes}));
        auto const got = [&]() -> served {
            if (read_own_part(request, out)) return {header{.kind = kind::stored}, job_.mine, peer_origin::local};
            try {
                return read_placed(request, out, claimant::reader);
            } catch (storage_error const&) {
                if (source_.stat(file.name) == file) throw;
                return {};
            }
        }();
        if (has_bytes(got.reply)) return outcome{file.size, file.modified, got.origin, outcome_of(got).keeper};
        auto const direct = read_source(file.name, offset, out);
        return direct.is_version_of({file.size, file.modified}) ? std::optional(direct) : std::nullopt;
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

    bool read_own_part(frame const& request, std::span<std::byte> out) const {
        auto const hit = nodes_.find_hit(request.text, request.version());
        return hit && nodes_.read_hit(*hit, request.offset, out);
    }

    /// Lets this node know the size of a chunked file, so that its ranks need not ask the home again.
    outcome note_outline(std::string const& name, served const& got) const {
        if (got.node != job_.mine && catalog_.watch(name)) nodes_.read(job_.mine, {{.kind = kind::read}, name}, {});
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
        if (part_in(request.text) == part::whole && !catalog_.watch(request.text)) return {};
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
