#pragma once

#include <dataparallel/core/count.hpp>

namespace dataparallel {

/// One of the ranks that share a batch's tokens. It is not a `data_shard`, so that the two cannot be swapped.
struct cp_shard {
    count rank = 0;
    count ranks = 1;
};

} // namespace dataparallel
