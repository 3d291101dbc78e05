// Errors and nested calls of `run_together` cross the boundary of hidden_library.cpp.

#include "hidden_library.hpp"

#include <dataparallel/comm/guards.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <cstdio>
#include <string>

namespace dp = dataparallel;

namespace {

template <class Error, class Work>
bool throws(std::string_view text, Work work) {
    try {
        work();
    } catch (Error const& problem) {
        if (std::string_view(problem.what()).find(text) != std::string_view::npos) return true;
        std::printf("expected '%s', and got: %s\n", std::string(text).c_str(), problem.what());
    }
    return false;
}

bool nested_calls_fail_together(dp::any_communicator& comm) {
    auto const inside = [&] { dp::run_together(comm, [&] { run_together_in_library(comm, 1); }); };
    // The others have then entered the library's call, and this rank has not.
    auto const before = [&] {
        dp::run_together(comm, [&] {
            if (comm.rank() == 2) throw dp::config_error("thrown in the program");
            run_together_in_library(comm, -1);
        });
    };
    bool const first = throws<dp::data_error>("rank 1: thrown in the library", inside);
    return throws<dp::config_error>("rank 2: thrown in the program", before) && first;
}

} // namespace

int main() {
    bool const errors_cross = throws<dp::error>("no such file", read_missing_file_in_library) &&
                              throws<dp::missing_file_error>("no such file", read_missing_file_in_library);
    return errors_cross && dp::testing::run_ranks(3, nested_calls_fail_together) == std::vector(3, true) ? 0 : 1;
}
