#pragma once

#include <dataparallel/load/detail/load_job.hpp>
#include <dataparallel/load/detail/own_runs.hpp>
#include <dataparallel/load/detail/read_pace.hpp>
#include <dataparallel/load/detail/read_planner.hpp>
#include <dataparallel/load/detail/unit_read_limit.hpp>
#include <dataparallel/plan/checkpoint.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// The jobs of a rank's plans, through the epochs. It decides how a batch's own reads are made: by its worker while
/// they are fast, after advice to the system on a cold disk, and on the read threads if they are slow otherwise.
class planned_maker : public job_maker {
public:
    /// The options must outlive it.
    planned_maker(std::function<plan(std::uint64_t)> plan_of, loader_options const& options)
        : plan_of_(std::move(plan_of)), options_(&options) {
        check_shard({options.rank, options.ranks}, "loader");
        require_positive(options.epochs, "loader: epochs");
        require_positive(options.max_unit_reads, "loader: max_unit_reads");
        if (!plan_of_) fail<config_error>("loader: the function from epoch to plan is empty");
    }

    /// Of one of the plan's samples.
    virtual record_origin origin(index sample) const = 0;

    /// Plans the first epoch. After a resume, what `resume` returns is that epoch's plan, for checkpoints too.
    void start(call_log* log) final {
        auto const& saved = options_->resume;
        std::uint64_t const epoch = saved ? saved->epoch : options_->first_epoch.value();
        if (epoch >= options_->epochs)
            fail<config_error>("loader: epochs is ", options_->epochs, " but the run starts in epoch ", epoch,
                               "; set it to the epochs of the whole run");
        begin_call(log, user_call::kind::plan_of, epoch);
        plan const whole = plan_of_(epoch);
        begin_call(log, user_call::kind::planning, saved ? saved->step : 0);
        first_ =
            open(epoch, saved ? whole | resume(*saved, {options_->data_identity, options_->future_may_differ}) : whole);
        check_unit_reads(first_, stored(), *options_, log);
    }

    /// Under `plan_on_caller`, `next` gives null at the end of each epoch, and then this plans the following one.
    /// Returns false if there is none.
    bool open_next_epoch(call_log* log) {
        if (epoch_ + 1 == options_->epochs) return false;
        begin_call(log, user_call::kind::plan_of, epoch_ + 1);
        open(epoch_ + 1, plan_of_(epoch_ + 1));
        return true;
    }

    /// Once, after `start`.
    std::shared_ptr<epoch_plan const> take_first_epoch() { return std::move(first_); }

    std::unique_ptr<prefetch_job> next(call_log* log) final {
        bool const advises = takes_advice_ && pace_.count_cold_job();
        if (advises) advise_ahead(log);
        std::unique_ptr<load_job> job = next_in_run(log);
        if (!job || stored().has_views() || !has_threads(*options_)) return job;
        job->reads_are_slow = pace_.is_slow();
        if (job->own_needs == 0) return job;
        if (advises && takes_advice_)
            job->reads_are_slow = false;
        else if (job->reads_are_slow || !has_tried_)
            hand_over(*job, log);
        return job;
    }

    bool read(background_read& wanted, call_log* log) final {
        run_read(static_cast<record_read&>(wanted), 1, log);
        return pace_.is_slow();
    }

    std::uint64_t first_readers() const final { return 4; }

    std::string describe(user_call const& call) const final {
        return describe_call(call, [&](index which) {
            return message("sample ", which, " (", to_string(call.is_read() ? stored().origin(which) : origin(which)),
                           ')');
        });
    }

protected:
    virtual stored_records const& stored() const = 0;

    loader_options const& options() const { return *options_; }
    read_pace& pace() { return pace_; }

private:
    std::shared_ptr<epoch_plan const> open(std::uint64_t epoch, plan const& whole) {
        if (whole.state().steps == 0 && options_->epochs == no_limit.value())
            fail<config_error>("loader: epoch ", epoch, " has no steps and epochs has no limit, so no batch might ",
                               "ever come; add data, or keep the tail");
        if (whole.state().run && options_->epochs != 1)
            fail<config_error>("loader: epochs is ", options_->epochs,
                               " but a blend_run is one epoch, and would come again; set the recipe's until instead");
        // Later epochs hold the samples that a resume has passed, so the division must take those too.
        if (options_->divide && whole.start() != 0 && epoch + 1 < options_->epochs)
            (void)part_of(plan(whole, 0), *options_);
        auto opened = std::make_shared<epoch_plan const>(epoch_plan{epoch, part_of(whole, *options_)});
        epoch_ = epoch;
        auto const before = std::exchange(planner_, std::make_unique<read_planner>(opened, stored(), *options_));
        if (before) planner_->follow(*before);
        return opened;
    }

    std::unique_ptr<load_job> next_in_run(call_log* log) {
        if (!advised_.empty()) {
            auto job = std::move(advised_.front());
            advised_.pop_front();
            advised_needs_ -= job->records.size();
            advised_bytes_ -= job->own_bytes;
            return job;
        }
        if (failure_) std::rethrow_exception(failure_);
        while (true) {
            if (auto job = planner_->next(log)) return job;
            if (options_->plan_on_caller || !open_next_epoch(log)) return nullptr;
        }
    }

    /// A disk serves small reads fastest when it is given very many.
    void advise_ahead(call_log* log) try {
        std::uint64_t const max_bytes = std::min<std::uint64_t>(options_->max_bytes_ahead, std::uint64_t{64} << 20);
        // Two jobs for each that is taken, so that no batch waits for all the advice.
        for (int added = 0; added < 2 && takes_advice_ && !failure_; ++added) {
            if (!advised_.empty() && (advised_needs_ >= 1024 || advised_bytes_ >= max_bytes)) return;
            auto job = planner_->next(log);
            if (!job) return;
            parts_.clear();
            for (std::size_t k = 0; k < job->records.size(); ++k)
                if (job->is_own(k)) parts_.push_back(job->part(k));
            if (!parts_.empty()) takes_advice_ = stored().advise(parts_);
            advised_needs_ += job->records.size();
            advised_bytes_ += job->own_bytes;
            advised_.push_back(std::move(job));
        }
    } catch (...) {
        failure_ = std::current_exception();
    }

    /// Turns the job's own reads into background reads. The very first is made here, to see whether that pays.
    void hand_over(load_job& job, call_log* log) {
        bool const in_parts = stored().reads_in_parts(job);
        std::vector<std::shared_ptr<record_read>> reads;
        if (in_parts) {
            for (std::size_t k = 0; k < job.records.size(); ++k)
                if (job.is_own(k)) reads.push_back(read_of({job.records[k], 1}, job.parts[k]));
        } else {
            runs_.find(job, stored(), *options_);
            for (record_run const run : runs_.runs()) reads.push_back(read_of(run, std::nullopt));
        }
        if (!std::exchange(has_tried_, true) && !job.reads_are_slow) {
            try_read(*reads.front(), log);
            job.reads_are_slow = pace_.is_slow();
            if (!job.reads_are_slow) reads.resize(1);
        }
        job.read_of.resize(job.records.size());
        for (std::size_t k = 0, own = 0; k < job.records.size(); ++k) {
            if (!job.is_own(k)) continue;
            if (std::size_t const which = in_parts ? own++ : runs_.run_of(k); which < reads.size())
                job.read_of[k] = reads[which].get();
        }
        job.reads.insert(job.reads.end(), reads.begin(), reads.end());
        job.last_uses.insert(job.last_uses.end(), reads.begin(), reads.end());
        stored().count_own(job);
    }

    std::shared_ptr<record_read> read_of(record_run run, std::optional<piece> part) const {
        auto made = std::make_shared<record_read>();
        made->run = run;
        made->part = part;
        made->bytes = part ? stored().part_bytes(*part) : stored().bytes(run);
        return made;
    }

    void try_read(record_read& wanted, call_log* log) {
        try {
            run_read(wanted, 3, log);
        } catch (...) {
            wanted.failure = std::current_exception();
        }
        wanted.done = true;
    }

    void run_read(record_read& wanted, std::int64_t weight, call_log* log) {
        begin_call(log, user_call::kind::read, wanted.run.first, wanted.run.size);
        pace_.watch(1, weight, [&] { stored().read(wanted); });
    }

    std::function<plan(std::uint64_t)> plan_of_;
    loader_options const* options_;
    std::shared_ptr<epoch_plan const> first_;
    std::uint64_t epoch_ = 0;
    std::unique_ptr<read_planner> planner_;
    read_pace pace_;
    own_runs runs_;
    bool has_tried_ = false;

    bool takes_advice_ = true;
    std::deque<std::unique_ptr<load_job>> advised_;
    std::uint64_t advised_needs_ = 0;
    std::uint64_t advised_bytes_ = 0;
    std::vector<piece> parts_;
    std::exception_ptr failure_; // It comes after `advised_`.
};

} // namespace dataparallel::detail
