#pragma once

// How a loader calls the user's functions, and what it makes of their errors.

#include <dataparallel/collate/load_context.hpp>
#include <dataparallel/records/record_source.hpp>

#include <concepts>
#include <cstdint>
#include <exception>
#include <functional>
#include <new>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

namespace dataparallel::detail {

struct no_worker_state {
    no_worker_state operator()(std::uint64_t /*worker*/) const { return {}; }
};

/// Calls a user's function with as many of the arguments as it takes.
template <class Function, class Value, class Context, class State>
decltype(auto) call_with_some(Function const& function, Value&& value, Context const& context, State& state) {
    if constexpr (std::invocable<Function const&, Value, Context const&, State&>) {
        return std::invoke(function, std::forward<Value>(value), context, state);
    } else if constexpr (std::invocable<Function const&, Value, Context const&>) {
        return std::invoke(function, std::forward<Value>(value), context);
    } else {
        return std::invoke(function, std::forward<Value>(value));
    }
}

/// Whether `call_with_some` can call it.
template <class Function, class Value, class Context, class State>
concept takes_some = std::invocable<Function const&, Value, Context const&, State&> ||
                     std::invocable<Function const&, Value, Context const&> || std::invocable<Function const&, Value>;

template <class Function, class Value, class Context, class State>
using result_with_some = std::decay_t<decltype(call_with_some(std::declval<Function const&>(), std::declval<Value>(),
                                                              std::declval<Context const&>(), std::declval<State&>()))>;

/// What the user's functions return.
template <class State, class Sample, class Data>
struct returned_types {
    static constexpr bool fit = true;
    using state = State;
    using sample = Sample;
    using data = Data;
};

/// Takes their place once a `static_assert` has said what is wrong, so that no further errors follow from it.
struct misfit_types {
    static constexpr bool fit = false;
    using data = misfit_types;
};

template <class State, class Sample, class Collate>
auto types_of_collation() {
    constexpr bool is_callable = takes_some<Collate, std::span<Sample>, load_context, State>;
    static_assert(is_callable || !collates_tokens<Collate>,
                  "dataparallel: to be collated as tokens, a sample must be a contiguous range of integers; give a "
                  "transform that returns a record's tokens, or a collation of your own");
    static_assert(is_callable || collates_tokens<Collate>,
                  "dataparallel: a collation takes (std::span<Sample>[, load_context const&[, State&]]), where Sample "
                  "is what the transform returns; it may not be a mutable lambda");
    if constexpr (is_callable) {
        using data = result_with_some<Collate, std::span<Sample>, load_context, State>;
        static_assert(!std::is_void_v<data>, "dataparallel: a collation must return the batch's data");
        return std::conditional_t<std::is_void_v<data>, misfit_types, returned_types<State, Sample, data>>();
    } else {
        return misfit_types();
    }
}

template <class Record, class Transform, class Collate, class MakeState>
auto types_of_functions() {
    using state = std::invoke_result_t<MakeState const&, std::uint64_t>;
    constexpr bool is_callable = takes_some<Transform, Record, sample_context, state>;
    static_assert(is_callable, "dataparallel: a transform takes (record[, sample_context const&[, State&]]); it may "
                               "not be a mutable lambda");
    if constexpr (is_callable)
        return types_of_collation<state, result_with_some<Transform, Record, sample_context, state>, Collate>();
    else
        return misfit_types();
}

/// What the functions return, for records of this type.
template <class Record, class Transform, class Collate, class MakeState>
using function_types = decltype(types_of_functions<Record, Transform, Collate, MakeState>());

/// Call it while handling what a record or its transform threw. Rethrows whatever is no fault of the record's.
inline std::exception_ptr blame_record(index sample, record_origin const& origin) {
    std::string const name = to_string(origin);
    std::string cause = "an unknown exception";
    try {
        throw;
    } catch (std::bad_alloc const&) {
        throw;
    } catch (std::exception const& problem) {
        bool const is_ours = dynamic_cast<error const*>(&problem) != nullptr;
        if (is_ours && dynamic_cast<data_error const*>(&problem) == nullptr) throw;
        cause = problem.what();
    } catch (...) { // NOLINT(bugprone-empty-catch): it is nested below
    }
    if (cause.find(name) == std::string::npos) cause = message(name, ": ", cause);
    try {
        std::throw_with_nested(data_error(message("loader: sample ", sample, " is bad: ", cause)));
    } catch (...) {
        return std::current_exception();
    }
}

} // namespace dataparallel::detail
