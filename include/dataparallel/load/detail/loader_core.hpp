#pragma once

#include <dataparallel/load/detail/planned_maker.hpp>
#include <dataparallel/load/detail/prefetcher.hpp>
#include <dataparallel/load/detail/taken_batches.hpp>

#include <exception>
#include <memory>
#include <utility>

namespace dataparallel::detail {

/// All of a loader that does not depend on the user's types: it accounts for what the caller takes.
class loader_core {
public:
    /// `make_maker` returns a `planned_maker`.
    loader_core(loader_options options, maker_factory const& make_maker)
        : loader_core(std::make_shared<prefetcher>(std::move(options), make_maker)) {
        prefetcher_->start();
        reached_ = maker().take_first_epoch();
        steps_done_ = reached_->steps.whole().start();
    }
    loader_core(loader_core const&) = delete;
    loader_core& operator=(loader_core const&) = delete;
    ~loader_core() { prefetcher_->stop(); }

    /// Null after the last batch. Once it has thrown, it throws the same again.
    std::unique_ptr<load_job> take() {
        if (failure_) std::rethrow_exception(failure_);
        try {
            std::unique_ptr<prefetch_job> taken = prefetcher_->take();
            while (!taken && options_.plan_on_caller && maker().open_next_epoch(nullptr)) {
                prefetcher_->plan_again();
                taken = prefetcher_->take();
            }
            std::unique_ptr<load_job> job(static_cast<load_job*>(taken.release()));
            if (job) consume(*job);
            return job;
        } catch (...) {
            failure_ = std::current_exception();
            throw;
        }
    }

    checkpoint place() const {
        return make_checkpoint(
            reached_->steps, {.epoch = reached_->epoch, .step = steps_done_, .data_identity = options_.data_identity});
    }

    loader_stats stats() const { return taken_.with_counts(prefetcher_->stats()); }

private:
    /// Delegating to it makes the destructor stop the threads if starting fails.
    explicit loader_core(std::shared_ptr<prefetcher> made) : prefetcher_(std::move(made)) {}

    planned_maker& maker() const { return static_cast<planned_maker&>(prefetcher_->maker()); }

    void consume(load_job const& job) {
        taken_.add(job, options_, [this](index sample) { return maker().origin(sample); });
        if (job.from != reached_) reached_ = job.from;
        steps_done_ = job.step.number() + (job.slot + 1 == job.step.size() ? 1 : 0);
    }

    std::shared_ptr<prefetcher> prefetcher_;
    loader_options const& options_ = prefetcher_->options();
    std::shared_ptr<epoch_plan const> reached_;
    std::uint64_t steps_done_ = 0;
    taken_batches taken_;
    std::exception_ptr failure_;
};

} // namespace dataparallel::detail
