#pragma once

#include <dataparallel/load/detail/job_maker.hpp>
#include <dataparallel/load/loader_options.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// The jobs between planning and the caller, in sequence, and the options' bounds on them. It has no lock of its own.
class job_queue {
public:
    /// The options must outlive it.
    explicit job_queue(loader_options const& options) : options_(&options) {}

    bool empty() const { return jobs_.empty(); }
    prefetch_job const& front() const { return *jobs_.front(); }
    std::uint64_t peak_bytes_ahead() const { return peak_bytes_ahead_; }

    /// Whether another job is due: to be made ahead, or so that its reads start in time.
    bool wants_more() const {
        if (jobs_.empty() || jobs_.size() < options_->max_batches_ahead) return true;
        prefetch_job const& last = *jobs_.back();
        return jobs_.size() < max_jobs &&
               (samples_ < last.samples_ahead ||
                (last.reads_are_slow && reads_ < 2 * options_->read_threads + front().reads_started &&
                 bytes_ahead_ < max_bytes_for_slow_reads));
    }

    /// The first job always fits.
    bool fits(prefetch_job const& job) const {
        if (jobs_.empty()) return true;
        return job.bytes <= options_->max_bytes_ahead - bytes_ahead_ &&
               (job.reads.empty() || bytes_held_ + bytes_of_reads(job) <= options_->max_bytes_ahead);
    }

    prefetch_job& push(std::unique_ptr<prefetch_job> job) {
        if (!jobs_.empty()) bytes_ahead_ += job->bytes;
        peak_bytes_ahead_ = std::max(peak_bytes_ahead_, bytes_ahead_);
        bytes_held_ += bytes_of_reads(*job);
        samples_ += job->samples;
        reads_ += job->reads_started = job->reads.size();
        return *jobs_.emplace_back(std::move(job));
    }

    /// Whether the next job to make has all its reads, and is among the first `most`.
    bool can_start(std::uint64_t most) {
        if (started_ == jobs_.size() || started_ >= most) return false;
        auto const& reads = jobs_[started_]->reads;
        while (reads_done_ < reads.size() && reads[reads_done_]->done) ++reads_done_;
        return reads_done_ == reads.size();
    }

    prefetch_job& start() {
        reads_done_ = 0;
        return *jobs_[started_++];
    }

    /// The reads that no unfinished job needs. Call it whenever a job is done.
    std::vector<std::shared_ptr<background_read>> take_finished_reads() {
        std::vector<std::shared_ptr<background_read>> finished;
        for (; finished_ < started_ && jobs_[finished_]->done; ++finished_) {
            for (auto& used : jobs_[finished_]->last_uses) {
                bytes_held_ -= used->bytes;
                finished.push_back(std::move(used));
            }
        }
        return finished;
    }

    /// The first job must be done.
    std::unique_ptr<prefetch_job> pop() {
        auto job = std::move(jobs_.front());
        jobs_.pop_front();
        --started_;
        --finished_;
        samples_ -= job->samples;
        reads_ -= job->reads_started;
        if (!jobs_.empty()) bytes_ahead_ -= front().bytes;
        return job;
    }

    /// The batches and blocks that no running call uses. No job may start afterwards.
    std::vector<std::shared_ptr<void const>> take_unused() {
        std::vector<std::shared_ptr<void const>> unused;
        for (std::size_t k = 0; k < jobs_.size(); ++k) {
            if (jobs_[k]->done) unused.push_back(std::move(jobs_[k]->data));
            for (auto const& unneeded : jobs_[k]->reads)
                if (k >= started_ && unneeded->done) unused.push_back(std::move(unneeded->block));
        }
        return unused;
    }

private:
    /// Bounds the bookkeeping where a buffer holds very many batches.
    static constexpr std::size_t max_jobs = 16384;
    /// Slow reads are started further ahead only up to this much, which large reads reach with few.
    static constexpr std::uint64_t max_bytes_for_slow_reads = std::uint64_t{64} << 20;

    static std::uint64_t bytes_of_reads(prefetch_job const& job) {
        std::uint64_t sum = 0;
        for (auto const& read : job.reads) sum += read->bytes;
        return sum;
    }

    loader_options const* options_;
    std::deque<std::unique_ptr<prefetch_job>> jobs_;
    std::size_t started_ = 0;    // That many leading jobs are being made, or done.
    std::size_t finished_ = 0;   // That many are done.
    std::size_t reads_done_ = 0; // That many reads of the next job to start are known to be done.
    std::uint64_t samples_ = 0;
    std::uint64_t reads_ = 0;
    std::uint64_t bytes_held_ = 0;  // Of the reads that were started and are not freed.
    std::uint64_t bytes_ahead_ = 0; // Of all jobs but the first.
    std::uint64_t peak_bytes_ahead_ = 0;
};

} // namespace dataparallel::detail
