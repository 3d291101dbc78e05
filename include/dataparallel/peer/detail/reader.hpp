#pragma once

#include <dataparallel/peer/detail/router.hpp>
#include <dataparallel/peer/detail/side_by_side.hpp>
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
          router_(shared, job, nodes_, published, from),
          idle_helpers_(2 * shared.options.max_transfers.value() - 1) {}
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
        std::vector<piece> ahead; // Read already. The next is at the back.
        std::size_t done = 0;
        for (bool is_first = true; is_first || done < out.size();) {
            piece next = first_piece(offset + done, out.subspan(done), chunked.has_value());
            if (ahead.empty() && chunked && out.size() - done > chunk_bytes() &&
                !router_.has_chunk(*chunked, next.offset))
                ahead = read_chunks(*chunked, next.offset, out.subspan(done));
            if (ahead.empty()) {
                fill(next, [&] {
                    if (bypasses_cache) return std::optional(router_.read_source(name, next.offset, next.out));
                    if (chunked) return router_.read_chunk(*chunked, next.offset, next.out);
                    return std::optional(router_.read_object(name, next.offset, next.out, claimant_for(next.out)));
                });
            } else {
                next = ahead.back();
                ahead.pop_back();
            }
            auto const& got = next.got;
            if (!got) {
                // The chunks that were read so far are of a version that the source no longer has.
                catalog_.report_changed(name);
                chunked.reset();
                ahead.clear();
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
            bytes_by_origin[static_cast<std::size_t>(got->origin)] += next.out.size();
            done += next.out.size();
            if (shared_.options.on_read)
                shared_.options.on_read({name, next.offset, next.out.size(), got->origin, next.start, next.duration});
        }
        shared_.tally_read(bytes_by_origin, last.origin);
        return last;
    }

    /// Has the nodes fetch the object or its chunks. If `prepare(keeper)` is true, what that node had may be gone.
    void fetch(std::string const& name, std::function<bool(std::size_t)> const& prepare) const {
        auto const file = examine(name, claimant::reader);
        if (file.is_chunked) {
            // The nodes fetch side by side first, so that the careful pass below seldom waits.
            std::uint64_t const chunks = (file.size - 1) / chunk_bytes() + 1;
            with_helpers(chunks, [&](std::size_t number) {
                std::byte first{};
                return router_.read_chunk({name, file.size, file.modified}, number * chunk_bytes(), {&first, 1})
                    .has_value();
            });
        }
        for (std::uint64_t at = 0; at < file.size; at += file.is_chunked ? chunk_bytes() : file.size) {
            std::byte first{};
            if (auto const keeper = read(name, at, {&first, 1}).keeper; keeper && prepare(*keeper))
                read(name, at, {&first, 1});
        }
    }

private:
    /// The part of a read that one request serves.
    struct piece {
        std::uint64_t offset = 0;
        std::span<std::byte> out;
        std::optional<outcome> got = {}; ///< As `router::read_chunk` returns it.
        clock::time_point start = {};    ///< This and `duration` are taken only for `on_read`.
        std::chrono::nanoseconds duration = {};
    };

    std::uint64_t chunk_bytes() const { return shared_.options.chunk_bytes; }

    piece first_piece(std::uint64_t offset, std::span<std::byte> out, bool is_chunked) const {
        std::uint64_t const room = is_chunked ? chunk_bytes() - offset % chunk_bytes() : max_request_size;
        return {offset, out.first(std::min<std::uint64_t>({out.size(), room, max_request_size}))};
    }

    template <class Read>
    void fill(piece& part, Read const& request) const {
        if (shared_.options.on_read) part.start = clock::now();
        part.got = request();
        if (shared_.options.on_read) part.duration = clock::now() - part.start;
    }

    /// As `run_side_by_side`. Calls at the same time share the helpers, so a loader's threads do not multiply them.
    void with_helpers(std::size_t tasks, std::function<bool(std::size_t)> const& work) const {
        std::size_t idle = idle_helpers_;
        std::size_t helpers = 0;
        do helpers = std::min(idle, tasks - 1);
        while (!idle_helpers_.compare_exchange_weak(idle, idle - helpers));
        std::shared_ptr<void> const give_back(nullptr, [&](void*) { idle_helpers_ += helpers; });
        run_side_by_side(tasks, helpers, work);
    }

    /// Reads the first chunks of a range side by side, since each waits for another node or the source. Returns them
    /// from the last to the first.
    std::vector<piece> read_chunks(file_info const& file, std::uint64_t offset, std::span<std::byte> out) const {
        constexpr std::size_t most_pieces = 1024;
        std::vector<piece> pieces;
        for (std::size_t at = 0; at < out.size() && pieces.size() < most_pieces; at += pieces.back().out.size())
            pieces.push_back(first_piece(offset + at, out.subspan(at), true));
        with_helpers(pieces.size(), [&](std::size_t at) {
            piece& part = pieces[at];
            fill(part, [&] { return router_.read_chunk(file, part.offset, part.out); });
            return part.got.has_value();
        });
        std::ranges::reverse(pieces);
        return pieces;
    }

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
    mutable std::atomic<std::size_t> idle_helpers_;
};

} // namespace dataparallel::detail::peer
