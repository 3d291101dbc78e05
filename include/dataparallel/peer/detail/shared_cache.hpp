#pragma once

#include <dataparallel/peer/detail/open_cache.hpp>

namespace dataparallel::detail::peer {

/// What the copies of a `peer_cache` share. It lets any thread, and forked children, use the cache until it is closed.
class shared_cache {
public:
    shared_cache(any_communicator comm, any_storage source, std::string const& root, peer_cache_options options)
        : comm_(std::move(comm)) {
        auto const parts = std::make_shared<open_cache>(comm_, std::move(source), std::move(options));
        parts->shared.owner = parts;
        try {
            parts->start(comm_, root);
            job_ = parts->place.job();
            lease_ = std::make_shared<std::shared_ptr<open_cache>>(parts);
        } catch (...) {
            parts->stop(parts->busy_deadline());
            throw;
        }
    }
    shared_cache(shared_cache const&) = delete;
    shared_cache& operator=(shared_cache const&) = delete;

    ~shared_cache() {
        if (lease_) shut((*lease_)->busy_deadline());
    }

    /// The deleter. A forked child never destroys what it inherited, whose threads are gone and may have held mutexes.
    static void destroy(shared_cache* cache) {
        if (!cache->home_.is_inherited()) {
            delete cache;
        } else if (child_client* const own = cache->child_; own != nullptr && !own->home.is_inherited()) {
            delete own;
        }
    }

    job_layout const& job() const { return job_; }

    /// Calls `call(open_cache&)`. A forked child is refused.
    template <class Call>
    auto use(Call const& call) {
        require_parent();
        std::unique_lock lock(mutex_);
        require_open();
        auto const lease = lease_;
        lock.unlock();
        return call(**lease);
    }

    /// Calls `call(client&)`, in a forked child too.
    template <class Call>
    auto query(Call const& call) {
        if (home_.is_inherited()) return call(in_child().calls);
        return use([&](open_cache& parts) { return call(*parts.calls); });
    }

    peer_cache_stats stats() {
        if (home_.is_inherited()) return is_closed_ ? peer_cache_stats() : in_child().shared.stats();
        std::scoped_lock const lock(mutex_);
        return lease_ ? (*lease_)->stats() : final_stats_;
    }

    /// Without a deadline it waits for other ranks without limit, and for the source up to `busy_timeout`.
    void close(std::optional<clock::time_point> deadline) {
        require_parent();
        if (is_closing_.exchange(true)) return;
        auto const parts = *lease_;
        std::exception_ptr stuck;
        try {
            await_own_work(*parts, deadline.value_or(parts->busy_deadline()));
        } catch (cache_error const&) {
            stuck = std::current_exception();
        }
        std::exception_ptr failure;
        try {
            await_others(*parts, deadline, stuck);
        } catch (...) {
            failure = std::current_exception();
        }
        auto const left_behind = shut(stuck ? clock::now() : deadline.value_or(parts->busy_deadline()));
        if (stuck || failure) std::rethrow_exception(stuck ? stuck : failure);
        if (!left_behind.empty()) report_stuck(left_behind);
    }

private:
    /// It takes only what never changes from its parent's cache.
    struct child_client {
        explicit child_client(open_cache const& parent)
            : shared(parent.shared.options, true),
              from(shared, parent.from.source()),
              calls(shared, parent.place, from, nullptr) {}
        child_client(child_client const&) = delete;
        child_client& operator=(child_client const&) = delete;
        ~child_client() { shared.stopping = true; }

        os::home_process home;
        context shared;
        source_reader from;
        client calls;
    };

    void require_parent() const {
        if (home_.is_inherited())
            fail<config_error>("peer_cache: this process is a forked child of the one that made the cache, so it may ",
                               "only read; publish, announce, withdraw, flush, hold and close in the parent");
    }

    void require_open() const {
        if (is_closed_) fail<cache_error>("peer_cache: it is closed; call close after the last read");
    }

    /// It takes no lock. `lease_` is whole, since it changes only after `is_closed_` has.
    child_client& in_child() {
        require_open();
        for (child_client* seen = child_;;) {
            if (seen != nullptr && !seen->home.is_inherited()) return *seen;
            auto made = std::make_unique<child_client>(**lease_);
            if (child_.compare_exchange_strong(seen, made.get())) return *made.release();
        }
    }

    [[noreturn]] static void report_stuck(std::string const& call) {
        fail<cache_error>("peer_cache: it has been ", call,
                          ", and is closed without that call; check the source and the ",
                          "decoder, or raise busy_timeout or the timeout of close");
    }

    static void await_own_work(open_cache& parts, clock::time_point deadline) {
        parts.tasks->wait(deadline);
        std::string call;
        auto const have_ended = [&, start = clock::now()] {
            call = parts.from.oldest_call(start);
            return call.empty();
        };
        if (!poll_until(deadline, have_ended)) report_stuck(call);
    }

    void await_others(open_cache& parts, std::optional<clock::time_point> deadline, std::exception_ptr const& stuck) {
        // The others' deadlines pass at about the same time, so they may no longer come to the collective.
        if (stuck && deadline) return parts.closing->give_up();
        parts.closing->finish(deadline.value_or(clock::time_point::max()));
        run_together(comm_, [&] {
            if (stuck) std::rethrow_exception(stuck);
            parts.tasks->throw_first_failure();
        });
    }

    /// Refuses further calls, lets those under way end, and stops. Returns what `open_cache::stop` does.
    std::string shut(clock::time_point deadline) {
        std::unique_lock lock(mutex_);
        is_closed_ = true;
        auto const parts = *lease_;
        std::weak_ptr const calls = lease_;
        lease_.reset();
        final_stats_ = parts->stats();
        lock.unlock();
        poll_until(deadline, [&] { return calls.expired(); });
        parts->tasks->try_wait(deadline);
        auto left_behind = parts->stop(deadline);
        lock.lock();
        final_stats_ = parts->stats();
        return left_behind;
    }

    os::home_process home_;
    any_communicator comm_;
    job_layout job_;
    std::mutex mutex_;
    /// Each call has a copy, so the outer count tells when the calls have ended. The cache's own threads use the inner.
    std::shared_ptr<std::shared_ptr<open_cache>> lease_;
    std::atomic<bool> is_closing_ = false;
    std::atomic<bool> is_closed_ = false;
    std::atomic<child_client*> child_ = nullptr;
    peer_cache_stats final_stats_;
};

} // namespace dataparallel::detail::peer
