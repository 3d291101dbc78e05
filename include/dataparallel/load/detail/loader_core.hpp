#pragma once

#include <dataparallel/load/detail/planned_maker.hpp>
#include <dataparallel/load/detail/prefetcher.hpp>

#include <exception>
#include <memory>
#include <utility>
#include <vector>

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
            std::unique_ptr<load_job> job(static_cast<load_job*>(prefetcher_->take().release()));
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

    loader_stats stats() const {
        loader_stats all = prefetcher_->stats();
        all.batches = taken_.batches;
        all.samples = taken_.samples;
        all.bad_records = taken_.bad_records;
        return all;
    }

private:
    /// Delegating to it makes the destructor stop the threads if starting fails.
    explicit loader_core(std::shared_ptr<prefetcher> made) : prefetcher_(std::move(made)) {}

    planned_maker& maker() const { return static_cast<planned_maker&>(prefetcher_->maker()); }

    void consume(load_job const& job) {
        // A bad record past the limit comes before whatever its absence made the collation throw.
        std::uint64_t const bad_before = job.from == reached_ ? bad_in_epoch_ : 0;
        std::uint64_t const bad = job.batch.is_filler() ? 0 : job.bad.size(); // Filler counts where it is real.
        std::uint64_t const allowed = options_.max_bad_records - (job.batch.is_filler() ? 0 : bad_before);
        if (job.bad.size() > allowed) refuse(job.bad[allowed]);
        if (job.failure) std::rethrow_exception(job.failure);
        if (options_.on_sample) report(job);

        if (job.from != reached_) reached_ = job.from;
        steps_done_ = job.step.number() + (job.slot + 1 == job.step.size() ? 1 : 0);
        bad_in_epoch_ = bad_before + bad;
        ++taken_.batches;
        taken_.samples += job.batch.is_filler() ? 0 : job.batch.size() - bad;
        taken_.bad_records += bad;
    }

    [[noreturn]] void refuse(bad_record const& record) const {
        try {
            std::rethrow_exception(record.error);
        } catch (data_error const& problem) {
            if (options_.max_bad_records == 0) throw;
            std::throw_with_nested(
                data_error(message(problem.what(), ". It is one more than max_bad_records, which is ",
                                   options_.max_bad_records, "; mend the data, or raise the limit")));
        }
    }

    void report(load_job const& job) const {
        std::vector<index> samples(job.batch.size());
        fill(job.batch, 0, samples);
        auto bad = job.bad.begin();
        for (std::size_t place = 0; place < samples.size(); ++place) {
            bool const is_bad = bad != job.bad.end() && bad->place == place;
            if (is_bad) ++bad;
            options_.on_sample({samples[place], maker().origin(samples[place]), job.from->epoch, job.step.number(),
                                options_.rank, job.worker, job.batch.is_filler(), is_bad});
        }
    }

    std::shared_ptr<prefetcher> prefetcher_;
    loader_options const& options_ = prefetcher_->options();
    std::shared_ptr<epoch_plan const> reached_;
    std::uint64_t steps_done_ = 0;
    std::uint64_t bad_in_epoch_ = 0;
    loader_stats taken_;
    std::exception_ptr failure_;
};

} // namespace dataparallel::detail
