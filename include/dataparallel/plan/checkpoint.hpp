#pragma once

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/os/fork.hpp>
#include <dataparallel/plan/deal.hpp>
#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/plan.hpp>

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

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

namespace detail {

inline checkpoint checkpoint_of(plan_state const& state, checkpoint_options const& options) {
    if (options.step > state.steps)
        fail<config_error>("make_checkpoint: step is ", options.step, " but the epoch has ", state.steps,
                           " steps; count the steps of this epoch alone");
    input_digests const input = state.list->digests();
    return {options.epoch,
            options.step,
            input.size,
            input.order,
            input.lengths,
            state.options_digest,
            digest_of(options.data_identity)};
}

inline bool is_of_plan(checkpoint const& saved, plan_state const& state) {
    input_digests const input = state.list->digests();
    return saved.size == input.size && saved.order_digest == input.order && saved.lengths_digest == input.lengths &&
           saved.options_digest == state.options_digest;
}

inline void require_same_plan(checkpoint const& saved, plan_state const& state, std::string const& data_identity) {
    checkpoint const now = checkpoint_of(state, {.data_identity = data_identity});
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
    if (saved.step > state.steps)
        fail<checkpoint_error>("resume: the checkpoint is at step ", saved.step, " but the epoch has ", state.steps,
                               " steps");
}

/// The resumes that turned to a plan of release 1.0, while that plan lives. They are kept for the whole process, since
/// a program may make its plan anew for each checkpoint.
struct [[gnu::visibility("default")]] resumes_in_1_0 {
    /// `running` is null if the resume stayed on `given`.
    static void note(plan_state const& given, checkpoint const& at, plan const* running) {
        checkpoint const key = checkpoint_of(given, {.epoch = at.epoch});
        std::scoped_lock const no_fork(os::fork_state::get().mutex);
        std::erase_if(all(), [&](entry const& known) { return known.key == key || known.running.expired(); });
        if (running != nullptr) all().push_back({key, at.step, running->weak_state()});
    }

    static std::shared_ptr<plan_state const> find(plan_state const& given, checkpoint_options const& options) {
        checkpoint const key = checkpoint_of(given, {.epoch = options.epoch});
        std::scoped_lock const no_fork(os::fork_state::get().mutex);
        for (entry const& known : all())
            if (known.key == key && options.step >= known.step) return known.running.lock();
        return nullptr;
    }

private:
    struct entry {
        checkpoint key;
        std::uint64_t step;
        std::weak_ptr<plan_state const> running;
    };

    static std::vector<entry>& all() {
        static std::vector<entry> entries;
        return entries;
    }
};

} // namespace detail

/// Resuming and skipping steps do not change which plan this is, so the checkpoint suits the plan without them too.
[[nodiscard]] inline checkpoint make_checkpoint(plan const& epoch_plan, checkpoint_options const& options) {
    // A program may train on `plan | resume(at)` and pass `plan` here. If the resume turned to the plan of release 1.0,
    // the steps after it are that plan's.
    if (auto const& before = epoch_plan.state().in_1_0; before && epoch_plan.start() == 0) {
        if (options.step >= before->resumed()->step.load() && options.epoch == before->resumed()->epoch.load())
            if (plan const* const running = detail::find_in_1_0(epoch_plan.state()))
                return detail::checkpoint_of(running->state(), options);
        if (auto const running = detail::resumes_in_1_0::find(epoch_plan.state(), options))
            return detail::checkpoint_of(*running, options);
    }
    return detail::checkpoint_of(epoch_plan.state(), options);
}

[[nodiscard]] inline checkpoint make_checkpoint(dealt_view const& mine, checkpoint_options const& options) {
    return detail::checkpoint_of(mine.whole().state(), options);
}

/// `plan | resume(at)`: the steps that are not done, with their numbers. It takes constant time, but for reading an
/// order of the user's own once. Throws `checkpoint_error`, saying what changed, if `at` is of another plan.
/// If release 1.0 planned a blend with changes of weights otherwise, its checkpoints go on with its plan.
inline auto resume(checkpoint const& at, resume_options options = {}) {
    return detail::pipe_from_plan([at, options = std::move(options)](plan const& whole) {
        plan const* const before = detail::is_of_plan(at, whole.state()) ? nullptr : detail::find_in_1_0(whole.state());
        bool const is_of_1_0 = before != nullptr && detail::is_of_plan(at, before->state());
        plan const& saved = is_of_1_0 ? *before : whole;
        detail::require_same_plan(at, saved.state(), options.data_identity);
        if (auto const& other = whole.state().in_1_0) {
            other->resumed()->epoch = at.epoch;
            other->resumed()->step = is_of_1_0 ? at.step : no_limit.value();
            detail::resumes_in_1_0::note(whole.state(), at, is_of_1_0 ? before : nullptr);
        }
        return plan(saved, at.step);
    });
}

} // namespace dataparallel
