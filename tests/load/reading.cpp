#include "sources.hpp"

#include <dataparallel/format/decoded.hpp>
#include <dataparallel/plan/bucket.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/testing/memory_storage.hpp>

#include <atomic>
#include <set>

namespace {

plan_function in_blocks(std::uint64_t size, std::uint64_t lanes, std::uint64_t batch_size) {
    return [=](std::uint64_t epoch) {
        return dp::indices(size) |
               dp::block_shuffle({.seed = 7,
                                  .epoch = epoch,
                                  .block_size = 100,
                                  .buffer_blocks = 10,
                                  .lanes = lanes,
                                  .batch_size = batch_size}) |
               dp::batch({.size = batch_size, .batches_per_step = lanes});
    };
}

} // namespace

TEST_CASE("with 8 lanes and 880 blocks of 100, each of 8 ranks reads 110 blocks") {
    std::set<dp::index> blocks;
    for (int rank = 0; rank < 8; ++rank) {
        numbers const source{88'000};
        take_all(load_numbers(in_blocks(88'000, 8, 50), source, {.rank = rank, .ranks = 8, .max_read_bytes = 1000}));
        CHECK(source.reads().size() == 110);
        for (auto const run : source.reads()) {
            CHECK(run == dp::record_run{run.first / 100 * 100, 100});
            blocks.insert(run.first);
        }
    }
    CHECK(blocks.size() == 880);
}

TEST_CASE("ranks read each record once where nothing divides evenly, filler aside") {
    int const ranks = GENERATE(1, 2, 4);
    std::uint64_t read = 0;
    std::uint64_t filler = 0;
    for (int rank = 0; rank < ranks; ++rank) {
        numbers const source{20'011};
        for (auto const& batch : load_numbers(in_blocks(20'011, 4, 32), source, {.rank = rank, .ranks = ranks}))
            filler += batch.batch.is_filler() ? batch.data.size() : 0;
        read += source.records_read();
    }
    CHECK(filler == 43);
    CHECK(read == 20'011 + filler);
}

TEST_CASE("pack and bucket with a window read each block once") {
    std::vector<int> lengths(5030);
    for (std::size_t k = 0; k < lengths.size(); ++k) lengths[k] = static_cast<int>(1 + k * 7 % 23);
    auto const order = dp::indices(lengths.size()) | dp::block_shuffle({.block_size = 100, .buffer_blocks = 4});
    for (dp::plan const& plan : {order | dp::pack(lengths, {.max_tokens = 128, .window = 400}),
                                 order | dp::bucket(lengths, {.max_tokens = 128, .window = 150})}) {
        numbers const source{lengths.size()};
        CHECK(take_all(load_numbers(always(plan), source)) == planned(always(plan)));
        CHECK(source.records_read() == lengths.size());
        CHECK(source.reads().size() <= 51);
    }
}

TEST_CASE("neighbouring reads are merged, within the limits") {
    auto const reads = [](dp::loader_options const& options) {
        numbers const source{100};
        take_all(load_numbers(always(std::vector{9, 3, 50, 4, 2, 3, 7, 0} | dp::batch({.size = 8})), source, options));
        auto runs = source.reads();
        std::ranges::sort(runs, {}, &dp::record_run::first);
        return runs;
    };
    using runs = std::vector<dp::record_run>;
    CHECK(reads({}) == runs{{0, 1}, {2, 3}, {7, 1}, {9, 1}, {50, 1}});
    CHECK(reads({.max_read_bytes = 20}) == runs{{0, 1}, {2, 2}, {4, 1}, {7, 1}, {9, 1}, {50, 1}});
    CHECK(reads({.max_gap_bytes = 10}) == runs{{0, 5}, {7, 3}, {50, 1}});
}

TEST_CASE("a decoder's files are each decoded once in an epoch") {
    dp::testing::memory_storage files;
    dp::index expected = 0;
    for (std::size_t file = 0; file < 30; ++file) {
        std::size_t const size = file * 7 % 40;
        files.write("part" + std::to_string(file), std::string(size, 'x'));
        expected += size * size;
    }
    std::atomic<int> decoded = 0;
    dp::decoded_records const source(files, dp::list_files(files), [&](std::span<std::byte const> bytes, auto const&) {
        ++decoded;
        return std::vector<dp::index>(bytes.size(), bytes.size());
    });
    auto const all = dp::indices(source.size());
    for (dp::order const& order :
         {all, all | dp::block_shuffle({.buffer_blocks = 4, .block_sizes = dp::unit_sizes(source)})}) {
        decoded = 0;
        dp::index squares = 0;
        for (auto const& batch :
             dp::loader(always(order | dp::batch({.size = 8})), source, std::identity(), dp::collect))
            for (dp::index const value : batch.data) squares += value;
        CHECK(squares == expected);
        CHECK(decoded == 29);
    }
}

TEST_CASE("prefetch is bounded in batches and in bytes") {
    auto const [options, ahead] = GENERATE(table<dp::loader_options, std::uint64_t>({{{.max_batches_ahead = 0}, 0},
                                                                                     {{.workers = 0}, 0},
                                                                                     {{.max_batches_ahead = 5}, 5},
                                                                                     {{.max_bytes_ahead = 250}, 3},
                                                                                     {{.max_bytes_ahead = 0}, 1}}));
    numbers const source{1000};
    auto loader = load_numbers(in_sequence(1000, 10), source, options);
    for (std::uint64_t taken = 0; taken < 6; taken += take(loader, 3).size()) {
        std::uint64_t const expected = taken + ahead;
        CHECK(eventually([&] { return source.reads().size() >= expected; }));
        let_it_run();
        CHECK(source.reads().size() == expected);
    }
}

TEST_CASE("the next buffer is read while this one is used, also across epochs, and the last is let go") {
    numbers const source{5000};
    auto loader = load_numbers(in_blocks(5000, 1, 10), source, {.epochs = 2});
    for (std::uint64_t buffer = 0; buffer < 6; ++buffer) {
        take(loader, buffer == 0 ? 10 : 100);
        CHECK(eventually([&] { return source.records_read() == 1000 * (buffer + 2); }));
        CHECK(eventually([&] { return source.records_in_memory() == 2000; }));
    }
}

TEST_CASE("with room for one buffer, the next is read when it is needed, and batches are still made ahead") {
    numbers const source{5000};
    std::atomic<int> transformed = 0;
    auto loader = load_numbers(in_blocks(5000, 1, 10), source, {.max_batches_ahead = 4, .max_bytes_ahead = 10'500},
                               [&](dp::index record, auto const&) { return ++transformed, record; });
    take(loader, 50);
    CHECK(eventually([&] { return transformed == 540; }));
    let_it_run();
    CHECK(source.records_read() == 1000);
    CHECK(take(loader).size() == 450);
    CHECK(source.reads().size() == 50);
}

TEST_CASE("a buffer over max_bytes_ahead is held whole, and each block is read once") {
    std::uint64_t const block = GENERATE(2U, 5U, 100U);
    std::uint64_t const unit = GENERATE(false, true) ? block : 1;
    std::vector<int> const lengths(6000, 3);
    auto const order = [&](std::uint64_t lanes, std::uint64_t batch_size) {
        return dp::indices(6000) |
               dp::block_shuffle(
                   {.block_size = block, .buffer_blocks = 1000 / block, .lanes = lanes, .batch_size = batch_size});
    };
    for (dp::plan const& plan :
         {order(1, 0) | dp::batch({.size = 10}), order(2, 10) | dp::batch({.size = 10, .batches_per_step = 2}),
          order(2, 0) | dp::batch({.size = 10, .batches_per_step = 2}),
          order(2, 0) | dp::pack(lengths, {.max_tokens = 30, .batches_per_step = 2}),
          order(1, 0) | dp::pack(lengths, {.max_tokens = 30, .window = 300})}) {
        CAPTURE(block, unit, plan.state().lanes, plan.state().buffer);
        numbers const source{6000, unit};
        auto loader = load_numbers(always(plan), source, {.workers = 0, .max_bytes_ahead = 500});
        std::uint64_t held = 0;
        for (int taken = 0; loader.next(); ++taken)
            if (taken % 10 == 0) held = std::max(held, source.records_in_memory());
        if (block == 100) CHECK(held <= 2000 * plan.state().lanes); // Tiny blocks join those of the next buffer.
        CHECK(source.records_read() == 6000);
        CHECK(source.reads().size() <= 6000 / block + plan.state().lanes - 1);
    }
}

TEST_CASE("the time spent waiting is counted") {
    auto loader =
        load_numbers(in_sequence(1, 1), {.records = 1, .on_read = [](auto) { let_it_run(); }}, {.workers = 0});
    take(loader);
    CHECK(loader.stats().waiting >= std::chrono::milliseconds(30));
}

TEST_CASE("a few dropped pages do not start advice, and cold files do for a while") {
    dp::detail::read_pace pace;
    pace.note_disk_pages(3, 1024);
    CHECK(!pace.count_cold_job());
    pace.note_disk_pages(30, 32);
    int advised = 0;
    while (advised < 10'000 && pace.count_cold_job()) ++advised;
    CHECK((advised > 64 && advised < 10'000));
}
