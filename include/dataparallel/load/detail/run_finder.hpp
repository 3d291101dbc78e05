#pragma once

#include <dataparallel/load/detail/load_job.hpp>
#include <dataparallel/load/detail/run_grower.hpp>
#include <dataparallel/load/detail/wanted_records.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <queue>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Gives the runs of neighbours that several jobs need one read each, and ends it after its last use.
class run_finder {
public:
    /// `look_further()` adds the next job, and returns false if it may not. If it `holds_buffers`, every run is
    /// read together, however short it is and however much is held.
    run_finder(stored_records const& source, loader_options const& options, std::uint64_t mean_bytes,
               bool holds_buffers, std::function<bool()> look_further)
        : source_(&source),
          options_(&options),
          holds_buffers_(holds_buffers),
          grower_(source, options, wanted_, mean_bytes, holds_buffers, std::move(look_further)) {}
    run_finder(run_finder const&) = delete;
    run_finder& operator=(run_finder const&) = delete;

    /// The records that it keeps room for.
    std::uint64_t room() const { return wanted_.room(); }

    struct added_needs {
        std::uint64_t all = 0;
        std::uint64_t near = 0; ///< Those with a neighbour or a repeat among the earlier ones; all, unless counted.
    };

    /// Adds the job's needs that have no read, but for those that are `left_out`.
    added_needs add(load_job const& job, std::span<record_run const> left_out, bool counts_neighbours) {
        has_parts_ = has_parts_ || source_->reads_in_parts(job);
        std::uint32_t const mark = wanted_.begin_job(job.records.size());
        if (!counts_neighbours && !has_parts_ && job.read_of.empty() && left_out.empty()) {
            wanted_.mark_all(job.records, mark);
            return {job.records.size(), job.records.size()};
        }
        std::uint64_t all = 0;
        std::uint64_t near = 0;
        bool const spans_gaps = options_->max_gap_bytes != 0;
        for (std::size_t k = 0; k < job.records.size(); ++k) {
            auto const holds_it = [&](record_run run) { return job.records[k] - run.first < run.size; };
            if (!job.is_own(k) || std::ranges::any_of(left_out, holds_it)) continue;
            ++all;
            if (wanted_.has_neighbour(job.records[k], spans_gaps)) ++near;
            if (has_parts_) wanted_.add_bytes(job.records[k], source_->part_bytes(job.part(k)));
            wanted_.mark_all({&job.records[k], 1}, mark);
        }
        return {all, counts_neighbours ? near : all};
    }

    /// Gives the earliest job that was added the reads that it shares, and returns how many needs they serve.
    /// Its lane has its next turn within `turn` needs.
    std::size_t share(load_job& job, std::uint64_t turn) {
        std::span<index const> const records = job.records;
        bool const has_units = !job.read_of.empty();
        job.read_of.resize(records.size());
        record_read const** const read_of = job.read_of.data();
        grower_.set_turn(turn);
        std::size_t served = records.size();
        for (std::size_t k = 0; k < records.size(); ++k) {
            if (has_units && read_of[k] != nullptr) {
                --served;
                continue;
            }
            std::uint32_t read = wanted_.read_of(records[k]);
            if (read == 0) [[unlikely]] {
                read = start_read(job, records[k]);
                served -= read == 0 ? 1 : 0;
            }
            read_of[k] = reads_[read].get();
        }
        wanted_.end_job(records.size());
        end_reads(job);
        return served;
    }

    /// About how many needs the reads that have begun will still serve.
    std::uint64_t needs_covered() const {
        return std::min(records_held_, last_use_ - std::min(last_use_, wanted_.now()));
    }

    /// Makes this job the last to use each read. Nothing may be called afterwards.
    void end_all(load_job& job) {
        for (auto& read : reads_)
            if (read) job.last_uses.push_back(std::move(read));
    }

private:
    static constexpr std::uint64_t never = wanted_records::never;

    /// The number of a new read around one of this job's records, or 0 if none is worth sharing with later jobs.
    [[gnu::noinline]] std::uint32_t start_read(load_job& job, index record) {
        if (wanted_.wait_of(record) == never) return 0;
        auto const found = grower_.around(record);
        if (!found) {
            if (wanted_.wait_of(record) == 0) wanted_.forget({record, 1});
            return 0;
        }
        record_run const run = found->read;
        std::uint64_t const bytes = source_->bytes(run);
        if (!found->is_shared || run.size == 1 ||
            (!holds_buffers_ && bytes_held_ + bytes > options_->max_bytes_ahead) ||
            (has_parts_ && !is_nearly_all_needed(run))) {
            wanted_.forget(run);
            return 0;
        }
        auto made = std::make_shared<record_read>();
        made->run = run;
        made->bytes = bytes;
        job.reads.push_back(made);
        bytes_held_ += bytes;
        records_held_ += run.size;
        if (unused_numbers_.empty()) {
            unused_numbers_.push_back(static_cast<std::uint32_t>(reads_.size()));
            reads_.emplace_back();
        }
        std::uint32_t const number = unused_numbers_.back();
        unused_numbers_.pop_back();
        reads_[number] = std::move(made);
        std::uint64_t const last_use = wanted_.now() + wanted_.hand_to_read(run, number);
        last_uses_.emplace(last_use, number);
        last_use_ = std::max(last_use_, last_use);
        return number;
    }

    /// Ends the reads that no job after this one needs. One whose records were wanted again meanwhile goes on.
    void end_reads(load_job& job) {
        while (!last_uses_.empty() && last_uses_.top().first < wanted_.now()) {
            std::uint32_t const number = last_uses_.top().second;
            last_uses_.pop();
            record_run const run = reads_[number]->run;
            if (std::uint64_t const wait = wanted_.take_back(run, number); wait != never) {
                last_uses_.emplace(wanted_.now() + wait, number);
                continue;
            }
            bytes_held_ -= reads_[number]->bytes;
            records_held_ -= run.size;
            job.last_uses.push_back(std::move(reads_[number]));
            unused_numbers_.push_back(number);
        }
    }

    /// If not, the other parts are another rank's, or come much later.
    bool is_nearly_all_needed(record_run run) const {
        std::uint64_t whole = 0;
        std::uint64_t needed = 0;
        for (index record = run.first; record < run.end(); ++record) {
            if (wanted_.wait_of(record) == never) continue;
            std::uint64_t const bytes = source_->bytes({record, 1});
            whole += bytes;
            needed += std::min(wanted_.bytes_of(record), bytes);
        }
        return whole - needed <= whole / 25;
    }

    stored_records const* source_;
    loader_options const* options_;
    bool holds_buffers_;
    wanted_records wanted_;
    run_grower grower_;
    std::vector<std::shared_ptr<record_read>> reads_{nullptr}; // By number; 0 is none.
    std::vector<std::uint32_t> unused_numbers_;
    using timed_read = std::pair<std::uint64_t, std::uint32_t>; // A time, and a read's number.
    std::priority_queue<timed_read, std::vector<timed_read>, std::greater<>> last_uses_;
    std::uint64_t last_use_ = 0;
    std::uint64_t bytes_held_ = 0;
    std::uint64_t records_held_ = 0;
    bool has_parts_ = false;
};

} // namespace dataparallel::detail
