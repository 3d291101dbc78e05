#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <exception>
#include <functional>
#include <string>

/// Runs `body` in a forked child, and gives what it returns; -1 if it throws, dies or does not end in a minute.
inline int result_in_child(std::function<int()> const& body) {
    pid_t const child = ::fork();
    if (child == 0) {
        ::alarm(60);
        try {
            ::_exit(body());
        } catch (...) {
            ::_exit(255);
        }
    }
    int status = 0;
    bool const returned = child > 0 && ::waitpid(child, &status, 0) == child && WIFEXITED(status);
    return returned && WEXITSTATUS(status) != 255 ? WEXITSTATUS(status) : -1;
}

/// Whether `call` throws an `Error` whose message holds `text`.
template <class Error>
bool throws_saying(std::string const& text, std::function<void()> const& call) {
    try {
        call();
    } catch (Error const& problem) {
        return std::string(problem.what()).find(text) != std::string::npos;
    }
    return false;
}
