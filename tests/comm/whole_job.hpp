#pragma once

// A failure in one rank of four, while the others wait for it in other groups. Each back end runs this.

#include <dataparallel/comm/all_to_all.hpp>
#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/comm/subgroup.hpp>
#include <dataparallel/mesh/sharing.hpp>

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

/// DP groups {0,2} {1,3}, and TP groups {0,1} {2,3} that are subgroups of a subgroup in reverse order.
struct two_by_two {
    explicit two_by_two(dataparallel::any_communicator const& job)
        : rank(job.rank()),
          data(dataparallel::subgroup(job, rank % 2)),
          tensor(dataparallel::subgroup(dataparallel::subgroup(job, 0, -rank), rank / 2)) {}

    /// It also shows that the groups are in step, for long payloads too.
    void step() const {
        namespace dp = dataparallel;
        std::vector<int> many(100, rank);
        dp::all_reduce(tensor, many, dp::op::sum);
        if (many != std::vector(100, rank < 2 ? 1 : 5) ||
            dp::all_reduce(data, rank, dp::op::sum) != (rank % 2 == 0 ? 2 : 4))
            throw std::logic_error("a group's sum is wrong");
    }

    int rank;
    dataparallel::any_communicator data;
    dataparallel::any_communicator tensor;
};

inline void check_failures_reach_whole_job(dataparallel::any_communicator const& job) {
    namespace dp = dataparallel;
    two_by_two const groups(job);
    auto const fail_on = [&](int rank) {
        if (job.rank() == rank) throw dp::missing_file_error("no such shard");
    };
    auto const expect_from = [&](int rank, std::string const& name, std::function<void()> const& work) {
        std::string said = "nothing";
        try {
            dp::run_together(job, work);
        } catch (dp::missing_file_error const& problem) {
            said = problem.what();
        }
        if (said != "rank " + std::to_string(rank) + ": no such shard") throw std::logic_error(name + " threw " + said);
        groups.step();
    };
    auto const train = [&](two_by_two const& on, int failing) {
        on.step();
        fail_on(failing);
        on.step();
        on.step();
    };

    expect_from(2, "a step", [&] { train(groups, 2); });
    expect_from(3, "a step on groups that the failure destroys", [&] { train(two_by_two(job), 3); });
    expect_from(2, "a step whose errors are replaced or swallowed", [&] {
        fail_on(2);
        try {
            train(groups, -1);
        } catch (dp::comm_error const&) {
            if (job.rank() == 0) throw std::runtime_error("the step failed");
        }
    });
    expect_from(2, "a wait in the job's own communicator", [&] {
        fail_on(2);
        dp::barrier(groups.tensor);
        dp::barrier(job);
    });
    expect_from(2, "an all_to_all", [&] {
        fail_on(2);
        for (auto const* group : {&groups.tensor, &groups.data})
            (void)dp::all_to_all(*group, std::vector<std::string>(2, std::string(1000, 'x')));
    });
    expect_from(1, "a nested call", [&] {
        fail_on(1);
        dp::run_together(job, [&] { dp::run_together(groups.data, [&] { train(groups, -1); }); });
    });
    expect_from(3, "a call on a subgroup", [&] {
        dp::run_together(groups.data, [&] { fail_on(3); });
        train(groups, -1);
    });
    dp::sharing_group sharing(job, dp::mesh({.tp = 2}, job));
    expect_from(2, "a sharing group", [&] {
        int item = 0;
        while (sharing.next(item, [&](int&) { return fail_on(2), true; })) groups.step();
    });
}
