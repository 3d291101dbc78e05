#include "processes.hpp"

#include <dataparallel/comm/rank_zero.hpp>
#include <dataparallel/testing/check_communicator.hpp>

#include <support/files.hpp>

#include <sys/statvfs.h>

#include <ctime>

using namespace std::chrono_literals;

TEST_CASE("shared memory conforms, through buffers of any size") {
    auto const [ranks, buffer_bytes, max_bytes] =
        GENERATE(table<int, int, int>({{1, 128, 5000}, {2, 256 << 10, 1'100'000}, {3, 128, 5000}, {8, 8192, 50'000}}));
    dp::testing::check_communicator_options const options{.max_bytes = max_bytes};
    CHECK_NOTHROW(dp::run_local_ranks({.ranks = ranks, .buffer_bytes = buffer_bytes},
                                      [&](any_comm& comm) { dp::testing::check_communicator(comm, options); }));
}

TEST_CASE("sums on shared memory have the same bits from run to run") {
    scratch_folder const folder;
    for (int run = 0; run < 3; ++run) {
        dp::run_local_ranks({.ranks = 5}, [&](any_comm& comm) {
            std::vector<float> values(30'000);
            for (std::size_t at = 0; at < values.size(); ++at)
                values[at] = 1 / (static_cast<float>(at) + 0.37F * static_cast<float>(comm.rank() + 1));
            if (comm.rank() == run) std::this_thread::sleep_for(5ms);
            dp::all_reduce(comm, values, dp::op::sum);
            if (comm.rank() == run) write_file(folder / std::to_string(run), dp::detail::encode(values));
        });
        CHECK((read_file(folder / std::to_string(run)) == read_file(folder / "0")));
    }
}

TEST_CASE("processes meet by name in any order, in a private segment that is then gone") {
    auto const job = new_job_name();
    int const first = GENERATE(0, 1);
    child_process early(member_of({.name = job, .rank = first, .ranks = 2}));
    wait_for_first_rank(job);
    using std::filesystem::perms;
    CHECK(std::filesystem::status(segment_of(job)).permissions() == (perms::owner_read | perms::owner_write));
    dp::shm_communicator comm({.name = job, .rank = 1 - first, .ranks = 2});
    CHECK(segments_of(job) == 0);
    CHECK(dp::all_reduce(comm, 1, dp::op::sum) == 2);
    CHECK(early.error().empty());
}

TEST_CASE("one name serves job after job with no pause") {
    auto const job = new_job_name();
    auto const many_jobs = [&](int rank) {
        return [=] {
            for (int run = 0; run < 50; ++run) member_of({.name = job, .rank = rank, .ranks = 3})();
        };
    };
    std::array<child_process, 3> ranks{child_process(many_jobs(0)), child_process(many_jobs(1)),
                                       child_process(many_jobs(2))};
    for (auto& rank : ranks) CHECK(rank.error().empty());
}

TEST_CASE("a communicator outlives the thread that made it, and a fork of its process") {
    auto const job = new_job_name();
    child_process other([&] {
        std::optional<dp::shm_communicator> comm;
        std::thread([&] { comm.emplace(dp::shm_communicator_options{.name = job, .rank = 1, .ranks = 2}); }).join();
        ensure(child_process([&] { comm.reset(); }).error().empty());
        std::this_thread::sleep_for(120ms); // long enough for the other rank to check on this one
        if (comm) dp::barrier(*comm);
    });
    CHECK_NOTHROW(dp::barrier(dp::shm_communicator({.name = job, .rank = 0, .ranks = 2})));
    CHECK(other.error().empty());
}

TEST_CASE("a rank that waits without a deadline sleeps") {
    CHECK_NOTHROW(dp::run_local_ranks({.ranks = 2}, [](any_comm& comm) {
        std::clock_t const start = std::clock();
        dp::from_rank_zero(comm, [] { std::this_thread::sleep_for(1s); });
        ensure(std::clock() - start < CLOCKS_PER_SEC / 10);
    }));
}

TEST_CASE("ranks that contradict one another all get the error") {
    auto const job = new_job_name();
    child_process first(member_of({.name = job, .rank = 0, .ranks = 3}));
    wait_for_first_rank(job);
    auto const [rank, ranks, buffer_bytes, cause] =
        GENERATE(table<int, int, int, std::string>({{0, 3, 256 << 10, "two processes claim rank 0"},
                                                    {3, 4, 256 << 10, "rank 3 says that ranks is 4 but another says 3"},
                                                    {1, 3, 128, "buffer_bytes is 128"}}));
    dp::shm_communicator_options const second{.name = job, .rank = rank, .ranks = ranks, .buffer_bytes = buffer_bytes};
    CHECK_THAT(error_of(member_of(second)), says(cause));
    CHECK_THAT(first.error(), says(cause));
    CHECK(segments_of(job) == 0);
}

TEST_CASE("raw gathers of different sizes break shared memory on every rank") {
    auto const [size_0, size_1] = GENERATE(table<std::size_t, std::size_t>({{0, 1}, {8, 1000}, {100, 1000}}));
    std::array const sizes{size_0, size_1};
    CHECK_THROWS_WITH(dp::run_local_ranks({.ranks = 2},
                                          [&](any_comm& comm) {
                                              std::vector<std::byte> mine(sizes[static_cast<std::size_t>(comm.rank())]);
                                              std::vector<std::byte> all(2 * mine.size());
                                              ensure(!error_of([&] { comm.all_gather(mine, all); }).empty());
                                              dp::barrier(comm);
                                          }),
                      says("rank 1 sends " + std::to_string(size_1) + " bytes"));
}

TEST_CASE("ranks that never join are named at the deadline") {
    auto const job = new_job_name();
    CHECK_THAT(error_of(member_of({.name = job, .rank = 1, .ranks = 3, .timeout = 20ms})),
               says("ranks 0, 2 never joined") && says("20 ms"));
    CHECK(segments_of(job) == 0);
}

TEST_CASE("what lies under a job's name is replaced, unless it is not ours to replace") {
    auto const job = new_job_name();
    auto const alone = member_of({.name = job});
    auto const plant = [&](std::string const& content, int mode) {
        write_file(segment_of(job), content);
        std::filesystem::permissions(segment_of(job), static_cast<std::filesystem::perms>(mode));
    };
    plant("", 0644);
    CHECK_THAT(error_of(alone), says("not private"));
    plant('\3' + std::string(4095, '\0'), 0600);
    CHECK_THAT(error_of(alone), says("format version 3"));
    for (auto const& debris :
         {std::string("x"), std::string(4096, '\0'), '\1' + std::string(7, '\0') + std::string(4088, '\xff'),
          '\2' + std::string(7, '\0') + std::string(4088, '\xff')}) {
        plant(debris, 0600);
        CHECK(error_of(alone).empty());
    }
    CHECK(segments_of(job) == 0);
}

TEST_CASE("too little shared memory is an error with the bytes needed") {
    struct statvfs room{};
    REQUIRE(::statvfs("/dev/shm", &room) == 0);
    if (room.f_blocks == 0 || room.f_blocks * room.f_frsize >= 1ULL << 40) {
        WARN("skipped: /dev/shm has room for the largest segment");
        return;
    }
    auto const job = new_job_name();
    CHECK_THAT(error_of(member_of({.name = job, .ranks = 1024, .buffer_bytes = 1 << 30})),
               says("cannot reserve 109951") && says("No space left"));
    CHECK(segments_of(job) == 0);
}

TEST_CASE("the options of shared memory are checked") {
    auto const refusal = [](dp::shm_communicator_options const& options) {
        return error_of<dp::config_error>(member_of(options));
    };
    for (auto const& name : {std::string(), std::string("../x"), std::string("a\0b", 3), std::string(201, 'x')})
        CHECK_THAT(refusal({.name = name}), says("shm: name is") && says("1 to 200 bytes"));
    CHECK_THAT(refusal({.name = "x", .rank = 2, .ranks = 2}), says("rank is 2"));
    CHECK_THAT(refusal({.name = "x", .ranks = 1025}), says("the limit is 1024"));
    CHECK_THAT(refusal({.name = "x", .timeout = 0ms}), says("timeout is 0"));
    CHECK_THAT(refusal({.name = "x", .buffer_bytes = 100}), says("buffer_bytes is 100"));
    CHECK_THROWS_WITH(dp::run_local_ranks({.ranks = 0}, [](any_comm& /*comm*/) {}), says("ranks is 0"));
}

TEST_CASE("large broadcasts are intact by every route and at any alignment") {
    CHECK_NOTHROW(dp::run_local_ranks({.ranks = 3}, [](any_comm& comm) {
        std::vector<char> sent((2 << 20) + 77);
        for (std::size_t at = 0; at < sent.size(); ++at) sent[at] = static_cast<char>(dp::detail::mix(at) | 1);
        for (std::size_t call = 0; call < 7; ++call) { // the first six try the three routes
            std::size_t const offset = 1 + 9 * call + static_cast<std::size_t>(comm.rank());
            std::vector<char> room(sent.size() + 128);
            auto const place = std::span(room).subspan(offset, sent.size());
            if (comm.rank() == 1) std::memcpy(place.data(), sent.data(), sent.size());
            dp::broadcast(comm, place, 1);
            ensure(std::memcmp(place.data(), sent.data(), sent.size()) == 0);
            ensure(room[offset - 1] == 0 && room[offset + sent.size()] == 0);
        }
    }));
}

TEST_CASE("a broadcast takes the fastest route, and notices when that changes") {
    dp::detail::route_chooser chooser;
    for (auto const fastest : {dp::detail::copy_route::all_stream, dp::detail::copy_route::cached}) {
        int taken = 0;
        for (int call = 0; call < 200; ++call) {
            auto const route = chooser.next();
            chooser.record(route, route == fastest ? 1ms : 2ms, 1 << 20);
            taken += route == fastest ? 1 : 0;
        }
        CHECK(taken > 160);
    }
}
