#pragma once

#include <dataparallel/load/detail/batch_records.hpp>
#include <dataparallel/load/detail/planned_maker.hpp>
#include <dataparallel/load/detail/typed_records.hpp>
#include <dataparallel/load/detail/user_functions.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel::detail {

template <class PlanOf, class Source, class Transform, class Collate, class MakeState>
auto types_of_loader() {
    constexpr bool gives_plans = std::is_invocable_r_v<plan, PlanOf&, std::uint64_t>;
    static_assert(gives_plans,
                  "dataparallel: a loader's plan_of takes the epoch, and returns a plan that is not dealt");
    constexpr bool is_source = record_source<Source>;
    static_assert(is_source, "dataparallel: a loader reads a record source, such as line_records; for data "
                             "in memory, use computed_records");
    if constexpr (gives_plans && is_source)
        return function_types<record_t<Source>, Transform, Collate, MakeState>();
    else
        return misfit_types();
}

template <class PlanOf, class Source, class Transform, class Collate, class MakeState>
using loader_types = decltype(types_of_loader<PlanOf, Source, Transform, Collate, MakeState>());

/// Asks the processor for a record that is a view of memory that nothing has touched yet: all of a short one, and the
/// start of a long one, whose rest is best fetched while it is copied. g++ drops the call unless it is inlined.
template <class Record>
[[gnu::always_inline]] inline void prefetch_record(Record const& record) {
    if constexpr (std::ranges::contiguous_range<Record const> && std::ranges::sized_range<Record const>) {
        auto const* const start = reinterpret_cast<char const*>(std::ranges::data(record));
        std::size_t const bytes = std::ranges::size(record) * sizeof(std::ranges::range_value_t<Record const>);
        constexpr int to_second_level = 2; // A batch is more than the first level holds.
        __builtin_prefetch(start, 0, to_second_level);
        if (bytes == 0 || bytes > 128) return;
        __builtin_prefetch(start + bytes / 2, 0, to_second_level);
        __builtin_prefetch(start + bytes - 1, 0, to_second_level);
    }
}

template <record_source Source, class Transform, class Collate, class MakeState>
class typed_maker final : public planned_maker {
    using types = function_types<record_t<Source>, Transform, Collate, MakeState>;

public:
    /// The options must outlive it.
    typed_maker(std::function<plan(std::uint64_t)> plan_of, Source source, Transform transform, Collate collate,
                MakeState make_state, loader_options const& given)
        : planned_maker(std::move(plan_of), given),
          source_(std::move(source)),
          transform_(std::move(transform)),
          collate_(std::move(collate)),
          make_state_(std::move(make_state)),
          workers_(std::max<std::uint64_t>(1, given.workers)) {
        if (given.read_pieces && !cuttable<record_t<Source>>)
            fail<config_error>("loader: read_pieces is set, but the source's records are not spans or string views; ",
                               "leave it unset, and dp::collate cuts each piece from its whole record");
    }

    record_origin origin(index sample) const override { return source_.origin(sample); }

    void make(prefetch_job& given, call_log* log) override {
        auto& job = static_cast<load_job&>(given);
        std::unique_ptr<worker_data>& slot = workers_[job.worker];
        if (!slot) {
            begin_call(log, user_call::kind::make_state, job.worker);
            // NOLINTNEXTLINE(modernize-make-unique): a state need not move
            slot.reset(new worker_data{make_state_(job.worker), {source_, stored_, options()}});
        }
        worker_data& mine = *slot;
        begin_call(log, user_call::kind::planning, job.step.number());
        mine.samples.clear();
        mine.records.begin(job);
        if (job.own_needs != 0 && stored_.has_views())
            mine.records.read(job, log);
        else if (job.own_needs != 0)
            mine.pace.read(pace(), mine.records.own_reads(), [&] { mine.records.read(job, log); });

        sample_context context{{job.from->epoch, job.step, job.batch, job.worker, options().memory, {}}, 0, 0};
        transform_all(job, mine, context, log);
        // Otherwise the batch will be refused, and a collation that was promised no gaps must not see any.
        if (job.bad.size() <= options().max_bad_records) {
            context.bad = job.bad;
            begin_call(log, user_call::kind::collation, job.step.number(), job.slot);
            job.data = std::make_shared<typename types::data>(call_with_some(
                collate_, std::span(mine.samples), static_cast<load_context const&>(context), mine.state));
        }
        mine.samples.clear();
        mine.records.clear();
        if (job.own_needs != 0) mine.pace.end_job(pace(), job.own_needs);
    }

private:
    /// What one worker keeps between batches.
    struct worker_data {
        typename types::state state;
        batch_records<Source> records;
        std::vector<typename types::sample> samples{}; // They may be views of the records.
        worker_pace pace{};
    };

    stored_records const& stored() const override { return stored_; }

    void transform_all(load_job& job, worker_data& mine, sample_context context, call_log* log) {
        // What the worker has just read is in the processor's cache already.
        bool const prefetches = stored_.has_views() || job.own_needs == 0;
        for (index const sample : job.indices.empty() ? job.records : job.indices) {
            context.sample = sample;
            begin_call(log, user_call::kind::transform, sample);
            try {
                record_t<Source> record = mine.records[context.place];
                if (prefetches) prefetch_record(record);
                mine.samples.push_back(
                    call_with_some(transform_, std::forward<record_t<Source>>(record), context, mine.state));
            } catch (...) {
                job.bad.push_back({context.place, sample, blame_record(sample, origin(sample))});
            }
            ++context.place;
        }
    }

    Source source_;
    typed_records<Source> stored_{source_};
    Transform transform_;
    Collate collate_;
    MakeState make_state_;
    std::vector<std::unique_ptr<worker_data>> workers_;
};

} // namespace dataparallel::detail
