#include "processes.hpp"

TEST_CASE("a child that leaves the builder or on_progress changes nothing of its parent's build") {
    bool const in_builder = GENERATE(true, false);
    bool const child_throws = GENERATE(true, false);
    scratch_folder const root;
    auto const fork_and_wait = [&] {
        if (pid_t const child = ::fork(); child != 0) {
            auto const before = entries_of(root / "cache");
            int status = 0;
            ::waitpid(child, &status, 0);
            if (status != 0 || entries_of(root / "cache") != before) throw std::runtime_error("the child did harm");
            leave_mark(root / "forked");
            return;
        }
        ::alarm(60);
        std::atexit([] { ::_exit(0); });
        if (child_throws) throw std::runtime_error("from the child");
    };
    forked_process job([&] {
        auto const on_progress = [&](auto const&) {
            if (!in_builder && fs::exists(root / "started") && !fs::exists(root / "forked")) fork_and_wait();
        };
        auto const parent = ::getpid();
        try {
            build_alone({.directory = root / "cache", .key = "k", .on_progress = on_progress, .progress_interval = 0ms},
                        [&](fs::path const& staging) {
                            write_file(staging / "first", "1");
                            leave_mark(root / "started");
                            if (in_builder) fork_and_wait();
                            if (::getpid() != parent) return;
                            await_file(root / "forked");
                            write_file(staging / "second", "2");
                        });
        } catch (dp::config_error const& refusal) {
            write_file(root / "refusal", refusal.what());
        }
    });
    CHECK(job.error().empty());
    auto const never = [](auto const&) { throw std::runtime_error("it was rebuilt"); };
    CHECK(entries_of(build_alone({.directory = root / "cache", .key = "k", .verify = true}, never)).size() == 2);
    if (!in_builder) CHECK_THAT(read_file(root / "refusal"), says("forked child"));
}

TEST_CASE("an orphan of a killed builder holds no lock, and writes nothing into the next build") {
    scratch_folder const root;
    dp::build_once_options const options{.directory = root / "cache", .key = "k", .lock_timeout = 0ms};
    forked_process killed([&] {
        build_alone(options, [&](fs::path const& staging) {
            if (::fork() == 0) {
                leave_mark(root / "started");
                await_file(root / "rebuilding");
                write_file(staging / "stray", "");
                leave_mark(root / "written");
                ::_exit(0);
            }
            await_file(root / "started");
            std::raise(SIGKILL);
        });
    });
    CHECK(killed.error() == "killed");
    auto const folder = build_alone(options, [&](fs::path const& staging) {
        leave_mark(root / "rebuilding");
        await_file(root / "written");
        write_file(staging / "tokens", "");
    });
    CHECK(entries_of(folder) == std::set{folder / "tokens"});
    CHECK(entries_of(root / "cache").size() == 1);
}
