#pragma once

#include <dataparallel/core/array_view.hpp>
#include <dataparallel/core/count.hpp>

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

namespace dataparallel::detail {

template <class T>
concept array_number = array_element<T> || std::is_same_v<T, std::byte>;

/// Raw bytes and text are unsigned, whether or not `char` is.
template <array_number T>
inline constexpr element_type number_type_in_array =
    element_type_of<std::conditional_t<std::is_same_v<T, std::byte> || std::is_same_v<T, char>, std::uint8_t, T>>;

template <class R>
concept number_span =
    std::ranges::contiguous_range<R> && std::ranges::sized_range<R> && array_number<std::ranges::range_value_t<R>>;

/// The number at the bottom of nested ranges.
template <class T>
struct innermost : std::type_identity<T> {};
template <std::ranges::range R>
struct innermost<R> : innermost<std::ranges::range_value_t<R>> {};

/// The extents that the type of nested ranges fixes, which an empty range does not show; 0 for the others.
template <class T>
void append_fixed_extents([[maybe_unused]] std::vector<std::uint64_t>& shape) {
    if constexpr (std::ranges::range<T>) {
        if constexpr (requires { std::tuple_size<T>::value; })
            shape.push_back(std::tuple_size_v<T>);
        else
            shape.push_back(0);
        append_fixed_extents<std::ranges::range_value_t<T>>(shape);
    }
}

/// One array for each sample. It borrows those that lie in one piece and outlive the call, and copies the others.
class array_list {
public:
    explicit array_list(std::string_view name) : name_(name) {}

    std::span<array_view const> arrays() const { return arrays_; }

    /// `values` is an `array_view`, a number, or sized ranges of numbers at any depth.
    template <class Values>
    void add(Values&& values, [[maybe_unused]] index sample) {
        using plain = std::remove_cvref_t<Values>;
        if constexpr (std::is_same_v<plain, array_view>) {
            arrays_.push_back(values);
        } else {
            using number = typename innermost<plain>::type;
            static_assert(array_number<number>, "dataparallel: an array is an array_view, a number, or ranges of bool, "
                                                "integers, float16, float or double");
            if constexpr (number_span<Values> && std::ranges::borrowed_range<Values>) {
                std::uint64_t const size = std::ranges::size(values);
                arrays_.emplace_back(number_type_in_array<number>, std::span(&size, 1),
                                     std::as_bytes(std::span(values)));
            } else {
                shape_.clear();
                append_fixed_extents<plain>(shape_);
                measured_ = 0;
                copies_.emplace_back();
                copy<number>(values, 0, sample);
                arrays_.emplace_back(number_type_in_array<number>, shape_, copies_.back());
            }
        }
    }

private:
    template <class Number, class Values>
    void copy(Values&& values, [[maybe_unused]] std::size_t axis, [[maybe_unused]] index sample) {
        if constexpr (!std::ranges::range<Values>) {
            Number const number = values;
            append(std::as_bytes(std::span(&number, 1)));
        } else {
            auto const size = static_cast<std::uint64_t>(std::ranges::size(values));
            if (axis == measured_) shape_[measured_++] = size;
            if (size != shape_[axis])
                fail<data_error>("collate_arrays: '", name_, "' of sample ", sample, " has rows of ", shape_[axis],
                                 " and of ", size, " along axis ", axis, "; make them equally long");
            if constexpr (number_span<Values>)
                append(std::as_bytes(std::span(values)));
            else
                for (auto&& part : values) copy<Number>(part, axis + 1, sample);
        }
    }

    void append(std::span<std::byte const> bytes) {
        copies_.back().insert(copies_.back().end(), bytes.begin(), bytes.end());
    }

    std::string_view name_;
    std::vector<array_view> arrays_;
    std::vector<std::vector<std::byte>> copies_;
    std::vector<std::uint64_t> shape_; ///< Of the array that is being copied.
    std::size_t measured_ = 0;         ///< Its axes that a range has been seen of.
};

} // namespace dataparallel::detail
