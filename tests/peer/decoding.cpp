#include "cluster.hpp"

#include <dataparallel/format/sample_files.hpp>

namespace {

/// Each file becomes its name and its content twice.
dp::peer_cache_options doubling(std::atomic<int>& calls, dp::count capacity, std::string key = "twice") {
    return {.capacity = capacity,
            .key = std::move(key),
            .decode = [&calls](std::string_view name, std::span<std::byte const> stored) {
                ++calls;
                if (stored.empty()) throw dp::data_error("nothing to decode");
                auto const title = std::as_bytes(std::span(name));
                std::vector<std::byte> made(title.begin(), title.end());
                for (int copy = 0; copy < 2; ++copy) made.insert(made.end(), stored.begin(), stored.end());
                return made;
            }};
}

} // namespace

TEST_CASE("decoding is paid once, in this job and the next") {
    std::atomic<int> calls = 0;
    cluster job;
    job.way = each_keeping(1, true);
    job.source.write("a", "xy");
    job.source.write("b", "z");
    for (int run = 0; run < 2; ++run) {
        job.start({0, 1, 1}, doubling(calls, 100));
        for (auto const& rank : job.ranks) {
            CHECK(rank->list("").at(1).size == 3);
            CHECK(read_whole(*rank, "a") == "axyxy");
            CHECK(read_part(*rank, "b", 1, 2) == "zz");
        }
        CHECK(calls == 2);
    }
    job.start({0, 1}, doubling(calls, 100, "twice-v2"));
    CHECK(read_whole(job[0], "a") == "axyxy");
    CHECK(calls == 3);
    job.start({0, 1});
    CHECK(read_whole(job[0], "a") == "xy");
}

TEST_CASE("an object with no room, or no home, is decoded once for each pass") {
    std::atomic<int> calls = 0;
    cluster job;
    job.start({0, 1}, doubling(calls, 1));
    auto const name = name_at_home(job[0], 1);
    job.source.write(name, "xy");
    if (GENERATE(false, true)) job.ranks[1].reset();
    for (int pass = 1; pass <= 3; ++pass) {
        CHECK(job[0].stat(name).size == name.size() + 4);
        CHECK(read_part(job[0], name, 0, name.size()) == name);
        CHECK(read_part(job[0], name, name.size(), 4) == "xyxy");
        CHECK(job[0].stat(name).size == name.size() + 4);
        CHECK(calls == pass);
    }
}

TEST_CASE("a decoder's error reaches the reader") {
    std::atomic<int> calls = 0;
    cluster job;
    job.way = each_keeping(1, true);
    job.source.write("empty", "");
    job.start({0, 1}, doubling(calls, 100));
    for (auto const& rank : job.ranks) CHECK_THROWS_AS(rank->stat("empty"), dp::data_error);
}

TEST_CASE("with late sizes, a file is decoded when it is read, and one that cannot be is a bad record") {
    std::atomic<int> calls = 0;
    cluster job;
    job.way = each_keeping(1, true);
    for (auto const* const name : {"a", "c", "gone", "large", "unread"}) job.source.write(name, "xy");
    job.source.write("bad", "");
    job.start({0, 1}, doubling(calls, 100));
    dp::file_records const samples(job[0], job.source.list(""), {.max_record_bytes = 8, .late_sizes = true});
    CHECK(calls == 0);
    for (int epoch = 0; epoch < 2; ++epoch) CHECK(std::ranges::equal(samples.read({0, 1})[0], bytes_of("axyxy")));
    CHECK(calls == 1);
    CHECK(job[job.way.follows_readers() ? 0 : job[0].home_of("a")].stats().cached.objects == 1);

    job.source.remove("gone");
    auto const block = samples.read({0, 5});
    CHECK(block[0].size() == 5);
    CHECK_THROWS_WITH(block[1], says("'bad'") && says("nothing to decode"));
    CHECK_THROWS_WITH(block[3], says("no file 'gone'"));
    CHECK_THROWS_WITH(block[4], says("'large'") && says("max_record_bytes"));
    dp::file_records const stale(job[1], {job.source.stat("unread")}, {.late_sizes = true});
    job.source.write("unread", "new");
    CHECK_THROWS_WITH(stale.read({0, 1})[0], says("changed since it was listed"));
}

TEST_CASE("one rank's list has the nodes decode at the same time, each its own files") {
    cluster job;
    job.way = each_keeping(1, true);
    data_set const data{60, 1};
    data.write_to(job.source);
    std::atomic<int> begun = 0;
    std::atomic<bool> was_alone = false;
    auto const meet_two_others = [&](std::string_view, std::span<std::byte const>) {
        ++begun;
        if (!was_alone && !eventually([&] { return begun >= 3; })) was_alone = true;
        return std::vector<std::byte>(2);
    };
    job.start({0, 1, 2}, {.capacity = 1000, .key = "two", .decode = meet_two_others});
    auto const files = job[0].list("");
    CHECK(std::ranges::count(files, 2U, &dp::file_info::size) == 60);
    CHECK(begun == 60);
    CHECK_FALSE(was_alone);
    for (auto const& rank : job.ranks) CHECK(rank->stats().cached.objects > 0);
}
