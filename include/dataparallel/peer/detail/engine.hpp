#pragma once

#include <dataparallel/peer/detail/background.hpp>
#include <dataparallel/peer/detail/membership.hpp>
#include <dataparallel/peer/detail/reader.hpp>
#include <dataparallel/peer/detail/roll_call.hpp>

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
struct machinery {
    machinery(any_communicator& comm, context& state, any_storage source, std::string const& root)
        : shared(state),
          from(state, std::move(source)),
          place(comm, state, from, root),
          net(state, place.job()),
          published(place.job(), net, place.own_node()),
          objects(state, place.job(), place.table(), net, published, from),
          presence(state, place.job(), net, place.own_node(), comm) {
        // A wrong interface or a firewall would otherwise show only as a slow job.
        run_together(comm, [&] {
            auto const& job = place.job();
            try {
                for (auto const to : {job.mine, (job.mine + 1) % job.nodes.size()})
                    if (published.served_here(to) == nullptr) net.ask(to, net.greeting());
            } catch (lost_node const& problem) {
                fail<cache_error>(problem.what(), "; set address to an interface on which the hosts reach each other");
            }
        });
    }
    machinery(machinery const&) = delete;
    machinery& operator=(machinery const&) = delete;

    ~machinery() {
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
    origin from;
    membership place;
    network net;
    catalog published;
    reader objects;
    roll_call presence;
    background publisher;
};

/// Lets calls from any thread use the machinery until it is closed.
class engine {
public:
    engine(any_communicator comm, any_storage source, std::string const& root, peer_cache_options options)
        : comm_(std::move(comm)),
          shared_(std::move(options)),
          parts_(std::make_unique<machinery>(comm_, shared_, std::move(source), root)),
          job_(parts_->place.job()) {}

    roster const& job() const { return job_; }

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
    std::unique_ptr<machinery> parts_;
    roster job_;
    mutable std::shared_mutex mutex_;
    std::atomic<bool> closing_ = false;
    std::atomic<bool> closed_ = false;
    peer_traffic final_content_;
};

} // namespace dataparallel::detail::peer
