#include "sources.hpp"

#include <dataparallel/format/decoded.hpp>
#include <dataparallel/format/megatron.hpp>
#include <dataparallel/format/megatron_writer.hpp>
#include <dataparallel/load/blended_records.hpp>
#include <dataparallel/load/predict_reads.hpp>
#include <dataparallel/load/row_records.hpp>
#include <dataparallel/order/split.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/plan/remaining.hpp>
#include <dataparallel/plan/steps.hpp>
#include <dataparallel/plan/stored.hpp>
#include <dataparallel/records/any_record_source.hpp>
#include <dataparallel/records/computed_records.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/mapped.hpp>
#include <dataparallel/testing/memory_storage.hpp>

#include <support/files.hpp>

#include <array>
#include <atomic>
#include <condition_variable>
#include <numeric>
#include <string>

namespace {

/// Its records lie in one file.
struct one_file : numbers {
    static dp::record_origin origin(dp::index record) { return {"all.bin", record}; }
};

/// Runs every rank, checks each record, and checks the prediction against what the source was asked for.
dp::read_prediction read_on_ranks(dp::plan const& plan, std::uint64_t records, dp::loader_options options,
                                  std::uint64_t unit_size = 1) {
    one_file const source{{.records = records, .unit_size = unit_size}};
    auto const predicted = dp::predict_reads(plan, source, options);
    REQUIRE(source.reads().empty());
    for (std::uint64_t rank = 0; rank < options.ranks; ++rank) {
        options.rank = rank;
        bool is_right = true;
        for (auto const& batch : dp::loader(always(plan), source, std::identity(), dp::collect, options))
            is_right = is_right && std::ranges::equal(batch.data, batch.batch);
        REQUIRE(is_right);
    }
    CHECK(predicted.reads == source.reads().size());
    CHECK(predicted.bytes == 10 * source.records_read());
    return predicted;
}

using token_list = std::vector<std::int32_t>;

/// Real Megatron files, whose tokens count up from `first_token` through all documents.
struct counting_corpus {
    counting_corpus(std::int32_t first_token, std::size_t documents, std::size_t least, std::size_t spread) {
        dp::megatron_writer<std::int32_t> writer(folder / "data");
        for (std::size_t k = 0; k < documents; ++k) {
            token_list document(least + k * 7919 % spread);
            std::iota(document.begin(), document.end(), starts.emplace_back(first_token));
            first_token += static_cast<std::int32_t>(document.size());
            writer.add_document(document);
        }
        writer.finish();
        for (char const* name : {"data.bin", "data.idx"}) files.write(name, read_file(folder / name));
    }

    dp::megatron_records<> open() {
        dp::megatron_records<> opened(files, "data");
        files.reset_stats();
        return opened;
    }

    void append(dp::piece const& part, token_list& tokens) const {
        for (std::uint64_t k = 0; k < part.length; ++k)
            tokens.push_back(starts[part.sample] + static_cast<std::int32_t>(part.offset + k));
    }

    scratch_folder folder;
    dp::testing::memory_storage files;
    token_list starts;
};

constexpr auto copy_tokens = [](std::span<std::int32_t const> tokens) {
    return token_list(tokens.begin(), tokens.end());
};

/// Runs every rank, and compares each sample with `expected(batch, place)`.
template <class Source>
void check_tokens(dp::plan const& plan, Source const& source, dp::loader_options options,
                  std::function<token_list(dp::batch_view const&, std::size_t)> const& expected) {
    for (std::uint64_t rank = 0; rank < options.ranks; ++rank) {
        options.rank = rank;
        std::size_t wrong = 0;
        std::size_t batches = 0;
        for (auto const& batch : dp::loader(always(plan), source, copy_tokens, dp::collect, options)) {
            ++batches;
            for (std::size_t k = 0; k < batch.batch.size(); ++k)
                wrong += batch.data.at(k) == expected(batch.batch, k) ? 0U : 1U;
        }
        REQUIRE(batches >= plan.size());
        REQUIRE(wrong == 0);
    }
}

} // namespace

TEST_CASE("a block shuffle is read about once a block after save_plan, split and remaining") {
    constexpr std::uint64_t size = 25'600;
    dp::order const order =
        dp::indices(size) | dp::block_shuffle({.block_size = 100, .buffer_blocks = 4, .lanes = 8, .batch_size = 25});
    auto const batches = dp::batch({.size = 25, .batches_per_step = 8});
    scratch_folder const folder;
    dp::save_plan(order | batches, folder / "plan");
    dp::order const train = (order | dp::split({.train = 7, .validation = 1})).train;
    dp::order const rest =
        dp::remaining(order | batches | dp::resume(dp::make_checkpoint(order | batches, {.step = 32})));
    for (dp::plan const& plan : {dp::open_plan(folder / "plan"), train | batches, rest | batches}) {
        auto const read = read_on_ranks(plan, size, {.ranks = 8});
        CHECK(read.reads <= 256);
        CHECK(read.times_the_source() <= 1);
    }
}

TEST_CASE("a random subset is read in blocks once it is sorted and its gaps are spanned") {
    auto const train = (dp::indices(40'000) | dp::shuffle() | dp::split({.train = 98, .validation = 2})).train;
    std::vector<dp::index> sorted(train.begin(), train.end());
    std::ranges::sort(sorted);
    auto const plan = sorted | dp::block_shuffle({.block_size = 392, .buffer_blocks = 4}) | dp::batch({.size = 32});
    auto const read = read_on_ranks(plan, 40'000, {.max_gap_bytes = 100});
    CHECK(read.reads <= 100);
    CHECK(read.times_the_source() <= 1);
}

TEST_CASE("the prediction is what is read, whatever the plan and the limits") {
    dp::detail::random_stream random(3);
    for (std::uint64_t trial = 0; trial < 120; ++trial) {
        std::uint64_t const size = 1 + random.below(1500);
        std::vector<dp::index> drawn(size);
        for (dp::index& sample : drawn) sample = random.below(size);
        if (trial % 8 < 6) std::ranges::sort(drawn);
        dp::order order = trial % 2 == 0 ? dp::indices(size) : dp::order(drawn);
        if (trial % 3 == 0) order = order | dp::shuffle({trial});
        if (trial % 3 == 1)
            order =
                order | dp::block_shuffle({.block_size = 1 + random.below(90), .buffer_blocks = 1 + random.below(5)});
        CAPTURE(trial);
        read_on_ranks(order | dp::batch({.size = 1 + random.below(20), .batches_per_step = 3}), size,
                      {.ranks = 1 + random.below(2) * random.below(4),
                       .workers = random.below(3),
                       .max_bytes_ahead = random.below(20'000),
                       .max_read_bytes = random.below(3000),
                       .max_gap_bytes = random.below(2) * 30},
                      1 + random.below(3) / 2 * random.below(60));
    }
}

TEST_CASE("a prediction shows that every rank would decode every file") {
    auto const plan = dp::indices(6400) | dp::batch({.size = 2, .batches_per_step = 8});
    auto const read = read_on_ranks(plan, 6400, {.ranks = 8}, 100);
    CHECK(read.times_the_source() == 8);
    CHECK(read.busiest_rank_bytes == read.source_bytes);
}

TEST_CASE("small batches in sequence are read in large runs, and a full shuffle of much data is not held") {
    CHECK(read_on_ranks(dp::indices(20'000) | dp::batch({.size = 4}), 20'000, {.max_read_bytes = 10'000}).reads <= 53);
    one_file const source{{20'000}};
    auto const shuffled = always(dp::indices(20'000) | dp::shuffle() | dp::batch({.size = 50}));
    dp::loader loader(shuffled, source, std::identity(), dp::collect, {.workers = 0, .max_bytes_ahead = 20'000});
    for (int taken = 0; taken < 20; ++taken) loader.next();
    CHECK(source.records_read() <= 1010);
}

TEST_CASE("a unit is decoded once however far apart its uses are, if memory allows, and is freed after the last") {
    auto const plan = dp::indices(2000) | dp::shuffle() | dp::batch({.size = 2});
    CHECK(read_on_ranks(plan, 2000, {}, 10).reads == 200);
    one_file const source{{.records = 2000, .unit_size = 10}};
    dp::loader loader(always(plan), source, std::identity(), dp::collect, {.workers = 0, .max_bytes_ahead = 3000});
    while (loader.next()) REQUIRE(source.records_in_memory() <= 300);
    CHECK(source.records_in_memory() == 0);
}

TEST_CASE("slow reads are kept under way, as many as read_threads allows") {
    int const expected = GENERATE(64, 4, 16);
    dp::loader_options const options =
        expected == 64 ? dp::loader_options() : dp::loader_options{.read_threads = expected};
    std::mutex mutex;
    std::condition_variable changed;
    int under_way = 0;
    int most = 0;
    dp::order const order = dp::indices(100'000'000) | dp::shuffle();
    std::vector<dp::index> const first(order.begin(), order.begin() + 100);
    auto const wait_for_all = [&, wanted = expected](dp::record_run run) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        if (std::ranges::count(first, run.first) != 0) return; // These show that reads are slow, and earn the readers.
        std::unique_lock lock(mutex);
        most = std::max(most, ++under_way);
        changed.notify_all();
        if (!changed.wait_for(lock, std::chrono::seconds(20), [&] { return most >= wanted; })) most = 1000;
        --under_way;
    };
    auto const plan_of = always(order | dp::batch({.size = 2}));
    {
        auto loader = load_numbers(plan_of, {.records = 100'000'000, .on_read = wait_for_all}, options);
        for (auto const& batch : loader | std::views::take(100)) REQUIRE(std::ranges::equal(batch.data, batch.batch));
    }
    CHECK(most == expected);
}

TEST_CASE("a source that has answered few reads is not flooded") {
    std::atomic<int> begun = 0;
    std::atomic<bool> is_open = false;
    auto const answer_first = [&](dp::record_run) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        if (++begun != 1) is_open.wait(false);
    };
    auto loader = load_numbers(always(dp::indices(100'000'000) | dp::shuffle() | dp::batch({.size = 2})),
                               {.records = 100'000'000, .on_read = answer_first}, {});
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    CHECK(begun <= 1 + 2 + 4); // The answered one, and one for each worker and each first reader.
    is_open = true;
    is_open.notify_all();
}

TEST_CASE("computed records are made when their batch is due") {
    std::atomic<int> computed = 0;
    dp::computed_records const source(5000, [&](dp::index record) { return ++computed, record; });
    dp::loader loader(always(dp::indices(5000) | dp::shuffle() | dp::batch({.size = 5})), dp::any_record_source(source),
                      std::identity(), dp::collect, {.workers = 0});
    loader.next();
    CHECK(computed == 5);
}

TEST_CASE("a computed source in a blend leaves the others their merged reads") {
    std::atomic<int> computed = 0;
    dp::computed_records const made(2000, [&](dp::index record) { return ++computed, record; });
    one_file const stored{{4000}};
    auto const mixed = dp::blend({{dp::indices(2000) | dp::shuffle(), 1},
                                  {dp::indices(4000) | dp::block_shuffle({.block_size = 100, .buffer_blocks = 4}), 2}},
                                 {.size = 6000, .shuffle = false});
    using any_numbers = dp::any_record_source<dp::index>;
    dp::blended_records const source(mixed, {any_numbers(made), any_numbers(stored)});
    int due = 0;
    for (auto const& batch :
         dp::loader(always(mixed | dp::batch({.size = 6})), source, std::identity(), dp::collect, {.workers = 0})) {
        for (dp::index const sample : batch.batch) due += mixed.origin(sample).source == 0 ? 1 : 0;
        REQUIRE(computed == due);
        REQUIRE(std::ranges::equal(batch.data, batch.batch, {}, {}, [&](dp::index k) { return mixed.origin(k).item; }));
    }
    CHECK(stored.reads().size() <= 40);
    CHECK(stored.records_read() == 4000);
}

TEST_CASE("a buffer of more than four million records is read in blocks") {
    constexpr std::uint64_t size = 4'500'000;
    auto const plan =
        dp::indices(size) | dp::block_shuffle({.block_size = size / 9, .buffer_blocks = 9}) | dp::batch({.size = 4096});
    CHECK(dp::predict_reads(plan, one_file{{size}}, {.max_bytes_ahead = 1000}).reads <= 9);
}

TEST_CASE("with read_pieces, documents of 262,144 tokens that are split at 8,192 are read once") {
    counting_corpus corpus(0, 3, 262'144, 1);
    auto const source = corpus.open();
    auto const plan =
        dp::indices(3) | dp::shuffle() |
        dp::pack(source.lengths(), {.max_tokens = 8192, .batches_per_step = 8, .oversize = dp::oversize::split});
    auto const piece_of = [&](dp::batch_view const& batch, std::size_t place) {
        token_list tokens;
        corpus.append(batch.pieces()[place], tokens);
        return tokens;
    };
    dp::loader_options const options{.ranks = GENERATE(1, 8), .read_pieces = true};
    check_tokens(plan, source, options, piece_of);
    CHECK(corpus.files.stats().bytes == 3 * 262'144 * 4);
    CHECK(dp::predict_reads(plan, source, options).bytes == corpus.files.stats().bytes);

    using any_tokens = dp::any_record_source<std::span<std::int32_t const>>;
    any_tokens const mapped = dp::megatron_records<>(dp::mapped_storage({.root = corpus.folder.path()}), "data");
    check_tokens(plan, mapped, options, piece_of);
    auto const whole = first_batch(dp::loader(always(plan), source, copy_tokens, dp::collect, {.workers = 0}));
    CHECK(whole.data.at(0).size() == 262'144);
}

TEST_CASE("read_pieces cuts the records of a source that reads them whole, and refuses what it cannot cut") {
    dp::computed_records const texts(2, [](dp::index k) { return std::string(k == 0 ? "abcde" : "xy"); });
    auto const plan_of =
        always(dp::indices(2) | dp::pack(std::vector{5, 3}, {.max_tokens = 3, .oversize = dp::oversize::split}));
    auto const copy = [](std::string_view text) { return std::string(text); };
    std::vector<std::string> pieces;
    for (auto const& batch : dp::loader(plan_of, dp::any_record_source<std::string_view>(texts), copy, dp::collect,
                                        {.max_bad_records = 1, .read_pieces = true})) {
        pieces.insert(pieces.end(), batch.data.begin(), batch.data.end());
        for (auto const& bad : batch.bad)
            CHECK_THROWS_WITH(std::rethrow_exception(bad.error), says("shorter than the 3"));
    }
    std::ranges::sort(pieces);
    CHECK(pieces == std::vector<std::string>{"abc", "de"});
    CHECK_THROWS_WITH(dp::loader(plan_of, texts, copy, dp::collect, {.read_pieces = true}), says("not spans"));
}

TEST_CASE("a blend of two block-shuffled sets of 64 decoded files decodes each file once") {
    std::atomic<int> decoded = 0;
    std::vector<dp::decoded_records<dp::index>> sources;
    std::vector<dp::blend_source> parts;
    for (dp::index const first : {0U, 100'000U}) {
        dp::testing::memory_storage files;
        for (dp::index file = 0; file < 64; ++file)
            files.write(std::to_string(100 + file), std::to_string(first + 50 * file));
        sources.emplace_back(files, dp::list_files(files), [&](std::span<std::byte const> bytes, auto const&) {
            ++decoded;
            std::vector<dp::index> records(50);
            std::iota(records.begin(), records.end(),
                      std::stoull(std::string(reinterpret_cast<char const*>(bytes.data()), bytes.size())));
            return records;
        });
        parts.push_back({dp::indices(3200) | dp::block_shuffle({.seed = first, .block_size = 50, .buffer_blocks = 4})});
    }
    auto const mixed = dp::blend(parts, {.size = 6400, .shuffle = false});
    dp::blended_records const source(mixed, sources);
    auto const value_of = [&](dp::index sample) {
        return mixed.origin(sample).source * 100'000 + mixed.origin(sample).item;
    };
    decoded = 0;
    for (auto const& batch : dp::loader(always(mixed | dp::batch({.size = 8})), source, std::identity(), dp::collect,
                                        {.max_bytes_ahead = 8000}))
        REQUIRE(std::ranges::equal(batch.data, batch.batch, {}, {}, value_of));
    CHECK(decoded == 128);
    CHECK(source.read({3199, 2})[1] == value_of(3200));
    CHECK(source.origin(3200) == sources[1].origin(mixed.origin(3200).item));
    CHECK_THROWS_WITH(dp::blended_records(mixed, {sources[0]}), says("has 2 sources but there are 1"));
}

TEST_CASE("token rows are read in blocks over block-shuffled documents, and in pieces otherwise") {
    counting_corpus corpus(0, 3000, 1, 40);
    auto const documents = corpus.open();
    auto const rows = dp::indices(3000) | dp::block_shuffle({.block_size = 100, .buffer_blocks = 3}) |
                      dp::concatenate(documents.lengths(), {.length = 64});
    dp::row_records const source(rows, documents);
    auto const row_tokens = [&](dp::index row) {
        token_list tokens;
        for (dp::piece const& part : rows.pieces(row)) corpus.append(part, tokens);
        return tokens;
    };
    auto const expected = [&](dp::batch_view const& batch, std::size_t place) { return row_tokens(batch[place]); };
    auto const batches = dp::batch({.size = 4, .batches_per_step = 8});
    double const stored = static_cast<double>(documents.bytes({0, 3000}));

    check_tokens(rows | batches, source, {}, expected);
    CHECK(corpus.files.stats().reads <= 30 + 20); // The last step's filler is read in pieces.
    CHECK(static_cast<double>(corpus.files.stats().bytes) <= 1.05 * stored);

    corpus.files.reset_stats();
    auto const shuffled = rows | dp::shuffle() | batches;
    check_tokens(shuffled, source, {.ranks = 8}, expected);
    CHECK(static_cast<double>(corpus.files.stats().bytes) <= 1.05 * stored);
    CHECK(dp::predict_reads(shuffled, source, {.ranks = 8}).bytes == corpus.files.stats().bytes);
    CHECK(copy_tokens(source.read({5, 3})[2]) == row_tokens(7));
}

TEST_CASE("token rows and blends nest either way") {
    std::array<counting_corpus, 2> corpora{{{0, 1000, 1, 40}, {1'000'000, 1000, 5, 30}}};
    std::vector const documents{corpora[0].open(), corpora[1].open()};
    dp::order const in_blocks = dp::indices(1000) | dp::block_shuffle({.block_size = 100, .buffer_blocks = 2});
    auto const reads = [&] { return corpora[0].files.stats().reads + corpora[1].files.stats().reads; };

    auto const mixed = dp::blend({{in_blocks}, {in_blocks}}, {.size = 2000, .shuffle = false});
    auto const rows =
        mixed | dp::concatenate(mixed.join({documents[0].lengths(), documents[1].lengths()}), {.length = 64});
    check_tokens(rows | dp::batch({.size = 4}), dp::row_records(rows, dp::blended_records(mixed, documents)), {},
                 [&](dp::batch_view const& batch, std::size_t place) {
                     token_list tokens;
                     for (auto const& [sample, offset, length] : rows.pieces(batch[place]))
                         corpora[mixed.origin(sample).source].append({mixed.origin(sample).item, offset, length},
                                                                     tokens);
                     return tokens;
                 });
    CHECK(reads() <= 20);

    std::vector const each{in_blocks | dp::concatenate(documents[0].lengths(), {.length = 64}),
                           in_blocks | dp::concatenate(documents[1].lengths(), {.length = 64})};
    auto const blended = dp::blend({{each[0], 3}, {each[1], 1}}, {.size = 300});
    check_tokens(
        blended | dp::batch({.size = 4, .batches_per_step = 3}),
        dp::blended_records(blended, {dp::row_records(each[0], documents[0]), dp::row_records(each[1], documents[1])}),
        {.ranks = 3}, [&](dp::batch_view const& batch, std::size_t place) {
            auto const [source, row] = blended.origin(batch[place]);
            token_list tokens;
            for (dp::piece const& part : each[source].pieces(row)) corpora[source].append(part, tokens);
            return tokens;
        });
}

TEST_CASE("a document that is shorter than planned makes its rows bad, and a missing one is an error") {
    dp::computed_records const documents(3, [](dp::index k) { return token_list(k == 1 ? 1 : 4, 7); });
    auto const rows_of = [](std::size_t size) {
        return dp::indices(size) | dp::concatenate(std::vector(size, 4), {.length = 4, .overlap = 0});
    };
    dp::row_records const source(rows_of(4), documents);
    dp::loader loader(always(rows_of(4) | dp::batch({.size = 3})), source, copy_tokens, dp::collect,
                      {.max_bad_records = 1});
    auto const first = first_batch(loader);
    REQUIRE(first.bad.size() == 1);
    CHECK(first.bad[0].sample == 1);
    CHECK(first.data.size() == 2);
    CHECK_THROWS_WITH(loader.next(), says("document 3") && says("3 records"));
    CHECK_THROWS_WITH(source.read({0, 2})[1], says("record 1 of 'computed' is shorter"));
}

TEST_CASE("a first epoch can be given, and a batch says that it ends one, after a resume too") {
    plan_function const plan_of = [](std::uint64_t epoch) {
        return dp::indices(6) | dp::shuffle({7, epoch}) | dp::batch({.size = 1, .batches_per_step = 2});
    };
    auto loader = load_numbers(plan_of, {6}, {.epochs = 5, .first_epoch = 3});
    CHECK(first_batch(loader).data[0] == plan_of(3)[0][0][0]);
    take(loader, 1);
    std::vector<std::uint64_t> ends;
    std::size_t taken = 0;
    for (auto const& batch : load_numbers(plan_of, {6}, {.epochs = 5, .resume = loader.checkpoint()}))
        if (++taken, batch.ends_epoch()) ends.insert(ends.end(), {batch.epoch, taken});
    CHECK(ends == std::vector<std::uint64_t>{3, 4, 4, 10});
    CHECK_THROWS_WITH(load_numbers(plan_of, {6}, {.first_epoch = 1}), says("starts in epoch 1"));
}

TEST_CASE("a loader divides steps in place of dealing them") {
    std::vector<int> lengths(200);
    for (std::size_t k = 0; k < lengths.size(); ++k) lengths[k] = static_cast<int>(1 + k * 37 % 90);
    auto const plan = dp::indices(200) | dp::shuffle() | dp::steps(lengths, {.samples = 40});
    for (int rank = 0; rank < 4; ++rank) {
        number_batches expected;
        for (auto const step : plan | dp::divide({.rank = rank, .ranks = 4, .max_tokens = 64, .max_cp = 2}))
            for (auto const batch : step) expected.emplace_back(batch.begin(), batch.end());
        CHECK(take_all(load_numbers(
                  always(plan), {200},
                  {.rank = rank, .ranks = 4, .divide = dp::divide_options{.max_tokens = 64, .max_cp = 2}})) ==
              expected);
    }
}

TEST_CASE("buffers in huge pages lie apart, and outlive their loader") {
    auto const fill = [](std::span<dp::index> samples) {
        return std::pmr::string(200'000 + samples[0] * 77'777, static_cast<char>('a' + samples[0]),
                                dp::detail::os::recycled_memory::in_huge_pages());
    };
    std::vector<std::pmr::string> kept;
    for (auto& batch : dp::loader(in_sequence(24, 1), numbers{24}, std::identity(), fill))
        if (batch.batch[0] % 3 != 0) kept.push_back(std::move(batch.data));
    REQUIRE(kept.size() == 16);
    for (std::size_t k = 0; k < kept.size(); ++k)
        CHECK(kept[k].find_first_not_of(static_cast<char>('a' + 1 + k + k / 2)) == std::string::npos);
}

TEST_CASE("the default memory hands out an earlier batch's buffer as it was left") {
    constexpr std::size_t size = std::size_t{40} << 20; // The heap would take fresh pages, which are zero.
    auto const mark = [](std::span<dp::index> samples, dp::load_context const& context) {
        auto* const buffer = static_cast<unsigned char*>(context.memory->allocate(size));
        int const found = samples[0] == 0 ? 0 : buffer[size / 2];
        buffer[size / 2] = 42;
        context.memory->deallocate(buffer, size);
        return found;
    };
    dp::loader loader(in_sequence(2, 1), numbers{2}, std::identity(), mark, {.workers = 0});
    loader.next();
    CHECK(first_batch(loader).data == 42);
}
