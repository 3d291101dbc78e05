// From files to tensors: the loader beside plain loops that deliver the same output.
// Arguments choose among the parts that `main` lists; without any, all run.

#include "contest.hpp"
#include "data_files.hpp"

#include <dataparallel/collate/collate.hpp>
#include <dataparallel/format/fixed.hpp>
#include <dataparallel/format/megatron.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/load/row_records.hpp>
#include <dataparallel/order/block_shuffle.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/os/mapping.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/concatenate.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/storage/mapped.hpp>

#include <algorithm>
#include <numeric>
#include <thread>

namespace {

using stored_tokens = std::span<std::uint16_t const>;
using tensors = dp::token_batch<std::int32_t, dp::batch_allocator<>>;

constexpr std::size_t row_length = 2048;
constexpr std::size_t rows_in_batch = 8;
constexpr std::size_t pack_tokens = 8192;
dp::collate_options const for_rows{.drop_last_token = true, .arrays = {.labels = true}};
dp::collate_options const for_packs{.arrays = {.labels = true}};

stored_tokens as_tokens(std::span<std::byte const> bytes) {
    return {reinterpret_cast<std::uint16_t const*>(bytes.data()), bytes.size() / 2};
}

void read_fully(dp::detail::os::file const& file, std::uint64_t offset, std::span<std::byte> out) {
    if (file.read_at(offset, out) != out.size()) throw std::runtime_error(file.name() + " is cut");
}

template <class Source, class Transform = std::identity>
auto load_tensors(dp::plan const& plan, Source const& source, dp::collate_options const& collation,
                  dp::loader_options const& options, Transform transform = {}) {
    return [=](output& out) {
        for (auto const& batch : dp::loader([&](std::uint64_t) { return plan; }, source, transform,
                                            dp::collate_tokens<std::int32_t>{collation}, options))
            out.take_tokens(batch.data.tokens, batch.data.labels, batch.data.shape.width);
    };
}

/// Vectorised for this processor, as llm.c's build does it.
#if defined(__x86_64__)
[[gnu::target_clones("avx2", "default")]]
#endif
void widen_row(std::uint16_t const* __restrict row, std::int32_t* __restrict tokens, std::int32_t* __restrict labels) {
    for (std::size_t k = 0; k < row_length; ++k) tokens[k] = row[k], labels[k] = row[k + 1];
}

/// The plain loops' arrays for a batch of rows.
struct row_arrays {
    std::vector<std::uint16_t> stored = std::vector<std::uint16_t>(rows_in_batch * (row_length + 1));
    tensors::array<std::int32_t> tokens = tensors::array<std::int32_t>(rows_in_batch * row_length);
    tensors::array<std::int32_t> labels = tokens;

    void deliver(std::size_t rows, output& out) {
        for (std::size_t row = 0; row < rows; ++row)
            widen_row(&stored[row * (row_length + 1)], &tokens[row * row_length], &labels[row * row_length]);
        out.take_tokens(std::span(tokens).first(rows * row_length), labels, row_length);
    }
};

void fixed_rows() {
    constexpr std::size_t row_bytes = 2 * (row_length + 1);
    constexpr std::size_t batches = file_bytes / (rows_in_batch * row_bytes);
    scratch_folder const folder;
    write_random_file(folder / "rows", batches * rows_in_batch * row_bytes);
    std::vector<std::size_t> shuffled(batches);
    std::iota(shuffled.begin(), shuffled.end(), std::size_t{0});
    std::ranges::shuffle(shuffled, std::mt19937_64(7));
    auto const whole_batches = [&](output& out) {
        auto const file = open_to_read(folder / "rows");
        row_arrays arrays;
        for (auto const batch : shuffled) {
            read_fully(file, batch * rows_in_batch * row_bytes, std::as_writable_bytes(std::span(arrays.stored)));
            arrays.deliver(rows_in_batch, out);
        }
    };
    dp::plan const plan =
        dp::indices(batches * rows_in_batch) | dp::shuffle({.seed = 7}) | dp::batch({.size = rows_in_batch});
    auto const load = [&](dp::any_storage const& disk, dp::loader_options const& options) {
        dp::fixed_records const rows(disk, disk.list(""), {.record_bytes = row_bytes});
        return load_tensors(plan, rows, for_rows, options, [](auto bytes) { return as_tokens(bytes); });
    };
    dp::mapped_storage const mapped({.root = folder.path()});
    contest{"Shuffled fixed rows",
            " tokens",
            {{"one read for each batch, as in llm.c", whole_batches},
             {"mapped_storage, no workers", load(mapped, {.workers = 0})},
             {"mapped_storage, default options", load(mapped, {})},
             {"local_storage, no workers", load(dp::local_storage({.root = folder.path()}), {.workers = 0})}}}
        .run_warm();
}

dp::megatron_records<std::uint16_t> documents_in(dp::any_storage const& disk) { return {disk, "tokens"}; }

/// Packs the first `documents` of a full shuffle.
dp::plan pack_plan(token_corpus const& corpus, std::size_t documents) {
    dp::order const shuffled = dp::indices(corpus.lengths.size()) | dp::shuffle({.seed = 7});
    return std::vector<dp::index>(shuffled.begin(), shuffled.begin() + static_cast<std::ptrdiff_t>(documents)) |
           dp::pack(corpus.lengths, {.max_tokens = pack_tokens});
}

template <class TokensOf>
void collate_plan(dp::plan const& plan, TokensOf tokens_of, output& out) {
    tensors made;
    for (auto const& step : plan)
        for (auto const& batch : step) {
            dp::collate(batch, tokens_of, made, for_packs);
            out.take_tokens(made.tokens, made.labels, made.shape.width);
        }
}

contestant pread_loop(token_corpus const& corpus, dp::plan const& plan, std::chrono::milliseconds delay = {}) {
    return {"one pread for each document", [&corpus, plan, delay](output& out) {
                auto const file = open_to_read(corpus.data());
                std::vector<std::uint16_t> buffer(pack_tokens);
                auto const tokens_of = [&](dp::index document) {
                    auto const tokens = std::span(buffer).first(corpus.lengths[document]);
                    std::this_thread::sleep_for(delay);
                    read_fully(file, 2 * corpus.starts[document], std::as_writable_bytes(tokens));
                    return tokens;
                };
                collate_plan(plan, tokens_of, out);
            }};
}

void mapped_packs() {
    auto const& corpus = wikipedia_corpus();
    auto const plan = pack_plan(corpus, corpus.lengths.size());
    dp::detail::os::mapping const file(open_to_read(corpus.data()));
    auto const straight = [&](output& out) {
        auto const tokens_of = [&, all = as_tokens(file.bytes())](dp::index document) {
            return all.subspan(corpus.starts[document], corpus.starts[document + 1] - corpus.starts[document]);
        };
        collate_plan(plan, tokens_of, out);
    };
    auto const mapped = documents_in(dp::mapped_storage({.root = corpus.folder.path()}));
    contest{"Packs of Wikipedia's lengths, mapped",
            " tokens",
            {{"collate on a mapped file", straight},
             {"mapped_storage, no workers", load_tensors(plan, mapped, for_packs, {.workers = 0})},
             {"mapped_storage, default options", load_tensors(plan, mapped, for_packs, {})}}}
        .run_warm();
}

void read_packs() {
    auto const& corpus = wikipedia_corpus();
    auto const plan = pack_plan(corpus, corpus.lengths.size());
    auto const local = documents_in(dp::local_storage({.root = corpus.folder.path()}));
    contest{"Packs of Wikipedia's lengths, read",
            " tokens",
            {pread_loop(corpus, plan),
             {"local_storage, no workers", load_tensors(plan, local, for_packs, {.workers = 0})},
             {"the same with 16 MiB ahead, as if on more data",
              load_tensors(plan, local, for_packs, {.workers = 0, .max_bytes_ahead = 16 << 20})}}}
        .run_warm(2);
}

void gpt_rows() {
    auto const& corpus = web_corpus();
    dp::order const documents = dp::indices(corpus.lengths.size()) | dp::shuffle({.seed = 7});
    dp::token_rows const rows =
        documents | dp::concatenate(corpus.lengths, {.length = row_length, .tail = dp::tail::drop});
    dp::plan const plan = rows | dp::shuffle({.seed = 7}) | dp::batch({.size = rows_in_batch});
    dp::detail::os::mapping const file(open_to_read(corpus.data()));
    auto const straight = [&](output& out) {
        auto const all = as_tokens(file.bytes());
        row_arrays arrays;
        for (auto const& step : plan) {
            auto* next = arrays.stored.data();
            for (dp::index const row : step[0])
                for (auto const& [document, offset, length] : rows.pieces(row))
                    next = std::copy_n(&all[corpus.starts[document] + offset], length, next);
            arrays.deliver(step[0].size(), out);
        }
    };
    auto const load = [&](dp::any_storage const& disk, dp::loader_options const& options) {
        return load_tensors(plan, dp::row_records(rows, documents_in(disk)), for_rows, options);
    };
    dp::mapped_storage const mapped({.root = corpus.folder.path()});
    contest{"GPT rows",
            " tokens",
            {{"pieces copied from a mapped file", straight},
             {"mapped_storage, no workers", load(mapped, {.workers = 0})},
             {"mapped_storage, default options", load(mapped, {})},
             {"local_storage, no workers", load(dp::local_storage({.root = corpus.folder.path()}), {.workers = 0})}}}
        .run_warm();
}

void cold_shuffle() {
    auto const& corpus = wikipedia_corpus();
    auto const plan = pack_plan(corpus, 20'000);
    auto const local = documents_in(dp::local_storage({.root = corpus.folder.path()}));
    auto mapped = local;
    contest{"A full shuffle, cold",
            " tokens",
            {pread_loop(corpus, plan),
             {"local_storage, default options", load_tensors(plan, local, for_packs, {})},
             {"mapped_storage, default options", [&](output& out) { load_tensors(plan, mapped, for_packs, {})(out); }}}}
        .run_waiting(2, [&] {
            mapped = documents_in(dp::mapped_storage({.root = corpus.folder.path()})); // The old one is unmapped.
            drop_from_page_cache(corpus.data());
        });
}

constexpr std::chrono::milliseconds read_delay(1);

struct slow_storage : dp::local_storage {
    using local_storage::local_storage;

    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        std::this_thread::sleep_for(read_delay);
        local_storage::read(name, offset, out);
    }
};

void slow_shuffle() {
    auto const& corpus = wikipedia_corpus();
    auto const plan = pack_plan(corpus, 2'000);
    auto const slow = documents_in(slow_storage({.root = corpus.folder.path()}));
    contest{"A full shuffle, 1 ms for each read",
            " tokens",
            {pread_loop(corpus, plan, read_delay), {"default options", load_tensors(plan, slow, for_packs, {})}}}
        .run_waiting(2, [] {});
}

using byte_records = std::span<std::span<std::byte const> const>;

/// Copies records end to end. Those of a few lines are too short for the processor to fetch ahead by itself.
void stack_records(byte_records records, std::byte* out) {
    for (std::size_t k = 0; k < records.size(); ++k) {
        if (k + 2 < records.size() && records[k + 2].size() > 128 && records[k + 2].size() <= 4096)
            for (std::size_t at = 0; at < records[k + 2].size(); at += 64)
                __builtin_prefetch(&records[k + 2][at], 0, 2);
        out = std::copy_n(records[k].data(), records[k].size(), out);
    }
}

/// A batch is its records end to end. The scan reads straight into its batches, and shuffles nothing.
void shuffled_blocks(scratch_folder const& folder, std::size_t record_bytes, std::size_t batch_size, bool is_cold) {
    std::size_t const block_size = (std::size_t{1} << 20) / record_bytes;
    auto const scan = [&](output& out) {
        auto const file = open_to_read(folder / "records");
        std::vector<std::byte> buffer(std::max(batch_size, block_size / 4) * record_bytes);
        for (std::uint64_t at = 0; at < file_bytes; at += buffer.size())
            out.take_records(std::span(buffer).first(file.read_at(at, buffer)), record_bytes);
    };
    dp::plan const plan = dp::indices(file_bytes / record_bytes) |
                          dp::block_shuffle({.seed = 7, .block_size = block_size, .buffer_blocks = 8}) |
                          dp::batch({.size = batch_size});
    auto const stack = [record_bytes](byte_records records, dp::load_context const& context) {
        std::vector<std::byte, dp::batch_allocator<>> bytes(records.size() * record_bytes, context.memory);
        stack_records(records, bytes.data());
        return bytes;
    };
    auto const load = [&](dp::any_storage const& disk, dp::loader_options const& options) {
        dp::fixed_records const records(disk, disk.list(""), {.record_bytes = record_bytes});
        return [&, records, options](output& out) {
            for (auto const& batch :
                 dp::loader([&](std::uint64_t) { return dp::plan(plan); }, records, std::identity(), stack, options))
                out.take_records(batch.data, record_bytes);
        };
    };
    auto const title = "Block-shuffled records of " + std::to_string(record_bytes) + " bytes, ";
    dp::local_storage const local({.root = folder.path()});
    if (!is_cold) {
        dp::detail::os::mapping const file(open_to_read(folder / "records"));
        auto const gather = [&, all = file.bytes()](output& out) {
            std::vector<std::byte> buffer(batch_size * record_bytes);
            std::vector<std::span<std::byte const>> records;
            std::vector<dp::index> numbers;
            for (auto const& step : plan) {
                numbers.resize(step[0].size());
                dp::fill(step[0], 0, numbers);
                records.clear();
                for (dp::index const record : numbers)
                    records.emplace_back(all.subspan(record * record_bytes, record_bytes));
                stack_records(records, buffer.data());
                out.take_records(std::span(buffer).first(records.size() * record_bytes), record_bytes);
            }
        };
        return contest{
            title + "warm",
            "B",
            {{"a scan", scan},
             {"the same order, copied from a mapped file", gather},
             {"mapped_storage, no workers", load(dp::mapped_storage({.root = folder.path()}), {.workers = 0})},
             {"local_storage, no workers", load(local, {.workers = 0})}}}
            .run_warm();
    }
    contest{title + "cold",
            "B",
            {{"a scan", scan},
             {"local_storage, direct, default options",
              load(dp::local_storage({.root = folder.path(), .direct = true}), {})},
             {"local_storage, default options", load(local, {})}}}
        .run_waiting(3, [&] { drop_from_page_cache(folder / "records"); });
}

void blocks(bool is_cold) {
    scratch_folder const folder;
    write_random_file(folder / "records", file_bytes);
    shuffled_blocks(folder, 100, 1024, is_cold);
    shuffled_blocks(folder, 1'000, 256, is_cold);
    shuffled_blocks(folder, 100'000, 8, is_cold);
}

} // namespace

int main(int count, char** arguments) try {
    std::vector<std::string_view> const chosen(arguments + 1, arguments + count);
    using part = std::pair<std::string_view, void (*)()>;
    std::vector<part> const parts{
        {"rows", fixed_rows},
        {"mapped-packs", mapped_packs},
        {"read-packs", read_packs},
        {"gpt-rows", gpt_rows},
        {"slow-shuffle", slow_shuffle},
        {"cold-shuffle", cold_shuffle},
        {"warm-blocks", [] { blocks(false); }},
        {"cold-blocks", [] { blocks(true); }},
    };
    for (auto const name : chosen)
        if (std::ranges::count(parts, name, &part::first) == 0)
            throw std::runtime_error("there is no part '" + std::string(name) + "'; see docs/benchmarks/tensors.md");
    for (auto const& [name, run] : parts)
        if (chosen.empty() || std::ranges::count(chosen, name) != 0) run();
} catch (std::exception const& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
}
