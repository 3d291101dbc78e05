#pragma once

#include <dataparallel/comm/temporary_directory.hpp>
#include <dataparallel/os/file.hpp>

#include <chrono>
#include <thread>

namespace dataparallel {

/// Where the ranks leave their values, and who reads them.
struct gather_through_files_options {
    /// A folder that all ranks share; rank 0's choice counts. By default the system's folder for temporary files.
    std::filesystem::path directory = {};
    /// The rank that gets the values.
    count root = 0;
    /// How long the root waits for a finished file to show on its node.
    std::chrono::milliseconds visibility_timeout = std::chrono::seconds(90);
};

namespace detail {

/// A file's size and digest.
using file_summary = std::pair<std::uint64_t, std::uint64_t>;

inline void refuse_part(os::failure const& failure) { fail<storage_error>("gather_through_files: ", failure.text()); }

inline file_summary write_part(std::filesystem::path const& path, std::string_view bytes) {
    os::file const part(path.native(), O_WRONLY | O_CREAT | O_TRUNC, refuse_part);
    part.write(bytes);
    return {bytes.size(), digest_of_bytes(bytes)};
}

inline std::string read_part(std::filesystem::path const& path, file_summary summary,
                             std::chrono::milliseconds timeout) {
    using namespace std::chrono;
    auto const start = steady_clock::now();
    std::string bytes(summary.first, '\0');
    for (;;) {
        auto const part = os::file::try_open(path.native(), O_RDONLY, refuse_part);
        bool const exists = static_cast<bool>(part);
        bool const is_whole = exists && part.read_at(0, writable_bytes(bytes)) == bytes.size();
        if (is_whole && digest_of_bytes(bytes) == summary.second) return bytes;
        if (duration_cast<milliseconds>(steady_clock::now() - start) >= timeout)
            fail<storage_error>("gather_through_files: after ", timeout.count(), " ms, ", path.native(),
                                exists
                                    ? " is not what its rank wrote"
                                    : " does not show on the root's node; choose a `directory` that all ranks share");
        std::this_thread::sleep_for(milliseconds(50));
    }
}

} // namespace detail

/// Collective. Passes each rank's value through a file, and calls `use(rank, value)` on the root in rank order, so the
/// root holds one value at a time. Ranks wait without a deadline. A failure is thrown on all, and no file is left.
template <communicator C, sendable T, std::invocable<int, detail::received_t<T>> Use>
void gather_through_files(C&& comm, T&& value, gather_through_files_options const& options, Use&& use) {
    without_deadline const no_deadline(comm);
    with_temporary_directory(comm, {.directory = options.directory}, [&](std::filesystem::path const& folder) {
        if (options.root >= comm.size() || options.visibility_timeout.count() < 0)
            detail::fail<config_error>("gather_through_files: root is ", options.root, " and visibility_timeout is ",
                                       options.visibility_timeout.count(), " ms; give one of the ", comm.size(),
                                       " ranks, and 0 ms or more");
        check_agreement(comm, detail::signature_of<detail::received_t<T>>(), "the type to gather through files");
        auto const file_of = [&](int rank) { return folder / detail::message("rank-", rank); };
        auto const mine = detail::write_part(file_of(comm.rank()), detail::encode(detail::content_of(value)));
        int rank = 0;
        for (auto const& summary : gather(comm, mine, static_cast<int>(options.root))) {
            auto part = detail::decode<detail::received_t<T>>(
                detail::read_part(file_of(rank), summary, options.visibility_timeout), rank);
            use(rank++, std::move(part));
        }
    });
}

/// Returns the values in rank order on the root, and none on the other ranks.
template <communicator C, sendable T>
[[nodiscard]] auto gather_through_files(C&& comm, T&& value, gather_through_files_options const& options = {}) {
    std::vector<detail::received_t<T>> values;
    gather_through_files(comm, value, options, [&](int /*rank*/, auto part) { values.push_back(std::move(part)); });
    return values;
}

} // namespace dataparallel
