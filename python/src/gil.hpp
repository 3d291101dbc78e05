#pragma once

// Who holds Python's global lock. C++ may call or free a Python object while it holds a lock of its own, so whatever
// reads an order or a plan, waits, or joins a thread, does so `without_gil`.

#include <dataparallel/core/error.hpp>

#include <nanobind/nanobind.h>

#include <memory>
#include <utility>

namespace dataparallel::python {

namespace nb = nanobind;

/// Releases the lock for a scope.
class gil_release {
public:
    gil_release() : state_(PyEval_SaveThread()) {}
    gil_release(gil_release const&) = delete;
    gil_release& operator=(gil_release const&) = delete;
    ~gil_release();

private:
    PyThreadState* state_;
};

/// For a binding whose body touches no Python object.
using releases_gil = nb::call_guard<gil_release>;

template <class Work>
auto without_gil(Work const& work) {
    gil_release const released;
    return work();
}

/// Takes the lock for a scope, on any thread. The interpreter's exit waits for the scope, and after that other threads
/// than the exiting one are refused.
class gil_hold {
public:
    gil_hold();
    gil_hold(gil_hold const&) = delete;
    gil_hold& operator=(gil_hold const&) = delete;
    ~gil_hold();

    explicit operator bool() const { return is_held_; }

private:
    bool is_held_;
    PyGILState_STATE state_{};
};

/// Runs `work` under the lock, on any thread. Its result must hold no Python object but a `shared_object`.
template <class Work>
auto with_gil(Work const& work) {
    gil_hold const held;
    if (!held) throw error("a Python function cannot be called, since the interpreter is exiting");
    return work();
}

/// A reference to a Python object that any thread may copy and destroy, with or without the lock.
class shared_object {
public:
    shared_object() = default;
    explicit shared_object(nb::handle object);

    /// To be used under the lock.
    nb::handle get() const { return object_.get(); }

private:
    std::shared_ptr<PyObject> object_;
};

/// Called once, when the module is imported.
void watch_interpreter_exit();

} // namespace dataparallel::python
