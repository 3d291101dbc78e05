#pragma once

#include <concepts>
#include <cstdint>

namespace dataparallel {

/// `size` tokens of a sample, from its token `first` on.
struct token_span {
    std::uint64_t first = 0;
    std::uint64_t size = 0;

    friend bool operator==(token_span const&, token_span const&) = default;
    friend void serialize(auto& archive, std::same_as<token_span> auto& value) { archive(value.first, value.size); }
};

} // namespace dataparallel
