// How blocks get their bytes: many runs at once, views of mapped files, direct reads and advice.

#include "helpers.hpp"

#include <dataparallel/format/decoded.hpp>
#include <dataparallel/format/fixed.hpp>
#include <dataparallel/format/lines.hpp>
#include <dataparallel/format/megatron.hpp>
#include <dataparallel/format/megatron_writer.hpp>
#include <dataparallel/format/sample_files.hpp>
#include <dataparallel/records/detail/optional_reads.hpp>
#include <dataparallel/storage/mapped.hpp>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>
#include <thread>

static_assert(dp::detail::reads_runs<dp::fixed_records> && dp::detail::reads_runs<dp::megatron_records<>> &&
              dp::detail::reads_parts<dp::megatron_records<>>);

namespace {

using run_list = std::vector<dp::record_run>;

template <class Block>
texts texts_in(Block const& block) {
    texts all;
    for (std::size_t k = 0; k < block.size(); ++k) all.push_back(text_of(block[k]));
    return all;
}

/// The file that the process has mapped at an address, or nothing.
std::string file_mapped_at(void const* address) {
    std::ifstream maps("/proc/self/maps");
    auto const wanted = reinterpret_cast<std::uintptr_t>(address);
    for (std::string line; std::getline(maps, line);)
        if (std::stoull(line, nullptr, 16) <= wanted &&
            wanted < std::stoull(line.substr(line.find('-') + 1), nullptr, 16))
            return line.find('/') == std::string::npos ? "" : line.substr(line.rfind('/') + 1);
    return {};
}

dp::any_storage disk_of_kind(std::string_view kind, scratch_folder const& folder) {
    if (kind == "mapped") return dp::mapped_storage({.root = folder.path()});
    return dp::local_storage({.root = folder.path(), .direct = kind == "direct"});
}

template <class Stored>
void write_sequences(std::filesystem::path const& prefix, std::vector<std::vector<int>> const& sequences) {
    dp::megatron_writer<Stored> writer(prefix);
    for (auto const& tokens : sequences) writer.add_document(tokens);
    writer.finish();
}

template <class Source>
void check_random_runs(Source const& source, texts const& expected) {
    std::mt19937_64 random(5);
    for (std::size_t runs = 0; runs < 12; ++runs) {
        run_list chosen;
        texts wanted;
        while (chosen.size() < runs) {
            auto const first = random() % expected.size();
            chosen.push_back({first, random() % (expected.size() - first + 1)});
            for (auto at = first; at < chosen.back().end(); ++at) wanted.push_back(expected[at]);
        }
        CHECK(texts_in(source.read_runs(chosen)) == wanted);
    }
    CHECK(read_all(source) == expected);
    CHECK_THROWS_AS(source.read_runs(run_list{{0, 1}, {source.size(), 1}}), dp::data_error);
}

/// A file whose pages can be dropped from the page cache, and counted there.
class cached_file {
public:
    cached_file(std::filesystem::path const& path, std::string const& content) : size_(content.size()) {
        write_file(path, content);
        number_ = ::open(path.c_str(), O_RDONLY);
        ::fsync(number_);
        ::posix_fadvise(number_, 0, 0, POSIX_FADV_DONTNEED);
    }
    cached_file(cached_file const&) = delete;
    ~cached_file() { ::close(number_); }

    std::ptrdiff_t pages() const {
        void* const start = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, number_, 0);
        std::vector<unsigned char> found(size_ / 4096 + 1);
        ::mincore(start, size_, found.data());
        ::munmap(start, size_);
        return std::ranges::count_if(found, [](unsigned char page) { return (page & 1) != 0; });
    }

private:
    std::size_t size_;
    int number_;
};

std::string random_bytes(std::size_t size) {
    std::string content(size, ' ');
    std::ranges::generate(content, [random = std::minstd_rand()]() mutable { return static_cast<char>(random()); });
    return content;
}

} // namespace

TEST_CASE("several runs give the records of each, on every kind of local storage") {
    scratch_folder const folder;
    auto const disk = disk_of_kind(GENERATE("cached", "mapped", "direct"), folder);
    for (auto const& [name, content] : {std::pair{"f/a", "##aabb"}, {"f/b", "##"}, {"f/c", "##ccddee"}})
        write_file(folder / name, content);
    check_random_runs(dp::fixed_records(disk, disk.list("f"), {.record_bytes = 2, .header_bytes = 2}),
                      {"aa", "bb", "cc", "dd", "ee"});
    write_file(folder / "t/a", "one\n\ntwo");
    write_file(folder / "t/b", "three\r\n");
    check_random_runs(dp::line_records(disk, disk.list("t")), {"one", "two", "three"});

    write_sequences<std::uint16_t>(folder / "a", {{1, 2, 3}, {}, {4}});
    write_sequences<std::uint16_t>(folder / "b", {{}});
    write_sequences<std::int32_t>(folder / "c", {{5, 6}, {7}});
    auto const indexes = dp::list_files(disk, {.suffix = ".idx"});
    texts const sequences{"1 2 3", "", "4", "", "5 6", "7"};
    check_random_runs(dp::megatron_records<std::uint16_t>(disk, indexes), sequences);
    check_random_runs(dp::megatron_records<std::int64_t>(disk, indexes), sequences);

    dp::megatron_records const limited(disk, indexes, {.max_record_bytes = 8});
    auto const block = limited.read_runs(run_list{{4, 2}, {0, 3}});
    CHECK_THROWS_WITH(block[2], says("record 0 of 'a.bin'") && says("12 bytes"));
    CHECK((text_of(block[0]) == "5 6" && text_of(block[4]) == "4"));
    std::vector<dp::piece> const parts{{4, 1, 1}, {0, 1, dp::no_limit}, {2, 9, 9}, {0, 0, 1}};
    CHECK(texts_in(limited.read_parts(parts)) == texts{"6", "2 3", "", "1"});
    CHECK((limited.part_bytes(parts[1]) == 8 && limited.part_bytes({0, 0, 3}) == 0));
    CHECK_THROWS_WITH(limited.read_parts(std::vector<dp::piece>{{0, 0, 3}})[0], says("over the limit"));
    CHECK(limited.read_pieces(std::vector<dp::piece>{{5, 0, 1}, {0, 0, 3}}) == std::vector{7, 1, 2, 3});
    CHECK_THROWS_WITH(limited.read_pieces(parts), says("record 0 of 'a.bin'") && says("3 tokens, too few"));
}

TEST_CASE("a block of many runs looks at each file once, and names the records of one that changed") {
    auto from = storage_of({{"a", "abcd"}, {"b", "efgh"}});
    dp::fixed_records const records(from, from.list(""), {.record_bytes = 1});
    run_list const runs{{7, 1}, {0, 1}, {3, 2}, {2, 1}, {5, 1}};
    CHECK(texts_in(records.read_runs(runs)) == texts{"h", "a", "d", "e", "c", "f"});
    CHECK(from.stats().stats == 2);
    from.write("b", "EFGH");
    auto const block = records.read_runs(runs);
    CHECK_THROWS_WITH(block[0], says("record 3 of 'b'") && says("changed"));
    CHECK_THROWS_WITH(block[3], says("record 0 of 'b'"));
    CHECK((text_of(block[2]) == "d" && text_of(block[4]) == "c"));
}

TEST_CASE("a file that is open or mapped is still seen to change or go") {
    namespace fs = std::filesystem;
    scratch_folder const folder;
    auto const disk = disk_of_kind(GENERATE("cached", "mapped"), folder);
    write_file(folder / "a", "abcd");
    write_file(folder / "b", "efgh");
    fs::last_write_time(folder / "b", fs::last_write_time(folder / "b") - std::chrono::hours(1));
    dp::fixed_records const records(disk, disk.list(""), {.record_bytes = 1});
    run_list const runs{{1, 1}, {7, 1}};
    REQUIRE(texts_in(records.read_runs(runs)) == texts{"b", "h"});

    SECTION("written in place") { write_file(folder / "b", "EFGH"); }
    SECTION("cut") { fs::resize_file(folder / "b", 0); }
    SECTION("removed") { fs::remove(folder / "b"); }
    SECTION("replaced") {
        write_file(folder / "c", "EFGH");
        fs::rename(folder / "c", folder / "b");
        CHECK(read_all(dp::fixed_records(disk, {disk.stat("b")}, {.record_bytes = 4})) == texts{"EFGH"});
    }
    auto const block = records.read_runs(runs);
    CHECK(text_of(block[0]) == "b");
    CHECK_THROWS_WITH(block[1], says("record 3 of 'b'") && says("since it was listed"));
    CHECK_THROWS_WITH(records.read({7, 1})[0], says("since it was listed"));
}

TEST_CASE("the records of a mapped storage are views of its files, which outlive it and their names") {
    scratch_folder const folder;
    write_file(folder / "text", "one\ntwo\n");
    write_file(folder / "empty", "");
    write_sequences<std::uint16_t>(folder / "m", {{1}, {2, 3}});
    auto const disk = [&] { return dp::mapped_storage({.root = folder.path()}); };
    std::vector const files{disk().stat("empty"), disk().stat("text")};
    auto const whole = [](std::span<std::byte const> bytes, auto const&) { return std::vector{bytes}; };

    auto const fixed = dp::fixed_records(disk(), files, {.record_bytes = 4}).read({1, 1});
    auto const each = dp::file_records(disk(), files).read({0, 2});
    auto const lines = dp::line_records(disk(), files).read({1, 1});
    auto const decoded = dp::decoded_records(disk(), files, whole).read({1, 1});
    auto const stored = dp::megatron_records<std::uint16_t>(disk(), "m").read({1, 1});
    auto const converted = dp::megatron_records<std::int32_t>(disk(), "m").read({1, 1});
    for (void const* const start :
         std::initializer_list<void const*>{fixed[0].data(), each[1].data(), lines[0].data(), decoded[0].data()})
        CHECK(file_mapped_at(start) == "text");
    CHECK(file_mapped_at(stored[0].data()) == "m.bin");
    std::filesystem::remove_all(folder.path());
    CHECK((text_of(fixed[0]) == "two\n" && each[0].empty() && lines[0] == "two"));
    CHECK((text_of(stored[0]) == "2 3" && text_of(converted[0]) == "2 3"));
}

TEST_CASE("mapped records that a header would misalign are copied") {
    scratch_folder const folder;
    write_file(folder / "a", "###aaaabbbb");
    dp::mapped_storage const disk({.root = folder.path()});
    dp::fixed_records const records(disk, disk.list(""), {.record_bytes = 4, .header_bytes = 3});
    auto const block = records.read({1, 1});
    CHECK((text_of(block[0]) == "bbbb" && reinterpret_cast<std::uintptr_t>(block[0].data()) % 4 == 0));
    CHECK(!records.reads_are_views());
    CHECK(dp::fixed_records(disk, disk.list(""), {.record_bytes = 1, .header_bytes = 3}).reads_are_views());
}

TEST_CASE("blocks that hold more files than a process may map get copies of the rest") {
    std::size_t most = 0;
    std::ifstream("/proc/sys/vm/max_map_count") >> most;
    if (most == 0 || most > 100'000) {
        WARN("Skipped: vm.max_map_count is too large to reach");
        return;
    }
    scratch_folder const folder;
    write_file(folder / "a", "x");
    std::vector const files{dp::local_storage({.root = folder.path()}).stat("a")};
    std::vector<dp::view_block<std::span<std::byte const>>> blocks;
    while (blocks.size() < most / 2 + 10) // Each storage maps the file anew.
        blocks.push_back(dp::file_records(dp::mapped_storage({.root = folder.path()}), files).read({0, 1}));
    CHECK(std::ranges::all_of(blocks, [](auto const& block) { return text_of(block[0]) == "x"; }));
    CHECK((file_mapped_at(blocks.front()[0].data()) == "a" && file_mapped_at(blocks.back()[0].data()).empty()));
}

TEST_CASE("a storage that derives from the local one is read through its own members") {
    struct upper_case : dp::local_storage {
        using local_storage::local_storage;
        void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
            local_storage::read(name, offset, out);
            for (auto& letter : out) letter &= ~std::byte{32};
        }
    };
    scratch_folder const folder;
    write_file(folder / "a", "ab");
    upper_case const disk({.root = folder.path()});
    CHECK(read_all(dp::fixed_records(disk, disk.list(""), {.record_bytes = 1})) == texts{"A", "B"});
}

TEST_CASE("direct reads give blocks at any offset, leave the page cache alone, and see a change") {
    scratch_folder const folder;
    auto const content = random_bytes(7 + 3 * 300'001);
    cached_file const file(folder / "a", content);
    bool const was_dropped = file.pages() == 0;
    dp::local_storage const disk({.root = folder.path(), .direct = true});
    dp::fixed_records const records(disk, disk.list(""), {.record_bytes = 300'001, .header_bytes = 7});
    auto const record = [&](std::size_t k) { return content.substr(7 + k * 300'001, 300'001); };
    CHECK((read_all(records) == texts{record(0), record(1), record(2)}));
    CHECK((texts_in(records.read_runs(run_list{{2, 1}, {1, 1}})) == texts{record(2), record(1)}));
    if (was_dropped)
        CHECK(file.pages() == 0);
    else
        WARN("Skipped the look at the page cache: this file system keeps its files there");
    std::filesystem::resize_file(folder / "a", 400'000);
    CHECK_THROWS_WITH(records.read({0, 1})[0], says("changed since it was listed"));
    CHECK_THROWS_WITH(records.read({2, 1})[0], says("changed since it was listed"));
}

TEST_CASE("advice brings records into the page cache, and leaves errors to the read") {
    scratch_folder const folder;
    cached_file const file(folder / "a", random_bytes(std::size_t{1} << 20));
    auto const disk = disk_of_kind(GENERATE("cached", "mapped"), folder);
    dp::fixed_records const records(disk, disk.list(""), {.record_bytes = 1 << 16});
    std::vector const parts{dp::detail::whole_record(9), dp::detail::whole_record(2), dp::detail::whole_record(3)};
    bool const was_dropped = file.pages() == 0;
    CHECK(records.advise(parts));
    auto const wanted = 3 * (1 << 16) / ::sysconf(_SC_PAGESIZE);
    for (int turn = 0; turn < 6000 && file.pages() < wanted; ++turn)
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (was_dropped)
        CHECK(file.pages() == wanted);
    else
        WARN("Skipped the look at the page cache: this file system keeps its files there");
    CHECK(dp::fixed_records(disk, {{"absent", 1 << 20}}, {.record_bytes = 1 << 16}).advise(parts));

    auto const remote = storage_of({{"a", std::string(16, 'x')}});
    CHECK(!dp::fixed_records(remote, remote.list(""), {.record_bytes = 1}).advise(parts));
}
