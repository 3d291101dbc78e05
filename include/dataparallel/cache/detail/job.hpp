#pragma once

#include <dataparallel/cache/detail/build_lock.hpp>
#include <dataparallel/cache/detail/result_maker.hpp>
#include <dataparallel/cache/detail/step_runner.hpp>

#include <sys/random.h>

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <thread>
#include <utility>

namespace dataparallel::detail {

/// What to build: parts, a last step, or both.
struct cache_recipe {
    std::uint64_t parts = 0;
    std::function<void(std::uint64_t, disk::path const&)> build_part;
    std::function<void(disk::path const& parts, disk::path const& staging)> finish;

    std::string full_key(std::string const& key) const {
        return parts == 0 ? key : message(key, '\n', parts, finish ? " parts, merged" : " parts");
    }
};

/// One rank's share of one call of `build_once`. The member functions that are not const are collective.
class cache_job {
public:
    cache_job(any_communicator const& comm, disk::path const& directory, build_once_options const& options,
              cache_recipe const& recipe)
        : comm_(comm),
          options_(options),
          recipe_(recipe),
          steps_(comm, options),
          entries_(directory, recipe.full_key(options.key), [this] { steps_.check_stop(); }) {}
    cache_job(cache_job const&) = delete;
    cache_job& operator=(cache_job const&) = delete;
    /// Parts are always kept, and a whole build unless a function of the user's threw.
    ~cache_job() {
        if (!lock_ || home_.is_inherited()) return;
        if (recipe_.parts == 0 && (!work_.has_results() || (steps_.has_failed() && !is_built_everywhere_)))
            remove_tree(work_.root);
        leader_file_.remove();
        // If another job has published meanwhile, no later build will come to remove what is kept.
        lock_.release(/*keep_file=*/disk::is_present(entries_.published().manifest));
    }

    disk::path run() {
        if (is_lacking_anywhere()) {
            elect();
            lock();
            build();
            publish();
        }
        return entries_.published().files;
    }

private:
    bool is_lacking_anywhere() {
        bool is_slow = false;
        steps_.run_quick([&] {
            is_slow = options_.verify || entries_.has_many_files() || entries_.has_debris();
            if (!is_slow) is_lacking_ = !check_published().is_whole();
        });
        std::array<int, 2> any{is_slow, is_lacking_};
        all_reduce(comm_, std::span<int>(any), op::max);
        if (any[0] == 0) return any[1] != 0;
        steps_.run_slow(cache_stage::checking, is_slow, [&] {
            is_lacking_ = !check_published().is_whole();
            // This comes before anything is written, since it may be the debris that fills the disk.
            if (build_lock held; entries_.has_debris() && held.try_take(entries_.lock_name()))
                held.release(entries_.remove_debris(!is_lacking_));
        });
        return is_any_rank(is_lacking_);
    }

    /// Finds one leader on each storage that lacks the cache, and with parts also every rank's leader.
    void elect() {
        if (::getentropy(&token_, sizeof token_) != 0)
            token_ = static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
        broadcast(comm_, token_, 0);
        work_ = entries_.work_of(call());
        auto const name = entries_.leader_name(call());
        steps_.run_quick([&] { is_leader_ = is_lacking_ && leader_file_.try_create(name, comm_.rank()); });
        if (recipe_.parts == 0) return;
        steps_.run_slow(cache_stage::queueing, is_lacking_, [&] {
            await([&] {
                leader_ = leader_file::rank_in(name);
                bool const is_known = leader_ >= 0 && leader_ < comm_.size();
                return inspection{{}, is_known ? "" : "the ranks that share the directory cannot be seen"};
            });
        });
    }

    /// All leaders get their locks or none does: two jobs that each held one would wait for each other for ever.
    void lock() {
        auto const start = step_runner::clock::now();
        std::chrono::microseconds pause(1000);
        for (std::uint64_t round = 0;; ++round, pause = step_runner::longer(pause)) {
            steps_.run_quick([&] {
                if (!is_leader_ || lock_.try_take(entries_.lock_name())) return;
                if (options_.lock_timeout && step_runner::since(start) >= *options_.lock_timeout)
                    fail<cache_error>("another job still holds '", entries_.lock_name().native(), "' after ",
                                      options_.lock_timeout->count(),
                                      " ms; raise lock_timeout, or end that job if it is stopped or stuck");
            });
            if (!is_any_rank(is_leader_ && !lock_)) break;
            lock_.release();
            auto const percent = static_cast<int>(50 + digest_of(token_, round) % 100); // Out of step with other jobs.
            steps_.sleep(cache_stage::queueing, pause * percent / 100);
        }
        steps_.run_slow(cache_stage::checking, is_leader_, [&] {
            needs_publishing_ = !check_published().is_whole();
            if (!needs_publishing_) return;
            entries_.remove_debris(false);
            is_builder_ = !recipe_.finish || !result_maker(entries_, work_).try_reuse(&work_folder::whole_result);
        });
    }

    void build() {
        if (recipe_.parts != 0) build_parts();
        steps_.run_slow(cache_stage::building, is_builder_, [&] {
            manifest all{entries_.key(), {}};
            for (std::uint64_t part = 0; part < recipe_.parts; ++part)
                for (auto& file : await([&] { return entries_.check(work_.part_result(part), false); }).files)
                    all.files.push_back({message(part, '/', file.name), file.size, file.checksum});
            if (!recipe_.finish) return write_manifest(work_.parts() / "manifest", all);
            steps_.check_stop();
            result_maker(entries_, work_).build(&work_folder::whole_result, [&](disk::path const& staging) {
                recipe_.finish(work_.parts() / "files", staging);
                int const last_error = errno;
                require_own_work();
                errno = last_error;
            });
        });
        is_built_everywhere_ = true;
    }

    void build_parts() {
        auto const everyone = all_gather(comm_, std::pair(leader_, is_builder_));
        bool const takes_part = is_lacking_ && everyone[static_cast<std::size_t>(leader_)].second;
        auto const on_my_storage_before = [&](int rank) {
            return static_cast<std::uint64_t>(std::count_if(everyone.begin(), everyone.begin() + rank,
                                                            [&](auto const& other) { return other.first == leader_; }));
        };
        auto const first = on_my_storage_before(comm_.rank());
        auto const stride = on_my_storage_before(comm_.size());
        steps_.expect_parts(is_builder_ ? recipe_.parts : 0);
        steps_.run_slow(cache_stage::building, takes_part && first < recipe_.parts, [&] {
            result_maker maker(entries_, work_);
            for (auto part = first; part < recipe_.parts; part += stride) {
                steps_.check_stop();
                make_part(maker, part);
                steps_.count_part();
            }
        });
    }

    void publish() {
        steps_.run_slow(cache_stage::publishing, is_leader_, [&] {
            if (needs_publishing_ &&
                !entries_.publish(recipe_.finish ? work_.whole() : work_.parts(), call(), options_.verify))
                await([&] { return check_published(); });
            remove_tree(work_.root);
            leader_file_.remove();
            lock_.release(entries_.remove_debris(true));
        });
        steps_.run_slow(cache_stage::publishing, is_lacking_ && !is_leader_,
                        [&] { await([&] { return check_published(); }); });
    }

    bool is_any_rank(bool mine) { return all_reduce(comm_, mine ? 1 : 0, op::max) != 0; }

    std::string call() const { return to_hex(token_); }
    inspection check_published() const { return entries_.check(entries_.published(), options_.verify); }

    void make_part(result_maker& maker, std::uint64_t part) const {
        auto const locate = [part](work_folder const& work) { return work.part_result(part); };
        if (maker.try_reuse(locate)) return;
        try {
            maker.build(locate, [&](disk::path const& staging) { recipe_.build_part(part, staging); });
        } catch (...) {
            std::throw_with_nested(cache_error(message("part ", part, ": ", what_of(std::current_exception()))));
        }
    }

    /// Another job that takes this one for dead may move its parts away under a running merge.
    void require_own_work() const {
        if (auto const name = entries_.leader_name(call()); recipe_.parts != 0 && leader_file::is_gone(name))
            fail<cache_error>("'", name.native(), "' was removed during the build, as it is when a job is stopped ",
                              "for an hour; run again");
    }

    /// Waits for what another node has written.
    manifest await(std::function<inspection()> const& look) const {
        auto const start = step_runner::clock::now();
        for (std::chrono::microseconds pause(1000);; pause = step_runner::longer(pause)) {
            steps_.check_stop();
            auto const waited = step_runner::since(start);
            auto seen = look();
            if (seen.is_whole()) return std::move(seen.found);
            if (waited >= options_.visibility_timeout)
                fail<cache_error>("what another rank wrote has not shown here after ",
                                  options_.visibility_timeout.count(), " ms: ", seen.fault,
                                  "; raise visibility_timeout if the file system is that slow");
            std::this_thread::sleep_for(pause);
        }
    }

    any_communicator comm_;
    build_once_options const& options_;
    cache_recipe const& recipe_;
    os::home_process home_;
    step_runner steps_;
    cache_entries entries_;
    work_folder work_;
    build_lock lock_;
    leader_file leader_file_;
    std::uint64_t token_ = 0; // Tells this call from all others.
    int leader_ = -1;
    bool is_lacking_ = false;
    bool is_leader_ = false;
    bool needs_publishing_ = false; // A leader whose storage still lacked the cache once it had the lock.
    bool is_builder_ = false;       // Such a leader that found no finished build either.
    bool is_built_everywhere_ = false;
};

} // namespace dataparallel::detail
