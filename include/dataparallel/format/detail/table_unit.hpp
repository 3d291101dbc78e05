#pragma once

// The decoded columns of some rows of a table, in one form for Parquet and Arrow.

#include <dataparallel/core/element_type.hpp>
#include <dataparallel/core/error.hpp>
#include <dataparallel/format/detail/names_text.hpp>
#include <dataparallel/records/record_source.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// What a column holds, whatever its width. The index stores these numbers.
enum class item_kind : std::uint64_t {
    nulls, ///< The writer saw no value, and so knew no type. It fits any other kind.
    integers,
    reals,
    strings, ///< Text or bytes.
};

struct column_type {
    item_kind kind = item_kind::nulls;
    std::uint64_t is_list = 0;
    std::uint64_t element_code = 0; ///< Of numbers as they are decoded.

    element_type element() const { return static_cast<element_type>(element_code); }
    bool is_unknown() const { return kind == item_kind::nulls && is_list == 0; }

    std::size_t item_bytes() const {
        return kind == item_kind::strings ? sizeof(std::string_view) : element_bytes(element());
    }

    std::string description() const {
        constexpr std::string_view kinds[] = {"nulls", "integers", "floating-point numbers", "text or bytes"};
        return message(is_list != 0 ? "lists of " : "", kinds[static_cast<std::size_t>(kind)]);
    }
};

/// A row's items in a column. A column that is no list has one.
struct table_cell {
    std::uint64_t first = 0;
    std::uint64_t size = 0;
    bool has_null = false;
};

/// Copies of a column's lists in other types. Several threads may add to it, and none waits.
class converted_lists {
public:
    explicit converted_lists(std::size_t rows = 0) : latest_(rows) {}
    converted_lists(converted_lists&&) noexcept = default;
    converted_lists& operator=(converted_lists&&) = delete;
    ~converted_lists() {
        for (auto const& latest : latest_)
            for (copy const* next = latest; next != nullptr;) delete std::exchange(next, next->earlier);
    }

    /// The row's copy. If there is none in this type, `fill(out)` writes it.
    template <array_element T, class Fill>
    std::span<T const> get(std::size_t row, std::size_t size, Fill const& fill) const {
        for (copy const* known = latest_[row]; known != nullptr; known = known->earlier)
            if (known->type == element_type_of<T>) return {reinterpret_cast<T const*>(known->bytes.get()), size};
        auto made = std::make_unique<copy>();
        made->type = element_type_of<T>;
        made->bytes = std::make_unique_for_overwrite<std::byte[]>(size * sizeof(T));
        std::span const items(reinterpret_cast<T*>(made->bytes.get()), size);
        fill(items);
        copy* const added = made.release();
        while (!latest_[row].compare_exchange_weak(added->earlier, added)) {
        }
        return items;
    }

private:
    struct copy {
        copy const* earlier = nullptr;
        element_type type{};
        std::unique_ptr<std::byte[]> bytes;
    };

    mutable std::vector<std::atomic<copy const*>> latest_;
};

struct decoded_column {
    /// What each row takes beside its items.
    static constexpr std::uint64_t row_bytes = sizeof(table_cell) + sizeof(void*);

    std::string name;
    column_type type;
    std::span<table_cell const> cells;
    void const* items = nullptr; ///< Numbers of `type.element()`, or string views.
    converted_lists converted{type.is_list != 0 ? cells.size() : 0};

    template <class Item>
    std::span<Item const> items_of(std::size_t row) const {
        return {static_cast<Item const*>(items) + cells[row].first, cells[row].size};
    }

    std::uint64_t bytes_of(std::size_t row) const {
        if (type.kind != item_kind::strings) return cells[row].size * type.item_bytes();
        std::uint64_t sum = 0;
        for (std::string_view const item : items_of<std::string_view>(row)) sum += item.size();
        return sum;
    }
};

struct decoded_unit {
    record_origin first; ///< Of its first row.
    std::shared_ptr<void const> memory;
    std::vector<decoded_column> columns;
};

} // namespace dataparallel::detail
