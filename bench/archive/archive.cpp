#include <dataparallel/collate/batch_allocator.hpp>
#include <dataparallel/comm/single_communicator.hpp>
#include <dataparallel/format/compressed_lines.hpp>
#include <dataparallel/format/tar.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/order/block_shuffle.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/mapped.hpp>

#include <support/files.hpp>
#include <support/memory.hpp>
#include <support/yardsticks.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>

namespace {

using archive_members = std::vector<std::pair<std::string, std::string>>;

void write_archive(std::filesystem::path const& path, char const* format, char const* filter,
                   archive_members const& members) {
    archive* const out = archive_write_new();
    archive_write_set_format_by_name(out, format);
    if (filter != nullptr) archive_write_add_filter_by_name(out, filter);
    archive_write_open_filename(out, path.c_str());
    for (auto const& [name, content] : members) {
        archive_entry* const entry = archive_entry_new();
        archive_entry_set_pathname(entry, name.c_str());
        archive_entry_set_filetype(entry, AE_IFREG);
        archive_entry_set_size(entry, std::ssize(content));
        archive_write_header(out, entry);
        archive_write_data(out, content.data(), content.size());
        archive_entry_free(entry);
    }
    if (archive_write_free(out) != ARCHIVE_OK) throw std::runtime_error("cannot write " + path.string());
}

/// Copies of one archive. TMPDIR chooses the disk.
struct archive_files {
    archive_files(int copies, char const* format, char const* filter, archive_members const& members) {
        write_archive(folder / "100", format, filter, members);
        for (int k = 1; k < copies; ++k) std::filesystem::copy_file(folder / "100", folder / std::to_string(100 + k));
        listed = dp::list_files(storage);
    }

    void drop_from_page_cache() const {
        for (auto const& file : listed) {
            int const descriptor = ::open((folder / file.name).c_str(), O_RDONLY | O_CLOEXEC);
            if (descriptor < 0 || ::fdatasync(descriptor) != 0 ||
                ::posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED) != 0)
                throw std::runtime_error("cannot drop " + file.name + " from the page cache");
            ::close(descriptor);
        }
    }

    scratch_folder folder;
    dp::local_storage storage{{.root = folder.path()}};
    std::vector<dp::file_info> listed;
};

/// 10 shards of 512 samples, each an image of 50 to 150 KB and a label.
archive_files const& tar_shards() {
    static archive_files const files(10, "ustar", nullptr, [] {
        std::mt19937_64 random(1);
        archive_members members;
        for (int k = 0; k < 512; ++k) {
            std::string image(50'000 + random() % 100'000, ' ');
            std::ranges::generate(image, [&] { return static_cast<char>(random()); });
            members.emplace_back(std::to_string(k) + ".cls", std::to_string(k));
            members.emplace_back(std::to_string(k) + ".jpg", std::move(image));
        }
        return members;
    }());
    return files;
}

/// 40 files of 4,096 lines of about 1 KB, whose words follow Zipf's law.
archive_files const& compressed_texts(char const* filter) {
    static std::map<std::string, archive_files> made;
    if (auto const found = made.find(filter); found != made.end()) return found->second;
    std::mt19937_64 random(1);
    std::vector<std::string> words(1 << 15);
    for (auto& word : words)
        for (auto letters = 2 + random() % 8; letters-- > 0;) word += static_cast<char>('a' + random() % 26);
    std::string text;
    for (int line = 0; line < 4096; ++line, text += '\n')
        for (auto left = 10 + random() % 290; left-- > 0;) {
            auto const commonest = 2U << random() % 15;
            text += words[random() % commonest] + ' ';
        }
    return made.try_emplace(filter, 40, "raw", filter, archive_members{{"text", text}}).first->second;
}

struct counting_storage {
    std::vector<dp::file_info> list(std::string_view folder) const { return inner.list(folder); }
    dp::file_info stat(std::string_view name) const { return inner.stat(name); }
    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        *bytes += out.size();
        inner.read(name, offset, out);
    }

    dp::local_storage inner;
    std::shared_ptr<std::atomic<std::uint64_t>> bytes = std::make_shared<std::atomic<std::uint64_t>>();
};

std::string_view payload_of(std::string_view line) { return line; }
std::string_view payload_of(dp::tar_sample const& sample) { return sample.text("jpg"); }

/// With `copies`, every sample is copied into its batch.
template <class Source>
void load_archives(dp::plan const& plan, Source const& source, dp::loader_options const& options = {},
                   bool copies = true) {
    auto const join = [copies](std::span<std::string_view> samples, dp::load_context const& context) {
        std::size_t size = 0;
        for (auto& sample : samples) size += (sample = sample.substr(0, copies ? sample.size() : 1)).size();
        std::vector<std::byte, dp::batch_allocator<>> bytes(size, context.memory);
        for (std::size_t at = 0; auto const sample : samples) {
            std::memcpy(&bytes[at], sample.data(), sample.size());
            at += sample.size();
        }
        return bytes;
    };
    auto const payload = [](auto const& record) { return payload_of(record); };
    for (auto const& batch : dp::loader([&](std::uint64_t) { return plan; }, source, payload, join, options))
        benchmark::DoNotOptimize(batch.data.data());
}

dp::plan epoch_of(dp::tar_records const& source, std::uint64_t lanes = 1) {
    return dp::indices(source.size()) | dp::block_shuffle({.block_size = 16, .buffer_blocks = 8, .lanes = lanes}) |
           dp::batch({.size = 16, .batches_per_step = lanes});
}

dp::plan epoch_of(dp::compressed_line_records const& source, std::uint64_t lanes = 1) {
    return dp::indices(source.size()) |
           dp::block_shuffle({.buffer_blocks = 2, .lanes = lanes, .block_sizes = dp::unit_sizes(source)}) |
           dp::batch({.size = 64, .batches_per_step = lanes});
}

/// The arguments say whether the page cache is cold, and whether the shards are mapped.
void tar_epoch(benchmark::State& state) {
    auto const& files = tar_shards();
    dp::mapped_storage const mapped({.root = files.folder.path()});
    dp::tar_records const source(state.range(1) != 0 ? dp::any_storage(mapped) : files.storage, files.listed);
    auto const seconds_of = [&](auto const& work) {
        if (state.range(0) != 0) files.drop_from_page_cache();
        return least_seconds(1, work);
    };
    std::vector<std::byte> buffer(1 << 20);
    auto const scan = [&] {
        for (auto const& file : files.listed)
            for (std::uint64_t at = 0; at < file.size; at += buffer.size())
                files.storage.read(file.name, at, std::span(buffer).first(std::min(buffer.size(), file.size - at)));
    };
    double scan_seconds = 1e9;
    double seconds = 1e9;
    for (int run = 0; run < 5; ++run) {
        scan_seconds = std::min(scan_seconds, seconds_of(scan));
        seconds = std::min(seconds, seconds_of([&] { load_archives(epoch_of(source), source); }));
    }
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(seconds);
    state.counters["scan_GB_per_s"] =
        static_cast<double>(source.bytes_before(files.listed.size())) / scan_seconds / 1e9;
    state.counters["of_scan_speed"] = scan_seconds / seconds;
}
BENCHMARK(tar_epoch)->Args({1, 0})->Args({0, 0})->Args({0, 1})->ArgNames({"cold", "mapped"})->Apply(once);

/// The baseline is libarchive on one thread, which drops what it unpacks.
void lines_epoch(benchmark::State& state, char const* filter) {
    auto const& files = compressed_texts(filter);
    dp::compressed_line_records const source(files.storage, files.listed);
    double bytes = 0;
    double const unpacking = least_seconds(3, [&] {
        bytes = 0;
        for (auto const& file : files.listed) {
            archive* const in = archive_read_new();
            archive_read_support_filter_all(in);
            archive_read_support_format_raw(in);
            archive_read_open_filename(in, (files.folder / file.name).c_str(), 1 << 20);
            archive_entry* entry = nullptr;
            archive_read_next_header(in, &entry);
            void const* data = nullptr;
            std::size_t size = 0;
            for (la_int64_t at = 0; archive_read_data_block(in, &data, &size, &at) == ARCHIVE_OK;)
                bytes += static_cast<double>(size);
            archive_read_free(in);
        }
    });
    double const seconds = least_seconds(3, [&] { load_archives(epoch_of(source), source); });
    double const alone = least_seconds(3, [&] { load_archives(epoch_of(source), source, {.workers = 0}); });
    for ([[maybe_unused]] auto _ : state) state.SetIterationTime(seconds);
    state.counters["unpacking_GB_per_s"] = bytes / unpacking / 1e9;
    state.counters["of_its_speed"] = unpacking / seconds;
    state.counters["on_one_thread"] = unpacking / alone;
}
BENCHMARK_CAPTURE(lines_epoch, gzip, "gzip")->Apply(once);
BENCHMARK_CAPTURE(lines_epoch, zstd, "zstd")->Apply(once);
BENCHMARK_CAPTURE(lines_epoch, lz4, "lz4")->Apply(once);

/// What the storage is asked for by all ranks in one epoch, over the size of the files.
void bytes_read(benchmark::State& state) {
    int const ranks = static_cast<int>(state.range(0));
    auto const times_the_files = [ranks](counting_storage const& from, auto const& source, dp::plan const& plan) {
        *from.bytes = 0;
        for (int rank = 0; rank < ranks; ++rank) load_archives(plan, source, {.rank = rank, .ranks = ranks}, false);
        return static_cast<double>(*from.bytes) / static_cast<double>(source.bytes_before(source.files().size()));
    };
    counting_storage const shards{tar_shards().storage};
    dp::tar_records const samples(shards, tar_shards().listed);
    counting_storage const texts{compressed_texts("zstd").storage};
    auto const once_each = dp::list_files(texts);
    std::vector<dp::file_info> listed; // 200 files, which 64 lanes do not divide.
    for (int k = 0; k < 5; ++k) listed.insert(listed.end(), once_each.begin(), once_each.end());
    dp::compressed_line_records const lines(texts, listed);
    for ([[maybe_unused]] auto _ : state) {
        state.counters["tar_in_lanes"] = times_the_files(shards, samples, epoch_of(samples, 64));
        state.counters["tar_shuffled"] = times_the_files(shards, samples,
                                                         dp::indices(samples.size()) | dp::shuffle({}) |
                                                             dp::batch({.size = 16, .batches_per_step = 64}));
        state.counters["lines_in_lanes"] = times_the_files(texts, lines, epoch_of(lines, static_cast<unsigned>(ranks)));
    }
}
BENCHMARK(bytes_read)->Arg(8)->Arg(64)->ArgName("ranks")->Iterations(1)->Unit(benchmark::kMillisecond);

/// The peak of private memory in opening a cached index and loading: one epoch, ten, and one of ten times the files.
template <class Source>
void measure_memory(benchmark::State& state, archive_files const& files, std::size_t fewer) {
    scratch_folder const cache;
    for ([[maybe_unused]] auto _ : state)
        for (auto const& [times, epochs] : {std::pair(1U, 1U), {1U, 10U}, {10U, 1U}}) {
            std::vector<dp::file_info> listed;
            while (listed.size() < times * fewer) listed.push_back(files.listed[listed.size() % files.listed.size()]);
            auto const open = [&] {
                return Source(dp::single_communicator(), files.storage, listed, {.directory = cache.path()});
            };
            open();
            dp::loader_options const options{.epochs = epochs};
            double const peak = private_mebibytes_during([&] {
                Source const source = open();
                load_archives(epoch_of(source), source, options);
            });
            state.counters["MiB_at_" + std::to_string(times) + "x_in_" + std::to_string(epochs)] = peak;
        }
}

void tar_memory(benchmark::State& state) { measure_memory<dp::tar_records>(state, tar_shards(), 10); }
void lines_memory(benchmark::State& state) {
    measure_memory<dp::compressed_line_records>(state, compressed_texts("zstd"), 40);
}
BENCHMARK(tar_memory)->Iterations(1)->Unit(benchmark::kMillisecond);
BENCHMARK(lines_memory)->Iterations(1)->Unit(benchmark::kMillisecond);

} // namespace
