#pragma once

#include <algorithm>
#include <cstddef>
#include <ranges>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// `std::ranges::stable_sort`, which in libstdc++ 12 can make clang 19 warn of a deprecated function in users' builds.
template <class Items, class Before, class Key>
void sort_keeping_ties(Items&& items, Before before, Key key) {
    using entry = std::pair<std::remove_cvref_t<decltype(key(items[0]))>, std::size_t>;
    std::vector<entry> keys;
    keys.reserve(items.size());
    for (auto const& item : items) keys.emplace_back(key(item), keys.size());
    std::ranges::sort(keys, [&](entry const& left, entry const& right) {
        return left.first == right.first ? left.second < right.second : before(left.first, right.first);
    });
    std::vector<std::ranges::range_value_t<Items>> sorted;
    sorted.reserve(keys.size());
    for (entry const& next : keys) sorted.push_back(std::move(items[next.second]));
    std::ranges::move(sorted, items.begin());
}

} // namespace dataparallel::detail
