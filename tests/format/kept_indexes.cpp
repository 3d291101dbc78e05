#include "helpers.hpp"

#include <dataparallel/format/decoded.hpp>
#include <dataparallel/format/lines.hpp>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <random>

namespace {

/// A storage that notes which files are read.
struct watched_files {
    std::mutex mutex;
    std::set<std::string> names;
    memory_storage from{{.on_read = [this](std::string_view name, std::uint64_t, std::uint64_t) {
        std::scoped_lock const lock(mutex);
        names.emplace(name);
    }}};

    std::set<std::string> take() { return std::exchange(names, {}); }
};

std::vector<std::string_view> words_of(std::span<std::byte const> bytes, dp::file_info const&) {
    std::vector<std::string_view> words;
    for (auto text = as_text(bytes); !text.empty(); text.remove_prefix(words.back().size() + 1))
        words.push_back(text.substr(0, text.find('\n')));
    return words;
}

dp::scan_result line_ends(dp::file_table const& table, dp::scan_range range) {
    std::string text(range.end - range.first, ' ');
    table.read_bytes(table.files()[range.file], range.first, std::as_writable_bytes(std::span(text)));
    dp::scan_result found;
    for (std::size_t k = 0; k < text.size(); ++k)
        if (text[k] == '\n') found.numbers.push_back(range.first + k);
    found.records = found.numbers.size();
    return found;
}

std::string numbered_lines(int first, int lines) {
    std::string text;
    for (int k = first; k < first + lines; ++k) text += std::to_string(k) + '\n';
    return text;
}

} // namespace

TEST_CASE("after any change in a list of 100 files, only the new and the changed ones are read") {
    scratch_folder const cache;
    watched_files files;
    for (int k = 100; k < 200; ++k) files.from.write(std::to_string(k), numbered_lines(k * 10, k % 7));
    auto listed = files.from.list("");
    auto const expect_reads = [&](std::set<std::string> const& expected) {
        auto const opened = dp::testing::run_ranks(3, [&](auto& comm) {
            dp::build_once_options const options{.directory = cache.path(), .key = "words-v1"};
            return std::tuple(dp::line_records(comm, files.from, listed, options, {.part_bytes = 499}),
                              dp::decoded_records(comm, files.from, listed, words_of, options),
                              dp::indexed_files(comm, {"ends", files.from, listed}, line_ends, options,
                                                {.version = "v1", .part_bytes = 701, .splits_files = true}));
        });
        CHECK(files.take() == expected);
        auto const& [lines, words, ends] = opened[2];
        auto const right = read_all(dp::line_records(files.from, listed));
        CHECK(read_all(lines) == right);
        CHECK(read_all(words) == right);
        dp::indexed_files const right_ends({"ends", files.from, listed}, line_ends);
        for (std::size_t file = 0; file < listed.size(); ++file)
            REQUIRE(std::ranges::equal(ends.index_of(file), right_ends.index_of(file)));
        files.take();
    };
    std::set<std::string> all;
    for (auto const& file : listed)
        if (file.size != 0) all.insert(file.name);
    expect_reads(all);

    files.from.write("0", numbered_lines(0, 400)); // It comes first, and spans several parts.
    listed = files.from.list("");
    expect_reads({"0"});
    files.from.write("150", "a\nb\nc\nd\ne\nf\ngg\n"); // Of the same size.
    listed = files.from.list("");
    expect_reads({"150"});
    listed.erase(listed.begin() + 20, listed.begin() + 30);
    std::ranges::shuffle(listed, std::mt19937(1));
    listed.push_back(listed[3]);
    expect_reads({});
}

TEST_CASE("an earlier index serves only the same key, options and copies of a file") {
    scratch_folder const cache;
    std::array<watched_files, 2> nodes;
    nodes[1].from.write("unlisted", ""); // So that its files have other times.
    for (auto& node : nodes)
        for (auto const* name : {"a", "b", "c"}) node.from.write(name, "1\n\n2\n");
    auto const reads = [&](texts const& names, std::string const& key = {}, bool skip_blank = true) {
        dp::testing::run_ranks(4, [&](auto& comm) {
            auto const& mine = nodes.at(static_cast<std::size_t>(comm.rank() % 2)).from;
            std::vector<dp::file_info> listed;
            for (auto const& name : names) listed.push_back(mine.stat(name));
            return dp::line_records(comm, mine, listed, {.directory = cache.path(), .key = key},
                                    {.skip_blank = skip_blank})
                .size();
        });
        auto all = nodes[0].take();
        all.merge(nodes[1].take());
        return texts(all.begin(), all.end());
    };
    CHECK(reads({"a", "b"}) == texts{"a", "b"});
    CHECK(reads({"a", "b", "c"}) == texts{"c"});
    CHECK(reads({"a"}, "other data") == texts{"a"});
    CHECK(reads({"a"}, "", false) == texts{"a"});
    nodes[1].from.write("b", "1\n\n2\n");
    CHECK(reads({"a", "b", "c"}) == texts{"b"});
}

TEST_CASE("a damaged page of an index is refused when it is used, and is not passed on") {
    scratch_folder const cache;
    watched_files files;
    for (auto const* name : {"a", "b", "c"}) files.from.write(name, numbered_lines(1000, 1024));
    auto const open = [&] {
        return dp::line_records(dp::single_communicator(), files.from, files.from.list(""),
                                {.directory = cache.path()});
    };
    open();
    // Line 1,500 now starts where the next did, and the one after is gone: offsets that look right.
    auto const name = std::filesystem::directory_iterator(cache.path())->path() / "files/index";
    auto const content = read_file(name);
    write_file(name, std::string(content).replace(1500 * 8, 16, content.substr(1501 * 8, 16)));
    auto const damaged = open();
    CHECK(read_run(damaged, {5, 1}) == texts{"1005"});
    CHECK_THROWS_WITH(damaged.read({1500, 1}), says("index is damaged") && says(name.string()));
    CHECK_THROWS_AS(damaged.index_of(1), dp::cache_error);
    CHECK_THROWS_WITH(damaged.index_of(0, 1020, 5), says("'a'") && says("1024 numbers"));

    files.from.write("d", "x\n");
    files.take();
    auto const grown = open();
    CHECK(files.take() == std::set<std::string>{"b", "d"});
    CHECK(read_all(grown) == read_all(dp::line_records(files.from, files.from.list(""))));
}

TEST_CASE("an earlier index that goes while ranks rely on it costs only a scan") {
    scratch_folder const cache;
    auto from = storage_of({{"a", numbered_lines(0, 50)}});
    auto const open = [&] {
        return dp::line_records(dp::single_communicator(), from, from.list(""), {.directory = cache.path()},
                                {.part_bytes = 100});
    };
    open();
    auto const earlier = std::filesystem::directory_iterator(cache.path())->path();
    from.write("b", numbered_lines(50, 50));
    from.fail_reads("b", 1);
    CHECK_THROWS_AS(open(), dp::cache_error); // It keeps the first part, which left "a" to the earlier index.
    std::filesystem::remove_all(earlier);
    CHECK(read_all(open()) == read_all(dp::line_records(from, from.list(""))));
}

TEST_CASE("a rank has many scans under way, within one large file too") {
    bool const is_one_file = GENERATE(false, true);
    std::mutex mutex;
    std::condition_variable arrived;
    std::size_t under_way = 0;
    auto const meet = [&](dp::file_table const&, dp::scan_range) {
        std::unique_lock lock(mutex);
        ++under_way;
        arrived.notify_all();
        return dp::scan_result{arrived.wait_for(lock, std::chrono::seconds(20), [&] { return under_way >= 16; })};
    };
    std::vector<dp::file_info> listed(is_one_file ? 1 : 16);
    for (std::size_t k = 0; k < listed.size(); ++k) listed[k] = {std::to_string(k), is_one_file ? 64U << 20 : 1U};
    scratch_folder const cache;
    dp::indexed_files const table(dp::single_communicator(), {"meeting", memory_storage(), listed}, meet,
                                  {.directory = cache.path()}, {.version = "v1", .splits_files = true});
    CHECK(table.size() == 16);
}

TEST_CASE("one rank lists the files for all") {
    auto from = storage_of({{"b.txt", "1"}, {"a.txt", "22"}, {"c.bin", ""}});
    auto const expected = dp::list_files(from, {.suffix = ".txt"});
    from.reset_stats();
    for (auto const& listed :
         dp::testing::run_ranks(4, [&](auto& comm) { return dp::list_files(comm, from, {.suffix = ".txt"}); }))
        CHECK(listed == expected);
    CHECK(from.stats().lists == 1);
    for (bool const has_thrown : dp::testing::run_ranks(2, [&](auto& comm) {
             try {
                 return dp::list_files(comm, from, {.suffix = ".none"}).empty();
             } catch (dp::missing_file_error const&) {
                 return true;
             }
         }))
        CHECK(has_thrown);
}
