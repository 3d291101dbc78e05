#pragma once

// Needs Boost.Asio and xxHash: link dataparallel::peer. Not in the umbrella header.

#include <dataparallel/comm/deadline.hpp>
#include <dataparallel/peer/detail/holding.hpp>
#include <dataparallel/peer/detail/shared_cache.hpp>
#include <dataparallel/peer/options.hpp>

namespace dataparallel {

/// Keeps an object from being evicted while it, or a copy of it, lives. It may outlive the cache.
class [[nodiscard]] cache_hold {
public:
    cache_hold() = default;

    /// The plain file of a hold with `local_file`, and otherwise empty. It is for reading only.
    std::filesystem::path const& path() const { return path_; }

private:
    friend class peer_cache;
    explicit cache_hold(std::shared_ptr<void> release) : release_(std::move(release)) {}

    std::shared_ptr<void> release_;
    std::filesystem::path path_;
};

/// A storage that keeps another's files on the nodes' own disks, so that the job reads each of them from there once.
/// Copies share the cache. Any thread may call anything but `close`, which uses the communicator.
/// Destroying the last copy without `close` stops serving at once, and the other nodes go on without this one.
/// It waits up to `busy_timeout` for the source and the decoder, and leaves behind a call that takes longer.
/// A forked child may read, list and find; the rest throws there, and destroying its copy changes nothing.
class peer_cache {
public:
    /// Collective. Every rank's `source` has the same files. `comm` must live until `close`.
    template <class S>
        requires storage<std::remove_cvref_t<S>>
    peer_cache(any_communicator comm, S&& source, peer_cache_options options) {
        std::string root;
        if constexpr (requires { std::filesystem::path(source.root()); })
            root = (std::filesystem::path(source.root()) / "").lexically_normal().string();
        using detail::peer::shared_cache;
        cache_ = {new shared_cache(std::move(comm), std::forward<S>(source), root, std::move(options)),
                  shared_cache::destroy};
    }

    /// The source's files and the published objects, sorted by name. With a decoder, learning their sizes decodes them;
    /// to start without that, give the source's list to `file_records` with `late_sizes`.
    std::vector<file_info> list(std::string_view folder) const {
        return cache_->query([&](client& my) { return my.list(folder); });
    }

    file_info stat(std::string_view name) const {
        return cache_->query([&](client& my) { return my.objects.stat(checked(name)); });
    }

    /// The first read of any part of a small file, or of a large one's chunk, fetches all of that if there is room.
    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        cache_->query([&](client& my) { my.objects.read(checked(name), offset, out); });
    }

    /// Fetches an object if there is room, and keeps it while the result lives. With `local_file` it keeps a plain copy
    /// on this node instead, evicts others for it, and throws `cache_error` if it does not fit.
    cache_hold hold(std::string_view name, hold_options const& options = {}) const {
        auto const object = checked(name);
        auto const taken = std::make_shared<detail::peer::holding>();
        auto const release = [weak = std::weak_ptr(cache_), taken](void*) {
            try {
                if (auto const open = weak.lock()) open->use([&](parts& my) { taken->release(my.calls->published); });
            } catch (error const&) { // NOLINT(bugprone-empty-catch): a closed cache holds nothing, nor does a child
            }
        };
        cache_hold held({nullptr, release});
        cache_->use([&](parts& my) {
            client const& calls = *my.calls;
            if (options.local_file)
                held.path_ = taken->open_plain(my.shared, job(), calls.published, calls.objects, object);
            else
                taken->keep(job(), calls.published, calls.objects, object);
        });
        return held;
    }

    /// Keeps `bytes` on this node, where all ranks can read them, until they are withdrawn or replaced; later jobs with
    /// the same `key` too. Throws `cache_error` if they do not fit, if the source has that name, or if the name's home
    /// or the holder of an earlier version is silent.
    void publish(std::string_view name, std::span<std::byte const> bytes, publish_options const& options = {}) const {
        cache_->use([&](parts& my) {
            auto const object = checked(name);
            if (!options.background) {
                my.tasks->wait(my.busy_deadline());
                return my.calls->publish(object, bytes, options.fsync);
            }
            my.tasks->add(detail::message("publishing '", object, '\''),
                          [&my, object, copy = std::vector(bytes.begin(), bytes.end()), durable = options.fsync] {
                              my.calls->publish(object, copy, durable);
                          });
        });
    }

    /// Publishes a file that this rank has finished writing into the source. Only the notice travels.
    void announce(std::string_view name) const {
        cache_->use([&](parts& my) { my.calls->published.announce(my.from.stat(checked(name))); });
    }

    /// Removes a published object, or the notice of an announced one. Returns whether there was one.
    /// Throws `cache_error` if its holder cannot be reached.
    bool withdraw(std::string_view name) const {
        return cache_->use([&](parts& my) {
            my.tasks->wait(my.busy_deadline());
            return my.calls->published.withdraw(checked(name));
        });
    }

    /// Waits up to `busy_timeout` for this rank's background publishes, and throws the first failure among them.
    void flush() const {
        cache_->use([](parts& my) {
            my.tasks->wait(my.busy_deadline());
            my.tasks->throw_first_failure();
        });
    }

    /// Empty unless a rank has published or announced the name.
    std::optional<publication> find(std::string_view name) const {
        auto const notice = cache_->query([&](client& my) { return my.published.locate(checked(name)); });
        if (!notice) return std::nullopt;
        bool const in_source = notice->has(detail::peer::flag::from_source);
        return publication{static_cast<int>(notice->rank), notice->size, in_source,
                           !in_source && notice->sequence == 0};
    }

    /// Throws `cache_error` if no rank of this job has published or announced the name in time.
    publication wait_for(std::string_view name, std::chrono::milliseconds timeout) const {
        std::optional<publication> found;
        detail::peer::poll_until(detail::peer::after(timeout), [&] {
            found = find(name);
            return found && !found->from_earlier_job;
        });
        if (found && !found->from_earlier_job) return *found;
        detail::fail<cache_error>("peer_cache: no rank has published '", name, "' in ", timeout.count(),
                                  " ms; check its producer, or wait longer",
                                  found ? ". An earlier job did: to accept its object, call find first" : "");
    }

    /// The rank that serves a name's home, which keeps the file or knows where it is.
    int home_of(std::string_view name) const { return job().nodes[job().home_of(name)].rank; }
    /// The rank that serves this rank's node.
    int serving_rank() const { return job().nodes[job().mine].rank; }
    /// How many the job has.
    int nodes() const { return static_cast<int>(job().nodes.size()); }
    /// Where this rank's node listens.
    std::string address() const { return job().nodes[job().mine].endpoint.address().to_string(); }
    /// Where this rank's node listens, at `address()`.
    std::uint16_t port() const { return job().nodes[job().mine].endpoint.port(); }

    /// Also after `close`. A forked child counts its own reads, from 0.
    peer_cache_stats stats() const { return cache_->stats(); }

    /// Collective. Serves the others until every rank has called it, however long they work. Throws `comm_error` if a
    /// rank is dead or silent. It throws `cache_error` and names the file if a call of the source or the decoder does
    /// not end in `busy_timeout`; what that call uses must live until it returns. The cache is closed even if this
    /// throws.
    void close() { cache_->close(std::nullopt); }

    /// The same, but it gives up on the other ranks, the source and the decoder after `timeout` in all.
    void close(std::chrono::milliseconds timeout) { cache_->close(detail::peer::after(timeout)); }

private:
    using client = detail::peer::client;
    using parts = detail::peer::open_cache;

    static std::string checked(std::string_view name) { return detail::peer::checked_name(name); }
    detail::peer::job_layout const& job() const { return cache_->job(); }

    std::shared_ptr<detail::peer::shared_cache> cache_;
};

} // namespace dataparallel
