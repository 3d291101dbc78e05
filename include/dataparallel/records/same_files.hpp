#pragma once

#include <dataparallel/comm/guards.hpp>
#include <dataparallel/comm/rank_zero.hpp>
#include <dataparallel/records/file_table.hpp>
#include <dataparallel/storage/listing.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {

/// The first way in which `mine`, a list of names and sizes, differs from rank 0's list, or nothing.
template <class Names>
std::string listing_difference(Names const& mine, Names const& first) {
    auto const [here, there] = std::ranges::mismatch(mine, first);
    auto const has = [](Names const& list, std::string const& name) {
        return std::ranges::count(list, name, &Names::value_type::first) != 0;
    };
    if (there != first.end() && !has(mine, there->first))
        return message("lacks '", there->first, "', which rank 0 has");
    if (here != mine.end() && !has(first, here->first)) return message("has '", here->first, "', which rank 0 lacks");
    if (here == mine.end() && there == first.end()) return {};
    if (here != mine.end() && there != first.end() && here->first == there->first)
        return message("has ", here->second, " bytes in '", here->first, "', and rank 0 has ", there->second);
    return message("has '", (here != mine.end() ? here : there)->first, "' in another place in its list than rank 0");
}

} // namespace detail

/// Collective. Unless all ranks list the same names and sizes in the same order, all throw a `data_error` that names
/// a rank and a file. Times of change may differ, as between copies. When they agree, only a digest travels.
template <communicator C>
void check_same_files(C&& comm, std::vector<file_info> const& files) {
    auto const digests = all_gather(comm, detail::listing_digest(files));
    if (std::ranges::count(digests, digests.front()) == std::ssize(digests)) return;
    std::vector<std::pair<std::string, std::uint64_t>> mine;
    mine.reserve(files.size());
    for (auto const& file : files) mine.emplace_back(file.name, file.size);
    auto first = mine;
    broadcast(comm, first, 0);
    run_together(comm, [&] {
        if (auto const difference = detail::listing_difference(mine, first); !difference.empty())
            detail::fail<data_error>("it ", difference, "; give every rank the same files");
    });
}

/// Collective. Rank 0 lists the files with its options, and every rank gets that list or its failure. It is for a
/// storage that all ranks share, since the times of change are those that rank 0 sees.
template <communicator C, storage S>
std::vector<file_info> list_files(C&& comm, S const& from, list_files_options const& options = {}) {
    auto listed = from_rank_zero(comm, [&] {
        std::vector<std::tuple<std::string, std::uint64_t, std::int64_t>> fields;
        for (auto& file : list_files(from, options))
            fields.emplace_back(std::move(file.name), file.size, file.modified);
        return fields;
    });
    std::vector<file_info> files;
    files.reserve(listed.size());
    for (auto& [name, size, modified] : listed) files.push_back({std::move(name), size, modified});
    return files;
}

} // namespace dataparallel
