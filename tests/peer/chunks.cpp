#include "cluster.hpp"

TEST_CASE("one large file over 4 nodes with room for 40% each is read once, and evenly") {
    cluster job;
    job.way = {GENERATE(dp::peer_placement::home, dp::peer_placement::first_reader), 1024};
    constexpr std::size_t size = 128 << 10;
    constexpr std::size_t piece = 256;
    auto const content = noise(size, 1);
    job.source.write("corpus.bin", content);
    job.start({0, 1, 2, 3}, {.capacity = size * 2 / 5});
    std::size_t wrong = 0;
    for (int epoch = 0; epoch < 3; ++epoch)
        for (std::size_t at = 0; auto const k : dp::indices(size / piece) | dp::shuffle({.seed = 1, .epoch = epoch}))
            wrong +=
                read_part(job[at++ % 4], "corpus.bin", k * piece, piece) == content.substr(k * piece, piece) ? 0U : 1U;
    CHECK(wrong == 0);
    CHECK(job.source.stats().bytes == size);
    for (auto const& rank : job.ranks) CHECK(rank->stats().fetched.bytes <= size * 35 / 100);
}

TEST_CASE("by default a small read of a large file fetches one chunk, and a file of 16 MiB is whole") {
    cluster job;
    job.source.write("whole", std::string(16 << 20, 'w'));
    job.source.write("large", std::string((16 << 20) + 1, 'l'));
    job.start({0, 1});
    CHECK(read_part(job[0], "large", 5 << 20, 2) + read_part(job[1], "large", 16 << 20, 1) == "lll");
    CHECK(job.source.stats().bytes == (4 << 20) + 1);
    CHECK(read_part(job[0], "whole", 0, 1) == "w");
    CHECK(job.total(&dp::peer_cache_stats::cached) == dp::peer_traffic{3, (20 << 20) + 1});
}

TEST_CASE("any range of a chunked file is right, whatever room there is") {
    cluster job;
    job.way = {GENERATE(dp::peer_placement::home, dp::peer_placement::first_reader), 20'000};
    auto const content = noise(150'001, 2);
    job.source.write("a", content);
    job.start({0, 0, 1, 2}, {.capacity = GENERATE(1, 45'000, 1 << 20), .keep_remote = GENERATE(false, true)});
    dp::detail::random_stream random(5);
    for (int round = 0; round < 40; ++round) {
        std::size_t const offset = round % 5 == 0 ? random.next() % 8 * 20'000 : random.next() % content.size();
        std::size_t const size =
            std::min<std::size_t>(random.next() % 4 * 20'000 + random.next() % 2, content.size() - offset);
        REQUIRE((read_part(job[round % 4], "a", offset, size) == content.substr(offset, size)));
    }
    CHECK(read_part(job[0], "a", content.size(), 0).empty());
    CHECK_THROWS_WITH(read_part(job[0], "a", 150'000, 2), says("has 150001 bytes"));
    CHECK(job[3].stat("a") == job.source.stat("a"));
}

TEST_CASE("a read never joins chunks of two versions, and a change that a fetch meets is seen from then on") {
    cluster job;
    job.way = {GENERATE(dp::peer_placement::home, dp::peer_placement::first_reader), 10};
    job.source.write("a", noise(100, 1));
    job.start({0, 0, 1}, {.capacity = GENERATE(10, 1000)});
    for (auto const& rank : job.ranks) read_part(*rank, "a", 0, 30);
    auto const later = noise(GENERATE(100U, 200U, 35U), 2);
    job.source.write("a", later);
    CHECK(read_part(job[GENERATE(0, 1, 2)], "a", 0, 35) == later.substr(0, 35));
    for (auto const& rank : job.ranks) CHECK(read_whole(*rank, "a") == later);
}

TEST_CASE("a rerun keeps chunks, and replaces those of another version or size") {
    cluster job;
    job.way = {GENERATE(dp::peer_placement::home, dp::peer_placement::first_reader), 10};
    auto const rerun = [&](std::string const& content) {
        job.start({0}, {.capacity = 100});
        job.source.reset_stats();
        for (int pass = 0; pass < 2; ++pass) CHECK(read_whole(job[0], "a") == content);
        return job.source.stats().bytes;
    };
    job.source.write("a", noise(100, 1));
    CHECK(rerun(noise(100, 1)) == 100);
    CHECK(rerun(noise(100, 1)) == 0);
    job.source.write("a", noise(100, 2));
    CHECK(rerun(noise(100, 2)) == 100);
    job.way.chunk_bytes = 20;
    CHECK(rerun(noise(100, 2)) == 100);
    job.way.chunk_bytes = 25;
    CHECK(rerun(noise(100, 2)) == 100);
}

TEST_CASE("the chunks on living nodes are used although the file's home is dead") {
    cluster job;
    job.way.chunk_bytes = 10;
    job.start({0, 1, 2, 3});
    auto const name = name_at_home(job[0], 3);
    job.source.write(name, noise(160, 1));
    read_whole(job[0], name);
    job.ranks[3].reset();
    job.source.reset_stats();
    CHECK(read_whole(job[1], name) == noise(160, 1));
    CHECK(job.source.stats().bytes == 40);
}

TEST_CASE("a node that joins a large job moves about its share of a file's chunks") {
    namespace peer = dp::detail::peer;
    peer::job_layout before;
    for (std::uint64_t node = 0; node < 40; ++node) before.nodes.push_back({.id = dp::detail::mix(node + 1)});
    auto after = before;
    after.nodes.push_back({.id = 77});
    std::size_t moved = 0;
    for (std::uint64_t number = 0; number < 1000; ++number) {
        auto const key = peer::key_of("a", peer::part::chunk, {10, number});
        moved += before.home_of(key) == after.home_of(key) ? 0U : 1U;
    }
    CHECK((moved > 10 && moved < 60));
}

TEST_CASE(
    "a large file is announced although a node that read it is dead, and that node's other rank sees the change") {
    cluster job;
    job.way.chunk_bytes = 10;
    job.start({0, 0, 1, 2}, {.capacity = 1000, .timeout = 4s});
    auto const name = name_at_home(job[0], 2);
    job.source.write(name, noise(160, 1));
    auto const& survivor = job.other_than_serving();
    for (auto const& rank : job.ranks) read_whole(*rank, name);
    job.ranks[static_cast<std::size_t>(survivor.serving_rank())].reset();
    job.source.write(name, noise(170, 2));
    job[3].announce(name);
    CHECK(survivor.stat(name).size == 170);
    CHECK(read_whole(survivor, name) == noise(170, 2));
    CHECK(read_whole(job[3], name) == noise(170, 2));
}

TEST_CASE("a long read or a hold fetches chunks side by side, and on_read gets them in order on the reading thread") {
    cluster job;
    job.way = {GENERATE(dp::peer_placement::home, dp::peer_placement::first_reader), 10};
    std::atomic<int> begun = 0;
    std::atomic<bool> have_met = true;
    auto const await_all = [&](std::string_view, std::uint64_t, std::uint64_t) {
        ++begun;
        if (have_met && !eventually([&] { return begun >= 6; })) have_met = false;
    };
    std::vector<std::uint64_t> offsets;
    auto const note = [&, caller = std::this_thread::get_id()](dp::peer_read const& read) {
        if (std::this_thread::get_id() == caller) offsets.push_back(read.offset);
    };
    job.source = dp::testing::memory_storage({.on_read = await_all});
    job.source.write("a", noise(60, 1));
    job.start({0, 1}, {.capacity = 100, .on_read = note});
    if (GENERATE(false, true)) {
        static_cast<void>(job[0].hold("a"));
        offsets.clear();
    }
    CHECK(read_part(job[0], "a", 5, 55) == noise(60, 1).substr(5));
    CHECK(have_met);
    CHECK(offsets == std::vector<std::uint64_t>{5, 10, 20, 30, 40, 50});
}

TEST_CASE("a file that changes while a dead node's chunk is read from the source does not give two versions") {
    cluster job;
    std::atomic<bool> is_armed = false;
    auto const change = [&](std::string_view, std::uint64_t, std::uint64_t) {
        if (is_armed.exchange(false)) job.source.write("a", noise(160, 2));
    };
    job.source = dp::testing::memory_storage({.on_read = change});
    job.way.chunk_bytes = 10;
    job.source.write("a", noise(160, 1));
    job.start({0, 1}, {.capacity = 1000});
    int const home = job[0].home_of("a");
    read_whole(job[home], "a");
    job.ranks[static_cast<std::size_t>(1 - home)].reset();
    // Two neighbours, of which one is lost.
    auto const is_kept = [&](std::uint64_t offset) {
        auto const before = job.source.stats().bytes;
        read_part(job[home], "a", offset, 1);
        return job.source.stats().bytes == before;
    };
    std::uint64_t border = 10;
    while (is_kept(border - 1) == is_kept(border)) border += 10;
    is_armed = true;
    CHECK(read_part(job[home], "a", border - 5, 10) == noise(160, 2).substr(border - 5, 10));
}
