// Our collectives beside raw Open MPI calls, in the same processes and in alternating rounds.
// Started plainly, this runs itself under mpirun at 2 and at 8 ranks; under mpirun it measures that job.

#include <dataparallel/comm/all_to_all.hpp>
#include <dataparallel/comm/launch.hpp>
#include <dataparallel/comm/mpi.hpp>
#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/comm/shm.hpp>

#include <support/yardsticks.hpp>

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <ctime>
#include <functional>
#include <memory>
#include <string>

namespace {

using operation = std::function<void()>;

/// Another program that wants a whole core, on any core.
class busy_process {
public:
    busy_process() : id_(::fork()) {
        if (id_ != 0) return;
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        cpu_set_t anywhere;
        std::memset(&anywhere, 0xff, sizeof anywhere);
        ::sched_setaffinity(0, sizeof anywhere, &anywhere);
        for (std::uint64_t turns = 0;; ++turns) benchmark::DoNotOptimize(turns);
    }
    busy_process(busy_process const&) = delete;
    busy_process& operator=(busy_process const&) = delete;
    ~busy_process() {
        if (id_ < 0) return;
        ::kill(id_, SIGKILL);
        ::waitpid(id_, nullptr, 0);
    }

private:
    pid_t id_;
};

/// Seconds for one call on the slowest rank. The ranks start from a collective of the same kind as the calls.
double seconds_each(dp::shm_communicator& shm, operation const& call, int calls) {
    dp::barrier(shm);
    call();
    double const seconds = least_seconds(1, [&] {
        for (int done = 0; done < calls; ++done) call();
    });
    return dp::all_reduce(shm, seconds, dp::op::max) / calls;
}

/// The pace comes from the fastest of several probes, so that one interruption does not shorten every round.
int calls_to_fill(double seconds, dp::shm_communicator& shm, operation const& call) {
    double each = seconds_each(shm, call, 1);
    int const probe = each < 1e-4 ? 20 : 1;
    for (int tries = 0; tries < 5; ++tries) each = std::min(each, seconds_each(shm, call, probe));
    return std::max(2, static_cast<int>(seconds / each));
}

double quantile(std::vector<double> values, double share) {
    std::ranges::sort(values);
    return values[static_cast<std::size_t>(share * static_cast<double>(values.size() - 1))];
}

/// The time shown is ours. `ratio` is the median over the rounds, and the quartiles show the noise. `ratio_of_best`
/// compares the fastest round of each, which is the one that other programs disturbed least.
void compare(benchmark::State& state, dp::shm_communicator& shm, operation const& ours, operation const& raw,
             bool busy) {
    std::optional<busy_process> rival;
    if (busy && shm.rank() == 0) rival.emplace();
    double const round = busy ? 0.04 : 0.001; // several of the scheduler's time slices, or part of one
    int const our_calls = calls_to_fill(round, shm, ours);
    int const raw_calls = calls_to_fill(round, shm, raw);
    std::vector<double> our_times;
    std::vector<double> raw_times;
    std::vector<double> ratios;
    for ([[maybe_unused]] auto const iteration : state) {
        raw_times.push_back(seconds_each(shm, raw, raw_calls));
        our_times.push_back(seconds_each(shm, ours, our_calls));
        state.SetIterationTime(our_times.back());
        ratios.push_back(our_times.back() / raw_times.back());
    }
    state.counters["raw_mpi_us"] = quantile(raw_times, 0.5) * 1e6;
    state.counters["ratio"] = quantile(ratios, 0.5);
    state.counters["ratio_of_best"] = quantile(our_times, 0) / quantile(raw_times, 0);
    state.counters["ratio_q1"] = quantile(ratios, 0.25);
    state.counters["ratio_q3"] = quantile(ratios, 0.75);
}

/// The share of a core that the hungriest rank uses while it waits for rank 0.
void wait_for_a_sleeper(benchmark::State& state, dp::any_communicator const& comm) {
    constexpr int seconds = 2;
    for ([[maybe_unused]] auto const iteration : state) {
        dp::barrier(comm);
        std::clock_t const start = std::clock();
        if (comm.rank() == 0) ::sleep(seconds);
        dp::barrier(comm);
        double const used = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
        state.counters["percent_of_a_core"] = 100 * dp::all_reduce(comm, used, dp::op::max) / seconds;
    }
}

/// The buffers of an all-to-all whose parts have from a half to one and a half times `mean` bytes.
class uneven_parts {
public:
    uneven_parts(dp::any_communicator const& comm, int mean) {
        auto const bytes = [mean](int sender, int receiver) {
            return mean / 2 + mean * ((3 * sender + 2 * receiver + 1) % 5) / 4;
        };
        for (int rank = 0; rank < comm.size(); ++rank) {
            out_.add(bytes(comm.rank(), rank));
            in_.add(bytes(rank, comm.rank()));
        }
    }

    void exchange(dp::any_communicator const& comm) { dp::all_to_all(comm, out_.parts, in_.parts); }
    void exchange_raw() {
        MPI_Alltoallv(out_.bytes.data(), out_.sizes.data(), out_.starts.data(), MPI_BYTE, in_.bytes.data(),
                      in_.sizes.data(), in_.starts.data(), MPI_BYTE, MPI_COMM_WORLD);
    }

private:
    struct side {
        std::vector<char> bytes;
        std::vector<int> sizes;
        std::vector<int> starts;
        std::vector<std::span<char>> parts;

        void add(int size) {
            starts.push_back(static_cast<int>(bytes.size()));
            sizes.push_back(size);
            bytes.resize(bytes.size() + dp::count(size), 1);
            parts.clear();
            for (std::size_t k = 0; k < sizes.size(); ++k)
                parts.push_back(std::span(bytes).subspan(dp::count(starts[k]), dp::count(sizes[k])));
        }
    };

    side out_;
    side in_;
};

struct silent_reporter : benchmark::BenchmarkReporter {
    bool ReportContext(Context const& /*context*/) override { return true; }
    void ReportRuns(std::vector<Run> const& /*runs*/) override {}
};

void measure_this_job() {
    dp::mpi_communicator mpi(MPI_COMM_WORLD);
    auto job = "bench-" + std::to_string(::getpid());
    dp::broadcast(mpi, job);
    dp::shm_communicator shm({.name = job, .rank = mpi.rank(), .ranks = mpi.size()});

    constexpr int floats = 1 << 20;
    std::vector<float> large(floats); // zeros, which stay finite however often they are summed
    double small = 0;
    operation const raw_barrier = [] { MPI_Barrier(MPI_COMM_WORLD); };
    operation const raw_small_sum = [&] {
        MPI_Allreduce(MPI_IN_PLACE, &small, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    };
    operation const raw_sum = [&] {
        MPI_Allreduce(MPI_IN_PLACE, large.data(), floats, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    };
    operation const raw_broadcast = [&] { MPI_Bcast(large.data(), floats, MPI_FLOAT, 0, MPI_COMM_WORLD); };

    auto const ranks = "/ranks:" + std::to_string(mpi.size());
    auto const add = [&](std::string const& name, operation const& ours, operation const& raw, bool busy) {
        benchmark::RegisterBenchmark(
            (name + ranks + (busy ? "/busy" : "")).c_str(),
            [&shm, ours, raw, busy](benchmark::State& state) { compare(state, shm, ours, raw, busy); })
            ->Iterations(busy ? 13 : 201)
            ->UseManualTime()
            ->Unit(benchmark::kMicrosecond);
    };
    for (bool const busy : {false, true}) {
        add("shm/barrier", [&] { dp::barrier(shm); }, raw_barrier, busy);
        add("shm/sum_8B", [&] { small = dp::all_reduce(shm, small, dp::op::sum); }, raw_small_sum, busy);
        add("shm/sum_4MiB", [&] { dp::all_reduce(shm, large, dp::op::sum); }, raw_sum, busy);
        add("shm/broadcast_4MiB", [&] { dp::broadcast(shm, std::span(large), 0); }, raw_broadcast, busy);
    }
    for (auto const& [name, bytes] :
         {std::pair("1KiB", 1 << 10), std::pair("64KiB", 64 << 10), std::pair("4MiB", 4 << 20)}) {
        auto const parts = std::make_shared<uneven_parts>(mpi, bytes / mpi.size());
        operation const raw = [parts] { parts->exchange_raw(); };
        add(std::string("shm/all_to_all_") + name, [parts, &shm] { parts->exchange(shm); }, raw, false);
    }
    add("mpi/sum_4MiB", [&] { dp::all_reduce(mpi, large, dp::op::sum); }, raw_sum, false);
    add("mpi/broadcast_4MiB", [&] { dp::broadcast(mpi, std::span(large), 0); }, raw_broadcast, false);
    benchmark::RegisterBenchmark(("shm/waiting" + ranks).c_str(), wait_for_a_sleeper, dp::any_communicator(shm))
        ->Iterations(1)
        ->Unit(benchmark::kSecond);
    benchmark::RegisterBenchmark(("mpi/waiting" + ranks).c_str(), wait_for_a_sleeper, dp::any_communicator(mpi))
        ->Iterations(1)
        ->Unit(benchmark::kSecond);

    silent_reporter silent;
    benchmark::RunSpecifiedBenchmarks(mpi.rank() == 0 ? nullptr : &silent);
}

bool launch(std::string ranks, std::span<char*> command) {
    std::string launcher = DATAPARALLEL_MPIRUN;
    std::vector<char*> words{launcher.data(), ranks.data()};
    words.insert(words.end(), command.begin(), command.end());
    words.push_back(nullptr);
    pid_t child = 0;
    int status = 0;
    return ::posix_spawn(&child, words.front(), nullptr, nullptr, words.data(), environ) == 0 &&
           ::waitpid(child, &status, 0) == child && status == 0;
}

} // namespace

int main(int argc, char** argv) {
    if (dp::detect_launch().launcher == dp::launcher::none) {
        std::span const command(argv, static_cast<std::size_t>(argc));
        return launch("2", command) && launch("8", command) ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    MPI_Init(&argc, &argv);
    benchmark::Initialize(&argc, argv);
    measure_this_job();
    MPI_Finalize();
}
