#include "cluster.hpp"

TEST_CASE("a consumer that reads a published object 5 times has it sent once, by choice") {
    cluster job;
    job.way = each_keeping(1, true);
    bool const keeps = GENERATE(false, true);
    job.start({0, 0, 1, 2}, {.capacity = 100'000, .keep_remote = keeps});
    auto const name = name_at_home(job[0], job[GENERATE(0, 2, 3)].serving_rank());
    auto const& consumer = job[GENERATE(0, 1)];
    for (std::uint64_t version = 1; version <= 3; ++version) {
        auto const content = noise(40'000, version);
        job[2].publish(name, bytes_of(content));
        CHECK((read_part(consumer, name, 20'000, 7) == content.substr(20'000, 7)));
        for (int pass = 1; pass < 5; ++pass) CHECK((read_whole(consumer, name) == content));
        CHECK(consumer.stats().peer.objects == version * (keeps ? 1 : 5));
        CHECK(job.object_files(0).size() == (keeps ? 1 : 0));
    }
    CHECK(job[3].list("").size() == 1);
    CHECK(job[3].withdraw(name));
    CHECK(job.object_files(0).empty());
    CHECK_THROWS_AS(read_part(consumer, name, 0, 1), dp::missing_file_error);
}

TEST_CASE("with room to spare, remote files become local, in this job and the next") {
    cluster job;
    job.way = each_keeping(20);
    data_set const data{20, 100};
    data.write_to(job.source);
    dp::peer_cache_options const options{.capacity = data.bytes(), .keep_remote = true};
    job.start({0, 0, 1}, options);
    CHECK(data.wrong_reads(job[2], 10) + data.wrong_reads(job[0]) == 0);
    CHECK(job.total(&dp::peer_cache_stats::source).bytes == data.bytes());
    auto const requests = job[1].stats().peer_requests;
    CHECK(data.wrong_reads(job[1]) == 0);
    CHECK(job[1].stats().local == dp::peer_traffic{data.files, data.bytes()});
    CHECK(job[1].stats().peer_requests == requests);

    for (auto const& path : job.object_files(0)) std::filesystem::resize_file(path, 10);
    CHECK(data.wrong_reads(job[0], 5) + data.wrong_reads(job[1]) == 0);
    job.source.write("0", noise(data.size, 99));
    job.start({0, 1}, options);
    CHECK(data.wrong_reads(job[0], 1) == 0);
    CHECK(job[0].stats().local.objects == data.files - 1);
    CHECK(read_whole(job[0], "0") == noise(data.size, 99));
}

TEST_CASE("remote copies never take the room of the only ones") {
    cluster job;
    job.way = each_keeping(20);
    data_set const data{40, 100};
    data.write_to(job.source);
    job.start({0, 1}, {.capacity = data.bytes() * 9 / 10, .keep_remote = true});
    for (std::size_t file = 0; file < data.files; ++file)
        CHECK((data.reads_right(job[file % 2], file) && data.reads_right(job[1 - file % 2], file)));
    CHECK(job.total(&dp::peer_cache_stats::evicted).objects > 0);
    CHECK(job.run_epoch(data, 0) + job.run_epoch(data, 1) == 0);
    CHECK(job.source.stats().bytes == data.bytes());
}

TEST_CASE("a damaged original is not copied") {
    cluster job;
    job.start({0, 1}, {.capacity = 100, .keep_remote = true});
    bool const is_published = GENERATE(false, true);
    auto const name = name_at_home(job[0], 1);
    is_published ? job[1].publish(name, bytes_of("abc")) : job.source.write(name, "abc");
    read_whole(job[1], name);
    auto const path = job.object_files(1).at(0);
    write_file(path, 'X' + read_file(path).substr(1));
    if (is_published)
        CHECK_THROWS_WITH(read_part(job[0], name, 0, 3), says("only copy"));
    else
        CHECK(read_part(job[0], name, 0, 3) == "abc");
    CHECK(job[1].stats().damaged == 1);
    CHECK(job.object_files(0).empty());
}
