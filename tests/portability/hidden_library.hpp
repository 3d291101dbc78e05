#pragma once

#include <dataparallel/comm/any_communicator.hpp>

/// The rank `failing`, if there is one, throws a `data_error` inside a `run_together` of the library's own.
[[gnu::visibility("default")]] void run_together_in_library(dataparallel::any_communicator& comm, int failing);

/// Throws a `missing_file_error`.
[[gnu::visibility("default")]] void read_missing_file_in_library();
