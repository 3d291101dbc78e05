// Usage: bench_tokens [memory|speed]
// It prints the tables of docs/benchmarks/tokens.md.

#include <support/files.hpp>
#include <support/memory.hpp>
#include <support/yardsticks.hpp>

#include <dataparallel/dataparallel.hpp>
#include <dataparallel/format/token_store.hpp>
#include <dataparallel/format/tokens.hpp>
#include <dataparallel/load/feed.hpp>

#include <cstdio>

namespace {

constexpr std::int32_t end_token = 50256;

/// A conversation of 1 to 8 exchanges. Each turn has up to `longest_turn` tokens, and the answers carry the loss.
dp::tokenised_sample conversation(dp::index number, std::uint64_t longest_turn) {
    dp::tokenised_sample sample;
    for (std::uint64_t turn = 0; turn < 2 * (1 + number % 8); ++turn) {
        std::uint64_t const size = 1 + dp::detail::digest_of(number, turn) % longest_turn;
        if (turn % 2 == 1) sample.trained.push_back({sample.tokens.size(), size});
        sample.tokens.insert(sample.tokens.end(), size, static_cast<std::int32_t>(number % end_token));
    }
    sample.tokens.back() = end_token;
    return sample;
}

dp::token_store<std::uint16_t> store_of(std::uint64_t samples, std::uint64_t longest_turn, scratch_folder const& cache,
                                        dp::token_store_options const& options = {}) {
    dp::computed_records const numbers(samples, std::identity(), {.record_bytes = 18 * longest_turn});
    auto const parse = [=](dp::index number) { return conversation(number, longest_turn); };
    return dp::make_token_store<std::uint16_t>(dp::single_communicator(), numbers, parse,
                                               {.directory = cache.path(), .key = "conversations"}, options);
}

/// Plans an epoch and takes all its batches.
void train(dp::token_store<std::uint16_t> const& store, bool with_spans, std::uint64_t workers) {
    auto const plan_of = [&](std::uint64_t) {
        dp::plan const packs = dp::indices(store.size()) | dp::shuffle({.seed = 1}) |
                               dp::pack(store.lengths(), {.max_tokens = 8192, .window = 10'000});
        return with_spans ? packs | dp::train_on(store.trained_spans()) : packs;
    };
    dp::single_communicator const comm;
    std::uint64_t samples = 0;
    for (auto const& batch : dp::feed(comm, dp::mesh({}, comm), plan_of, store, {.loader = {.workers = workers}}))
        samples += batch.step.samples;
    if (samples != store.size()) throw std::runtime_error("the epoch lost samples");
}

void print_speed(std::uint64_t samples, std::uint64_t longest_turn) {
    scratch_folder const cache;
    auto const store = store_of(samples, longest_turn, cache);
    auto const tokens = static_cast<double>(store.bytes({0, samples})) / 2;
    for (std::uint64_t const workers : {0U, 2U}) {
        std::array<double, 2> seconds{1e9, 1e9};
        for (std::size_t run = 0; run < 14; ++run)
            seconds[run % 2] =
                std::min(seconds[run % 2], least_seconds(1, [&] { train(store, run % 2 == 1, workers); }));
        std::printf("| %.0f | %lu | %.0f | %.0f | %.2f |\n", tokens / static_cast<double>(samples), workers,
                    tokens / seconds[0] / 1e6, tokens / seconds[1] / 1e6, seconds[0] / seconds[1]);
    }
}

void print_memory(std::uint64_t samples, dp::token_store_options const& options = {}) {
    scratch_folder const cache;
    auto const open = [&] { return store_of(samples, 32, cache, options); };
    double const making = private_mebibytes_during(open);
    double const training = private_mebibytes_during([&] { train(open(), true, 2); });
    std::printf("| %lu | %zu | %.1f | %.1f |\n", samples, open().files().size(), making, training);
}

/// A store's `.bin` files serve as files without a header.
void print_search() {
    scratch_folder const cache;
    dp::local_storage const disk({.root = store_of(100'000, 256, cache).folder()});
    auto const files = dp::list_files(disk, {.suffix = ".bin"});
    std::vector<std::byte> buffer(4 << 20);
    double const reading = least_seconds(7, [&] {
        for (auto const& file : files)
            for (std::uint64_t at = 0; at < file.size; at += buffer.size())
                disk.read(file.name, at, std::span(buffer).first(std::min(buffer.size(), file.size - at)));
    });
    double const search = least_seconds(7, [&] {
        if (dp::token_records(disk, files, {.token_bytes = 2, .end_of_document = end_token}).size() != 100'000)
            throw std::runtime_error("the search lost documents");
    });
    std::printf("The search for documents has %.2f of the speed of reading the files.\n", reading / search);
}

} // namespace

int main(int argc, char** argv) try {
    std::string_view const only = argc > 1 ? argv[1] : "";
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    if (only != "speed") {
        std::puts("| samples | parts | making the store, MiB | opening it and an epoch, MiB |");
        print_memory(500'000);
        print_memory(500'000, {.part_bytes = dp::token_store_options().part_bytes / 10});
        print_memory(5'000'000);
    }
    if (only != "memory") {
        std::puts("| tokens a sample | workers | without spans, M tokens/s | with | ratio |");
        print_speed(50'000, 256);
        print_speed(300'000, 32);
        print_search();
    }
} catch (std::exception const& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
}
