#pragma once

#include <dataparallel/os/recycled_memory.hpp>
#include <dataparallel/plan/checkpoint.hpp>
#include <dataparallel/plan/divide_options.hpp>
#include <dataparallel/records/record_source.hpp>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory_resource>
#include <optional>
#include <string>

namespace dataparallel {

/// One delivered sample, for an audit log.
struct sample_report {
    index sample = 0;
    record_origin origin = {};
    std::uint64_t epoch = 0;
    std::uint64_t step = 0;
    std::uint64_t rank = 0;
    std::uint64_t worker = 0;
    bool is_filler = false;
    bool is_bad = false;
};

/// Which batches a loader delivers, and how far it works ahead.
struct loader_options {
    /// The data-parallel rank whose batches are loaded. A feed takes it from its mesh.
    count rank = 0;
    /// The ranks that the plans are dealt to or divided among.
    count ranks = 1;
    /// The epochs of the whole run, counted from 0; `no_limit` for a run without end.
    count epochs = 1;
    /// Where to go on from.
    std::optional<checkpoint> resume{};
    /// Any text that identifies the data, such as its version. It enters checkpoints.
    std::string data_identity{};

    /// Workers, which transform and collate. With 0 the calling thread does everything, and nothing ahead of time.
    count workers = 2;
    /// The most further threads, which read and decode. Four start at once, and the others if reads are slow.
    count read_threads = 64;
    /// The most batches that are made ahead. 0 acts as `workers = 0`.
    count max_batches_ahead = 8;
    /// The most bytes of records that are held ahead, beyond what the next batch needs. It also bounds how far the
    /// loader looks for neighbours, so it must hold a block shuffle's buffers.
    count max_bytes_ahead = std::uint64_t{1} << 30;
    /// Neighbouring records are read together, up to this size. A larger unit is still read at once.
    count max_read_bytes = std::uint64_t{16} << 20;
    /// Records count as neighbours if at most this much lies between them, which is then read in vain.
    count max_gap_bytes = 0;

    /// The bad records that this rank leaves out and flags in one epoch. The next is an error.
    count max_bad_records = 0;
    /// Where batches get their memory, such as pinned memory. Workers use it at once, and it must outlive the batches.
    /// The default hands out the buffers of earlier batches again.
    std::pmr::memory_resource* memory = detail::os::recycled_memory::get();
    /// Called for each sample as its batch is taken, in order and on the calling thread.
    std::function<void(sample_report const&)> on_sample{};

    /// The longest wait for a batch or for the first plan, after which an error names the calls that are running.
    /// The destructor leaves behind a call that has run for this long. What the source and the functions refer to, and
    /// `memory`, must then live until the loader's copies of them are destroyed, which may be never.
    std::optional<std::chrono::milliseconds> timeout{};

    /// The epoch to start in, unless there is a `resume`.
    count first_epoch = 0;
    /// Where the plan splits or truncates samples, the transform gets only the planned piece, and only that is read.
    bool read_pieces = false;
    /// Divides each step by this rule, in place of dealing it. The loader's `rank` and `ranks` replace the rule's.
    std::optional<divide_options> divide{};
    /// As in `resume_options`: `resume` may be of another plan, if the steps that are done are the same.
    bool future_may_differ = false;
    /// Calls `plan_of` for each later epoch in `next`, on the calling thread, when all batches of the epoch before have
    /// been taken. So the plan may depend on that epoch's losses. Nothing is read ahead across the epoch's end.
    bool plan_on_caller = false;
    /// Called on the calling thread every 50 ms while it waits for the workers. What it throws ends the loader as a
    /// timeout does, so a signal can stop the wait.
    std::function<void()> on_wait{};
    /// For tables and compressed files that do not fit `max_bytes_ahead`: a plan is refused if this rank would decode a
    /// unit more often than this in the first epoch, for a small part of it each time. `no_limit` allows any plan.
    count max_unit_reads = 8;
};

/// What one rank's loader has delivered, read and waited for so far.
struct loader_stats {
    // What was taken from the loader. Filler counts only in `batches`.
    std::uint64_t batches = 0;
    std::uint64_t samples = 0;
    std::uint64_t bad_records = 0;
    // What was read from the source, ahead of time too.
    std::uint64_t reads = 0;
    std::uint64_t bytes = 0;
    /// The most that counted against `max_bytes_ahead` at once.
    std::uint64_t peak_bytes_ahead = 0;
    /// How long the caller has waited for batches.
    std::chrono::nanoseconds waiting{};
};

} // namespace dataparallel
