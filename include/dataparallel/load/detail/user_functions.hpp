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
        static_assert(std::invocable<Function const&, Value>,
                      "dataparallel: a transform takes (record[, sample_context[, state]]) and a collation takes "
                      "(span of samples[, load_context[, state]]); neither may be a mutable lambda");
        return std::invoke(function, std::forward<Value>(value));
    }
}

/// What the functions return, for records of this type.
template <class Record, class Transform, class Collate, class MakeState>
struct function_types {
    using state = std::invoke_result_t<MakeState const&, std::uint64_t>;
    template <class Function, class Value, class Context>
    using result = std::decay_t<decltype(call_with_some(std::declval<Function const&>(), std::declval<Value>(),
                                                        std::declval<Context const&>(), std::declval<state&>()))>;
    using sample = result<Transform, Record, sample_context>;
    using data = result<Collate, std::span<sample>, load_context>;
};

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
