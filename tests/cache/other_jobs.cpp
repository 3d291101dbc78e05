// Jobs that meet in one directory: of other users, of release 1.0, and on file systems whose locks do not hold.

#include "processes.hpp"

#include <sys/stat.h>

namespace {

/// The first of the entries in `directory` whose name has `role` in it.
fs::path entry_with(fs::path const& directory, std::string const& role) {
    for (auto const& entry : entries_of(directory))
        if (entry.filename().string().find(role) != std::string::npos) return entry;
    return {};
}

void become_user(uid_t user) {
    ::umask(022);
    if (::setgid(user) != 0 || ::setuid(user) != 0) throw std::system_error(errno, std::generic_category(), "setuid");
}

/// The parts that release 1.0 had finished when it was killed in the third of four.
void copy_unfinished_fixture(fs::path const& directory) {
    fs::copy(fs::path(DATAPARALLEL_TESTS_DIR) / "fixtures/1.0/unfinished_cache", directory,
             fs::copy_options::recursive);
}

void write_new_part(std::uint64_t, fs::path const& staging) { write_file(staging / "n", "new"); }

std::string four_parts_in(fs::path const& folder) {
    std::string all;
    for (auto const* const part : {"0", "1", "2", "3"}) all += read_file(folder / part / "n") + ' ';
    return all;
}

} // namespace

TEST_CASE("the wait for another job's lock can be bounded") {
    scratch_folder const root;
    forked_process stopped([&] {
        build_alone({.directory = root / "cache", .key = "k"}, [&](auto const&) {
            leave_mark(root / "started");
            std::raise(SIGSTOP);
        });
    });
    await_file(root / "started");
    sample_builder builder;
    auto const job = [&](auto& comm) {
        dp::build_once(comm, {.directory = root / "cache", .key = "k", .lock_timeout = 100ms}, builder);
    };
    for (auto const& outcome : try_ranks({.ranks = 2}, job)) {
        CHECK_THAT(outcome.message, says(".lock' after 100 ms") && says("lock_timeout"));
        CHECK(is_of_type<dp::cache_error>(outcome.error));
    }
    stopped.kill();
    run_ranks(2, job);
    CHECK(builder.builds == 1);
}

TEST_CASE("without locks, a job that is overtaken keeps its staging, and the first cache stays") {
    with_locks const simulated(GENERATE(locks::missing, locks::per_node));
    auto const form = GENERATE(as<std::string>(), "whole", "parts", "merged");
    scratch_folder const root;
    auto const open = [&](std::string const& job) {
        dp::build_once_options const options{.directory = root / "cache", .key = "k", .verify = true};
        auto const build = [&](fs::path const& staging) {
            write_file(staging / "first", job);
            leave_mark(root / job);
            if (job == "slow") await_file(root / "overtaken");
            write_file(staging / "second", read_file(staging / "first"));
        };
        if (form == "whole") return build_alone(options, build);
        if (form == "parts") return build_alone(options, 2, [&](auto, auto const& staging) { build(staging); }) / "0";
        return build_alone(options, 4, write_new_part, [&](fs::path const& parts, fs::path const& staging) {
            build(staging);
            write_file(staging / "parts", four_parts_in(parts));
        });
    };
    forked_process slow([&] { write_file(root / "seen", read_file(open("slow") / "second")); });
    await_file(root / "slow");
    auto const folder = open("fast");
    open("an opener that tidies");
    leave_mark(root / "overtaken");
    CHECK(slow.error().empty());
    CHECK(read_file(root / "seen") == "fast");
    CHECK(read_file(folder / "first") == "fast");
    CHECK(entries_of(root / "cache").size() == 1);
}

TEST_CASE("without locks, the parts of a job that is overtaken and then fails are removed by the next call") {
    with_locks const simulated(locks::missing);
    scratch_folder const root;
    dp::build_once_options const options{.directory = root.path(), .key = "k"};
    auto const overtaken = [&](std::uint64_t part, auto const&) {
        if (part == 0) return;
        build_alone(options, 4, [](auto, auto const&) {});
        throw std::runtime_error("bad shard");
    };
    CHECK_THROWS_WITH(build_alone(options, 4, overtaken), says("bad shard"));
    build_alone(options, 4, write_new_part);
    CHECK(entries_of(root.path()).size() == 1);
}

TEST_CASE("without locks, jobs that start at once all get a whole cache") {
    with_locks const simulated(GENERATE(locks::missing, locks::per_node));
    for (int round = 0; round < 10; ++round) {
        scratch_folder const root;
        dp::build_once_options const options{.directory = root.path(), .key = "k"};
        auto const seen = run_ranks(3, [&](auto&) {
            return four_parts_in(
                run_ranks(2, [&](auto& comm) { return dp::build_once(comm, options, 4, write_new_part); })[1]);
        });
        CHECK(seen == std::vector<std::string>(3, "new new new new "));
        build_alone(options, 4, write_new_part);
        CHECK(entries_of(root.path()).size() == 1);
    }
}

TEST_CASE("the parts of a job on another node are reused, and its staging stays until it has been silent for an hour") {
    scratch_folder const root;
    dp::build_once_options const options{.directory = root.path(), .key = "k"};
    forked_process killed([&] {
        build_alone(options, 4, [](std::uint64_t part, fs::path const& staging) {
            write_file(staging / "n", "old");
            if (part == 2) std::raise(SIGKILL);
        });
    });
    CHECK(killed.error() == "killed");
    auto const leader = entry_with(root.path(), ".ballot-");
    auto const work = entry_with(root.path(), ".work-");
    write_file(leader, read_file(leader).insert(read_file(leader).size() - 1, "0")); // another table of processes

    CHECK(four_parts_in(build_alone(options, 4, write_new_part)) == "old old new new ");
    CHECK((fs::exists(work / "scratch/2/n") && fs::exists(work / "parts/files/0/n")));
    fs::last_write_time(leader, fs::file_time_type::clock::now() - 61min);
    build_alone(options, 4, write_new_part);
    CHECK(entries_of(root.path()).size() == 1);
}

TEST_CASE("the parts that release 1.0 finished are reused, unless they have changed") {
    with_locks const simulated(GENERATE(locks::working, locks::missing));
    bool const is_changed = GENERATE(false, true);
    scratch_folder const root;
    copy_unfinished_fixture(root.path());
    if (is_changed) write_file(entry_with(root.path(), ".work") / "parts/files/1/n", "odd");
    auto const folder = build_alone({.directory = root.path(), .key = "fixture"}, 4, write_new_part);
    CHECK(four_parts_in(folder) == (is_changed ? "old new new new " : "old old new new "));
    CHECK(entries_of(root.path()).size() == 1);
}

TEST_CASE("a second user waits for a running build, and goes on from a crashed one") {
    if (::geteuid() != 0) {
        WARN("Skipped: only root can act as two users");
        return;
    }
    auto const first = GENERATE(as<std::string>(), "runs", "is killed", "was release 1.0", "left a damaged cache");
    auto const mode = GENERATE(0777, 01777);
    if (first == "left a damaged cache" && mode == 01777) return; // Only its owner may replace it there.
    INFO("the first user " << first << "; mode " << mode);
    scratch_folder const root;
    fs::create_directory(root / "cache");
    fs::permissions(root.path(), fs::perms::all);
    fs::permissions(root / "cache", static_cast<fs::perms>(mode));
    dp::build_once_options options{.directory = root / "cache", .key = "fixture", .progress_interval = 0ms};
    if (first == "was release 1.0") copy_unfinished_fixture(root / "cache");

    forked_process earlier([&] {
        if (first == "was release 1.0") return;
        become_user(60'001);
        auto const folder = build_alone(options, 4, [&](std::uint64_t part, fs::path const& staging) {
            write_file(staging / "n", "old");
            if (part == 2 && first == "is killed") std::raise(SIGKILL);
            if (part != 2 || first != "runs") return;
            leave_mark(root / "started");
            await_file(root / "queueing");
        });
        if (first == "left a damaged cache") fs::remove(folder / "0/n");
    });
    if (first == "runs")
        await_file(root / "started");
    else
        earlier.error();
    forked_process later([&] {
        become_user(60'002);
        options.on_progress = [&, waits = 0](dp::cache_progress const& progress) mutable {
            if (progress.stage == dp::cache_stage::queueing && ++waits == 25) leave_mark(root / "queueing");
        };
        write_file(root / "seen", four_parts_in(build_alone(options, 4, write_new_part)));
    });
    REQUIRE(later.error().empty());
    CHECK(read_file(root / "seen") == (first == "runs"                   ? "old old old old "
                                       : first == "left a damaged cache" ? "new new new new "
                                                                         : "old old new new "));
    if (first == "runs") CHECK(earlier.error().empty());
    build_alone(options, 4, write_new_part); // Root may remove what the second user could not.
    CHECK(entries_of(root / "cache").size() == 1);
}
