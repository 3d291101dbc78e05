// These need the HDFS of scripts/hdfs, so they run only when their tag is named.

#include "read_text.hpp"

#include <dataparallel/format/fixed.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/testing/check_storage.hpp>

#include <support/catch.hpp>
#include <support/webhdfs.hpp>

#include <csignal>
#include <cstdio>

namespace {

int hdfs_process(std::string const& node) {
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> const script(::popen(("\"$HDFS_SCRIPT\" pid " + node).c_str(), "r"),
                                                                 ::pclose);
    int process = 0;
    REQUIRE((script && std::fscanf(script.get(), "%d", &process) == 1 && process > 1));
    return process;
}

} // namespace

TEST_CASE("a real HDFS keeps the contract", "[.][hdfs]") {
    hdfs_folder const folder("/storage test/contract");
    dp::hdfs_storage const hdfs(folder.options());
    dp::testing::check_storage(hdfs, [&](auto& name, auto& content) { folder.write(name, content); });

    std::array<std::byte, 4> out{};
    for (auto const* name : {"odd/a b", "odd/a+b", "odd/a?b=c&d", "odd/a#b", "odd/a;b"})
        CHECK_NOTHROW(hdfs.read(name, 0, out));
    CHECK_THROWS_WITH(hdfs.read("odd/a%20b", 0, out), says("odd/a%20b") && says("rename it"));
    CHECK_THROWS_WITH(hdfs.read("top", 11, out), says("'top' has 11 bytes"));
    CHECK_THROWS_AS(hdfs.read("absent", 0, out), dp::missing_file_error);
    CHECK_THROWS_AS(hdfs.read("top/below", 0, out), dp::storage_error);
    CHECK_THROWS_AS(hdfs.list("absent"), dp::missing_file_error);
    CHECK_THROWS_WITH(hdfs.list("top"), says("not a folder"));
    CHECK(hdfs.stats().retries == 0);
}

TEST_CASE("a denied read and the wrong port are not a missing file", "[.][hdfs]") {
    hdfs_folder const folder("/storage test/denied");
    folder.write("private", "abcd");
    folder.send("PUT", "private", "SETPERMISSION&permission=600");
    auto options = folder.options();
    options.user = "stranger";
    dp::hdfs_storage const stranger(options);
    std::array<std::byte, 4> out{};
    CHECK_THROWS_WITH(stranger.read("private", 0, out), says("Permission denied") && says("check user"));
    CHECK(stranger.stats().retries == 0);

    options.port = options.port.value() + 1;
    CHECK_THROWS_WITH(dp::hdfs_storage(options).stat("private"), says("IPC port") && says("9870"));
}

TEST_CASE("a file that is replaced in HDFS is named and not delivered", "[.][hdfs]") {
    hdfs_folder const folder("/storage test/replaced");
    folder.write("a", "aabb");
    folder.write("b", "ccdd");
    dp::hdfs_storage const hdfs(folder.options());
    dp::fixed_records const records(hdfs, dp::list_files(hdfs), {.record_bytes = 2});
    folder.write("a", "eeff");
    auto const block = records.read({0, 4});
    CHECK_THROWS_WITH(block[1], says("record 1 of 'a'") && says("changed"));
    CHECK(block[2][0] == std::byte{'c'});
}

TEST_CASE("a stopped DataNode is named at the deadline, and a read outlasts a pause", "[.][stopped]") {
    hdfs_folder const folder("/storage test/stopped");
    folder.write("a", "abcd");
    int const data_node = hdfs_process("datanode");

    auto options = folder.options();
    options.timeout = std::chrono::seconds(2);
    options.max_retries = 0;
    std::array<std::byte, 4> out{};
    REQUIRE(::kill(data_node, SIGSTOP) == 0);
    CHECK_THROWS_WITH(dp::hdfs_storage(options).read("a", 0, out), says("stopped/a") && says("timed out"));

    options.max_retries = 10;
    dp::hdfs_storage const patient(options);
    std::atomic<bool> is_over = false;
    std::thread waker([&] {
        while (patient.stats().retries == 0 && !is_over) std::this_thread::sleep_for(std::chrono::milliseconds(20));
        ::kill(data_node, SIGCONT);
    });
    CHECK_NOTHROW(patient.read("a", 0, out));
    is_over = true;
    waker.join();
    CHECK((out[3] == std::byte{'d'} && patient.stats().retries >= 1));
}

TEST_CASE("with three replicas, dead DataNodes cost one retry each and fail no read", "[.][replicated]") {
    hdfs_folder const folder("/storage test/replicated");
    std::string content;
    for (int number = 0; content.size() < 5 << 19; ++number) content += std::to_string(number);
    folder.write("a", content);
    auto options = folder.options();
    options.max_retries = 1;
    options.standby_host = "127.0.0.3"; // No NameNode is there, so a change to it would fail the read.
    dp::hdfs_storage const hdfs(options);
    auto const wrong_reads = [&](std::size_t reads) {
        int wrong = 0;
        for (std::size_t turn = 0; turn < reads; ++turn) {
            auto const offset = turn * 1'000'003 % (content.size() - 100);
            wrong += read_text(hdfs, "a", offset, 100) == content.substr(offset, 100) ? 0 : 1;
        }
        return wrong;
    };
    CHECK(wrong_reads(10) == 0);
    CHECK(hdfs.stats().retries == 0);
    std::uint64_t dead = 0;
    for (auto const* node : {"datanode", "datanode2"}) {
        REQUIRE(::kill(hdfs_process(node), SIGKILL) == 0);
        CHECK(wrong_reads(60) == 0);
        CHECK(hdfs.stats().retries == ++dead);
    }
}
