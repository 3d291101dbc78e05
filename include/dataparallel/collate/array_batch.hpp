#pragma once

#include <dataparallel/collate/batch_allocator.hpp>
#include <dataparallel/collate/detail/array_writer.hpp>
#include <dataparallel/collate/named_values.hpp>
#include <dataparallel/collate/pad_options.hpp>
#include <dataparallel/core/array_view.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel {

/// Named arrays whose first dimension counts the samples of a batch. It owns them, and can be sent between ranks.
/// `collate_arrays` makes one; `stack` and `pad` serve a collation whose arrays are known only at run time.
class array_batch {
public:
    array_batch() = default;
    explicit array_batch(batch_allocator<> const& memory) : no_bytes_(memory) {}

    /// Adds the samples' arrays, which must have one type and shape, as one with a further first dimension.
    /// `from` is the `load_context` or the `batch_view` of the samples, if they have one.
    void stack(std::string name, std::span<array_view const> arrays, detail::sample_origin const& from = {}) {
        add(std::move(name), arrays, {.axes = 0}, from);
    }

    /// The same for arrays that differ along some axes. It also adds their real extents, as `name + "_lengths"`.
    void pad(std::string name, std::span<array_view const> arrays, pad_options const& options = {},
             detail::sample_origin const& from = {}) {
        detail::require_positive(options.axes, "padded: axes");
        add(std::move(name), arrays, options, from);
    }

    /// The first dimension of every array: the batch's samples, without bad records.
    std::uint64_t size() const { return arrays_.empty() ? 0 : arrays_.front().shape.front(); }

    /// Whether it has an array of this name.
    bool contains(std::string_view name) const {
        return std::ranges::find(arrays_, name, &array::name) != arrays_.end();
    }

    /// It borrows from the batch, and starts on a cache line. Throws `config_error` if none has that name.
    array_view operator[](std::string_view name) const {
        auto const found = std::ranges::find(arrays_, name, &array::name);
        if (found != arrays_.end()) return found->view();
        std::string names;
        for (array const& each : arrays_) names += detail::message(names.empty() ? "'" : ", '", each.name, '\'');
        detail::fail<config_error>("array_batch: there is no array '", name, "'; the batch has ",
                                   names.empty() ? "none" : names);
    }

    /// The elements of an array, in row order. In a batch without samples they are empty, whatever `T` is.
    template <array_element T>
    std::span<T const> values(std::string_view name) const {
        array_view const found = (*this)[name];
        return size() == 0 ? std::span<T const>() : found.values<T>();
    }

    void serialize(auto& archive) {
        std::uint64_t size = arrays_.size();
        archive(size);
        if (size < arrays_.size()) arrays_.resize(size);
        for (std::size_t k = 0; k < size; ++k) {
            if (k == arrays_.size()) arrays_.push_back({.bytes = buffer(no_bytes_.get_allocator())});
            archive(arrays_[k].name, arrays_[k].type, arrays_[k].shape, arrays_[k].bytes);
        }
    }
    friend bool operator==(array_batch const&, array_batch const&) = default;
    friend std::vector<named_value> named_values(array_batch const& batch);

private:
    using buffer = std::vector<std::byte, batch_allocator<>>;

    struct array {
        std::string name{};
        element_type type = element_type::uint8;
        std::vector<std::uint64_t> shape{};
        buffer bytes{};

        array_view view() const { return {type, shape, bytes}; }
        friend bool operator==(array const&, array const&) = default;
    };

    void add(std::string name, std::span<array_view const> arrays, pad_options const& options,
             detail::sample_origin const& from) {
        if (!arrays_.empty() && arrays.size() != size())
            detail::fail<config_error>("array_batch: '", name, "' is given for ", arrays.size(),
                                       " samples but the batch has ", size(), "; give an array for each");
        detail::array_writer const writer(name, arrays, options, from);
        array values = make_array(name, writer.type(), writer.shape());
        writer.write(values.bytes.data());
        if (options.axes == 0) return arrays_.push_back(std::move(values));

        std::vector<std::uint64_t> shape{arrays.size()};
        if (options.axes > 1) shape.push_back(options.axes);
        array lengths = make_array(std::move(name) + "_lengths", element_type::int64, std::move(shape));
        writer.write_lengths(reinterpret_cast<std::int64_t*>(lengths.bytes.data()));
        arrays_.push_back(std::move(values));
        arrays_.push_back(std::move(lengths));
    }

    array make_array(std::string name, element_type type, std::vector<std::uint64_t> shape) const {
        if (contains(name)) detail::fail<config_error>("array_batch: two arrays are named '", name, "'; rename one");
        buffer bytes(detail::array_bytes(type, shape), no_bytes_.get_allocator());
        return {std::move(name), type, std::move(shape), std::move(bytes)};
    }

    std::vector<array> arrays_;
    buffer no_bytes_; ///< It carries the allocator through moves and copies as the arrays do.
};

/// The batch's arrays, in the sequence in which they were added. They borrow from it.
inline std::vector<named_value> named_values(array_batch const& batch) {
    std::vector<named_value> values;
    values.reserve(batch.arrays_.size());
    for (array_batch::array const& each : batch.arrays_) values.push_back({each.name, {}, each.view()});
    return values;
}

void named_values(array_batch const&& batch) = delete;

} // namespace dataparallel
