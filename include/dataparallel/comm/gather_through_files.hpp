#pragma once

#include <dataparallel/comm/temporary_directory.hpp>

#include <unistd.h>

#include <chrono>
#include <cstdio>

namespace dataparallel {

struct gather_through_files_options {
    /// A folder that all ranks share; rank 0's choice counts. By default the system's folder for temporary files.
    std::filesystem::path directory = {};
    count root = 0;
    /// How long the root waits for a finished file to show on its node.
    std::chrono::milliseconds visibility_timeout = std::chrono::seconds(90);
};

namespace detail {

/// A file's size and digest.
using file_receipt = std::pair<std::uint64_t, std::uint64_t>;

inline file_receipt write_part(std::filesystem::path const& path, std::string_view bytes) {
    std::FILE* const file = std::fopen(path.c_str(), "wb");
    bool const written = file != nullptr && std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
    if (file == nullptr || std::fclose(file) != 0 || !written) {
        int const problem = errno;
        fail<storage_error>("gather_through_files: cannot write ", bytes.size(), " bytes to ", path.native(), ": ",
                            std::generic_category().message(problem));
    }
    return {bytes.size(), digest_of_bytes(bytes)};
}

inline std::string read_part(std::filesystem::path const& path, file_receipt receipt,
                             std::chrono::milliseconds timeout) {
    using namespace std::chrono;
    auto const start = steady_clock::now();
    std::string bytes(receipt.first, '\0');
    for (;;) {
        std::FILE* const file = std::fopen(path.c_str(), "rb");
        bool const is_whole = file != nullptr && std::fread(bytes.data(), 1, bytes.size(), file) == bytes.size();
        bool const exists = file != nullptr;
        if (exists) std::fclose(file);
        if (is_whole && digest_of_bytes(bytes) == receipt.second) return bytes;
        if (duration_cast<milliseconds>(steady_clock::now() - start) >= timeout)
            fail<storage_error>("gather_through_files: after ", timeout.count(), " ms, ", path.native(),
                                exists
                                    ? " is not what its rank wrote"
                                    : " does not show on the root's node; choose a `directory` that all ranks share");
        ::usleep(50'000);
    }
}

} // namespace detail

/// Collective. Passes each rank's value through a file, and calls `use(rank, value)` on the root in rank order, so the
/// root holds one value at a time. Ranks wait without a deadline. A failure is thrown on all, and no file is left.
template <communicator C, sendable T, std::invocable<int, detail::received_t<T>> Use>
void gather_through_files(C&& comm, T&& value, gather_through_files_options const& options, Use&& use) {
    without_deadline const patience(comm);
    with_temporary_directory(comm, {.directory = options.directory}, [&](std::filesystem::path const& folder) {
        if (options.root >= comm.size() || options.visibility_timeout.count() < 0)
            detail::fail<config_error>("gather_through_files: root is ", options.root, " and visibility_timeout is ",
                                       options.visibility_timeout.count(), " ms; give one of the ", comm.size(),
                                       " ranks, and 0 ms or more");
        check_agreement(comm, detail::signature_of<detail::received_t<T>>(), "the type to gather through files");
        auto const file_of = [&](int rank) { return folder / detail::message("rank-", rank); };
        auto const mine = detail::write_part(file_of(comm.rank()), detail::encode(detail::content_of(value)));
        int rank = 0;
        for (auto const& receipt : gather(comm, mine, static_cast<int>(options.root))) {
            auto part = detail::decode<detail::received_t<T>>(
                detail::read_part(file_of(rank), receipt, options.visibility_timeout), rank);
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
