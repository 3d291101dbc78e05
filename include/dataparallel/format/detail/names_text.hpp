#pragma once

#include <dataparallel/core/error.hpp>

#include <functional>
#include <string>
#include <string_view>

namespace dataparallel::detail {

/// Such as "'jpg', 'cls'", cut after about 1,000 letters.
template <class Items, class NameOf = std::identity>
std::string names_text(Items const& items, NameOf name_of = {}) {
    std::string text;
    for (auto const& item : items) {
        if (text.size() > 1000) return text + ", ...";
        text += message(text.empty() ? "'" : ", '", std::invoke(name_of, item), "'");
    }
    return text.empty() ? "none" : text;
}

} // namespace dataparallel::detail
