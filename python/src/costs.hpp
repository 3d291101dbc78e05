#pragma once

// Python functions as costs. A plan may call one on any thread, which then takes the lock.

#include "arguments.hpp"

#include <dataparallel/plan/cost.hpp>
#include <dataparallel/plan/divide_options.hpp>

#include <string_view>
#include <variant>

namespace dataparallel::python {

struct batch_cost_hint {
    static constexpr auto name = nb::detail::const_name("collections.abc.Callable[[batch_view], int]");
};
struct sample_cost_hint {
    static constexpr auto name =
        nb::detail::const_name("collections.abc.Callable[[int], int] | numpy.typing.ArrayLike");
};

using batch_cost_like = hinted<batch_cost_hint>;
using sample_cost_like = hinted<sample_cost_hint>;

/// Gives the cost function for the batches of one plan, which a batch that Python keeps must keep alive.
using batch_cost_for = std::function<batch_cost(plan const&)>;

batch_cost_for as_batch_cost(nb::handle cost);

/// From a function of the length, an array, or None.
std::variant<length_cost, column> as_sample_cost(nb::handle cost);

/// A function of C++ values that calls a Python one. `what` is a literal that names its result in errors.
inline auto integer_function(nb::handle function, char const* what) {
    if (PyCallable_Check(function.ptr()) == 0)
        fail_type(what, " must come from a function, not from ", type_of(function));
    return [held = shared_object(function), what](auto... arguments) {
        return with_gil([&] { return as_count(held.get()(std::move(arguments)...), what); });
    };
}

} // namespace dataparallel::python
