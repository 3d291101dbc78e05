#include "tables.hpp"

#include <dataparallel/testing/thread_ranks.hpp>

#include <sys/wait.h>
#include <unistd.h>

namespace {

std::vector<int> row_numbers(dp::table_records const& rows) {
    auto const block = rows.read({0, rows.size()});
    std::vector<int> numbers(rows.size());
    for (std::size_t k = 0; k < numbers.size(); ++k) numbers[k] = block[k].number<int>("row");
    return numbers;
}

bool counts_from(dp::table_records const& rows, int first, int size) {
    return std::ranges::equal(row_numbers(rows), std::views::iota(first, first + size));
}

dp::table_records table_of_bytes(std::string const& bytes, dp::table_records_options const& options) {
    dp::testing::memory_storage storage;
    storage.write("table", bytes);
    return {storage, dp::list_files(storage), options};
}

} // namespace

TEST_CASE("a folder that Hugging Face saved gives its rows, and no stale or mapped ones") {
    CHECK(counts_from(open_table("saved", {.columns = {"row"}}), 0, 2500));

    dp::local_storage const disk({.root = table_folder() / "saved"});
    auto const with = [&](dp::list_files_options const& listing) {
        return dp::table_records(disk, dp::list_files(disk, listing), {.columns = {"row"}});
    };
    auto const without = [](std::string const& part) {
        return [part](dp::file_info const& file) { return file.name.find(part) == std::string::npos; };
    };
    CHECK(counts_from(with({}), 0, 2500));
    CHECK_THROWS_WITH(with({.suffix = ".arrow"}),
                      says("-of-00002") && says("-of-00003") && says("two different saves"));
    CHECK(counts_from(with({.suffix = ".arrow", .filter = without("00003")}), 0, 2500));
    CHECK_THROWS_WITH(with({.filter = without("00001-of-00002")}),
                      says("data-00001-of-00002.arrow' is named in state"));
    CHECK(row_numbers(with({.suffix = ".arrow", .filter = without("data-")})) == std::vector(2500, -1));
    CHECK_THROWS_WITH(with({.suffix = ".json"}), says("is a table"));
}

TEST_CASE("splits are never mixed unless that is asked for") {
    CHECK_THROWS_WITH(open_table("saved_splits", {.columns = {"row"}}), says("of 'held_out'") && says("of 'train'"));
    CHECK(counts_from(open_table("saved_splits", {.columns = {"row"}, .split = "train"}), 0, 2500));
    CHECK(counts_from(open_table("saved_splits", {.columns = {"row"}, .split = "held_out"}), 5000, 10));
    CHECK(counts_from(open_table("saved_splits/train", {.columns = {"row"}}), 0, 2500));
    CHECK(open_table("saved_splits", {.columns = {"row"}, .split = "all"}).size() == 2510);
    CHECK_THROWS_AS(open_table("hub", {.columns = {"row"}}), dp::config_error);
    CHECK_THROWS_WITH(open_table("hub", {.columns = {"row"}, .split = "train"}), says("of 'train_sft'"));
    CHECK(counts_from(open_table("hub", {.columns = {"row"}, .split = "train_sft"}), 0, 2500));

    auto const files_of = [](std::vector<std::string> const& names, std::string const& split = {}) {
        dp::testing::memory_storage storage;
        for (auto const& name : names) storage.write(name, read_file(table_folder() / "small/a.parquet"));
        return dp::table_records(storage, dp::list_files(storage), {.columns = {"ids"}, .split = split}).files().size();
    };
    CHECK(files_of({"train_0.parquet", "train_1.parquet", "_metadata"}) == 2);
    CHECK(files_of({"test/en/0.parquet", "test/latest/contest.parquet"}) == 2);
    CHECK(files_of({"test_data/train.parquet", "test_data/Test.parquet"}, "test") == 1);
    CHECK(files_of({"c4-train.00000-of-01024.arrow", "c4-validation.00000-of-00008.arrow"}, "train") == 1);
    CHECK_THROWS_WITH(files_of({"split=train/0.parquet", "split=val/0.parquet"}), says("several splits"));
    CHECK_THROWS_WITH(files_of({"train-00000-of-00001.parquet", "extra-00000-of-00001.parquet"}), says("no split"));
}

TEST_CASE("tables without rows have no records") {
    auto const rows = open_table("empty", {.columns = {"ids"}});
    CHECK(rows.files().size() == 5);
    CHECK(rows.size() == 0);
    CHECK(rows.tokens("ids").lengths().empty());
    CHECK(rows.read({}).size() == 0);
}

TEST_CASE("a file of another format is refused with its reader") {
    dp::table_records_options const options{.columns = {"ids"}};
    CHECK_THROWS_WITH(table_of_bytes("{\"ids\": [1]}\n", options), says("'table'") && says("line_records"));
    CHECK_THROWS_WITH(table_of_bytes(std::string("\x1f\x8b\x08\0\0", 5), options), says("compressed_line_records"));
    CHECK_THROWS_WITH(table_of_bytes("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", options),
                      says("git lfs pull"));
    CHECK_THROWS_WITH(table_of_bytes("", options), says("is empty"));
}

TEST_CASE("a cut table is an error, and a damaged one nothing worse") {
    std::string const name = GENERATE("small/a.parquet", "small/b.arrow", "small/c.arrow");
    std::string const whole = read_file(table_folder() / name);
    dp::table_records_options const options{.columns = {"ids", "text"}, .max_unit_bytes = 1 << 24};
    for (std::size_t size = 0; size < whole.size(); size += 4)
        REQUIRE_THROWS_AS(table_of_bytes(whole.substr(0, size), options), dp::data_error);
    CHECK_THROWS_WITH(table_of_bytes(read_file(table_folder() / "small/b.arrow") + whole, options), says("joined"));

    CHECK_THROWS_WITH(table_of_bytes(read_file(DATAPARALLEL_TESTS_DIR "/fuzz/seeds/table/no_schema.arrow"), options),
                      says("no schema"));

    std::size_t refused = 0;
    for (std::size_t at = 0; at < whole.size(); ++at) try {
            std::string damaged = whole;
            damaged[at] = static_cast<char>(damaged[at] ^ (at % 3 == 0 ? 0xFF : 1 << at % 7));
            auto const rows = table_of_bytes(damaged, options);
            auto const block = rows.read({0, rows.size()});
            for (std::size_t k = 0; k < rows.size(); ++k) {
                auto const found = list_copy(block[k].list<double>("ids"));
                REQUIRE(found.size() == rows.lengths("ids")[k]);
            }
        } catch (dp::error const&) {
            ++refused;
        }
    CHECK(refused > whole.size() / 10);
}

TEST_CASE("a page with a wrong checksum makes its unit's rows bad") {
    std::string bytes = read_file(table_folder() / "checked.parquet");
    bytes[bytes.find("second")] = 'S';
    auto const block = table_of_bytes(bytes, {.columns = {"text"}}).read({0, 2});
    CHECK(block[0].text("text") == "first");
    CHECK_THROWS_WITH(block[1], says("record 1 of 'table'") && says("CRC"));
}

TEST_CASE("what unpacks past a limit is refused") {
    std::string const name = GENERATE("packed/zeros.parquet", "packed/zeros.arrow", "packed/text.parquet");
    std::vector<std::string> const columns{name == "packed/text.parquet" ? "text" : "ids"};
    CHECK(open_table(name, {.columns = columns}).bytes({0, 1}) > 1 << 24);
    CHECK_THROWS_WITH(open_table(name, {.columns = columns, .max_unit_bytes = 1 << 20}).read({0, 1})[0],
                      says(name) && says("max_unit_bytes"));
    CHECK_THROWS_WITH(open_table(name, {.columns = columns, .max_record_bytes = 1000}).read({0, 1})[0],
                      says(name) && says("max_record_bytes"));
}

TEST_CASE("a text that many rows repeat is held once") {
    auto const block =
        open_table("packed/prompts.parquet", {.columns = {"text"}, .max_unit_bytes = 4 << 20}).read({0, 500});
    CHECK(block[499].text("text") == std::string(50'000, 'p'));
}

TEST_CASE("a table that changes makes bad records, and a storage that fails does not") {
    std::string const name = GENERATE("small/a.parquet", "small/b.arrow", "small/c.arrow");
    auto storage = table_in_memory(name);
    dp::table_records const rows(storage, dp::list_files(storage), {.columns = {"ids"}});
    storage.fail_reads("table", 1);
    CHECK_THROWS_AS(rows.read({0, 1}), dp::storage_error);
    CHECK(list_copy(rows.read({3, 1})[0].list<int>("ids")) == tokens_of_row(3));
    storage.write("table", read_file(table_folder() / name));
    auto const block = rows.read({0, 1});
    CHECK_THROWS_WITH(block[0], says("changed since it was listed"));

    for (int failing = 0;; ++failing) { // At each read of the scan in turn.
        int reads = 0;
        dp::testing::memory_storage flaky({.on_read = [&](auto...) {
            if (reads++ == failing) throw dp::storage_error("down");
        }});
        flaky.write("table", read_file(table_folder() / name));
        try {
            dp::table_records const opened(flaky, dp::list_files(flaky), {.columns = {"ids"}});
            CHECK(reads == failing);
            break;
        } catch (dp::storage_error const&) {
            REQUIRE(reads > failing);
        }
    }
}

TEST_CASE("ranks share one index of tables, and a later start reads nothing") {
    scratch_folder const cache;
    dp::testing::memory_storage storage;
    for (std::string const name : {"groups.parquet", "one_group.parquet", "stream.arrow"})
        storage.write(name, read_file(table_folder() / "large" / name));
    auto const tokens_with = [&](std::vector<std::string> const& columns) {
        return dp::testing::run_ranks(3, [&](dp::any_communicator& comm) {
            dp::table_records const rows(comm, storage, dp::list_files(storage), {.directory = cache.path()},
                                         {.columns = columns, .part_bytes = 1 << 20});
            std::uint64_t sum = 0;
            for (auto const length : rows.lengths("ids")) sum += length;
            return sum;
        });
    };
    std::uint64_t tokens = 0;
    for (std::uint64_t row = 0; row < 8000; ++row) tokens += 3 * (row * 5 % 201);
    CHECK(tokens_with({"ids"}) == std::vector(3, tokens));
    storage.reset_stats();
    CHECK(tokens_with({"ids"}) == std::vector(3, tokens));
    CHECK(storage.stats().reads == 0);
    CHECK(tokens_with({"row", "ids"}) == std::vector(3, tokens));
    CHECK_THROWS_WITH(tokens_with({"idz"}), says("no column 'idz'"));
}

TEST_CASE("tables start none of Arrow's threads, and are read in a forked child") {
    auto const threads = [] { return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task")); };
    auto const rows = open_table("types", {.columns = {"row", "coded_text"}});
    auto const wanted = row_numbers(rows);
    ::pid_t const child = ::fork();
    if (child == 0) {
        ::alarm(30);
        bool const is_right = row_numbers(rows) == wanted && row_numbers(open_table("types", {{"row"}})) == wanted;
        ::_exit(!is_right ? 1 : threads() != 1 ? 2 : 0);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    CHECK(status == 0);
}
