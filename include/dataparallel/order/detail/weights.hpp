#pragma once

#include <dataparallel/core/count.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>
#include <vector>

namespace dataparallel::detail {

/// mantissa * 2^exponent. It is read from a number's bits, so no floating-point mode or flag can change it.
struct exact_weight {
    std::uint64_t mantissa = 0;
    int exponent = 0;
};

template <class Number>
concept weight_type = integer<Number> || std::same_as<Number, float> || std::same_as<Number, double>;

/// `who` and `number` name the weight in errors.
template <weight_type Number>
exact_weight read_weight(Number value, std::string_view who, std::uint64_t number) {
    auto const refuse = [&](std::string_view fault) {
        fail<config_error>(who, ": weight ", number, " is ", fault, "; weights must be finite and 0 or more");
    };
    if constexpr (integer<Number>) {
        if (is_negative(value)) refuse(message(+value));
        return {count(value), 0};
    } else {
        using bits_type = std::conditional_t<sizeof(Number) == 4, std::uint32_t, std::uint64_t>;
        using limits = std::numeric_limits<Number>;
        constexpr int fraction_bits = limits::digits - 1;
        constexpr bits_type sign = bits_type{1} << (8 * sizeof(Number) - 1);
        auto const bits = std::bit_cast<bits_type>(value);
        auto const biased = static_cast<int>((bits & ~sign) >> fraction_bits);
        std::uint64_t const fraction = bits & ((bits_type{1} << fraction_bits) - 1);
        if (biased == 2 * limits::max_exponent - 1) refuse(fraction != 0 ? "NaN" : "infinite");
        if (bits > sign) refuse(message("negative (", value, ")"));
        return {fraction | std::uint64_t{biased != 0} << fraction_bits,
                std::max(biased, 1) - (limits::max_exponent - 1) - fraction_bits};
    }
}

inline exact_weight read_weight(exact_weight value, std::string_view /*who*/, std::uint64_t /*number*/) {
    return value;
}

/// The one rounding of weights: all are scaled by the power of two that gives the largest `bits` bits, and rounded to
/// the nearest integer, halves up. A positive weight is at least 1.
class weight_scale {
public:
    /// `weight_at(k)` is the `exact_weight` of each of `size` weights. Throws if none is positive.
    template <class WeightAt>
    weight_scale(std::size_t size, WeightAt const& weight_at, int bits, std::string_view who) {
        constexpr int none = std::numeric_limits<int>::min();
        int top = none;
        for (std::size_t k = 0; k < size; ++k)
            if (auto const [mantissa, exponent] = weight_at(k); mantissa != 0)
                top = std::max(top, static_cast<int>(std::bit_width(mantissa)) + exponent);
        if (top == none) fail<config_error>(who, ": all ", size, " weights are 0; make at least one positive");
        shift_ = bits - top;
    }

    std::uint64_t operator()(exact_weight weight) const {
        int const shift = weight.exponent + shift_;
        if (weight.mantissa == 0 || shift < -64) return weight.mantissa != 0 ? 1 : 0;
        if (shift >= 0) return weight.mantissa << shift;
        std::uint64_t const halves = weight.mantissa >> (-shift - 1);
        return std::max<std::uint64_t>(1, halves - halves / 2);
    }

private:
    int shift_ = 0;
};

template <class Weights>
std::vector<std::uint64_t> scale_weights(Weights const& weights, int bits, std::string_view who) {
    auto const weight_at = [&](std::size_t k) { return read_weight(weights[k], who, k); };
    weight_scale const scale(weights.size(), weight_at, bits, who);
    std::vector<std::uint64_t> scaled(weights.size());
    for (std::size_t k = 0; k < scaled.size(); ++k) scaled[k] = scale(weight_at(k));
    return scaled;
}

} // namespace dataparallel::detail
