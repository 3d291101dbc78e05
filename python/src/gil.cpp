#include "gil.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace dataparallel::python {
namespace {

std::atomic<bool> interpreter_exits = false;
thread_local bool is_exiting_thread = false;
std::atomic<int> gil_holds = 0;
thread_local int own_gil_holds = 0;

void wait_for_gil_holds() {
    is_exiting_thread = true;
    interpreter_exits = true;
    while (gil_holds != own_gil_holds) {
        without_gil([] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
}

} // namespace

gil_release::~gil_release() {
    try {
        PyEval_RestoreThread(state_);
    } catch (...) {
        // Before 3.14, an exiting Python ends a daemon thread here by unwinding its stack, which would abort the
        // process. Later releases leave the thread waiting, and so do we.
        for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
}

gil_hold::gil_hold() {
    ++gil_holds; // Before the test, so that the exit either sees this scope or is seen by it.
    ++own_gil_holds;
    is_held_ = !interpreter_exits || (is_exiting_thread && PyGILState_GetThisThreadState() != nullptr);
    if (is_held_) state_ = PyGILState_Ensure();
}

gil_hold::~gil_hold() {
    if (is_held_) PyGILState_Release(state_);
    --own_gil_holds;
    --gil_holds;
}

shared_object::shared_object(nb::handle object)
    : object_(object.inc_ref().ptr(), [](PyObject* unused) {
          if (gil_hold const held; held) Py_XDECREF(unused);
      }) {}

void watch_interpreter_exit() {
    nb::module_::import_("atexit").attr("register")(nb::cpp_function(&wait_for_gil_holds));
    pthread_atfork(nullptr, nullptr, [] { gil_holds = own_gil_holds; }); // A child has no other thread.
}

} // namespace dataparallel::python
