#pragma once

// Times several ways to deliver the same output, in turns, after checking that they do.

#include <benchmark/benchmark.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <functional>
#include <limits>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

/// Takes what a contestant delivers. In the run that is checked it sums a hash of each row, so their order is free.
class output {
public:
    explicit output(bool hashes) : hashes_(hashes) {}

    void take_tokens(std::span<std::int32_t const> tokens, std::span<std::int32_t const> labels, std::size_t width) {
        units_ += tokens.size();
        benchmark::DoNotOptimize(tokens.data());
        benchmark::DoNotOptimize(labels.data());
        for (std::size_t at = 0; hashes_ && at < tokens.size(); at += width)
            sum_ += hash(tokens.subspan(at, width)) * (hash(labels.subspan(at, width)) | 1);
    }

    void take_records(std::span<std::byte const> bytes, std::size_t record_bytes) {
        units_ += bytes.size();
        benchmark::DoNotOptimize(bytes.data());
        for (std::size_t at = 0; hashes_ && at < bytes.size(); at += record_bytes)
            sum_ += hash(bytes.subspan(at, record_bytes));
    }

    /// Tokens or bytes.
    std::uint64_t units() const { return units_; }
    friend bool operator==(output const&, output const&) = default;

private:
    template <class T>
    static std::uint64_t hash(std::span<T const> row) {
        return std::hash<std::string_view>()({reinterpret_cast<char const*>(row.data()), row.size_bytes()});
    }

    bool hashes_;
    std::uint64_t units_ = 0;
    std::uint64_t sum_ = 0;
};

struct contestant {
    std::string name;
    std::function<void(output&)> run;
};

/// Keeps this thread, and those that it starts, on one core.
class on_one_core {
public:
    on_one_core() {
        cpu_set_t one{};
        CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &one);
        if (::sched_getaffinity(0, sizeof before_, &before_) != 0 || ::sched_setaffinity(0, sizeof one, &one) != 0)
            throw std::runtime_error("cannot choose a core");
    }
    on_one_core(on_one_core const&) = delete;
    on_one_core& operator=(on_one_core const&) = delete;
    ~on_one_core() { ::sched_setaffinity(0, sizeof before_, &before_); }

private:
    cpu_set_t before_{};
};

struct contest {
    std::string title;
    std::string unit;
    std::vector<contestant> all; ///< The first is the baseline.

    /// On one core, by the processor time of all threads.
    void run_warm(int turns = 4) const {
        on_one_core const meanwhile;
        run(turns, [] {}, [] { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; });
    }

    /// On all cores, by the time that passes. `prepare` comes before every run.
    void run_waiting(int turns, std::function<void()> const& prepare) const {
        run(turns, prepare,
            [] { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); });
    }

private:
    void run(int turns, std::function<void()> const& prepare, double (*now)()) const {
        output expected(true);
        all.front().run(expected);
        for (auto const& one : std::span(all).subspan(1)) {
            output found(true);
            prepare();
            one.run(found);
            if (found != expected) throw std::runtime_error(title + ": '" + one.name + "' delivers other output");
        }
        std::vector<double> least(all.size(), std::numeric_limits<double>::max());
        for (int turn = 0; turn < turns; ++turn)
            for (std::size_t k = 0; k < all.size(); ++k) {
                output unchecked(false);
                prepare();
                double const start = now();
                all[k].run(unchecked);
                least[k] = std::min(least[k], now() - start);
            }
        std::printf("%s\n", title.c_str());
        for (std::size_t k = 0; k < all.size(); ++k)
            std::printf("  %-46s %9.2f M%s/s %7.2f\n", all[k].name.c_str(),
                        static_cast<double>(expected.units()) / least[k] / 1e6, unit.c_str(), least[0] / least[k]);
        std::fflush(stdout);
    }
};
