#pragma once

#include <dataparallel/os/process_bound.hpp>
#include <dataparallel/plan/detail/next_range.hpp>
#include <dataparallel/stream/detail/indirect_iterator.hpp>
#include <dataparallel/stream/detail/lane_lockstep.hpp>
#include <dataparallel/stream/detail/rank_lockstep.hpp>
#include <dataparallel/stream/detail/typed_stream_source.hpp>
#include <dataparallel/stream/stream_options.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel {

/// A sized random-access range of `Record const&`, never empty. It keeps its records alive.
template <class Record>
class stream_batch {
public:
    /// For the library's own use.
    stream_batch(detail::window_batch const& batch, bool filler) : window_(batch.window), view_(batch.view(filler)) {
        auto const& all = *static_cast<std::vector<Record> const*>(window_->records.get());
        records_.reserve(view_.size());
        for (index const place : view_) records_.push_back(&all[place]);
    }

    std::size_t size() const { return records_.size(); }
    Record const& operator[](std::size_t k) const { return *records_[k]; }
    auto begin() const { return detail::indirect_iterator<Record>(records_.data()); }
    auto end() const { return detail::indirect_iterator<Record>(records_.data() + size()); }

    /// The part that record `k` comes from, and its number there.
    stream_origin origin(std::size_t k) const { return window_->origins[view_[k]]; }

    /// Whether this is a repeat, there to keep ranks in step. It must weigh nothing.
    bool is_filler() const { return view_.is_filler(); }

    /// The batch as planned, with its pieces and tokens, for `collate`. Its indices are places in a window.
    batch_view const& planned() const { return view_; }

private:
    std::shared_ptr<detail::stream_window const> window_;
    batch_view view_;
    std::vector<Record const*> records_;
};

/// One optimiser step: a sized random-access range of this rank's `stream_batch`.
template <class Record>
class stream_step {
public:
    /// For the library's own use.
    explicit stream_step(detail::dealt_step const& step) : number_(step.number), whole_(step.whole) {
        batches_.reserve(step.batches.size());
        for (auto const& batch : step.batches) batches_.emplace_back(batch, batches_.size() >= step.real);
    }

    std::size_t size() const { return batches_.size(); }
    stream_batch<Record> const& operator[](std::size_t k) const { return batches_[k]; }
    auto begin() const { return batches_.begin(); }
    auto end() const { return batches_.end(); }

    /// Its number within the epoch, also after a resume.
    std::uint64_t number() const { return number_; }

    /// The whole job's batches, without filler.
    std::uint64_t batches() const { return whole_.batches; }
    /// The whole job's samples, without filler.
    std::uint64_t samples() const { return whole_.samples; }
    /// The whole job's tokens, without filler. Throws `config_error` in a stream without lengths.
    std::uint64_t tokens() const { return with_lengths().tokens; }
    /// The same for the tokens that carry a loss.
    std::uint64_t targets() const { return with_lengths().targets; }

private:
    detail::step_counts const& with_lengths() const {
        if (!batches_.front().planned().has_lengths())
            detail::fail<config_error>("this stream was made without lengths; give it a length function");
        return whole_;
    }

    std::uint64_t number_;
    detail::step_counts whole_;
    std::vector<stream_batch<Record>> batches_;
};

/// One epoch of a source of unknown length, as a single-pass range of `stream_step`. All ranks get the same number of
/// steps and of batches in each. `comm` holds the data-parallel ranks; making a stream and `next` are collective.
/// In a forked child every call throws.
template <class Record>
class stream : public detail::next_range<stream<Record>, stream_step<Record>> {
public:
    using length_function = std::function<count(Record const&)>;

    /// Batches of one size.
    stream(any_communicator comm, stream_source<Record> source, batch_options const& batching,
           stream_options const& options = {}) {
        start(std::move(comm), std::move(source), {}, batching, options);
    }

    /// `batching` is a `pack_options`, a `bucket_options` or a `batch_options`.
    template <detail::planner_options Batching>
    stream(any_communicator comm, stream_source<Record> source, length_function length, Batching const& batching,
           stream_options const& options = {}) {
        if (!length) detail::fail<config_error>("stream: the length function is empty");
        start(std::move(comm), std::move(source), std::move(length), batching, options);
    }

    /// The next step, or nothing after the last. After an error, each later call throws it again.
    std::optional<stream_step<Record>> next() {
        auto const step = core().next();
        return step ? std::optional(stream_step<Record>(*step)) : std::nullopt;
    }

    /// Counts the steps that were taken. It is the same on all ranks, needs no collective and stays right after an
    /// error.
    stream_checkpoint checkpoint() const { return core().place(); }

    /// The split in use: `lanes`, `parts` or `strided`. Without lanes, a job of one rank says `strided`.
    stream_split split() const { return core().split(); }

    stream_stats stats() const { return core().stats(); }

    /// For the library's own use.
    detail::lockstep& core() const { return detail::os::unless_inherited(core_, "stream"); }

private:
    template <class Batching>
    void start(any_communicator comm, stream_source<Record> source, length_function length, Batching const& batching,
               stream_options const& options) {
        run_together(comm, [&] {
            auto planner = detail::batching_of(batching, length != nullptr);
            auto erased = std::make_unique<detail::typed_stream_source<Record>>(std::move(source), std::move(length));
            if (detail::asks_for_lanes(options))
                core_.reset(new detail::lane_lockstep(comm, std::move(erased), std::move(planner), options));
            else
                core_.reset(new detail::rank_lockstep(comm, std::move(erased), std::move(planner), options));
        });
        core_->check_agreement_on(options);
    }

    detail::os::process_bound<detail::lockstep> core_;
};

template <class Record, class Length, detail::planner_options Batching>
stream(any_communicator, stream_source<Record>, Length, Batching, stream_options = {}) -> stream<Record>;

} // namespace dataparallel
