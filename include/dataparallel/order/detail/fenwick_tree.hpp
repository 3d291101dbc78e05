#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace dataparallel::detail {

/// Amounts laid end to end, which can be searched and lowered in logarithmic time.
class fenwick_tree {
public:
    fenwick_tree() = default;

    template <class Amount>
    fenwick_tree(Amount const* amounts, std::size_t size) : sums_(size + 1) {
        for (std::size_t node = 1; node < sums_.size(); ++node) {
            sums_[node] += amounts[node - 1];
            if (parent(node) < sums_.size()) sums_[parent(node)] += sums_[node];
        }
    }

    /// The entry that covers `point`, which is below the sum of all.
    std::size_t find(std::uint64_t point) const {
        std::size_t before = 0;
        for (std::size_t step = std::bit_floor(sums_.size()); step != 0; step /= 2)
            if (before + step < sums_.size() && sums_[before + step] <= point) point -= sums_[before += step];
        return before;
    }

    void subtract(std::size_t entry, std::uint64_t amount) {
        for (std::size_t node = entry + 1; node < sums_.size(); node = parent(node)) sums_[node] -= amount;
    }

private:
    static std::size_t parent(std::size_t node) { return node + (node & (0 - node)); }

    std::vector<std::uint64_t> sums_;
};

} // namespace dataparallel::detail
