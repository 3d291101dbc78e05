// Usage: test_job_faults FOLDER FIRST_SEED ROUNDS
// Each round runs trainer.hpp on real processes with one fault at a random moment, and resumes it on another mesh.
// FOLDER must be on a small file system of its own, since some rounds fill it.

#include "trainer.hpp"

#include <dataparallel/comm/shm.hpp>

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <iostream>
#include <random>
#include <sstream>

namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;
constexpr auto longest_job = 40s;

void require(bool holds, std::string const& otherwise) {
    if (!holds) throw std::logic_error(otherwise);
}

/// One run of the trainer. This process adopts and reaps the ranks' children too.
class job {
public:
    job(int ranks, std::filesystem::path const& folder, fault const& planned) : folder_(folder), planned_(planned) {
        for (int rank = 0; rank < ranks; ++rank) {
            pid_t const id = ::fork();
            require(id >= 0, "cannot fork");
            if (id == 0) be_rank(rank, ranks);
            ids_.push_back(id);
        }
    }
    job(job const&) = delete;
    job& operator=(job const&) = delete;
    ~job() {
        for (pid_t const id : ids_)
            if (id != 0) ::kill(id, SIGKILL);
        while (::waitpid(-1, nullptr, 0) > 0) continue;
        ::munmap(shared_, sizeof *shared_);
    }

    /// Returns once every rank has ended, but for a stopped one. `delay` puts a signal anywhere between two points.
    void supervise(std::chrono::microseconds delay) {
        for (auto const start = clock::now(); reap();
             std::this_thread::sleep_for(is_waiting_for_moment() ? 300us : 10ms)) {
            require(clock::now() - start < longest_job, "the job hangs");
            if (is_waiting_for_moment() && points(planned_.rank) >= planned_.moment) inject_from_outside(delay);
        }
    }

    bool is_injected() const { return shared_->progress.is_injected; }
    int points(int rank) const { return shared_->progress.points[static_cast<std::size_t>(rank)]; }
    int child_result() const { return shared_->progress.child_result; }

    /// What each rank threw that was neither killed nor stopped; empty if it returned.
    std::vector<std::string> errors() const {
        std::vector<std::string> all;
        for (std::size_t rank = 0; rank < ids_.size(); ++rank)
            if (!is_signalled(rank)) all.emplace_back(shared_->errors[rank].data());
        return all;
    }

private:
    struct shared_memory {
        fault_progress progress;
        std::atomic<bool> child_ended;
        std::array<std::array<char, 8000>, max_ranks> errors;
    };

    [[noreturn]] void be_rank(int rank, int ranks) const {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        pid_t const self = ::getpid();
        try {
            injector const faults(planned_, rank, shared_->progress);
            ++shared_->progress.points[static_cast<std::size_t>(rank)]; // A signal can come while ranks join.
            // A resume has the name of the job that failed, as it would under a scheduler.
            dp::any_communicator comm = dp::shm_communicator({.name = "faults-" + std::to_string(::getppid()),
                                                              .rank = rank,
                                                              .ranks = ranks,
                                                              .timeout = trainer::comm_timeout});
            // The moment is random, so every kind of fault meets every way of caching.
            auto const placement =
                planned_.moment % 2 == 0 ? dp::peer_placement::home : dp::peer_placement::first_reader;
            dp::run_together(comm, [&] { trainer::train(comm, folder_, faults, placement, planned_.moment % 4 >= 2); });
        } catch (trainer::child_done const&) { // NOLINT(bugprone-empty-catch): it has done its work by unwinding
        } catch (std::exception const& problem) {
            auto& text = shared_->errors[static_cast<std::size_t>(rank)];
            if (::getpid() == self) std::string_view(problem.what()).copy(text.data(), text.size() - 1);
        }
        if (::getpid() != self) shared_->child_ended = true;
        ::_exit(0);
    }

    void inject_from_outside(std::chrono::microseconds delay) {
        pid_t const victim = ids_[static_cast<std::size_t>(planned_.rank)];
        if (victim == 0) return;
        std::this_thread::sleep_for(delay);
        shared_->progress.is_injected = true;
        if (sends_signal()) {
            ::kill(victim, planned_.kind == fault_kind::kill ? SIGKILL : SIGSTOP);
        } else {
            std::string const block(4096, 'x');
            for (std::ofstream out(folder_ / "filler"); out << block << std::flush;) continue;
        }
    }

    bool is_waiting_for_moment() const {
        return !is_injected() && (sends_signal() || planned_.kind == fault_kind::full_disk);
    }
    bool sends_signal() const { return planned_.kind == fault_kind::kill || planned_.kind == fault_kind::stop; }
    bool is_signalled(std::size_t rank) const {
        return sends_signal() && is_injected() && std::cmp_equal(rank, planned_.rank);
    }

    /// Returns whether anything that must end still runs.
    bool reap() {
        bool runs = planned_.kind == fault_kind::fork && is_injected() && !shared_->child_ended;
        for (std::size_t rank = 0; rank < ids_.size(); ++rank) {
            int status = 0;
            if (ids_[rank] != 0 && ::waitpid(ids_[rank], &status, WNOHANG) > 0) ids_[rank] = 0;
            if (is_signalled(rank)) continue;
            require(status == 0, "rank " + std::to_string(rank) + " crashed with status " + std::to_string(status));
            runs |= ids_[rank] != 0;
        }
        return runs;
    }

    std::filesystem::path folder_;
    fault planned_;
    shared_memory* shared_ = static_cast<shared_memory*>(
        ::mmap(nullptr, sizeof(shared_memory), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    std::vector<pid_t> ids_; ///< 0 once reaped
};

/// What every survivor's error must hold. A fork must cause none.
std::vector<std::string> cause_of(fault const& planned) {
    std::string const rank = "rank " + std::to_string(planned.rank);
    switch (planned.kind) {
    case fault_kind::kill:
    case fault_kind::stop: return {rank};
    case fault_kind::exception: return {rank, std::string(injected_text)};
    case fault_kind::full_disk: return {"No space left"};
    case fault_kind::stuck_read: return {planned.file};
    case fault_kind::failing_read: return {planned.file, std::string(injected_text)};
    default: return {"(no error)"};
    }
}

/// A rank that comes after a loss while joining takes the job for a new one, and lists all that it then misses, as in
/// "ranks 0-2, 5 never joined".
bool lists_as_missing(std::string const& text, int rank) {
    auto const end = text.find(" never joined");
    if (end == std::string::npos) return false;
    std::istringstream list(text.substr(text.find(' ', text.rfind("rank", end))));
    for (int first = 0; list >> first; list.ignore()) {
        int last = first;
        if (list.peek() == '-') list.ignore() >> last;
        if (first <= rank && rank <= last) return true;
    }
    return false;
}

/// Returns whether the fault showed: the job failed, or a child ran.
bool run_with_fault(int ranks, std::filesystem::path const& folder, fault const& planned,
                    std::chrono::microseconds delay) {
    job run(ranks, folder, planned);
    run.supervise(delay);
    bool has_failed = false;
    for (std::string const& text : run.errors()) {
        require(!text.empty() || planned.kind != fault_kind::exception || !run.is_injected(), "a rank missed an error");
        if (text.empty()) continue;
        has_failed = true;
        require(run.is_injected(), "an error without a fault: " + text);
        bool const is_lost = planned.kind == fault_kind::kill || planned.kind == fault_kind::stop;
        if (is_lost && lists_as_missing(text, planned.rank)) continue;
        for (std::string const& part : cause_of(planned))
            require(text.find(part) != std::string::npos, dp::detail::message("an error lacks '", part, "': ", text));
    }
    bool const has_forked = planned.kind == fault_kind::fork && run.is_injected();
    require(!has_forked || run.child_result() == 1, "the forked child read wrong bytes, or could call the loader");
    return has_failed || has_forked;
}

/// Returns how many points each rank passed.
std::vector<int> run_to_the_end(int ranks, std::filesystem::path const& folder) {
    job run(ranks, folder, {});
    run.supervise({});
    for (std::string const& text : run.errors()) require(text.empty(), "the run without a fault failed: " + text);
    auto const counts = trainer::model::load(folder).counts;
    require(std::ranges::all_of(counts, [](int count) { return count == 1; }),
            "not every sample was trained on exactly once, with the right bytes");
    std::vector<int> points(static_cast<std::size_t>(ranks));
    for (int rank = 0; rank < ranks; ++rank) points[static_cast<std::size_t>(rank)] = run.points(rank);
    return points;
}

std::filesystem::path emptied(std::filesystem::path const& folder) {
    std::filesystem::remove_all(folder);
    std::filesystem::create_directories(folder);
    return folder;
}

} // namespace

int main(int argc, char** argv) {
    if (argc != 4) return std::cerr << "usage: test_job_faults FOLDER FIRST_SEED ROUNDS\n", 2;
    std::filesystem::path const folder = std::filesystem::path(argv[1]) / "job";
    std::uint64_t const first = std::stoull(argv[2]);
    std::uint64_t const rounds = std::stoull(argv[3]);
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);

    std::array const points_on{run_to_the_end(4, emptied(folder)), run_to_the_end(6, emptied(folder))};
    std::array<int, fault_names.size()> shown{};
    int failures = 0;
    for (std::uint64_t seed = first; seed < first + rounds; ++seed) {
        std::mt19937_64 random(seed);
        auto const below = [&](auto bound) { return static_cast<int>(random() % static_cast<std::uint64_t>(bound)); };
        auto const& points = points_on[static_cast<std::size_t>(below(points_on.size()))];
        std::size_t const kind = 1 + seed % (fault_names.size() - 1);
        fault planned{.kind = static_cast<fault_kind>(kind), .rank = below(points.size())};
        // Squaring gives the short phases at the start their share.
        int const all = points[static_cast<std::size_t>(planned.rank)];
        int const drawn = below(all);
        planned.moment = drawn * drawn / all;
        planned.file = trainer::file_name(random() % trainer::files);
        try {
            shown[kind] += run_with_fault(static_cast<int>(points.size()), emptied(folder), planned,
                                          std::chrono::microseconds(below(3000)));
            std::filesystem::remove(folder / "filler");
            run_to_the_end(trainer::tp * (1 + below(max_ranks / trainer::tp)), folder);
        } catch (std::logic_error const& problem) {
            std::cout << "seed " << seed << ", " << fault_names[kind] << " at point " << planned.moment << " of rank "
                      << planned.rank << " of " << points.size() << ": " << problem.what() << '\n'
                      << std::flush;
            ++failures;
        }
    }
    std::cout << rounds << " rounds, of which " << failures << " failed. The fault showed in:\n";
    for (std::size_t kind = 1; kind < shown.size(); ++kind)
        std::cout << "  " << shown[kind] << ' ' << fault_names[kind] << '\n';
    bool const is_each_tried = std::ranges::count(shown, 0) == 1 || rounds < 5 * shown.size();
    return failures == 0 && is_each_tried ? 0 : 1;
}
