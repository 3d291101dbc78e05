#pragma once

#include <dataparallel/plan/detail/dealing.hpp>
#include <dataparallel/stream/detail/lockstep.hpp>
#include <dataparallel/stream/detail/same_records.hpp>

#include <algorithm>
#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// The splits `parts` and `strided`, in which each rank has one reader and reads all that it gets.
class rank_lockstep final : public lockstep {
public:
    rank_lockstep(any_communicator given, std::unique_ptr<erased_stream_source> source, stream_batching batching,
                  stream_options const& options)
        : lockstep(std::move(given), std::move(source), std::move(batching), options),
          readers_(splits_by_parts(options) ? ranks() : 1),
          reader_(start(options)) {}

    void read(std::uint64_t steps) override {
        while (ready_.size() < steps && (ready_.empty() || !ready_.back().failure)) {
            read_step& step = ready_.emplace_back();
            try {
                take_batches(step);
            } catch (...) {
                step.failure = std::current_exception();
            }
            step.summaries = reader_.take_summaries();
        }
    }

private:
    /// What one reader brings to a step.
    struct step_share {
        step_counts counts{};
        bool is_full = false;
        bool has_filler = false; ///< It has a batch, new or old, to repeat.
        stream_place place{};

        void serialize(auto& archive) { archive(counts, is_full, has_filler, place); }
    };

    struct read_step {
        std::vector<window_batch> batches;
        std::optional<window_batch> latest;
        step_share share;
        std::optional<std::vector<record_summary>> summaries;
        std::exception_ptr failure;
    };

    bool is_compared() const { return readers_ < ranks(); }

    bool splits_by_parts(stream_options const& options) const {
        if (options.lanes)
            fail<config_error>("stream: lanes is ", *options.lanes, " but the split has none; leave split unset");
        bool const possible = at_.parts >= ranks() && width() % ranks() == 0;
        if (options.split == stream_split::automatic)
            return possible && (options.resume ? options.resume->places.size() > 1 : at_.parts % ranks() == 0);
        if (options.split == stream_split::parts && !possible)
            fail<config_error>("stream: ", ranks(), " ranks cannot split ", at_.parts,
                               " parts with a batches_per_step of ", width(), "; each needs a part and as many ",
                               "batches as the others, so set lanes, or use stream_split::strided");
        return options.split == stream_split::parts;
    }

    window_batches start(stream_options const& options) {
        at_.places.resize(readers_);
        if (options.resume) resume_from(*options.resume);
        std::uint64_t const mine = rank() % readers_;
        return new_reader(mine, every_nth_part(sequence_of_parts(), mine, readers_), is_compared());
    }

    void add_reading(stream_stats& all) const override { reader_.add_to(all); }

    void take_batches(read_step& step) {
        bool is_full = true;
        while (step.batches.size() < width() / readers_) {
            auto batch = reader_.next();
            if (!batch) break;
            step_counts const counts = step_counts::of(batch->view());
            step.share.counts += counts;
            is_full = is_full && counts.samples >= batching_.full_size;
            step.batches.push_back(std::move(*batch));
        }
        step.latest = reader_.latest();
        step.share.is_full = is_full && step.batches.size() == width() / readers_;
        step.share.has_filler = step.latest.has_value();
        step.share.place = reader_.place();
    }

    /// Every reader's share. If a rank has failed, or ranks that read the same parts find different records, all throw.
    std::vector<step_share> gather_shares(read_step const& mine) {
        // To find its place after a resume, one rank may read a whole part while another reads nothing.
        std::optional<without_deadline> unbounded;
        if (at_.step != 0 && taken_.steps == 0) unbounded.emplace(comm_);
        if (!is_compared()) return gather_unless_failed(mine.share, mine.failure);
        compare_records(mine);
        return {mine.share};
    }

    /// Ranks whose records have been the same so far need more in the same step, so only such steps communicate.
    void compare_records(read_step const& mine) {
        try {
            if (mine.summaries) {
                auto const digests = gather_unless_failed(digest_of_records(*mine.summaries), mine.failure);
                if (std::ranges::min(digests) != std::ranges::max(digests))
                    refuse_different_records(comm_, *mine.summaries);
            }
        } catch (...) {
            if (!mine.failure) throw;
        }
        if (mine.failure) std::rethrow_exception(mine.failure); // With its own type, as on one rank.
    }

    std::optional<dealt_step> advance() override {
        read_step mine = std::move(ready_.front());
        ready_.pop_front();
        auto const shares = gather_shares(mine);
        dealt_step step{.number = at_.step, .whole = {}, .batches = {}};
        for (step_share const& each : shares) step.whole += each.counts;
        if (step.whole.batches == 0 || (drops_tail() && !std::ranges::all_of(shares, &step_share::is_full))) {
            if (step.whole.batches != 0) count_dropped(mine.share.counts.samples);
            ended_ = true;
            return std::nullopt;
        }
        for (std::size_t reader = 0; reader < shares.size(); ++reader)
            if (!shares[reader].has_filler)
                fail<data_error>("stream: the parts of rank ", reader, " give no batch, so it has none to repeat as ",
                                 "filler; leave out empty parts, set lanes, or use stream_split::strided");
        deal_batches(std::move(mine), step);
        for (std::size_t reader = 0; reader < shares.size(); ++reader) at_.places[reader] = shares[reader].place;
        count_taken(step);
        return step;
    }

    /// Deals among the ranks that share a reader. A reader without batches repeats its latest.
    void deal_batches(read_step mine, dealt_step& step) const {
        std::uint64_t const real = mine.batches.size();
        if (mine.latest && real == 0) mine.batches.push_back(*mine.latest);
        std::uint64_t const sharers = ranks() / readers_;
        dealing const rule{rank() % sharers, sharers};
        for (std::uint64_t k = 0; k < share(); ++k) {
            dealt_batch const picked = rule.pick(k, mine.batches.size());
            step.batches.push_back(mine.batches[picked.number]);
            if (!picked.is_filler && real != 0) ++step.real;
        }
    }

    void count_dropped(std::uint64_t in_this_step) {
        taken_.dropped_samples = in_this_step;
        if (readers_ == 1) return; // A lone reader has nothing left.
        without_deadline const parts_may_be_uneven(comm_);
        run_together(comm_, [this] {
            for (read_step const& ahead : ready_) {
                if (ahead.failure) std::rethrow_exception(ahead.failure);
                taken_.dropped_samples += ahead.share.counts.samples;
            }
            while (auto const batch = reader_.next()) taken_.dropped_samples += batch->view().size();
        });
    }

    std::uint64_t readers_; // The ranks if each reads its own parts, and 1 if all read the same.
    window_batches reader_;
    std::deque<read_step> ready_;
};

} // namespace dataparallel::detail
