#pragma once

// Needs Boost.Interprocess and xxHash: the CMake component `stored_plan`.

#include <dataparallel/os/atomic_write.hpp>
#include <dataparallel/os/mapping.hpp>
#include <dataparallel/plan/detail/stored_reader.hpp>
#include <dataparallel/plan/detail/stored_writer.hpp>
#include <dataparallel/plan/plan.hpp>

#include <filesystem>
#include <memory>
#include <random>
#include <string>

namespace dataparallel {

/// Writes a whole plan, which replaces `file` at once or not at all. Checkpoints suit the stored plan as they do this.
/// Apply `train_on`, `mask_prompts`, `skip_steps` and `resume` after opening.
inline void save_plan(plan const& whole, std::filesystem::path const& file) {
    detail::plan_state const& state = whole.state();
    if (whole.start() != 0 || !state.skipped.empty() || state.context.trained)
        detail::fail<config_error>(
            "save_plan: the plan is resumed, or has skipped steps or prompts or spans; save it without "
            "them, and apply them to what open_plan returns");
    if (state.context.sequences)
        detail::fail<config_error>("save_plan: a stored plan cannot hold the sequences within samples; make the plan "
                                   "again from its sequence_lengths, which takes the same checkpoints");
    if (state.run)
        detail::fail<config_error>(
            "save_plan: a stored plan would lose the history of a blend_run; make the run again at each start");
    std::random_device random;
    detail::os::atomic_write partial(
        file.string() + ".partial-" + detail::to_hex(detail::digest_of(random(), random())),
        [](detail::os::failure const& problem) { detail::fail<storage_error>("save_plan: ", problem.text()); });
    detail::stored::write(state, partial.out());
    partial.publish(file.string());
}

/// Maps a stored plan, so that the ranks of a node share its pages. A file that is cut short, foreign or of a later
/// version throws `data_error` here; damage among its batches throws when one near it is first read.
inline plan open_plan(std::filesystem::path const& file) {
    auto const mapped = std::make_shared<detail::os::mapping>(
        detail::os::file(file.string(), O_RDONLY | O_NONBLOCK, [](detail::os::failure const& problem) {
            detail::fail<storage_error>("open_plan: ", problem.text());
        }));
    return plan(detail::stored::reader::open(mapped, mapped->bytes(), file.string()));
}

} // namespace dataparallel
