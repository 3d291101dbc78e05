#pragma once

// One fault of a whole job, and how the job's code meets it.

#include <dataparallel/storage/local.hpp>

#include <array>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>

namespace dp = dataparallel;

enum class fault_kind { none, kill, stop, exception, fork, full_disk, stuck_read, failing_read };
inline constexpr std::array<std::string_view, 8> fault_names{"none", "kill",      "stop",       "exception",
                                                             "fork", "full disk", "stuck read", "failing read"};
inline constexpr int max_ranks = 6;

struct fault {
    fault_kind kind = fault_kind::none;
    int rank = 0;
    /// It comes when that rank has passed so many of the injector's points.
    int moment = 0;
    std::string file{}; ///< The one whose reads get stuck or fail, on all ranks.
};

/// In memory that the supervisor and all ranks share.
struct fault_progress {
    std::array<std::atomic<int>, max_ranks> points;
    std::atomic<bool> is_injected;
    /// What a forked child found: 0 until it ends, then 1 if all was well.
    std::atomic<int> child_result;
};

inline constexpr std::string_view injected_text = "an injected fault";

/// The supervisor sends the signals and fills the disk. The other faults come from inside a rank.
class injector {
public:
    injector(fault planned, int rank, fault_progress& shared)
        : planned_(std::move(planned)), rank_(rank), shared_(&shared) {}

    /// Any thread of the job's own code calls it as it goes.
    void point() const {
        ++shared_->points[static_cast<std::size_t>(rank_)];
        if (takes(fault_kind::exception)) throw std::runtime_error(std::string(injected_text));
    }

    /// True once, on the fault's rank, if the fault is of this kind and due.
    bool takes(fault_kind kind) const {
        return rank_ == planned_.rank && is_due(kind) && !shared_->is_injected.exchange(true);
    }

    void before_read(std::string_view name) const {
        if (name != planned_.file || !(is_due(fault_kind::stuck_read) || is_due(fault_kind::failing_read))) return;
        shared_->is_injected = true;
        while (planned_.kind == fault_kind::stuck_read) std::this_thread::sleep_for(std::chrono::hours(1));
        throw dp::storage_error(std::string(injected_text) + " in '" + planned_.file + "'");
    }

    fault_progress& shared() const { return *shared_; }

private:
    bool is_due(fault_kind kind) const {
        return planned_.kind == kind && shared_->points[static_cast<std::size_t>(planned_.rank)] >= planned_.moment;
    }

    fault planned_;
    int rank_;
    fault_progress* shared_;
};

struct faulty_storage {
    dp::local_storage disk;
    injector faults;

    std::vector<dp::file_info> list(std::string_view folder) const { return disk.list(folder); }
    dp::file_info stat(std::string_view name) const { return disk.stat(name); }
    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        faults.before_read(name);
        disk.read(name, offset, out);
    }
};
