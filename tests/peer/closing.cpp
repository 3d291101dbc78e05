#include "two_processes.hpp"

TEST_CASE("a rank that finishes early serves until all have finished") {
    cluster job;
    data_set const data{40, 100};
    data.write_to(job.source);
    std::atomic<bool> finished = false;
    auto const stats = dp::testing::run_ranks(2, [&](dp::any_communicator& comm) {
        dp::peer_cache cache(comm, job.source, {.directory = job.directory(comm.rank()), .capacity = data.bytes()});
        if (comm.rank() == 1) {
            eventually([&] { return finished.load(); });
            std::this_thread::sleep_for(100ms);
            CHECK(data.wrong_reads(cache) + data.wrong_reads(cache) == 0);
        }
        finished = true;
        cache.close();
        cache.close();
        if (comm.rank() == 1) CHECK_THROWS_WITH(cache.stat("0"), says("closed"));
        return dp::all_gather(comm, cache.stats());
    })[0];
    CHECK(stats[1].peer.objects > 0);
    CHECK(stats[1].lost_nodes == 0);
    CHECK(stats[0].cached.objects + stats[1].cached.objects == data.files);
    CHECK(job.source.stats().reads == data.files);
}

TEST_CASE("closing reports a rank that has left") {
    cluster job;
    job.way = each_keeping(1);
    auto const outcomes = dp::testing::try_ranks({.ranks = 2}, [&](dp::any_communicator& comm) {
        dp::peer_cache cache(comm, job.source, job.options_for(comm.rank(), {.capacity = 1}));
        if (comm.rank() == 0) cache.close();
    });
    CHECK_THAT(outcomes[0].message, says("rank 1"));
}

TEST_CASE("closing reports a stopped rank that no read has met, whether or not it serves") {
    cluster job;
    two_processes const pair(job, {.capacity = 1, .timeout = 1s},
                             GENERATE(child_role::own_node, child_role::serves_both, child_role::is_served));
    pair.signal_child(SIGSTOP);
    CHECK_THROWS_WITH(pair.cache().close(), says("rank 1") && says("1000 ms"));
    CHECK_THROWS_WITH(pair.cache().stat("a"), says("it is closed"));
}

TEST_CASE("a rank that works for longer than the timeout is waited for, even after a node is lost") {
    bool const one_leaves = GENERATE(false, true);
    cluster job;
    std::atomic<std::uint64_t> peer_reads = 0;
    auto const outcomes = dp::testing::try_ranks({.ranks = 4}, [&](dp::any_communicator& comm) {
        dp::peer_cache cache(comm, job.source,
                             {.directory = job.directory(std::min(comm.rank(), 2)), .capacity = 9, .timeout = 2s});
        auto const name = name_at_home(cache, 0);
        if (comm.rank() == 0) cache.publish(name, bytes_of("abc"));
        dp::barrier(comm);
        if (comm.rank() == 1 && one_leaves) return;
        if (comm.rank() != cache.serving_rank()) {
            std::this_thread::sleep_for(3s);
            read_whole(cache, name);
            peer_reads = cache.stats().peer.objects;
        }
        cache.close();
    });
    CHECK(peer_reads == 1);
    for (std::size_t const rank : {0U, 2U, 3U})
        CHECK((outcomes[rank].message.find("cannot reach") != std::string::npos) == one_leaves);
}

TEST_CASE("closing meets a rank that has failed or is in another collective, though no deadline applies") {
    int const nodes = GENERATE(1, 2);
    int const stray = GENERATE(0, 1);
    bool const fails = GENERATE(false, true);
    cluster job;
    auto const outcomes = dp::testing::try_ranks({.ranks = 2}, [&](dp::any_communicator& comm) {
        dp::without_deadline const as_under_mpi(comm);
        dp::peer_cache cache(comm, job.source,
                             {.directory = job.directory(comm.rank() % nodes), .capacity = 1, .timeout = 1s});
        if (!fails) return comm.rank() == stray ? dp::barrier(comm) : cache.close();
        dp::run_together(comm, [&] {
            if (comm.rank() == stray) throw dp::data_error("a bad sample");
            cache.close();
        });
    });
    for (auto const& outcome : outcomes) CHECK_THAT(outcome.message, says(fails ? "a bad sample" : "different calls"));
}

TEST_CASE("a rank that waited in the last collective before the close is still waited for") {
    cluster job;
    // It works for longer than the communicator's deadline.
    auto const outcomes = dp::testing::try_ranks({.ranks = 2, .timeout = 3s}, [&](dp::any_communicator& comm) {
        dp::peer_cache cache(comm, job.source, {.directory = job.directory(comm.rank()), .capacity = 1, .timeout = 2s});
        if (comm.rank() == 0) std::this_thread::sleep_for(1200ms);
        dp::barrier(comm);
        if (comm.rank() == 1) std::this_thread::sleep_for(3500ms);
        cache.close();
    });
    for (auto const& outcome : outcomes) CHECK(outcome.message.empty());
}
