#include "corpus.hpp"

#include <dataparallel/mesh/sharing.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

TEST_CASE("peers get their owner's batches, and then the end of its data") {
    bool const one_per_cp_group = GENERATE(false, true);
    dp::mesh_options const options{.cp = 2, .tp = 2, .ownership = {.one_per_cp_group = one_per_cp_group}};
    // Owners have different numbers of batches, whose sizes go up and down.
    auto const batches_of = [](int owner) {
        std::vector<batch32> batches;
        batches.reserve(dp::count(owner));
        for (int k = 0; k < owner; ++k)
            batches.push_back(collated(counting({dp::count(owner), k % 2 == 0 ? 90U : 1U})));
        return batches;
    };
    auto const received = dp::testing::run_ranks(8, [&](auto& comm) {
        dp::sharing_group group(comm, dp::mesh(options, comm));
        auto const own = batches_of(comm.rank());
        std::vector<batch32> all;
        batch32 item;
        auto const load = [&](batch32& next) {
            if (all.size() < own.size()) next = own[all.size()];
            return all.size() < own.size();
        };
        while (group.next(item, load)) all.push_back(item);
        return all;
    });
    for (int rank = 0; rank < 8; ++rank)
        CHECK(received[dp::count(rank)] == batches_of(rank - rank % (one_per_cp_group ? 4 : 2)));
}

TEST_CASE("an owner's failure is thrown by its peers, and the group goes on") {
    auto const seen = dp::testing::run_ranks(4, [](auto& comm) {
        dp::sharing_group group(comm, dp::mesh({.tp = 2}, comm));
        std::string item;
        std::string log;
        for (int call = 0; call < 3; ++call) {
            try {
                bool const has_item = group.next(item, [&](std::string& next) {
                    if (call == 1 && comm.rank() == 2) throw dp::data_error("bad record");
                    next = std::to_string(call);
                    return true;
                });
                log += has_item ? item : "none";
            } catch (dp::data_error const& failure) {
                log += '(' + std::string(failure.what()) + ')';
            }
        }
        return log;
    });
    CHECK(seen == std::vector<std::string>{"012", "012", "0(bad record)2", "0(rank 2: bad record)2"});
}

TEST_CASE("sharing fails with a message where it could hang") {
    auto const outcomes_of = [](dp::mesh_options const& options, int ranks, auto const& body) {
        return dp::testing::try_ranks({.ranks = ranks}, [&](dp::any_communicator& comm) {
            dp::sharing_group group(comm, dp::mesh(options, comm));
            body(group, comm.rank());
        });
    };
    auto const take = [](dp::sharing_group& group, auto item) { return group.next(item, [](auto&) { return true; }); };

    auto const foreign = outcomes_of({.tp = 2}, 2, [](dp::sharing_group& group, int item) {
        return group.next(item, [](int&) -> bool { throw std::out_of_range("no such row"); });
    });
    CHECK_THROWS_AS(std::rethrow_exception(foreign[0].error), std::out_of_range);
    CHECK(foreign[1].message == "rank 0: no such row");

    auto const deserted = outcomes_of({.tp = 2}, 2, [&](auto& group, int rank) {
        if (rank != 0) take(group, 0);
    });
    CHECK_THAT(deserted[1].message, says("rank 0") && says("left"));

    auto const mixed =
        outcomes_of({.tp = 2}, 2, [&](auto& group, int rank) { rank == 0 ? take(group, 0) : take(group, 0.0F); });
    for (auto const& outcome : mixed) CHECK_THAT(outcome.message, says("different calls"));

    auto const stages =
        outcomes_of({.pp = 3, .ownership = {.end_stages_only = true}}, 3, [&](auto& group, int) { take(group, 0); });
    CHECK((stages[0].ok() && stages[2].ok()));
    CHECK_THAT(stages[1].message, says("needs_data"));
}

TEST_CASE("inside run_together, one owner's failure reaches the whole job") {
    auto const outcomes = dp::testing::try_ranks({.ranks = 4}, [](auto& comm) {
        dp::sharing_group group(comm, dp::mesh({.tp = 2}, comm));
        auto const load = [&](int&) { return comm.rank() == 2 ? throw dp::data_error("bad record") : true; };
        int item = 0;
        dp::run_together(comm, [&] { return group.next(item, load); });
    });
    for (auto const& outcome : outcomes) CHECK(outcome.message == "rank 2: bad record");
}
