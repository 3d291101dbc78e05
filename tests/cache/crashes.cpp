// Real processes that are killed. The linker routes the library's calls through the wrappers at the end.

#include "processes.hpp"

#include <dataparallel/comm/local_ranks.hpp>

#include <csignal>

namespace {

/// The process is killed at the call that takes this to 0.
std::atomic<int> steps_to_live = -1;

void take_step() {
    if (--steps_to_live == 0) std::raise(SIGKILL);
}

/// For this long after a rename, only the thread that made it finds any file, as if it alone were on that node.
std::atomic<std::chrono::milliseconds> lateness = 0ms;
std::atomic<std::chrono::steady_clock::time_point> last_rename;
thread_local bool has_renamed = false;

std::string failure_of_ranks(dp::local_ranks_options const& options,
                             std::function<void(dp::any_communicator&)> const& body) try {
    dp::run_local_ranks(options, body);
    return {};
} catch (dp::error const& failure) {
    return failure.what();
}

} // namespace

TEST_CASE("a builder killed at any step leaves a whole cache or none, and a rerun leaves no debris") {
    auto const form = GENERATE(as<std::string>(), "whole", "over a damaged cache", "parts", "merged");
    auto const kind_of_locks = GENERATE(locks::working, locks::missing);
    int step = 1;
    for (bool was_killed = true; was_killed; ++step) {
        INFO(form << ", step " << step);
        scratch_folder const root;
        sample_builder builder;
        dp::build_once_options const options{.directory = root.path(), .key = "k", .verify = true};
        auto const part = [&](std::uint64_t, fs::path const& staging) { builder(staging); };
        auto const merge = [&](fs::path const& parts, fs::path const& staging) {
            fs::copy(parts / "1", staging, fs::copy_options::recursive);
        };
        auto const open = [&] {
            with_locks const simulated(kind_of_locks);
            if (form == "parts") return build_alone(options, 2, part) / "1";
            return form == "merged" ? build_alone(options, 2, part, merge) : build_alone(options, builder);
        };
        if (form == "over a damaged cache") fs::remove(open().parent_path() / "manifest");

        auto const failure = failure_of_ranks({}, [&](auto&) { steps_to_live = step, open(); });
        was_killed = !failure.empty();
        if (was_killed) REQUIRE_THAT(failure, says("signal 9"));
        for (auto const& seen : entries_of(root.path()))
            if (!seen.filename().string().starts_with('.'))
                CHECK(sample_builder::is_whole(seen / (form == "parts" ? "files/1" : "files")));

        auto const folder = open();
        CHECK(sample_builder::is_whole(folder));
        auto left = entries_of(root.path());
        std::erase_if(left, [](auto const& name) { return name.string().find(".ballot-") != std::string::npos; });
        CHECK(left.size() == 1);
    }
    CHECK(step > 10);
}

TEST_CASE("when the builder is killed the others fail promptly, and finished parts are kept") {
    scratch_folder const root;
    auto const build = [&](auto&& comm, bool dies) {
        dp::build_once(comm, {.directory = root / "cache", .key = "k"}, 6, [&](auto part, auto const& staging) {
            write_file(staging / "half", "written");
            if (dies && part == 4) std::raise(SIGKILL);
            leave_mark(root / std::to_string(part));
        });
    };
    // No launcher, which would end the survivors itself. Their deadline is longer than the test may run.
    auto const name = "cache-test-" + std::to_string(::getpid());
    std::array<pid_t, 3> children{};
    for (std::size_t rank = 0; rank < children.size(); ++rank) {
        children[rank] = ::fork();
        if (children[rank] != 0) continue;
        ::alarm(120);
        try {
            build(dp::shm_communicator({.name = name, .rank = rank, .ranks = 3, .timeout = 1h}), true);
        } catch (std::exception const& failure) {
            write_file(root / ("error" + std::to_string(rank)), failure.what());
        }
        ::_exit(0);
    }
    for (pid_t const child : children) REQUIRE((child > 0 && ::waitpid(child, nullptr, 0) == child));
    for (auto const* survivor : {"error0", "error2"}) CHECK_THAT(read_file(root / survivor), says("rank 1"));

    CHECK(failure_of_ranks({.ranks = 2}, [&](auto& comm) { build(comm, false); }).empty());
    CHECK(read_file(root / "1") == "x");
    CHECK(read_file(root / "4") == "x");
    CHECK(entries_of(root / "cache").size() == 1);
}

TEST_CASE("a build that is longer than the communicator's time-out succeeds", "[slow]") {
    scratch_folder const root;
    CHECK(failure_of_ranks({.ranks = 2, .timeout = 2s}, [&](auto& comm) {
              dp::build_once(comm, {.directory = root / "cache", .key = "k"}, [&](auto const&) {
                  std::this_thread::sleep_for(2500ms);
                  leave_mark(root / "builds");
              });
          }).empty());
    CHECK(read_file(root / "builds") == "x");
}

TEST_CASE("a cache that shows late on another node is awaited, for a bounded time") {
    scratch_folder const root;
    sample_builder builder;
    auto const job = [&](std::string const& key, std::chrono::milliseconds timeout) {
        run_ranks(2, [&](auto& comm) {
            dp::build_once(comm, {.directory = root.path(), .key = key, .visibility_timeout = timeout}, builder);
        });
    };
    lateness = 1s;
    auto const start = std::chrono::steady_clock::now();
    CHECK_NOTHROW(job("soon", 60s));
    CHECK(std::chrono::steady_clock::now() - start >= 1s);
    CHECK(builder.builds == 1);
    lateness = 1h;
    CHECK_THROWS_WITH(job("never", 50ms), says("has not shown here after 50 ms"));
    lateness = 0ms;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap sets these names
extern "C" {
int __real_rename(char const*, char const*);
int __real_unlink(char const*);
int __real_flock(int, int);
int __real_access(char const*, int);

// Killing a process loses nothing that it wrote, so these tests need not wait for the disk.
int __wrap_fsync(int) { return take_step(), 0; }
int __wrap_unlink(char const* name) { return take_step(), __real_unlink(name); }

int __wrap_flock(int file, int how) {
    take_step();
    if (simulated_locks == locks::working) return __real_flock(file, how);
    errno = ENOSYS;
    return simulated_locks == locks::missing ? -1 : 0;
}

int __wrap_rename(char const* from, char const* to) {
    take_step();
    has_renamed = true;
    last_rename = std::chrono::steady_clock::now();
    return __real_rename(from, to);
}

int __wrap_access(char const* name, int mode) {
    if (has_renamed || std::chrono::steady_clock::now() - last_rename.load() >= lateness.load())
        return __real_access(name, mode);
    errno = ENOENT;
    return -1;
}
}
// NOLINTEND(bugprone-reserved-identifier)
