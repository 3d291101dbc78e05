#include "tables.hpp"

#include <dataparallel/format/token_store.hpp>
#include <dataparallel/load/feed.hpp>
#include <dataparallel/load/row_records.hpp>
#include <dataparallel/order.hpp>
#include <dataparallel/plan.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

namespace {

template <class Source>
dp::plan packs_of_table(Source const& source, dp::column const& lengths, std::uint64_t epoch = 0) {
    return dp::indices(source.size()) |
           dp::block_shuffle(
               {.seed = 7, .epoch = epoch, .buffer_blocks = 2, .lanes = 12, .block_sizes = dp::unit_sizes(source)}) |
           dp::pack(lengths, {.max_tokens = 2048, .batches_per_step = 12});
}

} // namespace

TEST_CASE("a read takes only the chosen columns of one unit") {
    std::string const name =
        GENERATE("large/groups.parquet", "large/one_group.parquet", "large/stream.arrow", "large/file.arrow");
    CAPTURE(name);
    auto storage = table_in_memory(name);
    dp::table_records const rows(storage, dp::list_files(storage),
                                 {.columns = {"ids", "noise"}, .unit_bytes = 200'000});
    auto const tokens = rows.tokens("ids");
    std::uint64_t const file_bytes = rows.files()[0].size;
    storage.reset_stats();
    for (dp::index first = 0; first < rows.size(); first = rows.unit(first).end()) {
        auto const block = tokens.read(rows.unit(first));
        for (std::size_t k = 0; k < rows.unit(first).size; ++k)
            REQUIRE(list_copy(block[k]) == tokens_of_row(first + k, 201));
        CHECK(rows.bytes({first, 1}) < 400'000);
    }
    CHECK(storage.stats().bytes < file_bytes - 8000 * 400);
}

TEST_CASE("one huge row group is read once, in less memory than it takes") {
    auto storage = table_in_memory("large/one_group.parquet");
    dp::table_records const rows(storage, dp::list_files(storage),
                                 {.columns = {"ids", "row"}, .max_unit_bytes = 2'500'000});
    REQUIRE(rows.bytes({0, rows.size()}) > 3'000'000);
    auto const tokens = rows.tokens("ids");
    storage.reset_stats();
    for (dp::index first = 0; first < rows.size(); first = rows.unit(first).end())
        REQUIRE(list_copy(tokens.read({first, 1})[0]) == tokens_of_row(first, 201));
    auto const in_parts = storage.stats().bytes;
    auto const whole = dp::table_records(storage, dp::list_files(storage), {.columns = {"ids"}});
    REQUIRE(whole.unit(0).size == 8000);
    storage.reset_stats();
    whole.read({0, 1});
    CHECK(double(in_parts) < 1.05 * double(storage.stats().bytes));
}

TEST_CASE("ranks with lanes decode each row group about once") {
    auto storage = table_in_memory("large/groups.parquet");
    dp::table_records const rows(storage, dp::list_files(storage), {.columns = {"ids", "row"}});
    auto const plan = packs_of_table(rows, rows.lengths("ids"));
    auto const number = [](dp::table_row row) { return row.number<dp::index>("row"); };
    storage.reset_stats();
    std::uint64_t samples = 0;
    for (int rank = 0; rank < 4; ++rank)
        for (auto const& batch : dp::loader([plan](std::uint64_t) { return dp::plan(plan); }, rows, number, dp::collect,
                                            {.rank = rank, .ranks = 4})) {
            REQUIRE(std::ranges::equal(batch.data, batch.batch));
            samples += batch.is_filler() ? 0 : batch.data.size();
        }
    CHECK(samples == 8000);
    CHECK(storage.stats().reads <= 2 * (160 + 12));
}

TEST_CASE("a column of tokens feeds a job that stops on 4 ranks and resumes on 3") {
    scratch_folder const cache;
    auto const train = [&](int ranks, std::optional<dp::checkpoint> const& from, std::uint64_t until) {
        std::optional<dp::checkpoint> saved;
        auto const sums = dp::testing::run_ranks(ranks, [&](dp::any_communicator& comm) {
            dp::local_storage const disk({.root = table_folder() / "saved_splits"});
            dp::table_records const rows(comm, disk, dp::list_files(disk), {.directory = cache.path()},
                                         {.columns = {"input_ids"}, .split = "train"});
            auto const plan_of = [](auto const& tokens, std::uint64_t epoch) {
                return dp::indices(tokens.size()) | dp::shuffle({.seed = 7, .epoch = epoch}) |
                       dp::pack(tokens.lengths(), {.max_tokens = 256, .batches_per_step = 12});
            };
            dp::feed batches(comm, dp::mesh({}, comm), plan_of, rows.tokens("input_ids"), {.loader = {.resume = from}});
            std::int64_t sum = 0;
            for (auto const& batch : batches) {
                if (!batch.is_filler)
                    for (auto const token : batch.data.tokens) sum += token;
                if (batch.ends_step && batch.step.number == until) break;
            }
            if (comm.rank() == 0) saved = batches.checkpoint();
            return sum;
        });
        return std::pair(std::accumulate(sums.begin(), sums.end(), std::int64_t{0}), saved);
    };
    std::int64_t all = 0;
    for (std::uint64_t row = 0; row < 2500; ++row)
        for (int const token : tokens_of_row(row)) all += token;
    auto const [before, saved] = train(4, std::nullopt, 3);
    CHECK(before < all);
    CHECK(before + train(3, saved, dp::no_limit).first == all);
}

TEST_CASE("token rows are cut from a table's documents") {
    auto const tokens = open_table("large/groups.parquet", {.columns = {"ids"}}).tokens("ids");
    auto const cut = dp::indices(tokens.size()) | dp::concatenate(tokens.lengths(), {.length = 20});
    std::vector<int> text;
    for (std::uint64_t row = 0; row < 10; ++row) std::ranges::copy(tokens_of_row(row, 201), std::back_inserter(text));
    auto const block = dp::row_records(cut, tokens).read({0, 1});
    text.resize(block[0].size());
    CHECK(text.size() >= 20);
    CHECK(list_copy(block[0]) == text);
}

TEST_CASE("labels or a mask in a table say which tokens carry the loss") {
    auto const is_mask = GENERATE(false, true);
    dp::table_records_options options{.columns = {"input_ids"}};
    (is_mask ? options.loss_mask : options.labels) = is_mask ? "mask" : "labels";
    auto const chats = open_table("chats", options).tokens("input_ids");
    auto const plan_of = [](auto const& tokens, std::uint64_t) {
        return dp::indices(tokens.size()) | dp::steps(tokens.lengths(), {.samples = 4}) |
               dp::train_on(tokens.trained_spans());
    };
    dp::single_communicator comm;
    std::vector<std::int64_t> labels;
    for (auto const& batch : dp::feed(comm, dp::mesh({}, comm), plan_of, chats)) {
        CHECK(batch.step.targets == 6);
        labels.insert(labels.end(), batch.data.labels.begin(), batch.data.labels.end());
    }
    std::vector<std::int64_t> wanted;
    for (int file = 0; file < 3; ++file)
        wanted.insert(wanted.end(), {-100, 3, 4, -100, -100, 7, 8, -100, -100, -100, 6, 7, -100});
    CHECK(labels == wanted);

    CHECK_THROWS_WITH(open_table("chats", {.columns = {"input_ids"}, .labels = "shifted"}),
                      says("row 0 has 8 tokens") && says("7 items in 'shifted'"));
    CHECK_THROWS_WITH(open_table("chats", {.columns = {"input_ids"}, .labels = "class"}), says("for each token"));
    CHECK_THROWS_WITH(open_table("chats", {.columns = {"input_ids"}}).trained_spans(), says("needs the option"));
    CHECK(open_table("empty", {.columns = {"ids"}, .labels = "ids"}).trained_spans().empty());
}

TEST_CASE("a table becomes a token store with one read of each row group") {
    scratch_folder const cache;
    auto storage = table_in_memory("large/groups.parquet");
    dp::table_records const rows(storage, dp::list_files(storage), {.columns = {"ids"}});
    storage.reset_stats();
    auto const parse = [](dp::table_row row) { return row.list<int>("ids"); };
    auto const store =
        dp::make_token_store<int>(dp::single_communicator(), rows, parse, {.directory = cache.path(), .key = "ids"});
    CHECK(storage.stats().reads == 160);
    CHECK(list_copy(store.read({store.size() - 1, 1})[0]) == tokens_of_row(7999, 201));
}
