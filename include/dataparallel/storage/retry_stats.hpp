#pragma once

#include <cstdint>

namespace dataparallel {

/// The calls that a storage and its copies have tried again.
struct retry_stats {
    std::uint64_t retries = 0;
};

} // namespace dataparallel
