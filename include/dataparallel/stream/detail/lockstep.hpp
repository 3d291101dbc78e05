#pragma once

#include <dataparallel/comm/deadline.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/plan/detail/step_counts.hpp>
#include <dataparallel/stream/detail/window_batches.hpp>

#include <algorithm>
#include <exception>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace dataparallel::detail {

struct dealt_step {
    std::uint64_t number = 0;
    step_counts whole; ///< Of the whole job.
    std::vector<window_batch> batches;
    std::uint64_t real = 0; ///< The batches after that many are filler.
};

/// All of a stream that depends neither on the record's type nor on the split. Taking a step has a local half, `read`,
/// and a collective one, `agree`. They may run on different threads, but never at once.
class lockstep {
public:
    lockstep(lockstep const&) = delete;
    lockstep& operator=(lockstep const&) = delete;
    virtual ~lockstep() = default;

    /// Collective, once it is made.
    void check_agreement_on(stream_options const& options) {
        check_agreement(
            comm_, std::tuple(at_.parts, options.seed, options.epoch, options.shuffle_buffer, options.data_identity),
            "a stream's [parts, seed, epoch, shuffle_buffer, data_identity]");
        check_agreement(
            comm_, std::tuple(at_.options_digest, at_.has_lanes, at_.places.size()),
            "a stream's batching or split [digest of the batching, whether it has lanes, lanes or readers]");
        if (at_.has_lanes) check_agreement(comm_, at_.data_digest, "the digest of the sizes of a stream's parts");
        check_agreement(comm_, std::tuple(at_.step, digest_of(to_string(at_))), "a stream's checkpoint");
    }

    /// Local. Reads what the next `steps` steps need, as far as that is known, and keeps a failure for `agree`.
    virtual void read(std::uint64_t steps) = 0;

    /// Collective. The next step of those that were read; nothing if the stream has ended, or needs another `read`
    /// first. Once it has thrown, it throws the same again.
    std::optional<dealt_step> agree() {
        if (failure_) std::rethrow_exception(failure_);
        try {
            return ended_ ? std::nullopt : advance();
        } catch (...) {
            failure_ = std::current_exception();
            throw;
        }
    }

    /// Collective: both halves. Nothing after the last step.
    std::optional<dealt_step> next() {
        while (!ended_) {
            if (!failure_) read(1);
            if (auto step = agree()) return step;
        }
        return std::nullopt;
    }

    bool has_ended() const { return ended_; }
    stream_checkpoint const& place() const { return at_; }
    any_communicator& comm() { return comm_; }

    /// Each rank's batches in a step.
    std::uint64_t share() const { return ceil_div(width(), ranks()); }

    stream_split split() const {
        if (at_.has_lanes) return stream_split::lanes;
        return at_.places.size() > 1 ? stream_split::parts : stream_split::strided;
    }

    stream_stats stats() const {
        stream_stats all = taken_;
        add_reading(all);
        return all;
    }

protected:
    lockstep(any_communicator comm, std::unique_ptr<erased_stream_source> source, stream_batching batching,
             stream_options const& options)
        : comm_(std::move(comm)),
          source_(std::move(source)),
          batching_(std::move(batching)),
          key_(digest_of("stream", options.seed, options.epoch)),
          slots_(options.shuffle_buffer) {
        constexpr std::uint64_t max_shuffle_buffer = std::uint64_t{1} << 32;
        require_positive(source_->parts(), "stream: parts");
        if (slots_ > max_shuffle_buffer)
            fail<config_error>("stream: shuffle_buffer is ", slots_, "; the limit is ", max_shuffle_buffer);
        std::ignore = batching_.empty | deal({rank(), ranks()}); // Refuses an unset batches_per_step.
        at_ = {.epoch = options.epoch,
               .parts = source_->parts(),
               .order_digest = digest_of(key_, std::max<std::uint64_t>(1, slots_)),
               .options_digest = batching_.empty.state().options_digest,
               .data_digest = digest_of(options.data_identity)};
    }

    virtual std::optional<dealt_step> advance() = 0;
    virtual void add_reading(stream_stats& all) const = 0;

    std::uint64_t rank() const { return static_cast<std::uint64_t>(comm_.rank()); }
    std::uint64_t ranks() const { return static_cast<std::uint64_t>(comm_.size()); }
    std::uint64_t width() const { return batching_.empty.state().stages.back().width; }
    bool drops_tail() const { return batching_.empty.state().drops_tail; }
    part_list sequence_of_parts() const { return all_parts(at_.parts, slots_ > 1, key_); }

    /// Goes on from the reader's place in the checkpoint.
    window_batches new_reader(std::uint64_t reader, part_list parts, bool summarises) const {
        stream_place const& from = at_.places[reader];
        auto mover = source_->new_mover();
        shuffling_reader records(*mover, std::move(parts), slots_, digest_of(key_, "buffer", reader), from);
        return {std::move(records), std::move(mover), batching_, digest_of(key_, reader), from, summarises};
    }

    /// Call it once `at_` describes this stream.
    void resume_from(stream_checkpoint const& saved) {
        auto const require = [](bool same, auto const&... change) {
            if (!same) fail<checkpoint_error>("stream: the checkpoint is of another stream: ", change...);
        };
        require(saved.epoch == at_.epoch, "it is of epoch ", saved.epoch, ", not ", at_.epoch, "; set epoch to that");
        require(saved.parts == at_.parts, "the parts changed from ", saved.parts, " to ", at_.parts);
        require(saved.order_digest == at_.order_digest, "the seed or shuffle_buffer changed");
        require(saved.options_digest == at_.options_digest, "the batching's options changed");
        require(saved.has_lanes == at_.has_lanes, saved.has_lanes ? "it has lanes" : "it has no lanes",
                "; finish its epoch with split and lanes unset");
        require(saved.data_digest == at_.data_digest, "the identity of the data changed",
                at_.has_lanes ? ", or the sizes of the parts" : "");
        bool const is_alike = saved.places.size() == at_.places.size();
        require(is_alike || !at_.has_lanes, "the lanes changed from ", saved.places.size(), " to ", at_.places.size());
        require(is_alike, "the parts were split ", saved.places.size(), " ways and now ", at_.places.size(),
                "; resume with the same ranks and split. Only lanes and a strided split resume on other ranks");
        at_ = saved;
    }

    /// One collective, unless a rank has failed.
    template <class T>
    std::vector<T> gather_unless_failed(T const& mine, std::exception_ptr const& failure) {
        if (ranks() == 1) {
            if (failure) std::rethrow_exception(failure);
            return {mine};
        }
        std::vector<T> all;
        for (auto& value : all_gather(comm_, failure ? std::nullopt : std::optional(mine)))
            if (value) all.push_back(std::move(*value));
        if (all.size() != ranks())
            run_together(comm_, [&] {
                if (failure) std::rethrow_exception(failure);
            });
        return all;
    }

    /// Counts a step that this rank is about to get.
    void count_taken(dealt_step const& step) {
        for (std::uint64_t k = 0; k < step.real; ++k) taken_.samples += step.batches[k].view().size();
        taken_.filler_batches += step.batches.size() - step.real;
        ++taken_.steps;
        ++at_.step;
    }

    any_communicator comm_;
    std::unique_ptr<erased_stream_source> source_;
    stream_batching batching_;
    stream_checkpoint at_;
    stream_stats taken_;
    bool ended_ = false;

private:
    std::uint64_t key_;
    std::uint64_t slots_;
    std::exception_ptr failure_;
};

} // namespace dataparallel::detail
