#pragma once

#include <dataparallel/cache/detail/site.hpp>
#include <dataparallel/cache/detail/vigil.hpp>

#include <sys/random.h>

#include <functional>
#include <thread>
#include <vector>

namespace dataparallel::detail {

/// What to build: parts, a last step, or both.
struct cache_recipe {
    std::uint64_t parts = 0;
    std::function<void(std::uint64_t, disk::path const&)> build_part;
    std::function<void(disk::path const& parts, disk::path const& staging)> finish;
};

/// One rank's share of one call of `build_once`. The member functions that are not const are collective.
class cache_job {
public:
    cache_job(any_communicator const& comm, build_once_options const& options, cache_recipe const& recipe)
        : comm_(comm),
          options_(options),
          recipe_(recipe),
          vigil_(comm, options),
          site_(options.directory, recipe.parts == 0 ? options.key
                                                     : message(options.key, '\n', recipe.parts,
                                                               recipe.finish ? " parts, merged" : " parts")) {}
    cache_job(cache_job const&) = delete;
    cache_job& operator=(cache_job const&) = delete;
    ~cache_job() {
        if (!lock_) return;
        disk::discard(recipe_.parts == 0 ? site_.work() : site_.scratch());
    }

    disk::path run() {
        without_deadline const patience(comm_);
        auto const look = [&] {
            is_lacking_ = !site_.check(options_.verify).is_whole();
            if (!is_lacking_ && site_.has_debris()) try_tidying();
        };
        if (options_.verify)
            vigil_.patiently(cache_stage::checking, true, look);
        else
            vigil_.briefly(look);
        if (is_any_rank(is_lacking_)) {
            elect();
            lock();
            build();
            publish();
        }
        return site_.home() / "files";
    }

private:
    /// Finds one leader on each storage that lacks the cache, and with parts also every rank's leader.
    void elect() {
        if (::getentropy(&token_, sizeof token_) != 0)
            token_ = static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
        broadcast(comm_, token_, 0);
        claim ballot;
        vigil_.briefly([&] { is_leader_ = is_lacking_ && site_.try_lead(token_, comm_.rank(), ballot); });
        if (recipe_.parts == 0) return;
        vigil_.patiently(cache_stage::queueing, is_lacking_, [&] {
            await([&] {
                leader_ = site_.leader(token_);
                bool const is_known = leader_ >= 0 && leader_ < comm_.size();
                return inspection{{}, is_known ? "" : "the ranks that share the directory cannot be seen"};
            });
        });
    }

    /// All leaders get their locks or none does: two jobs that each held one would wait for each other for ever.
    void lock() {
        std::chrono::microseconds pause(1000);
        for (std::uint64_t round = 0;; ++round, pause = vigil::longer(pause)) {
            vigil_.briefly([&] {
                if (is_leader_) site_.try_lock(lock_);
            });
            if (!is_any_rank(is_leader_ && !lock_)) break;
            lock_.release();
            auto const percent = static_cast<int>(50 + digest_of(token_, round) % 100); // Out of step with other jobs.
            vigil_.rest(cache_stage::queueing, pause * percent / 100);
        }
        vigil_.patiently(cache_stage::checking, is_leader_, [&] {
            is_builder_ = !site_.check(options_.verify).is_whole();
            site_.sweep();
        });
    }

    void build() {
        if (recipe_.parts != 0) build_parts();
        vigil_.patiently(cache_stage::building, is_builder_, [&] {
            manifest all{site_.key(), {}};
            for (std::uint64_t part = 0; part < recipe_.parts; ++part)
                for (auto& file : await([&] { return check_part(part, false); }).files)
                    all.files.push_back({message(part, '/', file.name), file.size, file.checksum});
            sealed_ = recipe_.finish ? staging("whole") : site_.kept_parts();
            if (recipe_.finish)
                all = fill(sealed_ / "files", site_.key(),
                           [&](disk::path const& folder) { recipe_.finish(site_.kept_parts() / "files", folder); });
            disk::write_synced(sealed_ / "manifest", manifest_text(all));
            disk::handle::open(sealed_).sync();
        });
    }

    void build_parts() {
        auto const everyone = all_gather(comm_, std::pair(leader_, is_builder_));
        bool const takes_part = is_lacking_ && everyone[static_cast<std::size_t>(leader_)].second;
        auto const fellows_before = [&](int rank) {
            return static_cast<std::uint64_t>(std::count_if(everyone.begin(), everyone.begin() + rank,
                                                            [&](auto const& other) { return other.first == leader_; }));
        };
        vigil_.expect_parts(is_builder_ ? recipe_.parts : 0);
        vigil_.patiently(cache_stage::building, takes_part,
                         [&, first = fellows_before(comm_.rank()), step = fellows_before(comm_.size())] {
                             for (auto part = first; part < recipe_.parts && !vigil_.is_stopping(); part += step) {
                                 if (!check_part(part, options_.verify).is_whole()) build_part(part);
                                 vigil_.count_part();
                             }
                         });
    }

    void publish() {
        vigil_.patiently(cache_stage::publishing, is_leader_, [&] {
            if (is_builder_) site_.publish(sealed_, options_.verify);
            disk::discard(site_.work());
            lock_.release();
        });
        vigil_.patiently(cache_stage::publishing, is_lacking_ && !is_leader_,
                         [&] { await([&] { return site_.check(options_.verify); }); });
    }

    bool is_any_rank(bool mine) {
        int any = mine ? 1 : 0;
        all_reduce(comm_, std::span<int>(&any, 1), op::max);
        return any != 0;
    }

    disk::path staging(std::string_view what) const { return site_.scratch() / message(to_hex(token_), '-', what); }
    disk::path part_folder(std::uint64_t part) const { return site_.kept_parts() / "files" / std::to_string(part); }

    inspection check_part(std::uint64_t part, bool verify) const {
        return inspect(site_.receipt(part), part_folder(part), site_.key(), verify);
    }

    template <class Write>
    static manifest fill(disk::path const& folder, std::string const& key, Write const& write) {
        disk::make_folders(folder);
        auto const held = disk::handle::open(folder);
        write(folder);
        auto made = seal_folder(folder, key);
        if (!held.is_in_place())
            fail<cache_error>("'", folder.string(),
                              "' was removed or replaced during the build; write into it as it is");
        return made;
    }

    /// A part counts as finished once it has a receipt.
    void build_part(std::uint64_t part) const try {
        auto const folder = staging(std::to_string(part));
        auto const made = fill(folder, site_.key(), [&](disk::path const& in) { recipe_.build_part(part, in); });
        for (auto const& place : {site_.receipt(part), part_folder(part)}) {
            disk::discard(place);
            disk::make_folders(place.parent_path());
        }
        disk::move(folder, part_folder(part));
        disk::write_synced(site_.receipt(part), manifest_text(made));
    } catch (...) {
        std::throw_with_nested(cache_error(message("part ", part, ": ", what_of(std::current_exception()))));
    }

    /// Waits for what another node has written.
    template <class Look>
    manifest await(Look const& look) const {
        auto const start = vigil::clock::now();
        for (std::chrono::microseconds pause(1000);; pause = vigil::longer(pause)) {
            auto const waited = std::chrono::duration_cast<std::chrono::milliseconds>(vigil::clock::now() - start);
            auto seen = look();
            if (seen.is_whole()) return std::move(seen.found);
            if (waited >= options_.visibility_timeout)
                fail<cache_error>("what another rank wrote has not shown here after ",
                                  options_.visibility_timeout.count(), " ms: ", seen.fault,
                                  "; raise visibility_timeout if the file system is that slow");
            std::this_thread::sleep_for(pause);
        }
    }

    /// A builder died after publishing. The cache is good, so failing to tidy up is no error.
    void try_tidying() const try {
        if (claim held; site_.try_lock(held)) disk::discard(site_.work());
    } catch (cache_error const&) { // NOLINT(bugprone-empty-catch): the directory may be read-only here
    }

    any_communicator comm_;
    build_once_options const& options_;
    cache_recipe const& recipe_;
    vigil vigil_;
    cache_site site_;
    claim lock_;
    std::uint64_t token_ = 0; // Tells this call from all others.
    int leader_ = -1;
    bool is_lacking_ = false;
    bool is_leader_ = false;
    bool is_builder_ = false; // A leader whose storage still lacked the cache once it had the lock.
    disk::path sealed_;
};

} // namespace dataparallel::detail
