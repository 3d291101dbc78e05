#include "cluster.hpp"

namespace {

constexpr dp::hold_options as_local_file{.local_file = true};

} // namespace

TEST_CASE("a local file is a plain, whole copy, which a node's ranks share") {
    cluster job;
    job.way = each_keeping(20'000);
    auto const content = noise(100'001, 1);
    job.source.write("scans/a.h5", content);
    job.source.write("empty", "");
    job.start({0, 0, 1});
    job[2].publish("made.wav", bytes_of("sound"));
    std::array<dp::cache_hold, 6> held;
    at_once(held.size(), [&](std::size_t at) { held[at] = job[at % 3].hold("scans/a.h5", as_local_file); });
    for (auto const& one : held) CHECK((read_file(one.path()) == content));
    CHECK(held[0].path() == held[1].path());
    CHECK(held[0].path().parent_path() == job.folder(0));
    CHECK(held[2].path().parent_path() == job.folder(1));
    CHECK(held[0].path().extension() == ".h5");
    CHECK(job.source.stats().bytes == content.size());
    CHECK(job.total(&dp::peer_cache_stats::cached).bytes == 3 * content.size() + 5);
    CHECK(read_file(job[0].hold("made.wav", as_local_file).path()) == "sound");
    CHECK(std::filesystem::file_size(job[1].hold("empty", as_local_file).path()) == 0);
    CHECK(job[0].hold("empty").path().empty());
    CHECK_THROWS_AS(job[0].hold("missing", as_local_file), dp::missing_file_error);

    // The next job removes what is left of them.
    job.start({0, 1});
    CHECK_FALSE(std::filesystem::exists(held[0].path()));
    CHECK(job.object_files(0).size() + job.object_files(1).size() == job.total(&dp::peer_cache_stats::cached).objects);
}

TEST_CASE("a local file takes room, keeps it while it is held, and then gives way first") {
    cluster job;
    data_set const data{3, 100};
    data.write_to(job.source);
    job.source.write("huge", noise(201, 0));
    job.start({0, 0}, {.capacity = 200, .timeout = 500ms});
    auto const& cache = job[GENERATE(0, 1)];
    CHECK(data.wrong_reads(cache) == 0);
    CHECK_THROWS_WITH(cache.hold("huge", as_local_file), says("local file of 'huge' of 201 bytes: capacity is 200"));
    auto held = cache.hold("2", as_local_file);
    auto const path = held.path();
    for (int pass = 0; pass < 5; ++pass) CHECK(data.wrong_reads(cache) == 0);
    CHECK_THROWS_WITH(cache.publish("made", bytes_of(noise(101, 0))), says("held or in use"));
    CHECK(read_file(path) == noise(100, 2));
    CHECK(job.object_files(0).size() == 2);

    held = {};
    CHECK(cache.hold("2", as_local_file).path() == path);
    CHECK(data.wrong_reads(cache) == 0);
    CHECK_FALSE(std::filesystem::exists(path));
    CHECK(read_file(cache.hold("2", as_local_file).path()) == noise(100, 2));
}

TEST_CASE("a local file stays as it is while a later version gets another, and a changed one is written anew") {
    cluster job;
    job.start({0, 1});
    job[1].publish("state", bytes_of("old"));
    auto const old = job[0].hold("state", as_local_file);
    job[1].publish("state", bytes_of("new"));
    auto path = job[0].hold("state", as_local_file).path();
    CHECK(read_file(old.path()) + read_file(path) == "oldnew");
    for (bool const is_removed : {false, true}) {
        std::filesystem::permissions(path, std::filesystem::perms::owner_all);
        is_removed ? void(std::filesystem::remove(path)) : write_file(path, "bad");
        path = job[0].hold("state", as_local_file).path();
        CHECK(read_file(path) == "new");
    }
    CHECK(job[0].stats().damaged == 2);
    CHECK(job[0].stats().cached == dp::peer_traffic{2, 6});
}

TEST_CASE("a local file that cannot be written leaves nothing behind, and its name is never the user's") {
    cluster job;
    job.source.write("a.b/c.$(x) y", "abc");
    job.source.fail_reads("a.b/c.$(x) y");
    job.start({0}, {.capacity = 3, .always_verify = true});
    CHECK_THROWS_WITH(job[0].hold("a.b/c.$(x) y", as_local_file), says("made to fail"));
    CHECK(job.object_files(0).empty());
    job.source.fail_reads("a.b/c.$(x) y", 0);
    CHECK(job[0].hold("a.b/c.$(x) y", as_local_file).path().extension() == ".plain");
    CHECK(job[0].stats().cached == dp::peer_traffic());
}

TEST_CASE("a local file waits for room that a fetch under way has taken") {
    cluster job;
    data_set const data{2, 100};
    std::atomic<int> reads = 0;
    auto const delay_first = [&](std::string_view, std::uint64_t, std::uint64_t) {
        if (reads++ == 0) std::this_thread::sleep_for(100ms);
    };
    job.source = dp::testing::memory_storage({.on_read = delay_first});
    data.write_to(job.source);
    job.start({0}, {.capacity = 150});
    std::array<std::string, 2> got;
    at_once(2, [&](std::size_t thread) {
        if (thread == 0)
            got[0] = read_whole(job[0], "0");
        else if (eventually([&] { return reads > 0; }))
            got[1] = read_file(job[0].hold("1", as_local_file).path());
    });
    CHECK(got == std::array{noise(100, 0), noise(100, 1)});
}
