#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

/// Whether `work` returns true in a forked child, within a minute.
template <class Work>
bool holds_in_child(Work work) {
    pid_t const child = ::fork();
    if (child == 0) {
        ::alarm(60);
        for (int const number : {SIGSEGV, SIGABRT}) std::signal(number, SIG_DFL);
        try {
            ::_exit(work() ? 0 : 1);
        } catch (...) {
            ::_exit(2);
        }
    }
    int status = -1;
    return child > 0 && ::waitpid(child, &status, 0) == child && status == 0;
}
