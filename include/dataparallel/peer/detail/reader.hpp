#pragma once

#include <dataparallel/peer/detail/catalog.hpp>
#include <dataparallel/storage/detail/names.hpp>

#include <set>

namespace dataparallel::detail::peer {

/// Gets an object's bytes from wherever they are: its home, the node that published it, or the source.
class reader {
public:
    reader(context& shared, job_layout const& job, hit_table const& table, os::file const& folder, network& net,
           catalog const& published, source_reader& from)
        : shared_(shared), job_(job), table_(table), net_(net), catalog_(published), source_(from), folder_(folder) {}

    file_info stat(std::string const& name) const {
        auto const got = read_piece(name, 0, {});
        return {name, got.size, got.modified};
    }

    void read(std::string const& name, std::uint64_t offset, std::span<std::byte> out) const {
        auto const piece_at = [&](std::size_t at) {
            return out.subspan(at, std::min<std::uint64_t>(max_request_size, out.size() - at));
        };
        auto const first = read_piece(name, offset, piece_at(0));
        require_within(name, first.size, offset, out.size(), "peer_cache");
        for (std::size_t at = max_request_size; at < out.size(); at += max_request_size) {
            auto const next = read_piece(name, offset + at, piece_at(at));
            if (next.size != first.size || next.modified != first.modified)
                fail<storage_error>("peer_cache: '", name, "' changed while it was read; read it again");
        }
        shared_.tally(first.counter, out.size());
    }

private:
    struct outcome {
        std::uint64_t size;
        std::int64_t modified;
        peer_traffic peer_cache_stats::* counter;
    };

    std::optional<hit_table::hit> find_hit(std::string_view name) const {
        return table_.find(name, !shared_.is_in_child);
    }

    /// Leaves `out` alone if the range is not within the object.
    outcome read_piece(std::string const& name, std::uint64_t offset, std::span<std::byte> out) const {
        header const range{.kind = kind::read, .offset = offset, .length = out.size()};
        if (auto const hit = find_hit(name); hit && (!carries_bytes(range, hit->size) || read_hit(*hit, offset, out)))
            return {hit->size, hit->modified, &peer_cache_stats::local};
        frame const request(range, name);
        std::optional<header> notice;
        try {
            std::size_t const home = job_.home_of(name);
            auto const reply = try_read(home, request, out);
            if (has_bytes(reply)) return outcome_of(home, reply);
            if (reply.kind != kind::elsewhere) return read_source(request, out);
            notice = reply;
        } catch (...) {
            notice = catalog_.locate(name);
            if (!notice || notice->has(flag::from_source)) throw;
        }
        return read_published(*notice, request, out);
    }

    outcome read_published(header notice, frame request, std::span<std::byte> out) const {
        request.flags |= flag::published_only;
        for (std::set<std::uint64_t> tried;;) {
            std::size_t const holder = job_.node_served_by(notice.rank);
            auto const reply = try_read(holder, request, out);
            if (has_bytes(reply)) return outcome_of(holder, reply);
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

    outcome read_source(frame const& request, std::span<std::byte> out) const {
        auto const info = source_.stat(request.text);
        if (auto const known = source_.known_size(info); known && out.empty())
            return {*known, info.modified, &peer_cache_stats::source};
        auto const decoded = source_.decodes() ? source_.decoded(info, out.size()) : nullptr;
        std::uint64_t const size = decoded ? decoded->size() : info.size;
        if (carries_bytes(request, size)) {
            if (decoded)
                std::memcpy(out.data(), &(*decoded)[request.offset], out.size());
            else
                source_.read(request.text, request.offset, out);
        }
        return {size, info.modified, &peer_cache_stats::source};
    }

    static bool has_bytes(header const& reply) { return reply.kind == kind::stored || reply.kind == kind::passed; }

    outcome outcome_of(std::size_t from, header const& reply) const {
        return {reply.size, reply.modified,
                reply.has(flag::from_source) ? &peer_cache_stats::source
                : from == job_.mine          ? &peer_cache_stats::local
                                             : &peer_cache_stats::peer};
    }

    /// A copy that proves damaged is gone by the second try, which fills the cache anew.
    frame try_read(std::size_t from, frame request, std::span<std::byte> out) const {
        try {
            if (node* const here = net_.served_here(from)) {
                auto reply = read_own(*here, request, out);
                return reply.kind != kind::unknown ? reply : read_own(*here, request, out);
            }
            if (from == job_.mine) request.flags |= flag::direct;
            auto reply = read_remote(from, request, out);
            request.flags &= ~flag::direct;
            return reply.kind != kind::unknown ? reply : read_remote(from, request, out);
        } catch (lost_node const& problem) {
            return {{.kind = kind::failed}, problem.what()};
        }
    }

    std::uint64_t read_file(header const& reply, std::uint64_t offset, std::span<std::byte> out) const {
        return object_reader(folder_, reply.stamp, reply.size)
            .read_unless_verified(offset, out, shared_.options.always_verify ? 0 : reply.verified_as);
    }

    /// Whatever is wrong with the file is left for the serving rank to find.
    bool read_hit(hit_table::hit const& hit, std::uint64_t offset, std::span<std::byte> out) const {
        header const known{.size = hit.size, .stamp = hit.stamp, .verified_as = hit.shared->verified_as};
        try {
            if (auto const verified_as = read_file(known, offset, out); verified_as != known.verified_as)
                hit.shared->verified_as = verified_as;
            return true;
        } catch (disk_error const&) {
            return false;
        }
    }

    frame read_own(node& here, frame const& request, std::span<std::byte> out) const {
        auto const found = here.open(request);
        if (!found.passed.empty()) std::memcpy(out.data(), found.passed.data(), out.size());
        if (!found.stored || !carries_bytes(request, found.stored->size)) return found.reply;
        try {
            if (auto const verified_as = read_file(found.reply, request.offset, out);
                verified_as != found.reply.verified_as)
                here.store().note_verified(*found.stored, verified_as);
            return found.reply;
        } catch (damage_error const&) {
            here.discard_damaged(*found.stored);
            return header{.kind = kind::unknown};
        } catch (disk_error const& problem) {
            return {{.kind = kind::failed}, problem.what()};
        }
    }

    frame read_remote(std::size_t from, frame const& request, std::span<std::byte> out) const {
        bool intact = true;
        auto reply = net_.ask(from, request, [&](link& in, frame const& head) {
            if (has_bytes(head) && carries_bytes(request, head.size)) intact = take_bytes(in, request, head, out);
        });
        if (intact) return reply;
        header const complaint{
            .kind = kind::recheck, .offset = request.offset, .length = request.length, .stamp = reply.stamp};
        net_.ask(from, {complaint, request.text});
        return header{.kind = kind::unknown};
    }

    bool take_bytes(link& in, frame const& request, header const& reply, std::span<std::byte> out) const {
        if (reply.kind == kind::stored && request.has(flag::direct)) {
            if (auto const hit = find_hit(request.text); hit && hit->stamp == reply.stamp)
                return read_hit(*hit, request.offset, out);
            try {
                read_file(reply, request.offset, out);
                return true;
            } catch (disk_error const&) {
                return false;
            }
        }
        auto const range = reply.kind == kind::stored ? block_range(reply.size, request.offset, out.size())
                                                      : block_range(out.size(), 0, out.size());
        std::vector<std::uint64_t> sums(range.blocks);
        in.receive(bytes_in(sums));
        std::uint64_t const stamp = reply.kind == kind::stored ? reply.stamp : reply.request;
        return take_blocks(range, sums, stamp, out, [&](std::span<std::byte> piece) { in.receive(piece); });
    }

    context& shared_;
    job_layout const& job_;
    hit_table const& table_;
    network& net_;
    catalog const& catalog_;
    source_reader& source_;
    os::file const& folder_;
};

} // namespace dataparallel::detail::peer
