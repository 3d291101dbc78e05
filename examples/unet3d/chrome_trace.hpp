#pragma once

#include <dataparallel/comm/collectives.hpp>
#include <dataparallel/peer/options.hpp>

#include <nlohmann/json.hpp>

#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <vector>

/// Collects a rank's reads as events for Perfetto or chrome://tracing, where each rank is a process.
class chrome_trace {
public:
    /// Collective, so that the ranks count time from the same moment.
    explicit chrome_trace(dataparallel::any_communicator& comm) : rank_(comm.rank()) {
        dataparallel::barrier(comm);
        origin_ = std::chrono::steady_clock::now();
    }

    /// Any thread may call it.
    void add(dataparallel::peer_read const& read) {
        using microseconds = std::chrono::duration<double, std::micro>;
        constexpr std::array origins{"local", "peer", "source"};
        std::scoped_lock const lock(mutex_);
        nlohmann::json const event{{"name", read.name},
                                   {"cat", origins.at(static_cast<std::size_t>(read.origin))},
                                   {"ph", "X"},
                                   {"pid", rank_},
                                   {"tid", take_row(read)},
                                   {"ts", microseconds(read.start - origin_).count()},
                                   {"dur", microseconds(read.duration).count()},
                                   {"args", {{"offset", read.offset}, {"bytes", read.bytes}}}};
        // A file's name need not be UTF-8.
        events_.push_back(event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    }

    /// Collective. Rank 0 writes the events of all.
    void write(dataparallel::any_communicator& comm, std::filesystem::path const& file) {
        std::scoped_lock const lock(mutex_);
        auto const by_rank = dataparallel::gather(comm, events_);
        if (rank_ != 0) return;
        std::ofstream out(file);
        out << R"({"traceEvents":[)";
        for (char const* separator = "\n"; auto const& events : by_rank)
            for (auto const& event : events) out << std::exchange(separator, ",\n") << event;
        if (!(out << "\n]}\n" << std::flush)) throw dataparallel::storage_error("cannot write " + file.string());
    }

private:
    /// The viewers need the events of a row not to overlap, as a long read's chunks do.
    std::size_t take_row(dataparallel::peer_read const& read) {
        std::size_t row = 0;
        while (row < row_ends_.size() && row_ends_[row] > read.start) ++row;
        if (row == row_ends_.size()) row_ends_.emplace_back();
        row_ends_[row] = read.start + read.duration;
        return row;
    }

    int rank_;
    std::chrono::steady_clock::time_point origin_;
    std::mutex mutex_;
    std::vector<std::chrono::steady_clock::time_point> row_ends_;
    std::vector<std::string> events_;
};
