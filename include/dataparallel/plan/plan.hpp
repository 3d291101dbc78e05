#pragma once

#include <dataparallel/core/detail/view.hpp>
#include <dataparallel/plan/detail/plan_state.hpp>
#include <dataparallel/plan/step_view.hpp>

#include <concepts>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

namespace dataparallel {
namespace detail {

class no_batches final : public batch_list {
public:
    static plan_state state() {
        plan_state empty;
        empty.list = std::make_shared<no_batches>();
        empty.width_is_set = true;
        return empty;
    }

    std::uint64_t size() const override { return 0; }
    batch_location locate(std::uint64_t /*number*/) const override { return {}; }
    input_digests digests() const override { return {}; }
};

} // namespace detail

/// An epoch for the whole job: an immutable, sized, random-access range of `step_view`.
/// It is cheap to copy and safe to read from many threads.
class plan : public detail::indexed_view<plan> {
public:
    /// A plan of no steps.
    plan() : plan(detail::no_batches::state()) {}

    std::uint64_t size() const { return size_; }

    step_view operator[](std::uint64_t k) const {
        detail::check_positions(k, 1, size_, "a plan");
        return {*state_, state_->kept_step(kept_before_ + k)};
    }

    // The rest is for the library's own use. `start` is the number of the step that a resume began at.
    explicit plan(detail::plan_state state, std::uint64_t start = 0) {
        state.count_steps();
        state_ = std::make_shared<detail::plan_state>(std::move(state));
        start_at(start);
    }
    plan(plan const& whole, std::uint64_t start) : state_(whole.state_) { start_at(start); }
    detail::plan_state const& state() const { return *state_; }
    std::weak_ptr<detail::plan_state const> weak_state() const { return state_; }
    std::uint64_t start() const { return start_; }

private:
    void start_at(std::uint64_t start) {
        start_ = start;
        kept_before_ = state_->kept_before(start);
        size_ = state_->kept_before(state_->steps) - kept_before_;
    }

    std::shared_ptr<detail::plan_state const> state_;
    std::uint64_t start_ = 0;
    std::uint64_t kept_before_ = 0;
    std::uint64_t size_ = 0;
};

namespace detail {

/// The right side of a pipe that takes a plan.
template <class Apply>
struct plan_closure {
    Apply apply;

    template <class Range>
        requires std::same_as<std::remove_cvref_t<Range>, plan> || std::ranges::range<Range>
    [[nodiscard]] friend auto operator|(Range&& input, plan_closure const& closure) {
        constexpr bool is_plan = std::same_as<std::remove_cvref_t<Range>, plan>;
        static_assert(is_plan, "dataparallel: this takes a plan; put it after batch, bucket or pack, and before deal");
        if constexpr (is_plan) return closure.apply(std::forward<Range>(input));
    }
};

template <class Apply>
plan_closure<Apply> pipe_from_plan(Apply apply) {
    return {std::move(apply)};
}

template <class Visit>
void for_each_batch(plan const& input, Visit const& visit) {
    for (step_view const step : input)
        for (batch_view const batch : step) visit(batch);
}

/// For the adaptors that move batches between steps; `who` names one.
inline void require_rearrangeable(plan const& input, std::string_view who) {
    if (input.state().run)
        fail<config_error>(who,
                           ": a blend_run must know its own steps; set the recipe's ramp, and use divide to balance");
    if (input.start() != 0 || !input.state().skipped.empty())
        fail<config_error>(who, ": the plan is already resumed or has skipped steps; put ", who, " before those");
}

} // namespace detail
} // namespace dataparallel
