#pragma once

#include <dataparallel/core/count.hpp>

#include <concepts>
#include <cstdint>

namespace dataparallel {

/// The tokens [offset, offset + length) of a sample: all of them, unless the sample was truncated or split.
struct piece {
    index sample = 0;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;

    friend bool operator==(piece const&, piece const&) = default;
    friend void serialize(auto& archive, std::same_as<piece> auto& value) {
        archive(value.sample, value.offset, value.length);
    }
};

} // namespace dataparallel
