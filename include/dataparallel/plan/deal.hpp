#pragma once

#include <dataparallel/core/data_shard.hpp>
#include <dataparallel/plan/detail/dealing.hpp>
#include <dataparallel/plan/plan.hpp>

#include <utility>

namespace dataparallel {

/// One rank's part of a plan: the same steps, each with ceil(batches_per_step / ranks) batches.
class dealt_view : public detail::indexed_view<dealt_view> {
public:
    dealt_view() = default;

    /// For the library's own use.
    dealt_view(plan whole, data_shard shard) : whole_(std::move(whole)), rule_{shard.rank, shard.ranks} {
        detail::check_shard(shard, "deal");
        if (shard.ranks > 1 && !whole_.state().width_is_set)
            detail::fail<config_error>("deal: ranks is ", shard.ranks, " but the plan has no batches_per_step; set it ",
                                       "to the batches of one step of the whole job, such as ", shard.ranks);
        full_width_ = whole_.state().stages.back().width;
        full_slots_ = rule_.share(full_width_);
    }

    std::uint64_t size() const { return whole_.size(); }

    step_view operator[](std::uint64_t k) const {
        step_view step = whole_[k];
        std::uint64_t const width = step.extent_.width;
        step.slots_ = width == full_width_ ? full_slots_ : rule_.share(width);
        step.rule_ = rule_;
        return step;
    }

    plan const& whole() const { return whole_; }

    /// For the library's own use.
    detail::dealing rule() const { return rule_; }

private:
    plan whole_;
    detail::dealing rule_;
    // Saves a division in every step but those of a ramp.
    std::uint64_t full_width_ = 1;
    std::uint64_t full_slots_ = 1;
};

/// `plan | deal(...)`: slot j of each step goes to rank j % ranks. A slot past the step's batches holds batch
/// j % (their number) again, flagged as filler, so that every rank runs the model equally often.
inline auto deal(data_shard shard) {
    return detail::pipe_from_plan([shard](plan const& whole) { return dealt_view(whole, shard); });
}

} // namespace dataparallel
