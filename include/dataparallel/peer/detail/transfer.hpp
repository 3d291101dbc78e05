#pragma once

#include <dataparallel/peer/detail/network.hpp>

namespace dataparallel::detail::peer {

inline bool has_bytes(header const& reply) { return reply.kind == kind::stored || reply.kind == kind::passed; }

/// Takes a range of an object from a given node, and verifies it. Any thread may call it.
class transfer {
public:
    transfer(context& shared, job_layout const& job, hit_table const& table, os::file const& folder, network& net)
        : shared_(shared), job_(job), table_(table), net_(net), folder_(folder) {}

    std::optional<hit_table::hit> find_hit(std::string_view key, std::uint64_t version = 0) const {
        return table_.find(key, version, !shared_.is_in_child);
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

    /// A copy that proves damaged is gone by the second try, which fills the cache anew. With `flag::direct`, what
    /// another node has stored is not sent.
    frame read(std::size_t from, frame request, std::span<std::byte> out) const {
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

    /// A `filler::peer_supply`. The other node fetches nothing for it, so nodes never wait for each other's workers.
    void read_original(frame const& spare, std::uint64_t offset, std::span<std::byte> out) const {
        header const range{
            .kind = kind::read, .flags = flag::by_stamp, .offset = offset, .length = out.size(), .stamp = spare.stamp};
        std::string key(part_in(spare.text) == part::replica ? name_in(spare.text) : spare.text);
        if (read(job_.node_served_by(spare.rank), {range, std::move(key)}, out).kind != kind::stored)
            fail<cache_error>("peer_cache: rank ", spare.rank, " no longer serves '", name_in(spare.text), '\'');
    }

private:
    std::uint64_t read_file(header const& reply, std::uint64_t offset, std::span<std::byte> out) const {
        return object_reader(folder_, reply.stamp, reply.size)
            .read_unless_verified(offset, out, shared_.options.always_verify ? 0 : reply.verified_as);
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
            if (has_bytes(head) && carries_bytes(request, head.size)) intact = take_bytes(from, in, request, head, out);
        });
        if (intact) return reply;
        header const complaint{
            .kind = kind::recheck, .offset = request.offset, .length = request.length, .stamp = reply.stamp};
        net_.ask(from, {complaint, request.text});
        return header{.kind = kind::unknown};
    }

    bool take_bytes(std::size_t from, link& in, frame const& request, header const& reply,
                    std::span<std::byte> out) const {
        if (reply.kind == kind::stored && request.has(flag::direct)) {
            if (from != job_.mine) return true;
            if (auto const hit = find_hit(request.text, request.version()); hit && hit->stamp == reply.stamp)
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
    os::file const& folder_;
};

} // namespace dataparallel::detail::peer
