#pragma once

#include <dataparallel/comm/deadline.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/plan/detail/dealing.hpp>
#include <dataparallel/stream/detail/same_records.hpp>
#include <dataparallel/stream/detail/window_batches.hpp>

#include <algorithm>
#include <exception>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// What one reader brings to a step.
struct step_share {
    std::uint64_t batches = 0;
    std::uint64_t samples = 0;
    std::uint64_t tokens = 0;
    std::uint64_t targets = 0;
    bool is_full = false;
    bool has_filler = false; ///< It has a batch, new or old, to repeat.
    stream_place place{};

    void serialize(auto& archive) { archive(batches, samples, tokens, targets, is_full, has_filler, place); }
};

struct dealt_step {
    std::uint64_t number = 0;
    step_share whole; ///< Summed over the readers.
    std::vector<window_batch> batches;
    std::uint64_t real = 0; ///< The batches after that many are filler.
};

/// All of a stream that does not depend on the record's type: it splits the data and keeps the ranks in step.
class lockstep {
public:
    /// Collective. `make` returns the mover and the batching, and may throw.
    template <class Make>
    lockstep(any_communicator comm, std::uint64_t parts, stream_options const& options, Make const& make)
        : comm_(std::move(comm)) {
        run_together(comm_, [&] {
            auto made = make();
            mover_ = std::move(made.first);
            batching_ = std::move(made.second);
            start(parts, options);
        });
        check_agreement(comm_,
                        std::tuple(parts, options.seed, options.epoch, options.shuffle_buffer, options.data_identity),
                        "a stream's [parts, seed, epoch, shuffle_buffer, data_identity]");
        check_agreement(comm_, std::tuple(at_.options_digest, readers_), "a stream's batching or split");
        check_agreement(comm_, std::tuple(at_.step, digest_of(to_string(at_))), "a stream's checkpoint");
    }
    lockstep(lockstep const&) = delete;
    lockstep& operator=(lockstep const&) = delete;

    /// Nothing after the last step. Once it has thrown, it throws the same again.
    std::optional<dealt_step> next() {
        if (failure_) std::rethrow_exception(failure_);
        try {
            return ended_ ? std::nullopt : advance();
        } catch (...) {
            failure_ = std::current_exception();
            throw;
        }
    }

    stream_checkpoint const& place() const { return at_; }
    stream_split split() const { return readers_ > 1 ? stream_split::parts : stream_split::strided; }

    stream_stats stats() const {
        stream_stats all = source_->stats();
        all.steps = taken_.steps;
        all.samples = taken_.samples;
        all.filler_batches = taken_.filler_batches;
        all.dropped_samples = taken_.dropped_samples;
        return all;
    }

private:
    static constexpr std::uint64_t max_shuffle_buffer = std::uint64_t{1} << 32;

    std::uint64_t rank() const { return static_cast<std::uint64_t>(comm_.rank()); }
    std::uint64_t ranks() const { return static_cast<std::uint64_t>(comm_.size()); }
    bool is_compared() const { return readers_ < ranks(); }
    std::uint64_t width() const { return batching_.empty.state().stages.back().width; }

    void start(std::uint64_t parts, stream_options const& options) {
        require_positive(parts, "stream: parts");
        if (options.shuffle_buffer > max_shuffle_buffer)
            fail<config_error>("stream: shuffle_buffer is ", options.shuffle_buffer, "; the limit is ",
                               max_shuffle_buffer);
        std::ignore = batching_.empty | deal({rank(), ranks()}); // Refuses an unset batches_per_step.
        readers_ = splits_by_parts(parts, options) ? ranks() : 1;
        std::uint64_t const key = digest_of("stream", options.seed, options.epoch);
        at_ = {.epoch = options.epoch,
               .parts = parts,
               .order_digest = digest_of(key, std::max<std::uint64_t>(1, options.shuffle_buffer)),
               .options_digest = batching_.empty.state().options_digest,
               .data_digest = digest_of(options.data_identity),
               .places = std::vector<stream_place>(readers_)};
        if (options.resume) resume_from(*options.resume);
        data_shard const mine{rank() % readers_, readers_};
        stream_place const& from = at_.places[mine.rank];
        source_ =
            std::make_unique<window_batches>(shuffling_reader(*mover_, parts, mine, options.shuffle_buffer, key, from),
                                             *mover_, batching_, digest_of(key, mine.rank), from, is_compared());
    }

    bool splits_by_parts(std::uint64_t parts, stream_options const& options) const {
        bool const possible = parts >= ranks() && width() % ranks() == 0;
        if (options.split == stream_split::automatic)
            return possible && (options.resume ? options.resume->places.size() > 1 : parts % ranks() == 0);
        if (options.split == stream_split::parts && !possible)
            fail<config_error>("stream: ", ranks(), " ranks cannot split ", parts, " parts with a batches_per_step of ",
                               width(),
                               "; each needs a part and as many batches as the others, so use stream_split::strided");
        return options.split == stream_split::parts;
    }

    void resume_from(stream_checkpoint const& saved) {
        auto const require = [](bool same, auto const&... change) {
            if (!same) fail<checkpoint_error>("stream: the checkpoint is of another stream: ", change...);
        };
        require(saved.epoch == at_.epoch, "it is of epoch ", saved.epoch, ", not ", at_.epoch, "; set epoch to that");
        require(saved.parts == at_.parts, "the parts changed from ", saved.parts, " to ", at_.parts);
        require(saved.order_digest == at_.order_digest, "the seed or shuffle_buffer changed");
        require(saved.options_digest == at_.options_digest, "the batching's options changed");
        require(saved.data_digest == at_.data_digest, "the identity of the data changed");
        require(saved.places.size() == readers_, "the parts were split ", saved.places.size(), " ways and now ",
                readers_, "; resume with the same ranks and split. Only a strided split resumes on other ranks");
        at_ = saved;
    }

    step_share take_batches(std::vector<window_batch>& batches) {
        step_share share{.is_full = true};
        while (batches.size() < width() / readers_) {
            auto batch = source_->next();
            if (!batch) break;
            batch_view const view = batch->view();
            share.samples += view.size();
            share.tokens += view.has_lengths() ? view.tokens() : 0;
            share.targets += view.has_lengths() ? view.targets() : 0;
            share.is_full = share.is_full && view.size() >= batching_.full_size;
            batches.push_back(std::move(*batch));
        }
        share.batches = batches.size();
        share.is_full = share.is_full && batches.size() == width() / readers_;
        share.has_filler = source_->latest().has_value();
        share.place = source_->place();
        return share;
    }

    /// Every reader's share. If a rank fails, or ranks that read the same parts find different records, all throw.
    std::vector<step_share> gather_shares(std::vector<window_batch>& batches) {
        if (ranks() == 1) return {take_batches(batches)};
        // To find its place after a resume, one rank may read a whole part while another reads nothing.
        std::optional<without_deadline> unbounded;
        if (at_.step != 0 && taken_.steps == 0) unbounded.emplace(comm_);
        step_share mine;
        std::exception_ptr failure;
        try {
            mine = take_batches(batches);
        } catch (...) {
            failure = std::current_exception();
        }
        if (!is_compared()) return gather_unless_failed(mine, failure);
        compare_records(failure);
        return {mine};
    }

    /// Ranks whose records have been the same so far need more in the same step, so only such steps communicate.
    void compare_records(std::exception_ptr const& failure) {
        auto const read = source_->take_summaries();
        try {
            if (read) {
                auto const digests = gather_unless_failed(digest_of_records(*read), failure);
                if (std::ranges::min(digests) != std::ranges::max(digests)) refuse_different_records(comm_, *read);
            }
        } catch (...) {
            if (!failure) throw;
        }
        if (failure) std::rethrow_exception(failure); // With its own type, as on one rank.
    }

    /// One collective, unless a rank has failed.
    template <class T>
    std::vector<T> gather_unless_failed(T const& mine, std::exception_ptr const& failure) {
        std::vector<T> all;
        for (auto const& value : all_gather(comm_, failure ? std::nullopt : std::optional(mine)))
            if (value) all.push_back(*value);
        if (all.size() != ranks())
            run_together(comm_, [&] {
                if (failure) std::rethrow_exception(failure);
            });
        return all;
    }

    std::optional<dealt_step> advance() {
        std::vector<window_batch> batches;
        auto const shares = gather_shares(batches);
        dealt_step step{.number = at_.step, .whole = {}, .batches = {}};
        bool is_full = true;
        for (step_share const& share : shares) {
            is_full = is_full && share.is_full;
            step.whole.batches += share.batches;
            step.whole.samples += share.samples;
            step.whole.tokens += share.tokens;
            step.whole.targets += share.targets;
        }
        if (step.whole.batches == 0 || (batching_.empty.state().drops_tail && !is_full)) {
            if (step.whole.batches != 0) count_dropped(shares[rank() % readers_].samples);
            ended_ = true;
            return std::nullopt;
        }
        for (std::size_t reader = 0; reader < shares.size(); ++reader)
            if (!shares[reader].has_filler)
                fail<data_error>("stream: the parts of rank ", reader, " give no batch, so it has none to repeat as ",
                                 "filler; leave out empty parts, or use stream_split::strided");
        deal_batches(std::move(batches), step);
        for (std::size_t reader = 0; reader < shares.size(); ++reader) at_.places[reader] = shares[reader].place;
        ++at_.step;
        return step;
    }

    /// Deals among the ranks that share a reader. A reader without batches repeats its latest.
    void deal_batches(std::vector<window_batch> batches, dealt_step& step) {
        std::uint64_t const real = batches.size();
        if (auto const latest = source_->latest(); latest && real == 0) batches.push_back(*latest);
        std::uint64_t const sharers = ranks() / readers_;
        dealing const rule{rank() % sharers, sharers};
        for (std::uint64_t k = 0; k < rule.share(width() / readers_); ++k) {
            dealt_batch const mine = rule.pick(k, batches.size());
            step.batches.push_back(batches[mine.number]);
            if (mine.is_filler || real == 0) continue;
            ++step.real;
            taken_.samples += step.batches.back().view().size();
        }
        taken_.filler_batches += step.batches.size() - step.real;
        ++taken_.steps;
    }

    void count_dropped(std::uint64_t in_this_step) {
        taken_.dropped_samples = in_this_step;
        if (readers_ == 1) return; // A lone reader has nothing left.
        without_deadline const parts_may_be_uneven(comm_);
        run_together(comm_, [this] {
            while (auto const batch = source_->next()) taken_.dropped_samples += batch->view().size();
        });
    }

    any_communicator comm_;
    std::unique_ptr<record_mover> mover_;
    stream_batching batching_;
    std::unique_ptr<window_batches> source_;
    std::uint64_t readers_ = 1; // The ranks if each reads its own parts, and 1 if all read the same.
    stream_checkpoint at_;
    stream_stats taken_;
    bool ended_ = false;
    std::exception_ptr failure_;
};

} // namespace dataparallel::detail
