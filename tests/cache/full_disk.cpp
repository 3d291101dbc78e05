// Builders that write through unchecked streams. `on-small-disk` runs the cases that need a disk of 1 MiB.

#include "processes.hpp"

#include <sys/mount.h>
#include <sys/resource.h>

namespace {

fs::path small_disk() {
    char const* const mounted = std::getenv("SMALL_DISK");
    REQUIRE(mounted != nullptr);
    return mounted;
}

void write_unchecked(fs::path const& file, std::size_t bytes) { std::ofstream(file) << std::string(bytes, 'x'); }

} // namespace

TEST_CASE("a file that the limit on sizes has cut is not published") {
    bool const keeps_errno = GENERATE(true, false);
    scratch_folder const root;
    forked_process job([&] {
        ::rlimit const limit{5000, 5000};
        ::setrlimit(RLIMIT_FSIZE, &limit);
        std::signal(SIGXFSZ, SIG_IGN);
        build_alone({.directory = root.path(), .key = "k"}, [&](fs::path const& staging) {
            write_unchecked(staging / "big", 6000);
            if (!keeps_errno) errno = 0;
        });
    });
    CHECK_THAT(job.error(), says("File too large") && says("ulimit -f"));
    CHECK(entries_of(root.path()).empty());
}

TEST_CASE("a failed write that the free space does not show, as under a quota, is known by its errno") {
    scratch_folder const root;
    dp::build_once_options const options{.directory = root.path(), .key = "k"};
    CHECK_THROWS_WITH(build_alone(options, [](auto const&) { write_unchecked("/dev/full", 1); }),
                      says("No space left"));
    auto const checked = [](auto const&) {
        std::ofstream out("/dev/full");
        out.exceptions(std::ios::badbit);
        out << 'x' << std::flush;
    };
    CHECK_THROWS_WITH(build_alone(options, checked), says("No space left"));
    CHECK(entries_of(root.path()).empty());
}

TEST_CASE("two jobs that fill one disk never publish a cut cache", "[.][small_disk]") {
    auto const disk = small_disk();
    constexpr std::size_t piece = 16 << 10;
    constexpr std::size_t pieces = 40; // One cache fits, and two do not.
    int cut = 0;
    int refused = 0;
    for (int round = 0; round < 40; ++round) {
        scratch_folder const marks;
        auto const job = [&](std::string const& key, std::string const& other) {
            auto const folder = build_alone({.directory = disk, .key = key}, [&](fs::path const& staging) {
                write_file(marks / key, "");
                await_file(marks / other);
                std::ofstream out(staging / "big");
                for (std::size_t done = 0; done < pieces; ++done) {
                    out << std::string(piece, 'x');
                    std::this_thread::sleep_for(200us);
                }
                out.close();
                if (key == "b") std::this_thread::sleep_for(20ms); // The other job has time to free its space.
                if (round % 2 == 0) errno = 0;                     // As when another thread has written.
            });
            if (fs::file_size(folder / "big") != piece * pieces) throw std::runtime_error("cut");
        };
        forked_process first([&] { job("a", "b"); });
        forked_process second([&] { job("b", "a"); });
        for (auto const& error : {first.error(), second.error()}) {
            cut += error == "cut" ? 1 : 0;
            refused += error.find("No space left") != std::string::npos ? 1 : 0;
        }
        for (auto const& entry : entries_of(disk)) fs::remove_all(entry);
    }
    CHECK(cut == 0);
    CHECK(refused >= 40);
}

TEST_CASE("a disk that runs out of bytes or inodes for a while publishes nothing", "[.][small_disk]") {
    auto const disk = small_disk();
    bool const lacks_inodes = GENERATE(false, true);
    auto const build = [&](fs::path const& staging) {
        fs::create_directory(disk / "other");
        for (int file = 0; file < (lacks_inodes ? 100 : 1); ++file)
            write_unchecked(disk / "other" / std::to_string(file), lacks_inodes ? 0 : 2 << 20);
        write_unchecked(staging / "tokens", 10);
        std::this_thread::sleep_for(1s);
        fs::remove_all(disk / "other");
        errno = 0;
    };
    CHECK_THROWS_WITH(build_alone({.directory = disk, .key = "k"}, build), says("No space left"));
    CHECK(entries_of(disk).empty());
}

TEST_CASE("a rerun frees a disk that a killed build has filled", "[.][small_disk]") {
    dp::build_once_options const options{.directory = small_disk(), .key = "k"};
    forked_process killed([&] {
        build_alone(options, [](fs::path const& staging) {
            write_unchecked(staging / "big", 2 << 20);
            std::raise(SIGKILL);
        });
    });
    CHECK(killed.error() == "killed");
    sample_builder builder;
    auto const folder = build_alone(options, builder);
    CHECK(sample_builder::is_whole(folder));
    CHECK(entries_of(options.directory).size() == 1);
    fs::remove_all(folder.parent_path());
}

// It leaves the disk read-only, so it comes last.
TEST_CASE("a full disk and a read-only one are clear errors, and a finished cache opens on both", "[.][small_disk]") {
    auto const disk = small_disk();
    sample_builder builder;
    auto const unchecked = [](fs::path const& staging) { std::ofstream(staging / "big") << std::string(2 << 20, 'x'); };
    for (auto const& outcome :
         try_ranks({.ranks = 2}, [&](auto& comm) { dp::build_once(comm, {.directory = disk, .key = "k"}, unchecked); }))
        CHECK_THAT(outcome.message, says("No space left") && says("free some space"));
    CHECK(entries_of(disk).empty());

    build_alone({.directory = disk, .key = "k"}, builder);
    unchecked(disk);
    CHECK(sample_builder::is_whole(build_alone({.directory = disk, .key = "k"}, builder)));
    REQUIRE(::mount(nullptr, disk.c_str(), nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY, nullptr) == 0);
    CHECK(sample_builder::is_whole(build_alone({.directory = disk, .key = "k", .verify = true}, builder)));
    CHECK_THROWS_WITH(build_alone({.directory = disk, .key = "new"}, builder), says("Read-only") && says(disk));
    CHECK(builder.builds == 1);
}
