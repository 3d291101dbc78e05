#pragma once

#include <dataparallel/load/detail/load_job.hpp>
#include <dataparallel/load/loader_options.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <vector>

namespace dataparallel::detail {

/// Counts and reports the batches that a loader's caller takes, and holds them to the limit on bad records.
class taken_batches {
public:
    /// Throws, and counts nothing, if the job has failed. `origin(sample)` gives a `record_origin`.
    template <class Origin>
    void add(load_job const& job, loader_options const& options, Origin const& origin) {
        // A bad record past the limit comes before whatever its absence made the collation throw.
        std::uint64_t const bad_before = job.from->epoch == epoch_ ? bad_in_epoch_ : 0;
        std::uint64_t const bad = job.batch.is_filler() ? 0 : job.bad.size(); // Filler counts where it is real.
        std::uint64_t const allowed = options.max_bad_records - (job.batch.is_filler() ? 0 : bad_before);
        if (job.bad.size() > allowed) refuse(job.bad[allowed], options.max_bad_records);
        if (job.failure) std::rethrow_exception(job.failure);
        if (options.on_sample) report(job, options, origin);

        epoch_ = job.from->epoch;
        bad_in_epoch_ = bad_before + bad;
        ++batches_;
        samples_ += job.batch.is_filler() ? 0 : job.batch.size() - bad;
        bad_records_ += bad;
    }

    loader_stats with_counts(loader_stats all) const {
        all.batches = batches_;
        all.samples = samples_;
        all.bad_records = bad_records_;
        return all;
    }

private:
    [[noreturn]] static void refuse(bad_record const& record, std::uint64_t limit) {
        try {
            std::rethrow_exception(record.error);
        } catch (data_error const& problem) {
            if (limit == 0) throw;
            std::throw_with_nested(
                data_error(message(problem.what(), ". It is one more than max_bad_records, which is ", limit,
                                   "; mend the data, or raise the limit")));
        }
    }

    template <class Origin>
    static void report(load_job const& job, loader_options const& options, Origin const& origin) {
        std::vector<index> samples(job.batch.size());
        fill(job.batch, 0, samples);
        auto bad = job.bad.begin();
        for (std::size_t place = 0; place < samples.size(); ++place) {
            bool const is_bad = bad != job.bad.end() && bad->place == place;
            if (is_bad) ++bad;
            options.on_sample({samples[place], origin(samples[place]), job.from->epoch, job.step.number(), options.rank,
                               job.worker, job.batch.is_filler(), is_bad});
        }
    }

    std::uint64_t epoch_ = 0;
    std::uint64_t bad_in_epoch_ = 0;
    std::uint64_t batches_ = 0;
    std::uint64_t samples_ = 0;
    std::uint64_t bad_records_ = 0;
};

} // namespace dataparallel::detail
