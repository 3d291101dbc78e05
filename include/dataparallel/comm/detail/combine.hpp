#pragma once

#include <dataparallel/comm/communicator.hpp>

#include <bit>
#include <cstring>
#include <type_traits>

namespace dataparallel::detail {

template <class T>
concept number = std::is_arithmetic_v<T> && !std::same_as<std::remove_cv_t<T>, bool> && sizeof(T) <= 8;

template <number T>
constexpr number_type number_type_of() {
    if constexpr (std::is_floating_point_v<T>)
        return sizeof(T) == 4 ? number_type::float32 : number_type::float64;
    else
        return static_cast<number_type>(2 * std::countr_zero(sizeof(T)) + (std::is_signed_v<T> ? 0 : 1));
}

constexpr std::size_t size_of(number_type type) {
    if (type >= number_type::float32) return type == number_type::float32 ? 4 : 8;
    return std::size_t{1} << (static_cast<unsigned>(type) / 2);
}

/// Integer sums wrap. A NaN wins a minimum or a maximum, so that a diverged rank is never hidden.
template <op Op, number T>
[[gnu::always_inline]] inline T combine_two(T left, T right) {
    if constexpr (Op != op::sum) {
        bool better = Op == op::min ? right < left : left < right;
        if constexpr (std::is_floating_point_v<T>) better |= __builtin_isnan(right) != 0;
        return better ? right : left;
    } else if constexpr (std::is_floating_point_v<T>) {
        return left + right;
    } else {
        using bits = std::make_unsigned_t<T>;
        return static_cast<T>(static_cast<bits>(left) + static_cast<bits>(right));
    }
}

template <op Op, number T>
void combine(std::byte* out, std::byte const* left, std::byte const* right, std::size_t bytes) {
    std::size_t at = 0;
    if constexpr (Op == op::sum) {
        // Explicit vectors, since compilers will not make them at -O2 where `out` may be an input.
        using lane = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::remove_cv<T>>::type;
        using lanes [[gnu::vector_size(16)]] = lane;
#pragma GCC unroll 4
        for (; at + sizeof(lanes) <= bytes; at += sizeof(lanes)) {
            lanes sum;
            lanes more;
            std::memcpy(&sum, left + at, sizeof sum);
            std::memcpy(&more, right + at, sizeof more);
            sum += more;
            std::memcpy(out + at, &sum, sizeof sum);
        }
    }
    for (; at < bytes; at += sizeof(T)) {
        T result;
        T more;
        std::memcpy(&result, left + at, sizeof result);
        std::memcpy(&more, right + at, sizeof more);
        result = combine_two<Op>(result, more);
        std::memcpy(out + at, &result, sizeof result);
    }
}

template <number T>
constexpr reduction reduction_of(op how) {
    if (how == op::min) return {number_type_of<T>(), op::min, combine<op::min, T>};
    if (how == op::max) return {number_type_of<T>(), op::max, combine<op::max, T>};
    return {number_type_of<T>(), op::sum, combine<op::sum, T>};
}

/// `memcpy` for ranges that may be empty, and so null.
inline void copy_bytes(void* to, void const* from, std::size_t bytes) {
    if (bytes != 0) std::memcpy(to, from, bytes);
}

} // namespace dataparallel::detail
