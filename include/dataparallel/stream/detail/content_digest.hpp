#pragma once

#include <dataparallel/comm/guards.hpp>
#include <dataparallel/core/detail/digest.hpp>

#include <concepts>
#include <cstdint>
#include <optional>
#include <ranges>
#include <tuple>
#include <type_traits>
#include <utility>

namespace dataparallel::detail {

/// A wider one may have padding.
template <class T>
concept plain_number = (std::is_arithmetic_v<T> || std::is_enum_v<T>) && sizeof(T) <= sizeof(std::uint64_t);

/// Its elements lie in memory, in a sequence that does not depend on the process. Paths and JSON values, which are
/// ranges of themselves, are left out.
template <class T>
concept stored_sequence = std::ranges::forward_range<T const> && std::ranges::sized_range<T const> &&
                          std::is_lvalue_reference_v<std::ranges::range_reference_t<T const>> &&
                          !std::same_as<std::ranges::range_value_t<T const>, T> && !requires { typename T::hasher; };

template <class T, template <class...> class Template>
inline constexpr bool is_made_from = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_made_from<Template<Arguments...>, Template> = true;

/// Adds what can be seen of a value of any type: numbers, and sequences, pairs, tuples and optionals of them.
/// It calls no `serialize`, since a record's may be meant for another library and fail to compile.
template <class T>
void add_content(digest& all, [[maybe_unused]] T const& value) {
    if constexpr (plain_number<T>) {
        all.add(digest_of_bytes({reinterpret_cast<char const*>(&value), sizeof value}));
    } else if constexpr (stored_sequence<T>) {
        using element = std::ranges::range_value_t<T const>;
        auto const size = static_cast<std::size_t>(std::ranges::size(value));
        if constexpr (std::ranges::contiguous_range<T const> && plain_number<element>) {
            all.add(digest_of_bytes({reinterpret_cast<char const*>(std::ranges::data(value)), size * sizeof(element)}));
        } else {
            all.add(size);
            for (auto const& each : value) add_content(all, each);
        }
    } else if constexpr (is_made_from<T, std::pair> || is_made_from<T, std::tuple>) {
        std::apply([&](auto const&... members) { (add_content(all, members), ...); }, value);
    } else if constexpr (is_made_from<T, std::optional>) {
        all.add(value ? 1U : 0U);
        if (value) add_content(all, *value);
    }
}

} // namespace dataparallel::detail
