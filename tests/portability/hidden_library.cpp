// A shared library that is built with -fvisibility=hidden, so it has its own copy of all that is not marked.

#include "hidden_library.hpp"

#include <dataparallel/comm/collectives.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/storage/local.hpp>

namespace dp = dataparallel;

void run_together_in_library(dp::any_communicator& comm, int failing) {
    dp::run_together(comm, [&] {
        if (comm.rank() == failing) throw dp::data_error("thrown in the library");
        dp::barrier(comm);
    });
}

void read_missing_file_in_library() { (void)dp::local_storage({.root = "/"}).stat("no such file"); }
