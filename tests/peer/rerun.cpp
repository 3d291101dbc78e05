#include "cluster.hpp"

#include <dataparallel/storage/local.hpp>

TEST_CASE("a rerun keeps every home and rereads only what changed") {
    cluster job;
    data_set const data{60, 100};
    data.write_to(job.source);
    auto const homes = [&](std::vector<int> const& layout) {
        job.start(layout);
        std::vector<int> directories(data.files);
        for (std::size_t file = 0; file < data.files; ++file)
            directories[file] = layout[static_cast<std::size_t>(job[0].home_of(std::to_string(file)))];
        return directories;
    };
    auto const first = homes({0, 1, 2});
    job.run_epoch(data, 0);
    CHECK(homes({2, 2, 0, 1, 0}) == first);
    CHECK(job.run_epoch(data, 1) == 0);

    auto const moved = static_cast<std::uint64_t>(std::ranges::count(homes({0, 1, 2, 3}), 3));
    CHECK(job.run_epoch(data, 2) == moved * data.size);

    job.source.write("7", noise(data.size, 1000));
    job.source.write("8", "shorter");
    job.source.remove("9");
    job.start({0, 1, 2});
    CHECK(read_whole(job[0], "7") == noise(data.size, 1000));
    CHECK(read_whole(job[0], "8") == "shorter");
    CHECK_THROWS_AS(read_whole(job[0], "9"), dp::missing_file_error);
}

TEST_CASE("another folder with the same names, sizes and times is another source") {
    cluster job;
    auto const time = std::filesystem::file_time_type::clock::now();
    for (auto const* const part : {"train", "tests"}) {
        write_file(job.scratch / part / "0", part);
        std::filesystem::last_write_time(job.scratch / part / "0", time);
        job.start_on(dp::local_storage({.root = job.scratch / part}), {0}, {.capacity = 100});
        CHECK(read_whole(job[0], "0") == part);
    }
}

TEST_CASE("a rerun shrinks to its capacity, and clears debris and nothing else") {
    cluster job;
    data_set const data{10, 100};
    data.write_to(job.source);
    job.start({0});
    job.run_epoch(data, 0);
    write_file(job.folder(0) / "0123456789abcdef.partial", "from a crash");
    write_file(job.folder(0) / "notes", "the user's");
    job.start({0}, {.capacity = 350});
    CHECK(job.object_files(0).size() == 3);
    CHECK(job.run_epoch(data, 1) == 700);
    CHECK(read_file(job.folder(0) / "notes") == "the user's");
}

TEST_CASE("a rerun has what was published, and the later of two versions") {
    cluster job;
    job.start({0});
    job[0].publish("state", bytes_of("old"));
    job.start({1});
    job[0].publish("state", bytes_of("new"));
    job.start({0, 1, 2});
    for (auto const& rank : job.ranks) CHECK(read_whole(*rank, "state") == "new");
    CHECK(job[2].find("state").value_or(dp::publication()).holder == 1);
    CHECK(job.object_files(0).empty());
}

TEST_CASE("wait_for does not take an earlier job's object for this one's") {
    cluster job;
    job.start({0, 1});
    auto const name = name_at_home(job[0], 0);
    job[1].publish(name, bytes_of("old"));
    job.start({0, 1});
    if (GENERATE(false, true)) job.ranks[0].reset(); // Its holder knows as well as its home.
    CHECK(job[1].find(name).value_or(dp::publication()).from_earlier_job);
    CHECK_THROWS_WITH(job[1].wait_for(name, 10ms), says("An earlier job did"));
    job[1].publish(name, bytes_of("newer"));
    CHECK(job[1].wait_for(name, 0ms).size == 5);
}

TEST_CASE("what was published under another key is neither seen nor lost, and keeps its room") {
    cluster job;
    job.start({0}, {.capacity = 10, .key = "one"});
    job[0].publish("state", bytes_of("first"));
    job.start({0}, {.capacity = 10, .key = "two"});
    CHECK_FALSE(job[0].find("state"));
    CHECK_FALSE(job[0].withdraw("state"));
    CHECK_THROWS_AS(job[0].stat("state"), dp::missing_file_error);
    CHECK_THROWS_WITH(job[0].publish("state", bytes_of("second")), says("5 bytes under another key"));
    job[0].publish("state", bytes_of("2nd"));
    CHECK(job[0].stats().cached == dp::peer_traffic{2, 8});
    for (auto const& [key, content] : {std::pair("one", "first"), {"two", "2nd"}}) {
        job.start({0}, {.capacity = 1, .key = key});
        CHECK(read_whole(job[0], "state") == content);
    }
}

TEST_CASE("copies of a directory are separate nodes") {
    cluster job;
    data_set const data{60, 10};
    data.write_to(job.source);
    job.start({0});
    std::filesystem::copy(job.directory(0), job.directory(1), std::filesystem::copy_options::recursive);
    job.start({0, 1});
    job.run_epoch(data, 0);
    CHECK(job[1].stats().cached.objects > 0);
    job.start({1, 0});
    CHECK(job.run_epoch(data, 1) == 0);
}

TEST_CASE("a directory in use, or of a later version, is refused") {
    cluster job;
    job.start({0});
    auto running = job.ranks;
    CHECK_THROWS_WITH(job.start({0, 1}), says("in use by another job"));
    running.clear();
    write_file(job.folder(0) / "node", "dataparallel peer cache 2\n");
    CHECK_THROWS_WITH(job.start({0, 1}), says("format version 2"));
    write_file(job.folder(0) / "node", "dataparallel pe");
    CHECK_NOTHROW(job.start({0, 1}));
}

TEST_CASE("a directory written by version 1.0 opens whole") {
    cluster job;
    job.way = each_keeping(1000);
    data_set const data{4, 20};
    data.write_to(job.source);
    auto const long_content = noise(16'400, 9);
    job.source.write("two/blocks", long_content);
    std::filesystem::copy(DATAPARALLEL_TESTS_DIR "/fixtures/1.0/peer_cache", job.scratch.path(),
                          std::filesystem::copy_options::recursive);
    job.start({0, 1});
    job.run_epoch(data, 0);
    for (auto const& rank : job.ranks) {
        CHECK((read_part(*rank, "two/blocks", 16'000, 400) == long_content.substr(16'000)));
        CHECK((read_whole(*rank, "two/blocks") == long_content));
        CHECK(read_whole(*rank, "made") == "published");
    }
    CHECK(job.source.stats().reads == 0);
}

TEST_CASE("a directory written by version 1.1 keeps its chunks and its copy of a published object") {
    cluster job;
    job.way = {GENERATE(dp::peer_placement::home, dp::peer_placement::first_reader), 20};
    job.source.write("large", noise(90, 1));
    std::filesystem::copy(DATAPARALLEL_TESTS_DIR "/fixtures/1.1/peer_cache", job.scratch.path(),
                          std::filesystem::copy_options::recursive);
    job.start({0, 1}, {.capacity = 1000, .keep_remote = true});
    CHECK(read_whole(job[0], "made") == "published");
    CHECK(job[0].stats().local.objects == 1);
    CHECK(read_whole(job[0], "large") == noise(90, 1));
    CHECK(job.source.stats().reads == 0);
    CHECK(job.total(&dp::peer_cache_stats::damaged) == 0);
}
