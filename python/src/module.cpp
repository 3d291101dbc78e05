#include "gil.hpp"

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/error.hpp>

#include <nanobind/nanobind.h>

#include <exception>

namespace dataparallel::python {

// Each is in the file of its name. A class must be bound before a function has one of its values as a default.
void bind_orders(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_costs(nb::module_& module);
void bind_planners(nb::module_& module);
void bind_plan_adaptors(nb::module_& module);
void bind_spans(nb::module_& module);
void bind_blends(nb::module_& module);
void bind_checkpoints(nb::module_& module);
void bind_stats(nb::module_& module);
void bind_runs(nb::module_& module);
void bind_communicators(nb::module_& module);
void bind_builds(nb::module_& module);
void bind_storages(nb::module_& module);
void bind_token_sources(nb::module_& module);
void bind_token_stores(nb::module_& module);
void bind_tables(nb::module_& module);
void bind_collation(nb::module_& module);
void bind_online(nb::module_& module);
void bind_feeds(nb::module_& module);

namespace {

template <class Error>
nb::object bind_error(nb::module_& module, char const* name, nb::handle base, char const* doc) {
    nb::object type = nb::exception<Error>(module, name, base);
    type.attr("__doc__") = doc;
    // nanobind's own translator takes only UTF-8, but a message may quote a file's name or its bytes.
    nb::register_exception_translator(
        [](std::exception_ptr const& thrown, void* python_type) {
            try {
                std::rethrow_exception(thrown);
            } catch (Error const& problem) {
                nb::object const text = nb::bytes(problem.what()).attr("decode")("utf-8", "backslashreplace");
                PyErr_SetObject(static_cast<PyObject*>(python_type), text.ptr());
            }
        },
        type.ptr());
    return type;
}

// The translator that is registered last is tried first, so bases come first.
void bind_errors(nb::module_& module) {
    nb::object const base = bind_error<error>(module, "error", PyExc_RuntimeError, "The base of all our errors.");
    bind_error<config_error>(module, "config_error", base, "An option or an argument is wrong, whatever the data.");
    bind_error<data_error>(module, "data_error", base, "A length, an index, a record or a file's content is at fault.");
    bind_error<checkpoint_error>(module, "checkpoint_error", base, "A checkpoint is damaged or of another plan.");
    bind_error<comm_error>(module, "comm_error", base, "A rank died, left, was late, disagreed or raised.");
    bind_error<cache_error>(module, "cache_error", base, "A cache could not be built, opened or filled.");
    nb::object const storage =
        bind_error<storage_error>(module, "storage_error", base, "A file could not be listed, read or written.");
    bind_error<missing_file_error>(module, "missing_file_error", storage, "The storage has no such file or folder.");
}

} // namespace
} // namespace dataparallel::python

NB_MODULE(_core, module) {
    using namespace dataparallel::python;
    nb::set_leak_warnings(false); // The library never prints, and a daemon thread may hold our objects at exit.
    watch_interpreter_exit();
    module.attr("no_limit") = dataparallel::no_limit.value();
    bind_errors(module);
    bind_orders(module);
    bind_plans(module);
    bind_costs(module);
    bind_planners(module);
    bind_plan_adaptors(module);
    bind_spans(module);
    bind_blends(module);
    bind_checkpoints(module);
    bind_stats(module);
    bind_runs(module);
    bind_communicators(module);
    bind_builds(module);
    bind_storages(module);
    bind_token_sources(module);
    bind_token_stores(module);
    bind_tables(module);
    bind_collation(module);
    bind_online(module);
    bind_feeds(module);
}
