#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/element_type.hpp>
#include <dataparallel/core/error.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {

/// As NumPy prints it: "(50, 23)".
inline std::string shape_text(std::span<std::uint64_t const> shape) {
    std::string text;
    for (std::uint64_t const extent : shape) text += message(text.empty() ? "" : ", ", extent);
    return message("(", text, shape.size() == 1 ? ",)" : ")");
}

/// Throws `data_error` if they overflow.
inline std::uint64_t array_bytes(element_type type, std::span<std::uint64_t const> shape) {
    if (std::find(shape.begin(), shape.end(), 0U) != shape.end()) return 0;
    std::uint64_t bytes = element_bytes(type);
    for (std::uint64_t const extent : shape) bytes = checked_multiply(bytes, extent, "the size of the array");
    return bytes;
}

} // namespace detail

/// An array of any number type, in row order and the machine's byte order. It holds its shape and borrows its bytes.
class array_view {
public:
    static constexpr std::size_t max_dimensions = 8;

    /// No bytes, in the shape (0,).
    array_view() = default;

    /// Throws `data_error` unless `bytes` has the size that the type and the shape give. They need not be aligned.
    array_view(element_type type, std::span<std::uint64_t const> shape, std::span<std::byte const> bytes)
        : bytes_(bytes), type_(type), dimensions_(static_cast<std::uint8_t>(shape.size())) {
        if (shape.size() > max_dimensions)
            detail::fail<data_error>("array_view: ", shape.size(), " dimensions are over the limit of ", max_dimensions,
                                     "; reshape the array");
        if (auto const needed = detail::array_bytes(type, shape); needed != bytes.size())
            detail::fail<data_error>("array_view: ", element_name(type), " in the shape ", detail::shape_text(shape),
                                     " takes ", needed, " bytes, not ", bytes.size());
        std::copy(shape.begin(), shape.end(), shape_.begin());
    }

    element_type type() const { return type_; }

    /// Empty for a single number. Valid while this object is.
    std::span<std::uint64_t const> shape() const& { return {shape_.data(), dimensions_}; }

    /// A temporary gives a copy, so that `batch["x"].shape()` can be kept.
    std::vector<std::uint64_t> shape() const&& { return {shape_.begin(), shape_.begin() + dimensions_}; }

    /// The number of elements.
    std::uint64_t size() const { return bytes_.size() / element_bytes(type_); }

    /// The elements, in row order.
    std::span<std::byte const> bytes() const { return bytes_; }

    /// The elements, without a copy. Throws `data_error` if they are of another type or not aligned.
    template <array_element T>
    std::span<T const> values() const {
        if (element_type_of<T> != type_)
            detail::fail<data_error>("array_view: it holds ", element_name(type_), ", not ",
                                     element_name(element_type_of<T>),
                                     "; ask for that type, or convert it with to_vector");
        if (reinterpret_cast<std::uintptr_t>(bytes_.data()) % alignof(T) != 0)
            detail::fail<data_error>("array_view: its bytes are not aligned for ", element_name(type_),
                                     "; copy them with to_vector");
        return {reinterpret_cast<T const*>(bytes_.data()), bytes_.size() / sizeof(T)};
    }

    /// A copy of the elements as `T`. Throws `data_error` if `T` is an integer type and they are floating-point
    /// numbers, or one does not fit.
    template <array_element T>
        requires(!std::is_same_v<T, float16> && !std::is_same_v<T, bool>)
    std::vector<T> to_vector() const {
        std::vector<T> result(size());
        with_element_type(type_, [&]<class Stored>(Stored) {
            for (std::size_t k = 0; k < result.size(); ++k) result[k] = converted<T>(element<Stored>(k));
        });
        return result;
    }

private:
    template <class Stored>
    Stored element(std::size_t k) const {
        if constexpr (std::is_same_v<Stored, bool>) return bytes_[k] != std::byte{0};
        Stored value{};
        std::memcpy(&value, bytes_.data() + k * sizeof(Stored), sizeof(Stored));
        return value;
    }

    template <class T, class Stored>
    T converted(Stored value) const {
        if constexpr (std::is_integral_v<T> && !std::is_integral_v<Stored>)
            detail::fail<data_error>("array_view: it holds ", element_name(type_), "; convert it to float or double");
        else if constexpr (std::is_integral_v<T>)
            if (!std::in_range<T>(+value))
                detail::fail<data_error>("array_view: the value ", +value, " does not fit ",
                                         element_name(element_type_of<T>), "; choose a wider type");
        return static_cast<T>(+value);
    }

    std::span<std::byte const> bytes_;
    std::array<std::uint64_t, max_dimensions> shape_{};
    element_type type_ = element_type::uint8;
    std::uint8_t dimensions_ = 1;
};

} // namespace dataparallel
