#pragma once

#include <format/helpers.hpp>

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

/// A folder in which the formats' own tools write files.
class tool_folder : public scratch_folder {
public:
    void run(std::string const& command) const {
        INFO(command);
        REQUIRE(std::system(("cd '" + path().string() + "' && (" + command + ")").c_str()) == 0);
    }

    std::string output_of(std::string const& command) const {
        run("(" + command + ") >.output");
        return read_file(path() / ".output");
    }

    /// Runs a script of this folder of tests, or says that the test is skipped.
    bool run_python(std::string const& script) const {
        if (std::getenv("DATAPARALLEL_PYTHON") == nullptr) {
            WARN("Skipped: DATAPARALLEL_PYTHON names no Python with NumPy and webdataset");
            return false;
        }
        run("\"$DATAPARALLEL_PYTHON\" '" DATAPARALLEL_TESTS_DIR "/archive/" + script + "'");
        return true;
    }

    dp::local_storage storage() const { return dp::local_storage({.root = path()}); }
};

/// Whether the command's program is installed. If not, it says that the test is skipped.
inline bool has_tool_of(std::string const& command) {
    auto const program = command.substr(0, command.find(' '));
    if (std::system(("command -v " + program + " >/dev/null").c_str()) == 0) return true;
    WARN("Skipped: " << program << " is not installed");
    return false;
}

inline std::optional<dp::local_storage> published_archives() {
    std::filesystem::path const shared = DATAPARALLEL_SHARED_DIR;
    if (!shared.empty() && std::filesystem::exists(shared / "samples"))
        return dp::local_storage({.root = shared / "samples"});
    WARN("Skipped: no shared folder with samples");
    return std::nullopt;
}

/// Whether `work` throws a `data_error` with those words, in a process that may take only 64 MiB more.
template <class Work>
bool is_refused_in_little_memory(std::string const& words, Work const& work) {
    pid_t const child = ::fork();
    if (child == 0) {
        rlim_t pages = 0;
        std::ifstream("/proc/self/statm") >> pages;
        rlim_t const most = pages * static_cast<rlim_t>(::getpagesize()) + (64 << 20);
        rlimit const cap{most, most};
        try {
            if (::setrlimit(RLIMIT_AS, &cap) == 0) work();
        } catch (dp::data_error const& failure) {
            ::_exit(std::string(failure.what()).find(words) == std::string::npos ? 1 : 0);
        } catch (...) {
            ::_exit(2);
        }
        ::_exit(3);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    return status == 0;
}
