#include "forked.hpp"
#include "read_text.hpp"

#include <dataparallel/storage/local.hpp>
#include <dataparallel/storage/mapped.hpp>
#include <dataparallel/testing/check_storage.hpp>

#include <support/catch.hpp>
#include <support/files.hpp>

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace {

std::size_t descriptors_below(scratch_folder const& folder) {
    namespace fs = std::filesystem;
    auto const root = fs::canonical(folder.path()).string();
    std::size_t found = 0;
    std::error_code gone;
    for (auto const& entry : fs::directory_iterator("/proc/self/fd"))
        if (fs::read_symlink(entry, gone).string().starts_with(root)) ++found;
    return found;
}

void write_numbered_files(scratch_folder const& folder, int files) {
    for (int k = 0; k < files; ++k) write_file(folder / std::to_string(k), '#' + std::to_string(k));
}

bool reads_numbered_files(dp::local_storage const& disk, int files) {
    for (int k = 0; k < files; ++k)
        if (auto const name = std::to_string(k); read_text(disk, name, 1, name.size()) != name) return false;
    return true;
}

bool limit_descriptors(rlim_t most) {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = most;
    return ::setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

} // namespace

TEST_CASE("mapped and direct storage keep the contract") {
    scratch_folder const folder;
    auto const disk = GENERATE(true, false) ? dp::any_storage(dp::mapped_storage({.root = folder.path()}))
                                            : dp::local_storage({.root = folder.path(), .direct = true});
    CHECK_NOTHROW(
        dp::testing::check_storage(disk, [&](auto& name, auto& content) { write_file(folder / name, content); }));
    CHECK_THROWS_WITH(dp::mapped_storage({.root = folder / "typo"}), says("mapped_storage") && says("typo"));
}

TEST_CASE("a file stays open between reads, until the last copy of its storage is gone") {
    scratch_folder const folder;
    write_numbered_files(folder, 3);
    std::optional<dp::local_storage> disk(dp::local_storage({.root = folder.path()}));
    CHECK(read_text(*disk, "0", 0, 2) == "#0");
    CHECK(descriptors_below(folder) == 0);
    CHECK((reads_numbered_files(*disk, 3) && reads_numbered_files(dp::local_storage(*disk), 3)));
    CHECK(descriptors_below(folder) == 3);
    disk.reset();
    CHECK(descriptors_below(folder) == 0);
}

TEST_CASE("a read is of the file that has the name now, whatever was kept open") {
    namespace fs = std::filesystem;
    scratch_folder const folder;
    write_file(folder / "d/a", "#old");
    dp::local_storage const disk({.root = folder.path()});
    REQUIRE(read_text(disk, "d/a", 1, 3) == "old");
    auto const written = fs::last_write_time(folder / "d/a");

    SECTION("written again in place") { write_file(folder / "d/a", "#new"); }
    SECTION("replaced by a file of the same size and time") {
        write_file(folder / "b", "#new");
        fs::last_write_time(folder / "b", written);
        fs::rename(folder / "b", folder / "d/a");
    }
    SECTION("its folder is replaced") {
        fs::rename(folder / "d", folder / "old");
        write_file(folder / "d/a", "#new");
    }
    SECTION("replaced by a longer one") {
        fs::remove(folder / "d/a");
        write_file(folder / "d/a", "#newer");
        CHECK(read_text(disk, "d/a", 1, 5) == "newer");
    }
    SECTION("cut, then removed") {
        fs::resize_file(folder / "d/a", 2);
        CHECK_THROWS_WITH(read_text(disk, "d/a", 1, 3), says("has 2 bytes"));
        CHECK(read_text(disk, "d/a", 1, 1) == "o");
        fs::remove(folder / "d/a");
        CHECK_THROWS_AS(read_text(disk, "d/a", 1, 1), dp::missing_file_error);
        CHECK(descriptors_below(folder) == 0);
        write_file(folder / "d/a", "#new");
    }
    CHECK(read_text(disk, "d/a", 1, 3) == "new");
}

TEST_CASE("all storages together keep a quarter of the descriptors, and give way to the program") {
    scratch_folder const folder;
    write_numbered_files(folder, 100);
    dp::local_storage const first({.root = folder.path()});
    dp::local_storage const second({.root = folder.path()});
    auto const both_read = [&] { return reads_numbered_files(first, 100) && reads_numbered_files(second, 100); };
    auto const take_the_rest = [] {
        std::vector<int> taken;
        for (int number = 0; (number = ::open("/", O_PATH)) >= 0;) taken.push_back(number);
        return taken;
    };
    CHECK(holds_in_child([&] { return limit_descriptors(128) && both_read() && descriptors_below(folder) == 32; }));
    CHECK(holds_in_child([&] { // No descriptor is free but those that are kept.
        return limit_descriptors(128) && reads_numbered_files(first, 5) && !take_the_rest().empty() && both_read();
    }));
    CHECK(holds_in_child([&] { // The last few stay free.
        if (!limit_descriptors(128)) return false;
        auto const taken = take_the_rest();
        for (int const number : std::span(taken).last(8)) ::close(number);
        return both_read() && take_the_rest().size() == 8;
    }));
}

TEST_CASE("a forked child inherits no kept file, and reads while its parent's threads do") {
    scratch_folder const folder;
    write_numbered_files(folder, 20);
    dp::local_storage const disk({.root = folder.path()});
    REQUIRE(reads_numbered_files(disk, 20));
    CHECK(holds_in_child([&] { return descriptors_below(folder) == 0 && reads_numbered_files(disk, 20); }));
    CHECK(descriptors_below(folder) == 20);

    std::atomic<bool> ends = false;
    bool parent_reads = true;
    std::thread reader([&] {
        while (!ends && parent_reads) parent_reads = reads_numbered_files(disk, 20);
    });
    for (int child = 0; child < 10; ++child) CHECK(holds_in_child([&] { return reads_numbered_files(disk, 20); }));
    ends = true;
    reader.join();
    CHECK(parent_reads);
}
