#pragma once

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/plan/deal.hpp>
#include <dataparallel/plan/plan.hpp>

#include <cstdint>
#include <string>
#include <utility>

namespace dataparallel {

/// A place in a run, and digests of the plan that it belongs to. It does not depend on the number of ranks.
struct checkpoint {
    std::uint64_t epoch = 0;
    /// The steps of the epoch that are done: the last one's `number()` plus 1.
    std::uint64_t step = 0;

    std::uint64_t size = 0;
    std::uint64_t order_digest = 0;
    std::uint64_t lengths_digest = 0;
    std::uint64_t options_digest = 0;
    std::uint64_t data_digest = 0;

    friend bool operator==(checkpoint const&, checkpoint const&) = default;
};

struct checkpoint_options {
    count epoch = 0;
    count step = 0;
    /// Any text that identifies the data, such as its version. `resume` must be given the same.
    std::string data_identity{};
};

struct resume_options {
    std::string data_identity{};
};

/// Resuming and skipping steps do not change which plan this is, so the checkpoint suits the plan without them too.
[[nodiscard]] inline checkpoint make_checkpoint(plan const& epoch_plan, checkpoint_options const& options) {
    detail::plan_state const& state = epoch_plan.state();
    if (options.step > state.steps)
        detail::fail<config_error>("make_checkpoint: step is ", options.step, " but the epoch has ", state.steps,
                                   " steps; count the steps of this epoch alone");
    detail::input_digests const input = state.list->digests();
    return {options.epoch,
            options.step,
            input.size,
            input.order,
            input.lengths,
            state.options_digest,
            detail::digest_of(options.data_identity)};
}

[[nodiscard]] inline checkpoint make_checkpoint(dealt_view const& mine, checkpoint_options const& options) {
    return make_checkpoint(mine.whole(), options);
}

namespace detail {

inline void require_same_plan(checkpoint const& saved, checkpoint const& now) {
    std::string changes;
    auto const note = [&changes](std::string const& change) { changes += (changes.empty() ? "" : "; ") + change; };
    bool const same_options = saved.options_digest == now.options_digest;
    if (saved.size != now.size)
        note(message("the size changed from ", saved.size, " to ", now.size, " samples"));
    else if (saved.order_digest != now.order_digest)
        note(message("the order changed (another seed, or not that of epoch ", saved.epoch, ")"));
    else if (same_options && saved.lengths_digest != now.lengths_digest) // This digest also follows those two.
        note("the lengths, groups or costs changed");
    if (!same_options) note("the options changed (the planner, its budget or another of its settings)");
    if (saved.data_digest != now.data_digest) note("the identity of the data changed");
    if (!changes.empty())
        fail<checkpoint_error>("resume: the checkpoint is of another plan: ", changes,
                               ". Make the plan as it was; to change it in mid-epoch, plan anew from remaining()");
}

} // namespace detail

/// `plan | resume(at)`: the steps that are not done, with their numbers. It takes constant time, but for reading an
/// order of the user's own once. Throws `checkpoint_error`, saying what changed, if `at` is of another plan.
inline auto resume(checkpoint const& at, resume_options options = {}) {
    return detail::pipe_from_plan([at, options = std::move(options)](plan const& whole) {
        detail::require_same_plan(at, make_checkpoint(whole, {.data_identity = options.data_identity}));
        if (at.step > whole.state().steps)
            detail::fail<checkpoint_error>("resume: the checkpoint is at step ", at.step, " but the epoch has ",
                                           whole.state().steps, " steps");
        return plan(whole, at.step);
    });
}

} // namespace dataparallel
