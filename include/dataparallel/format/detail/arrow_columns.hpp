#pragma once

// Takes a column out of one of Arrow's batches. Numbers and the letters of strings are not copied.

#include <dataparallel/format/detail/arrow_input.hpp>
#include <dataparallel/format/detail/arrow_schema.hpp>

#include <arrow/array.h>
#include <arrow/record_batch.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace dataparallel::detail {

template <class Item, class Array>
void const* items_one_by_one(arrow::Array const& array, arrow_memory& memory) {
    auto const items = memory.allocate<Item>(static_cast<std::uint64_t>(array.length()));
    for (std::int64_t k = 0; Item & item : items) {
        item = array.IsNull(k) ? Item{} : static_cast<Array const&>(array).GetView(k);
        ++k;
    }
    return items.data();
}

/// The items of an array that is not nested, as `decoded_column` has them.
inline void const* items_of_array(arrow::Array const& array, column_type const& type, arrow_memory& memory) {
    auto const id = array.type_id();
    auto const size = static_cast<std::uint64_t>(array.length());
    std::size_t const width = type.item_bytes();
    if (size == 0 || id == arrow::Type::NA) return nullptr;
    if (id == arrow::Type::BOOL) return items_one_by_one<bool, arrow::BooleanArray>(array, memory);
    if (arrow::is_binary_like(id)) return items_one_by_one<std::string_view, arrow::BinaryArray>(array, memory);
    if (arrow::is_large_binary_like(id))
        return items_one_by_one<std::string_view, arrow::LargeBinaryArray>(array, memory);
    if (arrow::is_binary_view_like(id))
        return items_one_by_one<std::string_view, arrow::BinaryViewArray>(array, memory);
    if (id == arrow::Type::FIXED_SIZE_BINARY)
        return items_one_by_one<std::string_view, arrow::FixedSizeBinaryArray>(array, memory);
    if (id == arrow::Type::DICTIONARY) {
        auto const& coded = static_cast<arrow::DictionaryArray const&>(array);
        auto const* const values = static_cast<std::byte const*>(items_of_array(*coded.dictionary(), type, memory));
        std::byte* const items = memory.allocate(size, width).data();
        std::memset(items, 0, size * width);
        for (std::uint64_t k = 0; values != nullptr && k < size; ++k)
            if (auto const at = static_cast<std::int64_t>(k); coded.IsValid(at))
                std::memcpy(items + k * width, values + static_cast<std::size_t>(coded.GetValueIndex(at)) * width,
                            width);
        return items;
    }
    auto const* const numbers = array.data()->buffers[1]->data() + static_cast<std::size_t>(array.offset()) * width;
    if (reinterpret_cast<std::uintptr_t>(numbers) % width == 0) return numbers;
    return std::memcpy(memory.allocate(size, width).data(), numbers, size * width);
}

inline void mark_nulls(arrow::Array const& array, std::span<table_cell> cells) {
    if (array.ComputeLogicalNullCount() == 0) return;
    auto const* const coded = dynamic_cast<arrow::DictionaryArray const*>(&array);
    for (table_cell& cell : cells)
        for (std::uint64_t k = 0; k < cell.size && !cell.has_null; ++k) {
            auto const at = static_cast<std::int64_t>(cell.first + k);
            if (array.IsNull(at) || (coded != nullptr && coded->dictionary()->IsNull(coded->GetValueIndex(at))))
                cell = {.has_null = true};
        }
}

/// Makes cells of one list each into cells of their items, and returns the array of those.
template <class List>
std::shared_ptr<arrow::Array> enter_lists(arrow::Array const& array, std::span<table_cell> cells) {
    auto const& lists = static_cast<List const&>(array);
    for (table_cell& cell : cells)
        if (auto const at = static_cast<std::int64_t>(cell.first); !cell.has_null)
            cell = {static_cast<std::uint64_t>(lists.value_offset(at)),
                    static_cast<std::uint64_t>(lists.value_length(at))};
    return lists.values();
}

inline std::shared_ptr<arrow::Array> enter_child(arrow::Array const& array, int child, std::span<table_cell> cells) {
    switch (array.type_id()) {
    case arrow::Type::LIST: return enter_lists<arrow::ListArray>(array, cells);
    case arrow::Type::LARGE_LIST: return enter_lists<arrow::LargeListArray>(array, cells);
    case arrow::Type::FIXED_SIZE_LIST: return enter_lists<arrow::FixedSizeListArray>(array, cells);
    case arrow::Type::LIST_VIEW: return enter_lists<arrow::ListViewArray>(array, cells);
    case arrow::Type::LARGE_LIST_VIEW: return enter_lists<arrow::LargeListViewArray>(array, cells);
    default: return static_cast<arrow::StructArray const&>(array).field(child);
    }
}

/// The batch has been validated, and must outlive the result.
inline decoded_column column_of_batch(arrow::RecordBatch const& batch, std::string const& name, arrow_memory& memory) {
    column_path const path = find_column(batch.schema()->fields(), name);
    auto const cells = memory.allocate<table_cell>(static_cast<std::uint64_t>(batch.num_rows()));
    for (std::uint64_t row = 0; row < cells.size(); ++row) cells[row] = {row, 1};
    std::shared_ptr<arrow::Array> array;
    for (int const step : path.steps) {
        array = array ? enter_child(*array, step, cells) : batch.column(step);
        if (array->type_id() == arrow::Type::EXTENSION) array = static_cast<arrow::ExtensionArray&>(*array).storage();
        mark_nulls(*array, cells);
    }
    return {name, path.type, cells, items_of_array(*array, path.type, memory)};
}

} // namespace dataparallel::detail
