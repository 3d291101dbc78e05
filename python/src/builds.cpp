#include "builds.hpp"

#include <dataparallel/cache/build_once.hpp>

#include <nanobind/stl/chrono.h>
#include <nanobind/stl/filesystem.h>

namespace dataparallel::python {

python_build::python_build(std::filesystem::path directory, std::string key, bool verify, double visibility_timeout,
                           std::optional<progress_function> const& on_progress, std::optional<double> lock_timeout)
    : options_(index_cache(std::move(directory))) {
    options_.key = std::move(key);
    options_.verify = verify;
    options_.visibility_timeout = as_duration(visibility_timeout, "visibility_timeout");
    options_.lock_timeout = as_duration(lock_timeout, "lock_timeout");
    options_.on_lost_rank = [this](comm_error const& /*loss*/) { stop(); };
    options_.on_progress = [this,
                            report = on_progress ? shared_object(*on_progress) : shared_object()](cache_progress now) {
        try {
            check_signals();
            if (report.get().is_valid())
                call_python("on_progress", [&] { report.get()(nb::cast(now, nb::rv_policy::copy)); });
        } catch (...) {
            stop();
            throw;
        }
    };
}

void python_build::call(std::string_view who, std::function<void()> const& work) {
    call_python(who, [&] {
        if (is_stopped_) throw error("the build was stopped");
        thread_ = PyThread_get_thread_ident();
        auto const leave = [this] { PyThreadState_SetAsyncExc(*std::exchange(thread_, std::nullopt), nullptr); };
        try {
            work();
        } catch (...) {
            leave();
            throw;
        }
        leave();
    });
}

void python_build::stop() {
    with_gil([this] {
        is_stopped_ = true;
        if (thread_) PyThreadState_SetAsyncExc(*thread_, PyExc_KeyboardInterrupt);
    });
}

void bind_builds(nb::module_& module) {
    using path = std::filesystem::path;
    nb::enum_<cache_stage>(module, "cache_stage", "What a build is doing.")
        .value("checking", cache_stage::checking, "Verifying checksums.")
        .value("queueing", cache_stage::queueing, "Another job is building with the same key.")
        .value("building", cache_stage::building, "Your function is running.")
        .value("publishing", cache_stage::publishing, "Syncing, or waiting for the result to show on this node.");
    nb::class_<cache_progress>(module, "cache_progress", "What on_progress gets, about ten times a second.")
        .def_ro("stage", &cache_progress::stage)
        .def_ro("elapsed", &cache_progress::elapsed, "Since the call began.")
        .def_ro("parts_done", &cache_progress::parts_done, "With those that were kept from an earlier run.")
        .def_ro("parts", &cache_progress::parts, "0 in a build without parts.");

    module.def(
        "build_once",
        [](any_communicator const& comm, nb::callable const& build, path directory, std::string key,
           std::optional<integer> parts, bool verify, double visibility_timeout,
           std::optional<progress_function> const& on_progress, std::optional<double> lock_timeout) {
            python_build job(std::move(directory), std::move(key), verify, visibility_timeout, on_progress,
                             lock_timeout);
            auto const call = [&](auto const&... arguments) { job.call("build", [&] { build(arguments...); }); };
            return interruptible([&] {
                return parts ? build_once(comm, job.options(), *parts, call) : build_once(comm, job.options(), call);
            });
        },
        "comm"_a, "build"_a, nb::kw_only(), "directory"_a, "key"_a, "parts"_a = nb::none(), "verify"_a = false,
        "visibility_timeout"_a = 90.0, "on_progress"_a = nb::none(), "lock_timeout"_a = nb::none(),
        "Collective. Returns the folder of the cache that key names, and builds it first unless it is there.\n\n"
        "build(folder) runs once for each storage that ranks share, and writes files into that folder. With parts, "
        "the\n"
        "ranks share the calls build(part, folder), and part 7 ends up in the subfolder '7'. If build raises, every\n"
        "rank raises cache_error with its message. It must not use comm. Times are in seconds.");
}

} // namespace dataparallel::python
