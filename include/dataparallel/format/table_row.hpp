#pragma once

#include <dataparallel/format/detail/table_unit.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace dataparallel {

/// A record of `table_records`. It and all that it gives are views, which are valid while its block is.
/// Asking for a column that was not chosen, or for the wrong kind of value, throws a `config_error`.
class table_row {
public:
    /// For the library's own use.
    table_row(detail::decoded_unit const& unit, std::size_t row) : unit_(&unit), row_(row) {}

    /// A list of numbers as `T`, whatever width the file has. An integer that does not fit is a `data_error`.
    template <array_element T>
    std::span<T const> list(std::string_view column) const {
        auto const& found = numbers<T>(column, true);
        if (found.type.element() == element_type_of<T>) return found.template items_of<T>(row_);
        return found.converted.template get<T>(row_, found.cells[row_].size,
                                               [&](std::span<T> out) { convert(found, out); });
    }

    /// A list of texts or byte strings, such as `messages.content`.
    std::span<std::string_view const> texts(std::string_view column) const {
        return strings(column, true).items_of<std::string_view>(row_);
    }

    /// A number or a truth value as `T`, by the rules of `list`.
    template <array_element T>
    T number(std::string_view column) const {
        T value{};
        convert(numbers<T>(column, false), std::span(&value, 1));
        return value;
    }

    /// A text or a byte string.
    std::string_view text(std::string_view column) const {
        return strings(column, false).items_of<std::string_view>(row_).front();
    }

    /// The same as bytes.
    std::span<std::byte const> bytes(std::string_view column) const {
        std::string_view const value = text(column);
        return std::as_bytes(std::span(value));
    }

private:
    detail::decoded_column const& find(std::string_view name) const {
        for (auto const& column : unit_->columns)
            if (column.name == name) return column;
        detail::fail<config_error>("table_records: the column '", name, "' is not among the chosen ones, ",
                                   detail::names_text(unit_->columns, [](auto const& one) { return one.name; }),
                                   "; add it to columns");
    }

    [[noreturn]] static void refuse_kind(detail::decoded_column const& column) {
        bool const is_list = column.type.is_list != 0;
        std::string_view call = is_list ? "list<std::int64_t>" : "number<std::int64_t>";
        if (column.type.kind == detail::item_kind::reals) call = is_list ? "list<float>" : "number<float>";
        if (column.type.kind == detail::item_kind::strings) call = is_list ? "texts" : "text";
        detail::fail<config_error>("table_records: the column '", column.name, "' holds ", column.type.description(),
                                   "; read it with ", call);
    }

    detail::decoded_column const& strings(std::string_view name, bool is_list) const {
        auto const& column = find(name);
        auto const kind = column.type.kind;
        if ((column.type.is_list != 0) != is_list ||
            (kind != detail::item_kind::strings && kind != detail::item_kind::nulls))
            refuse_kind(column);
        return column;
    }

    template <class T>
    detail::decoded_column const& numbers(std::string_view name, bool is_list) const {
        auto const& column = find(name);
        auto const kind = column.type.kind;
        if ((column.type.is_list != 0) != is_list || kind == detail::item_kind::strings ||
            (std::integral<T> && kind == detail::item_kind::reals) ||
            (std::same_as<T, float16> && kind != detail::item_kind::nulls &&
             column.type.element() != element_type::float16))
            refuse_kind(column);
        return column;
    }

    template <class T>
    void convert(detail::decoded_column const& column, std::span<T> out) const {
        with_element_type(column.type.element(), [&]<class Stored>(Stored) {
            auto const stored = column.items_of<Stored>(row_);
            if constexpr (std::integral<T> && std::integral<Stored>) {
                Stored least = 0;
                Stored most = 0;
                for (std::size_t k = 0; k < out.size(); ++k) {
                    least = stored[k] < least ? stored[k] : least;
                    most = stored[k] > most ? stored[k] : most;
                    out[k] = static_cast<T>(stored[k]); // NOLINT(bugprone-signed-char-misuse): it is a number.
                }
                if (std::cmp_less(+least, +std::numeric_limits<T>::min())) refuse_value<T>(column, +least);
                if (std::cmp_greater(+most, +std::numeric_limits<T>::max())) refuse_value<T>(column, +most);
            } else if constexpr (std::floating_point<T> || std::same_as<T, Stored>) {
                for (std::size_t k = 0; k < out.size(); ++k) out[k] = static_cast<T>(stored[k]);
            }
        });
    }

    template <class T, class Value>
    [[noreturn]] void refuse_value(detail::decoded_column const& column, Value value) const {
        detail::fail<data_error>(
            "table_records: ", to_string(record_origin{unit_->first.file, unit_->first.record + row_}),
            ": the column '", column.name, "' has the value ", value, ", which ", element_name(element_type_of<T>),
            " cannot hold; ask for a wider type");
    }

    detail::decoded_unit const* unit_;
    std::size_t row_;
};

} // namespace dataparallel
