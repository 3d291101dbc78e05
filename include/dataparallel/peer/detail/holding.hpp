#pragma once

#include <dataparallel/peer/detail/reader.hpp>

namespace dataparallel::detail::peer {

/// What a hold has taken on the nodes. It is noted as it is taken, so that a hold that fails halfway is undone too.
class holding {
public:
    /// Keeps the object, or its chunks, on the nodes that have them.
    void keep(job_layout const& job, catalog const& nodes, reader const& objects, std::string const& name) {
        std::set<std::size_t> told;
        auto const tell = [&](std::size_t node) {
            // To release what a lost node never heard of would end someone else's hold.
            if (!told.insert(node).second || !nodes.try_ask(node, {{.kind = kind::hold}, name})) return false;
            releases_.emplace_back(node, frame({.kind = kind::release}, name));
            return true;
        };
        tell(job.home_of(name));
        objects.fetch(name, tell);
    }

    /// Returns the path of a plain file on this node, which it writes unless another user has.
    std::string open_plain(context const& shared, job_layout const& job, catalog const& nodes, reader const& objects,
                           std::string const& name) {
        auto const info = objects.stat(name);
        frame request({.kind = kind::open_plain, .size = info.size, .modified = info.modified}, name);
        header reply;
        auto const is_our_turn = [&] {
            shared.require_running();
            reply = nodes.ask_even_if_lost(job.mine, request);
            return reply.kind != kind::unknown;
        };
        if (!poll_until(after(shared.options.busy_timeout), is_our_turn))
            fail<cache_error>("peer_cache: another call has been writing the local file of '", name, "' for ",
                              shared.options.busy_timeout.count(), " ms; check the source, or raise busy_timeout");
        request.stamp = reply.stamp;
        request.kind = kind::close_plain;
        releases_.emplace_back(job.mine, request);
        auto path = object_path(job.folder, reply.stamp, plain_suffix_for(name));
        if (reply.kind == kind::done) {
            request.verified_as = write(objects, info, object_path(job.folder, reply.stamp, partial_suffix), path);
            request.kind = kind::wrote_plain;
            nodes.ask_even_if_lost(job.mine, request);
        }
        return path;
    }

    void release(catalog const& nodes) const {
        for (auto const& [node, request] : releases_) nodes.try_ask(node, request);
    }

private:
    /// Returns the file's `status_digest`.
    static std::uint64_t write(reader const& objects, file_info const& info, std::string partial,
                               std::string const& path) {
        os::atomic_write copy(std::move(partial), report_disk, O_EXCL | plain_file, {.mode = 0400});
        if (info.size != 0) copy.out().allocate(info.size);
        for_each_fill(info.size, [&](std::uint64_t at, std::span<std::byte> piece) {
            auto const got = objects.read(info.name, at, piece);
            if (got.size != info.size || got.modified != info.modified) report_change(info.name);
            copy.out().write(piece);
        });
        backdate(copy.out());
        copy.publish(path, os::durability::unsynced);
        return status_digest(copy.out());
    }

    std::vector<std::pair<std::size_t, frame>> releases_;
};

} // namespace dataparallel::detail::peer
