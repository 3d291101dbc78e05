#pragma once

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/os/fork.hpp>
#include <dataparallel/plan/deal.hpp>
#include <dataparallel/plan/detail/done_steps.hpp>
#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel {

/// A place in a run, and digests of the plan that it belongs to. It does not depend on the number of ranks.
/// Store it as the text of `to_string`. The collectives take it as it is.
struct checkpoint {
    std::uint64_t epoch = 0;
    /// The steps of the epoch that are done: the last one's `number()` plus 1.
    std::uint64_t step = 0;

    std::uint64_t size = 0;
    std::uint64_t order_digest = 0;
    std::uint64_t lengths_digest = 0;
    std::uint64_t options_digest = 0;
    std::uint64_t data_digest = 0;

    /// For the library's own use: the steps that are done or skipped, and the stages of a `blend_run`.
    detail::checkpoint_history history{};

    /// For the collectives. As a friend, it yields to a user's own, and a derived type does not inherit it.
    friend void serialize(auto& archive, std::same_as<checkpoint> auto& at) {
        archive(at.epoch, at.step, at.size, at.order_digest, at.lengths_digest, at.options_digest, at.data_digest,
                at.history);
    }

    /// Whether both are the same place in the same plan. Skipped steps and the version of the text do not count.
    friend bool operator==(checkpoint const& left, checkpoint const& right) {
        auto const place = [](checkpoint const& at) {
            return std::array{at.epoch,          at.step,           at.size,       at.order_digest,
                              at.lengths_digest, at.options_digest, at.data_digest};
        };
        return place(left) == place(right);
    }
};

/// The place in the run that `make_checkpoint` records.
struct checkpoint_options {
    /// The epoch that the plan is of.
    count epoch = 0;
    /// The number of the next step to train on.
    count step = 0;
    /// Any text that identifies the data, such as its version. `resume` must be given the same.
    std::string data_identity{};
};

/// What `resume` compares with the checkpoint.
struct resume_options {
    /// The text that `make_checkpoint` was given.
    std::string data_identity{};
    /// Also accepts another plan, if the steps that are done are known to hold the same samples in it.
    bool future_may_differ = false;
};

namespace detail {

/// What a resume keeps of its options.
struct resume_rules {
    std::uint64_t data_digest;
    bool future_may_differ;
};

inline std::uint64_t place_digest(checkpoint const& at) {
    return digest_of(at.step, at.size, at.order_digest, at.lengths_digest, at.options_digest, at.history.run_digest());
}

/// The fields that version 1 has.
inline checkpoint place_in(plan_state const& state, checkpoint_options const& options) {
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

inline checkpoint checkpoint_of(plan_state const& state, checkpoint_options const& options) {
    checkpoint at = place_in(state, options);
    if (state.run && at.step < state.step_of_batch(0))
        fail<config_error>("make_checkpoint: step is ", at.step, " but the run was changed at step ",
                           state.step_of_batch(0), "; count the steps of the whole run");
    at.history = {done_steps_of(state, at.step), state.skipped, state.run, at.epoch};
    return at;
}

inline bool is_of_plan(checkpoint const& saved, plan_state const& state) {
    input_digests const input = state.list->digests();
    return saved.size == input.size && saved.order_digest == input.order && saved.lengths_digest == input.lengths &&
           saved.options_digest == state.options_digest;
}

/// Joins the reasons for a refusal.
struct differences {
    std::string text;

    void note(std::string_view change) { text.append(text.empty() ? "" : "; ").append(change); }
};

inline std::string changes_of_plan(checkpoint const& saved, plan_state const& state) {
    checkpoint const now = place_in(state, {});
    differences found;
    bool const same_options = saved.options_digest == now.options_digest;
    if (saved.size != now.size)
        found.note(message("the size changed from ", saved.size, " to ", now.size, " samples"));
    else if (saved.order_digest != now.order_digest)
        found.note(message("the order changed (another seed, other weights, or not that of epoch ", saved.epoch, ")"));
    else if (same_options && saved.lengths_digest != now.lengths_digest) // This digest also follows those two.
        found.note("the lengths, groups or costs changed");
    if (!same_options) found.note("the options changed (the planner, its budget or another of its settings)");
    return found.text;
}

/// Whether `options_digest` is that of a `batch` plan whose steps have as many samples as those of `state`.
inline bool has_same_step_size(std::uint64_t options_digest, plan_state const& state) {
    if (state.stages.size() > 1 || state.lanes > 1) return false;
    std::uint64_t const samples = state.stages[0].width * state.list->samples(0, 1);
    for (std::uint64_t small = 1; small <= std::min(samples / small, std::uint64_t{1} << 20); ++small)
        for (std::uint64_t const size : {small, samples / small})
            for (std::uint64_t const drops_tail : {0U, 1U})
                if (samples % small == 0 && options_digest == digest_of(size, "batch", samples / size, drops_tail))
                    return true;
    return false;
}

/// Version 1 has only digests of the whole plan, so this tries the plans that it may have been.
inline bool had_same_steps_in_version_1(checkpoint const& saved, plan_state const& state) {
    if (!has_counted_steps(state) || saved.lengths_digest != state.list->digests().lengths) return false;
    step_extent const last = state.extent(saved.step - 1);
    std::uint64_t const positions = state.list->samples(0, last.first_batch + last.batches);
    order_source const& samples = *state.context.runs_of;
    if (positions > saved.size || (positions == samples.size() && positions != saved.size &&
                                   positions != (last.first_batch + last.width) * state.list->samples(0, 1)))
        return false; // The last step is short in one of them.
    return samples.starts_as(saved.size, saved.order_digest, positions) &&
           (saved.options_digest == state.options_digest || has_same_step_size(saved.options_digest, state));
}

/// Says why the steps that are done might be other ones in a plan that the checkpoint is not of. Empty if they are not.
inline std::string changes_of_done_steps(checkpoint const& saved, plan_state const& state) {
    if (saved.step == 0) return {};
    if (saved.history.done.steps != saved.step) {
        if (had_same_steps_in_version_1(saved, state)) return {};
        return message(changes_of_plan(saved, state), "; and a checkpoint of version 1, or one whose step was edited, ",
                       "does not tell whether that changes them. Resume it on its own plan, and save it again");
    }
    done_steps const& then = saved.history.done;
    done_steps const now = done_steps_of(state, saved.step);
    differences found;
    if (then.order != now.order)
        found.note(state.layout
                       ? "the order changed before the end of their last phase, from all of which lanes are cut"
                       : "the order changed in them or in their last window (the seed, a source, the weights, "
                         "or a change of weights, whose position counts samples and not steps)");
    else if (then.lengths != now.lengths)
        found.note("the lengths, groups or costs changed");
    if (then.sizes != now.sizes)
        found.note("they are cut otherwise (the size of a step, the planner, its budget or another of its settings)");
    return found.text;
}

inline void require_same_past(checkpoint const& saved, plan_state const& state, resume_rules rules) {
    if (saved.history.run || state.run)
        fail<checkpoint_error>("resume: ",
                               state.run ? "the blend_run was not made from this checkpoint"
                                         : "the checkpoint is of a blend_run, and the plan is not",
                               "; pass the checkpoint to blend_run, and take its plan");
    if (!rules.future_may_differ)
        fail<checkpoint_error>("resume: the checkpoint is of another plan: ", changes_of_plan(saved, state),
                               ". Make the plan as it was, or set future_may_differ if only later steps change");
    if (saved.step > state.steps) return;
    if (std::string const changes = changes_of_done_steps(saved, state); !changes.empty())
        fail<checkpoint_error>("resume: the ", saved.step, " steps that are done may differ in this plan: ", changes,
                               ". Change only later steps; a blend_run can change anything from the checkpoint on");
}

/// The plan from the checkpoint's step on, without the steps that either of them skips.
inline plan rest_with_skips(plan const& whole, checkpoint const& at, resume_rules rules) {
    plan_state state = whole.state();
    for (step_range const gap : at.history.skipped) add_skipped(state, {gap.first, std::min(gap.end, state.steps)});
    std::uint64_t trained = at.step;
    for (step_range const gap : at.history.skipped)
        trained -= std::min(gap.end, at.step) - std::min(gap.first, at.step);
    if (rules.future_may_differ && at.history.done.steps == at.step && state.kept_before(at.step) != trained)
        fail<checkpoint_error>("resume: the plan skips ", trained - state.kept_before(at.step), " of the ", at.step,
                               " steps that are done, which were trained on; skip only later steps, or resume from an ",
                               "earlier checkpoint");
    return plan(std::move(state), at.step);
}

inline plan rest_of(plan const& whole, checkpoint const& at, resume_rules rules) {
    if (at.data_digest != rules.data_digest)
        fail<checkpoint_error>("resume: the checkpoint is of another plan: the identity of the data changed. Give the ",
                               "data and the data_identity that it was made with");
    if (at.step > whole.state().steps)
        fail<checkpoint_error>("resume: the checkpoint is at step ", at.step, " but the epoch has ",
                               whole.state().steps, " steps");
    if (at.history.skipped == whole.state().skipped || at.history.skips_in_another(at.epoch)) return {whole, at.step};
    return rest_with_skips(whole, at, rules);
}

/// The resumes that turned to a plan of release 1.0, while the plan that went in or came out lives. They are kept for
/// the whole process, since a program may make its plan anew for each checkpoint.
struct [[gnu::visibility("default")]] resumes_in_1_0 {
    /// `running` is null if the resume stayed on `given`.
    static void note(plan_state const& given, checkpoint const& at, plan const* running) {
        checkpoint const key = place_in(given, {.epoch = at.epoch});
        auto first = given.in_1_0;
        while (first->same_as()) first = first->same_as();
        std::scoped_lock const no_fork(os::fork_state::get().mutex);
        std::erase_if(all(), [&](entry const& known) { return known.key == key || !known.is_alive(); });
        if (running != nullptr) all().push_back({key, at.step, running->weak_state(), first});
    }

    static bool covers(plan_state const& given, checkpoint_options const& options) {
        checkpoint const key = place_in(given, {.epoch = options.epoch});
        std::scoped_lock const no_fork(os::fork_state::get().mutex);
        return std::ranges::any_of(all(), [&](entry const& known) {
            return known.key == key && options.step >= known.step && known.is_alive();
        });
    }

private:
    struct entry {
        checkpoint key;
        std::uint64_t step;
        std::weak_ptr<plan_state const> running;
        std::weak_ptr<plan_in_1_0 const> given;

        bool is_alive() const { return !running.expired() || !given.expired(); }
    };

    static std::vector<entry>& all() {
        static std::vector<entry> entries;
        return entries;
    }
};

inline plan resume_plan(plan const& whole, checkpoint const& at, resume_rules rules) {
    plan_state const& state = whole.state();
    plan const* before = nullptr;
    if (!is_of_plan(at, state) && !(state.run && state.run->continues == place_digest(at))) {
        before = find_in_1_0(state);
        if (before != nullptr && !is_of_plan(at, before->state())) before = nullptr;
        if (before == nullptr) require_same_past(at, state, rules);
    }
    plan rest = rest_of(before != nullptr ? *before : whole, at, rules);
    if (state.in_1_0) resumes_in_1_0::note(state, at, before != nullptr ? &rest : nullptr);
    return rest;
}

struct resumer {
    checkpoint at;
    resume_rules rules;

    plan operator()(plan const& whole) const {
        plan_state const& state = whole.state();
        bool const only_starts_later = at.data_digest == rules.data_digest && at.step <= state.steps &&
                                       at.history.skipped.empty() && !state.in_1_0 && !rules.future_may_differ;
        if (only_starts_later && is_of_plan(at, state)) [[likely]]
            return {whole, at.step};
        return resume_plan(whole, at, rules);
    }
};

} // namespace detail

/// Resuming and skipping steps do not change which plan this is, so the checkpoint suits the plan without them too.
/// It holds the plan's skipped steps. After its first call on a plan, it takes constant time in the plan's size.
[[nodiscard]] inline checkpoint make_checkpoint(plan const& epoch_plan, checkpoint_options const& options) {
    // A program may train on `plan | resume(at)` and pass `plan` here. If the resume turned to the plan of release 1.0,
    // the steps after it are that plan's.
    detail::plan_state const& state = epoch_plan.state();
    if (state.in_1_0 && epoch_plan.start() == 0 && detail::resumes_in_1_0::covers(state, options))
        if (plan const* const running = detail::find_in_1_0(state))
            return detail::checkpoint_of(running->state(), options);
    return detail::checkpoint_of(state, options);
}

/// The same for the plan that `mine` was dealt or divided from.
[[nodiscard]] inline checkpoint make_checkpoint(dealt_view const& mine, checkpoint_options const& options) {
    return detail::checkpoint_of(mine.whole().state(), options);
}

/// `plan | resume(at)`: the steps that are neither done nor skipped, with their numbers. It takes constant time, but
/// for reading an order of the user's own once. Throws `checkpoint_error`, saying what changed, if `at` is of another
/// plan. If release 1.0 planned a blend with changes of weights otherwise, its checkpoints go on with its plan.
inline auto resume(checkpoint const& at, resume_options const& options = {}) {
    return detail::plan_closure<detail::resumer>{
        {at, {detail::digest_of(options.data_identity), options.future_may_differ}}};
}

} // namespace dataparallel
