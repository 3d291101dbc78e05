#pragma once

#include <dataparallel/collate/collate.hpp>
#include <dataparallel/collate/pad_options.hpp>
#include <dataparallel/core/array_view.hpp>
#include <dataparallel/core/detail/arithmetic.hpp>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace dataparallel::detail {

/// The batch that some samples are of, if any. It borrows.
struct sample_origin {
    sample_origin() = default;
    sample_origin(batch_view const& of) : batch(&of) {}
    sample_origin(load_context const& context) : batch(&context.batch), left_out(context.bad) {}

    /// The index of an entry's sample; without a batch, its place.
    index sample_of(std::uint64_t entry) const {
        return batch != nullptr ? (*batch)[entry_list{0, batch, left_out}.place_of(entry)] : entry;
    }

    batch_view const* batch = nullptr;
    std::span<bad_record const> left_out{};
};

/// `value` as padding of type `T`.
template <class T>
T padding_of(double value, std::string_view name) {
    if constexpr (std::is_same_v<T, float16>) {
        if (std::isnan(value)) return {0x7E00};
        auto const finite = std::views::iota(std::uint16_t{0}, std::uint16_t{0x7C00}); // Rising; then comes infinity.
        auto const above = std::ranges::partition_point(
            finite, [&](std::uint16_t bits) { return static_cast<double>(float16{bits}) < std::abs(value); });
        return {static_cast<std::uint16_t>((above - finite.begin()) | (value < 0 ? 0x8000 : 0))};
    } else {
        using limits = std::numeric_limits<T>;
        bool const fits = std::is_integral_v<T>
                              ? value == std::floor(value) && value >= static_cast<double>(limits::lowest()) &&
                                    value < std::ldexp(1.0, limits::digits)
                              : !std::isfinite(value) || std::abs(value) <= static_cast<double>(limits::max());
        if (!fits)
            fail<config_error>("padded: the value of '", name, "' is ", std::to_string(value), ", which is no ",
                               element_name(element_type_of<T>), "; choose one that is");
        return static_cast<T>(value);
    }
}

/// Lays the samples' arrays side by side, and writes each byte once. With no `axes` to pad, it stacks them.
/// Making it checks their shapes. It borrows its arguments.
class array_writer {
public:
    array_writer(std::string_view name, std::span<array_view const> arrays, pad_options const& options,
                 sample_origin const& from)
        : name_(name), arrays_(arrays), options_(options), from_(from), shape_{arrays.size()} {
        entry_list const entries = entries_for(arrays.size(), from.batch, from.left_out);
        if (options.planned && (from.batch == nullptr || !from.batch->has_lengths()))
            fail<config_error>("padded: '", name,
                               "' is planned, but the batch has no lengths; give them to the planner");
        if (options.axis >= array_view::max_dimensions || options.axes > array_view::max_dimensions)
            fail<config_error>("padded: '", name, "' has axis ", options.axis, " and axes ", options.axes,
                               ", but an array has at most ", array_view::max_dimensions, " dimensions");
        if (arrays.empty()) return;
        shape_.resize(1 + arrays.front().shape().size());
        if (shape_.size() > array_view::max_dimensions)
            fail<data_error>("collate_arrays: '", name, "' has the shape ", shape_text(arrays.front().shape()),
                             ", and a batch has at most ", array_view::max_dimensions, " dimensions; reshape it");
        for (std::size_t k = 0; k < arrays.size(); ++k) {
            check_like_first(k);
            if (options.planned) pieces_.push_back(piece_of(k, entries));
            for (std::size_t axis = 0; axis + 1 < shape_.size(); ++axis)
                shape_[axis + 1] = std::max(shape_[axis + 1], extent(k, axis));
        }
        for (std::size_t axis = options.axis; axis < end_of_padded(); ++axis) shape_[axis + 1] = padded_extent(axis);
    }

    element_type type() const { return arrays_.empty() ? element_type::uint8 : arrays_.front().type(); }
    std::vector<std::uint64_t> const& shape() const { return shape_; }

    /// `out` is aligned, and has the size that the type and the shape give.
    void write(std::byte* out) const {
        if (arrays_.empty()) return;
        with_element_type(type(), [&]<class T>(T) {
            T const padding = padding_of<T>(options_.value, name_);
            auto const fill = [&](std::byte* first, std::uint64_t bytes) {
                return reinterpret_cast<std::byte*>(
                    std::fill_n(reinterpret_cast<T*>(first), bytes / sizeof(T), padding));
            };
            write_all(out, fill);
        });
    }

    void write_lengths(std::int64_t* out) const {
        for (std::size_t k = 0; k < arrays_.size(); ++k)
            for (std::size_t axis = options_.axis; axis < end_of_padded(); ++axis)
                *out++ = static_cast<std::int64_t>(extent(k, axis));
    }

private:
    using filler = std::function<std::byte*(std::byte*, std::uint64_t)>;

    std::size_t end_of_padded() const { return options_.axis + options_.axes; }
    bool is_cut(std::size_t axis) const { return options_.planned && axis == options_.axis; }

    /// What is taken of array `k` along an axis.
    std::uint64_t extent(std::size_t k, std::size_t axis) const {
        return is_cut(axis) ? pieces_[k].length : arrays_[k].shape()[axis];
    }

    void check_like_first(std::size_t k) const {
        auto const shape = arrays_[k].shape();
        auto const first = arrays_.front().shape();
        if (shape.size() < end_of_padded())
            fail<data_error>("padded: '", name_, "' of sample ", from_.sample_of(k), " has the shape ",
                             shape_text(shape), ", without an axis ", end_of_padded() - 1,
                             "; correct `axis` or `axes`, or use stacked");
        bool is_alike = arrays_[k].type() == type() && shape.size() == first.size();
        for (std::size_t axis = 0; is_alike && axis < shape.size(); ++axis)
            is_alike = shape[axis] == first[axis] || (axis >= options_.axis && axis < end_of_padded());
        if (!is_alike)
            fail<data_error>("collate_arrays: '", name_, "' is ", element_name(arrays_[k].type()), " in the shape ",
                             shape_text(shape), " in sample ", from_.sample_of(k), ", but ", element_name(type()),
                             " in the shape ", shape_text(first), " in sample ", from_.sample_of(0),
                             "; convert them alike, pad the axes that differ, or give the planner `groups`");
    }

    /// The array is the whole sample's, or already just the piece's.
    piece piece_of(std::size_t k, entry_list const& entries) const {
        piece const part = from_.batch->pieces()[entries.place_of(k)];
        std::uint64_t const given = arrays_[k].shape()[options_.axis];
        if (given == part.length) return {part.sample, 0, given};
        if (!from_.batch->cuts_samples() || given < part.offset + part.length)
            fail<data_error>("padded: '", name_, "' of sample ", part.sample, " has the length ", given,
                             " but the plan expects ", part.offset + part.length,
                             "; plan with the lengths of this array");
        return part;
    }

    std::uint64_t padded_extent(std::size_t axis) const {
        std::uint64_t multiple = require_positive(options_.multiple_of, "padded: multiple_of");
        if (is_cut(axis)) multiple = std::lcm(multiple, from_.batch->multiple_of());
        std::uint64_t const needed =
            checked_multiply(ceil_div(shape_[axis + 1], multiple), multiple, "a padded length");
        if (options_.length && (*options_.length < needed || *options_.length % multiple != 0))
            fail<config_error>("padded: the length of '", name_, "' is ", *options_.length, " but the batch needs ",
                               needed, " or a larger multiple of ", multiple,
                               "; raise it, or lower the planner's max_length");
        return options_.length.value_or(needed);
    }

    void write_all(std::byte* out, filler const& fill) const {
        for (std::size_t k = 0; k < arrays_.size(); ++k) {
            auto const bytes = arrays_[k].bytes();
            out = options_.axes == 0 ? std::ranges::copy(bytes, out).out : write_axis(k, 0, bytes.data(), out, fill);
        }
    }

    /// Writes the part of array `k` at `in`, which has the axes from this one on. Returns the end of what it wrote.
    std::byte* write_axis(std::size_t k, std::size_t axis, std::byte const* in, std::byte* out,
                          filler const& fill) const {
        std::uint64_t const in_stride = array_bytes(type(), arrays_[k].shape().subspan(axis + 1));
        std::uint64_t const out_stride = array_bytes(type(), std::span(shape_).subspan(axis + 2));
        std::uint64_t const taken = extent(k, axis);
        if (is_cut(axis)) in += pieces_[k].offset * in_stride;
        if (axis + 1 == end_of_padded())
            out = std::copy_n(in, taken * in_stride, out);
        else
            for (std::uint64_t at = 0; at < taken; ++at) out = write_axis(k, axis + 1, in + at * in_stride, out, fill);
        return fill(out, (shape_[axis + 1] - taken) * out_stride);
    }

    std::string_view name_;
    std::span<array_view const> arrays_;
    pad_options options_;
    sample_origin from_;
    std::vector<std::uint64_t> shape_;
    std::vector<piece> pieces_; ///< For each array, if they are `planned`.
};

} // namespace dataparallel::detail
