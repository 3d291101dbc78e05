#pragma once

// How a tensor is written into a message: whether it is defined, its type's name, its sizes, and its values in order.

#include <dataparallel/comm/detail/archive.hpp>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/ordered_dict.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// The types that travel, by the names that are stored.
inline constexpr auto tensor_types = std::to_array<std::pair<at::ScalarType, std::string_view>>({
    {at::kFloat, "float32"},
    {at::kDouble, "float64"},
    {at::kHalf, "float16"},
    {at::kBFloat16, "bfloat16"},
    {at::kFloat8_e4m3fn, "float8_e4m3fn"},
    {at::kFloat8_e5m2, "float8_e5m2"},
    {at::kComplexFloat, "complex64"},
    {at::kComplexDouble, "complex128"},
    {at::kBool, "bool"},
    {at::kChar, "int8"},
    {at::kShort, "int16"},
    {at::kInt, "int32"},
    {at::kLong, "int64"},
    {at::kByte, "uint8"},
    {at::kUInt16, "uint16"},
    {at::kUInt32, "uint32"},
    {at::kUInt64, "uint64"},
});

/// Throws for a defined tensor that cannot travel.
inline std::string_view type_name_of(at::Tensor const& tensor) {
    if (tensor.is_nested() || tensor.layout() != at::kStrided)
        fail<config_error>("a sparse, nested or otherwise packed tensor cannot travel; send its dense form or parts");
    if (tensor.is_meta()) fail<config_error>("a tensor on the meta device has no values to send; give it memory");
    for (auto const& [type, name] : tensor_types)
        if (type == tensor.scalar_type()) return name;
    fail<config_error>("a tensor of ", c10::toString(tensor.scalar_type()), " cannot travel; convert it");
}

/// Whether its values lie in order in host memory.
inline bool is_plain_on_host(at::Tensor const& tensor) {
    return tensor.is_cpu() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

/// Its values in order in host memory, as `type`. That is the tensor's own memory where it can be.
inline at::Tensor plain_on_host(at::Tensor const& tensor, at::ScalarType type) {
    if (is_plain_on_host(tensor) && tensor.scalar_type() == type) return tensor;
    return at::empty(tensor.sizes(), at::TensorOptions(type)).copy_(tensor.detach());
}

inline std::span<std::byte> memory_of(at::Tensor const& plain) {
    return {static_cast<std::byte*>(plain.data_ptr()), plain.nbytes()};
}

inline void write_tensor(object_writer& archive, at::Tensor const& tensor) {
    archive(tensor.defined());
    if (!tensor.defined()) return;
    archive(std::string(type_name_of(tensor)));
    archive(tensor.sizes().vec());
    at::Tensor const plain = plain_on_host(tensor, tensor.scalar_type());
    archive.bytes.append(static_cast<char const*>(plain.const_data_ptr()), plain.nbytes());
}

inline at::Tensor read_tensor(object_reader& archive) {
    bool is_defined = false;
    archive(is_defined);
    if (!is_defined) return {};
    std::string name;
    std::vector<std::int64_t> sizes;
    archive(name, sizes);
    auto const known = std::ranges::find(tensor_types, name, [](auto const& entry) { return entry.second; });
    if (known == tensor_types.end()) archive.refuse("a tensor's type is unknown");
    // Strides must fit as well, which pass over sizes of 0.
    auto bytes = static_cast<std::int64_t>(c10::elementSize(known->first));
    for (std::int64_t const size : sizes)
        if (size < 0 || __builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes))
            archive.refuse(message("a tensor has a size of ", size));
    auto const values = archive.take(std::ranges::count(sizes, 0) != 0 ? 0 : static_cast<std::size_t>(bytes));
    if (known->first == at::kBool && values.find_first_not_of(std::string_view("\0\1", 2)) != std::string_view::npos)
        archive.refuse("a tensor of bool holds another number");
    at::Tensor tensor = at::empty(sizes, at::TensorOptions(known->first));
    copy_bytes(tensor.data_ptr(), values.data(), values.size());
    return tensor;
}

// These are found through the archive's namespace, so no other library's archive sees them.

inline void serialize(object_writer& archive, at::Tensor& tensor) { write_tensor(archive, tensor); }
inline void serialize(object_reader& archive, at::Tensor& tensor) { tensor = read_tensor(archive); }

template <travels Key, travels Value>
void serialize(object_writer& archive, torch::OrderedDict<Key, Value>& items) {
    archive(items.pairs());
}

template <travels Key, travels Value>
void serialize(object_reader& archive, torch::OrderedDict<Key, Value>& items) {
    std::vector<std::pair<Key, Value>> pairs;
    archive(pairs);
    items.clear();
    for (auto& [key, value] : pairs) {
        if (items.contains(key)) archive.refuse("a key is repeated");
        items.insert(std::move(key), std::move(value));
    }
}

} // namespace dataparallel::detail
