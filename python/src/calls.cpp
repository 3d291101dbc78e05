#include "calls.hpp"

#include "arguments.hpp"

#include <dataparallel/comm/detail/group_state.hpp>
#include <dataparallel/os/thread_pool.hpp>

#include <algorithm>
#include <exception>
#include <string>

namespace dataparallel::python {
namespace {

/// Is nested in the error that stands for a Python exception.
struct python_cause {
    shared_object exception;
};

/// One call of `run_interruptibly`.
class interruptible_call {
public:
    interruptible_call() : outer_(std::exchange(innermost, this)) {}
    interruptible_call(interruptible_call const&) = delete;
    interruptible_call& operator=(interruptible_call const&) = delete;
    ~interruptible_call() { innermost = outer_; }

    static inline thread_local interruptible_call* innermost = nullptr;

    /// What the call will raise, whatever becomes of its work.
    nb::object interrupt;

private:
    interruptible_call* outer_;
};

template <class Error>
[[noreturn]] void throw_with_cause(std::string const& text, nb::handle exception) {
    try {
        throw python_cause{shared_object(exception)}; // NOLINT(hicpp-exception-baseclass): it is only ever nested
    } catch (python_cause const&) {
        std::throw_with_nested(Error(text));
    }
}

/// Null if no Python exception is nested in it.
nb::object cause_of(std::exception_ptr const& failure) {
    try {
        std::rethrow_exception(failure);
    } catch (python_cause const& cause) {
        return nb::borrow(cause.exception.get());
    } catch (std::nested_exception const& outer) {
        return outer.nested_ptr() ? cause_of(outer.nested_ptr()) : nb::object();
    } catch (...) {
        return {};
    }
}

[[noreturn]] void raise_exception(nb::handle exception) {
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
    throw nb::python_error();
}

[[noreturn]] void raise_with_cause(std::exception_ptr const& failure) {
    nb::object const cause = cause_of(failure);
    if (!cause.is_valid()) std::rethrow_exception(failure);
    try {
        nb::cpp_function([&failure] { std::rethrow_exception(failure); })(); // The module's translators choose a type.
    } catch (nb::python_error const& translated) {
        translated.value().attr("__cause__") = cause;
        throw;
    }
    std::terminate();
}

/// Such as "ValueError: no such role".
std::string describe_exception(nb::handle exception) {
    nb::object const lines = nb::module_::import_("traceback").attr("format_exception_only")(exception);
    nb::object const text = nb::str("").attr("join")(lines).attr("strip")();
    return nb::bytes(text.attr("encode")("utf-8", "backslashreplace")).c_str();
}

} // namespace

void throw_as_error(nb::python_error& raised, std::string_view who, failure_kind kind) {
    nb::handle const exception = raised.value();
    if (auto* const call = interruptible_call::innermost; call != nullptr && !raised.matches(PyExc_Exception))
        call->interrupt = nb::borrow(exception);
    std::string const text = detail::message(who, ": ", describe_exception(exception));
    auto const is = [&raised, ours = nb::module_::import_("dataparallel._core")](char const* name) {
        return raised.matches(ours.attr(name));
    };
    if (kind == failure_kind::comm) throw_with_cause<detail::rank_lost>(text, exception);
    if (is("config_error")) throw_with_cause<config_error>(text, exception);
    if (is("data_error")) throw_with_cause<data_error>(text, exception);
    if (is("checkpoint_error")) throw_with_cause<checkpoint_error>(text, exception);
    if (is("missing_file_error") || (kind == failure_kind::storage && raised.matches(PyExc_FileNotFoundError)))
        throw_with_cause<missing_file_error>(text, exception);
    if (is("storage_error") || kind == failure_kind::storage) throw_with_cause<storage_error>(text, exception);
    throw_with_cause<error>(text, exception);
}

void check_signals() {
    interruptible_call* const call = interruptible_call::innermost;
    if (call == nullptr) return;
    with_gil([call] {
        if (!call->interrupt.is_valid() && PyErr_CheckSignals() != 0)
            call->interrupt = nb::borrow(nb::python_error().value());
        if (call->interrupt.is_valid()) throw error("interrupted by " + describe_exception(call->interrupt));
    });
}

void run_interruptibly(std::function<void()> const& work) {
    interruptible_call call; // NOLINT(misc-const-correctness): the work changes it through `innermost`
    std::exception_ptr failure;
    try {
        without_gil(work);
    } catch (...) {
        failure = std::current_exception();
    }
    if (call.interrupt.is_valid()) raise_exception(call.interrupt);
    if (failure) raise_with_cause(failure);
}

std::future<void> run_detached(std::function<void()> work) {
    std::packaged_task<void()> task([own = std::move(work)]() mutable { std::exchange(own, nullptr)(); });
    std::future<void> done = task.get_future();
    detail::os::start_thread("dataparallel", 1, std::move(task)).detach();
    return done;
}

std::chrono::milliseconds as_duration(double seconds, std::string_view what) {
    if (!(seconds >= 0)) detail::fail<config_error>(what, " is ", seconds, " s; it must be 0 or more");
    constexpr double longest = 1e9; // About 30 years, which any clock can add.
    return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(std::min(seconds, longest)));
}

std::optional<std::chrono::milliseconds> as_duration(std::optional<double> seconds, std::string_view what) {
    return seconds ? std::optional(as_duration(*seconds, what)) : std::nullopt;
}

} // namespace dataparallel::python
