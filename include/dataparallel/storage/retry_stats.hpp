#pragma once

#include <concepts>
#include <cstdint>

namespace dataparallel {

/// The calls that a storage and its copies have tried again.
struct retry_stats {
    std::uint64_t retries = 0;

    friend void serialize(auto& archive, std::same_as<retry_stats> auto& value) { archive(value.retries); }
};

} // namespace dataparallel
