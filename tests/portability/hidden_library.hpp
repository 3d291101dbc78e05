#pragma once

#include <dataparallel/comm/any_communicator.hpp>

/// Rank 1 throws a `data_error` inside a `run_together` of the library's own.
[[gnu::visibility("default")]] void fail_together_in_library(dataparallel::any_communicator& comm);

/// Throws a `missing_file_error`.
[[gnu::visibility("default")]] void read_missing_file_in_library();
