#pragma once

#include "helpers.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <functional>
#include <thread>
#include <utility>

/// What `flock` does in this program; crashes.cpp wraps it. With `per_node` each job seems to be on a node of its own.
enum class locks { working, missing, per_node };
inline std::atomic<locks> simulated_locks = locks::working;

struct with_locks {
    explicit with_locks(locks kind) { simulated_locks = kind; }
    with_locks(with_locks const&) = delete;
    with_locks& operator=(with_locks const&) = delete;
    ~with_locks() { simulated_locks = locks::working; }
};

/// Appends to a file, which other processes can count.
inline void leave_mark(fs::path const& file) { std::ofstream(file, std::ios::app) << 'x'; }

inline void await_file(fs::path const& file) {
    for (int waits = 0; !fs::exists(file); ++waits) {
        if (waits == 60'000) throw std::runtime_error(file.string() + " never appeared");
        std::this_thread::sleep_for(2ms);
    }
}

/// Runs `body` in a child, which lives no longer than this object or two minutes.
class forked_process {
public:
    explicit forked_process(std::function<void()> const& body) {
        std::ofstream error(notes_ / "error"); // The child may become another user.
        id_ = ::fork();
        if (id_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
        if (id_ != 0) return;
        ::alarm(120);
        try {
            body();
        } catch (std::exception const& failure) {
            error << failure.what() << std::flush;
        }
        ::_exit(0);
    }
    forked_process(forked_process const&) = delete;
    forked_process& operator=(forked_process const&) = delete;
    ~forked_process() { kill(); }

    void signal(int number) const {
        if (id_ != 0) ::kill(id_, number);
    }

    void kill() {
        signal(SIGKILL);
        if (id_ != 0) ::waitpid(std::exchange(id_, 0), nullptr, 0);
    }

    /// Waits for the end, and gives what `body` threw: empty if it returned.
    std::string error() {
        int status = 0;
        if (id_ != 0) ::waitpid(std::exchange(id_, 0), &status, 0);
        return status != 0 ? "killed" : read_file(notes_ / "error");
    }

private:
    scratch_folder notes_;
    pid_t id_ = 0;
};
