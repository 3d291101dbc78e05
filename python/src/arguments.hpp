#pragma once

// The types of the bindings' parameters. Each accepts widely and checks late, so that a wrong value gets a message of
// its own rather than a list of signatures.

#include "gil.hpp"

#include <dataparallel/core/count.hpp>

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

namespace dataparallel::python {

using namespace nb::literals;

/// A Python or NumPy integer. It converts to `count`, which throws if it is negative.
struct integer {
    std::variant<std::uint64_t, std::int64_t> value;

    operator count() const {
        return std::visit([](auto number) { return count(number); }, value);
    }
};

/// A member of a bound enumeration, or its name. It converts to the member, under the lock.
template <class Enum>
struct choice {
    nb::handle given;

    operator Enum() const;
};

/// Any Python object, which the stubs describe as `Hint::name`.
template <class Hint>
struct hinted : nb::object {
    using nb::object::object;
    static constexpr auto Name = Hint::name;                // NOLINT(readability-identifier-naming): nanobind's
    static bool check_(nb::handle /*any*/) { return true; } // NOLINT(readability-identifier-naming)
};

/// The default of a limit, as in `"window"_a.sig("no_limit") = unlimited`.
inline constexpr std::uint64_t unlimited = no_limit.value();

inline std::string type_of(nb::handle object) { return nb::inst_name(object).c_str(); }

template <class... Parts>
[[noreturn]] void fail_type(Parts const&... parts) {
    throw nb::type_error(detail::message(parts...).c_str());
}

/// The member of the enumeration `type` that is called `name`.
nb::object member_named(nb::handle type, nb::handle name);

/// `what` names the value in errors.
count as_count(nb::handle value, std::string_view what);

template <class Enum>
choice<Enum>::operator Enum() const {
    return nb::cast<Enum>(nb::isinstance<nb::str>(given) ? member_named(nb::type<Enum>(), given) : nb::borrow(given));
}

} // namespace dataparallel::python

namespace nanobind::detail {

template <>
struct type_caster<dataparallel::python::integer> {
    NB_TYPE_CASTER(dataparallel::python::integer, const_name("int"))

    bool from_python(handle given, std::uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
        object const number = steal(PyNumber_Index(given.ptr()));
        if (!number.is_valid()) {
            PyErr_Clear();
            return false;
        }
        return try_cast(number, value.value.emplace<std::uint64_t>()) ||
               try_cast(number, value.value.emplace<std::int64_t>());
    }
};

template <class Enum>
struct type_caster<dataparallel::python::choice<Enum>> {
    NB_TYPE_CASTER(dataparallel::python::choice<Enum>, make_caster<Enum>::Name + const_name(" | str"))

    bool from_python(handle given, std::uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
        value.given = given;
        Enum member{};
        return isinstance<str>(given) || try_cast(given, member, false);
    }
};

} // namespace nanobind::detail
