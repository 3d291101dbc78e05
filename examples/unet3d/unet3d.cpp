// Training in the manner of DLIO's UNet3D workload: one large sample in each .npz file, shuffled epochs, and a pause
// that stands for the GPU. It prints where each epoch's bytes came from.

#include "chrome_trace.hpp"
#include "rate_limited.hpp"
#include "volumes.hpp"

#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/format/sample_files.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/order/shard.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/peer/peer_cache.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/storage/hdfs.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/local.hpp>

#include <support/ranks.hpp>

namespace {

namespace fs = std::filesystem;

struct settings {
    fs::path data;
    fs::path cache;
    fs::path trace;
    dp::hdfs_storage_options hdfs;
    std::string address;
    int files = 64;
    int sample_kib = 2048;
    int epochs = 3;
    int batch_size = 2;
    int compute_ms = 10;
    int ranks_per_node = 1;
    double source_rate = 25;
    std::uint64_t capacity_mib = 1024;
    std::string placement = "home";
    bool keep_remote = false;
    bool contiguous = false;
    bool no_cache = false;
};

constexpr std::string_view own_prefix = "noise_";

void make_samples(settings const& job) {
    fs::create_directories(job.data);
    for (int file = 0; file < job.files; ++file)
        write_volume(job.data / (std::string(own_prefix) + std::to_string(file) + ".npz"),
                     static_cast<std::uint64_t>(file), static_cast<std::size_t>(job.sample_kib) << 10);
}

/// This rank's consecutive run of the files. The last ranks repeat a few, so that all take equally many steps.
std::vector<dp::file_info> contiguous_shard(dp::any_communicator& comm, std::vector<dp::file_info> const& all) {
    std::vector<dp::file_info> mine;
    for (auto const file :
         dp::indices(all.size()) |
             dp::shard({.rank = comm.rank(), .ranks = comm.size(), .layout = dp::shard_layout::contiguous}))
        mine.push_back(all[file]);
    return mine;
}

/// A loader for each epoch keeps prefetching from blurring the epochs' counters. A trainer would use one for all.
void train_epoch(dp::any_communicator& comm, settings const& job, dp::file_records const& samples, int epoch) {
    // A rank with a shard of its own shuffles it alone.
    int const rank = job.contiguous ? 0 : comm.rank();
    int const ranks = job.contiguous ? 1 : comm.size();
    auto const plan_of = [&](std::uint64_t) -> dp::plan {
        return dp::indices(samples.size()) | dp::shuffle({.seed = 7, .epoch = epoch}) |
               dp::batch({.size = job.batch_size, .batches_per_step = ranks});
    };
    bool const are_ours =
        std::ranges::all_of(samples.files(), [](auto const& file) { return file.name.starts_with(own_prefix); });
    auto const unpack = [are_ours](std::span<std::byte const> file) { return unpack_volume(file, are_ours); };
    auto const collate = [](std::span<std::size_t> sizes) { return sizes.size(); };
    dp::loader batches(plan_of, samples, unpack, collate, {.rank = rank, .ranks = ranks, .max_read_bytes = 1});
    while (batches.next()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(job.compute_ms));
        dp::barrier(comm); // Stands for the exchange of gradients.
    }
}

dp::any_storage open_source(dp::any_communicator& comm, settings const& job) {
    if (!job.hdfs.host.empty()) return dp::hdfs_storage(job.hdfs);
    dp::run_together(comm, [&] {
        if (comm.rank() == 0 && (!fs::exists(job.data) || fs::is_empty(job.data))) make_samples(job);
    });
    return dp::local_storage({.root = job.data});
}

void train(dp::any_communicator& comm, settings const& job) {
    dp::any_storage source = open_source(comm, job);
    if (job.source_rate > 0) source = rate_limited(source, job.source_rate * 1e6);
    chrome_trace trace(comm);
    std::optional<dp::peer_cache> cache;
    if (!job.no_cache) {
        // On a cluster every rank names the same folder of its own node's disk. Here nodes are folders side by side.
        dp::peer_cache_options options{.directory = job.cache / std::to_string(comm.rank() / job.ranks_per_node),
                                       .capacity = job.capacity_mib << 20,
                                       .address = job.address,
                                       .key = job.hdfs.host.empty() ? job.data.string() : job.hdfs.root,
                                       .placement = job.placement == "home" ? dp::peer_placement::home
                                                                            : dp::peer_placement::first_reader,
                                       .keep_remote = job.keep_remote};
        if (!job.trace.empty()) options.on_read = [&trace](dp::peer_read const& read) { trace.add(read); };
        source = cache.emplace(comm, source, options);
    }
    auto const files = dp::list_files(source, {.suffix = ".npz"});
    dp::file_records const samples(source, job.contiguous ? contiguous_shard(comm, files) : files);

    if (comm.rank() == 0) std::printf("epoch  seconds    local     peer   source\n");
    std::array<double, 3> before{};
    for (int epoch = 0; epoch < job.epochs; ++epoch) {
        auto const start = std::chrono::steady_clock::now();
        train_epoch(comm, job, samples, epoch);
        std::chrono::duration<double> const time = std::chrono::steady_clock::now() - start;

        std::array<double, 3> bytes{0, 0, epoch + 1.0};
        if (cache) {
            auto const stats = cache->stats();
            bytes = {double(stats.local.bytes), double(stats.peer.bytes), double(stats.source.bytes)};
            dp::all_reduce(comm, std::span(bytes), dp::op::sum);
        }
        double const all = bytes[0] + bytes[1] + bytes[2] - before[0] - before[1] - before[2];
        auto const share = [&](std::size_t from) { return 100 * (bytes[from] - before[from]) / all; };
        if (comm.rank() == 0)
            std::printf("%5d %8.2f %7.1f%% %7.1f%% %7.1f%%\n", epoch, time.count(), share(0), share(1), share(2));
        before = bytes;
    }
    if (cache) cache->close();
    if (!job.trace.empty()) trace.write(comm, job.trace);
}

} // namespace

int main(int argc, char** argv) {
    CLI::App app("Shuffled epochs over large samples, read through the cooperative cache");
    app.option_defaults()->always_capture_default();
    rank_runner const runner(app);
    settings job;
    auto const positive = CLI::Range(1, 1 << 20);
    app.add_option("--data", job.data, "Holds .npz files with an array x; filled if it is empty [a temporary one]");
    app.add_option("--cache", job.cache, "Holds a folder for each node, which a rerun reuses [a temporary one]");
    app.add_option("--files", job.files, "Samples to make")->check(positive);
    app.add_option("--sample-kib", job.sample_kib, "Their mean size; UNet3D's is about 143,000")->check(positive);
    app.add_option("--epochs", job.epochs)->check(CLI::NonNegativeNumber);
    app.add_option("--batch-size", job.batch_size)->check(positive);
    app.add_option("--compute-ms", job.compute_ms, "The pause for each batch")->check(CLI::NonNegativeNumber);
    app.add_option("--source-rate", job.source_rate, "MB/s that each rank gets from the source; 0 for no limit")
        ->check(CLI::NonNegativeNumber);
    app.add_option("--capacity-mib", job.capacity_mib, "Of each node's cache")->check(CLI::Range(1, 1 << 30));
    app.add_option("--ranks-per-node", job.ranks_per_node)->check(positive);
    app.add_option("--address", job.address, "The address or interface to listen on, across hosts");
    app.add_option("--placement", job.placement, "Which node keeps a file")
        ->check(CLI::IsMember({"home", "first_reader"}));
    app.add_flag("--keep-remote", job.keep_remote, "Keep copies of what other nodes send, while there is room");
    app.add_flag("--contiguous", job.contiguous, "Each rank shuffles its own run of the files, in every epoch");
    auto* const no_cache = app.add_flag("--no-cache", job.no_cache, "Read the source directly");
    app.add_option("--trace", job.trace, "Write the cache's reads into this file, in Chrome's trace format")
        ->excludes(no_cache);
    int hdfs_port = 9870;
    auto* const hdfs = app.add_option("--hdfs", job.hdfs.host, "Read the samples from this NameNode");
    app.add_option("--hdfs-port", hdfs_port, "Its WebHDFS port")->check(CLI::Range(1, 65535))->needs(hdfs);
    app.add_option("--hdfs-root", job.hdfs.root, "The samples' folder there")->needs(hdfs);
    app.add_option("--hdfs-user", job.hdfs.user)->needs(hdfs);
    CLI11_PARSE(app, argc, argv);
    job.hdfs.port = hdfs_port;

    return runner.run([&](dp::any_communicator& comm) {
        auto scratch = (fs::temp_directory_path() / "unet3d-XXXXXX").string();
        dp::run_together(comm, [&] {
            if (comm.rank() == 0 && ::mkdtemp(scratch.data()) == nullptr)
                throw dp::storage_error("cannot make " + scratch);
        });
        dp::broadcast(comm, scratch);
        std::shared_ptr<void> const clean_up(nullptr, [&](void*) {
            std::error_code ignored;
            if (comm.rank() == 0) fs::remove_all(scratch, ignored);
        });
        auto mine = job;
        if (mine.data.empty()) mine.data = scratch + "/data";
        if (mine.cache.empty()) mine.cache = scratch + "/cache";
        dp::run_together(comm, [&] { train(comm, mine); });
    });
}
