#pragma once

#include <dataparallel/peer/detail/router.hpp>
#include <dataparallel/storage/detail/names.hpp>

namespace dataparallel::detail::peer {

/// Reads files: it cuts a read into requests, sees that all get one version, and counts it. Any thread may call it.
class reader {
public:
    reader(context& shared, job_layout const& job, hit_table const& table, os::file const& folder, network& net,
           catalog const& published, source_reader& from)
        : shared_(shared),
          catalog_(published),
          nodes_(shared, job, table, folder, net),
          router_(shared, job, nodes_, published, from) {}
    reader(reader const&) = delete;
    reader& operator=(reader const&) = delete;

    transfer const& nodes() const { return nodes_; }

    /// Only a decoder makes it fetch anything, which `who` then keeps.
    file_info stat(std::string const& name, claimant who = claimant::reader) const {
        auto const got = examine(name, who);
        return {name, got.size, got.modified};
    }

    /// Returns what its last request learned.
    outcome read(std::string const& name, std::uint64_t offset, std::span<std::byte> out) const {
        std::array<std::uint64_t, 3> bytes_by_origin{};
        outcome last;
        std::optional<file_info> chunked;
        bool bypasses_cache = false;
        std::size_t done = 0;
        for (bool is_first = true; is_first || done < out.size();) {
            auto const start = shared_.options.on_read ? clock::now() : clock::time_point();
            std::uint64_t const at = offset + done;
            auto piece = out.subspan(done, std::min<std::uint64_t>(max_request_size, out.size() - done));
            if (chunked) piece = piece.first(std::min<std::uint64_t>(piece.size(), chunk_bytes() - at % chunk_bytes()));
            auto const got = bypasses_cache ? router_.read_source(name, at, piece)
                             : chunked      ? router_.read_chunk(*chunked, at, piece)
                                            : router_.read_object(name, at, piece, claimant_for(piece));
            if (!got) {
                // The chunks that were read so far are of a version that the source no longer has.
                catalog_.report_changed(name);
                chunked.reset();
                bytes_by_origin = {};
                done = 0;
                is_first = bypasses_cache = true;
                continue;
            }
            if (is_first) require_within(name, got->size, offset, out.size(), "peer_cache");
            if (!std::exchange(is_first, false) && !got->is_version_of(last)) report_change(name);
            last = *got;
            if (got->is_chunked) {
                chunked = {name, got->size, got->modified};
                continue;
            }
            bytes_by_origin[static_cast<std::size_t>(got->origin)] += piece.size();
            done += piece.size();
            if (shared_.options.on_read)
                shared_.options.on_read({name, at, piece.size(), got->origin, start, clock::now() - start});
        }
        shared_.tally_read(bytes_by_origin, last.origin);
        return last;
    }

    /// Has the nodes fetch the object or its chunks. If `prepare(keeper)` is true, what that node had may be gone.
    void fetch(std::string const& name, std::function<bool(std::size_t)> const& prepare) const {
        auto const file = examine(name, claimant::reader);
        for (std::uint64_t at = 0; at < file.size; at += file.is_chunked ? chunk_bytes() : file.size) {
            std::byte first{};
            if (auto const keeper = read(name, at, {&first, 1}).keeper; keeper && prepare(*keeper))
                read(name, at, {&first, 1});
        }
    }

private:
    std::uint64_t chunk_bytes() const { return shared_.options.chunk_bytes; }

    claimant claimant_for(std::span<std::byte> out, claimant who = claimant::reader) const {
        return out.empty() && !shared_.options.decode ? claimant::nobody : who;
    }

    outcome examine(std::string const& name, claimant who) const {
        return router_.read_object(name, 0, {}, claimant_for({}, who));
    }

    context& shared_;
    catalog const& catalog_;
    transfer nodes_;
    router router_;
};

} // namespace dataparallel::detail::peer
