#pragma once

// Which of a stream's parts each reader gets, and in what sequence. Checkpoints depend on it, so it never changes.

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/sort.hpp>
#include <dataparallel/order/detail/permutation.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <queue>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

struct part_list {
    std::uint64_t size = 0;
    std::function<std::uint64_t(std::uint64_t)> at{};
    /// How much it holds, in the unit of the other lists; at least 1.
    std::uint64_t weight = 0;
};

/// All parts, shuffled or as they are numbered.
inline part_list all_parts(std::uint64_t parts, bool shuffled, std::uint64_t key) {
    if (!shuffled) return {parts, std::identity(), parts};
    auto const sequence = std::make_shared<permutation const>(parts, digest_of(key, "parts"));
    return {parts, [sequence](std::uint64_t k) { return (*sequence)(k); }, parts};
}

/// Every `readers`-th part, from part `reader` on.
inline part_list every_nth_part(part_list const& all, std::uint64_t reader, std::uint64_t readers) {
    std::uint64_t const size = ceil_div(all.size - reader, readers);
    return {size, [at = all.at, reader, readers](std::uint64_t k) { return at(reader + k * readers); }, size};
}

/// Lists of about equal weight: the largest part that is left goes to the lightest list. Each keeps the sequence of
/// `all`, so that a part's size does not say when it is read. Without sizes, parts count as equal.
inline std::vector<part_list> even_part_lists(part_list const& all, std::span<std::uint64_t const> sizes,
                                              std::uint64_t readers) {
    std::vector<part_list> lists(readers);
    if (sizes.empty()) {
        for (std::uint64_t reader = 0; reader < readers; ++reader) lists[reader] = every_nth_part(all, reader, readers);
        return lists;
    }
    std::vector<std::uint64_t> sequence(all.size);
    for (std::uint64_t k = 0; k < all.size; ++k) sequence[k] = all.at(k);
    std::vector<std::uint64_t> largest_first = sequence;
    sort_keeping_ties(largest_first, std::greater(), [&](std::uint64_t part) { return sizes[part]; });

    using load = std::pair<std::uint64_t, std::uint64_t>; // A weight and its reader.
    std::priority_queue<load, std::vector<load>, std::greater<>> lightest;
    for (std::uint64_t reader = 0; reader < readers; ++reader) lightest.emplace(0, reader);
    std::vector<std::uint64_t> reader_of(all.size);
    for (std::uint64_t const part : largest_first) {
        auto const [weight, reader] = lightest.top();
        lightest.pop();
        reader_of[part] = reader;
        lists[reader].weight = checked_add(weight, std::max<std::uint64_t>(1, sizes[part]), "the sum of parts' sizes");
        lightest.emplace(lists[reader].weight, reader);
    }

    auto const members = std::make_shared<std::vector<std::vector<std::uint64_t>>>(readers);
    for (std::uint64_t const part : sequence) (*members)[reader_of[part]].push_back(part);
    for (std::uint64_t reader = 0; reader < readers; ++reader) {
        lists[reader].size = (*members)[reader].size();
        lists[reader].at = [members, reader](std::uint64_t k) { return (*members)[reader][k]; };
    }
    return lists;
}

} // namespace dataparallel::detail
