// Chunks, fixed shards and lazy decoding.

#include "jobs.hpp"

#include <dataparallel/format/sample_files.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/local.hpp>

namespace {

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

/// Argument: the size of the file in MiB. One call reads all of it, in chunks and, as the baseline, kept whole. The
/// source takes 10 ms for each read. The first read is by a node that is not the file's home, and then each has a turn.
void whole_large_file(benchmark::State& state) {
    std::vector<std::byte> out(static_cast<std::size_t>(state.range(0)) << 20);
    dp::testing::memory_storage source({.delay = std::chrono::milliseconds(10)});
    source.write("0", out);
    std::array<scratch_folder, 2> const disks;
    auto const chunked = start_job(disks[0], source, {.capacity = out.size()});
    auto const whole = start_job(disks[1], source, {.capacity = out.size(), .chunk_bytes = dp::no_limit});
    auto const first_read = [&](std::vector<dp::peer_cache> const& job) {
        return [&] { job[static_cast<std::size_t>(job[0].home_of("0") + 1) % nodes].read("0", 0, out); };
    };
    auto const each_reads = [&](std::vector<dp::peer_cache> const& job) {
        return [&] {
            for (auto const& cache : job) cache.read("0", 0, out);
        };
    };
    auto const cold = race(1, first_read(chunked), first_read(whole));
    auto const warm = race(7, each_reads(chunked), each_reads(whole));
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(cold.ours);
    state.counters["cold_over_whole"] = cold.ours / cold.baseline;
    state.counters["warm_over_whole"] = warm.ours / warm.baseline;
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

/// Seconds for every rank of a new job, one on each node, to run `work`. A node decodes files in turn, and the
/// decoder sleeps, since all nodes here share a few cores where real ones have their own.
double seconds_with_decoder(dp::any_storage const& source, std::size_t ranks,
                            std::function<void(dp::peer_cache const&, dp::any_communicator&)> const& work) {
    scratch_folder const disks;
    auto const seconds = dp::testing::run_ranks(ranks, [&](dp::any_communicator& comm) {
        std::mutex mutex;
        auto free_at = std::chrono::steady_clock::now();
        auto const decode = [&](std::string_view, std::span<std::byte const> stored) {
            std::unique_lock lock(mutex);
            auto const done = free_at =
                std::max(free_at, std::chrono::steady_clock::now()) + std::chrono::milliseconds(4);
            lock.unlock();
            std::this_thread::sleep_until(done);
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

void decode_all(dp::peer_cache const& cache, dp::any_communicator& /*comm*/) { cache.list(""); }

void decoding_by_nodes(benchmark::State& state) {
    auto const source = make_files(1024, 16 << 10);
    double const on_one_node = seconds_with_decoder(source, 1, decode_all);
    double const on_all = seconds_with_decoder(source, nodes, decode_all);
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(on_all);
    state.counters["times_faster_than_one_node"] = on_one_node / on_all;
}

/// Argument: the loader's `read_threads`.
void first_decoded_batch(benchmark::State& state) {
    auto const source = make_files(2048, 16 << 10);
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
}

BENCHMARK(one_large_file)->ArgName("first_reader")->Arg(0)->Arg(1)->Apply(once);
BENCHMARK(whole_large_file)->ArgName("MiB")->Arg(64)->Arg(256)->Apply(once);
BENCHMARK(fixed_shards)->ArgName("KiB")->Arg(32 << 10)->Arg(2 << 10)->Arg(128)->Apply(once);
BENCHMARK(decoding_by_nodes)->Apply(once);
BENCHMARK(first_decoded_batch)->Apply(once);

} // namespace
