#pragma once

// Which types travel between ranks, and how each does.

#include <dataparallel/comm/detail/combine.hpp>
#include <dataparallel/core/count.hpp>
#include <dataparallel/core/detail/digest.hpp>

#include <optional>
#include <ranges>
#include <tuple>
#include <utility>
#include <variant>

namespace dataparallel::detail {

class object_writer;

/// How a type travels. `none` does not compile. Stored signatures hold these numbers, so add new ones at the end.
enum class wire { none, raw, flag, own, count, duration, path, optional, tuple, sequence, unordered, variant };

template <class T>
concept has_member_serialize = requires(T& value, object_writer& archive) { value.serialize(archive); };

template <class T>
concept has_free_serialize = requires(T& value, object_writer& archive) { serialize(archive, value); };

/// What an element is read into: a map's key loses its `const`.
template <class Range>
struct element_of {
    using type = std::ranges::range_value_t<Range>;
};
template <class Map>
    requires requires { typename Map::mapped_type; }
struct element_of<Map> {
    using type = std::pair<typename Map::key_type, typename Map::mapped_type>;
};
template <class Range>
using element_t = typename element_of<Range>::type;

template <class T>
inline constexpr bool is_variant = false;
template <class... Alternatives>
inline constexpr bool is_variant<std::variant<Alternatives...>> = true;

// Paths and durations are known by their shape, so other libraries' travel too.
template <class T>
constexpr wire wire_of() {
    if constexpr (number<T> || std::is_enum_v<T>) {
        return wire::raw;
    } else if constexpr (std::same_as<T, bool>) {
        return wire::flag;
    } else if constexpr (!std::is_class_v<T>) { // NOLINT(bugprone-branch-clone): the tests below need a class
        return wire::none;
    } else if constexpr (has_member_serialize<T> || has_free_serialize<T>) {
        return wire::own;
    } else if constexpr (std::same_as<T, count>) {
        return wire::count;
    } else if constexpr (requires(T time) { T(time.count()), T::period::den; }) {
        return wire::duration;
    } else if constexpr (requires(T path) { T(path.native()), path.lexically_normal(); }) {
        return wire::path;
    } else if constexpr (requires { requires std::same_as<T, std::optional<typename T::value_type>>; }) {
        return wire_of<typename T::value_type>() == wire::none ? wire::none : wire::optional;
    } else if constexpr (std::same_as<T, std::monostate>) {
        return wire::tuple;
    } else if constexpr (is_variant<T>) {
        return []<class... Each>(std::variant<Each...> const*) {
            bool const all_travel =
                ((std::is_default_constructible_v<Each> && !std::is_const_v<Each> && wire_of<Each>() != wire::none) &&
                 ...);
            return all_travel ? wire::variant : wire::none;
        }(static_cast<T const*>(nullptr));
    } else if constexpr (requires { std::tuple_size<T>::value; } && !std::ranges::view<T>) {
        return []<std::size_t... I>(std::index_sequence<I...>) {
            return ((wire_of<std::tuple_element_t<I, T>>() == wire::none) || ...) ? wire::none : wire::tuple;
        }(std::make_index_sequence<std::tuple_size_v<T>>());
    } else if constexpr (requires(T& range) { range.insert(range.end(), *std::ranges::begin(range)), range.clear(); }) {
        if (wire_of<element_t<T>>() == wire::none) return wire::none;
        return requires { typename T::hasher; } ? wire::unordered : wire::sequence;
    } else {
        return wire::none;
    }
}

template <class T>
concept travels = wire_of<T>() != wire::none;

/// Says at compile time how to make a type travel. Its result is deduced so that it does so where it is called.
template <class T>
auto require_travels() {
    constexpr bool is_sendable = travels<T>;
    static_assert(is_sendable,
                  "dataparallel: this type cannot travel between ranks; give it, or the type that it holds, "
                  "a member `void serialize(auto& archive) { archive(a, b); }`. A pointer never travels");
}

/// A range whose memory is its message.
template <class T>
concept raw_range = std::ranges::contiguous_range<T> && std::ranges::sized_range<T> &&
                    wire_of<std::ranges::range_value_t<T>>() == wire::raw;

/// Differs between types whose messages differ in layout, as far as that shows without calling `serialize`.
template <class T>
constexpr std::uint64_t signature_of() {
    constexpr wire kind = wire_of<T>();
    if constexpr (number<T>) {
        return digest_of("number", static_cast<std::uint64_t>(number_type_of<T>()));
    } else if constexpr (std::is_enum_v<T>) {
        return digest_of("enum", sizeof(T));
    } else if constexpr (kind == wire::duration) {
        return digest_of("duration", static_cast<std::uint64_t>(T::period::num),
                         static_cast<std::uint64_t>(T::period::den), signature_of<typename T::rep>());
    } else if constexpr (kind == wire::optional) {
        return digest_of("optional", signature_of<typename T::value_type>());
    } else if constexpr (kind == wire::variant) {
        return []<class... Each>(std::variant<Each...> const*) {
            return digest_of("variant", signature_of<Each>()...);
        }(static_cast<T const*>(nullptr));
    } else if constexpr (std::same_as<T, std::monostate>) {
        return digest_of("tuple");
    } else if constexpr (kind == wire::sequence || kind == wire::unordered) {
        return digest_of("sequence", signature_of<element_t<T>>());
    } else if constexpr (kind == wire::tuple && std::ranges::range<T>) {
        return digest_of("array", std::tuple_size_v<T>, signature_of<element_t<T>>());
    } else if constexpr (kind == wire::tuple) {
        return []<std::size_t... I>(std::index_sequence<I...>) {
            return digest_of("tuple", signature_of<std::tuple_element_t<I, T>>()...);
        }(std::make_index_sequence<std::tuple_size_v<T>>());
    } else {
        return digest_of("other", static_cast<std::uint64_t>(kind));
    }
}

} // namespace dataparallel::detail
