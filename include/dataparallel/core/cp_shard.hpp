#pragma once

#include <dataparallel/core/count.hpp>

#include <concepts>

namespace dataparallel {

/// One of the ranks that share a batch's tokens. It is not a `data_shard`, so that the two cannot be swapped.
struct cp_shard {
    count rank = 0;
    count ranks = 1;

    friend void serialize(auto& archive, std::same_as<cp_shard> auto& value) { archive(value.rank, value.ranks); }
};

} // namespace dataparallel
