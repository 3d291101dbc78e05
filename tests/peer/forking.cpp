#include "two_processes.hpp"

#include <dataparallel/storage/local.hpp>

#include <sys/resource.h>

#include <cstdio>

namespace {

/// Runs `work` in a forked child, which succeeds if it returns true within a minute.
class child_process {
public:
    explicit child_process(std::function<bool()> const& work) : id_(::fork()) {
        if (id_ != 0) return;
        ::alarm(60);
        try {
            ::_exit(work() ? EXIT_SUCCESS : EXIT_FAILURE);
        } catch (std::exception const& problem) {
            std::fprintf(stderr, "in a child: %s\n", problem.what());
            ::_exit(EXIT_FAILURE);
        }
    }
    child_process(child_process const&) = delete;
    child_process& operator=(child_process const&) = delete;
    ~child_process() { kill(); }

    bool succeeds() {
        int status = -1;
        return id_ > 0 && ::waitpid(std::exchange(id_, -1), &status, 0) > 0 && status == 0;
    }

    void kill() {
        if (id_ > 0) ::kill(id_, SIGKILL);
        succeeds();
    }

private:
    pid_t id_;
};

/// On the disk, since a storage in memory has a mutex that a fork may catch held.
dp::local_storage files_on_disk(cluster const& job, data_set const& data) {
    for (std::size_t file = 0; file < data.files; ++file)
        write_file(job.scratch / "source" / std::to_string(file), noise(data.size, file));
    return dp::local_storage({.root = job.scratch / "source"});
}

bool is_refused_in_child(std::function<void()> const& call) {
    try {
        call();
    } catch (dp::config_error const& problem) {
        return std::string_view(problem.what()).find("forked child") != std::string_view::npos;
    }
    return false;
}

} // namespace

TEST_CASE("children that are forked while the parent's threads read get the right bytes, from the cache") {
    cluster job;
    job.way = each_keeping(700);
    data_set const data{30, 3000};
    // Without room, every read passes through its home.
    bool const fits = GENERATE(true, false);
    job.start_on(files_on_disk(job, data), {0, 0, 1},
                 {.capacity = fits ? data.bytes() : 1, .timeout = 60s, .keep_remote = job.way.chunk_bytes != 0});
    std::atomic<bool> is_over = false;
    std::atomic<std::size_t> wrong = 0;
    std::vector<std::thread> busy;
    busy.reserve(job.ranks.size());
    for (auto const& rank : job.ranks)
        busy.emplace_back([&, cache = *rank] {
            while (!is_over) wrong += data.wrong_reads(cache);
        });
    for (int round = 0; round < 3; ++round) {
        auto const& cache = job[round % 3];
        auto const reads = [&] {
            bool const is_right = data.wrong_reads(cache) == 0 && cache.list("").size() == data.files;
            auto const stats = cache.stats();
            return is_right && stats.fetched.objects == 0 && stats.lost_nodes == 0 &&
                   stats.local.objects + stats.peer.objects + stats.source.objects == data.files;
        };
        child_process first(reads);
        child_process with_own_child([&] { return reads() && child_process(reads).succeeds(); });
        CHECK(first.succeeds());
        CHECK(with_own_child.succeeds());
    }
    is_over = true;
    for (auto& thread : busy) thread.join();
    CHECK(wrong == 0);
    for (auto const& rank : job.ranks) CHECK(rank->stats().lost_nodes == 0);
}

TEST_CASE("a child finds what is published, changes nothing, and destroys its copies without harm") {
    cluster job;
    job.start({0, 1}, {.capacity = 8});
    auto const kept = name_at_home(job[0], 0, "kept");
    job.source.write(kept, "12345678");
    auto held = job[0].hold(kept);
    job[1].publish("made", bytes_of("abc"));
    read_whole(job[0], "made");
    auto const connections = job[0].stats().connections;
    child_process child([&] {
        auto& cache = job[0];
        bool const is_right = cache.wait_for("made", 60s).size == 3 && read_whole(cache, "made") == "abc" &&
                              is_refused_in_child([&] { cache.publish("other", {}); }) &&
                              is_refused_in_child([&] { cache.announce(kept); }) &&
                              is_refused_in_child([&] { cache.withdraw("made"); }) &&
                              is_refused_in_child([&] { cache.flush(); }) &&
                              is_refused_in_child([&] { held = cache.hold(kept); }) &&
                              is_refused_in_child([&] { held = cache.hold(kept, {.local_file = true}); }) &&
                              is_refused_in_child([&] { cache.close(); });
        held = {};
        job.ranks.clear();
        return is_right;
    });
    CHECK(child.succeeds());
    CHECK_THROWS_WITH(job[0].publish("other", bytes_of("1")), says("held"));
    CHECK(read_whole(job[0], "made") == "abc");
    CHECK(job[0].stats().connections == connections);
    CHECK(read_whole(job[1], kept) == "12345678");
    CHECK(job[1].stats().lost_nodes == 0);
    auto const running = job.ranks;
    CHECK_THROWS_WITH(job.start({0}), says("in use by another job"));
}

TEST_CASE("a child is the first reader for its node, and gets the right bytes from a damaged copy or a dead node") {
    cluster job;
    job.way = each_keeping(500);
    data_set const data{20, 3000};
    job.start_on(files_on_disk(job, data), {0, 1}, {.capacity = data.bytes()});
    auto const reads = [&](int rank) {
        return child_process([&] { return data.wrong_reads(job[rank]) == 0; }).succeeds();
    };
    CHECK(reads(1));
    CHECK(job.object_files(0).empty() == job.way.follows_readers());
    for (int const rank : {0, 1}) {
        auto const files = job.object_files(1);
        auto const damaged = job[1].stats().damaged;
        for (auto const& path : files) std::filesystem::resize_file(path, 10);
        CHECK(reads(rank));
        CHECK(job[1].stats().damaged == damaged + files.size());
    }
    job.ranks[1].reset();
    CHECK(reads(0));
}

TEST_CASE("a child that is killed in the middle of a hit does not keep the copy from being evicted") {
    cluster job;
    data_set const data{1, 1 << 20};
    job.start_on(files_on_disk(job, data), {0}, {.capacity = data.size, .timeout = 1s, .always_verify = true});
    CHECK(data.wrong_reads(job[0]) == 0);
    for (int round = 0; round < 4; ++round) {
        child_process const reader([&] {
            std::vector<std::byte> bytes(data.size);
            for (int reads = 0; reads < 100'000; ++reads) job[0].read("0", 0, bytes);
            return true;
        });
        std::this_thread::sleep_for(50ms);
    }
    CHECK_NOTHROW(job[0].publish("made", bytes_of("1")));
}

TEST_CASE("an orphan neither hides its parent's death nor blocks a restart, and still reads") {
    cluster job;
    job.way = each_keeping(20, true);
    data_set const data{20, 100};
    data.write_to(job.source);
    auto const role = GENERATE(child_role::own_node, child_role::serves_both, child_role::is_served);
    auto const fork_orphan = [&](dp::peer_cache const& cache) {
        data.wrong_reads(cache);
        if (::fork() != 0) return;
        std::size_t wrong = 0;
        bool const is_over = eventually([&] {
            wrong += data.wrong_reads(cache);
            return std::filesystem::exists(job.scratch / "restarted");
        });
        if (is_over && wrong + data.wrong_reads(cache) == 0) write_file(job.scratch / "orphan was right", "");
        ::_exit(EXIT_SUCCESS);
    };
    {
        two_processes const pair(job, {.capacity = data.bytes(), .timeout = 1s, .retry_after = 10ms}, role,
                                 fork_orphan);
        pair.signal_child(SIGKILL);
        CHECK_THROWS_WITH(pair.cache().close(),
                          says("rank 1") && says(role == child_role::is_served ? "silent" : "refused"));
    }
    job.start(role == child_role::own_node ? std::vector{0, 1} : std::vector{0});
    CHECK(job.run_epoch(data, 0) == 0);
    write_file(job.scratch / "restarted", "");
    CHECK(eventually([&] { return std::filesystem::exists(job.scratch / "orphan was right"); }));
}

TEST_CASE("with too few threads allowed, every rank's constructor throws and says how many it needs") {
    bool const is_root = ::geteuid() == 0;
    cluster job;
    std::filesystem::permissions(job.scratch.path(), std::filesystem::perms::all);
    // The limit counts all of a user's threads, so only root can leave room for some, by becoming a user that has none.
    rlim_t const allowed = GENERATE(rlim_t{1}, rlim_t{5}, rlim_t{20});
    auto const run = [&](int rank) {
        if (is_root && ::setuid(54'321 + static_cast<uid_t>(::getppid() % 4096)) != 0) return false;
        dp::shm_communicator comm({.name = job.scratch.path().filename(), .rank = rank, .ranks = 2, .timeout = 50s});
        rlimit const limit{is_root ? allowed : 1, is_root ? allowed : 1};
        if (rank == 0 && ::setrlimit(RLIMIT_NPROC, &limit) != 0) return false;
        try {
            dp::peer_cache const cache(comm, job.source, {.directory = job.directory(rank), .capacity = 1});
        } catch (dp::error const& problem) {
            return std::string_view(problem.what()).find("needs 20 threads") != std::string_view::npos;
        }
        return false;
    };
    child_process limited([&] { return run(0); });
    child_process other([&] { return run(1); });
    CHECK(limited.succeeds());
    CHECK(other.succeeds());
}
