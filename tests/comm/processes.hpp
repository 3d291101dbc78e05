#pragma once

#include "support.hpp"

#include <dataparallel/comm/local_ranks.hpp>
#include <dataparallel/comm/reduce.hpp>

#include <sys/file.h>

#include <filesystem>

/// A forked process that runs `body`. It is killed, at the latest, when this ends.
class child_process {
public:
    explicit child_process(std::function<void()> const& body)
        : memory_(boost::interprocess::anonymous_shared_memory(room)), id_(::fork()) {
        if (id_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
        if (id_ != 0) return;
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        error_of<std::exception>(body).copy(static_cast<char*>(memory_.get_address()), room - 1);
        ::_exit(0);
    }
    child_process(child_process const&) = delete;
    child_process& operator=(child_process const&) = delete;
    ~child_process() {
        signal(SIGKILL);
        if (id_ != 0) ::waitpid(id_, nullptr, 0);
    }

    void signal(int number) const {
        if (id_ != 0) ::kill(id_, number);
    }

    void wait_until_stopped() const { ::waitpid(id_, nullptr, WUNTRACED); }

    /// Waits for the end, and gives what `body` threw: empty if it returned.
    std::string error() {
        int status = 0;
        for (int waits = 0; id_ != 0 && ::waitpid(id_, &status, WNOHANG) == 0; ++waits) {
            if (waits == 60'000) return "the process hangs";
            ::usleep(2000);
        }
        id_ = 0;
        return status != 0 ? "the process crashed" : static_cast<char const*>(memory_.get_address());
    }

private:
    static constexpr std::size_t room = 4096;
    boost::interprocess::mapped_region memory_;
    pid_t id_;
};

/// A job's name that no other test uses.
inline std::string new_job_name() {
    static int jobs = 0;
    return "test-" + std::to_string(::getpid()) + "-" + std::to_string(++jobs) + "-job";
}

inline std::filesystem::path segment_of(std::string const& job) {
    return "/dev/shm/" + dp::detail::shm_segment::name_of_job(job);
}

/// Those whose names start with the job's too.
inline int segments_of(std::string const& job) {
    int found = 0;
    for (auto const& entry : std::filesystem::directory_iterator("/dev/shm"))
        found += entry.path().native().starts_with(segment_of(job).native()) ? 1 : 0;
    return found;
}

/// Returns once a first rank has joined and let go of the segment's lock.
inline void wait_for_first_rank(std::string const& job) {
    for (int waits = 0; waits < 60'000; ++waits) {
        std::error_code missing;
        if (std::filesystem::file_size(segment_of(job), missing) > 0 && !missing) {
            int const file = ::open(segment_of(job).c_str(), O_RDONLY);
            ::flock(file, LOCK_SH);
            ::close(file);
            return;
        }
        ::usleep(2000);
    }
    FAIL("no rank joined");
}

/// Joins a job, checks a sum, and leaves.
inline std::function<void()> member_of(dp::shm_communicator_options const& options) {
    return [options] {
        dp::shm_communicator comm(options);
        ensure(dp::all_reduce(comm, 1, dp::op::sum) == options.ranks);
    };
}
