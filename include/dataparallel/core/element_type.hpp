#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace dataparallel {

/// IEEE 754 half precision, as it is stored. It converts to `float` without loss.
struct float16 {
    std::uint16_t bits = 0;

    constexpr operator float() const { // NOLINT(*-explicit-*): it stands for a number.
        std::uint32_t const sign = (bits & 0x8000U) << 16;
        std::uint32_t const exponent = (bits >> 10) & 0x1FU;
        std::uint32_t const fraction = bits & 0x3FFU;
        if (exponent == 0)
            return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(static_cast<float>(fraction) * 0x1p-24F));
        return std::bit_cast<float>(sign | (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
    }
};

/// The type of an array's elements.
enum class element_type : std::uint8_t {
    boolean, ///< One byte, which is false only if it is 0.
    int8,
    uint8,
    int16,
    uint16,
    int32,
    uint32,
    int64,
    uint64,
    float16,
    float32,
    float64,
};

/// Calls `function(T{})` with the C++ type of `type`, and returns its result.
template <class Function>
constexpr decltype(auto) with_element_type(element_type type, Function&& function) {
    switch (type) {
    case element_type::boolean: return function(bool{});
    case element_type::int8: return function(std::int8_t{});
    case element_type::uint8: return function(std::uint8_t{});
    case element_type::int16: return function(std::int16_t{});
    case element_type::uint16: return function(std::uint16_t{});
    case element_type::int32: return function(std::int32_t{});
    case element_type::uint32: return function(std::uint32_t{});
    case element_type::int64: return function(std::int64_t{});
    case element_type::uint64: return function(std::uint64_t{});
    case element_type::float16: return function(float16{});
    case element_type::float32: return function(float{});
    case element_type::float64: break;
    }
    return function(double{});
}

/// `bool`, an integer of up to 64 bits, `float16`, `float` or `double`.
template <class T>
concept array_element = (std::is_integral_v<T> && sizeof(T) <= 8) || std::is_same_v<T, float16> ||
                        std::is_same_v<T, float> || std::is_same_v<T, double>;

/// The `element_type` of a C++ type.
template <array_element T>
inline constexpr element_type element_type_of =
    std::is_same_v<T, bool>      ? element_type::boolean
    : std::is_same_v<T, float16> ? element_type::float16
    : std::is_same_v<T, float>   ? element_type::float32
    : std::is_same_v<T, double>
        ? element_type::float64
        : static_cast<element_type>(1 + 2 * std::countr_zero(sizeof(T)) + (std::is_signed_v<T> ? 0 : 1));

/// The bytes of one element.
constexpr std::size_t element_bytes(element_type type) {
    return with_element_type(type, [](auto number) { return sizeof(number); });
}

/// NumPy's name for it, such as "float32".
constexpr std::string_view element_name(element_type type) {
    constexpr std::string_view names[] = {"bool",   "int8",  "uint8",  "int16",   "uint16",  "int32",
                                          "uint32", "int64", "uint64", "float16", "float32", "float64"};
    return names[static_cast<std::size_t>(type)];
}

namespace detail {

constexpr bool is_integer(element_type type) { return type >= element_type::int8 && type <= element_type::uint64; }

} // namespace detail
} // namespace dataparallel
