#include "cluster.hpp"

TEST_CASE("with room for twice the data, three epochs read the source once") {
    cluster job;
    data_set const data{200, 500};
    data.write_to(job.source);
    job.start({0, 1, 2, 3}, {.capacity = data.bytes() / 2});
    CHECK(job.run_epoch(data, 0) == data.bytes());
    CHECK(job.run_epoch(data, 1) + job.run_epoch(data, 2) == 0);
}

TEST_CASE("with room for half, every later epoch hits half, and so does a rerun") {
    cluster job;
    data_set const data{400, 100};
    data.write_to(job.source);
    job.start({0, 1, 2, 3}, {.capacity = data.bytes() / 8});
    CHECK(job.run_epoch(data, 0) == data.bytes());
    for (int epoch = 1; epoch < 6; ++epoch) CHECK(job.run_epoch(data, epoch) == data.bytes() / 2);
    job.start({3, 2, 1, 0}, {.capacity = data.bytes() / 8});
    for (int epoch = 6; epoch < 10; ++epoch) CHECK(job.run_epoch(data, epoch) == data.bytes() / 2);
    CHECK(job.total(&dp::peer_cache_stats::evicted).objects == 0);
    for (int node = 0; node < 4; ++node) CHECK(job.object_files(node).size() == data.files / 8);
}

TEST_CASE("objects that are no longer read give way") {
    cluster job;
    data_set const data{10, 100};
    data.write_to(job.source);
    job.source.write("old", noise(data.bytes(), 0));
    job.start({0}, {.capacity = data.bytes()});
    read_whole(job[0], "old");
    for (int epoch = 0; epoch < 3; ++epoch) CHECK(job.run_epoch(data, epoch) == data.bytes());
    CHECK(job.run_epoch(data, 3) == 0);
}

TEST_CASE("capacity of one object: A is held, and stays while B is fetched") {
    cluster job;
    job.start({0, 1}, {.capacity = 4});
    int const home = GENERATE(0, 1);
    auto const a = name_at_home(job[0], home, "a");
    auto const b = name_at_home(job[0], home, "b");
    job.source.write(a, "AAAA");
    job.source.write(b, "BBBB");
    auto held = job[0].hold(a);
    job.source.fail_reads(a);
    for (int pass = 0; pass < 7; ++pass) CHECK(read_whole(job[0], b) == "BBBB");
    CHECK_THROWS_WITH(job[home].publish("c", bytes_of("CCCC")), says("cannot publish") && says("capacity is 4"));
    CHECK(read_whole(job[1], a) == "AAAA");

    held = {};
    // A is in use until its home has noticed that the transfer above is over.
    CHECK(eventually([&] { return read_whole(job[0], b) == "BBBB" && job[home].stats().evicted.objects == 1; }));
    held = job[0].hold(b);
    job.ranks.clear();
}

TEST_CASE("publishing evicts copies, and nothing evicts what is published") {
    cluster job;
    data_set const data{2, 4};
    data.write_to(job.source);
    job.start({0, 0}, {.capacity = 8});
    auto const& producer = job[GENERATE(0, 1)];
    job.run_epoch(data, 0);
    CHECK_THROWS_AS(producer.publish("large", bytes_of("123456789")), dp::cache_error);
    CHECK(job.run_epoch(data, 1) == 0);

    producer.publish("made", bytes_of("123456"));
    CHECK_THROWS_WITH(producer.publish("more", bytes_of("123")), says("'more' of 3 bytes"));
    for (int epoch = 0; epoch < 5; ++epoch) CHECK(job.run_epoch(data, epoch) == data.bytes());
    job.start({0}, {.capacity = 1});
    CHECK(read_whole(job[0], "made") == "123456");
}

TEST_CASE("a publish waits for reads of the copy that it must evict") {
    cluster job;
    job.source.write("read", std::string(100'000, 'r'));
    job.start({0, 0}, {.capacity = 150'000});
    std::string const made(100'000, 'm');
    std::atomic<bool> is_over = false;
    std::thread reader([&] {
        for (int reads = 0; reads < 100'000 && !is_over; ++reads) {
            read_whole(job[1], "read");
            std::this_thread::sleep_for(20us);
        }
    });
    for (int round = 0; round < 50; ++round) {
        CHECK(eventually([&] { return job[0].stats().cached.objects + job[1].stats().cached.objects == 1; }));
        CHECK_NOTHROW(job[0].publish("made", bytes_of(made)));
        job[0].withdraw("made");
    }
    is_over = true;
    reader.join();
}
