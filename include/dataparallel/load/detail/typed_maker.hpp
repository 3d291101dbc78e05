#pragma once

#include <dataparallel/load/detail/job_planner.hpp>

#include <concepts>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel::detail {

struct no_worker_state {
    no_worker_state operator()(std::uint64_t /*worker*/) const { return {}; }
};

/// Calls a user's function with as many of the arguments as it takes.
template <class Function, class Value, class Context, class State>
decltype(auto) call_with_some(Function const& function, Value&& value, Context const& context, State& state) {
    if constexpr (std::invocable<Function const&, Value, Context const&, State&>) {
        return std::invoke(function, std::forward<Value>(value), context, state);
    } else if constexpr (std::invocable<Function const&, Value, Context const&>) {
        return std::invoke(function, std::forward<Value>(value), context);
    } else {
        static_assert(std::invocable<Function const&, Value>,
                      "dataparallel: a transform takes (record[, sample_context[, state]]) and a collation takes "
                      "(span of samples[, load_context[, state]]); neither may be a mutable lambda");
        return std::invoke(function, std::forward<Value>(value));
    }
}

template <class Source, class Transform, class Collate, class MakeState>
struct loader_types {
    using state = std::invoke_result_t<MakeState const&, std::uint64_t>;
    template <class Function, class Value, class Context>
    using result = std::decay_t<decltype(call_with_some(std::declval<Function const&>(), std::declval<Value>(),
                                                        std::declval<Context const&>(), std::declval<state&>()))>;
    using sample = result<Transform, record_t<Source>, sample_context>;
    using data = result<Collate, std::span<sample>, load_context>;
};

/// Call it while handling what a record or its transform threw. Rethrows whatever is no fault of the record's.
inline std::exception_ptr blame_record(index sample, record_origin const& origin) {
    std::string const name = to_string(origin);
    std::string cause = "an unknown exception";
    try {
        throw;
    } catch (std::bad_alloc const&) {
        throw;
    } catch (std::exception const& problem) {
        bool const is_ours = dynamic_cast<error const*>(&problem) != nullptr;
        if (is_ours && dynamic_cast<data_error const*>(&problem) == nullptr) throw;
        cause = problem.what();
    } catch (...) { // NOLINT(bugprone-empty-catch): it is nested below
    }
    if (cause.find(name) == std::string::npos) cause = message(name, ": ", cause);
    try {
        std::throw_with_nested(data_error(message("loader: sample ", sample, " is bad: ", cause)));
    } catch (...) {
        return std::current_exception();
    }
}

template <record_source Source, class Transform, class Collate, class MakeState>
class typed_maker final : public batch_maker {
    using types = loader_types<Source, Transform, Collate, MakeState>;
    using block = block_t<Source>;

public:
    /// The options must outlive it.
    typed_maker(Source source, Transform transform, Collate collate, MakeState make_state,
                loader_options const& options)
        : source_(std::move(source)),
          transform_(std::move(transform)),
          collate_(std::move(collate)),
          make_state_(std::move(make_state)),
          options_(&options),
          workers_(std::max<std::uint64_t>(1, options.workers)) {}

    std::uint64_t size() const override { return source_.size(); }
    record_origin origin(index record) const override { return source_.origin(record); }
    std::uint64_t bytes(record_run run) const override { return source_.bytes(run); }
    record_run unit(index record) const override { return source_.unit(record); }
    std::shared_ptr<void const> read(record_run run) const override {
        return std::make_shared<block>(source_.read(run));
    }

    std::uint64_t find_units(std::span<index const> records, std::vector<record_run>& units) const override {
        std::uint64_t const known = source_.size();
        std::uint64_t other_bytes = 0;
        for (index const record : records) {
            require_record(record, known);
            record_run const around = source_.unit(record);
            if (around.size == 1)
                other_bytes += source_.bytes(around);
            else if (units.empty() || units.back() != around)
                units.push_back(around);
        }
        return other_bytes;
    }

    void make(load_job& job, call_log* log) override {
        std::unique_ptr<worker_data>& slot = workers_[job.worker];
        if (!slot) {
            begin_call(log, user_call::kind::make_state, job.worker);
            // NOLINTNEXTLINE(modernize-make-unique): a state need not move
            slot.reset(new worker_data{make_state_(job.worker), log});
        }
        begin_call(log, user_call::kind::planning, job.step.number());
        worker_data& mine = *slot;
        mine.clear();
        sample_context context{{job.from->epoch, job.step, job.batch, job.worker, options_->memory, {}}, 0, 0};
        if (job.samples.empty())
            transform_buffered(job, mine, context);
        else
            read_and_transform(job, mine, context);
        // The batch will be refused, and a collation that was promised no gaps must not see any.
        if (job.bad.size() > options_->max_bad_records) return mine.clear();
        context.bad = job.bad;
        begin_call(log, user_call::kind::collation, job.step.number(), job.slot);
        job.data = std::make_shared<typename types::data>(
            call_with_some(collate_, std::span(mine.samples), static_cast<load_context const&>(context), mine.state));
        mine.clear();
    }

private:
    /// What one worker keeps between batches.
    struct worker_data {
        typename types::state state;
        call_log* log = nullptr;
        std::vector<index> indices{};
        std::vector<record_run> runs{};
        std::vector<index> firsts{};
        std::vector<std::uint8_t> in_run{};
        std::vector<block> blocks{}; // Those of `runs`, then single records. Samples may be views of them.
        std::vector<typename types::sample> samples{};
        neighbour_filter filter{};

        void clear() {
            samples.clear();
            blocks.clear();
        }
    };

    void transform_one(load_job& job, worker_data& mine, sample_context const& context, block const& from,
                       index first) {
        begin_call(mine.log, user_call::kind::transform, context.sample);
        try {
            mine.samples.push_back(call_with_some(transform_, from[context.sample - first], context, mine.state));
        } catch (...) {
            job.bad.push_back({context.place, context.sample, blame_record(context.sample, origin(context.sample))});
        }
    }

    void transform_shared(load_job& job, worker_data& mine, sample_context const& context, shared_block const& from) {
        if (!from.records) std::rethrow_exception(from.failure);
        transform_one(job, mine, context, *static_cast<block const*>(from.records.get()), from.run.first);
    }

    void transform_buffered(load_job& job, worker_data& mine, sample_context context) {
        mine.indices.resize(job.batch.size());
        fill(job.batch, 0, mine.indices);
        std::span<index const> const firsts = job.blocks->firsts;
        auto const* const blocks = job.blocks->blocks.data();
        for (index const sample : mine.indices) {
            context.sample = sample;
            transform_shared(job, mine, context, *blocks[last_not_above(firsts, sample)]);
            ++context.place;
        }
    }

    void read_and_transform(load_job& job, worker_data& mine, sample_context context) {
        block_set const* const units = job.blocks.get();
        find_runs(job, mine);
        mine.blocks.reserve(job.samples.size()); // So that no block moves under a sample.
        auto const read_run = [&](record_run run) -> block const& {
            begin_call(mine.log, user_call::kind::read, run.first, run.size);
            mine.blocks.push_back(source_.read(run));
            ++job.reads;
            job.bytes_read += source_.bytes(run);
            return mine.blocks.back();
        };
        for (record_run const run : mine.runs) read_run(run);
        for (index const sample : job.samples) {
            context.sample = sample;
            if (shared_block const* const shared = units != nullptr ? units->find(sample) : nullptr) {
                transform_shared(job, mine, context, *shared);
            } else if (mine.in_run[context.place] != 0) {
                std::size_t const run = last_not_above(mine.firsts, sample);
                transform_one(job, mine, context, mine.blocks[run], mine.firsts[run]);
            } else {
                transform_one(job, mine, context, read_run({sample, 1}), sample);
            }
            ++context.place;
        }
    }

    /// Merges the records that may have neighbours. Under a full shuffle few do, and the rest need no sorting.
    void find_runs(load_job const& job, worker_data& mine) const {
        std::span<index const> const samples = job.samples;
        block_set const* const units = job.blocks.get();
        bool const spans_gaps = options_->max_gap_bytes != 0;
        mine.in_run.resize(samples.size());
        mine.runs.clear();
        std::uint8_t* const in_run = mine.in_run.data();
        for (index const sample : samples) mine.filter.add(sample);
        for (std::size_t k = 0; k < samples.size(); ++k) {
            bool const merges = spans_gaps || mine.filter.may_have_neighbour(samples[k]);
            in_run[k] = merges ? 1 : 0;
            if (merges && (units == nullptr || units->find(samples[k]) == nullptr))
                mine.runs.push_back({samples[k], 1});
        }
        for (index const sample : samples) mine.filter.remove(sample);
        merge_runs(mine.runs, source_, {options_->max_read_bytes, options_->max_gap_bytes});
        mine.firsts.clear();
        for (record_run const run : mine.runs) mine.firsts.push_back(run.first);
    }

    Source source_;
    Transform transform_;
    Collate collate_;
    MakeState make_state_;
    loader_options const* options_;
    std::vector<std::unique_ptr<worker_data>> workers_;
};

} // namespace dataparallel::detail
