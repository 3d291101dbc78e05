#pragma once

#include <dataparallel/comm/communicator.hpp>
#include <dataparallel/core/detail/unroll.hpp>

#include <bit>
#include <cstring>
#include <limits>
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

/// Integer sums wrap.
template <op Op, number T>
[[gnu::always_inline]] inline T combine_two(T left, T right) {
    if constexpr (Op != op::sum) {
        return (Op == op::min ? right < left : left < right) ? right : left;
    } else if constexpr (std::is_floating_point_v<T>) {
        return left + right;
    } else {
        using bits = std::make_unsigned_t<T>;
        return static_cast<T>(static_cast<bits>(left) + static_cast<bits>(right));
    }
}

/// The minimum or maximum of floating-point numbers. A NaN wins, so that a diverged rank is never hidden. It works on
/// the bits, since under -ffast-math the compiler assumes that no number is a NaN.
template <op Op, std::signed_integral Bits>
[[gnu::always_inline]] inline Bits extreme_of_floats(Bits left, Bits right) {
    constexpr Bits largest = std::numeric_limits<Bits>::max();
    constexpr auto infinity = static_cast<Bits>(sizeof(Bits) == 4 ? 0x7f80'0000 : 0x7ff0'0000'0000'0000);
    auto const order_key = [](Bits bits) -> Bits {
        Bits const size = bits & largest;
        Bits const flip = (Op == op::min ? ~bits : bits) >> std::numeric_limits<Bits>::digits;
        return size > infinity ? largest : (size ^ flip) - flip;
    };
    return order_key(left) < order_key(right) ? right : left;
}

template <op Op, number T>
void combine(std::byte* out, std::byte const* left, std::byte const* right, std::size_t bytes) {
    std::size_t at = 0;
    if constexpr (Op == op::sum) {
        // Explicit vectors, since compilers will not make them at -O2 where `out` may be an input.
        using lane = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::remove_cv<T>>::type;
        using lanes [[gnu::vector_size(16)]] = lane;
        DATAPARALLEL_UNROLL(4)
        for (; at + sizeof(lanes) <= bytes; at += sizeof(lanes)) {
            lanes sum;
            lanes more;
            std::memcpy(&sum, left + at, sizeof sum);
            std::memcpy(&more, right + at, sizeof more);
            sum += more;
            std::memcpy(out + at, &sum, sizeof sum);
        }
    }
    constexpr bool on_bits = Op != op::sum && std::is_floating_point_v<T>;
    using word = std::conditional_t<on_bits, std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>, T>;
    for (; at < bytes; at += sizeof(T)) {
        word result;
        word more;
        std::memcpy(&result, left + at, sizeof result);
        std::memcpy(&more, right + at, sizeof more);
        if constexpr (on_bits)
            result = extreme_of_floats<Op>(result, more);
        else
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
