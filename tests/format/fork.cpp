#include "helpers.hpp"

#include <dataparallel/format/fixed.hpp>
#include <dataparallel/format/lines.hpp>
#include <dataparallel/format/megatron.hpp>
#include <dataparallel/format/megatron_writer.hpp>
#include <dataparallel/format/sample_files.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <functional>
#include <memory>

namespace {

/// A child that runs `body`, and flushes the C library's buffers as a normal exit does. It is ended after a minute.
pid_t fork_to_run(std::function<bool()> const& body) {
    std::fflush(nullptr);
    pid_t const child = ::fork();
    if (child != 0) return child;
    ::alarm(60);
    try {
        bool const holds = body();
        std::fflush(nullptr);
        ::_exit(holds ? 0 : 1);
    } catch (...) {
        ::_exit(2);
    }
}

int status_of_child(pid_t child) {
    int status = -1;
    if (child > 0) ::waitpid(child, &status, 0);
    return status;
}

} // namespace

TEST_CASE("sources and their blocks work in a forked child, and still do in its parent") {
    scratch_folder const folder;
    write_file(folder / "a.txt", "one\ntwo\n");
    dp::megatron_writer writer(folder / "b");
    writer.add_document({4, 5});
    writer.finish();
    dp::local_storage const disk({.root = folder.path()});
    std::vector const files{disk.stat("a.txt")};
    auto lines = std::make_unique<dp::line_records>(dp::single_communicator(), disk, files,
                                                    dp::build_once_options{.directory = folder / "cache"});
    dp::fixed_records const fixed(disk, files, {.record_bytes = 4});
    dp::file_records const whole(disk, files);
    dp::megatron_records const tokens(disk, "b");
    auto const block = lines->read({1, 1});
    auto const reads_and_destroys = [&] {
        bool const lines_hold = read_all(*lines) == texts{"one", "two"};
        lines.reset();
        return lines_hold && block[0] == "two" && read_all(fixed) == texts{"one\n", "two\n"} &&
               read_all(whole) == texts{"one\ntwo\n"} && read_all(tokens) == texts{"4 5"};
    };
    CHECK(status_of_child(fork_to_run(reads_and_destroys)) == 0);
    CHECK(reads_and_destroys());
}

TEST_CASE("a child's copy of a Megatron writer neither writes, publishes nor removes anything") {
    scratch_folder const folder;
    auto writer = std::make_unique<dp::megatron_writer<>>(folder / "a");
    writer->add_document({1, 2});
    auto const is_refused = [](std::function<void()> const& call) {
        try {
            call();
        } catch (dp::config_error const& refusal) {
            return std::string_view(refusal.what()).find("forked child") != std::string_view::npos;
        }
        return false;
    };
    CHECK(status_of_child(fork_to_run([&] {
              bool const refuses = is_refused([&] { writer->add_sequence(std::vector(100'000, 9)); }) &&
                                   is_refused([&] { writer->end_document(); }) && is_refused([&] { writer->finish(); });
              writer.reset();
              return refuses;
          })) == 0);
    CHECK(!std::filesystem::exists(folder / "a.idx"));
    CHECK_THROWS_WITH(dp::megatron_writer(folder / "a"), says("another writer"));
    writer->add_document({3});
    writer->finish();
    CHECK(read_all(dp::megatron_records(dp::local_storage({.root = folder.path()}), "a")) == texts{"1 2", "3"});
}

TEST_CASE("the orphan of a dead Megatron writer does not hold its lock") {
    scratch_folder const folder;
    std::array<int, 2> ends{};
    REQUIRE(::pipe(ends.data()) == 0);
    CHECK(status_of_child(fork_to_run([&]() -> bool {
              dp::megatron_writer const writer(folder / "a");
              std::array<int, 2> started{};
              char byte = 0;
              if (::pipe(started.data()) != 0) return false;
              fork_to_run([&] { // It lives until the test closes its end.
                  ::close(ends[1]);
                  ::close(started[1]);
                  return ::read(ends[0], &byte, 1) == 0;
              });
              ::close(started[1]);
              ::_exit(::read(started[0], &byte, 1) == 0 ? 0 : 1);
          })) == 0);
    CHECK(std::filesystem::exists(folder / ".a.bin.partial"));
    CHECK_NOTHROW(dp::megatron_writer(folder / "a"));
    for (int const end : ends) ::close(end);
}
