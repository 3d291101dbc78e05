#pragma once

#include <dataparallel/plan/plan.hpp>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

namespace dataparallel::detail {

/// The plan that release 1.0, which moved samples across a blend's changes of weights, made of the same pipeline.
/// A run that began on it must finish its epoch on it. It takes no lock, so a forked child can use it.
class plan_in_1_0 {
public:
    /// `make` is called when the plan is first needed.
    explicit plan_in_1_0(std::function<plan()> make, std::shared_ptr<plan_in_1_0 const> same_as = nullptr)
        : make_(std::move(make)), same_as_(std::move(same_as)) {}
    plan_in_1_0(plan_in_1_0 const&) = delete;
    plan_in_1_0& operator=(plan_in_1_0 const&) = delete;
    ~plan_in_1_0() { delete made_.load(); }

    /// Throws `config_error` if 1.0 refused the pipeline.
    plan const& get() const {
        plan const* known = made_.load();
        if (known != nullptr) return *known;
        auto fresh = std::make_unique<plan const>(make_());
        return made_.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
    }

    /// Null unless it was adapted from another, which checkpoints do not tell from it.
    std::shared_ptr<plan_in_1_0 const> const& same_as() const { return same_as_; }

private:
    std::function<plan()> make_;
    std::shared_ptr<plan_in_1_0 const> same_as_;
    mutable std::atomic<plan const*> made_ = nullptr;
};

/// Null if the order has no schedule, or 1.0 had no such plan.
inline plan const* find_in_1_0(plan_state const& state) {
    try {
        return state.in_1_0 ? &state.in_1_0->get() : nullptr;
    } catch (config_error const&) {
        return nullptr;
    }
}

/// What every adaptor of plans goes through: the plan of `adapt(input)`, which returns a `plan_state` and must own what
/// it uses, since it is also applied to the plan of 1.0 if that is needed.
template <class Adapt>
plan adapt_plan(plan const& input, Adapt const& adapt) {
    plan_state state = adapt(input);
    if (auto const& before = input.state().in_1_0) {
        bool const is_same_plan = state.options_digest == input.state().options_digest;
        state.in_1_0 = std::make_shared<plan_in_1_0>([before, adapt] { return plan(adapt(before->get())); },
                                                     is_same_plan ? before : nullptr);
    }
    return plan(std::move(state), input.start());
}

/// The right side of a pipe that goes through `adapt_plan`.
template <class Adapt>
auto plan_adaptor(Adapt adapt) {
    return pipe_from_plan([adapt = std::move(adapt)](plan const& input) { return adapt_plan(input, adapt); });
}

} // namespace dataparallel::detail
