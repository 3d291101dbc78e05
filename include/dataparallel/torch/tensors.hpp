#pragma once

#include <dataparallel/collate/named_values.hpp>
#include <dataparallel/collate/token_batch.hpp>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/accumulate.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

namespace dataparallel {

/// A collated batch as CPU tensors. One whose buffer was left out of the collation is undefined.
struct token_tensors {
    at::Tensor tokens{}; ///< [rows, width], of the buffers' integer type, like the next three.
    at::Tensor labels{};
    at::Tensor positions{};
    at::Tensor segments{};
    at::Tensor mask{};    ///< [rows, width], bool.
    at::Tensor offsets{}; ///< [sequences + 1], int32, like the next.
    at::Tensor padded_offsets{};
    token_shape shape{};
    at::Tensor sample_offsets{}; ///< [samples + 1], int32. Undefined unless the plan has `sequence_lengths`.
    /// The further columns by name: [rows, width] if they have a value for each slot, else [sequences] or [samples].
    std::map<std::string, at::Tensor> columns{};
};

namespace detail {

inline at::ScalarType scalar_type_of(element_type type) {
    return with_element_type(type, []<class T>(T /*number*/) {
        return c10::CppTypeToScalarType<std::conditional_t<std::is_same_v<T, float16>, at::Half, T>>::value;
    });
}

/// Each tensor keeps `owner` alive, if there is one.
template <class Batch>
token_tensors tensors_over(Batch& batch, std::shared_ptr<void> const& owner = nullptr) {
    auto const wrap = [&](std::string_view name, auto& array, at::IntArrayRef sizes) {
        auto const needed = static_cast<std::size_t>(c10::multiply_integers(sizes));
        if (array.empty() && needed != 0) return at::Tensor();
        if (array.size() != needed)
            fail<config_error>("as_tensors: `", name, "` has ", array.size(), " values but the shape says ", needed,
                               "; pass the batch as collate left it");
        constexpr std::size_t bytes = sizeof(array[0]);
        constexpr at::ScalarType type = bytes == 1 ? at::kBool : bytes == 4 ? at::kInt : at::kLong;
        return at::from_blob(array.data(), sizes, [owner](void*) {}, type);
    };
    auto const rows = static_cast<std::int64_t>(batch.shape.rows);
    auto const width = static_cast<std::int64_t>(batch.shape.width);
    auto const offsets = static_cast<std::int64_t>(offset_entries(batch));
    token_tensors result{.shape = batch.shape};
    for_slot_arrays([&](std::string_view name, auto& in, at::Tensor& out) { out = wrap(name, in, {rows, width}); },
                    batch, result);
    for_offset_arrays([&](std::string_view name, auto& in, at::Tensor& out) { out = wrap(name, in, {offsets}); }, batch,
                      result);
    if constexpr (owning_batch<Batch>) {
        if (auto const entries = static_cast<std::int64_t>(batch.sample_offsets.size()); entries != 0)
            result.sample_offsets = wrap("sample_offsets", batch.sample_offsets, {entries});
        for (batch_column const& column : batch.columns) {
            at::Tensor const flat = at::from_blob(
                bytes_of_column(batch, column).data(), {static_cast<std::int64_t>(column.size)}, [owner](void*) {},
                scalar_type_of(column.type));
            result.columns[column.name] = column.is_per_slot() ? flat.view({rows, width}) : flat;
        }
    }
    return result;
}

inline c10::IValue as_ivalue(named_value const& entry, std::shared_ptr<void const> const& owner) {
    auto const convert = [&]<class T>(T const& value) -> c10::IValue {
        if constexpr (std::is_same_v<T, array_view>) {
            std::vector<std::int64_t> const sizes(value.shape().begin(), value.shape().end());
            // libtorch has no tensors of constant memory.
            auto* const bytes = const_cast<std::byte*>(value.bytes().data()); // NOLINT(*-const-cast)
            return at::from_blob(bytes, sizes, [owner](void*) {}, scalar_type_of(value.type()));
        } else {
            return value;
        }
    };
    return std::visit(convert, entry.value);
}

} // namespace detail

/// The `named_values` of a `token_batch` or an `array_batch`, with arrays as tensors over the batch's own memory. They
/// take over a temporary batch, and borrow a named one. The result suits a TorchScript module's `forward` as keywords.
/// It has the values of one `group`, or by default all.
template <class Batch>
    requires requires(Batch const& batch) { named_values(batch); }
std::unordered_map<std::string, c10::IValue> as_dictionary(Batch&& batch, std::optional<std::string_view> group = {}) {
    std::shared_ptr<std::remove_reference_t<Batch> const> owner;
    auto const* kept = &batch;
    if constexpr (!std::is_lvalue_reference_v<Batch>) {
        owner = std::make_shared<Batch const>(std::forward<Batch>(batch));
        kept = owner.get();
    }
    std::unordered_map<std::string, c10::IValue> result;
    for (named_value const& entry : named_values(*kept))
        if (!group || entry.group == *group) result.emplace(entry.name, detail::as_ivalue(entry, owner));
    return result;
}

/// Tensors over the batch's own memory, with no copy. They take over a temporary batch and keep it alive.
template <class Int, class Allocator>
token_tensors as_tensors(token_batch<Int, Allocator>&& batch) {
    auto const owner = std::make_shared<token_batch<Int, Allocator>>(std::move(batch));
    return detail::tensors_over(*owner, owner);
}

/// They borrow a named batch, and are valid until it is collated into again or ends.
template <class Int, class Allocator>
token_tensors as_tensors(token_batch<Int, Allocator>& batch) {
    return detail::tensors_over(batch);
}

/// They borrow the buffers that `collate` wrote.
template <class Int>
token_tensors as_tensors(token_view<Int> const& written) {
    return detail::tensors_over(written);
}

} // namespace dataparallel
