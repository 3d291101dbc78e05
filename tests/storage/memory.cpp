#include <dataparallel/storage/listing.hpp>
#include <dataparallel/testing/check_storage.hpp>
#include <dataparallel/testing/memory_storage.hpp>

#include <support/catch.hpp>

namespace {

using dp::testing::memory_storage;

std::vector<std::string> names_in(std::vector<dp::file_info> const& files) {
    std::vector<std::string> names(files.size());
    std::ranges::transform(files, names.begin(), &dp::file_info::name);
    return names;
}

/// A storage with one chosen flaw.
struct flawed_storage : memory_storage {
    enum class flaw { reverses, lists_by_prefix, reads_short, wraps_offsets, loses_time, decodes_names } has;

    std::vector<dp::file_info> list(std::string_view folder) const {
        auto files = memory_storage::list(has == flaw::lists_by_prefix ? "" : folder);
        std::erase_if(files, [&](auto const& listed) { return !listed.name.starts_with(folder); });
        if (has == flaw::reverses) std::ranges::reverse(files);
        if (has == flaw::loses_time) files.front().modified = 0;
        return files;
    }

    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        if (has == flaw::reads_short) out = out.first(std::min(out.size(), stat(name).size - offset));
        if (has == flaw::wraps_offsets) offset = static_cast<std::uint32_t>(offset);
        if (has == flaw::decodes_names && name == "odd/a%20b") name = "odd/a b";
        memory_storage::read(name, offset, out);
    }
};

void check_flawed(flawed_storage::flaw has) {
    flawed_storage tested{{}, has};
    dp::testing::check_storage(tested, [&](auto& name, auto& content) { tested.write(name, content); });
}

} // namespace

TEST_CASE("the conformance suite passes memory storage in any order, and catches each flaw") {
    using enum flawed_storage::flaw;
    CHECK_NOTHROW(check_flawed(reverses));
    CHECK_THROWS_WITH(check_flawed(lists_by_prefix), says("d-e/sibling"));
    CHECK_THROWS_WITH(check_flawed(reads_short), says("ends past the end"));
    CHECK_THROWS_WITH(check_flawed(wraps_offsets), says("2^32"));
    CHECK_THROWS_WITH(check_flawed(loses_time), says("stat and list disagree"));
    CHECK_THROWS_WITH(check_flawed(decodes_names), says("a%20b"));
}

TEST_CASE("memory storage counts, delays and fails as told") {
    std::vector<std::uint64_t> offsets;
    memory_storage memory({.delay = std::chrono::milliseconds(5),
                           .on_read = [&](auto, std::uint64_t offset, auto) { offsets.push_back(offset); }});
    memory.write("a", "abcdef");
    memory.fail_reads("a", 1);
    std::array<std::byte, 2> out{};
    auto const start = std::chrono::steady_clock::now();
    CHECK_THROWS_WITH(memory.read("a", 1, out), says("'a'"));
    dp::any_storage(memory).read("a", 3, out);
    CHECK(std::chrono::steady_clock::now() - start >= std::chrono::milliseconds(10));
    CHECK(out[0] == std::byte{'d'});
    CHECK(offsets == std::vector<std::uint64_t>{1, 3});
    CHECK((memory.stats().reads == 1 && memory.stats().bytes == 2));
    memory.remove("a");
    CHECK_THROWS_AS(memory.stat("a"), dp::missing_file_error);
}

TEST_CASE("any_storage copies what it can and borrows the rest") {
    struct pinned : memory_storage {
        std::mutex cannot_move;
        std::uint64_t size = 1;
        dp::file_info stat(std::string_view) const { return {.size = size}; }
    } original;
    dp::any_storage const borrowed = original;
    original.size = 2;
    CHECK(borrowed.stat("a").size == 2);

    auto const copied = [] {
        memory_storage local;
        local.write("a", "abc");
        return dp::any_storage(local);
    }();
    CHECK(copied.stat("a").size == 3);
}

TEST_CASE("list_files sorts, filters, and passes over what is hidden") {
    flawed_storage reversed{{}, flawed_storage::flaw::reverses};
    for (auto const* name : {".x/b.JPG", ".x/a.jpg", ".x/_c.jpg", ".x/\xC3\xA9.jpg", ".x/notes.txt", ".x/.DS_Store",
                             ".x/.ipynb_checkpoints/a.jpg", ".x/__MACOSX/._a.jpg", "other.jpg"})
        reversed.write(name, name);
    using names = std::vector<std::string>;
    CHECK(names_in(dp::list_files(reversed, {.folder = ".x/", .suffix = ".jpg"})) ==
          names{".x/_c.jpg", ".x/a.jpg", ".x/b.JPG", ".x/\xC3\xA9.jpg"});
    CHECK(names_in(dp::list_files(reversed)) == names{"other.jpg"});
    CHECK(names_in(dp::list_files(reversed, {.filter = [](auto& file) { return file.size > 20; },
                                             .include_hidden = true})) == names{".x/.ipynb_checkpoints/a.jpg"});
    CHECK_THROWS_WITH(dp::list_files(reversed, {.suffix = ".png"}), says("none of the 9 files"));
}

TEST_CASE("list_files passes over what jobs leave behind, and keeps other names that start with an underscore") {
    memory_storage memory;
    std::vector<std::string> const data{"_background_noise_/a.wav", "_temporary.txt", "a/_temporary", "a/part-0",
                                        "my_temporary/b"};
    for (auto const& name : data) memory.write(name, "x");
    for (auto const* name : {"_temporary/0/_temporary/attempt_1/part-0", "a/_temporary/0/task_1/part-0",
                             "a/.part-0.crc", "a/part-1._COPYING_", "a/_SUCCESS", "a/_metadata", "a/_common_metadata",
                             "a/_committed_42", "__magic/job/part-0", "__magic_job-7/part-0",
                             "_delta_log/0.checkpoint.parquet", "_spark_metadata/0", "a/@eaDir/b.jpg/small.jpg"})
        memory.write(name, "x");
    CHECK(names_in(dp::list_files(memory)) == data);
    CHECK(dp::list_files(memory, {.include_hidden = true}) == memory.list(""));
    CHECK(dp::list_files(memory, {.folder = "_delta_log"}).size() == 1);
    memory.write("a/_SUCCESS", "");
    CHECK(dp::list_files(memory).size() == data.size() + 1);
}
