#pragma once

#include <dataparallel/core/error.hpp>

#include <cstdint>
#include <string_view>

namespace dataparallel::detail {

__extension__ using uint128 = unsigned __int128;

constexpr std::uint64_t ceil_div(std::uint64_t value, std::uint64_t divisor) {
    return value / divisor + (value % divisor != 0 ? 1 : 0);
}

/// The caller makes sure that the result fits.
constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
    return multiple == 1 ? value : ceil_div(value, multiple) * multiple;
}

/// `what` names the result in the `data_error` that an overflow throws.
inline std::uint64_t checked_add(std::uint64_t left, std::uint64_t right, std::string_view what) {
    std::uint64_t sum = 0;
    if (__builtin_add_overflow(left, right, &sum))
        fail<data_error>(what, " overflows 64 bits at ", left, " + ", right, "; use smaller values");
    return sum;
}

inline std::uint64_t checked_multiply(std::uint64_t left, std::uint64_t right, std::string_view what) {
    std::uint64_t product = 0;
    if (__builtin_mul_overflow(left, right, &product))
        fail<data_error>(what, " overflows 64 bits at ", left, " * ", right, "; use smaller values");
    return product;
}

} // namespace dataparallel::detail
