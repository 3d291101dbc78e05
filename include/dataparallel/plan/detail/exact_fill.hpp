#pragma once

#include <dataparallel/order/detail/fenwick_tree.hpp>
#include <dataparallel/plan/detail/packing.hpp>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Builds one batch at a time from the longest piece left, tries to close its gap exactly with one piece or with the
/// most even pair, and repeats the pattern while its classes last. Even pairs spare the short pieces, which best-fit
/// decreasing is left with and cannot always place.
class exact_fill {
public:
    enum class mode {
        /// Fills most of each batch with a sample of the pieces that are left. Batches are then alike, and short pieces
        /// are spread, which matters where `max_samples` binds.
        mixed,
        longest_first
    };

    static packing solve(packing_problem const& problem, mode how) {
        exact_fill solver(problem, how);
        while (solver.pieces_ != 0) solver.add_pattern();
        return std::move(solver.result_);
    }

private:
    /// Bounds the search for a pair, which would otherwise be quadratic where lengths are mostly distinct.
    static constexpr int max_pair_steps = 256;

    // Classes are numbered from 1 here; 0 and `end_` are sentinels that never run out.
    exact_fill(packing_problem const& problem, mode how)
        : problem_(problem),
          mode_(how),
          end_(static_cast<std::uint32_t>(problem.classes.size()) + 1),
          left_(end_ + 1, 1),
          shorter_(end_ + 1),
          longer_(end_ + 1) {
        for (std::uint32_t kind = 1; kind < end_; ++kind) {
            left_[kind] = static_cast<std::uint32_t>(problem.classes[kind - 1].pieces);
            pieces_ += left_[kind];
            tokens_ += uint128{length(kind)} * left_[kind];
        }
        if (how == mode::mixed)
            by_count_ = fenwick_tree(std::vector<std::uint64_t>(left_.begin() + 1, left_.end() - 1));
        std::iota(shorter_.begin(), shorter_.end(), 1U);
        std::iota(longer_.begin(), longer_.end(), ~0U);
    }

    std::uint64_t length(std::uint32_t kind) const { return problem_.classes[kind - 1].length; }

    /// The first class from `kind` on, along `links`, that has pieces left.
    std::uint32_t available(std::vector<std::uint32_t>& links, std::uint32_t kind) {
        std::uint32_t found = kind;
        while (left_[found] == 0) found = links[found];
        while (kind != found) kind = std::exchange(links[kind], found);
        return found;
    }

    std::uint32_t longest_within(std::uint64_t room) {
        auto const fitting = std::partition_point(problem_.classes.begin(), problem_.classes.end(),
                                                  [room](length_class const& kind) { return kind.length > room; });
        return available(shorter_, static_cast<std::uint32_t>(fitting - problem_.classes.begin()) + 1);
    }

    void use(std::uint32_t kind, std::uint64_t pieces) {
        left_[kind] -= static_cast<std::uint32_t>(pieces);
        if (mode_ == mode::mixed) by_count_.subtract(kind - 1, pieces);
    }

    void take(std::uint32_t kind, std::uint64_t pieces) {
        taken_.push_back(std::uint64_t{kind} << 32 | pieces);
        use(kind, pieces);
        room_ -= pieces * length(kind);
        size_ += pieces;
    }

    bool close_with_pair() {
        std::uint32_t low = longest_within(room_ / 2);
        if (low == end_) return false;
        std::uint32_t high = length(low) * 2 == room_ && left_[low] >= 2 ? low : available(longer_, low - 1);
        for (int step = 0; step < max_pair_steps && high != 0 && low != end_; ++step) {
            std::uint64_t const sum = length(high) + length(low);
            if (sum == room_) {
                take(high, 1);
                take(low, 1);
                return true;
            }
            if (sum < room_)
                high = available(longer_, high - 1);
            else
                low = available(shorter_, low + 1);
        }
        return false;
    }

    /// Takes pieces at evenly scattered quantiles, while they leave a mean length of room for closing.
    void take_sample() {
        auto const reserve = static_cast<std::uint64_t>(tokens_ / pieces_);
        for (int misses = 0; misses < 2 && size_ < pieces_ && size_ + 2 < problem_.max_samples;) {
            auto const quantile =
                static_cast<std::uint64_t>(uint128{scatter_ += golden_gamma} * (pieces_ - size_) >> 64);
            auto const kind = static_cast<std::uint32_t>(by_count_.find(quantile)) + 1;
            if (length(kind) + reserve <= room_)
                take(kind, 1);
            else
                ++misses;
        }
    }

    void fill_batch() {
        take(available(shorter_, 1), 1);
        if (mode_ == mode::mixed) take_sample();
        while (size_ < problem_.max_samples) {
            std::uint32_t const next = longest_within(room_);
            if (next == end_) return;
            std::uint64_t const slots = problem_.max_samples - size_;
            if (length(next) == 0) {
                take(next, std::min<std::uint64_t>(left_[next], slots));
            } else if (length(next) == room_ || slots < 2 || room_ / 2 > length(next) || !close_with_pair()) {
                // Stops a piece short of the end, to leave a gap that a pair may close.
                std::uint64_t const most =
                    std::min<std::uint64_t>(left_[next], std::min(slots, room_ / length(next) - 1));
                take(next, std::max<std::uint64_t>(most, 1));
            }
        }
    }

    void add_pattern() {
        taken_.clear();
        room_ = problem_.capacity;
        size_ = 0;
        fill_batch();

        std::ranges::sort(taken_);
        std::vector<packing::entry>& entries = result_.entries;
        std::size_t const first = entries.size();
        for (std::uint64_t const taken : taken_) {
            auto const kind = static_cast<std::uint32_t>(taken >> 32) - 1;
            if (entries.size() == first || entries.back().kind != kind) entries.push_back({kind, 0});
            entries.back().pieces += static_cast<std::uint32_t>(taken);
        }
        std::uint32_t again = ~std::uint32_t{0};
        for (std::size_t k = first; k < entries.size(); ++k)
            again = std::min(again, left_[entries[k].kind + 1] / entries[k].pieces);
        if (mode_ == mode::mixed) again /= 2; // Classes that last keep gaps closable to the end.
        for (std::size_t k = first; k < entries.size(); ++k)
            use(entries[k].kind + 1, std::uint64_t{again} * entries[k].pieces);
        std::uint64_t const times = std::uint64_t{again} + 1;
        pieces_ -= times * size_;
        tokens_ -= uint128{times} * (problem_.capacity - room_);
        result_.close_pattern(times);
    }

    packing_problem problem_;
    mode mode_;
    std::uint32_t end_;
    std::vector<std::uint32_t> left_;
    std::vector<std::uint32_t> shorter_;
    std::vector<std::uint32_t> longer_;
    std::uint64_t pieces_ = 0;
    uint128 tokens_ = 0;
    fenwick_tree by_count_;
    std::uint64_t scatter_ = 0;
    packing result_;

    // The batch being built.
    std::vector<std::uint64_t> taken_; // Each class above its pieces.
    std::uint64_t room_ = 0;
    std::uint64_t size_ = 0;
};

} // namespace dataparallel::detail
