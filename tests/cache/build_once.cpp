#include "helpers.hpp"

#include <dataparallel/comm/deadline.hpp>

#include <ctime>
#include <latch>

TEST_CASE("there is one build for each storage that ranks share") {
    auto const storages = GENERATE(1, 2, 4);
    scratch_folder const root;
    sample_builder builder;
    for (int run = 0; run < 2; ++run) {
        auto const folders = run_ranks(4, [&](auto& comm) {
            return dp::build_once(comm, {.directory = root / std::to_string(comm.rank() % storages), .key = "k"},
                                  builder);
        });
        CHECK(builder.builds == storages);
        CHECK(std::ranges::all_of(folders, sample_builder::is_whole));
        CHECK(entries_of(root / "0") == std::set{folders[0].parent_path()});
    }
}

TEST_CASE("sharing is found out, whatever the directories are called") {
    scratch_folder const root;
    fs::create_directory(root / "0");
    fs::create_directory_symlink(root / "0", root / "1");
    sample_builder builder;
    auto const job = [&](auto& comm) {
        dp::build_once(comm, {.directory = root / std::to_string(comm.rank()), .key = "k"}, builder);
    };
    run_ranks(2, job);
    CHECK(builder.builds == 1);
    run_ranks(3, job); // Only the new node builds.
    CHECK(builder.builds == 2);
}

TEST_CASE("a builder that throws fails every rank, publishes on no storage, and a rerun builds") {
    scratch_folder const root;
    sample_builder builder;
    auto const job = [&](bool fails) {
        return try_ranks({.ranks = 4}, [&](auto& comm) {
            auto const node = comm.rank() / 2;
            dp::build_once(comm, {.directory = root / std::to_string(node), .key = "k"}, [&](fs::path const& staging) {
                builder(staging);
                if (fails && node == 1) throw std::runtime_error("bad vocabulary");
            });
        });
    };
    for (auto const& outcome : job(true)) {
        CHECK_THAT(outcome.message, says("bad vocabulary"));
        CHECK(is_of_type<dp::cache_error>(outcome.error));
    }
    CHECK((entries_of(root / "0").empty() && entries_of(root / "1").empty()));
    CHECK(std::ranges::all_of(job(false), &dp::testing::rank_outcome::ok));
    CHECK(builder.builds == 4);
}

TEST_CASE("waiting takes no long collective, costs no CPU and reports progress") {
    scratch_folder const root;
    std::latch started(3);
    std::clock_t cpu = 0;
    auto const reports = run_ranks({.ranks = 3}, [&](dp::any_communicator& comm) {
        // A user's communicator, with no way to lift a deadline.
        struct minimal {
            dp::any_communicator& inner;
            int rank() const { return inner.rank(); }
            int size() const { return inner.size(); }
            void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) { inner.all_gather(mine, all); }
        } plain{comm};
        int seen = 0;
        auto const caller = std::this_thread::get_id();
        auto const on_progress = [&](dp::cache_progress const& progress) {
            if (progress.stage != dp::cache_stage::building || std::this_thread::get_id() != caller) return;
            if (++seen == 3) started.count_down();
        };
        dp::build_once(plain,
                       {.directory = root.path(), .key = "k", .on_progress = on_progress, .progress_interval = 50ms},
                       [&](auto const&) {
                           started.wait(); // So collectives do end while the build goes on.
                           auto const before = std::clock();
                           std::this_thread::sleep_for(1s);
                           cpu = std::clock() - before;
                       });
        return seen;
    });
    CHECK(std::ranges::min(reports) >= 3);
    CHECK(cpu < CLOCKS_PER_SEC / 4);
}

TEST_CASE("a rank that is later than any deadline is named, unless the caller has lifted the deadline") {
    scratch_folder const root;
    sample_builder builder;
    dp::testing::fault const late{.rank = 1, .kind = dp::testing::fault_kind::stalls, .in = dp::collective::all_reduce};
    auto const build = [&](auto& comm) { dp::build_once(comm, {.directory = root.path(), .key = "k"}, builder); };
    CHECK_THROWS_WITH(run_ranks({.ranks = 2, .faults = {late}}, build), says("rank 1") && says("deadline"));
    run_ranks({.ranks = 2, .faults = {late}}, [&](auto& comm) {
        dp::without_deadline const unbounded(comm);
        build(comm);
    });
    CHECK(builder.builds == 1);
}

TEST_CASE("a progress callback that throws fails every rank") {
    scratch_folder const root;
    std::latch thrown(1);
    for (auto const& outcome : try_ranks({.ranks = 2}, [&](auto& comm) {
             auto const cancel = [&](dp::cache_progress const& progress) {
                 if (comm.rank() != 1 || progress.stage != dp::cache_stage::building) return;
                 thrown.count_down();
                 throw std::runtime_error("cancelled");
             };
             dp::build_once(comm,
                            {.directory = root.path(), .key = "k", .on_progress = cancel, .progress_interval = 0ms},
                            [&](auto const&) { thrown.wait(); });
         }))
        CHECK_THAT(outcome.message, says("cancelled"));
    CHECK(entries_of(root.path()).empty());
}

TEST_CASE("a cached file or the manifest, cut at any length, grown or lost, is rebuilt") {
    scratch_folder const root;
    sample_builder builder;
    dp::build_once_options const options{.directory = root.path(), .key = "k"};
    auto const folder = build_alone(options, builder);
    auto const is_rebuilt = [&] {
        int const before = builder.builds;
        return sample_builder::is_whole(build_alone(options, builder)) && builder.builds == before + 1;
    };
    for (auto const& file : {folder / "tokens", folder.parent_path() / "manifest"}) {
        auto const size = fs::file_size(file);
        for (std::uintmax_t cut = 0; cut < size; cut += 1 + size / 12) {
            fs::resize_file(file, cut);
            CHECK(is_rebuilt());
        }
        fs::resize_file(file, size + 1);
        CHECK(is_rebuilt());
        fs::remove(file);
        CHECK(is_rebuilt());
    }
    CHECK(entries_of(root.path()).size() == 1);
}

TEST_CASE("checksums are checked on request") {
    scratch_folder const root;
    sample_builder builder;
    auto const folder = build_alone({.directory = root.path(), .key = "k"}, builder);
    build_alone({.directory = root.path(), .key = "k", .verify = true}, builder);
    write_file(folder / "tokens", "0123456780");
    build_alone({.directory = root.path(), .key = "k"}, builder);
    CHECK(builder.builds == 1);
    run_ranks(
        2, [&](auto& comm) { dp::build_once(comm, {.directory = root.path(), .key = "k", .verify = true}, builder); });
    CHECK((builder.builds == 2 && sample_builder::is_whole(folder)));
}

TEST_CASE("opening writes nothing and takes the same few collectives on any number of ranks") {
    scratch_folder const root;
    sample_builder builder;
    auto const folder = build_alone({.directory = root.path(), .key = "k"}, builder);
    auto const long_ago = std::chrono::floor<std::chrono::hours>(fs::file_time_type::clock::now() - 48h);
    std::vector const watched{root.path(), folder.parent_path(), folder};
    for (auto const& place : watched) fs::last_write_time(place, long_ago);
    auto const collectives = [&](int ranks) {
        return try_ranks({.ranks = ranks},
                         [&](auto& comm) { dp::build_once(comm, {.directory = root.path(), .key = "k"}, builder); })
            .front()
            .calls.size();
    };
    CHECK(collectives(2) == 5);
    CHECK(collectives(16) == 5);
    CHECK(builder.builds == 1);
    for (auto const& place : watched) CHECK((fs::last_write_time(place) == long_ago));
}

TEST_CASE("a cache of many files is opened, and rebuilt if it lacks one") {
    scratch_folder const root;
    std::atomic<int> builds = 0;
    auto const open = [&](auto& comm) {
        return dp::build_once(comm, {.directory = root.path(), .key = "k"}, [&](fs::path const& staging) {
            ++builds;
            for (int file = 0; file < 300; ++file)
                write_file(staging / (std::string(200, 'n') + std::to_string(file)), "");
        });
    };
    run_ranks(2, open);
    auto const folder = run_ranks(2, open).front();
    CHECK(builds == 1);
    fs::remove(*entries_of(folder).begin());
    CHECK(entries_of(run_ranks(2, open).front()).size() == 300);
}

TEST_CASE("files and folders follow the umask") {
    scratch_folder const root;
    sample_builder builder;
    auto const previous = ::umask(027);
    build_alone({.directory = root / "cache", .key = "k"}, builder);
    ::umask(previous);
    for (auto const& entry : fs::recursive_directory_iterator(root.path()))
        CHECK(static_cast<int>(entry.status().permissions()) == (entry.is_directory() ? 0750 : 0640));
}

TEST_CASE("jobs with one key at once build once on each storage") {
    scratch_folder const root;
    sample_builder builder;
    std::atomic<int> whole = 0;
    // The threads of the outer call only start the jobs. Each job spans both storages, in its own order.
    run_ranks(3, [&](auto& job) {
        run_ranks(4, [&](auto& comm) {
            auto const directory = root / std::to_string((comm.rank() + job.rank()) % 2);
            whole +=
                sample_builder::is_whole(dp::build_once(comm, {.directory = directory, .key = "k"}, [&](auto& staging) {
                    std::this_thread::sleep_for(100ms);
                    builder(staging);
                }));
        });
    });
    CHECK(builder.builds == 2);
    CHECK(whole == 12);
}

TEST_CASE("any key has a folder of its own, inside the directory") {
    scratch_folder const root;
    sample_builder builder;
    std::vector<std::string> const keys{"a/b",
                                        "a_b",
                                        "../../up",
                                        "/etc",
                                        ".",
                                        "..",
                                        "-rf",
                                        "caf\xC3\xA9",
                                        "cafe\xCC\x81",
                                        "A/B",
                                        "\n",
                                        std::string("a\0b", 3),
                                        std::string(5000, 'x')};
    for (auto const& key : keys) {
        auto const folder = build_alone({.directory = root / "cache", .key = key}, builder);
        CHECK(fs::canonical(folder).parent_path().parent_path() == fs::canonical(root / "cache"));
        CHECK(build_alone({.directory = root / "cache", .key = key}, builder) == folder);
    }
    CHECK(builder.builds == std::ssize(keys));
    CHECK(entries_of(root.path()).size() == 1);
}

TEST_CASE("a bad option on one rank, or another key, is an error on all") {
    scratch_folder const root;
    write_file(root / "file", "");
    sample_builder builder;
    auto const expect = [&](dp::build_once_options const& odd, std::string const& text) {
        for (auto const& outcome : try_ranks({.ranks = 3}, [&](auto& comm) {
                 dp::build_once(comm, comm.rank() == 2 ? odd : dp::build_once_options{root / "cache", "k"}, builder);
             }))
            CHECK_THAT(outcome.message, says("rank 2") && says(text));
    };
    expect({.directory = root / "cache", .key = "other"}, "\"other\"");
    expect({.directory = root / "cache", .key = "k", .verify = true}, "verify");
    expect({.directory = root / "cache"}, "key is empty");
    expect({.directory = root / "cache", .key = "k", .lock_timeout = -1ms}, "lock_timeout is -1 ms");
    expect({.key = "k"}, "directory is empty");
    expect({.directory = root / "file/cache", .key = "k"}, "Not a directory");
    CHECK(builder.builds == 0);
}

TEST_CASE("a cache that would not be whole once moved is an error") {
    scratch_folder const root;
    CHECK_THROWS_WITH(build_alone({.directory = root.path(), .key = "link"},
                                  [](fs::path const& staging) {
                                      write_file(staging / "a", "x");
                                      fs::create_symlink(staging / "a", staging / "b");
                                  }),
                      says("relative names"));
    CHECK_THROWS_WITH(build_alone({.directory = root.path(), .key = "swept"},
                                  [](fs::path const& staging) {
                                      fs::remove_all(staging);
                                      write_file(staging / "second half", "x");
                                  }),
                      says("removed or replaced"));
}
