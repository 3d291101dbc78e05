#pragma once

#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/peer/detail/client.hpp>
#include <dataparallel/peer/detail/close_barrier.hpp>
#include <dataparallel/peer/detail/server.hpp>
#include <dataparallel/peer/detail/task_queue.hpp>

namespace dataparallel::detail::peer {

/// All that a rank's open cache runs. Every thread that may be in the source shares its ownership, so that `stop` can
/// leave one behind. After `stop`, any thread may destroy it.
struct open_cache {
    /// Collective. It starts no thread.
    open_cache(any_communicator& comm, any_storage source, peer_cache_options options)
        : shared(std::move(options)), from(shared, std::move(source)), place(comm, shared) {}

    /// Collective. `root` tells sources apart, where the storage has one. Call `stop` even if this throws.
    void start(any_communicator& comm, std::string const& root) {
        if (place.serves()) shared.threads += 2 * shared.options.max_transfers.value() + 1;
        asio::ip::address address;
        run_together(comm, [&] {
            tasks = std::make_unique<task_queue>(shared);
            if (!place.serves()) return;
            address = place.address();
            open_node(digest_of(shared.options.key, from.decodes(), root));
        });
        await_tasks(comm);
        run_together(comm, [&] {
            if (own) serving = std::make_unique<server>(shared, *own, address, place.job().token);
        });
        place.share_endpoints(comm, serving ? serving->endpoint() : tcp::endpoint());
        place.share_notices(comm, own.get());
        run_together(comm, [&] {
            calls = std::make_unique<client>(shared, place, from, own.get());
            closing = std::make_unique<close_barrier>(shared, place.job(), calls->net, from, comm);
            check_reach();
            if (!own) return;
            own->copy_from_peers(std::bind_front(&transfer::read_original, &calls->objects.nodes()));
            if (follows_readers())
                tasks->add("reporting the copies", [this] { calls->published.report_kept(own->store()); });
        });
        if (follows_readers()) await_tasks(comm);
    }

    /// Stops serving and frees the folder. If a call of the source or the decoder still runs at the deadline, it is
    /// left behind, and the result describes it.
    std::string stop(clock::time_point deadline) {
        shared.stopping = true;
        if (serving) serving->stop();
        closing.reset();
        if (calls) calls->net.stop();
        std::string stuck;
        poll_until(deadline, [&] {
            stuck = from.oldest_call();
            return stuck.empty();
        });
        // Threads that are not in the user's code end at once.
        auto const last_moment = stuck.empty() ? after(shared.options.timeout) : clock::now();
        if (serving) serving->join(last_moment);
        if (tasks) tasks->join(last_moment);
        place.unlock();
        return stuck;
    }

    /// The end of a wait that has no deadline of its own.
    clock::time_point busy_deadline() const { return after(shared.options.busy_timeout); }

    peer_cache_stats stats() const {
        auto all = shared.stats();
        if (own) all.cached = own->store().content();
        return all;
    }

    context shared;
    source_reader from;
    membership place;
    std::unique_ptr<node> own; ///< This and `serving` are null unless this rank serves its node.
    std::unique_ptr<server> serving;
    std::unique_ptr<client> calls;
    std::unique_ptr<close_barrier> closing;
    std::unique_ptr<task_queue> tasks;

private:
    bool follows_readers() const { return shared.options.placement == peer_placement::first_reader; }

    /// Work on a large folder takes long. Ranks keep meeting meanwhile, so the communicator names one that stops.
    void await_tasks(any_communicator& comm) const {
        for (int all_are_ready = 0; all_are_ready == 0;)
            all_are_ready = all_reduce(comm, tasks->try_wait(after(wait_slice)) ? 1 : 0, op::min);
        run_together(comm, [&] { tasks->throw_first_failure(); });
    }

    bool belongs_here(object const& what) const {
        auto const& options = shared.options;
        part const form = part_in(what.name);
        if (form != part::whole && chunk_in(what.name).chunk_bytes != options.chunk_bytes.value()) return false;
        return follows_readers() || place.job().home_of(what.name) == place.job().mine;
    }

    void open_node(std::uint64_t key) {
        auto const& job = place.job();
        own = std::make_unique<node>(shared, from, place.table(), job.folder, key, job.rank);
        for (auto const rank : place.neighbours()) own->ranks().expect(rank);
        tasks->add("reading the folder", [this, &job, key] {
            own->store().adopt(scan_folder(job.folder, shared), key,
                               [this](object const& what) { return belongs_here(what); });
        });
    }

    /// A wrong interface or a firewall would otherwise show only as a slow job.
    void check_reach() const {
        auto const& job = place.job();
        try {
            for (auto const to : {job.mine, (job.mine + 1) % job.nodes.size()})
                calls->net.ask(to, calls->net.heartbeat());
        } catch (lost_node const& problem) {
            fail<cache_error>(problem.what(), "; set address to an interface on which the hosts reach each other");
        }
    }
};

} // namespace dataparallel::detail::peer
