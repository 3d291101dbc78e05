#pragma once

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <fstream>
#include <stdexcept>
#include <string>
#include <thread>

/// A line of the kernel's status of this process, such as "VmRSS:", in bytes.
inline double status_bytes(std::string const& label) {
    std::ifstream status("/proc/self/status");
    std::string word;
    double kibibytes = 0;
    while (status >> word)
        if (word == label && status >> kibibytes) return kibibytes * 1024;
    throw std::runtime_error("the process status has no " + label);
}

/// The most resident memory that `work` adds to the process.
template <class Work>
double peak_bytes_during(Work&& work) {
    ::malloc_trim(0); // Or freed pages that are still resident would hide part of it.
    if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush))
        throw std::runtime_error("cannot reset the peak of resident memory");
    double const before = status_bytes("VmRSS:");
    work();
    return status_bytes("VmHWM:") - before;
}

/// The most private memory that `work` adds, looked at every millisecond. It leaves out mapped files.
template <class Work>
double private_mebibytes_during(Work work) {
    ::malloc_trim(0);
    double const before = status_bytes("RssAnon:");
    double most = before;
    std::atomic<bool> is_done = false;
    std::thread watch([&] {
        for (; !is_done; std::this_thread::sleep_for(std::chrono::milliseconds(1)))
            most = std::max(most, status_bytes("RssAnon:"));
    });
    work();
    is_done = true;
    watch.join();
    return (most - before) / (1 << 20);
}
