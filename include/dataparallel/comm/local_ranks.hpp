#pragma once

#include <dataparallel/comm/detail/failure.hpp>
#include <dataparallel/comm/shm.hpp>

#include <boost/interprocess/anonymous_shared_memory.hpp>
#include <boost/interprocess/mapped_region.hpp>

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <functional>

namespace dataparallel {

/// The job that `run_local_ranks` starts.
struct local_ranks_options {
    /// The processes to start.
    count ranks = 1;
    /// The longest wait for a rank, to join or in a collective.
    std::chrono::milliseconds timeout = shm_communicator_options().timeout;
    /// Each rank's share of the shared memory.
    count buffer_bytes = shm_communicator_options().buffer_bytes;
};

namespace detail {

/// The children of one `run_local_ranks`. None of them outlives it.
class local_job {
public:
    explicit local_job(shm_communicator_options options)
        : options_(std::move(options)),
          memory_(boost::interprocess::anonymous_shared_memory(options_.ranks * sizeof(report))) {
        children_.reserve(options_.ranks);
    }
    local_job(local_job const&) = delete;
    local_job& operator=(local_job const&) = delete;

    ~local_job() {
        for (pid_t const child : children_)
            if (child != 0) ::kill(child, SIGKILL);
        for (pid_t const child : children_)
            while (child != 0 && ::waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
            }
        ::unlink(shm_segment::path_of_job(options_.name).c_str());
    }

    void start(std::function<void(any_communicator&)> const& body) {
        std::fflush(nullptr); // or each child would write the buffered output again
        pid_t const parent = ::getpid();
        while (children_.size() < options_.ranks.value()) {
            pid_t const child = ::fork();
            if (child < 0)
                fail<comm_error>("run_local_ranks: cannot start rank ", children_.size(), ": ",
                                 std::generic_category().message(errno));
            if (child == 0) be_child(parent, body);
            children_.push_back(child);
        }
    }

    /// After a failure the other ranks have a moment to notice it and clean up.
    void finish() {
        using namespace std::chrono;
        constexpr auto grace = seconds(2);
        auto const start = steady_clock::now();
        auto last_sound = start;
        while (reap() && (!cause_ || steady_clock::now() - last_sound < grace)) {
            std::this_thread::sleep_for(std::min<nanoseconds>((steady_clock::now() - start) / 8, milliseconds(20)));
            if (!cause_) last_sound = steady_clock::now();
        }
        if (!cause_) return;
        auto const& first = report_of(*cause_);
        bool const is_shared =
            std::ranges::all_of(reports(), [&](report const& other) { return other.text == first.text; });
        carried_errors::raise(first.kind, is_shared || first.remoteness != remoteness::own || first.is_attributed
                                              ? first.text.data()
                                              : message("rank ", *cause_, ": ", first.text.data()));
    }

private:
    struct report {
        bool failed;
        bool returned;
        std::uint8_t kind;
        bool is_attributed;
        detail::remoteness remoteness;
        std::array<char, 4000> text;

        void set(std::exception_ptr const& failure, group_state const* group = nullptr) {
            is_attributed = detail::is_attributed(failure, group);
            kind = carried_errors::of(failure);
            remoteness = remoteness_of(failure);
            what_of(failure).copy(text.data(), text.size() - 1);
            failed = true;
        }
    };

    std::span<report> reports() const { return {static_cast<report*>(memory_.get_address()), options_.ranks}; }
    report& report_of(std::size_t rank) const { return reports()[rank]; }

    [[noreturn]] void be_child(pid_t parent, std::function<void(any_communicator&)> const& body) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (::getppid() != parent) ::_exit(EXIT_FAILURE);
        options_.rank = children_.size();
        os::home_process const rank_process; // A child that `body` forks does not speak for the rank.
        std::optional<shm_communicator> shared;
        try {
            any_communicator comm(shared.emplace(options_));
            body(comm);
            if (!rank_process.is_inherited()) report_of(options_.rank).returned = true;
        } catch (...) {
            if (rank_process.is_inherited()) ::_exit(EXIT_FAILURE);
            auto const failure = std::current_exception();
            group_state* const group = shared ? group_access::of(*shared) : nullptr;
            report_of(options_.rank).set(failure, group);
            if (group != nullptr)
                static_cast<shm_lockstep*>(group)->set_cause(
                    attributed_text(failure, group, static_cast<int>(options_.rank)));
        }
        shared.reset();
        std::fflush(nullptr);
        ::_exit(EXIT_SUCCESS); // the parent's destructors and exit handlers are not the child's to run
    }

    /// Returns whether any child still runs.
    bool reap() {
        for (std::size_t rank = 0; rank < children_.size(); ++rank) {
            int status = 0;
            pid_t const ended = children_[rank] == 0 ? 0 : ::waitpid(children_[rank], &status, WNOHANG);
            if (ended == 0) continue;
            children_[rank] = 0;
            auto& outcome = report_of(rank);
            // A program that ignores SIGCHLD, or reaps children itself, leaves no status to read.
            if (ended < 0 && !outcome.returned && !outcome.failed)
                outcome.set(
                    std::make_exception_ptr(comm_error(message("rank ", rank, " died before its function returned"))));
            if (status != 0 && !outcome.failed)
                outcome.set(std::make_exception_ptr(comm_error(
                    WIFSIGNALED(status) ? message("rank ", rank, " died of signal ", WTERMSIG(status))
                                        : message("rank ", rank, " exited with status ", WEXITSTATUS(status)))));
            if (outcome.failed && (!cause_ || outcome.remoteness < report_of(*cause_).remoteness)) cause_ = rank;
        }
        return std::ranges::any_of(children_, [](pid_t child) { return child != 0; });
    }

    shm_communicator_options options_;
    boost::interprocess::mapped_region memory_;
    std::vector<pid_t> children_; ///< 0 once reaped
    std::optional<std::size_t> cause_;
};

} // namespace detail

/// Forks a process for each rank, calls `body` in each with a shared-memory communicator, and waits for them all.
/// If one fails, this ends the rest and throws the first cause, typed as by `run_together`. Call it before the program
/// starts threads, MPI or CUDA. What `body` changes in memory is not seen by the caller.
inline void run_local_ranks(local_ranks_options const& options, std::function<void(any_communicator&)> const& body) {
    shm_communicator_options const shared{
        .name = detail::message("local-", ::getpid(), '-', std::chrono::steady_clock::now().time_since_epoch().count()),
        .ranks = options.ranks,
        .timeout = options.timeout,
        .buffer_bytes = options.buffer_bytes};
    detail::check_shm_options(shared);
    detail::shm_segment::remove_leftovers("local-"); // No later job has the same name.
    detail::local_job job(shared);
    job.start(body);
    job.finish();
}

} // namespace dataparallel
