// A format of a user's own, from public names alone.

#include "helpers.hpp"

#include <dataparallel/dataparallel.hpp>
#include <dataparallel/format/decoded.hpp>
#include <dataparallel/format/lines.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/records/indexed_files.hpp>

#include <numeric>
#include <ranges>

namespace {

/// Each record is a length of 4 bytes, that many bytes, and their sum in one byte.
std::string prefixed(texts const& records) {
    std::string file;
    for (auto const& record : records) {
        auto const length = static_cast<std::uint32_t>(record.size());
        file.append(reinterpret_cast<char const*>(&length), 4).append(record);
        file += static_cast<char>(std::accumulate(record.begin(), record.end(), 0));
    }
    return file;
}

/// A file's numbers are where each record starts, and then its end.
dp::scan_result find_prefixed(dp::file_table const& table, dp::scan_range range) {
    dp::scan_result found{.numbers = {0}};
    for (std::uint64_t at = 0; at < range.end; ++found.records) {
        std::uint32_t length = 0;
        table.read_bytes(table.files()[range.file], at, std::as_writable_bytes(std::span(&length, 1)));
        at += 5 + std::uint64_t{length};
        found.numbers.push_back(at);
    }
    return found;
}

class prefixed_records : public dp::indexed_files {
public:
    explicit prefixed_records(memory_storage const& from)
        : indexed_files({"prefixed_records", from, from.list("")}, find_prefixed) {}

    prefixed_records(dp::any_communicator const& comm, memory_storage const& from, dp::build_once_options const& cache,
                     dp::indexed_files_options const& options = {.version = "prefixed-v1", .part_bytes = 40})
        : indexed_files(comm, {"prefixed_records", from, from.list("")}, find_prefixed, cache, options) {}

    std::uint64_t bytes(dp::record_run run) const {
        std::uint64_t sum = 0;
        for_each_piece(run, [&](dp::file_piece piece) { sum += bounds_of(piece).back() - bounds_of(piece).front(); });
        return sum;
    }

    dp::view_block<std::string_view> read(dp::record_run run) const {
        dp::view_block<std::string_view> block(*this, run);
        for_each_piece(run, [&](dp::file_piece piece) {
            auto const bounds = bounds_of(piece);
            auto const content = block.read(piece, bounds.front(), bounds.back() - bounds.front());
            if (!content) return;
            std::string_view const all(reinterpret_cast<char const*>(content->data()), content->size());
            for (auto k = piece.size; k-- > 0;) { // Places may come in any order.
                auto const text = all.substr(bounds[k] - bounds[0] + 4, bounds[k + 1] - bounds[k] - 5);
                if (prefixed({std::string(text)}).back() == all[bounds[k + 1] - bounds[0] - 1])
                    block.set(piece.place + k, text);
                else
                    block.reject(piece.place + k, "its sum is wrong");
            }
        });
        return block;
    }

private:
    std::span<std::uint64_t const> bounds_of(dp::file_piece piece) const {
        return index_of(piece.file).subspan(piece.first, piece.size + 1);
    }
};

/// The texts "0" to "59" in files of uneven sizes, some empty.
memory_storage prefixed_numbers() {
    memory_storage from;
    int next = 0;
    for (char name = 'a'; int const records : {0, 1, 30, 0, 2, 27, 0}) {
        texts content;
        for (int k = 0; k < records; ++k) content.push_back(std::to_string(next++));
        from.write(std::string(1, name++), prefixed(content));
    }
    return from;
}

dp::plan shuffled_steps(std::uint64_t epoch) {
    return dp::indices(60) | dp::block_shuffle({.seed = 3, .epoch = epoch, .block_size = 7, .buffer_blocks = 2}) |
           dp::batch({.size = 2, .batches_per_step = 6});
}

auto load_texts(dp::any_record_source<std::string_view> const& source, dp::loader_options const& options) {
    return dp::loader(
        shuffled_steps, source, [](std::string_view text) { return std::string(text); }, dp::collect, options);
}

} // namespace

TEST_CASE("a format of one's own is numbered, read and checked as ours are") {
    auto from = storage_of({{"a", prefixed({"x", ""})}, {"b", ""}, {"c", prefixed({"yy", "zzz", "w"})}});
    prefixed_records const records(from);
    check_every_run(records, from, {"x", "", "yy", "zzz", "w"});
    CHECK(records.origin(3) == dp::record_origin{"c", 1});
    CHECK(records.bytes({1, 2}) == 12);
    CHECK_THROWS_WITH(records.index_of(3), says("no file 3"));

    from.write("a", prefixed({"X", ""}));
    auto const changed = records.read({1, 2});
    CHECK_THROWS_WITH(changed[0], says("prefixed_records: record 1 of 'a'") && says("changed"));
    CHECK(changed[1] == "yy");

    from.write("c", prefixed({"yy", "zzz", "w"}).replace(4, 1, "Y").replace(19, 1, "W"));
    auto const spoilt = prefixed_records(from).read({2, 3});
    CHECK_THROWS_WITH(spoilt[0], says("record 0 of 'c': its sum is wrong"));
    CHECK(spoilt[1] == "zzz");
    CHECK_THROWS_AS(spoilt[2], dp::data_error);
}

TEST_CASE("a format of one's own never reads or allocates past a file's end") {
    CHECK_THROWS_WITH(prefixed_records(storage_of({{"a", prefixed({"x"}) + "\1\0"s}})),
                      says("'a'") && says("8 bytes, too few for 4 from byte 6"));
    auto const block = prefixed_records(storage_of({{"a", "\xff\xff\xff\xff"}, {"b", prefixed({"x"})}})).read({0, 2});
    CHECK_THROWS_WITH(block[0], says("record 0 of 'a'") && says("too few for 4294967300"));
    CHECK(block[1] == "x");
}

TEST_CASE("ranks scan a format of one's own once for each version, and name a damaged index") {
    scratch_folder const cache;
    auto from = prefixed_numbers();
    auto const expected = read_all(prefixed_records(from));
    auto const reads_to_open = [&](int ranks, std::string const& version, bool verify = false) {
        from.reset_stats();
        auto const opened = dp::testing::run_ranks(ranks, [&](auto& comm) {
            return prefixed_records(comm, from, {.directory = cache.path(), .verify = verify},
                                    {.version = version, .part_bytes = 40});
        });
        auto const reads = from.stats().reads;
        for (auto const& records : opened) CHECK(read_all(records) == expected);
        return reads;
    };
    CHECK(reads_to_open(3, "v1") == 60);
    CHECK(reads_to_open(2, "v1") == 0);
    auto const entries = std::filesystem::directory_iterator(cache.path())->path() / "files/entries";
    write_file(entries, read_file(entries).replace(16, 1, "\x7f"));
    CHECK_THROWS_WITH(reads_to_open(2, "v1"), says("index is damaged"));
    CHECK(reads_to_open(2, "v1", true) == 60);
    CHECK(reads_to_open(2, "v2") == 60);
    CHECK_THROWS_WITH(reads_to_open(2, ""), says("version is empty"));
}

TEST_CASE("a scan that splits files gives each byte to one range") {
    auto const from = storage_of({{"a", ""}, {"b", "1234567"}, {"c", ""}, {"d", "12"}, {"e", "1"}, {"f", ""}});
    auto const each_byte = [](dp::file_table const&, dp::scan_range range) {
        dp::scan_result found{range.end - range.first, {}};
        for (auto at = range.first; at < range.end; ++at) found.numbers.push_back(at);
        return found;
    };
    scratch_folder const cache;
    dp::indexed_files const table(dp::single_communicator(), {"bytes", from, from.list("")}, each_byte,
                                  {.directory = cache.path()},
                                  {.version = "v1", .part_bytes = GENERATE(1, 3, 7, 100), .splits_files = true});
    for (std::size_t file = 0; auto const& listed : table.files()) {
        CHECK(table.records_of(file).size == listed.size);
        CHECK(std::ranges::equal(table.index_of(file++), std::views::iota(std::uint64_t{0}, listed.size)));
    }
}

TEST_CASE("ranks whose copies hold as many records in all, but in other files, all fail") {
    scratch_folder const cache;
    std::array const nodes{storage_of({{"a", prefixed({"", ""})}, {"b", prefixed({"12345"})}}),
                           storage_of({{"a", prefixed({"12345"})}, {"b", prefixed({"", ""})}})};
    for (auto const& outcome : dp::testing::try_ranks({.ranks = 2}, [&](auto& comm) {
             prefixed_records const opened(comm, nodes.at(static_cast<std::size_t>(comm.rank())),
                                           {.directory = cache / std::to_string(comm.rank())});
         }))
        CHECK_THAT(outcome.message, says("records in each"));
}

TEST_CASE("a format of one's own is loaded on three ranks, and resumes on two") {
    scratch_folder const cache;
    auto const from = prefixed_numbers();
    std::multiset<std::string> delivered;
    auto const run = [&](int ranks, std::optional<dp::checkpoint> const& saved, int steps) {
        auto const results = dp::testing::run_ranks(ranks, [&](auto& comm) {
            prefixed_records const records(comm, from, {.directory = cache.path()});
            dp::loader loader(shuffled_steps, records, [](std::string_view text) { return std::string(text); },
                              dp::collect,
                              {.rank = comm.rank(),
                               .ranks = ranks,
                               .epochs = 2,
                               .resume = saved,
                               .data_identity = records.identity()});
            texts seen;
            for (int done = 0; auto const& batch : loader) {
                for (std::size_t k = 0; k < batch.data.size(); ++k)
                    seen.push_back(batch.data[k] == std::to_string(batch.batch[k])
                                       ? std::to_string(batch.epoch) + ":" + batch.data[k]
                                       : "wrong");
                if (batch.ends_step && ++done == steps) break;
            }
            return std::pair(seen, loader.checkpoint());
        });
        for (auto const& result : results) delivered.insert(result.first.begin(), result.first.end());
        return results[0].second;
    };
    auto const saved = run(3, std::nullopt, 3);
    CHECK(delivered.size() == 36);
    run(2, saved, -1);
    std::multiset<std::string> expected;
    for (int k = 0; k < 120; ++k) expected.insert(std::to_string(k / 60) + ":" + std::to_string(k % 60));
    CHECK(delivered == expected);
}

TEST_CASE("sources of different types are held alike and loaded") {
    using any_text = dp::any_record_source<std::string_view>;
    std::string lines;
    for (int k = 0; k < 60; ++k) lines += std::to_string(k) + '\n';
    auto const from = storage_of({{"lines", lines}});
    dp::computed_records const computed(60, [](dp::index k) { return std::to_string(k); });
    std::vector<any_text> const sources{prefixed_records(prefixed_numbers()), dp::line_records(from, from.list("")),
                                        computed};
    for (auto const& source : sources) {
        std::size_t samples = 0;
        for (auto const& batch : load_texts(source, {}))
            for (std::size_t k = 0; k < batch.data.size(); ++k, ++samples)
                CHECK(batch.data[k] == std::to_string(batch.batch[k]));
        CHECK(samples == 60);
    }
    CHECK(sources[0].origin(31) == dp::record_origin{"e", 0});
    CHECK(sources[0].bytes({0, 2}) == 12);

    dp::any_record_source const whole_files =
        dp::decoded_records(from, from.list(""), [](auto, auto const&) { return texts{"a", "b"}; });
    static_assert(std::same_as<dp::record_t<decltype(whole_files)>, std::string const&>);
    CHECK(whole_files.unit(1) == dp::record_run{0, 2});
    auto const block = any_text(whole_files).read({1, 1}); // It outlives that source.
    CHECK(block[0] == "b");
    // A reference to a temporary would dangle.
    static_assert(!std::constructible_from<dp::any_record_source<std::string_view const&>, dp::line_records>);
    static_assert(!std::constructible_from<any_text, dp::any_record_source<std::string>>);

    any_text const odd =
        dp::computed_records(60, [](dp::index k) { return k == 7 ? throw dp::data_error("no text") : "x"s; });
    auto loader = load_texts(odd, {.max_bad_records = 1});
    std::vector<dp::index> bad;
    for (auto const& batch : loader)
        for (auto const& record : batch.bad) bad.push_back(record.sample);
    CHECK(bad == std::vector<dp::index>{7});
}
