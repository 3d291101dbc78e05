#pragma once

// What the bindings that build a cache share.

#include "arguments.hpp"
#include "calls.hpp"

#include <dataparallel/cache/options.hpp>

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace dataparallel::python {

using progress_function = nb::typed<nb::callable, void(cache_progress)>;

/// The options of a build that calls no Python function. Ctrl-C stops it, inside `interruptible`.
inline build_once_options index_cache(std::filesystem::path directory) {
    return {.directory = std::move(directory),
            .on_progress = [](cache_progress const& /*now*/) { check_signals(); },
            .progress_interval = std::chrono::milliseconds(100)};
}

/// A build whose work is a Python function, which runs on one of the library's threads. Ctrl-C or a lost rank raises
/// KeyboardInterrupt in that function, since the build cannot end before it has.
class python_build {
public:
    /// Under the lock.
    python_build(std::filesystem::path directory, std::string key, bool verify, double visibility_timeout,
                 std::optional<progress_function> const& on_progress, std::optional<double> lock_timeout);
    python_build(python_build const&) = delete;
    python_build& operator=(python_build const&) = delete;

    build_once_options const& options() const { return options_; }

    /// `call_python` for the build's function.
    void call(std::string_view who, std::function<void()> const& work);

private:
    void stop();

    build_once_options options_;
    // The lock guards these.
    bool is_stopped_ = false;
    std::optional<unsigned long> thread_;
};

} // namespace dataparallel::python
