// Ranks are real processes with no launcher, which would end the survivors itself.

#include "processes.hpp"

#include <dataparallel/comm/shm.hpp>

#include <pthread.h>

#include <deque>

namespace {

std::deque<forked_process> start_ranks(std::size_t ranks, std::chrono::milliseconds timeout,
                                       std::function<void(dp::shm_communicator&)> const& body) {
    static int jobs = 0;
    auto const name = "cache-ranks-" + std::to_string(::getpid()) + "-" + std::to_string(++jobs);
    std::deque<forked_process> started;
    for (std::size_t rank = 0; rank < ranks; ++rank)
        started.emplace_back([&] {
            dp::shm_communicator comm({.name = name, .rank = rank, .ranks = ranks, .timeout = timeout});
            body(comm);
        });
    return started;
}

} // namespace

TEST_CASE("a stopped or killed rank is named while the build goes on, and a rerun finds a finished build") {
    int const signal = GENERATE(SIGKILL, SIGSTOP);
    auto const form = GENERATE(as<std::string>(), "idle", "building", "idle during a merge");
    INFO("signal " << signal << ", " << form);
    scratch_folder const root;
    auto const open = [&](auto&& comm) {
        dp::build_once_options const options{.directory = root / "cache", .key = "k"};
        auto const build = [&](fs::path const& staging) {
            write_file(root / "builder", std::to_string(comm.rank()));
            leave_mark(root / "builds");
            await_file(root / "finish");
            write_file(staging / "tokens", "whole");
        };
        if (form != "idle during a merge") return dp::build_once(comm, options, build);
        return dp::build_once(
            comm, options, 2, [&](auto, auto const&) { leave_mark(root / "parts"); },
            [&](auto const&, fs::path const& staging) { build(staging); });
    };
    auto ranks = start_ranks(3, signal == SIGSTOP ? 3s : 1h, open);
    await_file(root / "builds");
    auto const builder = std::stoul(read_file(root / "builder"));
    auto const victim = form == "building" ? builder : (builder + 1) % 3;
    auto const names_the_victim = says("rank " + std::to_string(victim) + " ");
    ranks[victim].signal(signal);
    CHECK_THAT(ranks[(builder + 2) % 3].error(), names_the_victim);

    leave_mark(root / "finish");
    CHECK_THAT(ranks[victim == builder ? (builder + 1) % 3 : builder].error(), names_the_victim);
    ranks.clear();
    CHECK(read_file(open(dp::single_communicator()) / "tokens") == "whole");
    CHECK(read_file(root / "builds") == (victim == builder ? "xx" : "x"));
    if (form == "idle during a merge") CHECK(read_file(root / "parts") == "xx");
    CHECK(entries_of(root / "cache").size() == 1);
}

TEST_CASE("a rank that is inside its builder is told of a lost rank before the builder returns") {
    int const signal = GENERATE(SIGKILL, SIGSTOP);
    scratch_folder const root;
    auto ranks = start_ranks(2, signal == SIGSTOP ? 3s : 1h, [&](auto& comm) {
        auto const tell = [&](dp::comm_error const& loss) {
            write_file(root / "cause", loss.what());
            leave_mark(root / "told");
        };
        dp::build_once(comm, {.directory = root / "cache", .key = "k", .on_lost_rank = tell}, [&](fs::path const&) {
            write_file(root / "builder", std::to_string(comm.rank()));
            leave_mark(root / "builds");
            await_file(root / "told");
        });
    });
    await_file(root / "builds");
    auto const builder = std::stoul(read_file(root / "builder"));
    auto const names_the_victim = says("rank " + std::to_string(1 - builder) + " ");
    ranks[1 - builder].signal(signal);
    CHECK_THAT(ranks[builder].error(), names_the_victim);
    CHECK_THAT(read_file(root / "cause"), names_the_victim);
}

TEST_CASE("a build that is finished on one storage outlives the killing of the whole job") {
    scratch_folder const root;
    auto const open = [&](auto&& comm) {
        auto const node = root / std::to_string(comm.rank());
        return dp::build_once(comm, {.directory = node, .key = "k"}, [&](fs::path const& staging) {
            if (comm.rank() == 1) await_file(root / "never");
            write_file(staging / "tokens", "whole");
            leave_mark(root / "builds");
        });
    };
    auto ranks = start_ranks(2, 1h, open);
    await_file(root / "builds");
    await_file(*entries_of(root / "0").rbegin() / "whole/manifest");
    while (fs::is_empty(*entries_of(root / "0").rbegin() / "whole/manifest")) std::this_thread::sleep_for(1ms);
    ranks.clear();
    CHECK(read_file(open(dp::single_communicator()) / "tokens") == "whole");
    CHECK(read_file(root / "builds") == "x");
    CHECK(entries_of(root / "0").size() == 1);
}

TEST_CASE("a rank that cannot start a thread fails all ranks, and the communicator stays usable") {
    scratch_folder const root;
    sample_builder builder;
    auto ranks = start_ranks(2, 1h, [&](auto& comm) {
        if (comm.rank() == 1) {
            pthread_attr_t too_large;
            ::pthread_attr_init(&too_large);
            ::pthread_attr_setstacksize(&too_large, std::size_t{1} << 60);
            ::pthread_setattr_default_np(&too_large);
        }
        try {
            dp::build_once(comm, {.directory = root.path(), .key = "k"}, builder);
        } catch (dp::cache_error const&) {
            dp::barrier(comm);
            throw;
        }
    });
    for (auto& rank : ranks) CHECK_THAT(rank.error(), says("rank 1: build_once: it needs 3 threads"));
    CHECK(sample_builder::is_whole(build_alone({.directory = root.path(), .key = "k"}, builder)));
}
