#pragma once

#include <dataparallel/core/data_shard.hpp>
#include <dataparallel/plan/detail/dealing.hpp>
#include <dataparallel/plan/plan.hpp>

#include <cstdint>
#include <memory>
#include <utility>

namespace dataparallel {

/// One rank's part of a plan, from `deal` or `divide`: the same steps, each with as many batches as on any other rank.
class dealt_view : public detail::indexed_view<dealt_view> {
public:
    dealt_view() = default;

    /// For the library's own use.
    dealt_view(plan whole, data_shard shard) : whole_(std::move(whole)), rule_{shard.rank, shard.ranks} {
        detail::check_shard(shard, "deal");
        if (shard.ranks > 1 && !whole_.state().width_is_set)
            detail::fail<config_error>("deal: ranks is ", shard.ranks, " but the plan has no batches_per_step; set it ",
                                       "to the batches of one step of the whole job, such as ", shard.ranks);
        if (shard.ranks > 1 && whole_.state().mixes_lanes)
            detail::fail<config_error>("deal: the order has ", whole_.state().lanes, " lanes, which steps does not ",
                                       "follow, so ranks would read each other's blocks; use batch, bucket or pack");
        full_width_ = whole_.state().stages.back().width;
        full_slots_ = rule_.share(full_width_);
    }

    dealt_view(plan whole, data_shard shard, std::shared_ptr<detail::step_divider const> dividing)
        : whole_(std::move(whole)), rule_{shard.rank, shard.ranks}, divider_(std::move(dividing)) {}

    std::uint64_t size() const { return whole_.size(); }

    step_view operator[](std::uint64_t k) const {
        step_view step = whole_[k];
        std::uint64_t const width = step.extent_.width;
        step.slots_ = width == full_width_ ? full_slots_ : rule_.share(width);
        step.rule_ = rule_;
        if (divider_) [[unlikely]] {
            step.divided_ = divider_->step(step.number());
            step.slots_ = step.divided_->parts.slots;
        }
        return step;
    }

    /// The plan of the whole job.
    plan const& whole() const { return whole_; }

    // The rest is for the library's own use.

    /// Under `divide`, only its `rank` and `ranks` hold.
    detail::dealing rule() const { return rule_; }
    /// Null under `deal`.
    detail::step_divider const* divider() const { return divider_.get(); }

    /// What another rank gets. The two views divide each step once between them.
    dealt_view for_rank(std::uint64_t rank) const {
        dealt_view other = *this;
        other.rule_ = rule_.for_rank(rank);
        return other;
    }

    /// Another plan, dealt or divided in the same way.
    dealt_view for_plan(plan const& other) const {
        data_shard const shard{rule_.rank, rule_.ranks};
        return divider_ ? dealt_view(other, shard, divider_->for_plan(other)) : dealt_view(other, shard);
    }

private:
    plan whole_;
    detail::dealing rule_;
    std::shared_ptr<detail::step_divider const> divider_;
    // Saves a division in every step but those of a ramp.
    std::uint64_t full_width_ = 1;
    std::uint64_t full_slots_ = 1;
};

/// `plan | deal(...)`: slot j of each step goes to rank j % ranks. A slot past the step's batches holds batch
/// j % (their number) again, flagged as filler, so that every rank runs the model equally often.
inline auto deal(data_shard shard) {
    return detail::pipe_from_plan([shard](plan whole) { return dealt_view(std::move(whole), shard); });
}

} // namespace dataparallel
