// The loader, build_once and the peer cache on thread ranks, under ThreadSanitizer, which fails the program if it sees
// a race. The first run ends in an exception, and the second resumes it.

#include "trainer.hpp"

#include <dataparallel/testing/thread_ranks.hpp>
#include <support/files.hpp>

#include <iostream>

int main() {
    scratch_folder const folder;
    auto const run = [&](int ranks, fault const& planned) {
        fault_progress progress{};
        auto const outcomes = dp::testing::try_ranks({.ranks = ranks}, [&](dp::any_communicator& comm) {
            dp::run_together(comm, [&] { trainer::train(comm, folder.path(), {planned, comm.rank(), progress}); });
        });
        return std::ranges::count_if(outcomes, [](auto const& outcome) { return outcome.ok(); });
    };
    auto const before = run(6, {.kind = fault_kind::exception, .rank = 2, .moment = 60});
    auto const after = run(4, {});
    auto const once = std::ranges::count(trainer::model::load(folder.path()).counts, 1);
    std::cout << before << " ranks missed the fault, " << after << " resumed, " << once << " samples came once\n";
    return before == 0 && after == 4 && once == trainer::epochs * trainer::samples ? 0 : 1;
}
