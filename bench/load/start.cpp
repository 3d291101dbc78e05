// The time and the private memory from the listing of Megatron files to a rank's first step, with and without caches.
// Its argument is a folder in which to keep the files between runs; they take 3 GB.

#include <dataparallel/comm/single_communicator.hpp>
#include <dataparallel/format/megatron_mapped.hpp>
#include <dataparallel/load/cached_lengths.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/order/block_shuffle.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/checkpoint_text.hpp>
#include <dataparallel/plan/concatenate.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/records/computed_records.hpp>
#include <dataparallel/storage/local.hpp>

#include <support/files.hpp>
#include <support/memory.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace dp = dataparallel;
namespace fs = std::filesystem;

namespace {

using corpus = dp::megatron_records<std::uint16_t>;

/// Ten shards of documents of 1 to 1,400 tokens. The `.bin` files are holes, since a start reads almost none of them.
void write_shards(fs::path const& folder, std::uint64_t documents) {
    fs::create_directories(folder);
    for (unsigned shard = 0; shard < 10; ++shard) {
        auto const prefix = (folder / std::to_string(shard)).string();
        if (fs::exists(prefix + ".bin")) continue;
        std::mt19937 random(shard);
        std::vector<std::uint32_t> lengths(documents / 10);
        std::vector<std::uint64_t> offsets{0};
        std::vector<std::uint64_t> bounds{0};
        for (std::uint32_t& length : lengths) {
            length = static_cast<std::uint32_t>(1 + random() % 1400);
            offsets.push_back(offsets.back() + std::uint64_t{2} * length);
            bounds.push_back(bounds.size());
        }
        std::ofstream out(prefix + ".idx", std::ios::binary);
        out.exceptions(std::ios::failbit | std::ios::badbit);
        auto const put = [&out](auto const& values, std::size_t size) {
            out.write(reinterpret_cast<char const*>(values.data()),
                      static_cast<std::streamsize>(size * sizeof values[0]));
        };
        out.write("MMIDIDX\0\0\1\0\0\0\0\0\0\0\x08", 18);
        put(std::array{lengths.size(), bounds.size()}, 2);
        put(lengths, lengths.size());
        put(offsets, lengths.size());
        put(bounds, bounds.size());
        out.close();
        write_file(prefix + ".bin", "");
        fs::resize_file(prefix + ".bin", offsets.back());
    }
}

struct figures {
    double milliseconds = 0;
    double mebibytes = 0;
    std::uint64_t digest = 0; ///< Of the first step's samples and tokens, and of the checkpoint.
};

/// Loads the first step of rank 0 of 8, and takes the figures while everything is still held.
template <class Source>
figures first_step(dp::plan const& plan, Source const& source, std::function<figures()> const& so_far) {
    dp::loader loader([&](std::uint64_t) { return plan; }, source, [](auto const& tokens) { return tokens.size(); },
                      dp::collect, {.rank = 0, .ranks = 8, .workers = 0, .max_batches_ahead = 0});
    dp::detail::digest all;
    for (auto const& batch : loader) {
        for (std::size_t k = 0; k < batch.data.size(); ++k) all.add(batch.batch[k]).add(batch.data[k]);
        if (batch.ends_step) break;
    }
    all.add(dp::to_string(loader.checkpoint()));
    figures found = so_far();
    found.digest = all.value();
    return found;
}

figures start(fs::path const& folder, std::string const& plan, bool is_cached) {
    double const memory_before = status_bytes("RssAnon:");
    auto const began = std::chrono::steady_clock::now();
    auto const so_far = [&] {
        std::chrono::duration<double, std::milli> const taken = std::chrono::steady_clock::now() - began;
        return figures{taken.count(), (status_bytes("RssAnon:") - memory_before) / (1 << 20)};
    };
    dp::single_communicator const comm;
    dp::local_storage const disk({.root = folder / "data"});
    dp::build_once_options const cache{.directory = folder / "cache"};
    auto const files = dp::list_files(comm, disk);
    corpus const tokens = is_cached ? dp::map_megatron<std::uint16_t>(comm, disk, files, cache) : corpus(disk, files);
    dp::column const lengths = is_cached ? dp::cached_lengths(comm, tokens, cache) : dp::column(tokens.lengths());
    auto const documents = dp::indices(tokens.size()) | dp::shuffle({.seed = 7});
    if (plan == "lanes")
        return first_step(dp::indices(tokens.size()) |
                              dp::block_shuffle({.block_size = 2000, .buffer_blocks = 4, .lanes = 8}) |
                              dp::pack(lengths, {.max_tokens = 8192, .batches_per_step = 8}),
                          tokens, so_far);
    if (plan == "packs")
        return first_step(documents | dp::pack(lengths, {.max_tokens = 8192, .batches_per_step = 8, .window = 100'000}),
                          tokens, so_far);
    auto const rows = documents | dp::concatenate(lengths, {.length = 2048});
    dp::computed_records const records(rows.size(),
                                       [&](dp::index row) { return tokens.read_pieces(rows.pieces(row)); });
    return first_step(rows | dp::shuffle({.seed = 7}) | dp::batch({.size = 8, .batches_per_step = 8}), records, so_far);
}

/// A start is a new process, which has mapped nothing yet.
figures in_new_process(std::function<figures()> const& work) {
    std::array<int, 2> ends{};
    if (::pipe(ends.data()) != 0) throw std::runtime_error("cannot make a pipe");
    figures found;
    pid_t const child = ::fork();
    if (child == 0) {
        found = work();
        ::_exit(::write(ends[1], &found, sizeof found) == sizeof found ? 0 : 1);
    }
    ::close(ends[1]);
    bool const has_answered = ::read(ends[0], &found, sizeof found) == sizeof found;
    ::close(ends[0]);
    ::waitpid(child, nullptr, 0);
    if (!has_answered) throw std::runtime_error("a start failed");
    return found;
}

} // namespace

int main(int argc, char** argv) {
    scratch_folder const scratch;
    fs::path const root = argc > 1 ? argv[1] : scratch.path();
    std::printf("%-6s %9s %20s %20s %20s %12s\n", "plan", "documents", "no cache", "first start", "later start",
                "later / none");
    for (std::uint64_t const millions : {5U, 50U}) {
        auto const folder = root / std::to_string(millions);
        in_new_process([&] { return write_shards(folder / "data", millions * 1'000'000), figures(); });
        for (char const* const plan : {"rows", "packs", "lanes"}) {
            auto const run = [&](bool is_cached) {
                return in_new_process([&] { return start(folder, plan, is_cached); });
            };
            fs::remove_all(folder / "cache");
            figures const plain = run(false);
            figures const first = run(true);
            figures later = run(true);
            for (int again = 0; again < 20; ++again)
                later = std::ranges::min(later, run(true), {}, &figures::milliseconds);
            if (first.digest != plain.digest || later.digest != plain.digest)
                throw std::runtime_error("the first step differs with a cache");
            std::printf("%-6s %8dM", plan, static_cast<int>(millions));
            for (figures const& one : {plain, first, later})
                std::printf(" %7.1f ms %5.1f MiB", one.milliseconds, one.mebibytes);
            std::printf(" %12.4f\n", later.milliseconds / plain.milliseconds);
            std::fflush(stdout);
        }
    }
}
