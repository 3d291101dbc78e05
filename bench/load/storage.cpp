#include <dataparallel/collate/batch_allocator.hpp>
#include <dataparallel/format/fixed.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/order/block_shuffle.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/local.hpp>

#include <support/files.hpp>
#include <support/memory.hpp>
#include <support/webhdfs.hpp>
#include <support/yardsticks.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

namespace {

constexpr std::uint64_t record_size = 3072;
constexpr std::uint64_t records_in_file = 16'416; // 48 MiB, and whole blocks of each size below.
constexpr std::uint64_t records_in_mebibyte = 342;
constexpr std::size_t record_files = 10;

template <class Write>
void write_record_files(Write const& write) {
    std::mt19937_64 random(1);
    std::vector<std::uint64_t> words(records_in_file * record_size / 8);
    for (std::size_t file = 0; file < record_files; ++file) {
        std::ranges::generate(words, std::ref(random));
        write("part-" + std::to_string(file), {reinterpret_cast<char const*>(words.data()), 8 * words.size()});
    }
}

/// TMPDIR chooses the disk.
struct disk_files {
    disk_files() {
        write_record_files(
            [&](std::string const& name, std::string_view content) { write_file(folder / name, content); });
    }

    void drop_from_page_cache() const {
        for (auto const& file : std::filesystem::directory_iterator(folder.path())) {
            int const descriptor = ::open(file.path().c_str(), O_RDONLY | O_CLOEXEC);
            if (descriptor < 0 || ::fdatasync(descriptor) != 0 ||
                ::posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED) != 0)
                throw std::runtime_error("cannot drop " + file.path().string() + " from the page cache");
            ::close(descriptor);
        }
    }

    scratch_folder folder;
    dp::local_storage storage{{.root = folder.path()}};
};

disk_files const& the_disk_files() {
    static disk_files const files;
    return files;
}

dp::fixed_records records_of(dp::any_storage const& storage, std::size_t files = record_files) {
    auto listed = dp::list_files(storage);
    listed.resize(files);
    return {storage, std::move(listed), {.record_bytes = record_size}};
}

dp::plan block_epoch(std::uint64_t size, std::uint64_t mebibytes, std::uint64_t lanes = 1) {
    return dp::indices(size) |
           dp::block_shuffle(
               {.block_size = mebibytes * records_in_mebibyte, .buffer_blocks = 8, .lanes = lanes, .batch_size = 128}) |
           dp::batch({.size = 128, .batches_per_step = lanes});
}

/// Copies every record into its batch.
dp::loader_stats load_epoch(dp::plan const& plan, dp::fixed_records const& source,
                            dp::loader_options const& options = {}) {
    auto const stack = [](std::span<std::span<std::byte const>> records, dp::load_context const& context) {
        std::vector<std::byte, dp::batch_allocator<>> bytes(records.size() * record_size, context.memory);
        for (std::size_t k = 0; k < records.size(); ++k)
            std::memcpy(&bytes[k * record_size], records[k].data(), record_size);
        return bytes;
    };
    dp::loader loader([&](std::uint64_t) { return plan; }, source, std::identity(), stack, options);
    for (auto const& batch : loader) benchmark::DoNotOptimize(batch.data.data());
    return loader.stats();
}

/// Reads each file from front to back into one buffer, and does nothing with it.
void scan_files(dp::any_storage const& storage, std::uint64_t piece) {
    auto const buffer = std::make_unique_for_overwrite<std::byte[]>(piece);
    for (auto const& file : dp::list_files(storage))
        for (std::uint64_t offset = 0; offset < file.size; offset += piece)
            storage.read(file.name, offset, {buffer.get(), std::min(piece, file.size - offset)});
}

/// The same with nothing but the system's `read`, for a storage that is a local folder.
void scan_folder(std::filesystem::path const& folder) {
    std::vector<char> buffer(1 << 20);
    for (auto const& file : std::filesystem::directory_iterator(folder)) {
        int const descriptor = ::open(file.path().c_str(), O_RDONLY | O_CLOEXEC);
        while (::read(descriptor, buffer.data(), buffer.size()) > 0) {
        }
        ::close(descriptor);
    }
}

/// The argument is the block's size in MiB. The scan gets the best of several ways to read. The full shuffle has as
/// many reads under way as the block shuffle, and is timed on a part of the epoch.
void against_scan(benchmark::State& state, dp::any_storage const& storage, disk_files const* disk) {
    constexpr std::uint64_t shuffled_part = 2048;
    auto const source = records_of(storage);
    dp::order const shuffled = dp::indices(source.size()) | dp::shuffle();
    dp::plan const part =
        std::vector<dp::index>(shuffled.begin(), shuffled.begin() + shuffled_part) | dp::batch({.size = 128});
    dp::plan const epoch = block_epoch(source.size(), static_cast<std::uint64_t>(state.range(0)));
    auto const cold = [&](double& least, auto const& work) {
        if (disk != nullptr) disk->drop_from_page_cache();
        least = std::min(least, least_seconds(1, work));
    };
    double scan = 1e9;
    double blocks = 1e9;
    double full = 1e9;
    for ([[maybe_unused]] auto _ : state) {
        for (int run = 0; run < 3; ++run) {
            cold(scan, [&] { scan_files(storage, 4 << 20); });
            cold(scan, [&] { scan_files(storage, records_in_file * record_size); });
            if (disk != nullptr) cold(scan, [&] { scan_folder(disk->folder.path()); });
            cold(blocks, [&] { load_epoch(epoch, source); });
        }
        cold(full, [&] { load_epoch(part, source, {.workers = 4, .read_threads = 4}); });
        state.SetIterationTime(blocks);
    }
    double const mebibytes = static_cast<double>(source.size() * record_size) / (1 << 20);
    state.counters["MiB_s"] = mebibytes / blocks;
    state.counters["scan_MiB_s"] = mebibytes / scan;
    state.counters["of_scan"] = scan / blocks;
    state.counters["times_full_shuffle"] = full / shuffled_part * static_cast<double>(source.size()) / blocks;
}

void epoch_from_cold_disk(benchmark::State& state) { against_scan(state, the_disk_files().storage, &the_disk_files()); }

void epoch_from_hdfs(benchmark::State& state) {
    if (std::getenv("HDFS_PORT") == nullptr)
        return state.SkipWithError("skipped: run scripts/hdfs start, and set HDFS_PORT");
    static dp::hdfs_storage const storage = [] {
        hdfs_folder const folder("/bench-loader");
        write_record_files([&](std::string const& name, std::string_view content) { folder.write(name, content); });
        return dp::hdfs_storage(folder.options());
    }();
    against_scan(state, storage, nullptr);
}

/// The argument is the number of ranks, which share 8 lanes.
void bytes_read_by_all_ranks(benchmark::State& state) {
    auto const source = records_of(the_disk_files().storage);
    std::uint64_t bytes = 0;
    for ([[maybe_unused]] auto _ : state)
        for (int rank = 0; rank < state.range(0); ++rank)
            bytes +=
                load_epoch(block_epoch(source.size(), 1, 8), source, {.rank = rank, .ranks = state.range(0)}).bytes;
    state.counters["times_the_data"] = static_cast<double>(bytes) / static_cast<double>(source.size() * record_size);
}

void memory_at_ten_times_the_data(benchmark::State& state) {
    auto const peak = [](std::size_t files) {
        auto const source = records_of(the_disk_files().storage, files);
        return peak_bytes_during([&] { load_epoch(block_epoch(source.size(), 1), source); }) / (1 << 20);
    };
    for ([[maybe_unused]] auto _ : state) {
        state.counters["MiB_at_1x"] = peak(1);
        state.counters["MiB_at_10x"] = peak(10);
    }
    state.counters["ratio"] = state.counters["MiB_at_10x"] / state.counters["MiB_at_1x"];
}

BENCHMARK(memory_at_ten_times_the_data)->Iterations(1)->Unit(benchmark::kMillisecond);
BENCHMARK(bytes_read_by_all_ranks)->Arg(2)->Arg(8)->Iterations(1)->Unit(benchmark::kMillisecond);
BENCHMARK(epoch_from_cold_disk)->Arg(1)->Arg(4)->Apply(once);
BENCHMARK(epoch_from_hdfs)->Arg(1)->Arg(4)->Arg(16)->Apply(once);

} // namespace
