#include <dataparallel/format/sample_files.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/peer/peer_cache.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/local.hpp>
#include <dataparallel/testing/memory_storage.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <support/files.hpp>
#include <support/yardsticks.hpp>
#include <unet3d/rate_limited.hpp>

#include <boost/asio/write.hpp>

#include <sys/resource.h>

namespace {

constexpr std::size_t nodes = 4;

dp::testing::memory_storage make_files(std::size_t files, std::size_t size) {
    dp::testing::memory_storage source;
    for (std::size_t file = 0; file < files; ++file) source.write(std::to_string(file), std::string(size, 'x'));
    return source;
}

/// One cache for each rank. Rank r is on node r % `nodes`.
std::vector<dp::peer_cache> start_job(scratch_folder const& disks, dp::any_storage const& source,
                                      dp::peer_cache_options const& options, std::size_t ranks = nodes) {
    return dp::testing::run_ranks(ranks, [&](dp::any_communicator& comm) {
        auto const node = static_cast<std::size_t>(comm.rank()) % nodes;
        auto mine = options;
        mine.directory = disks / std::to_string(node);
        return dp::peer_cache(comm, source, mine);
    });
}

std::vector<dp::index> share_of(std::size_t node, std::size_t files, int epoch) {
    auto const order = dp::indices(files) | dp::shuffle({.seed = 7, .epoch = epoch});
    std::vector<dp::index> mine;
    for (std::size_t position = node; position < files; position += nodes) mine.push_back(order[position]);
    return mine;
}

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

struct race_times {
    double ours = std::numeric_limits<double>::max(); ///< The least, as is the baseline's.
    double baseline = std::numeric_limits<double>::max();
    double median_ratio = 0; ///< Of ours to the baseline's in the same round.
};

/// Two pieces of work take turns, so that both meet the same load.
race_times race(std::size_t rounds, std::function<void()> const& ours, std::function<void()> const& baseline) {
    race_times times;
    std::vector<double> ratios(rounds);
    for (auto& ratio : ratios) {
        double const first = least_seconds(1, ours);
        double const second = least_seconds(1, baseline);
        times = {std::min(times.ours, first), std::min(times.baseline, second)};
        ratio = first / second;
    }
    std::ranges::sort(ratios);
    times.median_ratio = ratios[rounds / 2];
    return times;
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

long blocks_from_disk() {
    rusage used{};
    ::getrusage(RUSAGE_THREAD, &used);
    return used.ru_inblock;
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

/// Argument: whether the placement is `first_reader`. Each epoch reads the file once, in shuffled pieces of 256 KiB.
void one_large_file(benchmark::State& state) {
    constexpr std::size_t size = 512 << 20;
    constexpr std::size_t piece = 256 << 10;
    scratch_folder const disks;
    auto const source = make_files(1, size);
    auto const placement = state.range(0) != 0 ? dp::peer_placement::first_reader : dp::peer_placement::home;
    auto const job = start_job(disks, source, {.capacity = size * 2 / 5, .placement = placement});
    auto const run_epochs = [&](dp::any_communicator& comm) {
        auto const node = static_cast<std::size_t>(comm.rank());
        std::vector<std::byte> sample(piece);
        for (int epoch = 0; epoch < 3; ++epoch)
            for (auto const number : share_of(node, size / piece, epoch)) {
                job[node].read("0", number * piece, sample);
                dp::barrier(comm); // Stands for the exchange of gradients.
            }
    };
    for ([[maybe_unused]] auto _ : state)
        state.SetIterationTime(least_seconds(1, [&] { dp::testing::run_ranks(nodes, run_epochs); }));
    std::uint64_t most = 0;
    for (auto const& cache : job) most = std::max(most, cache.stats().fetched.bytes);
    state.counters["times_the_data"] = static_cast<double>(source.stats().bytes) / size;
    state.counters["largest_share_fetched"] = static_cast<double>(most) / size;
}

/// Argument: the size of a file in KiB. Each node has a contiguous quarter of the files, which it has read once. The
/// page cache holds the files, and the CPU's caches do not.
void fixed_shards(benchmark::State& state) {
    constexpr std::size_t data_bytes = 512 << 20;
    auto const size = static_cast<std::size_t>(state.range(0)) << 10;
    std::size_t const shard = data_bytes / size / nodes;
    scratch_folder const disks;
    scratch_folder const shared;
    for (std::size_t file = 0; file < shard * nodes; ++file)
        write_file(shared / std::to_string(file), std::string(size, 'x'));
    dp::local_storage const direct({.root = shared.path()});
    auto const job =
        start_job(disks, direct, {.capacity = data_bytes / nodes, .placement = dp::peer_placement::first_reader});
    std::vector<std::byte> out(size);
    auto const epochs_of = [&](auto const& by_node) {
        return [&, epoch = 0]() mutable {
            for (auto const file : dp::indices(shard) | dp::shuffle({.seed = 7, .epoch = epoch++}))
                for (std::size_t node = 0; node < nodes; ++node)
                    by_node[node].read(std::to_string(node * shard + file), 0, out);
        };
    };
    auto const requests = [&] {
        std::uint64_t sum = 0;
        for (auto const& cache : job) sum += cache.stats().peer_requests;
        return sum;
    };
    std::vector const own_files(nodes, direct);
    epochs_of(job)();
    auto const requests_before = requests();
    auto const blocks_before = blocks_from_disk();
    auto const times = race(11, epochs_of(job), epochs_of(own_files));
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(times.ours);
    if (blocks_from_disk() != blocks_before) state.SetLabel("the page cache lost files; run it again");
    state.counters["share_of_direct"] = times.baseline / times.ours;
    state.counters["median_share"] = 1 / times.median_ratio;
    state.counters["peer_requests"] = static_cast<double>(requests() - requests_before);
}

/// Seconds for every rank of a new job, one on each node, to run `work`. A node decodes one file at a time, and the
/// decoder sleeps, since all nodes here share a few cores where real ones have their own.
double seconds_with_decoder(dp::any_storage const& source, std::size_t ranks,
                            std::function<void(dp::peer_cache const&, dp::any_communicator&)> const& work) {
    scratch_folder const disks;
    auto const seconds = dp::testing::run_ranks(ranks, [&](dp::any_communicator& comm) {
        std::mutex core;
        auto const decode = [&core](std::string_view, std::span<std::byte const> stored) {
            std::scoped_lock const lock(core);
            std::this_thread::sleep_for(std::chrono::milliseconds(4));
            return std::vector<std::byte>(2 * stored.size());
        };
        dp::peer_cache cache(
            comm, source,
            {.directory = disks / std::to_string(comm.rank()), .capacity = 1 << 30, .key = "slow", .decode = decode});
        double const mine = least_seconds(1, [&] { work(cache, comm); });
        cache.close();
        return mine;
    });
    return std::ranges::max(seconds);
}

void first_decoded_batch(benchmark::State& state) {
    auto const source = make_files(2048, 16 << 10);
    auto const decode_all = [](dp::peer_cache const& cache, dp::any_communicator&) { cache.list(""); };
    double const on_one_node = seconds_with_decoder(source, 1, decode_all);
    double const all = seconds_with_decoder(source, nodes, decode_all);
    double first = 0;
    seconds_with_decoder(source, nodes, [&](dp::peer_cache const& cache, dp::any_communicator& comm) {
        auto const start = std::chrono::steady_clock::now();
        dp::file_records const samples(cache, dp::list_files(source), {.late_sizes = true});
        auto const plan_of = [&](std::uint64_t epoch) -> dp::plan {
            return dp::indices(samples.size()) | dp::shuffle({.seed = 7, .epoch = epoch}) |
                   dp::batch({.size = 2, .batches_per_step = nodes});
        };
        dp::loader batches(plan_of, samples, [](auto sample) { return sample.size(); }, dp::collect,
                           {.rank = comm.rank(), .ranks = nodes});
        batches.next();
        dp::barrier(comm);
        if (comm.rank() == 0) first = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    });
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(first);
    state.counters["decoding_all_s"] = all;
    state.counters["share_of_decoding_all"] = first / all;
    state.counters["list_times_faster_than_one_node"] = on_one_node / all;
}

BENCHMARK(one_large_file)->ArgName("first_reader")->Arg(0)->Arg(1)->Apply(once);
BENCHMARK(fixed_shards)->ArgName("KiB")->Arg(32 << 10)->Arg(2 << 10)->Arg(128)->Apply(once);
BENCHMARK(first_decoded_batch)->Apply(once);
BENCHMARK(source_bytes)->ArgName("room_percent")->Arg(200)->Arg(50)->Apply(once);
BENCHMARK(warm_epoch)->Apply(once);
BENCHMARK(peer_read)->ArgName("KiB")->Arg(16 << 10)->Arg(128)->Apply(once);
BENCHMARK(local_hit)
    ->ArgNames({"KiB", "serving", "verify"})
    ->ArgsProduct({{16 << 10, 128}, {1, 0}, {0}})
    ->Args({16 << 10, 1, 1})
    ->Apply(once);

} // namespace
