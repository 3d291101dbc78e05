// What a real HDFS does too seldom or too slowly for a test, from a scripted server.

#include "forked.hpp"
#include "read_text.hpp"
#include "scripted_server.hpp"

#include <dataparallel/storage/hdfs.hpp>

#include <support/catch.hpp>

#include <latch>
#include <optional>

using namespace std::chrono_literals;

namespace {

using dp::detail::message;

std::string remote_exception(int status, std::string_view name, std::string_view text = "it failed") {
    return http_reply(status, message(R"({"RemoteException":{"exception":")", name, R"(","message":")", text, "\"}}"));
}

std::string const ten_byte_status =
    http_reply(200, R"({"FileStatus":{"length":10,"modificationTime":5,"pathSuffix":"","type":"FILE"}})");

/// Gives its answers to reads in turn, the last for ever, and says that any file has ten bytes.
auto in_turn(std::vector<std::string> answers) {
    return [answers = std::move(answers), next = std::size_t{0}](scripted_request const& request) mutable {
        if (request.has("GETFILESTATUS")) return ten_byte_status;
        return answers[std::min(next++, answers.size() - 1)];
    };
}

dp::hdfs_storage_options options_for(scripted_server const& server) {
    return {.host = "127.0.0.1", .port = server.port(), .max_retries = 2, .retry_delay = std::chrono::milliseconds(1)};
}

/// With no limit on the number of retries.
dp::hdfs_storage_options patient_options_for(scripted_server const& server) {
    return {.host = "127.0.0.1", .port = server.port(), .retry_delay = 1ms};
}

std::string redirect_to(std::string_view host, scripted_server const& data_node) {
    return http_reply(307, "", 0, message("Location: http://", host, ':', data_node.port(), "/webhdfs/v1/f?x\r\n"));
}

std::string entry_text(std::string_view name, std::string_view type = "FILE", std::string_view length = "1") {
    return message(R"({"length":)", length, R"(,"modificationTime":5,"pathSuffix":")", name, R"(","type":")", type,
                   "\"}");
}

std::string entries_text(std::string_view entries) {
    return message(R"({"FileStatuses":{"FileStatus":[)", entries, "]}}");
}

std::string page_reply(std::string_view entries, int remaining) {
    return http_reply(200, message(R"({"DirectoryListing":{"partialListing":)", entries_text(entries),
                                   R"(,"remainingEntries":)", remaining, "}}"));
}

} // namespace

TEST_CASE("a short body is resumed where it broke off") {
    scripted_server const server(
        in_turn({http_reply(200, "012", 10, closing), http_reply(200, "3456"), http_reply(200, "789")}));
    dp::hdfs_storage const hdfs(options_for(server));
    CHECK(read_text(hdfs, "f", 0, 10) == "0123456789");
    CHECK_THAT(server.targets()[1], says("offset=3&length=7"));
    CHECK_THAT(server.targets().back(), says("offset=7&length=3"));
    CHECK((hdfs.stats().retries == 2 && hdfs.stats().bytes == 10));
}

TEST_CASE("retries are bounded, unless each gains a mebibyte") {
    scripted_server const trickle(in_turn({http_reply(200, "x", 10, closing)}));
    CHECK_THROWS_WITH(read_text(dp::hdfs_storage(options_for(trickle)), "f", 0, 10),
                      says("'/f'") && says("3 attempts"));
    CHECK(trickle.targets().size() == 3);

    std::string const mebibyte(1 << 20, 'x');
    scripted_server const bursts(in_turn({http_reply(200, mebibyte, 9 << 20, closing)}));
    CHECK(read_text(dp::hdfs_storage(options_for(bursts)), "f", 0, 5 << 20).find(' ') == std::string::npos);
}

TEST_CASE("a server that stalls after its header is left at the deadline") {
    scripted_server const server(in_turn({http_reply(200, "01", 10)}));
    auto options = options_for(server);
    options.timeout = std::chrono::milliseconds(50);
    CHECK_THROWS_WITH(read_text(dp::hdfs_storage(options), "f", 0, 10), says("3 attempts"));
}

TEST_CASE("only failures that may pass are retried, and an error's body is never data") {
    auto const attempts = [](std::string const& answer, std::string const& expected) {
        scripted_server const server(in_turn({answer}));
        dp::hdfs_storage const hdfs(options_for(server));
        CHECK_THROWS_WITH(read_text(hdfs, "f", 0, 4), says(expected));
        return hdfs.stats().retries + 1;
    };
    CHECK(attempts(remote_exception(403, "AccessControlException"), "permissions") == 1);
    CHECK(attempts(remote_exception(403, "StandbyException"), "set standby_host") == 3);
    CHECK(attempts(remote_exception(403, "IOException", "Failed to find datanode"), "find datanode") == 3);
    CHECK(attempts(remote_exception(404, "FileNotFoundException"), "FileNotFound") == 1);
    CHECK(attempts(http_reply(503, "busy"), "503") == 3);
    CHECK(attempts(http_reply(401, "<html>"), "kerberos") == 1);
    CHECK(attempts(http_reply(404, R"({"RemoteException":[7]})"), "9870") == 1);
    CHECK(attempts(http_reply(200, "0123456789"), "more than was asked for") == 1);
    CHECK(attempts(http_reply(307, "", 0, "Location: /again\r\n"), "circle") == 1);
}

TEST_CASE("an answer that is not WebHDFS's is named") {
    for (auto const* body : {"<html>", "{}", R"({"FileStatuses":{"FileStatus":[{"length":"x"}]}})"}) {
        scripted_server const server(in_turn({http_reply(200, body)}));
        CHECK_THROWS_WITH(dp::hdfs_storage(options_for(server)).list(""), says("not that of WebHDFS"));
    }
}

TEST_CASE("a standby NameNode hands over to the other, which is then asked first") {
    scripted_server const standby([](auto&) { return remote_exception(403, "StandbyException"); });
    scripted_server const active(in_turn({http_reply(200, "ab")}), "127.0.0.2", standby.port());
    auto options = options_for(standby);
    options.standby_host = "127.0.0.2";
    dp::hdfs_storage const hdfs(options);
    CHECK(read_text(hdfs, "f", 0, 2) == "ab");
    CHECK(hdfs.stat("f") == dp::file_info{"f", 10, 5'000'000});
    CHECK(standby.targets().size() == 1);
    CHECK(active.connections() == 1);
}

TEST_CASE("names and credentials stay text in a URL, and a token stays out of messages") {
    scripted_server const data_node(in_turn({http_reply(200, "ab"), remote_exception(403, "InvalidToken", "s3cr&t")}));
    scripted_server const name_node([&](auto&) {
        return http_reply(307, "", 0,
                          message("Location: http://127.0.0.1:", data_node.port(), "/webhdfs/v1/r/a+b?x\r\n"));
    });
    auto options = options_for(name_node);
    options.root = "/r/";
    options.user = "me&op=DELETE";
    CHECK(read_text(dp::hdfs_storage(options), "a+b", 0, 2) == "ab");
    CHECK(name_node.targets()[0] == "/webhdfs/v1/r/a%2Bb?op=OPEN&offset=0&length=2&user.name=me%26op%3DDELETE");
    CHECK(data_node.targets()[0] == "/webhdfs/v1/r/a%2Bb?x");
    options.delegation_token = "s3cr&t";
    CHECK_THROWS_WITH(read_text(dp::hdfs_storage(options), "a", 0, 2), says("InvalidToken") && !says("s3cr"));
    CHECK_THAT(name_node.targets()[1], says("&delegation=s3cr%26t") && !says("user.name"));
}

TEST_CASE("https to a plain port is an error that says what to check") {
    scripted_server const server(in_turn({""}));
    auto options = options_for(server);
    options.https = true;
    options.max_retries = 0;
    CHECK_THROWS_WITH(dp::hdfs_storage(options).stat("f"), says("https://127.0.0.1") && says("check host, port"));
}

TEST_CASE("HDFS options are checked when the storage is made") {
    CHECK_THROWS_WITH(dp::hdfs_storage({}), says("host is empty"));
    CHECK_THROWS_WITH(dp::hdfs_storage({.host = "hdfs://localhost:8020"}), says("alone"));
    CHECK_THROWS_WITH(dp::hdfs_storage({.host = "localhost:9870"}), says("alone"));
    CHECK_THROWS_WITH(dp::hdfs_storage({.host = "localhost", .port = 70000}), says("70000"));
    CHECK_THROWS_WITH(dp::hdfs_storage({.host = "localhost", .root = "data"}), says("starts with '/'"));
    CHECK_THROWS_WITH(dp::hdfs_storage({.host = "localhost", .root = "/a/../b"}), says("'..'"));
    CHECK_THROWS_WITH(dp::hdfs_storage({.host = "localhost", .timeout = {}}), says("timeout is 0"));
    CHECK_NOTHROW(dp::hdfs_storage({.host = "::1"}));
}

TEST_CASE("a page with status 200 is never data, whatever its length") {
    std::string const typed = "Content-Type: text/html; charset=utf-8\r\n";
    std::string const data = http_reply(200, "<html>6789", 0, "Content-Type: Application/Octet-Stream;x=y\r\n");
    for (auto const& page :
         {http_reply(200, "Wait", 0, typed), http_reply(200, "Wait a bit", 0, typed),
          http_reply(200, "Wait a bit longer", 0, typed), http_reply(200, "Wait", 10, typed + closing),
          http_reply(200, "{\"a\":1234}", 0, "Content-Type: application/json\r\n"), http_reply(200, "\n<HTML>Oh"),
          http_reply(200, "<!DOCTYPE html>")}) {
        CAPTURE(page);
        scripted_server const once(in_turn({page, data}));
        dp::hdfs_storage const hdfs(patient_options_for(once));
        CHECK(read_text(hdfs, "f", 0, 10) == "<html>6789");
        CHECK_THAT(once.targets().back(), says("offset=0&length=10"));
        CHECK((hdfs.stats().retries == 1 && hdfs.stats().bytes == 10));
        scripted_server const always(in_turn({page}));
        CHECK_THROWS_WITH(read_text(dp::hdfs_storage(patient_options_for(always)), "f", 0, 10),
                          says("5 attempts") && says("not that of WebHDFS"));
    }
}

TEST_CASE("a body without a type is not data from a server that gives types") {
    std::string const typed = "Content-Type: application/octet-stream\r\n";
    std::string const data = http_reply(200, "0123456789", 0, typed);
    scripted_server const server(in_turn({http_reply(200, "Busy"), http_reply(200, "456789", 0, typed), data,
                                          http_reply(200, "Wait a bit"), data, http_reply(200, "Wait a bit")}));
    dp::hdfs_storage const hdfs(options_for(server));
    CHECK(read_text(hdfs, "f", 0, 10) == "0123456789"); // The type shows only after "Busy" was taken.
    CHECK(read_text(hdfs, "f", 0, 10) == "0123456789");
    CHECK_THROWS_WITH(read_text(hdfs, "f", 0, 10), says("without a content type"));
}

TEST_CASE("a listing or a status that is not one is retried, and none of it is kept") {
    auto const good = entries_text(entry_text("a"));
    for (auto const& body : {std::string("<html>Wait</html>"), good.substr(0, good.size() - 2),
                             std::string(R"({"FileStatuses":{"FileStatus":null}})"), entries_text("{}"),
                             entries_text(entry_text("b") + ',' + entry_text("../c")),
                             entries_text(entry_text("b", "FILE", "-1")), entries_text(entry_text("b", "OTHER"))}) {
        CAPTURE(body);
        scripted_server const server([&, calls = 0](scripted_request const& request) mutable {
            if (calls++ % 2 == 0) return http_reply(200, body);
            return request.has("GETFILESTATUS") ? ten_byte_status : http_reply(200, good);
        });
        dp::hdfs_storage const hdfs(patient_options_for(server));
        CHECK(hdfs.list("") == std::vector{dp::file_info{"a", 1, 5'000'000}});
        CHECK(hdfs.stat("f").size == 10);
        CHECK(hdfs.stats().retries == 2);
    }
}

TEST_CASE("a folder is listed in pages, and a failed page is asked for again") {
    scripted_server const server(
        in_turn({page_reply(entry_text("a") + ',' + entry_text("b&c d"), 2), http_reply(503, ""),
                 page_reply(entry_text("e"), 1), page_reply(entry_text("f"), 0)}));
    auto const files = dp::hdfs_storage(options_for(server)).list("d");
    REQUIRE(files.size() == 4);
    CHECK((files[1].name == "d/b&c d" && files[3].name == "d/f"));
    std::string const first = "/webhdfs/v1/d/?op=LISTSTATUS_BATCH";
    CHECK(server.targets() == std::vector{first, first + "&startAfter=b%26c%20d", first + "&startAfter=b%26c%20d",
                                          first + "&startAfter=e"});

    for (auto const& entries : {entry_text("a"), std::string()}) {
        scripted_server const stuck(in_turn({page_reply(entries, 1)}));
        CHECK_THROWS_WITH(dp::hdfs_storage(options_for(stuck)).list(""), says("does not get past"));
    }
}

TEST_CASE("a server without pages is asked for them once, and a temporary folder may vanish from a listing") {
    std::atomic<char const*> vanishing = "_temporary";
    scripted_server const server([&](scripted_request const& request) {
        if (request.has("LISTSTATUS_BATCH")) return remote_exception(400, "IllegalArgumentException");
        if (!request.has("v1/?")) return remote_exception(404, "FileNotFoundException");
        return http_reply(200, entries_text(entry_text(vanishing.load(), "DIRECTORY") + ',' + entry_text("a")));
    });
    dp::hdfs_storage const hdfs(options_for(server));
    CHECK(hdfs.list("").size() == 1);
    CHECK((server.targets().size() == 3 && hdfs.stats().retries == 0));
    vanishing = "train";
    CHECK_THROWS_AS(hdfs.list(""), dp::missing_file_error);
}

TEST_CASE("a failed DataNode is excluded by name and address, on the same NameNode, until no other has the block") {
    std::atomic<bool> is_first_well = false;
    scripted_server const first([&](auto&) { return is_first_well ? http_reply(200, "cd") : hang_up; });
    scripted_server const second(in_turn({http_reply(200, "ab")}), "127.0.0.2");
    scripted_server const name_node([&](scripted_request const& request) {
        if (!request.has("excludedatanodes")) return redirect_to("localhost", first);
        if (request.has("single")) return remote_exception(403, "IOException", "No active nodes contain this block");
        return redirect_to("127.0.0.2", second);
    });
    scripted_server const other_name_node(in_turn({""}), "127.0.0.2", name_node.port());
    auto options = options_for(name_node);
    options.standby_host = "127.0.0.2";
    dp::hdfs_storage const hdfs(options);
    for (int turn = 0; turn < 3; ++turn) CHECK(read_text(hdfs, "f", 0, 2) == "ab");
    CHECK_THAT(name_node.targets()[1], says("&excludedatanodes=localhost,127.0.0.1"));
    is_first_well = true;
    CHECK(read_text(hdfs, "single", 0, 2) == "cd");
    CHECK((hdfs.stats().retries == 1 && other_name_node.connections() == 0));
}

TEST_CASE("a server that never answered is given up soon, and one that did is waited for") {
    std::atomic<int> failures = 0;
    scripted_server const data_node([&](auto&) { return failures-- > 0 ? hang_up : http_reply(200, "ab"); });
    scripted_server const name_node([&](scripted_request const& request) {
        if (request.has("OPEN")) return redirect_to("127.0.0.1", data_node);
        return failures-- > 0 ? hang_up : ten_byte_status;
    });
    dp::hdfs_storage const hdfs(patient_options_for(name_node));
    for (auto const& call :
         {std::function([&] { hdfs.stat("f"); }), std::function([&] { read_text(hdfs, "f", 0, 2); })}) {
        failures = 7;
        CHECK_THROWS_WITH(call(), says("5 attempts"));
        failures = 0;
        call();
        failures = 7;
        CHECK_NOTHROW(call());
    }
}

TEST_CASE("the defaults outlast a failover of ten seconds", "[slow]") {
    auto const end = std::chrono::steady_clock::now() + 10s;
    scripted_server const old_active([](auto&) { return hang_up; });
    scripted_server const new_active(
        [&](auto&) {
            return std::chrono::steady_clock::now() < end ? remote_exception(403, "StandbyException")
                                                          : http_reply(200, "ab");
        },
        "127.0.0.2", old_active.port());
    // It starts on the one that comes up, so that the seventh attempt, after about 20 s, is the last.
    dp::hdfs_storage const hdfs({.host = "127.0.0.2", .port = old_active.port(), .standby_host = "127.0.0.1"});
    CHECK(read_text(hdfs, "f", 0, 2) == "ab");
    CHECK(hdfs.stats().retries > 0);
}

TEST_CASE("max_retries is a count, which may be read and copied") {
    dp::hdfs_storage_options options;
    dp::count& limit = options.max_retries;
    limit = static_cast<int>(limit.value());
    CHECK(limit.value() == dp::hdfs_storage_options().max_retries.value());
}

TEST_CASE("a forked child reads HDFS over its own connections, and leaves its parent's alone") {
    scripted_server const server(in_turn({http_reply(200, "ab")}));
    std::optional<dp::hdfs_storage> held(std::in_place, options_for(server));
    dp::hdfs_storage const& hdfs = *held;
    auto const destroy = [&] {
        held.reset();
        return true;
    };
    CHECK(read_text(hdfs, "f", 0, 2) == "ab");
    CHECK(holds_in_child(destroy));
    CHECK(holds_in_child([&] { return read_text(hdfs, "f", 0, 2) == "ab" && destroy(); }));
    CHECK(read_text(hdfs, "f", 0, 2) == "ab");
    CHECK((server.connections() == 2 && hdfs.stats().retries == 0));
}

TEST_CASE("a child does not wait for the lock on the connections that another thread held at the fork") {
    dp::detail::os::per_process<std::mutex> mutex;
    std::latch locked(1);
    std::latch forked(1);
    std::thread holder([&] {
        std::scoped_lock const lock(mutex.get());
        locked.count_down();
        forked.wait();
    });
    locked.wait();
    CHECK(holds_in_child([&] { return mutex.get().try_lock(); }));
    CHECK(!mutex.get().try_lock());
    forked.count_down();
    holder.join();
}
