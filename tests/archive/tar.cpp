#include "helpers.hpp"

#include <dataparallel/dataparallel.hpp>
#include <dataparallel/format/tar.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/storage/mapped.hpp>

#include <clocale>
#include <numeric>

namespace {

using tar_files = std::vector<std::pair<std::string, std::string>>;

/// From GNU tar.
std::string tar_of(tar_files const& files, std::string const& flags = {}) {
    tool_folder const folder;
    std::string names;
    for (auto const& [name, content] : files) {
        write_file(folder / name, content);
        names += " '" + name + "'";
    }
    return folder.output_of("tar " + flags + " -cf -" + names);
}

dp::tar_records shard_records(std::string const& shard, dp::tar_records_options const& options = {}) {
    auto const from = storage_of({{"f", shard}});
    return {from, from.list(""), options};
}

/// Shards of 24 samples, whose `cls` is their number and whose `jpg` has some 30 KB.
memory_storage image_shards(int shards) {
    memory_storage from;
    for (int shard = 0; shard < shards; ++shard) {
        tar_files files;
        for (int k = 0; k < 24; ++k) {
            files.emplace_back(std::to_string(k) + ".cls", std::to_string(24 * shard + k));
            files.emplace_back(std::to_string(k) + ".jpg", std::string(static_cast<std::size_t>(30'000 + k), 'j'));
        }
        from.write(std::to_string(100 + shard), tar_of(files));
    }
    return from;
}

} // namespace

TEST_CASE("the files of a shard are grouped by their keys") {
    std::string const flags = GENERATE("--format=ustar", "--format=gnu", "--format=pax", "--format=gnu -z");
    INFO(flags);
    auto const long_key = std::string(60, 'd') + "/" + std::string(69, 'k');
    auto const shard = tar_of({{"README", "no sample"},
                               {"README.md", "no sample"},
                               {"v1.0/a.seg.png", "mask"},
                               {"v1.0/._a.seg.png", "from a Mac"},
                               {"v1.0/a.CLS", ""},
                               {long_key + ".txt", "long"},
                               {"b.txt", "first"},
                               {"filler", std::string(20'000, ' ')},
                               {"größe.txt", "ö"},
                               {"b.cls", "apart"}},
                              flags);
    auto const from = storage_of({{"0", shard}, {"1", std::string(10240, '\0')}, {"2", tar_of({{"b.txt", "again"}})}});
    dp::tar_records const records(from, from.list(""));
    texts const expected{"v1.0/a seg.png=mask cls=", long_key + " txt=long", "b txt=first cls=apart", "größe txt=ö",
                         "b txt=again"};
    for (dp::index first = 0; first <= 5; ++first)
        for (dp::index end = first; end <= 5; ++end)
            CHECK(read_run(records, {first, end - first}) == texts(&expected[0] + first, &expected[0] + end));
    auto const block = records.read_runs(std::array<dp::record_run, 3>{{{3, 2}, {0, 1}, {3, 1}}});
    for (std::size_t k = 0; std::size_t const record : {3U, 4U, 0U, 3U}) CHECK(text_of(block[k++]) == expected[record]);

    CHECK(records.origin(4) == dp::record_origin{"2", 0});
    CHECK(records.unit(1) == (flags.ends_with("-z") ? dp::record_run{0, 4} : dp::record_run{1, 1}));
    CHECK(records.bytes({0, 5}) == records.bytes({0, 4}) + 1024);
    CHECK(std::ranges::equal(records.lengths(), std::array{4U, 4U, 10U, 2U, 5U}));
    CHECK(records.lengths("cls")[2] == 5);
    CHECK_THROWS_WITH(records.lengths("cls")[4], says("the sample 'b' of '2' has no member 'cls'"));
    CHECK(block[2].text("seg.png") == "mask");
    CHECK((block[2].contains("cls") && !block[2].contains("png")));
    CHECK_THROWS_WITH(block[2]["png"], says("'v1.0/a' has no member 'png'; it has 'seg.png', 'cls'"));
    CHECK_THROWS_AS(records.read({5, 1}), dp::data_error);
}

TEST_CASE("shards from tarfile and webdataset give what webdataset reads, in any locale") {
    tool_folder const folder;
    if (!folder.run_python("write_tars.py")) return;
    for (char const* const locale : {"C.UTF-8", "C"}) {
        REQUIRE(std::setlocale(LC_ALL, locale) != nullptr);
        for (std::string const name : {"gnu.tar", "pax.tar", "wds.tar", "wds.tar.gz"}) {
            INFO(name << " in " << locale);
            std::string found;
            for (auto const& sample : read_all(shard_records(read_file(folder / name)))) found += sample + '\n';
            CHECK(std::ranges::count(found, '\n') == 5);
            CHECK(found == read_file(folder / (name + ".expected")));
        }
    }
}

TEST_CASE("published shards hold what GNU tar extracts") {
    auto const disk = published_archives();
    if (!disk) return;
    auto const [name, samples] = GENERATE(table<std::string, std::uint64_t>(
        {{"wds_mpdata.tar", 100}, {"wds_sample.tgz", 90}, {"torchdata_json.tar", 3}}));
    tool_folder const folder;
    folder.run("tar -xf '" DATAPARALLEL_SHARED_DIR "/samples/" + name + "'");
    dp::tar_records const records(*disk, {disk->stat(name)});
    REQUIRE(records.size() == samples);
    auto const block = records.read({0, samples});
    std::size_t members = 0;
    for (std::size_t k = 0; k < samples; ++k)
        for (auto const& member : block[k].members) {
            CHECK(as_text(member.bytes) == read_file(folder / dp::detail::message(block[k].key, ".", member.name)));
            ++members;
        }
    CHECK(members == dp::list_files(folder.storage()).size());
}

TEST_CASE("no cut or damaged header loses a sample silently") {
    auto const shard = tar_of({{"a.txt", std::string(600, 'a')}, {"b.txt", "b"}}, "--format=gnu");
    constexpr std::size_t end_mark = 5 * 512;
    for (std::size_t at = 0; at < end_mark + 512; at += 64) {
        INFO(at);
        auto const words = at < 512 ? "'f' is" : at < 2048 ? "its member 'a.txt'" : "its member 'b.txt'";
        CHECK_THROWS_WITH(shard_records(shard.substr(0, at)), says(words));
    }
    CHECK_THROWS_WITH(shard_records(std::string(shard).replace(1536, 1, "c")),
                      says("damaged after its member 'a.txt'"));
    CHECK_THROWS_WITH(shard_records(std::string(shard).replace(1536, 512, 512, '\0')),
                      says("damaged after its member"));
    CHECK(read_all(shard_records(shard + tar_of({{"c.txt", "joined"}}))).at(2) == "c txt=joined");

    auto packed = tar_of({{"a.txt", "a"}}, "-z");
    CHECK_THROWS_WITH(shard_records(packed.substr(0, packed.size() - 1)), says("'f' is cut"));
    packed[packed.size() - 8] ^= 1;
    CHECK_THROWS_WITH(shard_records(packed), says("'f' is cut or damaged"));
}

TEST_CASE("hard links are followed, and members that cannot be read are refused by name") {
    tool_folder const folder;
    folder.run("printf 1 >a.cls && ln a.cls b.cls && ln -s a.cls c.cls && truncate -s 1M d.bin && mkdir e.dir");
    auto const shard = [&](std::string const& arguments) { return folder.output_of("tar -cf - " + arguments); };
    CHECK(read_all(shard_records(shard("a.cls e.dir b.cls"))) == texts{"a cls=1", "b cls=1"});
    CHECK_THROWS_WITH(shard_records(shard("c.cls")), says("'c.cls' as a link") && says("--dereference"));
    CHECK_THROWS_WITH(shard_records(shard("--sparse --format=gnu d.bin")), says("'d.bin' as a link or a sparse file"));
    CHECK_THROWS_WITH(shard_records(shard("--sparse --format=pax d.bin")), says("'d.bin' as a link or a sparse file"));
    CHECK_THROWS_WITH(shard_records(shard("a.cls b.cls a.cls")), says("'a.cls' twice"));
    CHECK_THROWS_WITH(shard_records(shard("d.bin"), {.max_record_bytes = 1000}),
                      says("'d.bin'") && says("limit of 1000"));
    CHECK_THROWS_WITH(shard_records(shard("a.cls"), {.members = {"jpg"}}),
                      says("none of the members 'jpg'; it has 'cls'"));
    CHECK_THROWS_AS(shard_records(shard("a.cls"), {.members = {".cls"}}), dp::config_error);

    CHECK_THROWS_WITH(shard_records("a line\n"), says("'f' is text; read it with line_records"));
    CHECK_THROWS_WITH(shard_records(folder.output_of("gzip <a.cls")), says("read it with compressed_line_records"));
    CHECK_THROWS_WITH(shard_records("PAR1\x15\x04"), says("table_records"));
    CHECK_THROWS_WITH(shard_records(""), says("'f' is empty"));
}

TEST_CASE("a small compressed shard that unpacks to much is refused in little memory", "[slow]") {
    tool_folder const folder;
    auto const shard = folder.output_of("truncate -s 100M a.bin && tar -cf - a.bin | gzip -1");
    CHECK(is_refused_in_little_memory("raise max_unpacked_bytes",
                                      [&] { shard_records(shard, {.max_unpacked_bytes = 90 << 20}); }));
    CHECK(is_refused_in_little_memory("raise max_record_bytes",
                                      [&] { shard_records(shard, {.max_record_bytes = 1 << 20}); }));
}

TEST_CASE("only the chosen members of the wanted samples are read") {
    auto from = image_shards(1);
    dp::tar_records const all(from, from.list(""));
    dp::tar_records const labels(from, from.list(""), {.members = {"cls"}});
    from.reset_stats();
    CHECK(all.read({5, 3})[2].text("cls") == "7");
    CHECK(from.stats().reads == 1);
    CHECK(from.stats().bytes <= all.bytes({5, 3}));
    from.reset_stats();
    CHECK(read_run(labels, {9, 2}) == texts{"9 cls=9", "10 cls=10"});
    CHECK(from.stats().bytes == 3);

    from.write("large", tar_of({{"a.mp4", std::string(4 << 20, 'a')}, {"b.mp4", std::string(4 << 20, 'b')}}));
    from.reset_stats();
    CHECK(dp::tar_records(from, {from.stat("large")}).size() == 2);
    CHECK(from.stats().bytes < 64 << 10); // The index needs only the headers.

    from.fail_reads("100", 2);
    CHECK_THROWS_AS(all.read({0, 1}), dp::storage_error);
    CHECK_THROWS_AS(dp::tar_records(from, from.list("")), dp::storage_error);
    from.remove("100");
    CHECK_THROWS_WITH(labels.read({3, 2})[1], says("record 4 of '100'") && says("gone"));
}

TEST_CASE("the members of a mapped shard are views, which outlive the source") {
    tool_folder const folder;
    write_file(folder / "a.tar", tar_of({{"a.txt", "one"}, {"b.txt", "two"}}));
    write_file(folder / "b.tgz", tar_of({{"c.txt", "three"}}, "-z"));
    dp::mapped_storage const disk({.root = folder.path()});
    std::optional<dp::tar_records> records(std::in_place, disk, std::vector{disk.stat("a.tar")});
    CHECK(records->reads_are_views());
    CHECK(records->advise(std::array{dp::piece{1, 0, 1}}));
    auto const both = records->read({0, 2});
    auto const second = records->read_runs(std::array{dp::record_run{1, 1}});
    records.emplace(disk, dp::list_files(disk));
    CHECK(both[1]["txt"].data() == second[0]["txt"].data());
    CHECK(text_of(second[0]) == "b txt=two");
    CHECK_FALSE(records->reads_are_views());
    CHECK(read_all(*records).at(2) == "c txt=three");
}

TEST_CASE("a job reads its shards about once, stops on four ranks and resumes on three") {
    scratch_folder const cache;
    auto from = image_shards(8);
    bool const in_lanes = GENERATE(true, false);
    std::multiset<int> seen;
    auto const run = [&](int ranks, std::optional<dp::checkpoint> const& saved, int steps) {
        from.reset_stats();
        auto const opened = dp::testing::run_ranks(ranks, [&](auto& comm) {
            return dp::tar_records(comm, from, from.list(""), {.directory = cache.path()}, {.part_bytes = 1 << 20});
        });
        CHECK((from.stats().reads == 0) == (ranks != 2)); // Only the first run makes the index.
        from.reset_stats();
        auto const plan_of = [&](std::uint64_t epoch) {
            auto const all = dp::indices(8 * 24);
            return (in_lanes ? dp::order(all | dp::block_shuffle(
                                                   {.epoch = epoch, .block_size = 6, .buffer_blocks = 2, .lanes = 4}))
                             : dp::order(all | dp::shuffle({.epoch = epoch}))) |
                   dp::batch({.size = 2, .batches_per_step = 12});
        };
        dp::checkpoint reached;
        for (int rank = 0; auto const& records : opened) {
            auto const label = [](dp::tar_sample sample) { return std::stoi(std::string(sample.text("cls"))); };
            dp::loader loader(plan_of, records, label, dp::collect,
                              {.rank = rank++, .ranks = ranks, .resume = saved, .data_identity = records.identity()});
            for (int done = 0; auto const& batch : loader) {
                seen.insert(batch.data.begin(), batch.data.end());
                if (batch.ends_step && ++done == steps) break;
            }
            reached = loader.checkpoint();
        }
        return reached;
    };
    run(2, std::nullopt, -1);
    CHECK(std::ranges::equal(seen, std::views::iota(0, 8 * 24)));
    CHECK(from.stats().bytes <= 8 * from.stat("100").size);
    seen.clear();
    run(3, run(4, std::nullopt, 3), -1);
    CHECK(std::ranges::equal(seen, std::views::iota(0, 8 * 24)));
}
