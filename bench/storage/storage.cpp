// One thread reads records in shuffled runs, against a sequential scan of the same files.
// The HDFS figures need `scripts/hdfs start`, and HDFS_PORT set to its port.

#include <dataparallel/format/fixed.hpp>
#include <dataparallel/format/lines.hpp>
#include <dataparallel/format/megatron.hpp>
#include <dataparallel/format/megatron_writer.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/local.hpp>

#include <support/files.hpp>
#include <support/webhdfs.hpp>
#include <support/yardsticks.hpp>

#include <fcntl.h>

namespace {

constexpr std::size_t record_bytes = 3072;
constexpr std::size_t records_in_file = 21'845; // 64 MiB.
constexpr std::size_t mebibyte = 1 << 20;

/// Records that are also lines.
std::string file_content() {
    std::string content(record_bytes * records_in_file, '\n');
    std::minstd_rand random;
    for (std::size_t at = 0; at < content.size(); ++at)
        if ((at + 1) % record_bytes != 0) content[at] = static_cast<char>('a' + random() % 26);
    return content;
}

struct local_files {
    local_files() {
        auto const content = file_content();
        for (int file = 0; file < 4; ++file) {
            auto const stem = folder / std::to_string(file);
            write_file(stem.string() + ".txt", content);
            dp::megatron_writer<std::uint16_t> writer(stem);
            for (std::size_t at = 0; at < content.size(); at += record_bytes)
                writer.add_document(std::string_view(content).substr(at, record_bytes / 2) |
                                    std::views::transform([](char letter) { return letter * 300; }));
            writer.finish();
        }
    }

    void drop_from_page_cache() const {
        for (auto const& entry : std::filesystem::directory_iterator(folder.path())) {
            int const file = ::open(entry.path().c_str(), O_RDONLY);
            ::fsync(file);
            ::posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
            ::close(file);
        }
    }

    scratch_folder folder;
    dp::local_storage disk{{.root = folder.path()}};
};

local_files const& local() {
    static local_files const files;
    return files;
}

/// Reads every file from start to end, `chunk` bytes at a time, into one buffer.
void scan(dp::any_storage const& from, std::vector<dp::file_info> const& files, std::span<std::byte> chunk) {
    for (auto const& file : files)
        for (std::uint64_t at = 0; at < file.size; at += chunk.size())
            from.read(file.name, at, chunk.first(std::min(chunk.size(), file.size - at)));
}

/// Reads the first `most` of the shuffled runs, and looks at each record.
template <dp::record_source Source>
void read_runs(Source const& source, std::uint64_t length, std::size_t most = dp::no_limit) {
    std::vector<dp::record_run> runs;
    for (dp::index first = 0; first < source.size(); first += length)
        runs.push_back({first, std::min(length, source.size() - first)});
    std::ranges::shuffle(runs, std::minstd_rand());
    for (auto const run : runs | std::views::take(std::min(most, runs.size()))) {
        auto const block = source.read(run);
        for (std::size_t k = 0; k < run.size; ++k) benchmark::DoNotOptimize(block[k][0]);
    }
}

/// Alternates the scan and the runs, and returns the least seconds of the runs.
template <dp::record_source Source>
double compare(benchmark::State& state, dp::any_storage const& from, Source const& source, std::size_t scan_chunk,
               std::function<void()> const& before_each) {
    std::vector<std::byte> chunk(scan_chunk);
    auto const length = dp::detail::ceil_div(static_cast<std::size_t>(state.range(0)) * mebibyte, record_bytes);
    double scanning = std::numeric_limits<double>::max();
    double reading = scanning;
    for (auto _ : state) {
        for (int turn = 0; turn < 5; ++turn) {
            before_each();
            scanning = std::min(scanning, least_seconds(1, [&] { scan(from, source.files(), chunk); }));
            before_each();
            reading = std::min(reading, least_seconds(1, [&] { read_runs(source, length); }));
        }
        state.SetIterationTime(reading);
    }
    state.counters["MB_per_s"] = static_cast<double>(source.size() * record_bytes) / reading / 1e6;
    state.counters["of_scan"] = scanning / reading;
    return reading;
}

template <dp::record_source Source>
void compare_locally(benchmark::State& state, Source const& source) {
    compare(state, local().disk, source, mebibyte, [&] {
        if (state.range(1) != 0) local().drop_from_page_cache();
    });
}

std::vector<dp::file_info> local_list(std::string const& suffix) {
    return dp::list_files(local().disk, {.suffix = suffix});
}

void local_fixed(benchmark::State& state) {
    compare_locally(state, dp::fixed_records(local().disk, local_list(".txt"), {.record_bytes = record_bytes}));
}

void local_lines(benchmark::State& state) {
    compare_locally(state, dp::line_records(local().disk, local_list(".txt")));
}

template <class Token>
void local_megatron(benchmark::State& state) {
    compare_locally(state, dp::megatron_records<Token>(local().disk, local_list(".idx")));
}

void local_line_index(benchmark::State& state) {
    auto const files = local_list(".txt");
    std::vector<std::byte> chunk(mebibyte);
    for (auto _ : state) {
        auto const seconds =
            least_seconds(5, [&] { benchmark::DoNotOptimize(dp::line_records(local().disk, files).size()); });
        state.counters["of_scan"] = least_seconds(5, [&] { scan(local().disk, files, chunk); }) / seconds;
        state.counters["MB_per_s"] = static_cast<double>(files.size() * files[0].size) / seconds / 1e6;
        state.SetIterationTime(seconds);
    }
}

/// The scan takes each file in one request, which is the most that WebHDFS gives one thread.
void hdfs_fixed(benchmark::State& state) {
    if (std::getenv("HDFS_PORT") == nullptr) return state.SkipWithError("HDFS_PORT is not set");
    static hdfs_folder const folder = [] {
        hdfs_folder made("/storage benchmark");
        made.write("0", file_content());
        return made;
    }();
    dp::hdfs_storage const hdfs(folder.options());
    dp::fixed_records const source(hdfs, dp::list_files(hdfs), {.record_bytes = record_bytes});
    constexpr std::size_t singles = 100;
    auto const single = least_seconds(3, [&] { read_runs(source, 1, singles); }) / singles;
    auto const seconds = compare(state, hdfs, source, 64 * mebibyte, [] {});
    state.counters["times_full_shuffle"] = single * static_cast<double>(source.size()) / seconds;
    state.counters["ms_per_request"] = single * 1e3;
}

void once(benchmark::internal::Benchmark* settings) {
    settings->UseManualTime()->Iterations(1)->Unit(benchmark::kMillisecond);
}
void warm_and_cold(benchmark::internal::Benchmark* settings) {
    settings->ArgNames({"run_MiB", "cold"})->Args({1, 0})->Args({1, 1})->Args({8, 1})->Apply(once);
}

BENCHMARK(local_fixed)->Apply(warm_and_cold);
BENCHMARK(local_lines)->Apply(warm_and_cold);
BENCHMARK_TEMPLATE(local_megatron, std::uint16_t)->Apply(warm_and_cold);
BENCHMARK_TEMPLATE(local_megatron, std::int32_t)->Apply(warm_and_cold);
BENCHMARK(local_line_index)->Apply(once);
BENCHMARK(hdfs_fixed)->ArgName("run_MiB")->Arg(1)->Arg(4)->Arg(16)->Apply(once);

} // namespace
