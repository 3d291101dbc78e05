#pragma once

// Needs Boost.Interprocess and xxHash: the CMake component `stored_plan`.

#include <dataparallel/plan/detail/stored_reader.hpp>
#include <dataparallel/plan/detail/stored_writer.hpp>
#include <dataparallel/plan/plan.hpp>

#include <boost/interprocess/file_mapping.hpp>
#include <boost/interprocess/mapped_region.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <memory>
#include <random>
#include <system_error>

namespace dataparallel {

namespace detail::stored {

/// Without it, a power cut after the rename could leave an empty file.
inline std::error_code sync(std::filesystem::path const& file) {
    int const number = ::open(file.c_str(), O_WRONLY | O_CLOEXEC);
    int const problem = number < 0 || ::fsync(number) != 0 ? errno : 0;
    if (number >= 0) ::close(number);
    return {problem, std::generic_category()};
}

} // namespace detail::stored

/// Writes a whole plan, which replaces `file` at once or not at all. Checkpoints suit the stored plan as they do this.
/// Apply `mask_prompts`, `skip_steps` and `resume` after opening.
inline void save_plan(plan const& whole, std::filesystem::path const& file) {
    detail::plan_state const& state = whole.state();
    if (whole.start() != 0 || !state.skipped.empty() || state.context.has_prompts)
        detail::fail<config_error>("save_plan: the plan is resumed, or has skipped steps or prompts; save it without "
                                   "them, and apply them to what open_plan returns");
    std::random_device random;
    std::filesystem::path partial = file;
    partial += ".partial-" + detail::to_hex(detail::digest_of(random(), random()));
    auto const require = [&file](std::error_code const& problem) {
        if (problem) detail::fail<storage_error>("save_plan: cannot write '", file.string(), "': ", problem.message());
    };
    std::error_code problem;
    try {
        std::ofstream out(partial, std::ios::binary);
        if (out) detail::stored::write(state, out);
        if (out) out.close();
        if (!out) require({errno != 0 ? errno : EIO, std::generic_category()});
        require(detail::stored::sync(partial));
        std::filesystem::rename(partial, file, problem);
        require(problem);
    } catch (...) {
        std::filesystem::remove(partial, problem);
        throw;
    }
}

/// Maps a stored plan, so that the ranks of a node share its pages. A file that is cut short, foreign or of a later
/// version throws `data_error` here; damage among its batches throws when one near it is first read.
inline plan open_plan(std::filesystem::path const& file) {
    namespace ipc = boost::interprocess;
    auto const refuse = [&file](std::string_view cause) {
        detail::fail<storage_error>("open_plan: cannot read '", file.string(), "': ", cause);
    };
    std::error_code problem;
    bool const is_empty = std::filesystem::file_size(file, problem) == 0;
    if (problem) refuse(problem.message());
    auto const region = std::make_shared<ipc::mapped_region>();
    try {
        if (!is_empty) *region = ipc::mapped_region(ipc::file_mapping(file.c_str(), ipc::read_only), ipc::read_only);
    } catch (ipc::interprocess_exception const& failure) {
        refuse(failure.what());
    }
    std::span const bytes(static_cast<std::byte const*>(region->get_address()), region->get_size());
    return plan(detail::stored::reader::open(region, bytes, file.string()));
}

} // namespace dataparallel
