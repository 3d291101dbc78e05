#include "whole_job.hpp"

#include "processes.hpp"

#include <dataparallel/comm/temporary_directory.hpp>
#include <dataparallel/core/random.hpp>
#include <dataparallel/testing/check_communicator.hpp>

#include <support/files.hpp>

#include <sys/resource.h>

#include <future>
#include <list>

using namespace std::chrono_literals;

namespace {

/// Runs `body` on thread ranks or on processes, with a deadline that no test waits for.
void run_on(bool processes, int ranks, rank_body const& body) {
    if (processes)
        dp::run_local_ranks({.ranks = ranks, .timeout = 24h}, body);
    else
        dp::testing::run_ranks({.ranks = ranks, .timeout = 24h}, body);
}

/// Whether `text` names that rank of four, and no other.
bool blames_only(std::string const& text, int culprit) {
    for (int rank = 0; rank < 4; ++rank)
        if ((text.find("rank " + std::to_string(rank)) != std::string::npos) != (rank == culprit)) return false;
    return text.find("ranks ") == std::string::npos;
}

} // namespace

TEST_CASE("a failure frees the ranks that wait in any group, and all groups go on") {
    CHECK_NOTHROW(run_on(GENERATE(false, true), 4, check_failures_reach_whole_job));
}

TEST_CASE("a failure leaves alone the waits that will end, and other threads") {
    CHECK_NOTHROW(run_on(GENERATE(false, true), 3, [](any_comm& comm) {
        auto const background = dp::subgroup(comm, 0);
        auto const pair = dp::subgroup(comm, comm.rank() / 2);
        auto sum = std::async(std::launch::async, [&] {
            if (comm.rank() == 2) std::this_thread::sleep_for(300ms);
            return dp::all_reduce(background, 1, dp::op::sum);
        });
        int in_pair = 0;
        auto const work = [&] {
            if (comm.rank() == 2) throw dp::data_error("bad record");
            if (comm.rank() == 1) std::this_thread::sleep_for(200ms);
            in_pair = dp::all_reduce(pair, 1, dp::op::sum);
        };
        ensure(error_of<dp::data_error>([&] { dp::run_together(comm, work); }) == "rank 2: bad record");
        ensure(sum.get() == 3 && in_pair == (comm.rank() == 2 ? 0 : 2));
    }));
}

TEST_CASE("a rank that has failed shows as waiting in its subgroups too") {
    std::atomic<void const*> watched = nullptr;
    CHECK_THROWS_WITH(run_on(false, 2,
                             [&](any_comm& comm) {
                                 auto const group = dp::subgroup(comm, 0);
                                 if (comm.rank() == 1) watched = dp::detail::channel_of(group).object;
                                 dp::run_together(group, [] {});
                                 dp::barrier(comm);
                                 dp::run_together(comm, [&] {
                                     if (comm.rank() == 1) throw dp::data_error("bad record");
                                     for (int naps = 0; !dp::detail::under_way::on(watched); ++naps) {
                                         ensure(naps < 6000);
                                         std::this_thread::sleep_for(10ms);
                                     }
                                 });
                             }),
                      "rank 1: bad record");
}

TEST_CASE("a subgroup's errors give the job's rank numbers") {
    CHECK_NOTHROW(run_on(GENERATE(false, true), 4, [](any_comm& comm) {
        auto const group = dp::subgroup(comm, comm.rank() / 2, -comm.rank());
        auto const text = error_of([&] { dp::check_agreement(group, comm.rank(), "it"); });
        ensure(comm.rank() < 2 || text == "ranks disagree on it: rank 3 has 3; rank 2 has 2");
        dp::testing::check_communicator(group, {.max_bytes = 100});
    }));
}

TEST_CASE("a thread rank that dies or is stuck is named by those that never waited for it") {
    bool const dies = GENERATE(false, true);
    std::atomic<int> ended = 0;
    dp::testing::thread_ranks_options options{.ranks = 4, .timeout = dies ? 24h : 1000ms};
    if (dies) options.faults = {{.rank = 2, .kind = dp::testing::fault_kind::dies, .in = dp::collective::all_reduce}};
    auto const outcomes = dp::testing::try_ranks(options, [&](any_comm& comm) {
        two_by_two const groups(comm);
        while (!dies && comm.rank() == 2 && ended < 3) std::this_thread::sleep_for(10ms);
        auto const text = error_of([&] {
            for (;;) groups.step();
        });
        ++ended;
        throw dp::error(text);
    });
    for (auto const& outcome : outcomes) {
        CAPTURE(outcome.message);
        CHECK(blames_only(outcome.message, 2));
    }
}

TEST_CASE("a process of a mesh that is killed, stopped or stuck is named by all") {
    int const signal = GENERATE(SIGKILL, SIGSTOP, 0);
    bool const together = GENERATE(false, true);
    auto const job = new_job_name();
    std::list<child_process> ranks;
    for (int rank = 0; rank < 4; ++rank) {
        ranks.emplace_back([&] {
            dp::shm_communicator comm(
                {.name = job, .rank = rank, .ranks = 4, .timeout = signal == SIGKILL ? 24h : 1500ms});
            two_by_two const groups(comm);
            auto const train = [&] {
                groups.step();
                if (rank == 2) signal != 0 ? ::raise(signal) : ::pause();
                for (;;) groups.step();
            };
            together ? dp::run_together(comm, train) : train();
        });
    }
    int rank = 0;
    for (auto& process : ranks) {
        if (rank++ == 2) continue;
        auto const text = process.error();
        CAPTURE(signal, together, text);
        CHECK(blames_only(text, 2));
    }
}

TEST_CASE("a process of a mesh that is killed or throws at a random moment is named by all") {
    auto const job = new_job_name();
    dp::detail::random_stream random(11);
    for (int round = 0; round < 12; ++round) {
        auto const victim = static_cast<int>(random.below(4));
        auto const lifetime = std::chrono::microseconds(random.below(20'000));
        bool const is_killed = round % 2 == 0;
        auto const run = [&](int rank) {
            dp::shm_communicator comm({.name = job, .rank = rank, .ranks = 4, .timeout = 24h});
            dp::run_together(comm, [&] {
                auto const end = std::chrono::steady_clock::now() + lifetime;
                auto const kill_at_end = [end] { std::this_thread::sleep_until(end), ::raise(SIGKILL); };
                if (rank == victim && is_killed) std::thread(kill_at_end).detach();
                for (;;) {
                    two_by_two const groups(comm);
                    dp::run_together(groups.tensor, [&] { dp::barrier(groups.tensor); });
                    if (rank == victim && !is_killed && std::chrono::steady_clock::now() > end)
                        throw std::runtime_error("out of memory");
                    groups.step();
                }
            });
        };
        std::list<child_process> ranks;
        for (int rank = 0; rank < 4; ++rank) ranks.emplace_back([&] { run(rank); });
        int rank = 0;
        for (auto& process : ranks) {
            if (rank++ == victim && is_killed) continue;
            auto const text = process.error();
            CAPTURE(round, victim, text);
            CHECK(blames_only(text, victim));
        }
    }
}

TEST_CASE("a thread that cannot start is an error, and leaves no segment") {
    auto const job = new_job_name();
    auto const without_threads = [](std::function<void()> const& body) {
        return child_process([&] {
                   pthread_attr_t kind;
                   ::pthread_attr_init(&kind);
                   ::pthread_attr_setstacksize(&kind, std::size_t{1} << 60);
                   ::pthread_setattr_default_np(&kind);
                   throw dp::error(error_of<dp::config_error>(body));
               })
            .error();
    };
    CHECK_THAT(without_threads(member_of({.name = job, .ranks = 2})), says("shm: it needs 1 thread"));
    CHECK(segments_of(job) == 0);
    CHECK_THAT(without_threads([] { run_on(false, 3, [](any_comm& comm) { dp::barrier(comm); }); }),
               says("run_ranks: it needs 3 threads"));
}

TEST_CASE("jobs that are killed while they make subgroups leave nothing") {
    auto const job = new_job_name();
    dp::detail::random_stream random(3);
    for (int round = 0; round < 10; ++round) {
        auto const make_groups = [&](int rank) {
            return [&job, rank] {
                dp::shm_communicator comm({.name = job, .rank = rank, .ranks = 2});
                dp::barrier(comm);
                if (rank == 0) ::raise(SIGSTOP);
                for (;;) dp::barrier(dp::subgroup(comm, 0));
            };
        };
        {
            child_process const first(make_groups(0));
            child_process const second(make_groups(1));
            first.wait_until_stopped();
            first.signal(SIGCONT);
            ::usleep(static_cast<unsigned>(random.below(5000)));
        }
        REQUIRE(segments_of(job) == 0);
    }
}

TEST_CASE("local ranks clear what killed ones left") {
    auto const job = "local-" + new_job_name();
    {
        child_process const doomed(member_of({.name = job, .ranks = 2}));
        wait_for_first_rank(job);
        dp::run_local_ranks({}, [](any_comm& /*comm*/) {});
        REQUIRE(segments_of(job) == 1);
    }
    dp::run_local_ranks({}, [](any_comm& /*comm*/) {});
    CHECK(segments_of(job) == 0);
}

TEST_CASE("a subgroup for which there is no room is an error on all ranks, which can go on") {
    CHECK_NOTHROW(run_on(true, 4, [](any_comm& comm) {
        ::signal(SIGXFSZ, SIG_IGN);
        rlimit const no_growth{4096, 4096};
        if (comm.rank() == 2) ::setrlimit(RLIMIT_FSIZE, &no_growth);
        ensure(error_of([&] { (void)dp::subgroup(comm, comm.rank() / 2); }).starts_with("rank 2: cannot reserve"));
        dp::barrier(dp::subgroup(comm, 0));
    }));
}

TEST_CASE("a forked child can only destroy its communicators, and its parent goes on") {
    scratch_folder const parent;
    CHECK_NOTHROW(run_on(true, 2, [&](any_comm& comm) {
        std::optional group = dp::subgroup(comm, 0);
        child_process child([&] {
            ensure(error_of<dp::config_error>([&] { dp::barrier(*group); }).find("forked child") != std::string::npos);
            ensure(!error_of<dp::config_error>([&] { dp::run_together(comm, [] {}); }).empty());
            group.reset();
        });
        ensure(child.error().empty());

        // This child leaves through the guards, and then through the rank's function.
        dp::with_temporary_directory(comm, {.directory = parent.path()}, [&](auto const& folder) {
            pid_t const forked = ::fork();
            if (forked == 0) throw dp::data_error("the child's");
            ::waitpid(forked, nullptr, 0);
            ensure(std::filesystem::exists(folder));
        });
        ensure(group && dp::all_reduce(*group, 1, dp::op::sum) == 2);
    }));
}
