// Runs under `scripts/namespaces 3 1`, where each rank is a host with a link and a /run of its own job.

#include "cluster.hpp"

#include <dataparallel/comm/mpi.hpp>

#include <sys/mount.h>

namespace {

void set_link(std::string const& state) { REQUIRE(std::system(("ip link set eth0 " + state).c_str()) == 0); }

void check_addresses(dp::any_communicator& comm, std::string const& own_address) {
    cluster job;
    auto const open = [&](std::string const& address) {
        return dp::peer_cache(comm, job.source, {.directory = job.directory(0), .capacity = 1, .address = address});
    };
    // The empty one means the host's name, which the private /etc/hosts resolves.
    for (auto const& address : {own_address, std::string("eth0"), std::string()}) {
        auto cache = open(address);
        CHECK(cache.nodes() == 3);
        CHECK(cache.address() == own_address);
        dp::detail::peer::context const asker({});
        boost::asio::io_context io;
        CHECK_THROWS_WITH(dp::detail::peer::link(asker, io, {boost::asio::ip::address_v4::loopback(), cache.port()}),
                          says("refused"));
        cache.close();
    }
    CHECK_THROWS_WITH(open("lo"), says("spans hosts"));
    CHECK_THROWS_WITH(open("10.77.0.1"), says("cannot listen on 10.77.0.1"));
}

void check_cut_off_node(dp::any_communicator& comm, keeping way) {
    cluster job;
    job.way = way;
    data_set const data{90, 50'000};
    data.write_to(job.source);
    dp::peer_cache cache(
        comm, job.source,
        job.options_for(0, {.capacity = data.bytes(), .address = "eth0", .timeout = 2s, .retry_after = 1h}));
    CHECK(data.wrong_reads(cache, 30 * static_cast<std::size_t>(comm.rank())) == 0);
    dp::barrier(comm);
    CHECK(data.wrong_reads(cache) == 0);
    dp::barrier(comm);

    // MPI shares the link, so the ranks keep step through files while it is down.
    auto const meet = [&](std::string stage) {
        stage += way.follows_readers() ? "-again" : "";
        write_file("/run/" + stage + std::to_string(comm.rank()), "");
        for (int rank = 0; rank < comm.size(); ++rank)
            REQUIRE(eventually([&] { return std::filesystem::exists("/run/" + stage + std::to_string(rank)); }));
    };
    CHECK(data.wrong_reads(cache, 45) == 0);
    meet("warm");
    if (comm.rank() == 2) set_link("down");
    meet("cut");
    CHECK(data.wrong_reads(cache) == 0);
    auto const then = cache.stats();
    CHECK(data.wrong_reads(cache) == 0);
    CHECK(then.lost_nodes >= 1);
    CHECK(cache.stats().connections == then.connections);
    meet("read");
    if (comm.rank() == 2) set_link("up");
    meet("mended");
    cache.close();
}

void check_full_disk(dp::any_communicator& comm) {
    dp::testing::memory_storage source;
    data_set const data{90, 50'000};
    data.write_to(source);
    auto const disk = "/run/disk" + std::to_string(comm.rank());
    std::filesystem::create_directory(disk);
    REQUIRE(::mount("tmpfs", disk.c_str(), "tmpfs", 0, "size=256k") == 0);
    dp::peer_cache cache(comm, source, {.directory = disk, .capacity = data.bytes(), .address = "eth0"});
    CHECK(data.wrong_reads(cache) + data.wrong_reads(cache) == 0);
    CHECK(cache.stats().failed_writes > 0);
    CHECK(cache.stats().local.objects > 0);
    CHECK_THROWS_WITH(cache.publish("made", bytes_of(noise(data.size, 0))), says("No space left"));
    cache.close();
}

} // namespace

TEST_CASE("across hosts: addresses, a node that is cut off, and full disks", "[.][hosts]") {
    char const* const own_address = std::getenv("NODE_ADDRESS");
    // It takes a link down and mounts a disk, which it must never do outside the private namespaces.
    REQUIRE((own_address != nullptr && std::filesystem::exists("/run/enter-node")));
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    dp::any_communicator comm = dp::mpi_communicator(MPI_COMM_WORLD);
    REQUIRE(comm.size() == 3);
    check_addresses(comm, own_address);
    check_full_disk(comm);
    check_cut_off_node(comm, {});
    check_cut_off_node(comm, {dp::peer_placement::first_reader, 10'000});
    MPI_Finalize();
}
