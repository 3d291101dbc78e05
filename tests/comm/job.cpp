// One rank of a job under a launcher. A failed check aborts the job.
//   conforms RANKS LOCAL_RANKS | errors | whole_job | huge | refuses_launcher | place
//   connect BACKEND... | connect_and_fail

#include "whole_job.hpp"

#include <dataparallel/comm/mpi_backend.hpp>
#include <dataparallel/comm/rank_zero.hpp>
#include <dataparallel/comm/shm_backend.hpp>
#include <dataparallel/testing/check_communicator.hpp>

#include <sys/wait.h>

#include <cstdio>
#include <ctime>
#include <functional>
#include <map>

namespace dp = dataparallel;
using namespace std::chrono_literals;

namespace {

void ensure(bool holds, int line = __builtin_LINE()) {
    if (!holds) throw std::logic_error("the check at line " + std::to_string(line) + " failed");
}

void ensure_error(std::string const& saying, std::function<void()> const& call) {
    try {
        call();
    } catch (dp::error const& problem) {
        if (std::string_view(problem.what()).find(saying) != std::string::npos) return;
        throw;
    }
    throw std::logic_error("no error said: " + saying);
}

void conforms(int ranks, int local_ranks) {
    dp::mpi_communicator comm(MPI_COMM_WORLD);
    auto const launch = dp::detect_launch();
    ensure(comm.size() == ranks && launch.ranks == ranks && launch.rank == comm.rank());
    auto node = comm.node_group();
    ensure(node.size() == local_ranks && launch.local_ranks == local_ranks && launch.local_rank == node.rank());
    dp::testing::check_communicator(comm);
    dp::testing::check_communicator(
        dp::mpi_communicator(MPI_COMM_WORLD, {.timeout = 10min, .max_message_bytes = 30'000}));

    dp::mpi_communicator narrow(MPI_COMM_WORLD, {.max_message_bytes = 7});
    for (std::size_t const bytes : {0U, 7U, 8U, 20U}) {
        std::vector<std::byte> expected(bytes * static_cast<std::size_t>(ranks));
        for (std::size_t at = 0; at < expected.size(); ++at) expected[at] = static_cast<std::byte>(at + 1);
        std::vector<std::byte> all(expected.size());
        narrow.all_gather(std::span(expected).subspan(bytes * static_cast<std::size_t>(comm.rank()), bytes), all);
        ensure(all == expected);
    }
    std::vector const names(static_cast<std::size_t>(ranks), "this is rank " + std::to_string(comm.rank()));
    ensure(dp::all_to_all(narrow, names) == dp::all_gather(comm, names[0]));
    std::vector values{1.0, 2.0};
    dp::all_reduce(narrow, values, dp::op::sum);
    ensure(values == std::vector{1.0 * ranks, 2.0 * ranks});
}

void errors() {
    dp::mpi_communicator comm(MPI_COMM_WORLD);
    ensure(comm.size() == 3);
    ensure_error("rank 2 has 2", [&] { dp::check_agreement(comm, comm.rank() == 2 ? 2 : 1, "the seed"); });
    std::map<std::string, int> counts{{"a", 1}, {comm.rank() == 0 ? "b" : "c", 1}};
    ensure_error(R"(rank 0 has ["a", "b"])", [&] { dp::all_reduce(comm, counts, dp::op::sum); });
    ensure_error("null", [] { dp::mpi_communicator const none(MPI_COMM_NULL); });
    ensure_error("max_message_bytes is 0",
                 [] { dp::mpi_communicator const none(MPI_COMM_WORLD, {.max_message_bytes = 0}); });
    ensure_error("disagree on mpi_communicator_options",
                 [&] { dp::mpi_communicator const none(MPI_COMM_WORLD, {.max_message_bytes = 1 + comm.rank()}); });

    dp::mpi_communicator misused(MPI_COMM_WORLD);
    std::array<std::byte, 1> byte{};
    ensure_error("MPI_Bcast failed", [&] { misused.broadcast(byte, 99); });
    ensure_error("MPI_Bcast failed", [&] { dp::barrier(misused); });

    dp::mpi_communicator hasty(MPI_COMM_WORLD, {.timeout = 2s});
    std::clock_t const start = std::clock();
    dp::from_rank_zero(hasty, [] { std::this_thread::sleep_for(2200ms); });
    ensure(std::clock() - start < CLOCKS_PER_SEC / 2);
    if (comm.rank() != 0) ensure_error("deadline of 2000 ms: rank 0 did not arrive", [&] { dp::barrier(hasty); });
    dp::barrier(comm);
    if (comm.rank() == 0) dp::barrier(hasty); // completes what the others left behind, so that MPI can end
    dp::barrier(comm);
}

void whole_job() {
    dp::mpi_communicator comm(MPI_COMM_WORLD);
    ensure(comm.size() == 4);
    check_failures_reach_whole_job(comm);

    std::optional group = comm.node_group();
    pid_t const child = ::fork();
    if (child == 0) {
        ensure_error("forked child", [&] { dp::barrier(comm); });
        group.reset();
        ::_exit(0);
    }
    int status = -1;
    ensure(::waitpid(child, &status, 0) == child && status == 0);
    dp::barrier(*group);

    // Rank 1 waits for rank 3, which waits for rank 2.
    dp::mpi_communicator hasty(MPI_COMM_WORLD, {.timeout = 2s});
    two_by_two const groups(hasty);
    auto const& awaited_in = comm.rank() == 3 ? groups.tensor : groups.data;
    if (comm.rank() != 2) ensure_error("rank 2 did not arrive", [&] { dp::barrier(awaited_in); });
    dp::barrier(comm);
    if (comm.rank() >= 2) dp::barrier(groups.data); // completes what the others left behind, so that MPI can end
    if (comm.rank() == 2) dp::barrier(groups.tensor);
    dp::barrier(comm);
}

void huge() {
    dp::mpi_communicator comm(MPI_COMM_WORLD);
    ensure(comm.size() == 2);
    std::size_t const words = (std::size_t{1} << 28) + 1024; // just over 2 GiB
    auto const rank = static_cast<std::uint64_t>(comm.rank());
    std::vector<std::uint64_t> values(words);
    auto const holds = [&](auto const& right) {
        for (std::size_t at = 0; at < words; ++at)
            if (values[at] != right(at)) return false;
        return true;
    };
    for (std::size_t at = 0; at < words; ++at) values[at] = at * rank;
    dp::broadcast(comm, std::span(values), 1);
    dp::all_reduce(comm, values, dp::op::sum);
    ensure(holds([](std::size_t at) { return 2 * at; }));

    std::vector<std::uint64_t> half(words / 2);
    for (std::size_t at = 0; at < half.size(); ++at) half[at] = rank * half.size() + at;
    comm.all_gather(std::as_bytes(std::span(half)), std::as_writable_bytes(std::span(values)));
    ensure(holds([](std::size_t at) { return at; }));

    half = std::vector<std::uint64_t>();
    std::array<std::span<std::uint64_t>, 2> to;
    std::array<std::span<std::uint64_t>, 2> from;
    (rank == 0 ? to[1] : from[0]) = values;
    if (rank == 1) std::ranges::fill(values, 0);
    dp::all_to_all(comm, to, from);
    ensure(holds([](std::size_t at) { return at; }));
}

void print_place() {
    auto const launch = dp::detect_launch();
    std::array const names{"none", "torchrun", "open_mpi", "mpich", "flux", "slurm"};
    std::printf("%s:%d/%d:%d/%d\n", names[static_cast<std::size_t>(launch.launcher)], launch.rank, launch.ranks,
                launch.local_rank.value_or(-1), launch.local_ranks.value_or(-1));
}

void print_connection(std::span<std::string const> wanted) {
    std::vector<dp::backend> backends;
    for (auto const& name : wanted) backends.push_back(name == "shm" ? dp::shm_backend() : dp::mpi_backend());
    auto const comm = dp::connect(backends);
    auto const sum = dp::all_reduce(dp::subgroup(comm, 0), comm.rank() + 1, dp::op::sum);
    ensure(sum == comm.size() * (comm.size() + 1) / 2);
    auto const kind = dp::chosen_backend(backends);
    dp::check_agreement(comm, kind, "the back end");
    std::array const names{"single", "shm", "mpi", "gloo"};
    if (comm.rank() == 0) std::printf("%s:%d\n", names[static_cast<std::size_t>(kind)], comm.size());
}

/// The launcher must end the job, which it cannot if the rank that fails waits in `MPI_Finalize`.
void connect_and_fail() {
    auto const comm = dp::connect({dp::mpi_backend()});
    if (comm.rank() == 1) {
        std::puts("rank 1 gives up");
        std::exit(EXIT_FAILURE);
    }
    dp::barrier(comm);
}

void run(std::vector<std::string> const& words) {
    auto const& name = words.at(0);
    if (name == "place") return print_place();
    if (name == "connect") return print_connection(std::span(words).subspan(1));
    if (name == "connect_and_fail") return connect_and_fail();
    auto const join = [] { return dp::mpi_communicator(MPI_COMM_WORLD); };
    ensure_error("MPI is not running", join);
    MPI_Init(nullptr, nullptr);
    dp::mpi_communicator outlives_mpi(MPI_COMM_SELF);
    if (name == "conforms")
        conforms(std::stoi(words.at(1)), std::stoi(words.at(2)));
    else if (name == "errors")
        errors();
    else if (name == "whole_job")
        whole_job();
    else if (name == "huge")
        huge();
    else if (name == "refuses_launcher")
        ensure_error("the launcher started 4 tasks but MPI says that there is 1", join);
    else
        throw std::invalid_argument("no such case: " + name);
    MPI_Finalize();
    ensure_error("after MPI_Finalize", [&] { dp::barrier(outlives_mpi); });
}

} // namespace

int main(int argc, char** argv) {
    try {
        run({argv + 1, argv + argc});
    } catch (std::exception const& problem) {
        std::fprintf(stderr, "%s\n", problem.what());
        if (dp::detail::mpi_is_running()) MPI_Abort(MPI_COMM_WORLD, 1);
        return 1;
    }
}
