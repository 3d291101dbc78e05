#include "support.hpp"

#include <dataparallel/comm/shm_backend.hpp>
#include <dataparallel/testing/check_communicator.hpp>
#include <dataparallel/torch/gloo_backend.hpp>

#include <filesystem>
#include <fstream>
#include <future>
#include <map>

namespace {

using variables = std::map<std::string, std::string>;

/// Connects a thread for each environment, on loopback. Gives what each threw: empty if it joined.
std::vector<std::string> connect_threads(std::vector<variables> const& ranks, variables const& common = {},
                                         std::chrono::milliseconds timeout = std::chrono::minutes(1)) {
    auto const run = [&](variables mine) -> std::string {
        mine.insert(common.begin(), common.end());
        mine.insert({{"MASTER_ADDR", "127.0.0.1"}, {"MASTER_PORT", "29520"}, {"WORLD_SIZE", "2"}});
        auto const lookup = [&](char const* name) { return mine.contains(name) ? mine.at(name).c_str() : nullptr; };
        try {
            auto const comm = dp::connect({dp::gloo_backend()}, {.timeout = timeout, .environment = lookup});
            dp::barrier(dp::subgroup(comm, 0));
            return "";
        } catch (dp::error const& problem) {
            return problem.what();
        }
    };
    std::vector<std::future<std::string>> threads;
    threads.reserve(ranks.size());
    for (auto const& mine : ranks) threads.push_back(std::async(std::launch::async, run, mine));
    std::vector<std::string> errors;
    errors.reserve(ranks.size());
    for (auto& thread : threads) errors.push_back(thread.get());
    return errors;
}

variables as_rank(int rank) { return {{"RANK", std::to_string(rank)}}; }

} // namespace

TEST_CASE("ranks meet in an agent's store, whatever earlier attempts left there") {
    c10d::TCPStoreOptions options{.port = 29521, .isServer = true, .useLibUV = false};
    options.masterListenFd = dp::detail::listen_at({"127.0.0.1", options.port});
    c10d::TCPStore const agent("127.0.0.1", options);
    auto const attempt = [](std::vector<variables> const& ranks, char const* size, int milliseconds = 60'000) {
        return connect_threads(
            ranks, {{"TORCHELASTIC_USE_AGENT_STORE", "True"}, {"MASTER_PORT", "29521"}, {"WORLD_SIZE", size}},
            std::chrono::milliseconds(milliseconds));
    };
    CHECK(attempt({as_rank(0), as_rank(1)}, "2") == std::vector<std::string>(2));
    CHECK_THAT(attempt({as_rank(0)}, "3", 200)[0], says("ranks 1, 2 of 3 did not come within 200 ms"));
    CHECK_THAT(attempt({as_rank(1)}, "3", 200)[0], says("rank 0 has left, or did not come"));
    for (auto const& text : attempt({as_rank(0), as_rank(1), as_rank(1)}, "3"))
        CHECK_THAT(text, says("two processes claim rank 1"));
    CHECK(attempt({as_rank(2), as_rank(1), as_rank(0)}, "3") == std::vector<std::string>(3));
}

TEST_CASE("a wrong set-up of Gloo is an error that gives the remedy") {
    for (auto const& text : connect_threads({as_rank(0), {{"RANK", "1"}, {"WORLD_SIZE", "3"}}}))
        CHECK_THAT(text, says("rank 1 says that there are 3 ranks but rank 0 says 2"));
    for (auto const& text : connect_threads({as_rank(0), as_rank(1)}, {{"GLOO_SOCKET_IFNAME", "absent"}}))
        CHECK_THAT(text, says("absent") && says("set GLOO_SOCKET_IFNAME"));
    auto const alone = [](variables const& settings) { return connect_threads({as_rank(0)}, settings)[0]; };
    CHECK_THAT(alone({{"MASTER_ADDR", ""}}), says("Gloo needs MASTER_ADDR"));
    CHECK_THAT(alone({{"MASTER_PORT", "70000"}}), says("MASTER_PORT is 70000"));
    CHECK_THAT(alone({{"MASTER_PORT", "http"}}), says("MASTER_PORT is \"http\""));

    int const taken = dp::detail::listen_at({"127.0.0.1", 29522}).value_or(-1);
    CHECK_THAT(alone({{"MASTER_PORT", "29522"}}), says("cannot serve a store at 127.0.0.1:29522"));
    ::close(taken);
}

TEST_CASE("one rank of a job that launchers.sh starts", "[.launched]") {
    std::vector const backends{dp::gloo_backend(), dp::shm_backend()};
    auto const comm = dp::connect(backends, {.timeout = std::chrono::minutes(2)});
    char const* const marker = std::getenv("FAIL_ONCE");
    bool const fails = marker != nullptr && !std::filesystem::exists(marker);
    dp::testing::check_communicator(comm, {.max_bytes = 100});
    if (comm.rank() == 0)
        std::ofstream(std::getenv("JOINED_JOBS"), std::ios::app)
            << (dp::chosen_backend(backends) == dp::backend_kind::shm ? "shm:" : "gloo:") << comm.size() << '\n';
    dp::barrier(comm);
    if (!fails) return;
    if (comm.rank() == comm.size() - 1)
        std::ofstream(marker) << "failed";
    else
        std::this_thread::sleep_for(std::chrono::minutes(2)); // until the agent ends this process
    FAIL("the first attempt fails");
}
