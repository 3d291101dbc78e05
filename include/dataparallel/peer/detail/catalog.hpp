#pragma once

// A published object stays on its producer's node. Its home keeps a notice that says where, so finding it takes one
// question. The holders know too, and are asked when the home is lost.
//
// A silent node may go on serving what it has, so no name changes without its home and its holder. Only a dead one is
// passed over. The old version goes before its notice does, so that a change that fails can be made again.

#include <dataparallel/peer/detail/network.hpp>

#include <optional>

namespace dataparallel::detail::peer {

class catalog {
public:
    catalog(job_layout const& job, network& net) : job_(job), net_(net) {}

    /// For requests without content. Empty if the node is lost.
    std::optional<frame> try_ask(std::size_t to, frame const& request) const {
        try {
            return unless_failed(net_.ask(to, request));
        } catch (lost_node const&) {
            return std::nullopt;
        }
    }

    std::optional<header> locate(std::string const& name) const {
        auto const reply = try_ask(job_.home_of(name), {{.kind = kind::locate}, name});
        if (!reply) return ask_holders(name);
        return reply->kind == kind::elsewhere ? std::optional<header>(*reply) : std::nullopt;
    }

    std::optional<header> ask_holders(std::string const& name) const {
        std::optional<header> latest;
        for (std::size_t to = 0; to < job_.nodes.size(); ++to) {
            auto const reply = try_ask(to, {{.kind = kind::locate, .flags = flag::published_only}, name});
            if (reply && reply->kind == kind::elsewhere && (!latest || reply->modified > latest->modified))
                latest = *reply;
        }
        return latest;
    }

    void publish(std::string const& name, std::span<std::byte const> bytes, bool durable) const {
        change("publish", name, [&] {
            auto const earlier = find_versions(name);
            auto const made =
                put({{.kind = kind::put, .flags = durable ? flag::durable : 0, .size = bytes.size()}, name}, bytes);
            for (auto const& old : earlier.versions) unless_dead([&] { drop(name, old); });
            unless_dead([&] { post(name, made); });
        });
    }

    void announce(file_info const& info) const {
        change("announce", info.name, [&] {
            auto const earlier = find_versions(info.name);
            if (earlier.dead_home) std::rethrow_exception(earlier.dead_home); // Only the home would hear of it.
            for (auto const& old : earlier.versions) unless_dead([&] { drop(info.name, old); });
            post(info.name, {.flags = flag::from_source,
                             .size = info.size,
                             .modified = info.modified,
                             .stamp = random_word(),
                             .rank = static_cast<std::uint64_t>(job_.rank)});
        });
    }

    /// Even a dead holder is an error here, since its disk keeps the object for the next job.
    bool withdraw(std::string const& name) const {
        return change("withdraw", name, [&] {
            while (true) {
                auto const found = find_versions(name);
                if (found.versions.empty() && found.dead_home) std::rethrow_exception(found.dead_home);
                if (found.versions.empty()) return false;
                for (auto const& old : found.versions) drop(name, old);
                if (found.dead_home) return true;
                frame const forget({.kind = kind::forget, .stamp = found.versions.front().stamp}, name);
                // Otherwise another rank has replaced or withdrawn it meanwhile.
                if (ask_even_if_lost(job_.home_of(name), forget).kind == kind::elsewhere) return true;
            }
        });
    }

    /// The published objects on the nodes that answer.
    std::vector<file_info> list(std::string const& prefix) const {
        std::vector<file_info> found;
        for (std::size_t to = 0; to < job_.nodes.size(); ++to) {
            for (std::string last = prefix; last.starts_with(prefix) && last.size() <= max_name_size;) {
                auto const reply = try_ask(to, {{.kind = kind::list}, last});
                auto const page = reply ? decode<listing>(reply->text, job_.nodes[to].rank) : listing();
                if (page.empty()) break;
                for (auto const& [name, size, modified] : page)
                    if (name.starts_with(prefix)) found.push_back({name, size, modified});
                last = std::get<0>(page.back());
            }
        }
        return found;
    }

private:
    struct findings {
        std::vector<header> versions;
        std::exception_ptr dead_home;
    };

    template <class Work>
    static std::invoke_result_t<Work> change(std::string_view verb, std::string const& name, Work const& work) {
        try {
            return work();
        } catch (lost_node const& problem) {
            fail<cache_error>(problem.what(), "; it is needed to ", verb, " '", name,
                              "', so try again when it is back");
        }
    }

    /// Returns the error, if `work` met a dead node.
    static std::exception_ptr unless_dead(std::function<void()> const& work) {
        try {
            work();
            return nullptr;
        } catch (dead_node const&) {
            return std::current_exception();
        }
    }

    static frame unless_failed(frame reply) {
        if (reply.kind == kind::failed) throw cache_error(reply.text);
        return reply;
    }

    frame ask_even_if_lost(std::size_t to, frame const& request) const {
        return unless_failed(net_.ask_even_if_lost(to, request));
    }

    /// Finds a name's versions. Throws, before anything has changed, if a node that a change needs is silent.
    findings find_versions(std::string const& name) const {
        findings found;
        auto const inquire = [&](std::size_t to, std::uint64_t flags) {
            return unless_dead([&] {
                auto const reply = ask_even_if_lost(to, {{.kind = kind::locate, .flags = flags}, name});
                if (reply.kind == kind::elsewhere) found.versions.push_back(reply);
            });
        };
        found.dead_home = inquire(job_.home_of(name), 0);
        if (found.dead_home) {
            for (std::size_t to = 0; to < job_.nodes.size(); ++to) inquire(to, flag::published_only);
        } else if (!found.versions.empty() && !found.versions.front().has(flag::from_source)) {
            unless_dead([&] { ask_even_if_lost(job_.node_served_by(found.versions.front().rank), net_.heartbeat()); });
        }
        return found;
    }

    frame put(frame request, std::span<std::byte const> bytes) const {
        if (node* const here = net_.served_here(job_.mine))
            return here->put(request, [&](object_writer& out) { out.append(bytes); });
        request.stamp = checksum_of(bytes);
        return unless_failed(net_.ask_even_if_lost(job_.mine, request, [&](link& to, frame& reply) {
            if (reply.kind != kind::done) return;
            to.send(bytes);
            reply = to.receive_reply();
        }));
    }

    void drop(std::string const& name, header const& notice) const {
        if (notice.kind == kind::elsewhere && !notice.has(flag::from_source))
            ask_even_if_lost(job_.node_served_by(notice.rank), {{.kind = kind::drop, .stamp = notice.stamp}, name});
    }

    /// Tells the home. Another rank may have published the name since `find_versions`, and that version goes too.
    void post(std::string const& name, header notice) const {
        notice.kind = kind::notice;
        auto const replaced = ask_even_if_lost(job_.home_of(name), {notice, name});
        if (replaced.stamp != notice.stamp) unless_dead([&] { drop(name, replaced); });
    }

    job_layout const& job_;
    network& net_;
};

} // namespace dataparallel::detail::peer
