#pragma once

#include <dataparallel/load/detail/load_job.hpp>
#include <dataparallel/load/detail/user_functions.hpp>
#include <dataparallel/stream/detail/step_as_plan.hpp>
#include <dataparallel/stream/stream.hpp>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// How far a stream had come after some step.
struct stream_progress {
    stream_checkpoint place;
    stream_stats stats;
};

/// Makes a batch, or reads what some steps need.
struct stream_job final : load_job {
    bool is_read() const { return steps_to_read != 0; }
    std::string name() const override { return is_read() ? "the next batch" : load_job::name(); }

    std::uint64_t first_step = 0;
    std::uint64_t steps_to_read = 0;

    window_batch in_window;
    std::shared_ptr<stream_progress const> after_step;
};

/// Runs the two kinds of job of a stream's loader. They are pushed, since collectives decide what they are.
class stream_maker : public job_maker {
public:
    virtual lockstep& steps() const = 0;

    void start(call_log* /*log*/) override {}
    std::unique_ptr<prefetch_job> next(call_log* /*log*/) override { return nullptr; }

    void make(prefetch_job& given, call_log* log) override {
        auto& job = static_cast<stream_job&>(given);
        if (!job.is_read()) return make_batch(job, log);
        begin_call(log, user_call::kind::read, job.first_step);
        steps().read(job.steps_to_read);
    }

    std::string describe(user_call const& call) const override {
        if (call.is_read()) return message("the read of the stream from step ", call.number, " on");
        return describe_call(call, [this](index sample) { return to_string(origin(sample)); });
    }

    /// A part stands for the file. Any thread may call it.
    record_origin origin(index sample) const {
        auto const [part, record] = origin_of_sample(sample, parts_);
        std::scoped_lock const lock(mutex_);
        std::string& name = part_names_[part];
        if (name.empty()) name = message("part ", part);
        return {name, record};
    }

protected:
    explicit stream_maker(std::uint64_t parts) : parts_(parts) {}

    virtual void make_batch(stream_job& job, call_log* log) = 0;

private:
    std::uint64_t parts_;
    mutable std::mutex mutex_;
    mutable std::map<std::uint64_t, std::string> part_names_;
};

template <class Record, class Transform, class Collate, class MakeState>
class typed_stream_maker final : public stream_maker {
    using types = function_types<Record const&, Transform, Collate, MakeState>;

public:
    /// The options must outlive it.
    typed_stream_maker(stream<Record> source, Transform transform, Collate collate, MakeState make_state,
                       loader_options const& options)
        : stream_maker(source.core().place().parts),
          source_(std::move(source)),
          transform_(std::move(transform)),
          collate_(std::move(collate)),
          make_state_(std::move(make_state)),
          options_(&options),
          workers_(std::max<std::uint64_t>(1, options.workers)) {}

    lockstep& steps() const override { return source_.core(); }

private:
    struct worker_data {
        typename types::state state;
    };

    void make_batch(stream_job& job, call_log* log) override {
        std::unique_ptr<worker_data>& mine = workers_[job.worker];
        if (!mine) {
            begin_call(log, user_call::kind::make_state, job.worker);
            // NOLINTNEXTLINE(modernize-make-unique): a state need not move
            mine.reset(new worker_data{make_state_(job.worker)});
        }
        stream_batch<Record> const records(std::exchange(job.in_window, {}), false);
        std::vector<typename types::sample> samples; // They may be views of the records.
        samples.reserve(records.size());
        sample_context context{{job.from->epoch, job.step, job.batch, job.worker, options_->memory, {}}, 0, 0};
        for (Record const& record : records) {
            context.sample = job.batch[context.place];
            begin_call(log, user_call::kind::transform, context.sample);
            try {
                samples.push_back(call_with_some(transform_, record, context, mine->state));
            } catch (...) {
                job.bad.push_back(
                    {context.place, context.sample, blame_record(context.sample, origin(context.sample))});
            }
            ++context.place;
        }
        // The batch will be refused, and a collation that was promised no gaps must not see any.
        if (job.bad.size() > options_->max_bad_records) return;
        context.bad = job.bad;
        begin_call(log, user_call::kind::collation, job.step.number(), job.slot);
        job.data = std::make_shared<typename types::data>(
            call_with_some(collate_, std::span(samples), static_cast<load_context const&>(context), mine->state));
    }

    stream<Record> source_;
    Transform transform_;
    Collate collate_;
    MakeState make_state_;
    loader_options const* options_;
    std::vector<std::unique_ptr<worker_data>> workers_;
};

} // namespace dataparallel::detail
