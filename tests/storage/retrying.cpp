#include "forked.hpp"
#include "read_text.hpp"

#include <dataparallel/storage/local.hpp>
#include <dataparallel/storage/retrying.hpp>
#include <dataparallel/testing/check_storage.hpp>
#include <dataparallel/testing/memory_storage.hpp>

#include <support/catch.hpp>
#include <support/files.hpp>

#include <atomic>
#include <chrono>
#include <functional>
#include <system_error>
#include <thread>
#include <typeinfo>
#include <vector>

using namespace std::chrono_literals;

namespace {

/// A user's storage with one file of four bytes. Every call first runs `before`, which may throw.
struct users_storage {
    std::function<void()> before;

    std::vector<dp::file_info> list(std::string_view) const { return {stat("a")}; }
    dp::file_info stat(std::string_view) const {
        before();
        return {"a", 4, 0};
    }
    void read(std::string_view, std::uint64_t offset, std::span<std::byte> out) const {
        before();
        if (offset + out.size() > 4) throw std::runtime_error("status 416");
    }
};

dp::testing::memory_storage failing_memory(dp::count times) {
    dp::testing::memory_storage memory;
    memory.write("a", "abcd");
    memory.fail_reads("a", times);
    return memory;
}

} // namespace

TEST_CASE("a retrying storage keeps the contract, and retries none of its refusals") {
    scratch_folder const folder;
    dp::retrying_storage const disk(dp::local_storage({.root = folder.path()}));
    dp::testing::check_storage(disk, [&](auto& name, auto& content) { write_file(folder / name, content); });
    CHECK_THROWS_AS(disk.stat("absent"), dp::missing_file_error);
    CHECK_THROWS_WITH(disk.list("../a"), says("not a name below the root"));
    CHECK(disk.stats().retries == 0);
}

TEST_CASE("by default retries are limited by time, and max_retries limits their number") {
    dp::retrying_storage const patient(failing_memory(7), {.retry_delay = 1ms});
    CHECK(read_text(patient, "a", 1, 2) == "bc");
    CHECK(patient.stats().retries == 7);
    for (int const most : {0, 4, 6}) {
        dp::retrying_storage const limited(failing_memory(7), {.max_retries = most, .retry_delay = 1ms});
        CHECK_THROWS_WITH(read_text(limited, "a", 0, 4),
                          says(std::to_string(most + 1) + " attempt") && says("made to fail"));
    }
}

TEST_CASE("no wait outlasts the budget") {
    dp::retrying_storage const storage(failing_memory(dp::no_limit), {.retry_delay = 1h, .retry_budget = 30ms});
    CHECK_THROWS_WITH(read_text(storage, "a", 0, 4), says("2 attempts") && says("retry_budget of 30 ms"));
    auto const most = std::chrono::milliseconds::max();
    CHECK(read_text(dp::retrying_storage(failing_memory(1), {.retry_delay = 0ms, .retry_budget = most}), "a", 0, 1) ==
          "a");
    CHECK_THROWS_WITH(dp::retrying_storage(storage, {.retry_budget = -1ms}), says("retry_budget is -1"));
    CHECK_THROWS_WITH(dp::retrying_storage(storage, {.retry_delay = -2ms}), says("retry_delay is -2"));
}

TEST_CASE("each wait is at least twice the plain one before it") {
    std::vector<std::chrono::steady_clock::time_point> calls;
    dp::retrying_storage const storage(users_storage{[&] {
                                           calls.push_back(std::chrono::steady_clock::now());
                                           if (calls.size() < 5) throw std::runtime_error("busy");
                                       }},
                                       {.retry_delay = 5ms});
    CHECK(storage.list("").size() == 1);
    REQUIRE(calls.size() == 5);
    for (std::size_t k = 1; k < calls.size(); ++k) CHECK(calls[k] - calls[k - 1] >= 5ms * (1 << (k - 1)));
}

TEST_CASE("a storage that never worked, or has used up a budget, gets only a few retries") {
    int failures = 0;
    dp::retrying_storage const storage(users_storage{[&] {
                                           if (failures-- > 0) throw std::runtime_error("no route");
                                       }},
                                       {.retry_delay = 1ms, .retry_budget = 1s});
    auto const stat_after = [&](int count) {
        failures = count;
        return storage.stat("a");
    };
    CHECK_THROWS_WITH(stat_after(5), says("5 attempts: no route"));
    stat_after(0);
    CHECK_NOTHROW(stat_after(5));
    CHECK_THROWS_WITH(stat_after(1'000), says("retry_budget"));
    CHECK_THROWS_WITH(stat_after(5), says("5 attempts: no route"));
    stat_after(0);
    CHECK_NOTHROW(stat_after(5));
}

TEST_CASE("a user's permanent errors are thrown as they are") {
    auto const retries = []<class Error>(Error const& failure, dp::retrying_storage_options options = {}) {
        options.retry_delay = 1ms;
        options.max_retries = 2;
        dp::retrying_storage const storage(users_storage{[&] { throw failure; }}, options);
        try {
            read_text(storage, "a", 0, 4);
        } catch (std::exception const& last) {
            if (storage.stats().retries == 0)
                CHECK(typeid(last) == typeid(Error));
            else
                CHECK_THROWS_AS(std::rethrow_if_nested(last), Error);
        }
        return storage.stats().retries;
    };
    CHECK(retries(dp::missing_file_error("gone")) == 0);
    CHECK(retries(dp::config_error("no key")) == 0);
    CHECK(retries(std::out_of_range("bug")) == 0);
    CHECK(retries(std::system_error(EACCES, std::system_category())) == 0);
    CHECK(retries(std::system_error(ECONNRESET, std::system_category())) == 2);
    auto const is_busy = [](std::exception const& failure) { return std::string_view(failure.what()) == "busy"; };
    CHECK(retries(dp::storage_error("denied"), {.is_transient = is_busy}) == 0);
    CHECK(retries(std::out_of_range("busy"), {.is_transient = is_busy}) == 2);

    dp::retrying_storage const storage(users_storage{[] {}});
    CHECK_THROWS_WITH(read_text(storage, "a", 3, 2), says("'a' has 4 bytes"));
    CHECK(storage.stats().retries == 0);
}

TEST_CASE("local, memory and retrying storages work in a child that is forked while they are in use") {
    scratch_folder const folder;
    write_file(folder / "a", "abcd");
    dp::local_storage const disk({.root = folder.path()});
    auto memory = failing_memory(0);
    for (int file = 0; file < 1000; ++file) memory.write(std::to_string(file), "");
    dp::retrying_storage const retrying(memory, {.retry_delay = 1ms});
    std::atomic<bool> is_over = false;
    std::thread lister([&] {
        for (; !is_over; std::this_thread::sleep_for(100us)) retrying.list("");
    });
    for (int round = 0; round < 10; ++round)
        CHECK(holds_in_child([&] {
            memory.fail_reads("a", 1);
            return read_text(retrying, "a", 0, 4) == read_text(disk, "a", 0, 4) && retrying.stats().retries == 1;
        }));
    is_over = true;
    lister.join();
    CHECK(retrying.stats().retries == 0);
}
