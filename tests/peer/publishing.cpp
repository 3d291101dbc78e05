#include "two_processes.hpp"

TEST_CASE("every rank finds and reads what any rank publishes") {
    cluster job;
    job.start({0, 0, 1, 2});
    std::vector<std::string> names;
    for (int producer = 0; producer < 4; ++producer) {
        for (std::size_t const size : {0U, 5U, 300'000U}) {
            auto const& name = names.emplace_back(dp::detail::message("made/", producer, '-', size));
            auto const content = noise(size, names.size());
            CHECK_FALSE(job[3].find(name));
            job[producer].publish(name, bytes_of(content), {.background = size == 0, .fsync = size == 5});
            job[producer].flush();
            for (auto const& consumer : job.ranks) {
                auto const found = consumer->find(name).value_or(dp::publication{.holder = -1});
                CHECK(found.holder == job[producer].serving_rank());
                CHECK(found.size == size);
                CHECK((read_whole(*consumer, name) == content));
            }
        }
    }
    CHECK(job.total(&dp::peer_cache_stats::cached).objects == names.size());
    CHECK(job.total(&dp::peer_cache_stats::source).objects == 0);
    job[0].publish("other", {});
    job.source.write("plain", "1");
    CHECK(job[2].list("made").size() == names.size());
    CHECK(job[2].list("").size() == names.size() + 2);
    CHECK_THROWS_AS(job[2].list("mad"), dp::missing_file_error);
}

TEST_CASE("a consumer that asks first waits, and gets the bytes or an error at its deadline") {
    cluster job;
    job.start({0, 1, 2});
    std::string got;
    at_once(2, [&](std::size_t rank) {
        if (rank == 1) {
            std::this_thread::sleep_for(100ms);
            return job[1].publish("late", bytes_of("here"), {.background = true});
        }
        got = read_part(job[0], "late", 0, job[0].wait_for("late", 60s).size);
    });
    CHECK(got == "here");

    auto const start = std::chrono::steady_clock::now();
    CHECK_THROWS_WITH(job[0].wait_for("never", 150ms), says("'never'") && says("150 ms"));
    CHECK(std::chrono::steady_clock::now() - start >= 150ms);
    CHECK_THROWS_AS(job[0].wait_for("never", -1ms), dp::cache_error);
}

TEST_CASE("publishing again replaces an object, and withdrawing frees its room") {
    cluster job;
    job.way = each_keeping(1, true);
    job.start({0, 1, 2});
    int round = 0;
    for (int const producer : {0, 0, 1, 2, 0}) {
        auto const content = std::to_string(++round);
        job[producer].publish("state", bytes_of(content));
        for (auto const& consumer : job.ranks) CHECK(read_whole(*consumer, "state") == content);
        CHECK(job.total(&dp::peer_cache_stats::cached).objects == 1);
    }
    for (int step = 0; step < 30; ++step) job[1].publish("state", bytes_of(std::to_string(step)), {.background = true});
    job[1].publish("state", bytes_of("last"));
    CHECK(read_whole(job[0], "state") == "last");
    CHECK(job[2].withdraw("state"));
    CHECK_FALSE(job[2].withdraw("state"));
    CHECK_FALSE(job[0].find("state"));
    CHECK_THROWS_AS(job[1].stat("state"), dp::missing_file_error);
    CHECK(job.object_files(1).empty());
}

TEST_CASE("on shared storage only the notice travels") {
    cluster job;
    job.start({0, 1});
    CHECK_THROWS_AS(job[1].announce("result"), dp::missing_file_error);
    for (auto const* const content : {"first", "second"}) {
        job.source.write("result", content);
        job.source.reset_stats();
        job[1].announce("result");
        auto const found = job[0].wait_for("result", 0ms);
        CHECK((found.in_source && found.holder == 1));
        CHECK(job.source.stats().reads == 0);
        CHECK(read_whole(job[0], "result") == content);
    }
    CHECK_THROWS_WITH(job[0].publish("result", {}), says("the source has a file of that name"));

    // A directory that all ranks share is one node.
    job.start({2, 2});
    job[1].publish("made", bytes_of("abc"));
    for (auto const& consumer : job.ranks) CHECK(read_whole(*consumer, "made") == "abc");
    CHECK(job.total(&dp::peer_cache_stats::local).objects == 2);
}

TEST_CASE("a failure in the background is thrown by flush, or by close on every rank") {
    cluster job;
    job.start({0}, {.capacity = 2});
    job[0].publish("large", bytes_of("abc"), {.background = true});
    CHECK_THROWS_WITH(job[0].flush(), says("'large'"));
    CHECK_NOTHROW(job[0].flush());

    job.ranks.clear();
    auto const outcomes = dp::testing::try_ranks({.ranks = 2}, [&](dp::any_communicator& comm) {
        dp::peer_cache cache(comm, job.source, {.directory = job.directory(comm.rank()), .capacity = 2});
        if (comm.rank() == 1) cache.publish("large", bytes_of("abc"), {.background = true});
        cache.close();
    });
    for (auto const& outcome : outcomes) CHECK_THAT(outcome.message, says("rank 1") && says("'large'"));
}

TEST_CASE("a published object outlives its name's home, but not its holder") {
    cluster job;
    job.way = each_keeping(1, true);
    job.start({0, 1, 2});
    auto const before = name_at_home(job[0], 2, "before");
    auto const after = name_at_home(job[0], 2, "after");
    auto const doomed = name_at_home(job[0], 0, "doomed");
    job[1].publish(before, bytes_of("1"));
    job[2].publish(doomed, bytes_of("3"));
    job.ranks[2].reset();
    job[1].publish(after, bytes_of("2"));
    CHECK(job[0].wait_for(after, 0ms).holder == 1);
    CHECK(read_whole(job[0], before) + read_whole(job[0], after) == "12");
    job[0].publish(before, bytes_of("4"));
    CHECK(read_whole(job[1], before) == "4");
    CHECK(job[1].withdraw(before));
    CHECK_FALSE(job[0].find(before));
    CHECK_THROWS_WITH(read_whole(job[0], doomed), says("only copy") && says("cannot reach rank 2"));
    CHECK_THROWS_WITH(job[0].withdraw(doomed), says("cannot reach rank 2") && says("withdraw"));
    job[1].publish(doomed, bytes_of("5"));
    CHECK(read_whole(job[0], doomed) == "5");
}

TEST_CASE("an object that is replaced while its producer has lost the home is not read in its old version") {
    cluster job;
    std::atomic<int> reads = 0;
    job.source = dp::testing::memory_storage({.on_read = [&](auto&&...) {
        if (++reads == 1) eventually([&] { return reads > 1; });
    }});
    job.start({0, 1, 2}, {.capacity = 100, .busy_timeout = 2s, .retry_after = 1h});
    auto const name = name_at_home(job[0], 2);
    auto const slow = name_at_home(job[0], 2, "slow");
    job[GENERATE(0, 2)].publish(name, bytes_of("old"));
    job.source.write(slow, "?");
    read_whole(job[1], slow);
    CHECK(job[1].stats().lost_nodes == 1);
    job[1].publish(name, bytes_of("newer"));
    for (auto const& rank : job.ranks) {
        CHECK(read_whole(*rank, name) == "newer");
        CHECK(rank->wait_for(name, 0ms).size == 5);
    }
    job.ranks.clear();
}

TEST_CASE("nothing changes while a name's home or holder is stopped, and all is well once it is back") {
    int const home = GENERATE(0, 1);
    cluster job;
    two_processes const pair(
        job, {.capacity = 100, .timeout = 1s, .retry_after = 10ms}, child_role::own_node,
        [&](dp::peer_cache const& child) { child.publish(name_at_home(child, home), bytes_of("old")); });
    auto const& cache = pair.cache();
    auto const name = name_at_home(cache, home);
    pair.signal_child(SIGSTOP);
    CHECK_THROWS_WITH(cache.withdraw(name), says("cannot reach rank 1") && says("withdraw"));
    CHECK_THROWS_WITH(cache.publish(name, bytes_of("new")), says("cannot reach rank 1") && says("publish"));
    CHECK(job.object_files(0).empty());
    pair.signal_child(SIGCONT);
    CHECK(eventually([&] {
        try {
            return read_whole(cache, name) == "old";
        } catch (dp::error const&) {
            return false;
        }
    }));
    cache.publish(name, bytes_of("new"));
    CHECK(read_whole(cache, name) == "new");
    CHECK(job.object_files(1).empty());
}

TEST_CASE("ranks that publish one name at once leave one version, and readers always find one") {
    cluster job;
    job.start({0, 0, 1, 2});
    job[0].publish("state", bytes_of("start"));
    std::atomic<int> torn = 0;
    for (int round = 0; round < 30; ++round) {
        at_once(4, [&](std::size_t rank) {
            for (int step = 0; step < 3; ++step) {
                job[rank].publish("state", bytes_of(std::string(5, static_cast<char>('a' + rank))));
                auto const got = read_part(job[rank], "state", 0, 5);
                torn += got == std::string(5, got[0]) ? 0 : 1;
            }
        });
        REQUIRE(job.total(&dp::peer_cache_stats::cached).objects == 1);
    }
    CHECK(torn == 0);
    std::atomic<int> withdrawals = 0;
    at_once(4, [&](std::size_t rank) { withdrawals += job[rank].withdraw("state") ? 1 : 0; });
    CHECK(withdrawals == 1);
    CHECK(job.total(&dp::peer_cache_stats::cached).objects == 0);
}
