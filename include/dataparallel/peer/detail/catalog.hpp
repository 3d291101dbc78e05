#pragma once

// A published object stays on its producer's node. Its home keeps a notice that says where, so finding it takes one
// question. The holders know too, and are asked when the home is lost.
//
// A silent node may go on serving what it has, so no name changes without its home and its holder. Only a dead one is
// passed over. The old version goes before its notice does, so that a change that fails can be made again.
//
// Other nodes than the home may answer for a file of the source: they keep a copy, or know its size. The home lists
// these watchers, and they hear of a change before it does. Under the placement `home`, a size is only leased, so a
// change can go on without a lost node once its lease has ended.

#include <dataparallel/peer/detail/network.hpp>

#include <optional>

namespace dataparallel::detail::peer {

class catalog {
public:
    catalog(context const& shared, job_layout const& job, network& net) : shared_(shared), job_(job), net_(net) {}

    /// For requests without content. Empty if the node is lost.
    std::optional<frame> try_ask(std::size_t to, frame const& request) const {
        try {
            return unless_failed(net_.ask(to, request));
        } catch (lost_node const&) {
            return std::nullopt;
        }
    }

    frame ask_even_if_lost(std::size_t to, frame const& request) const {
        return unless_failed(net_.ask_even_if_lost(to, request));
    }

    /// Returns whether the home will tell of a change, so that this node may answer for the name.
    bool watch(std::string const& name, bool is_leased) const {
        header const request{
            .kind = kind::watch, .flags = is_leased ? flag::leased : 0, .rank = job_.server_of(job_.mine)};
        return try_ask(job_.home_of(name), {request, name}).has_value();
    }

    /// Has the nodes that can be reached look at the source again.
    void report_changed(std::string const& name) const {
        frame const changed({.kind = kind::changed}, name);
        std::size_t const home = job_.home_of(name);
        try_ask(job_.mine, changed);
        try_ask(home, changed);
        auto const reply = try_ask(home, {{.kind = kind::locate}, name});
        auto const watching = reply ? watchers_in(*reply) : watchers();
        tell_reachable(watching.lasting, changed);
        tell_reachable(watching.leased, changed);
    }

    /// Tells the homes which copies this node has from earlier jobs.
    void report_kept(object_store const& store) const {
        std::vector<std::string> by_home(job_.nodes.size());
        store.for_each_copy([&](std::string_view key) {
            std::uint64_t const digest = checksum_of(key);
            by_home[job_.home_of(key)].append(reinterpret_cast<char const*>(&digest), sizeof digest);
        });
        header const kept{.kind = kind::kept, .rank = job_.server_of(job_.mine)};
        for (std::size_t step = 0; step < by_home.size(); ++step) {
            std::size_t const home = (job_.mine + step) % by_home.size();
            for (std::size_t at = 0; at < by_home[home].size(); at += max_name_size)
                try_ask(home, {kept, by_home[home].substr(at, max_name_size)});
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
            tell_watchers(name, earlier, true);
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
            tell_watchers(info.name, earlier, false);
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
                if (is_published(found.versions.front())) tell_watchers(name, found, true);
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
        watchers watching;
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

    /// Finds a name's versions. Throws, before anything has changed, if a node that a change needs is silent.
    findings find_versions(std::string const& name) const {
        findings found;
        auto const inquire = [&](std::size_t to, std::uint64_t flags) {
            return unless_dead([&] {
                auto const reply = ask_even_if_lost(to, {{.kind = kind::locate, .flags = flags}, name});
                if (reply.kind == kind::elsewhere) found.versions.push_back(reply);
                if (flags == 0) found.watching = watchers_in(reply);
            });
        };
        found.dead_home = inquire(job_.home_of(name), 0);
        if (found.dead_home) {
            for (std::size_t to = 0; to < job_.nodes.size(); ++to)
                if (!inquire(to, flag::published_only)) found.watching.lasting.push_back(job_.server_of(to));
        } else if (!found.versions.empty() && !found.versions.front().has(flag::from_source)) {
            unless_dead([&] { ask_even_if_lost(job_.node_served_by(found.versions.front().rank), net_.heartbeat()); });
        }
        return found;
    }

    watchers watchers_in(frame const& reply) const {
        return reply.text.empty() ? watchers() : decode<watchers>(reply.text, job_.rank);
    }

    /// Returns whether all have heard.
    bool tell_reachable(std::vector<std::uint64_t> const& servers, frame const& request) const {
        bool have_heard = true;
        for (auto const server : servers) have_heard = try_ask(job_.node_served_by(server), request) && have_heard;
        return have_heard;
    }

    void tell_watchers(std::string const& name, findings const& found, bool may_be_dead) const {
        frame const changed({.kind = kind::changed}, name);
        if (!found.versions.empty() && is_published(found.versions.front())) {
            // A replica is used only while the home names its original, so telling its node only frees its room.
            tell_reachable(found.watching.lasting, changed);
            return;
        }
        for (auto const server : found.watching.lasting)
            if (auto const dead = unless_dead([&] { ask_even_if_lost(job_.node_served_by(server), changed); });
                dead && !may_be_dead)
                std::rethrow_exception(dead);
        if (found.watching.leased.empty()) return;
        // The home hears first, so that it renews no lease of the old version.
        ask_even_if_lost(job_.home_of(name), changed);
        auto const leases_end = after(shared_.lease_time());
        if (!tell_reachable(found.watching.leased, changed)) std::this_thread::sleep_until(leases_end);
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
        if (is_published(notice))
            ask_even_if_lost(job_.node_served_by(notice.rank), {{.kind = kind::drop, .stamp = notice.stamp}, name});
    }

    /// Tells the home. Another rank may have published the name since `find_versions`, and that version goes too.
    void post(std::string const& name, header notice) const {
        notice.kind = kind::notice;
        auto const replaced = ask_even_if_lost(job_.home_of(name), {notice, name});
        if (replaced.stamp != notice.stamp) unless_dead([&] { drop(name, replaced); });
    }

    context const& shared_;
    job_layout const& job_;
    network& net_;
};

} // namespace dataparallel::detail::peer
