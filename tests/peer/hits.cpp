#include "two_processes.hpp"

TEST_CASE("a rank's first read of a cached file needs nothing of the serving rank") {
    int const signal = GENERATE(SIGSTOP, SIGKILL);
    cluster job;
    job.way = each_keeping(4000, signal == SIGSTOP);
    data_set const data{50, 20'000};
    data.write_to(job.source);
    job.source.write("cold", "abc");
    two_processes const pair(job, {.capacity = 1 << 30, .timeout = 1s}, child_role::serves_both,
                             [&](dp::peer_cache const& child) { data.wrong_reads(child); });
    pair.signal_child(signal);
    CHECK(data.wrong_reads(pair.cache()) == 0);
    CHECK(pair.cache().stat("7") == job.source.stat("7"));
    CHECK_THROWS_WITH(read_part(pair.cache(), "7", 1, data.size), says("has 20000 bytes"));
    CHECK(pair.cache().stats().local == dp::peer_traffic{data.files, data.bytes()});
    CHECK(pair.cache().stats().lost_nodes == 0);

    for (auto const& path : job.object_files(0)) std::filesystem::resize_file(path, 10);
    CHECK(data.wrong_reads(pair.cache()) == 0);
    CHECK(read_whole(pair.cache(), "cold") == "abc");
    CHECK(pair.cache().stats().lost_nodes == 1);
}

TEST_CASE("eviction sees the hits of a rank that does not serve") {
    cluster job;
    data_set const data{4, 10};
    data.write_to(job.source);
    job.start({0, 0}, {.capacity = data.bytes()});
    auto const& reader = job.other_than_serving();
    CHECK(data.wrong_reads(reader) == 0);
    job.source.write("new", noise(data.size, 9));
    for (int round = 0; round < 10; ++round) {
        read_whole(reader, "new");
        CHECK(data.wrong_reads(reader) == 0);
    }
    CHECK(job.total(&dp::peer_cache_stats::evicted).objects == 0);

    for (std::size_t const file : {2U, 0U}) CHECK(data.reads_right(reader, file));
    reader.publish("made", bytes_of(noise(2 * data.size, 0)));
    job.source.reset_stats();
    for (std::size_t const file : {2U, 0U}) CHECK(data.reads_right(reader, file));
    CHECK(job.source.stats().reads == 0);
}

TEST_CASE("no rank hits a copy that was announced anew, or published over") {
    cluster job;
    job.way = each_keeping(1);
    job.start({0, 0, 1, 2}, {.capacity = 100, .keep_remote = GENERATE(false, true)});
    auto const name = name_at_home(job[0], job[0].serving_rank());
    auto const all_read = [&](std::string const& content) {
        for (int const rank : {3, 0, 1, 2, 0, 1, 3}) CHECK(read_whole(job[rank], name) == content);
    };
    for (auto const* const content : {"first one", "later one", "tiny", "large again"}) {
        job.source.write(name, content);
        job[2].announce(name);
        all_read(content);
    }
    job.source.remove(name);
    job[GENERATE(0, 2)].publish(name, bytes_of("made"));
    all_read("made");
    CHECK(job[2].withdraw(name));
    for (auto const& rank : job.ranks) CHECK_THROWS_AS(rank->stat(name), dp::missing_file_error);
}

TEST_CASE("hits are right while copies are evicted and their slots reused") {
    cluster job;
    job.way = each_keeping(600, true);
    data_set const data{12, 3000};
    data.write_to(job.source);
    job.start({0, 0, 0}, {.capacity = data.bytes() / 2});
    std::atomic<std::size_t> wrong = 0;
    at_once(6, [&](std::size_t thread) {
        for (std::size_t step = 0; step < 600; ++step)
            wrong += data.reads_right(job[thread % 3], (step / 20 + thread / 2) % data.files) ? 0U : 1U;
    });
    CHECK(wrong == 0);
    CHECK(job.total(&dp::peer_cache_stats::evicted).objects > 0);
    CHECK(job.total(&dp::peer_cache_stats::cached).bytes <= data.bytes() / 2);
    CHECK(job[job[0].serving_rank()].stats().damaged == 0);
}

TEST_CASE("a copy is not evicted while another rank reads it by its slot") {
    namespace peer = dp::detail::peer;
    scratch_folder const scratch;
    peer::context shared({.capacity = 3, .timeout = 10ms});
    peer::hit_table serving;
    peer::hit_table other;
    other.attach(serving.create(3), 3);
    peer::object_store store(shared, serving, (scratch / "").string());
    auto const write = [](peer::object_writer& out) { out.append(bytes_of("abc")); };
    auto const publish = [&] { store.keep_published({{.size = 3, .published = 1}, "made"}, false, write); };
    store.note_read(*store.keep_copy({{.size = 3}, "a"}, 3, 0, write));
    auto hit = other.find("a");
    REQUIRE(hit);
    CHECK_THROWS_WITH(publish(), says("in use"));
    hit.reset();
    publish();
    CHECK_FALSE(other.find("a"));
}

TEST_CASE("a table that is full or absent finds only what it lists, and reuses its slots") {
    namespace peer = dp::detail::peer;
    bool const absent = GENERATE(false, true);
    peer::hit_table table;
    absent ? table.attach(-1, 1) : void(table.create(1));
    std::vector<peer::hit_table::slot_ptr> slots(70'000);
    for (std::string const prefix : {"first", "second"}) {
        std::size_t found = 0;
        for (std::size_t at = 0; at < slots.size(); ++at) {
            slots[at].reset();
            slots[at] = table.add({{.size = at}, prefix + std::to_string(at)});
            slots[at]->stamp = at + 1;
        }
        for (std::size_t at = 0; at < slots.size(); ++at)
            if (auto const hit = table.find(prefix + std::to_string(at)); hit && hit->size == at) ++found;
        CHECK(found == (absent ? 0 : 65'535));
    }
    CHECK_FALSE(table.find("first0"));
}
