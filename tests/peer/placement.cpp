#include "cluster.hpp"

#include <numeric>

namespace {

/// Rank r reads the r-th run of the files. Returns the wrong reads.
std::size_t read_own_shards(cluster const& job, data_set const& data) {
    std::size_t wrong = 0;
    for (std::size_t file = 0; file < data.files; ++file) {
        auto const& cache = job[file * job.ranks.size() / data.files];
        wrong += data.reads_right(cache, file) && cache.stat(std::to_string(file)).size == data.size ? 0U : 1U;
    }
    return wrong;
}

} // namespace

TEST_CASE("with first_reader, 16 nodes that keep to their shards read only locally, and ask no peer") {
    cluster job;
    job.way = {dp::peer_placement::first_reader, GENERATE(0U, 20U)};
    data_set const data{64, 100};
    data.write_to(job.source);
    std::vector<int> layout(16);
    std::iota(layout.begin(), layout.end(), 0);
    dp::peer_cache_options const options{.capacity = data.bytes() / 16, .max_transfers = 1};
    job.start(layout, options);
    // Looking at a file is not reading it.
    for (auto const& file : job[0].list("")) job[0].stat(file.name);
    CHECK(read_own_shards(job, data) == 0);
    auto const requests = job.total(&dp::peer_cache_stats::peer_requests);
    CHECK(requests > 0);
    CHECK(read_own_shards(job, data) == 0);
    CHECK(job.total(&dp::peer_cache_stats::local) == dp::peer_traffic{data.files, data.bytes()});
    CHECK(job.total(&dp::peer_cache_stats::peer_requests) == requests);

    // The homes know where the files are, in the next job too.
    CHECK(job.run_epoch(data, 0) == 0);
    job.start(layout, options);
    CHECK(read_own_shards(job, data) == 0);
    CHECK(job.total(&dp::peer_cache_stats::local).bytes == data.bytes());
    layout.push_back(16);
    std::ranges::reverse(layout);
    job.start(layout, options);
    CHECK(job.run_epoch(data, 1) == 0);
    CHECK(job.source.stats().bytes == data.bytes());
}

TEST_CASE("what its first reader has no room for goes to a later one") {
    cluster job;
    job.way = {dp::peer_placement::first_reader, GENERATE(0U, 20U)};
    data_set const data{20, 100};
    data.write_to(job.source);
    job.start({0, 1}, {.capacity = data.bytes() / 2});
    CHECK(data.wrong_reads(job[0]) + data.wrong_reads(job[1]) == 0);
    CHECK(job.source.stats().bytes == data.bytes() * 3 / 2);
    CHECK(job.run_epoch(data, 0) == 0);
}

TEST_CASE("what a dead first reader had goes to the next, if the home lives") {
    cluster job;
    job.way.placement = dp::peer_placement::first_reader;
    job.start({0, 1});
    auto const name = name_at_home(job[0], 0);
    job.source.write(name, "abc");
    read_whole(job[1], name);
    job.ranks[1].reset();
    for (int pass = 0; pass < 3; ++pass) CHECK(read_whole(job[0], name) == "abc");
    CHECK(job[0].stats().local.objects == 1);
}

TEST_CASE("first_reader reports more copies to their homes than one request holds") {
    cluster job;
    data_set const data{1200, 1};
    data.write_to(job.source);
    job.start({0});
    job.run_epoch(data, 0);
    job.way.placement = dp::peer_placement::first_reader;
    job.start({0, 1});
    CHECK(job.run_epoch(data, 1) == 0);
}

TEST_CASE("a hold keeps every chunk, wherever it is") {
    cluster job;
    job.way = each_keeping(20);
    data_set const data{1, 100};
    data.write_to(job.source);
    job.start({0, 1, 2}, {.capacity = data.size});
    read_part(job[1], "0", 50, 1);
    auto held = job[0].hold("0");
    CHECK(job.source.stats().bytes == data.size);
    for (int node = 0; node < 3; ++node)
        if (!job.object_files(node).empty())
            CHECK_THROWS_WITH(job[node].publish("made", bytes_of(noise(data.size, 1))), says("held"));
    held = {};
    for (int node = 0; node < 3; ++node)
        CHECK_NOTHROW(job[node].publish("made" + std::to_string(node), bytes_of(noise(data.size, 1))));
}

TEST_CASE("an announcement needs the nodes that answer for the file") {
    cluster job;
    job.way.placement = dp::peer_placement::first_reader;
    job.start({0, 1, 2});
    auto const kept = name_at_home(job[0], 0, "kept");
    auto const fresh = name_at_home(job[0], 0, "fresh");
    job.source.write(kept, "old");
    job.source.write(fresh, "new");
    read_whole(job[2], kept);
    job.ranks[2].reset();
    CHECK_THROWS_WITH(job[1].announce(kept), says("cannot reach rank 2") && says("announce"));
    CHECK_FALSE(job[1].find(kept));
    CHECK_NOTHROW(job[1].announce(fresh));
}
