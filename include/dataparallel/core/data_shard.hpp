#pragma once

#include <dataparallel/core/count.hpp>

#include <concepts>
#include <string_view>

namespace dataparallel {

/// One of the ranks that train on different data.
struct data_shard {
    count rank = 0;
    count ranks = 1;

    friend bool operator==(data_shard const& left, data_shard const& right) {
        return left.rank.value() == right.rank.value() && left.ranks.value() == right.ranks.value();
    }
    friend void serialize(auto& archive, std::same_as<data_shard> auto& value) { archive(value.rank, value.ranks); }
};

namespace detail {

/// `who` names the caller in the error.
inline void check_shard(data_shard shard, std::string_view who) {
    if (shard.ranks == 0) fail<config_error>(who, ": ranks is 0; set it to the number of data-parallel ranks");
    if (shard.rank.value() >= shard.ranks.value())
        fail<config_error>(who, ": rank is ", shard.rank, " but ranks is ", shard.ranks, "; ranks count from 0");
}

} // namespace detail
} // namespace dataparallel
