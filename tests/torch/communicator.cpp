#include "comm/whole_job.hpp"
#include "support.hpp"

#include <dataparallel/testing/check_communicator.hpp>
#include <dataparallel/torch/subgroups.hpp>

#include <future>
#include <latch>
#include <thread>

namespace {

using namespace std::chrono_literals;
using store_pointer = c10::intrusive_ptr<c10d::Store>;
using group_pointer = c10::intrusive_ptr<c10d::Backend>;

group_pointer make_gloo(store_pointer const& store, int rank, int ranks) {
    auto const options = c10d::ProcessGroupGloo::Options::create(2min);
    options->devices = {c10d::ProcessGroupGloo::createDeviceForInterface("lo")};
    return c10::make_intrusive<c10d::ProcessGroupGloo>(store, rank, ranks, options);
}

/// A thread for each rank, joined by Gloo's sockets. Gives what each threw: empty if it returned.
std::vector<std::string> on_gloo(int ranks, std::function<void(group_pointer, store_pointer const&)> const& body) {
    store_pointer const store = c10::make_intrusive<c10d::HashStore>();
    std::vector<std::string> errors(static_cast<std::size_t>(ranks));
    std::latch connected(ranks); // Gloo fails a rank that is still connecting when another leaves.
    std::vector<std::thread> threads;
    threads.reserve(errors.size());
    for (int rank = 0; rank < ranks; ++rank)
        threads.emplace_back([&, rank] {
            try {
                group_pointer group = make_gloo(store, rank, ranks);
                connected.arrive_and_wait();
                body(std::move(group), store);
            } catch (dp::error const& problem) {
                errors[static_cast<std::size_t>(rank)] = problem.what();
            }
        });
    for (auto& thread : threads) thread.join();
    return errors;
}

} // namespace

TEST_CASE("Gloo conforms, with subgroups of subgroups") {
    int const ranks = GENERATE(1, 2, 5);
    auto const errors = on_gloo(ranks, [](group_pointer group, store_pointer const& store) {
        auto const comm = dp::with_subgroups(dp::torch_communicator(std::move(group)), store, make_gloo);
        if (!comm.has_subgroups()) throw dp::error("no subgroups");
        dp::testing::check_communicator(comm);
        dp::testing::check_communicator(dp::subgroup(comm, comm.rank() / 3), {.max_bytes = 100});
    });
    CHECK(errors == std::vector<std::string>(errors.size()));
}

TEST_CASE("a failure frees the ranks that wait in any Gloo group") {
    auto const errors = on_gloo(4, [](group_pointer group, store_pointer const& store) {
        auto const comm = dp::with_subgroups(dp::torch_communicator(std::move(group)), store, make_gloo);
        check_failures_reach_whole_job(comm);
        dp::barrier(comm);
    });
    CHECK(errors == std::vector<std::string>(4));
}

TEST_CASE("a ProcessGroup serves through its back end for the device") {
    auto const errors = on_gloo(2, [](group_pointer const& gloo, store_pointer const& store) {
        auto const group = c10::make_intrusive<c10d::ProcessGroup>(store, gloo->getRank(), 2);
        group->setBackend(c10::kCPU, c10d::ProcessGroup::GLOO, gloo);
        dp::testing::check_communicator(dp::torch_communicator(group));
        dp::torch_communicator const refused(group, {.device = c10::Device("cuda:1")});
    });
    for (auto const& text : errors) CHECK_THAT(text, says("no back end for the device cuda:1"));
}

TEST_CASE("bad arguments of a torch communicator are refused") {
    CHECK_THROWS_WITH(dp::torch_communicator(group_pointer()), says("null"));
    CHECK_THROWS_WITH(dp::torch_communicator(c10::intrusive_ptr<c10d::ProcessGroup>()), says("null"));
    auto const group = make_gloo(c10::make_intrusive<c10d::HashStore>(), 0, 1);
    CHECK_THROWS_WITH(dp::torch_communicator(group, {.timeout = 0ms}), says("timeout is 0 ms"));
    CHECK_THROWS_WITH(dp::with_subgroups(dp::torch_communicator(group), {}, make_gloo), says("null"));
}

TEST_CASE("a group that cannot be made is an error on every rank") {
    auto const errors = on_gloo(3, [](group_pointer group, store_pointer const& store) {
        auto const only_pairs = [](store_pointer const& keys, int rank, int ranks) {
            if (ranks != 2) throw std::runtime_error("not a pair");
            return make_gloo(keys, rank, ranks);
        };
        auto const comm = dp::with_subgroups(dp::torch_communicator(std::move(group)), store, only_pairs);
        auto const refused = dp::subgroup(comm, comm.rank() / 2);
    });
    for (auto const& text : errors) CHECK_THAT(text, says("rank 2: not a pair"));
}

TEST_CASE("a Gloo rank that leaves is an error, even without a deadline") {
    auto const errors = on_gloo(2, [](group_pointer group, store_pointer const&) {
        dp::torch_communicator comm(std::move(group));
        dp::without_deadline const patience(comm);
        if (comm.rank() == 0) dp::barrier(comm);
    });
    CHECK_THAT(errors[0], says("torch: all_gather failed"));
}

TEST_CASE("a late Gloo rank misses the deadline, and later calls repeat the cause") {
    std::promise<void> gave_up;
    auto const errors = on_gloo(2, [&](group_pointer group, store_pointer const&) {
        dp::torch_communicator comm(std::move(group), {.timeout = 100ms});
        if (comm.rank() == 1) return gave_up.get_future().wait();
        CHECK_THROWS_AS(dp::barrier(comm), dp::comm_error);
        gave_up.set_value();
        dp::barrier(comm);
    });
    CHECK_THAT(errors[0], says("Timed out waiting 100ms"));
}

TEST_CASE("without_deadline lifts Gloo's deadline") {
    auto const errors = on_gloo(2, [](group_pointer group, store_pointer const&) {
        group->setTimeout(100ms);
        dp::torch_communicator comm(std::move(group));
        dp::without_deadline const patience(comm);
        if (comm.rank() == 1) std::this_thread::sleep_for(600ms);
        dp::barrier(comm);
    });
    CHECK(errors == std::vector<std::string>(2));
}
