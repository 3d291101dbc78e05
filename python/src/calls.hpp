#pragma once

// Calls across the border that can wait or fail: from Python into the library, and from its threads back into Python.

#include "gil.hpp"

#include <dataparallel/core/error.hpp>

#include <chrono>
#include <functional>
#include <future>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

namespace dataparallel::python {

/// What stands for a Python exception that is not one of ours.
enum class failure_kind { general, storage, comm };

/// Under the lock. Throws an error of ours with `who` and the exception's text, which any thread may hold and which can
/// travel to other ranks. The exception becomes the `__cause__` of what `interruptible` raises.
[[noreturn]] void throw_as_error(nb::python_error& raised, std::string_view who, failure_kind kind);

/// `with_gil` for work that calls the user's Python code.
template <class Work>
auto call_python(std::string_view who, Work const& work, failure_kind kind = failure_kind::general) {
    return with_gil([&] {
        try {
            try {
                return work();
            } catch (nb::builtin_exception const& refusal) { // From our own conversions.
                PyErr_SetString(PyExc_TypeError, refusal.what());
                throw nb::python_error();
            }
        } catch (nb::python_error& raised) {
            throw_as_error(raised, who, kind);
        }
    });
}

/// Inside `interruptible`: runs Python's signal handlers, and throws if one raises or has raised.
void check_signals();

/// Runs `work` without the lock. If Ctrl-C or an exit has ended a wait or a callback on this thread meanwhile, that is
/// raised, whatever error the library has made of it.
void run_interruptibly(std::function<void()> const& work);

template <class Work>
auto interruptible(Work const& work) {
    std::optional<std::invoke_result_t<Work const&>> result;
    run_interruptibly([&] { result.emplace(work()); });
    return std::move(*result); // NOLINT(bugprone-unchecked-optional-access): it is set unless that threw
}

/// Runs `work` on a thread of its own, and then destroys it there. Nobody need wait for it.
std::future<void> run_detached(std::function<void()> work);

/// `interruptible` for work that never calls `check_signals`. Ctrl-C leaves it running, so it must own what it uses.
template <class Work>
auto interruptible_detached(Work work) {
    auto const result = std::make_shared<std::optional<std::invoke_result_t<Work&>>>();
    return interruptible([&] {
        auto done = run_detached([result, own = std::move(work)]() mutable { result->emplace(own()); });
        while (done.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) check_signals();
        done.get();
        return std::move(**result);
    });
}

/// From seconds, rounded up. `what` names the parameter.
std::chrono::milliseconds as_duration(double seconds, std::string_view what);
std::optional<std::chrono::milliseconds> as_duration(std::optional<double> seconds, std::string_view what);

} // namespace dataparallel::python
