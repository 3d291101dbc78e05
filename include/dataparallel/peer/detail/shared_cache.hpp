#pragma once

#include <dataparallel/peer/detail/close_barrier.hpp>
#include <dataparallel/peer/detail/membership.hpp>
#include <dataparallel/peer/detail/reader.hpp>
#include <dataparallel/peer/detail/task_queue.hpp>

#include <shared_mutex>

namespace dataparallel::detail::peer {

inline std::string checked_name(std::string_view name) {
    if (name.size() > max_name_size)
        fail<storage_error>("peer_cache: the name '", name.substr(0, 40), "...' has ", name.size(),
                            " bytes but the limit is ", max_name_size);
    require_file_name(name, "peer_cache");
    return std::string(name);
}

/// All that an open cache runs.
struct open_cache {
    open_cache(any_communicator& comm, context& state, any_storage source, std::string const& root)
        : shared(state),
          from(state, std::move(source)),
          place(comm, state, from, root),
          net(state, place.job(), place.own_node()),
          published(place.job(), net),
          objects(state, place.job(), place.table(), net, published, from),
          presence(state, place.job(), net, comm),
          publisher(state) {
        // A wrong interface or a firewall would otherwise show only as a slow job.
        run_together(comm, [&] {
            auto const& job = place.job();
            try {
                for (auto const to : {job.mine, (job.mine + 1) % job.nodes.size()}) net.ask(to, net.heartbeat());
            } catch (lost_node const& problem) {
                fail<cache_error>(problem.what(), "; set address to an interface on which the hosts reach each other");
            }
        });
    }
    open_cache(open_cache const&) = delete;
    open_cache& operator=(open_cache const&) = delete;

    ~open_cache() {
        publisher.wait();
        shared.stopping = true;
    }

    std::vector<file_info> list(std::string_view folder) const {
        auto const extra = published.list(folder_prefix(folder, "peer_cache"));
        std::vector<file_info> files;
        try {
            files = from.source().list(folder);
        } catch (missing_file_error const&) {
            if (extra.empty()) throw;
        }
        // The cache's directory may lie within the source.
        auto const own_files = message('/', folder_name, '/');
        std::erase_if(files,
                      [&](file_info const& one) { return ('/' + one.name).find(own_files) != std::string::npos; });
        if (from.decodes()) {
            // Ranks start at different files, so that they share the decoding.
            std::size_t const start = mix(static_cast<std::uint64_t>(place.job().rank)) >> 1;
            for (std::size_t done = 0; done < files.size(); ++done) {
                auto& one = files[(start + done) % files.size()];
                one = objects.stat(checked_name(one.name));
            }
        }
        files.insert(files.end(), extra.begin(), extra.end());
        sort_by_name(files);
        files.erase(std::ranges::unique(files, {}, &file_info::name).begin(), files.end());
        return files;
    }

    /// With the home lost, a reader could not tell which of two objects a name means.
    void require_not_in_source(std::string const& name) const {
        try {
            from.source().stat(name);
        } catch (std::exception const&) {
            return; // A user's storage may report a missing file with any error.
        }
        fail<cache_error>("peer_cache: cannot publish '", name, "', since the source has a file of that name; choose ",
                          "another name, or announce that file");
    }

    context& shared;
    source_reader from;
    membership place;
    network net;
    catalog published;
    reader objects;
    close_barrier presence;
    task_queue publisher;
};

/// Lets calls from any thread use the open_cache until it is closed.
class shared_cache {
public:
    shared_cache(any_communicator comm, any_storage source, std::string const& root, peer_cache_options options)
        : comm_(std::move(comm)),
          shared_(std::move(options)),
          parts_(std::make_unique<open_cache>(comm_, shared_, std::move(source), root)),
          job_(parts_->place.job()) {}

    job_layout const& job() const { return job_; }

    template <class Call>
    auto use(Call const& call) {
        // Refusing before the lock is taken keeps a stream of calls from starving `close`.
        std::shared_lock lock(mutex_, std::defer_lock);
        if (!closed_) lock.lock();
        if (closed_) fail<cache_error>("peer_cache: it is closed; call close after the last read");
        return call(*parts_);
    }

    peer_cache_stats stats() const {
        std::shared_lock const lock(mutex_);
        auto all = shared_.stats();
        all.cached = parts_ ? content() : final_content_;
        return all;
    }

    void close() {
        if (closing_.exchange(true)) return;
        std::exception_ptr failure;
        try {
            parts_->publisher.wait();
            parts_->presence.finish(comm_.size());
            run_together(comm_, [&] { parts_->publisher.flush(); });
        } catch (...) {
            failure = std::current_exception();
        }
        closed_ = true;
        std::scoped_lock const lock(mutex_);
        final_content_ = content();
        parts_.reset();
        if (failure) std::rethrow_exception(failure);
    }

private:
    peer_traffic content() const {
        node* const own = parts_->place.own_node();
        return own != nullptr ? own->store().content() : peer_traffic();
    }

    any_communicator comm_;
    context shared_;
    std::unique_ptr<open_cache> parts_;
    job_layout job_;
    mutable std::shared_mutex mutex_;
    std::atomic<bool> closing_ = false;
    std::atomic<bool> closed_ = false;
    peer_traffic final_content_;
};

} // namespace dataparallel::detail::peer
