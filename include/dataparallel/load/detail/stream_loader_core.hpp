#pragma once

#include <dataparallel/load/detail/prefetcher.hpp>
#include <dataparallel/load/detail/stream_maker.hpp>
#include <dataparallel/load/detail/taken_batches.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// All of a stream's loader that does not depend on the user's types. It works in rounds of a few steps: a worker reads
/// them, the calling thread agrees on them with the other ranks, and workers make their batches. A round's read is
/// queued before the batches of the round before, so the three overlap. Every rank has equally many batches in a round,
/// and so runs the collectives in the same call, whatever the workers' pace.
class stream_loader_core {
public:
    /// Local. `make_maker` returns a `stream_maker`.
    stream_loader_core(loader_options options, any_communicator const& comm, maker_factory const& make_maker)
        : stream_loader_core(std::make_shared<prefetcher>(checked(std::move(options), comm), make_maker)) {
        reached_ = progress();
        prefetcher_->start();
    }
    stream_loader_core(stream_loader_core const&) = delete;
    stream_loader_core& operator=(stream_loader_core const&) = delete;
    ~stream_loader_core() { prefetcher_->stop(); }

    /// Collective, once it is made.
    void start() {
        check_agreement(steps_.comm(), has_threads(options_) ? steps_in_round() : 0,
                        "the steps that a stream's loader reads at once, which max_batches_ahead and workers = 0 set");
        push_read();
    }

    /// Collective. Null after the last batch. Once it has thrown, it throws the same again.
    std::unique_ptr<stream_job> take() {
        if (failure_) std::rethrow_exception(failure_);
        try {
            return take_batch();
        } catch (...) {
            failure_ = std::current_exception();
            throw;
        }
    }

    stream_progress const& reached() const { return *reached_; }

    loader_stats stats() const {
        loader_stats all = taken_.with_counts(prefetcher_->stats());
        all.reads = records_read_;
        all.waiting += in_collectives_;
        return all;
    }

private:
    /// Delegating to it makes the destructor stop the threads if starting fails.
    explicit stream_loader_core(std::shared_ptr<prefetcher> made) : prefetcher_(std::move(made)) {}

    static loader_options checked(loader_options options, any_communicator const& comm) {
        auto const refuse_if = [](bool is_set, std::string_view name, std::string_view remedy) {
            if (is_set) fail<config_error>("stream_loader: ", name, " is set, but only a plan takes it; ", remedy);
        };
        refuse_if(options.resume.has_value(), "resume", "set it in the stream's options");
        refuse_if(!options.data_identity.empty(), "data_identity", "set it in the stream's options");
        refuse_if(options.epochs != 1 || options.first_epoch != 0, "epochs or first_epoch",
                  "make a stream for each epoch");
        refuse_if(options.read_pieces, "read_pieces", "leave it unset, and dp::collate cuts each piece");
        refuse_if(options.divide.has_value(), "divide", "leave it unset");
        refuse_if(options.future_may_differ || options.plan_on_caller, "future_may_differ or plan_on_caller",
                  "leave them unset");
        auto const rank = static_cast<std::uint64_t>(comm.rank());
        auto const ranks = static_cast<std::uint64_t>(comm.size());
        if ((options.rank != 0 || options.ranks != 1) && (options.rank != rank || options.ranks != ranks))
            fail<config_error>("stream_loader: this is rank ", options.rank, " of ", options.ranks, " but rank ", rank,
                               " of ", ranks, " in the stream; leave both unset");
        options.rank = rank;
        options.ranks = ranks;
        return options;
    }

    /// The batches of two rounds are queued at once.
    std::uint64_t steps_in_round() const {
        constexpr std::uint64_t most = 256;
        if (!has_threads(options_)) return 1;
        return std::clamp<std::uint64_t>(options_.max_batches_ahead / 2 / steps_.share(), 1, most);
    }

    std::shared_ptr<stream_progress const> progress() const {
        return std::make_shared<stream_progress>(stream_progress{steps_.place(), steps_.stats()});
    }

    std::unique_ptr<stream_job> take_batch() {
        while (queued_ != 0) {
            std::unique_ptr<stream_job> job(static_cast<stream_job*>(prefetcher_->take().release()));
            --queued_;
            if (!job->is_read()) {
                taken_.add(*job, options_, [this](index sample) { return maker_.origin(sample); });
                if (job->slot + 1 == job->step.size()) reached_ = job->after_step;
                return job;
            }
            if (job->failure) std::rethrow_exception(job->failure);
            agree_on_round();
        }
        if (stream_failure_) std::rethrow_exception(stream_failure_);
        reached_ = progress(); // It counts what was dropped.
        return nullptr;
    }

    /// No read is queued meanwhile, so no worker touches the stream.
    void agree_on_round() {
        auto const began = std::chrono::steady_clock::now();
        std::vector<std::unique_ptr<prefetch_job>> batches;
        try {
            for (std::uint64_t k = 0; k < steps_in_round(); ++k) {
                auto const step = steps_.agree();
                if (!step) break;
                add_jobs(*step, batches);
            }
        } catch (...) {
            stream_failure_ = std::current_exception(); // It comes in its turn.
        }
        in_collectives_ += std::chrono::steady_clock::now() - began;
        records_read_ = steps_.stats().records_read;
        bool const goes_on = !stream_failure_ && !steps_.has_ended();
        if (goes_on && has_threads(options_)) push_read();
        for (auto& batch : batches) push(std::move(batch));
        if (goes_on && !has_threads(options_)) push_read();
    }

    void add_jobs(dealt_step const& step, std::vector<std::unique_ptr<prefetch_job>>& jobs) const {
        auto const after = progress();
        auto const from =
            std::make_shared<epoch_plan>(epoch_plan{after->place.epoch, as_plan(step, after->place.parts)});
        for (std::uint64_t slot = 0; slot < step.batches.size(); ++slot) {
            auto job = std::make_unique<stream_job>();
            job->from = from;
            job->step = from->steps[0];
            job->slot = slot;
            job->batch = job->step[slot];
            job->in_window = step.batches[slot % distinct_batches(step)];
            job->after_step = after;
            jobs.push_back(std::move(job));
        }
    }

    void push_read() {
        auto job = std::make_unique<stream_job>();
        job->first_step = steps_.place().step;
        job->steps_to_read = steps_in_round();
        push(std::move(job));
    }

    void push(std::unique_ptr<prefetch_job> job) {
        prefetcher_->push(std::move(job));
        ++queued_;
    }

    std::shared_ptr<prefetcher> prefetcher_;
    loader_options const& options_ = prefetcher_->options();
    stream_maker& maker_ = static_cast<stream_maker&>(prefetcher_->maker());
    lockstep& steps_ = maker_.steps();
    std::uint64_t queued_ = 0;
    std::shared_ptr<stream_progress const> reached_;
    taken_batches taken_;
    std::uint64_t records_read_ = 0;
    std::chrono::nanoseconds in_collectives_{};
    std::exception_ptr stream_failure_;
    std::exception_ptr failure_;
};

} // namespace dataparallel::detail
