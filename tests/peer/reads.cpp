#include "cluster.hpp"

#include <dataparallel/comm/single_communicator.hpp>
#include <dataparallel/storage/local.hpp>

static_assert(dp::storage<dp::peer_cache>);

TEST_CASE("a read comes from the source once, then from this node or its home") {
    cluster job;
    job.start({0, 0, 1});
    CHECK(job[0].nodes() == 2);
    CHECK(job[0].serving_rank() == job[1].serving_rank());
    auto const name = name_at_home(job[2], job[0].serving_rank());
    job.source.write(name, "content");
    for (int const rank : {2, 0, 1, 2}) CHECK(read_whole(job[rank], name) == "content");

    dp::peer_traffic const once{1, 7};
    CHECK(job[2].stats().source == once);
    CHECK(job[2].stats().peer == once);
    CHECK(job[0].stats().local == once);
    CHECK(job[1].stats().local == once);
    CHECK(job.total(&dp::peer_cache_stats::fetched) == once);
    CHECK(job.source.stats().reads == 1);
    CHECK(job.object_files(0).size() == 1);
    CHECK(job.object_files(1).empty());
    CHECK(job[2].stats().connections == 1);
    CHECK(job[2].stat(name) == job.source.stat(name));
    CHECK(job[2].list("") == job.source.list(""));
}

TEST_CASE("four nodes that ask for one cold object at once cause one read of the source") {
    bool const fits = GENERATE(true, false);
    cluster job;
    std::atomic<int> asking = 0;
    job.source = dp::testing::memory_storage({.on_read = [&](auto&&...) {
        eventually([&] { return asking == 8; });
        // An object that is not kept is shared only among requests that have arrived.
        std::this_thread::sleep_for(fits ? 50ms : 2s);
    }});
    data_set const data{1, 100'000};
    data.write_to(job.source);
    job.start({0, 1, 2, 3, 0, 1, 2, 3}, {.capacity = fits ? data.size : 1});
    std::atomic<int> right = 0;
    at_once(8, [&](std::size_t rank) {
        ++asking;
        right += data.reads_right(job[rank], 0) ? 1 : 0;
    });
    CHECK(right == 8);
    CHECK(job.source.stats().reads == 1);
    CHECK(job.total(&dp::peer_cache_stats::source).objects == 1);
}

TEST_CASE("many threads of many ranks read at once, over few connections") {
    cluster job;
    job.way = each_keeping(17'000);
    data_set const data{24, 70'000};
    data.write_to(job.source);
    job.start({0, 1, 0, 2}, {.capacity = data.bytes()});
    std::atomic<std::size_t> wrong = 0;
    at_once(12, [&](std::size_t thread) { wrong += data.wrong_reads(job[thread % 4]); });
    CHECK(wrong == 0);
    CHECK(job.source.stats().bytes == data.bytes());
    // One to each other node for each thread, and with chunks for each helper.
    CHECK(job[1].stats().connections <= (job.way.chunk_bytes == 0 ? 6U : 30U));
}

TEST_CASE("a hit does not wait behind a slow source") {
    cluster job;
    std::atomic<int> stage = 0;
    job.source = dp::testing::memory_storage({.on_read = [&](std::string_view name, auto, auto) {
        if (!name.starts_with("slow")) return;
        stage = 1;
        if (!eventually([&] { return stage == 2; })) throw std::runtime_error("the hit was held up");
    }});
    job.start({0, 1}, {.capacity = 100, .timeout = 60s, .max_transfers = 1});
    auto const slow = name_at_home(job[0], 1, "slow");
    auto const quick = name_at_home(job[0], 1);
    job.source.write(slow, "slow");
    job.source.write(quick, "quick");
    read_whole(job[0], quick);
    at_once(2, [&](std::size_t thread) {
        if (thread == 1) eventually([&] { return stage == 1; });
        read_whole(job[0], thread == 0 ? slow : quick);
        stage = 2;
    });
    CHECK(job[0].stats().fetched.objects == 0);
}

TEST_CASE("names are never paths") {
    cluster job;
    job.way = each_keeping(2000, true);
    std::vector<std::string> const names{"a/x.npz", "b/x.npz", "x.npz",          "X.npz",
                                         "node",    "lock",    "é \n%2e%2e\\..", std::string(4096, 'n')};
    for (auto const& name : names) job.source.write(name, name);
    job.start({0, 1});
    for (int const rank : {0, 1})
        for (auto const& name : names) CHECK(read_whole(job[rank], name) == name);
    CHECK(job.source.stats().reads == names.size());
    CHECK(job.object_files(0).size() + job.object_files(1).size() == names.size());

    for (auto const* const bad : {"../x", "/x", "", "a//b"}) {
        CHECK_THROWS_WITH(job[0].stat(bad), says("not a name"));
        CHECK_THROWS_WITH(job[0].publish(bad, {}), says("not a name"));
    }
    CHECK_THROWS_WITH(job[0].stat(std::string(4097, 'n')), says("4097") && says("4096"));
}

TEST_CASE("the source's errors arrive as they are, wherever the home is") {
    cluster job;
    job.way = each_keeping(1);
    job.start({0, 1});
    auto const name = name_at_home(job[0], GENERATE(0, 1));
    CHECK_THROWS_AS(job[0].stat(name), dp::missing_file_error);
    CHECK_THROWS_AS(read_part(job[0], name, 0, 1), dp::missing_file_error);
    job.source.write(name, "");
    CHECK(read_whole(job[0], name).empty());
    job.source.write(name, "abcde");
    job.source.fail_reads(name);
    CHECK_THROWS_WITH(read_whole(job[0], name), says("made to fail"));
    CHECK(job.total(&dp::peer_cache_stats::cached) == dp::peer_traffic());
    job.source.fail_reads(name, 0);
    for (int warm = 0; warm < 2; ++warm) {
        CHECK_THROWS_WITH(read_part(job[0], name, 4, 2), says("has 5 bytes"));
        CHECK_THROWS_WITH(read_part(job[0], name, ~std::uint64_t{0}, 2), says("has 5 bytes"));
        CHECK(read_whole(job[0], name) == "abcde");
    }
    CHECK(job[0].stats().lost_nodes == 0);
}

TEST_CASE("source files in the cache's directory are left alone") {
    scratch_folder const scratch;
    auto const root = scratch / GENERATE("", "data", "dataparallel-cache/data");
    for (auto const* const name : {"a", "b", "node"}) write_file(root / name, "1234");
    dp::local_storage const disk({.root = root});
    auto const files = disk.list("");
    for (auto const* const key : {"one", "another"}) {
        dp::peer_cache cache(dp::single_communicator(), disk, {.directory = scratch.path(), .capacity = 4, .key = key});
        for (auto const& file : files)
            for (int pass = 0; pass < 4; ++pass) CHECK(read_whole(cache, file.name) == "1234");
        CHECK(cache.stats().evicted.objects >= 2);
        CHECK(cache.list("") == files);
        cache.close();
    }
}

TEST_CASE("bad options fail on every rank, with the cause") {
    cluster job;
    auto const refuses = [&](std::string const& words, std::function<void(dp::peer_cache_options&)> const& spoil) {
        auto const outcomes = dp::testing::try_ranks({.ranks = 2}, [&](dp::any_communicator& comm) {
            dp::peer_cache_options options{.directory = job.directory(comm.rank()), .capacity = 10};
            if (comm.rank() == 1) spoil(options);
            dp::peer_cache const cache(comm, job.source, options);
        });
        for (auto const& outcome : outcomes) CHECK_THAT(outcome.message, says(words));
    };
    using options = dp::peer_cache_options;
    write_file(job.scratch / "file", "");
    refuses("directory is empty", [](options& o) { o.directory.clear(); });
    refuses("cannot make the folder", [&](options& o) { o.directory = job.scratch / "file"; });
    refuses("capacity is 0", [](options& o) { o.capacity = 0; });
    refuses("capacities of", [&](options& o) { o = {.directory = job.directory(0), .capacity = 11}; });
    refuses("timeout is 0", [](options& o) { o.timeout = 0s; });
    refuses("disagree on the peer cache's timeout", [](options& o) { o.timeout = 1s; });
    refuses("disagree on the peer cache's key", [](options& o) { o.key = "other"; });
    refuses("placement and chunk_bytes", [](options& o) { o.placement = dp::peer_placement::first_reader; });
    refuses("placement and chunk_bytes", [](options& o) { o.chunk_bytes = dp::no_limit; });
    refuses("chunk_bytes is 0", [](options& o) { o.chunk_bytes = 0; });
    refuses("max_transfers is 5000", [](options& o) { o.max_transfers = 5000; });
    refuses("key is empty", [](options& o) { o.decode = [](auto, auto) { return std::vector<std::byte>(); }; });
    refuses("neither an IP address nor an interface", [](options& o) { o.address = "no-such-interface"; });
}

TEST_CASE("times without a limit do not overflow") {
    cluster job;
    constexpr auto forever = std::chrono::milliseconds::max();
    job.start({0, 1}, {.capacity = dp::no_limit, .timeout = forever, .busy_timeout = forever, .retry_after = forever});
    job[1].publish("a", bytes_of("abc"));
    CHECK(job[0].wait_for("a", forever).size == 3);
    CHECK(read_whole(job[0], "a") == "abc");
}

TEST_CASE("a file that changes while it is fetched is not kept under its old time") {
    cluster job;
    job.way = each_keeping(1, true);
    std::atomic<int> reads = 0;
    job.source = dp::testing::memory_storage({.on_read = [&](std::string_view name, auto, auto) {
        if (++reads == 1) job.source.write(name, "new");
    }});
    job.source.write("a", "old");
    dp::peer_cache_options options{.capacity = 100, .key = "copy"};
    if (GENERATE(false, true))
        options.decode = [](auto, auto stored) { return std::vector<std::byte>(stored.begin(), stored.end()); };
    job.start({0}, options);
    CHECK_THROWS_WITH(read_whole(job[0], "a"), says("changed while it was read"));
    CHECK(read_whole(job[0], "a") == "new");
    CHECK(job[0].stat("a") == job.source.stat("a"));
}

TEST_CASE("on_read hears of every read, and of each chunk of one, as the counters do") {
    cluster job;
    job.way.chunk_bytes = 10;
    std::vector<std::tuple<std::string, std::uint64_t, std::uint64_t, dp::peer_origin>> heard;
    auto const begin = std::chrono::steady_clock::now();
    auto const note = [&](dp::peer_read const& read) {
        if (read.name == "refused") throw std::logic_error("the callback's own");
        CHECK((read.start >= begin && read.duration > 0ns));
        CHECK(read.start + read.duration <= std::chrono::steady_clock::now());
        heard.emplace_back(read.name, read.offset, read.bytes, read.origin);
    };
    job.way.placement = dp::peer_placement::first_reader;
    job.start({0, 1}, {.capacity = 100, .on_read = note});
    job.source.write("large", noise(50, 0));
    job.source.write("refused", "x");
    job[0].stat("large");
    read_part(job[0], "large", 0, 1);
    read_part(job[1], "large", 10, 1);
    read_part(job[0], "large", 5, 18);
    auto const [here, there, source] =
        std::array{dp::peer_origin::local, dp::peer_origin::peer, dp::peer_origin::source};
    CHECK(heard == decltype(heard){{"large", 0, 1, source},
                                   {"large", 10, 1, source},
                                   {"large", 5, 5, here},
                                   {"large", 10, 10, there},
                                   {"large", 20, 3, source}});
    CHECK(job[0].stats().local == dp::peer_traffic{0, 5});
    CHECK(job[0].stats().peer == dp::peer_traffic{0, 10});
    CHECK(job[0].stats().source == dp::peer_traffic{2, 4});
    CHECK_THROWS_AS(read_whole(job[0], "refused"), std::logic_error);
}
