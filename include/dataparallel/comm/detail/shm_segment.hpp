#pragma once

// The segment of a shared-memory job, and how processes find it. It has a name only until all ranks have joined.

#include <dataparallel/comm/detail/lifeline.hpp>
#include <dataparallel/comm/detail/wording.hpp>
#include <dataparallel/core/detail/arithmetic.hpp>

#include <boost/interprocess/mapped_region.hpp>
#include <boost/interprocess/shared_memory_object.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <chrono>
#include <optional>
#include <system_error>

namespace dataparallel::detail {

/// Processors fetch cache lines in pairs, so what different ranks write lies this far apart.
inline constexpr std::size_t line_pair = 128;

struct shm_header {
    static constexpr std::uint64_t current_version = 1;

    std::atomic<std::uint64_t> version; ///< written last, so 0 means that the maker died
    std::uint64_t ranks;
    std::uint64_t slot_bytes;
    std::uint64_t identity; ///< differs between any two segments of one name

    enum : std::uint32_t { sound, being_written, broken };
    std::atomic<std::uint32_t> verdict;
    bool lost_a_rank;
    std::array<char, 400> why;

    /// Futex words, for even and odd steps: nonzero while a rank sleeps.
    alignas(line_pair) std::array<std::atomic<std::uint32_t>, 2> bells;
    alignas(line_pair) std::atomic<std::int64_t> crowded_until;

    /// The first verdict stands, so that all ranks report the cause and not one another.
    void condemn(std::string_view text, bool lost) {
        std::uint32_t expected = sound;
        if (!verdict.compare_exchange_strong(expected, being_written)) return;
        text.copy(why.data(), why.size() - 1);
        lost_a_rank = lost;
        verdict = broken;
    }
};

/// One cache line, so that a rank's arrival and its small payload reach another core in one transfer.
struct alignas(line_pair) shm_post {
    std::atomic<std::uint64_t> stamp;
    std::array<std::byte, 56> payload;
};

struct shm_seat {
    std::array<shm_post, 2> posts; ///< for even and odd steps
    alignas(line_pair) lifeline life;
};

struct shm_shape {
    std::size_t ranks;
    std::size_t slot_bytes;

    /// In the middle of a page. Large buffers tend to start at the beginning of one, and a copy stalls when its source
    /// and its target nearly agree in the low twelve bits.
    std::size_t slots_at() const { return round_up(sizeof(shm_header) + ranks * sizeof(shm_seat), 4096) + 2048; }
    std::size_t bytes() const { return slots_at() + 2 * ranks * slot_bytes; }
};

class shm_segment {
public:
    /// Takes a seat, and does not wait for the other ranks.
    shm_segment(std::string const& job, std::size_t rank, shm_shape shape, std::chrono::milliseconds timeout)
        : who_(message("shm \"", job, "\": ")), name_(name_of_job(job)), shape_(shape) {
        try {
            while (!try_to_join(rank, timeout)) region_ = {};
        } catch (boost::interprocess::interprocess_exception const& problem) {
            fail<comm_error>(who_, "cannot open or map ", shape.bytes(), " bytes as /dev/shm/", name_, ": ",
                             problem.what());
        }
    }

    static std::string name_of_job(std::string const& job) { return message("dataparallel-", ::geteuid(), '-', job); }

    std::string const& who() const { return who_; }
    shm_shape shape() const { return shape_; }
    shm_header& header() const { return *static_cast<shm_header*>(region_.get_address()); }
    shm_seat* seats() const { return reinterpret_cast<shm_seat*>(&header() + 1); }
    std::byte* slots() const { return static_cast<std::byte*>(region_.get_address()) + shape_.slots_at(); }

    /// Frees the name for the next job. Every rank calls this once it has met the others, or has given up.
    void give_up_name(std::chrono::milliseconds timeout) {
        if (status().st_nlink != 0) {
            // Go on without a turn if its holder is stopped.
            door const turn(handle(), std::min(timeout, std::chrono::milliseconds(1000)));
            unlink();
        }
        object_ = {};
    }

private:
    /// Lets one process at a time make, join or unlink a segment. The kernel opens it if that process dies.
    class door {
    public:
        door(int file, std::chrono::milliseconds timeout) : file_(file) {
            using namespace std::chrono;
            auto const start = steady_clock::now();
            while (!(is_mine = ::flock(file, LOCK_EX | LOCK_NB) == 0) &&
                   duration_cast<milliseconds>(steady_clock::now() - start) < timeout)
                std::this_thread::sleep_for(std::min<nanoseconds>(steady_clock::now() - start, milliseconds(10)));
        }
        door(door const&) = delete;
        door& operator=(door const&) = delete;
        ~door() { ::flock(file_, LOCK_UN); }

        bool is_mine = false;

    private:
        int file_;
    };

    int handle() const { return object_.get_mapping_handle().handle; }

    struct stat status() const {
        struct stat about{};
        ::fstat(handle(), &about);
        return about;
    }

    /// Once ours is unlinked, the name may be another job's.
    void unlink() const {
        if (status().st_nlink != 0) boost::interprocess::shared_memory_object::remove(name_.c_str());
    }

    bool try_to_join(std::size_t rank, std::chrono::milliseconds timeout) {
        namespace ipc = boost::interprocess;
        object_ =
            ipc::shared_memory_object(ipc::open_or_create, name_.c_str(), ipc::read_write, ipc::permissions(0600));
        if (auto const about = status(); about.st_uid != ::geteuid() || (about.st_mode & 077) != 0)
            fail<comm_error>(who_, "/dev/shm/", name_,
                             " is not private to this user; remove it or choose another name");
        door const turn(handle(), timeout);
        if (!turn.is_mine) {
            unlink();
            throw rank_lost(
                message(who_, "another rank stopped while it joined, until the deadline of ", timeout.count(), " ms"));
        }
        if (status().st_nlink == 0) return false;
        if (status().st_size == 0) {
            make();
        } else if (!is_gathering()) {
            unlink();
            return false;
        }
        if (auto const conflict = conflict_with(rank)) {
            header().condemn(who_ + *conflict, false);
            unlink();
            throw comm_error(who_ + *conflict);
        }
        holder_.emplace(seats()[rank].life);
        return true;
    }

    void make() {
        // Reserving the pages now turns a full file system into an error, where touching them would raise SIGBUS.
        int problem = EINTR;
        while (problem == EINTR) problem = ::posix_fallocate(handle(), 0, static_cast<off_t>(shape_.bytes()));
        if (problem != 0) {
            unlink();
            fail<comm_error>(who_, "cannot reserve ", shape_.bytes(),
                             " bytes of shared memory: ", std::generic_category().message(problem),
                             "; enlarge /dev/shm or lower buffer_bytes");
        }
        region_ = {object_, boost::interprocess::read_write};
        header().ranks = shape_.ranks;
        header().slot_bytes = shape_.slot_bytes;
        header().identity =
            digest_of(name_, static_cast<std::uint64_t>(status().st_ino),
                      static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count()));
        header().version = shm_header::current_version;
    }

    /// Maps a segment that exists, and tells whether live ranks wait in it for more. If not, it is an earlier job's.
    bool is_gathering() {
        region_ = {object_, boost::interprocess::read_write};
        if (region_.get_size() < sizeof(shm_header)) return false;
        if (std::uint64_t const version = header().version; version > shm_header::current_version)
            fail<comm_error>(who_, "/dev/shm/", name_, " has format version ", version, " and this library knows ",
                             shm_header::current_version, "; run one version on all ranks, or remove the file");
        shm_shape const found{header().ranks, header().slot_bytes};
        if (header().version == 0 || header().verdict != shm_header::sound || found.ranks > region_.get_size() ||
            found.slots_at() > region_.get_size() || found.bytes() != region_.get_size())
            return false;
        std::size_t here = 0;
        for (auto& seat : std::span(seats(), found.ranks)) {
            auto const state = seat.life.probe();
            if (state == presence::left || state == presence::dead) return false;
            here += state == presence::here ? 1 : 0;
        }
        return here != 0 && here != found.ranks;
    }

    std::optional<std::string> conflict_with(std::size_t rank) const {
        if (header().ranks != shape_.ranks)
            return message("rank ", rank, " says that ranks is ", shape_.ranks, " but another says ", header().ranks,
                           "; give all the same number, and each job its own name");
        if (header().slot_bytes != shape_.slot_bytes)
            return message("rank ", rank, " says that buffer_bytes is ", 2 * shape_.slot_bytes, " but another says ",
                           2 * header().slot_bytes, "; give all the same");
        if (seats()[rank].life.state != presence::absent)
            return message("two processes claim rank ", rank, "; give each its own rank, and each job its own name");
        return std::nullopt;
    }

    std::string who_;
    std::string name_;
    shm_shape shape_;
    boost::interprocess::shared_memory_object object_;
    boost::interprocess::mapped_region region_;
    std::optional<lifeline_holder> holder_; // lets go before the region is unmapped
};

} // namespace dataparallel::detail
