#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/order/detail/blend_shares.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// Interleaves sources with no table and no period: each fork of a binary tree gives its left branch the whole number
/// of its draws that is nearest to that branch's due. So a fork errs by half a draw at most, and a source by the sum
/// of those errors, each times the source's part of the branch.
class blend_tree {
public:
    /// Lags count draws in units of 2^-lag_bits.
    static constexpr int lag_bits = 32;

    /// A source, or a fork with the sums over its sources.
    struct branch {
        std::uint64_t weight = 0;
        /// The draws that it is owed at the start; negative if it is ahead.
        std::int64_t lag = 0;
        std::uint32_t node = 0;
    };

    /// `leaves` are the sources of positive weight, at least one. Their weights sum to less than 2^64.
    explicit blend_tree(std::vector<branch> leaves) {
        forks_.reserve(leaves.size() - 1);
        // The lag of sources outside the tree cannot be made up here. Shared out by weight, it would pile up on one.
        std::int64_t total = 0;
        for (branch const& leaf : leaves) total += leaf.lag;
        for (branch& leaf : leaves) leaf.lag -= total / static_cast<std::int64_t>(leaves.size());
        bool const level = std::all_of(leaves.begin(), leaves.end(), [](branch const& leaf) { return leaf.lag == 0; });
        root_ = (level ? join_by_weight(leaves) : join_by_lag(leaves)).node;
    }

    source_draw at(std::uint64_t position) const {
        std::uint32_t node = root_;
        while (node >= first_fork) {
            fork const& here = forks_[node - first_fork];
            std::uint64_t const left = here.left_of(position);
            std::uint64_t const goes_right = 1 + left - here.left_of(position + 1);
            position = left + ((position - 2 * left) & (0 - goes_right)); // A branch here would be unpredictable.
            node = here.nodes[goes_right];
        }
        return {node, position};
    }

    /// Calls `visit(source_draw)` for the positions from `first` to before `end`.
    template <class Visit>
    void for_each(std::uint64_t first, std::uint64_t end, Visit visit) const {
        std::size_t const block = std::min<std::uint64_t>(end - first, 4096);
        std::vector<source_draw> space(2 * block);
        for (std::size_t size = 0; first < end; first += size) {
            size = std::min<std::uint64_t>(block, end - first);
            fill_below(root_, first, size, space.data(), space.data() + block);
            for (std::size_t k = 0; k < size; ++k) visit(space[k]);
        }
    }

    /// Adds each source's draws among the first `size` positions to `draws`.
    void count(std::uint64_t size, std::span<std::uint64_t> draws) const { count_below(root_, size, draws); }

private:
    /// Nodes below it are sources.
    static constexpr std::uint32_t first_fork = 1U << 16;

    __extension__ using int128 = __int128;

    struct fork {
        /// The left branch's part of the weight, in units of 2^-64.
        std::uint64_t share;
        /// What the left branch is owed beyond its part of the fork's own lag, plus a half to round by.
        std::int64_t offset;
        std::uint32_t nodes[2];

        /// The whole draws that are due to the left branch, of the fork's first `draws`.
        int128 due(std::uint64_t draws) const {
            return (static_cast<int128>(uint128{draws} * share >> (64 - lag_bits)) + offset) >> lag_bits;
        }

        /// Those that it gets. A branch that starts behind gets all until the two are level.
        std::uint64_t left_of(std::uint64_t draws) const {
            int128 const owed = due(draws);
            return owed < 0 ? 0 : std::min(draws, static_cast<std::uint64_t>(owed));
        }
    };

    branch join(branch const& left, branch const& right) {
        branch const both{left.weight + right.weight, left.lag + right.lag,
                          first_fork + static_cast<std::uint32_t>(forks_.size())};
        auto const share = static_cast<std::uint64_t>((uint128{left.weight} << 64) / both.weight);
        auto const part = static_cast<std::int64_t>(int128{both.lag} * share >> 64);
        forks_.push_back({share, left.lag - part + (std::int64_t{1} << (lag_bits - 1)), {left.node, right.node}});
        return both;
    }

    /// Huffman's tree. Weights grow towards its root at least as Fibonacci's numbers do, so a source errs by less than
    /// half the sum of their reciprocals: 1.68 draws.
    branch join_by_weight(std::vector<branch>& heap) {
        auto const heavier = [](branch const& a, branch const& b) {
            return a.weight != b.weight ? a.weight > b.weight : a.node > b.node;
        };
        auto const take_lightest = [&] {
            std::pop_heap(heap.begin(), heap.end(), heavier);
            branch const lightest = heap.back();
            heap.pop_back();
            return lightest;
        };
        std::make_heap(heap.begin(), heap.end(), heavier);
        while (heap.size() > 1) {
            branch const left = take_lightest();
            heap.push_back(join(left, take_lightest()));
            std::push_heap(heap.begin(), heap.end(), heavier);
        }
        return heap.front();
    }

    /// Pairs the branch that is furthest behind with the one furthest ahead, level by level. Lags must cancel within
    /// each fork: where they added up, its heaviest source would be drawn for all of them.
    branch join_by_lag(std::vector<branch>& level) {
        while (level.size() > 1) {
            std::sort(level.begin(), level.end(), [](branch const& a, branch const& b) {
                return a.lag != b.lag ? a.lag > b.lag : a.node < b.node;
            });
            for (std::size_t k = 0; k + 1 < level.size(); ++k) {
                level[k] = join(level[k], level.back());
                level.pop_back();
            }
        }
        return level.front();
    }

    /// Writes `size` of a node's draws to `out`, by merging those of its branches, which it makes in `spare`.
    void fill_below(std::uint32_t node, std::uint64_t first, std::size_t size, source_draw* out,
                    source_draw* spare) const {
        if (node < first_fork || size == 0) {
            for (std::size_t k = 0; k < size; ++k) out[k] = {node, first + k};
            return;
        }
        fork const here = forks_[node - first_fork];
        std::uint64_t const before = here.left_of(first);
        std::size_t const lefts = here.left_of(first + size) - before;
        fill_below(here.nodes[0], before, lefts, spare, out);
        fill_below(here.nodes[1], first - before, size - lefts, spare + lefts, out + lefts);
        std::size_t left = 0;
        auto const take = [&](std::size_t k, std::uint64_t goes_left) {
            out[k] = spare[left + ((lefts + k - 2 * left) & (goes_left - 1))];
            left += goes_left;
        };
        std::size_t k = 0;
        for (; k < size && here.due(first + k) != before + left; ++k)
            take(k, here.left_of(first + k + 1) - before - left);
        // Once the branches are level, a draw goes left whenever the fraction of the left one's due carries.
        std::uint64_t fraction =
            (first + k) * here.share + (static_cast<std::uint64_t>(here.offset) << (64 - lag_bits));
        for (; k < size; ++k) {
            fraction += here.share;
            take(k, fraction < here.share ? 1 : 0);
        }
    }

    void count_below(std::uint32_t node, std::uint64_t size, std::span<std::uint64_t> draws) const {
        if (node < first_fork) {
            draws[node] += size;
            return;
        }
        fork const& here = forks_[node - first_fork];
        count_below(here.nodes[0], here.left_of(size), draws);
        count_below(here.nodes[1], size - here.left_of(size), draws);
    }

    std::vector<fork> forks_;
    std::uint32_t root_ = 0;
};

} // namespace dataparallel::detail
