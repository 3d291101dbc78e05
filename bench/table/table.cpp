// Packs from Parquet: their speed over Arrow's own reader, what ranks with lanes read, and the memory.
// Usage: bench_table FOLDER speed|reads|memory|huge. It writes its files into the folder if they are not there.

#include <support/memory.hpp>
#include <support/yardsticks.hpp>

#include <dataparallel/collate.hpp>
#include <dataparallel/comm/single_communicator.hpp>
#include <dataparallel/format/table.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/order.hpp>
#include <dataparallel/plan.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/local.hpp>

#include <arrow/builder.h>
#include <arrow/io/file.h>
#include <arrow/table.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/writer.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>

#include <atomic>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <thread>

namespace {

using dp::detail::require_ok;
using dp::detail::value_of_result;
using std::filesystem::path;

constexpr int table_shards = 4;
constexpr int timed_shards = 12;
constexpr std::int64_t rows_in_shard = 32'000;

/// Rows of 1 to 1,000 tokens from a skewed vocabulary of 50,000, and a text that is not chosen.
void write_table_shard(path const& file, std::int64_t rows_in_group, unsigned seed) {
    std::mt19937 random(seed);
    auto const ids = std::make_shared<arrow::Int32Builder>();
    arrow::ListBuilder lists(arrow::default_memory_pool(), ids);
    arrow::StringBuilder texts;
    for (std::int64_t row = 0; row < rows_in_shard; ++row) {
        require_ok(lists.Append());
        require_ok(texts.Append(std::to_string(random()) + std::string(200, 'x')));
        for (auto left = 1 + random() % 1000; left != 0; --left)
            require_ok(ids->Append(static_cast<int>(std::pow(50'000.0F, std::generate_canonical<float, 24>(random)))));
    }
    auto const table = arrow::Table::Make(arrow::schema({{"text", arrow::utf8()}, {"input_ids", lists.type()}}),
                                          {value_of_result(texts.Finish()), value_of_result(lists.Finish())});
    auto const out = value_of_result(arrow::io::FileOutputStream::Open(file));
    require_ok(parquet::arrow::WriteTable(
        *table, arrow::default_memory_pool(), out, rows_in_group,
        parquet::WriterProperties::Builder().compression(parquet::Compression::SNAPPY)->build()));
    require_ok(out->Close());
}

/// Counts what is read of a local folder.
struct tallied_folder : dp::local_storage {
    using local_storage::local_storage;

    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        *bytes += out.size();
        local_storage::read(name, offset, out);
    }

    std::shared_ptr<std::atomic<std::uint64_t>> bytes = std::make_shared<std::atomic<std::uint64_t>>();
};

/// The shards are hard links to the first four.
dp::table_tokens<std::int32_t> open_tokens(dp::any_storage const& disk, path const& folder, int shards) {
    std::vector<dp::file_info> files;
    for (int k = 0; k < shards; ++k) {
        std::string const name = std::to_string(k) + ".parquet";
        if (!exists(folder / name))
            create_hard_link(folder / (std::to_string(k % table_shards) + ".parquet"), folder / name);
        files.push_back(disk.stat(name));
    }
    return dp::table_records(dp::single_communicator(), disk, files, {.directory = folder / "index"},
                             {.columns = {"input_ids"}})
        .tokens("input_ids");
}

dp::plan table_packs(dp::table_tokens<std::int32_t> const& tokens, int lanes) {
    return dp::indices(tokens.size()) |
           dp::block_shuffle({.seed = 7, .buffer_blocks = 2, .lanes = lanes, .block_sizes = dp::unit_sizes(tokens)}) |
           dp::pack(tokens.lengths(), {.max_tokens = 8192, .batches_per_step = lanes});
}

/// Returns the reads of units.
std::uint64_t load_packs(dp::table_tokens<std::int32_t> const& tokens, dp::plan const& plan,
                         dp::loader_options const& options) {
    dp::loader loader([&](std::uint64_t) { return plan; }, tokens, std::identity(),
                      dp::collate_tokens<std::int32_t>{{.arrays = {.labels = true}}}, options);
    for (auto const& batch : loader) benchmark::DoNotOptimize(batch.data.tokens.data());
    return loader.stats().reads;
}

void read_with_arrow(path const& folder, int first, int stride) {
    for (int k = first; k < timed_shards; k += stride) {
        auto const file = value_of_result(arrow::io::ReadableFile::Open(folder / (std::to_string(k) + ".parquet")));
        auto const reader = value_of_result(parquet::arrow::OpenFile(file, arrow::default_memory_pool()));
        reader->set_batch_size(1000);
        std::vector<int> groups(static_cast<std::size_t>(reader->num_row_groups()));
        std::iota(groups.begin(), groups.end(), 0);
        auto const batches = value_of_result(reader->GetRecordBatchReader(groups, {1}));
        while (auto const batch = value_of_result(batches->Next())) benchmark::DoNotOptimize(batch->num_rows());
    }
}

void measure_speed(path const& folder) {
    auto const tokens = open_tokens(dp::local_storage({.root = folder}), folder, timed_shards);
    double const arrow_one = least_seconds(3, [&] { read_with_arrow(folder, 0, 1); });
    double const ours_one = least_seconds(3, [&] { load_packs(tokens, table_packs(tokens, 2), {.workers = 0}); });
    double const arrow_two = least_seconds(3, [&] {
        std::thread other(read_with_arrow, folder, 1, 2);
        read_with_arrow(folder, 0, 2);
        other.join();
    });
    double const ours_two = least_seconds(3, [&] { load_packs(tokens, table_packs(tokens, 2), {}); });
    std::printf("  one thread: %.3f s, Arrow %.3f s, %.2f of its speed\n", ours_one, arrow_one, arrow_one / ours_one);
    std::printf("  threads:    %.3f s, Arrow %.3f s, %.2f of its speed\n", ours_two, arrow_two, arrow_two / ours_two);
}

void measure_reads(path const& folder) {
    constexpr int shards = 10 * table_shards;
    tallied_folder const disk({.root = folder});
    auto const tokens = open_tokens(disk, folder, shards);
    double stored = 0;
    for (auto const& file : tokens.files()) {
        auto const footer = parquet::ParquetFileReader::OpenFile(folder / file.name)->metadata();
        for (int k = 0; k < footer->num_row_groups(); ++k)
            stored += static_cast<double>(footer->RowGroup(k)->ColumnChunk(1)->total_compressed_size());
    }
    std::size_t const units = dp::unit_sizes(tokens).size();
    for (int const ranks : {8, 64}) {
        auto const plan = table_packs(tokens, ranks);
        *disk.bytes = 0;
        std::size_t reads = 0;
        for (int rank = 0; rank < ranks; ++rank) reads += load_packs(tokens, plan, {.rank = rank, .ranks = ranks});
        std::printf("  %2d ranks and lanes: %.3f times the column's bytes, %zu decodings of %zu units\n", ranks,
                    static_cast<double>(*disk.bytes) / stored, reads, units);
    }
}

void measure_memory(path const& folder) {
    dp::local_storage const disk({.root = folder});
    for (int const shards : {2 * table_shards, 20 * table_shards}) {
        open_tokens(disk, folder, shards); // Builds the index.
        double const peak = peak_bytes_during([&] {
            auto const tokens = open_tokens(disk, folder, shards);
            load_packs(tokens, table_packs(tokens, 2), {});
        });
        std::printf("  %2d shards: %.0f MiB\n", shards, peak / (1 << 20));
    }
}

/// One row group of 2,200,000 lists of 1,000 tokens. A row's tokens are its number modulo 100.
void measure_huge_group(path const& folder) {
    constexpr int rows = 2'200'000;
    constexpr int length = 1000;
    if (create_directories(folder)) {
        using namespace parquet::schema;
        auto const schema = GroupNode::Make("schema", parquet::Repetition::REQUIRED,
                                            {Int32("input_ids", parquet::Repetition::REPEATED)});
        auto const writer =
            parquet::ParquetFileWriter::Open(value_of_result(arrow::io::FileOutputStream::Open(folder / "0.parquet")),
                                             std::static_pointer_cast<GroupNode>(schema),
                                             parquet::WriterProperties::Builder().disable_statistics()->build());
        auto& column = dynamic_cast<parquet::Int32Writer&>(*writer->AppendRowGroup()->NextColumn());
        std::vector<std::int16_t> const definitions(length, 1);
        std::vector<std::int16_t> repetitions(length, 1);
        repetitions[0] = 0;
        for (int row = 0; row < rows; ++row)
            column.WriteBatch(length, definitions.data(), repetitions.data(), std::vector(length, row % 100).data());
        writer->Close();
    }
    double const peak = peak_bytes_during([&] {
        auto const tokens = open_tokens(dp::local_storage({.root = folder}), folder, 1);
        auto const last = tokens.read({rows - 1, 1});
        if (!std::ranges::equal(last[0], std::vector(length, (rows - 1) % 100))) throw std::logic_error("a wrong row");
    });
    std::printf("indexing 2.2e9 tokens in one row group, and reading the last row: %.0f MiB\n", peak / (1 << 20));
}

} // namespace

int main(int count, char** arguments) {
    std::string_view const part = count == 3 ? arguments[2] : "";
    if (part == "huge") {
        measure_huge_group(path(arguments[1]) / "huge");
        return 0;
    }
    auto* const measure = part == "speed" ? measure_speed : part == "reads" ? measure_reads : measure_memory;
    if (measure == measure_memory && part != "memory") {
        std::fputs("usage: bench_table FOLDER speed|reads|memory|huge\n", stderr);
        return 2;
    }
    for (std::int64_t const rows_in_group : {std::int64_t{1000}, rows_in_shard}) {
        path const folder = path(arguments[1]) / std::to_string(rows_in_group);
        if (create_directories(folder))
            for (unsigned k = 0; k < table_shards; ++k)
                write_table_shard(folder / (std::to_string(k) + ".parquet"), rows_in_group, k);
        std::printf("row groups of %d rows\n", static_cast<int>(rows_in_group));
        measure(folder);
        std::fflush(stdout);
    }
}
