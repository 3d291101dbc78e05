#pragma once

#include <dataparallel/comm/guards.hpp>
#include <dataparallel/peer/detail/address.hpp>
#include <dataparallel/peer/detail/directory.hpp>
#include <dataparallel/peer/detail/job_layout.hpp>
#include <dataparallel/peer/detail/node.hpp>

#include <set>

namespace dataparallel::detail::peer {

/// One rank's place in the job: who the nodes are, and the folder and the table that it shares with its node.
class membership {
public:
    /// Collective.
    membership(any_communicator& comm, context const& shared) : shared_(shared) {
        auto const& options = shared.options;
        run_together(comm, [&] { check(options); });
        check_agreement(comm, std::pair(options.key, static_cast<bool>(options.decode)),
                        "the peer cache's key and whether it decodes");
        check_agreement(comm, options.timeout, "the peer cache's timeout");
        check_agreement(comm, std::pair(static_cast<int>(options.placement), options.chunk_bytes.value()),
                        "the peer cache's placement and chunk_bytes");
        auto const hosts = all_gather(comm, run_together(comm, [] { return host_identity("net"); }));
        is_one_host_ = std::ranges::count(hosts, hosts.front()) == std::ssize(hosts);
        job_.rank = comm.rank();

        auto secrets = run_together(comm, [] { return std::array{random_word(), random_word(), random_word()}; });
        broadcast(comm, secrets);
        job_.token = {secrets[0], secrets[1]};
        find_nodes(comm, secrets[2]);
        share_table(comm);
    }

    job_layout const& job() const { return job_; }
    hit_table& table() { return table_; }
    hit_table const& table() const { return table_; }
    os::file const& folder() const { return folder_; }
    /// The ranks of this one's node.
    std::vector<std::uint64_t> const& neighbours() const { return neighbours_; }
    bool serves() const { return job_.nodes[job_.mine].rank == job_.rank; }
    asio::ip::address address() const { return listening_address(shared_.options.address, is_one_host_); }

    /// Lets another job use the folder.
    void unlock() { lock_.reset(); }

    /// Collective. Only the serving ranks' count.
    void share_endpoints(any_communicator& comm, tcp::endpoint const& mine) {
        auto const all = all_gather(comm, std::pair(mine.address().to_string(), mine.port()));
        for (auto& one : job_.nodes) {
            auto const& [address, port] = all[static_cast<std::size_t>(one.rank)];
            one.endpoint = {asio::ip::make_address(address), port};
        }
    }

    /// Collective. Tells the homes what earlier jobs published. Of two objects with one name, the later is kept.
    void share_notices(any_communicator& comm, node* own) const {
        std::vector<std::tuple<std::int64_t, std::string, std::uint64_t, std::uint64_t, std::uint64_t>> mine;
        if (own != nullptr)
            for (auto const& what : own->store().published())
                mine.emplace_back(what->modified, what->name, what->size, what->stamp, job_.rank);
        auto const by_rank = all_gather(comm, mine);
        if (own == nullptr) return;
        decltype(mine) all;
        for (auto const& some : by_rank) all.insert(all.end(), some.begin(), some.end());
        std::ranges::sort(all, std::greater());
        std::set<std::string_view> seen;
        for (auto const& [modified, name, size, stamp, rank] : all) {
            header const notice{.kind = kind::notice, .size = size, .modified = modified, .stamp = stamp, .rank = rank};
            if (!seen.insert(name).second) {
                if (std::cmp_equal(rank, job_.rank)) own->store().remove(name, stamp);
            } else if (job_.home_of(name) == job_.mine) {
                own->home().replace_notice({notice, name});
            }
        }
    }

private:
    /// Ranks find out that they share a folder by what they read in it, since paths and host names can mislead.
    void find_nodes(any_communicator& comm, std::uint64_t job) {
        run_together(comm, [&] {
            job_.folder = make_folder(shared_.options.directory);
            folder_ = open_file(job_.folder, O_PATH | O_DIRECTORY);
            lock_ = lock_folder(job_.folder);
            if (!lock_) return;
            auto const earlier = read_record(job_.folder);
            write_record(job_.folder,
                         {earlier ? earlier->id : random_word(), job, static_cast<std::uint64_t>(job_.rank)});
        });
        auto record = run_together(comm, [&] {
            auto const found = read_record(job_.folder);
            if (!found || found->job != job)
                fail<cache_error>("peer_cache: '", job_.folder, "' is in use by another job or another cache; close ",
                                  "that one, or give each its own directory");
            return *found;
        });
        auto const all = all_gather(comm, std::array{record.id, record.rank, shared_.options.capacity.value()});
        std::set<std::uint64_t> ids;
        for (std::size_t rank = 0; rank < all.size(); ++rank) {
            auto [id, serving, capacity] = all[rank];
            if (capacity != all.at(serving)[2])
                fail<config_error>("peer_cache: ranks ", serving, " and ", rank, " share a directory but give it ",
                                   "capacities of ", all[serving][2], " and ", capacity, "; give both the node's");
            if (serving == record.rank) neighbours_.push_back(rank);
            if (serving != rank) continue;
            while (!ids.insert(id).second) id = mix(id + golden_gamma); // One folder is a copy of another.
            job_.nodes.push_back({.id = id, .rank = static_cast<int>(rank)});
        }
        job_.mine = job_.node_served_by(record.rank);
        run_together(comm, [&] {
            auto const& mine = job_.nodes[job_.mine];
            if (mine.rank == job_.rank && std::exchange(record.id, mine.id) != mine.id)
                write_record(job_.folder, record);
        });
    }

    void share_table(any_communicator& comm) {
        int const serving = job_.nodes[job_.mine].rank;
        std::uint64_t const capacity = shared_.options.capacity;
        auto const mine = run_together(
            comm, [&] { return std::pair(host_identity("ipc"), serving == job_.rank ? table_.create(capacity) : -1); });
        auto const [host, id] = all_gather(comm, mine)[static_cast<std::size_t>(serving)];
        if (serving != job_.rank && host == mine.first) table_.attach(id, capacity);
    }

    context const& shared_;
    job_layout job_;
    bool is_one_host_ = false;
    std::vector<std::uint64_t> neighbours_;
    std::unique_ptr<os::file_lock> lock_;
    os::file folder_;
    hit_table table_;
};

} // namespace dataparallel::detail::peer
