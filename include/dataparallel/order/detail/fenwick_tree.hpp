#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Amounts laid end to end, which can be searched and lowered in logarithmic time.
class fenwick_tree {
public:
    fenwick_tree() = default;

    explicit fenwick_tree(std::vector<std::uint64_t> amounts) : sums_(std::move(amounts)) {
        for (std::size_t node = 1; node <= sums_.size(); ++node)
            if (std::size_t const parent = node + span_of(node); parent <= sums_.size())
                sums_[parent - 1] += sums_[node - 1];
    }

    /// The entry that covers `point`, which is below the sum of all.
    std::size_t find(std::uint64_t point) const {
        std::size_t before = 0;
        for (std::size_t step = std::bit_floor(sums_.size()); step != 0; step /= 2)
            if (before + step <= sums_.size() && sums_[before + step - 1] <= point)
                point -= sums_[(before += step) - 1];
        return before;
    }

    std::uint64_t amount_of(std::size_t entry) const {
        std::uint64_t amount = sums_[entry];
        for (std::size_t step = 1; step < span_of(entry + 1); step *= 2) amount -= sums_[entry - step];
        return amount;
    }

    void subtract(std::size_t entry, std::uint64_t amount) {
        for (std::size_t node = entry + 1; node <= sums_.size(); node += span_of(node)) sums_[node - 1] -= amount;
    }

private:
    /// Nodes count from 1, and each sums this many entries, which end with its own.
    static std::size_t span_of(std::size_t node) { return node & (0 - node); }

    std::vector<std::uint64_t> sums_;
};

} // namespace dataparallel::detail
