#pragma once

// The segment of a shared-memory job, and how processes find it. It has a name only until all ranks have joined.
// Subgroups are further parts of the same file, so they leave nothing behind however the job ends.

#include <dataparallel/comm/detail/shm_layout.hpp>
#include <dataparallel/comm/detail/wording.hpp>
#include <dataparallel/os/file_lock.hpp>
#include <dataparallel/os/mapping.hpp>

#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <thread>

namespace dataparallel::detail {

class shm_segment {
public:
    /// Joins as `rank`, and does not wait for the other ranks.
    shm_segment(std::string const& job, std::size_t rank, shm_shape shape, std::chrono::milliseconds timeout)
        : who_(message("shm \"", job, "\": ")), path_(path_of_job(job)), shape_(shape), timeout_(timeout) {
        while (!try_to_join(rank)) mapped_ = {};
    }

    static std::string name_of_job(std::string const& job) { return message("dataparallel-", ::geteuid(), '-', job); }
    static std::string path_of_job(std::string const& job) { return "/dev/shm/" + name_of_job(job); }

    /// Removes the segments of this user's jobs that were killed while they joined, if their names start so.
    static void remove_leftovers(std::string const& name_start) {
        std::string const wanted = path_of_job(name_start);
        std::error_code problem;
        for (std::filesystem::directory_iterator entry("/dev/shm", problem), end; entry != end;
             entry.increment(problem)) {
            if (!entry->path().native().starts_with(wanted)) continue;
            os::file_lock other(entry->path().native(), O_RDWR | O_NOFOLLOW, refuse);
            if (!other.opened() || !is_private(other.opened()) || other.try_lock() != os::lock_result::taken) continue;
            os::mapping const content(other.opened(), os::mapping::access::write);
            auto const version = version_of(content);
            if ((version == 0 || version == shm_job_header::current_version) && !is_gathering(content))
                unlink(other.opened());
        }
    }

    std::string const& who() const { return who_; }
    std::chrono::milliseconds timeout() const { return timeout_; }
    shm_job_view view() const { return {mapped_.bytes().data()}; }

    /// Frees the name for the next job. Every rank calls this once it has met the others, or has given up.
    void give_up_name() {
        if (!file().is_in_place()) return;
        lock(std::min(timeout_, std::chrono::milliseconds(1000))); // Go on without it if its holder is stopped.
        unlink(file());
        lock_->unlock();
    }

    /// Room for a subgroup. Returns its offset.
    std::uint64_t add_area(std::size_t bytes) const {
        std::uint64_t const offset = view().header().end.fetch_add(bytes);
        if (int const problem = reserve(offset, bytes); problem != 0) throw comm_error(lack_of_room(bytes, problem));
        return offset;
    }

    os::mapping map_area(std::uint64_t offset, std::size_t bytes) const {
        return {file(), offset, bytes, os::mapping::access::write};
    }

    /// Where that is refused, the memory returns when the job ends.
    void free_area(std::uint64_t offset, std::size_t bytes) const {
        [[maybe_unused]] int const refused = ::fallocate(file().number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                                         static_cast<off_t>(offset), static_cast<off_t>(bytes));
    }

private:
    static void refuse(os::failure const& failure) { fail<comm_error>("shm: ", failure.text()); }

    os::file const& file() const { return lock_->opened(); }

    static bool is_private(os::file const& segment) {
        auto const about = segment.status();
        return S_ISREG(about.st_mode) && about.st_uid == ::geteuid() && (about.st_mode & 077) == 0;
    }

    /// Once a segment is unlinked, its name may be another job's.
    static void unlink(os::file const& segment) {
        if (segment.is_in_place()) ::unlink(segment.name().c_str());
    }

    /// One process at a time makes, joins or unlinks a segment.
    bool lock(std::chrono::milliseconds limit) {
        using namespace std::chrono;
        for (auto const start = steady_clock::now(); lock_->try_lock() != os::lock_result::taken;) {
            auto const waited = steady_clock::now() - start;
            if (duration_cast<milliseconds>(waited) >= limit) return false;
            std::this_thread::sleep_for(std::min<nanoseconds>(waited, milliseconds(10)));
        }
        return true;
    }

    bool try_to_join(std::size_t rank) {
        lock_.reset();
        lock_ = std::make_unique<os::file_lock>(path_, O_RDWR | O_CREAT | O_NOFOLLOW, refuse,
                                                os::open_options{.mode = 0600});
        if (!file()) file().refuse("open");
        if (!is_private(file()))
            fail<comm_error>(who_, path_, " is not private to this user; remove it or choose another name");
        if (!lock(timeout_)) {
            unlink(file());
            auto const holder = lock_->mark_of_holder();
            fail<rank_lost>(who_, holder ? message("rank ", *holder) : "another rank",
                            " stopped while it joined, until the deadline of ", timeout_.count(), " ms");
        }
        lock_->mark(rank);
        if (!file().is_in_place()) return false;
        if (file().size() == 0) {
            make();
        } else {
            mapped_ = os::mapping(file(), os::mapping::access::write);
            if (auto const version = version_of(mapped_); version > shm_job_header::current_version)
                fail<comm_error>(who_, path_, " has format version ", version, " and this library knows ",
                                 shm_job_header::current_version, "; run one version on all ranks, or remove the file");
            if (!is_gathering(mapped_)) {
                unlink(file());
                return false;
            }
        }
        try {
            check_place(rank);
            using std::chrono::milliseconds;
            alive_.emplace(view().processes()[rank].life, std::clamp(timeout_ / 8, milliseconds(5), milliseconds(500)));
        } catch (error const& problem) {
            view().failure().set(problem.what(), false);
            unlink(file());
            throw;
        }
        lock_->unlock();
        return true;
    }

    /// Reserving the pages turns a full file system into an error, where touching them would raise SIGBUS.
    int reserve(std::uint64_t offset, std::size_t bytes) const {
        if (int const problem = file().try_allocate(bytes, offset); problem != ENOSPC) return problem;
        remove_leftovers("");
        return file().try_allocate(bytes, offset);
    }

    static std::string lack_of_room(std::size_t bytes, int problem) {
        return message("cannot reserve ", bytes, " bytes of shared memory: ", std::generic_category().message(problem),
                       "; enlarge /dev/shm or lower buffer_bytes");
    }

    void make() {
        if (int const problem = reserve(0, shape_.job_bytes()); problem != 0) {
            unlink(file());
            fail<comm_error>(who_, lack_of_room(shape_.job_bytes(), problem));
        }
        mapped_ = os::mapping(file(), os::mapping::access::write);
        auto& header = view().header();
        header.ranks = shape_.ranks;
        header.slot_bytes = shape_.slot_bytes;
        header.end = shape_.job_bytes();
        header.version = shm_job_header::current_version;
    }

    static std::uint64_t version_of(os::mapping const& content) {
        if (content.bytes().size() < sizeof(shm_job_header)) return 0;
        return shm_job_view{content.bytes().data()}.header().version;
    }

    /// Whether live ranks wait in a segment for more. If not, it is an earlier job's.
    static bool is_gathering(os::mapping const& content) {
        if (version_of(content) != shm_job_header::current_version) return false;
        shm_job_view const job{content.bytes().data()};
        std::size_t const bytes = content.bytes().size();
        auto const found = job.shape();
        if (found.ranks > bytes || found.first_group_at() >= bytes || found.job_bytes() != bytes ||
            job.failure().state != shm_failure::none)
            return false;
        std::size_t here = 0;
        for (auto& process : job.processes()) {
            auto const state = process.life.probe();
            if (state == presence::left || state == presence::dead) return false;
            here += state == presence::here ? 1 : 0;
        }
        return here != 0 && here != found.ranks;
    }

    void check_place(std::size_t rank) const {
        auto const found = view().shape();
        if (found.ranks != shape_.ranks)
            fail<comm_error>(who_, "rank ", rank, " says that ranks is ", shape_.ranks, " but another says ",
                             found.ranks, "; give all the same number, and each job its own name");
        if (found.slot_bytes != shape_.slot_bytes)
            fail<comm_error>(who_, "rank ", rank, " says that buffer_bytes is ", 2 * shape_.slot_bytes,
                             " but another says ", 2 * found.slot_bytes, "; give all the same");
        if (view().processes()[rank].life.state != presence::absent)
            fail<comm_error>(who_, "two processes claim rank ", rank,
                             "; give each its own rank, and each job its own name");
    }

    std::string who_;
    std::string path_;
    shm_shape shape_;
    std::chrono::milliseconds timeout_;
    std::unique_ptr<os::file_lock> lock_;
    os::mapping mapped_;
    std::optional<liveness_thread> alive_; // ends before the segment is unmapped
};

} // namespace dataparallel::detail
