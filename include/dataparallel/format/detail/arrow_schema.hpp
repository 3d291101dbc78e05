#pragma once

// Finds a column in a schema by its dotted name.

#include <dataparallel/format/detail/table_index.hpp>

#include <arrow/extension_type.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel::detail {

struct column_path {
    std::vector<int> steps; ///< The child to take at each level, starting with the schema's field.
    column_type type;
};

inline arrow::DataType const& stored_type(arrow::DataType const& type) {
    return type.id() == arrow::Type::EXTENSION ? *static_cast<arrow::ExtensionType const&>(type).storage_type() : type;
}

inline bool is_arrow_list(arrow::DataType const& type) {
    return (arrow::is_list_like(type.id()) || arrow::is_list_view(type.id())) && type.id() != arrow::Type::MAP;
}

inline std::optional<element_type> element_of_arrow(arrow::Type::type id) {
    switch (id) {
    case arrow::Type::BOOL: return element_type::boolean;
    case arrow::Type::INT8: return element_type::int8;
    case arrow::Type::UINT8: return element_type::uint8;
    case arrow::Type::INT16: return element_type::int16;
    case arrow::Type::UINT16: return element_type::uint16;
    case arrow::Type::INT32: return element_type::int32;
    case arrow::Type::UINT32: return element_type::uint32;
    case arrow::Type::INT64: return element_type::int64;
    case arrow::Type::UINT64: return element_type::uint64;
    case arrow::Type::HALF_FLOAT: return element_type::float16;
    case arrow::Type::FLOAT: return element_type::float32;
    case arrow::Type::DOUBLE: return element_type::float64;
    default: return std::nullopt;
    }
}

/// Takes the field that `rest` starts with off it. A field's own name may have dots, so the longest is taken.
inline int take_field(arrow::FieldVector const& fields, std::string_view name, std::string_view& rest) {
    std::optional<std::size_t> best;
    bool is_repeated = false;
    for (std::size_t k = 0; k < fields.size(); ++k) {
        std::string const& own = fields[k]->name();
        if (rest != own && !rest.starts_with(own + '.')) continue;
        if (best && own.size() < fields[*best]->name().size()) continue;
        is_repeated = best && own == fields[*best]->name();
        best = k;
    }
    auto const parent = name.substr(0, name.size() - rest.size());
    if (!best)
        fail<table_fault>("it has no column '", name, "'; it has ",
                          names_text(fields, [&](auto const& field) { return message(parent, field->name()); }));
    if (is_repeated) fail<table_fault>("it has two columns named '", name, "'; rename one");
    rest.remove_prefix(std::min(fields[*best]->name().size() + 1, rest.size()));
    return static_cast<int>(*best);
}

inline column_path find_column(arrow::FieldVector const& fields, std::string_view name) {
    std::string_view rest = name;
    column_path path{{take_field(fields, name, rest)}, {}};
    arrow::DataType const* type = &stored_type(*fields[static_cast<std::size_t>(path.steps[0])]->type());
    while (is_arrow_list(*type) || type->id() == arrow::Type::STRUCT) {
        if (is_arrow_list(*type)) {
            if (path.type.is_list++ != 0)
                fail<table_fault>("the column '", name, "' holds lists of lists; flatten it to one list in each row");
            path.steps.push_back(0);
        } else if (rest.empty()) {
            auto const dotted = [&](auto const& field) { return message(name, '.', field->name()); };
            fail<table_fault>("the column '", name, "' holds structs; choose among their members, ",
                              names_text(type->fields(), dotted));
        } else {
            path.steps.push_back(take_field(type->fields(), name, rest));
        }
        type = &stored_type(*type->field(path.steps.back())->type());
    }
    if (type->id() == arrow::Type::DICTIONARY)
        type = static_cast<arrow::DictionaryType const*>(type)->value_type().get();

    auto const id = type->id();
    if (id == arrow::Type::NA) return path;
    if (!rest.empty())
        fail<table_fault>("it has no column '", name, "', since a ", type->ToString(), " has no member '", rest, "'");
    if (auto const element = element_of_arrow(id)) {
        path.type.kind = arrow::is_floating(id) ? item_kind::reals : item_kind::integers;
        path.type.element_code = static_cast<std::uint64_t>(*element);
    } else if (arrow::is_base_binary_like(id) || arrow::is_binary_view_like(id) ||
               id == arrow::Type::FIXED_SIZE_BINARY) {
        path.type.kind = item_kind::strings;
    } else {
        fail<table_fault>("the column '", name, "' has the type ", type->ToString(),
                          "; convert it to numbers, text, bytes or a list of them");
    }
    return path;
}

} // namespace dataparallel::detail
