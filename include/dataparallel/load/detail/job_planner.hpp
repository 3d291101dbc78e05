#pragma once

#include <dataparallel/collate/load_context.hpp>
#include <dataparallel/load/detail/read_runs.hpp>
#include <dataparallel/load/detail/running_calls.hpp>
#include <dataparallel/load/loader_options.hpp>
#include <dataparallel/order/detail/buffered_source.hpp>
#include <dataparallel/plan/checkpoint.hpp>

#include <algorithm>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// A run of records that several batches draw from. The loader's lock guards `done`, which guards the rest.
struct shared_block {
    record_run run{};
    std::uint64_t bytes = 0;
    std::shared_ptr<void const> records{};
    std::exception_ptr failure{};
    bool done = false;
};

/// The blocks that some batches draw from, in the sequence of `sort_runs`.
struct block_set {
    std::vector<interval> buffers; ///< Those of a block shuffle that it holds; none if it holds only units.
    std::vector<index> firsts;
    std::vector<std::shared_ptr<shared_block>> blocks;
    std::uint64_t record_bytes = 0; ///< The mean.
    std::size_t done = 0;           ///< That many leading blocks are known to be read.

    /// Null if no block holds the record.
    shared_block const* find(index record) const {
        if (blocks.empty()) return nullptr;
        shared_block const* const block = blocks[last_not_above(firsts, record)].get();
        return record - block->run.first < block->run.size ? block : nullptr;
    }
};

struct epoch_plan {
    std::uint64_t epoch = 0;
    dealt_view steps;
};

/// One batch on its way to the caller.
struct load_job {
    std::shared_ptr<epoch_plan const> from;
    step_view step;
    std::uint64_t slot = 0; ///< In the dealt step.
    batch_view batch;
    std::vector<index> samples; ///< Left to the worker where `blocks` holds buffers.
    std::shared_ptr<block_set> blocks;
    std::vector<std::shared_ptr<shared_block>> unread; ///< The blocks that no job before it needs.
    std::uint64_t bytes = 0;                           ///< Of its records, and of the blocks that it brings in.
    std::uint64_t samples_ahead = 0;                   ///< How far to plan beyond it, to reach the next buffers.

    // What the worker leaves.
    bool done = false;
    std::uint64_t worker = 0;
    std::uint64_t reads = 0;
    std::uint64_t bytes_read = 0;
    std::shared_ptr<void> data;
    std::vector<bad_record> bad;
    std::exception_ptr failure;
};

/// A source, and the user's functions that make a batch of its records.
class batch_maker : public erased_records {
public:
    /// Sets the job's `bad`, and its `data` unless those are over the limit, and counts the reads that it makes.
    /// The job's blocks have been read.
    virtual void make(load_job& job, call_log* log) = 0;
};

/// Gets options that outlive the maker.
using maker_factory = std::function<std::unique_ptr<batch_maker>(loader_options const&)>;

/// Walks a rank's batches through the epochs, and works out what each must read. One thread at a time may use it.
class job_planner {
public:
    job_planner(std::function<plan(std::uint64_t)> plan_of, erased_records const& source, loader_options const& options)
        : plan_of_(std::move(plan_of)), source_(&source), options_(&options) {
        if (!plan_of_) fail<config_error>("loader: the function from epoch to plan is empty");
    }

    /// Plans the first epoch. After a resume, what `resume` returns is that epoch's plan, for checkpoints too.
    void start(call_log* log) {
        auto const& saved = options_->resume;
        std::uint64_t const epoch = saved ? saved->epoch : 0;
        if (epoch >= options_->epochs)
            fail<config_error>("loader: epochs is ", options_->epochs, " but the run starts in epoch ", epoch,
                               "; set it to the epochs of the whole run");
        begin_call(log, user_call::kind::plan_of, epoch);
        plan const whole = plan_of_(epoch);
        begin_call(log, user_call::kind::planning, saved ? saved->step : 0);
        open(epoch, saved ? whole | resume(*saved, {.data_identity = options_->data_identity}) : whole);
    }

    std::shared_ptr<epoch_plan const> const& current() const { return current_; }

    /// Null after the last batch.
    std::unique_ptr<load_job> next(call_log* log) {
        while (step_ == current_->steps.size()) {
            std::uint64_t const epoch = current_->epoch + 1;
            if (epoch == options_->epochs) return nullptr;
            begin_call(log, user_call::kind::plan_of, epoch);
            open(epoch, plan_of_(epoch));
        }
        auto job = std::make_unique<load_job>();
        job->from = current_;
        job->step = current_->steps[step_];
        job->slot = slot_;
        begin_call(log, user_call::kind::planning, job->step.number());
        job->batch = job->step[slot_];
        if (++slot_ == job->step.size()) slot_ = 0, ++step_;
        if (!assign_buffers(*job)) assign_units(*job);
        return job;
    }

private:
    void open(std::uint64_t epoch, plan const& whole) {
        if (whole.state().steps == 0 && options_->epochs == no_limit.value())
            fail<config_error>("loader: epoch ", epoch, " has no steps and epochs has no limit, so no batch might ",
                               "ever come; add data, or keep the tail");
        current_ =
            std::make_shared<epoch_plan const>(epoch_plan{epoch, whole | deal({options_->rank, options_->ranks})});
        step_ = 0;
        latest_.clear();
        in_use_.clear();
    }

    /// False unless the batch comes from a block shuffle's buffers.
    bool assign_buffers(load_job& job) {
        plan_state const& state = current_->steps.whole().state();
        step_extent const extent = state.extent(job.step.number());
        dealt_batch const mine = current_->steps.rule().pick(job.slot, extent.batches);
        drawn_positions const drawn = state.list->drawn_from(extent.first_batch + mine.number);
        buffered_source const* const order = drawn.order != nullptr ? drawn.order->buffered() : nullptr;
        // The filler of a short last step is not worth another lane's whole buffer.
        if (order == nullptr || (job.batch.is_filler() && extent.batches < state.lanes)) return false;

        buffers_.clear();
        order->find_buffers({drawn.first, drawn.first + drawn.size}, buffers_);
        std::shared_ptr<block_set>& latest = latest_blocks(job);
        if (latest->buffers != buffers_) {
            std::vector<record_run> reads;
            for (interval const buffer : buffers_) append_reads(*order, buffer, reads);
            replace_blocks(latest, std::move(reads), job);
            latest->buffers = buffers_;
        }
        job.blocks = latest;
        job.bytes += job.batch.size() * latest->record_bytes;
        job.samples_ahead = buffers_.back().size() * std::min(job.step.size(), state.lanes);
        return true;
    }

    void append_reads(buffered_source const& order, interval buffer, std::vector<record_run>& reads) const {
        std::vector<interval> samples;
        order.find_samples(buffer, samples);
        std::vector<record_run> runs;
        runs.reserve(samples.size());
        for (interval const run : samples) {
            require_record(run.end - 1, source_->size());
            runs.push_back({run.first, run.size()});
        }
        merge_runs(runs, *source_, {options_->max_read_bytes, options_->max_gap_bytes});
        for (record_run const run : runs) append_in_units(run, *source_, reads);
    }

    /// The worker reads whatever else the batch needs.
    void assign_units(load_job& job) {
        job.samples.resize(job.batch.size());
        fill(job.batch, 0, job.samples);
        std::vector<record_run> units;
        job.bytes = source_->find_units(job.samples, units);
        if (units.empty()) return;
        std::shared_ptr<block_set>& latest = latest_blocks(job);
        replace_blocks(latest, std::move(units), job);
        job.blocks = latest;
        job.bytes += job.batch.size() * latest->record_bytes;
    }

    /// Keeps a lane's blocks between its batches, however few are under way.
    std::shared_ptr<block_set>& latest_blocks(load_job const& job) {
        std::uint64_t const lane = job.slot % current_->steps.whole().state().lanes;
        while (latest_.size() <= lane) latest_.push_back(std::make_shared<block_set>());
        return latest_[lane];
    }

    void replace_blocks(std::shared_ptr<block_set>& latest, std::vector<record_run> reads, load_job& job) {
        sort_runs(reads);
        auto made = std::make_shared<block_set>();
        std::uint64_t bytes = 0;
        std::uint64_t records = 0;
        for (record_run const run : reads) {
            std::weak_ptr<shared_block>& known = in_use_[{run.first, run.size}];
            std::shared_ptr<shared_block> block = known.lock();
            if (!block) {
                known = block = std::make_shared<shared_block>(shared_block{run, source_->bytes(run)});
                job.unread.push_back(block);
            }
            if (latest->find(run.first) != block.get()) job.bytes += block->bytes;
            bytes += block->bytes;
            records += run.size;
            made->firsts.push_back(run.first);
            made->blocks.push_back(std::move(block));
        }
        made->record_bytes = ceil_div(bytes, std::max<std::uint64_t>(1, records));
        latest = std::move(made);
        if (in_use_.size() >= purge_at_) {
            std::erase_if(in_use_, [](auto const& entry) { return entry.second.expired(); });
            purge_at_ = 2 * in_use_.size() + 64;
        }
    }

    std::function<plan(std::uint64_t)> plan_of_;
    erased_records const* source_;
    loader_options const* options_;
    std::shared_ptr<epoch_plan const> current_;
    std::uint64_t step_ = 0;
    std::uint64_t slot_ = 0;
    std::vector<interval> buffers_;
    std::vector<std::shared_ptr<block_set>> latest_;
    std::map<std::pair<index, std::uint64_t>, std::weak_ptr<shared_block>> in_use_;
    std::size_t purge_at_ = 64;
};

} // namespace dataparallel::detail
