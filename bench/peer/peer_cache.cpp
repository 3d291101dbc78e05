#include "jobs.hpp"

#include <dataparallel/storage/local.hpp>

#include <unet3d/rate_limited.hpp>

#include <boost/asio/write.hpp>

namespace {

/// All nodes read their shares at once. Returns the seconds.
template <class Storage>
double run_epoch(std::vector<Storage> const& by_node, std::size_t files, std::size_t size, int epoch) {
    return least_seconds(1, [&] {
        dp::testing::run_ranks(nodes, [&](dp::any_communicator& comm) {
            auto const node = static_cast<std::size_t>(comm.rank());
            std::vector<std::byte> sample(size);
            for (auto const file : share_of(node, files, epoch)) by_node[node].read(std::to_string(file), 0, sample);
        });
    });
}

/// The misses of the same epochs if each node kept its most recently used files for itself.
std::size_t private_lru_misses(std::size_t files, std::size_t room, int epochs) {
    std::size_t misses = 0;
    for (std::size_t node = 0; node < nodes; ++node) {
        std::vector<dp::index> kept;
        for (int epoch = 0; epoch < epochs; ++epoch) {
            for (auto const file : share_of(node, files, epoch)) {
                if (std::erase(kept, file) == 0) ++misses;
                kept.push_back(file);
                if (kept.size() > room) kept.erase(kept.begin());
            }
        }
    }
    return misses;
}

/// Argument: the room of all caches together, in percent of the data.
void source_bytes(benchmark::State& state) {
    constexpr std::size_t files = 1024;
    constexpr std::size_t size = 64 << 10;
    constexpr int epochs = 3;
    std::size_t const room = files * static_cast<std::size_t>(state.range(0)) / 100 / nodes;
    scratch_folder const disks;
    auto const source = make_files(files, size);
    auto const job = start_job(disks, source, {.capacity = room * size});
    for ([[maybe_unused]] auto _ : state) {
        double seconds = 0;
        for (int epoch = 0; epoch < epochs; ++epoch) seconds += run_epoch(job, files, size, epoch);
        state.SetIterationTime(seconds);
    }
    state.counters["times_the_data"] = static_cast<double>(source.stats().bytes) / (files * size);
    state.counters["private_lru"] = static_cast<double>(private_lru_misses(files, room, epochs)) / files;
}

void warm_epoch(benchmark::State& state) {
    constexpr std::size_t files = 64;
    constexpr std::size_t size = 2 << 20;
    scratch_folder const disks;
    rate_limited const source(make_files(files, size), 50e6);
    double const uncached = run_epoch(std::vector(nodes, source), files, size, 0);
    auto const job = start_job(disks, source, {.capacity = files * size / 2});
    double const cold = run_epoch(job, files, size, 0);
    double warm = uncached;
    for (int epoch = 1; epoch <= 3; ++epoch) warm = std::min(warm, run_epoch(job, files, size, epoch));
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(warm);
    state.counters["times_faster"] = uncached / warm;
    state.counters["cold_times_slower"] = cold / uncached;
}

std::string name_at_home(dp::peer_cache const& cache, int rank, std::string const& prefix) {
    std::string name = prefix;
    while (cache.home_of(name) != rank) name += '+';
    return name;
}

/// The baseline asks with one byte, and gets a buffer of the same size from another thread's memory.
void peer_read(benchmark::State& state) {
    namespace asio = boost::asio;
    auto const size = static_cast<std::size_t>(state.range(0)) << 10;
    std::string const content(size, 'x');
    scratch_folder const disks;
    dp::testing::memory_storage source;
    auto const job = start_job(disks, source, {.capacity = size});
    auto const name = name_at_home(job[0], 1, "sample");
    source.write(name, content);

    asio::io_context io;
    asio::ip::tcp::acceptor listener(io, {asio::ip::address_v4::loopback(), 0});
    asio::ip::tcp::socket asker(io);
    asker.connect(listener.local_endpoint());
    std::thread sender([&content, socket = listener.accept()]() mutable {
        socket.set_option(asio::ip::tcp::no_delay(true));
        boost::system::error_code ended;
        for (char request = 0; asio::read(socket, asio::buffer(&request, 1), ended) == 1;)
            asio::write(socket, asio::buffer(content), asio::transfer_all());
    });
    std::vector<std::byte> out(size);
    auto const [ours, bare, median_ratio] = race(
        101, [&] { job[0].read(name, 0, out); },
        [&] {
            asio::write(asker, asio::buffer("?", 1));
            for (std::size_t got = 0; got < size;) got += asker.receive(asio::buffer(out) + got);
        });
    asker.close();
    sender.join();
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(ours);
    if (job[0].stats().peer.objects != 100) state.SkipWithError("the reads were not served by the peer");
    state.counters["share_of_bare_tcp"] = bare / ours;
    state.counters["median_share"] = 1 / median_ratio;
    state.counters["GB_per_s"] = static_cast<double>(size) / ours / 1e9;
}

/// Arguments: the size of a file in KiB, whether the reader serves its node, and `always_verify`. The node's other rank
/// fills the cache, and the reader then reads each file for the first and only time, as under a global shuffle. The
/// page cache holds the files, and the CPU's caches do not.
void local_hit(benchmark::State& state) {
    constexpr std::size_t data_bytes = 512 << 20;
    auto const size = static_cast<std::size_t>(state.range(0)) << 10;
    std::size_t const files = data_bytes / size;
    std::size_t const files_in_turn = std::max<std::size_t>(1, (4 << 20) / size);
    scratch_folder const disks;
    scratch_folder const shared;
    dp::local_storage const direct({.root = shared.path()});
    auto const job =
        start_job(disks, direct, {.capacity = data_bytes, .always_verify = state.range(2) != 0}, nodes + 1);
    bool const first_reads = (job[0].serving_rank() == 0) == (state.range(1) != 0);
    auto const& reader = job[first_reads ? 0 : nodes];
    auto const& filler = job[first_reads ? nodes : 0];
    std::vector<std::byte> out(size);
    std::vector<std::string> names(files);
    for (std::size_t file = 0; file < files; ++file) {
        names[file] = name_at_home(reader, reader.serving_rank(), std::to_string(file));
        write_file(shared / names[file], std::string(size, 'x'));
        filler.read(names[file], 0, out);
        direct.read(names[file], 0, out); // Settles the time of access, which the baseline would have to write.
    }
    auto const order = dp::indices(files) | dp::shuffle({.seed = 7});
    std::vector<std::string> shuffled;
    for (auto const file : order) shuffled.push_back(names[file]);
    auto const read_next = [&](auto const& from) {
        return [&, next = std::size_t{0}]() mutable {
            for (std::size_t done = 0; done < files_in_turn; ++done) from.read(shuffled[next++], 0, out);
        };
    };
    auto const blocks_before = blocks_from_disk();
    auto const times = race(files / files_in_turn, read_next(reader), read_next(direct));
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(times.ours / static_cast<double>(files_in_turn));
    if (blocks_from_disk() != blocks_before) state.SetLabel("the page cache lost files; run it again");
    if (reader.stats().local.bytes != data_bytes) state.SkipWithError("the reads were not local hits");
    state.counters["times_direct"] = times.ours / times.baseline;
    state.counters["median_times_direct"] = times.median_ratio;
    state.counters["GB_per_s"] = static_cast<double>(files_in_turn * size) / times.ours / 1e9;
}

BENCHMARK(source_bytes)->ArgName("room_percent")->Arg(200)->Arg(50)->Apply(once);
BENCHMARK(warm_epoch)->Apply(once);
BENCHMARK(peer_read)->ArgName("KiB")->Arg(16 << 10)->Arg(128)->Apply(once);
BENCHMARK(local_hit)
    ->ArgNames({"KiB", "serving", "verify"})
    ->ArgsProduct({{16 << 10, 128}, {1, 0}, {0}})
    ->Args({16 << 10, 1, 1})
    ->Apply(once);

} // namespace
