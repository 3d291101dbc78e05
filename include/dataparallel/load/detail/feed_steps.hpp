#pragma once

// A feed's ranks agree on each step before any of them trains on it.

#include <dataparallel/collate/loss.hpp>
#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/load/feed_options.hpp>
#include <dataparallel/plan/checkpoint_text.hpp>

#include <array>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <utility>

namespace dataparallel::detail {

/// What the plan says of a step. Every owner of a loader must find the same.
struct step_outline {
    /// A checkpoint of the plan, where that is new: at the start, and in an epoch's first step.
    std::string new_plan{};
    /// With a new plan, the denominator for all its steps; 0 where each has its own.
    double fixed_denominator = 0;
    std::uint64_t epoch = 0;
    std::uint64_t number = 0;
    /// 0 after the last step.
    std::uint64_t batches_per_rank = 0;
    /// Under `divide`, the sum of `sample_checksum` over the step's batches.
    std::uint64_t checksum = 0;
    bool ends_epoch = false;
    /// For the checkpoints within the step and after it.
    done_steps before{};
    done_steps after{};

    void serialize(auto& archive) {
        archive(new_plan, fixed_denominator, epoch, number, batches_per_rank, checksum, ends_epoch, before, after);
    }
    friend bool operator==(step_outline const&, step_outline const&) = default;
};

/// What one rank adds to a step's counts.
struct step_contribution {
    std::uint64_t samples = 0;
    std::uint64_t targets = 0;
    std::uint64_t bad_records = 0;
    std::uint64_t checksum = 0;
    /// These sum to 0 if the owners that load the same batch leave out the same records.
    std::uint64_t bad_balance = 0;
};

/// One rank's part in agreeing on a step.
struct step_proposal {
    /// None on a rank without a loader.
    std::optional<step_outline> outline{};
    step_contribution counts{};
    std::exception_ptr failure{};
};

/// Its sum over batches does not depend on how the samples are spread over them.
inline std::uint64_t sample_checksum(batch_view const& batch) {
    std::uint64_t sum = 0;
    for (index const sample : batch) sum += digest_of(sample);
    return sum;
}

/// Says how an owner's outline differs from that of rank 0.
inline std::string contrast_outlines(step_outline const& mine, step_outline const& first) {
    auto const place_of = [](step_outline const& step) {
        return step.batches_per_rank == 0
                   ? std::string("the end")
                   : message("step ", step.number, " of epoch ", step.epoch, " with ", step.batches_per_rank,
                             step.ends_epoch ? " last" : "", " batches for each rank");
    };
    if (!mine.new_plan.empty() && !first.new_plan.empty()) {
        checkpoint const here = parse_checkpoint(mine.new_plan);
        checkpoint const there = parse_checkpoint(first.new_plan);
        std::string const which = message("its plan for epoch ", here.epoch, " has ");
        if (here.size != there.size) return message(which, here.size, " samples, and that of rank 0 has ", there.size);
        if (here.order_digest != there.order_digest) return which + "another order or seed than that of rank 0";
        if (here.options_digest != there.options_digest) return which + "other options than that of rank 0";
        if (here.lengths_digest != there.lengths_digest) return which + "other lengths than that of rank 0";
    }
    if (place_of(mine) != place_of(first))
        return message("it is at ", place_of(mine), ", and rank 0 at ", place_of(first));
    return message("its plan differs from that of rank 0 at ", place_of(mine));
}

/// The steps of the whole job, and the place among them, which is the same on every rank.
class feed_steps {
public:
    /// `options` are completed.
    feed_steps(any_communicator comm, feed_options const& options)
        : comm_(std::move(comm)),
          per_sample_(options.denominator == loss_denominator::step_samples),
          averaged_over_(options.averaged_over.value_or(1)) {}

    /// Collective. Returns false after the last step. If any rank has failed or has another plan, all throw.
    bool begin(step_proposal const& mine) {
        step_outline first = mine.outline.value_or(step_outline());
        auto const [samples, targets, bad_records, own_checksum, bad_balance] = mine.counts;
        std::array<std::uint64_t, 7> sums{mine.failure ? 1U : 0U, 0,          samples, targets, bad_records,
                                          own_checksum,           bad_balance};
        auto& [failures, objections, all_samples, all_targets, all_bad_records, all_checksums, imbalance] = sums;
        if (comm_.size() > 1) {
            broadcast(comm_, first); // Rank 0 always owns a loader.
            objections = mine.outline && *mine.outline != first ? 1 : 0;
            all_reduce(comm_, sums, op::sum);
        }
        if (failures != 0) share_failure(mine.failure);
        if (objections != 0) share_objection(mine.outline, first);
        if (all_checksums != first.checksum)
            fail<comm_error>("feed: ranks disagree on how step ", first.number, " of epoch ", first.epoch,
                             " is divided; give all the same sample_cost and budgets");
        if (imbalance != 0)
            fail<data_error>(
                "feed: in step ", first.number, " of epoch ", first.epoch, ", ranks that load the same batch ",
                "find different bad records; mend their copies of the data, or set max_bad_records to 0 to see which");

        if (!first.new_plan.empty()) {
            plan_ = parse_checkpoint(first.new_plan);
            fixed_denominator_ = first.fixed_denominator;
        }
        auto const own_count = static_cast<double>(per_sample_ ? all_samples : all_targets);
        step_ = {first.epoch,
                 first.number,
                 first.batches_per_rank,
                 all_samples,
                 all_targets,
                 all_bad_records,
                 fixed_denominator_ != 0 ? fixed_denominator_ : own_count};
        before_ = first.before;
        after_ = first.after;
        ends_epoch_ = first.ends_epoch;
        batches_left_ = first.batches_per_rank;
        return batches_left_ != 0;
    }

    /// Collective: compares the plans that the owners start with. `start` is none on the other ranks.
    void start_at(std::optional<checkpoint> const& start) {
        begin({.outline = start ? std::optional(step_outline{.new_plan = to_string(*start)}) : std::nullopt});
        place_ = plan_;
    }

    /// Counts one batch of the step as taken.
    void advance() {
        place_ = plan_;
        place_.history.done = --batches_left_ == 0 ? after_ : before_;
        place_.step = place_.history.done.steps;
    }

    fed_step const& step() const { return step_; }
    std::uint64_t batches_left() const { return batches_left_; }
    bool ends_epoch() const { return ends_epoch_; }
    checkpoint const& place() const { return place_; }

    /// For a batch that is not filler.
    double weight() const { return weight_of(false, step_.denominator, {averaged_over_}); }

private:
    void share_failure(std::exception_ptr const& failure) const {
        if (comm_.size() == 1) std::rethrow_exception(failure);
        run_together(comm_, [&] {
            if (failure) std::rethrow_exception(failure);
        });
    }

    void share_objection(std::optional<step_outline> const& mine, step_outline const& first) const {
        run_together(comm_, [&] {
            if (mine && *mine != first)
                fail<comm_error>("feed: ranks disagree on the plan: ", contrast_outlines(*mine, first),
                                 "; make it from the same data, seed and options everywhere");
        });
    }

    any_communicator comm_;
    bool per_sample_;
    count averaged_over_;
    checkpoint plan_;
    checkpoint place_;
    double fixed_denominator_ = 0;
    fed_step step_;
    done_steps before_;
    done_steps after_;
    std::uint64_t batches_left_ = 0;
    bool ends_epoch_ = false;
};

} // namespace dataparallel::detail
