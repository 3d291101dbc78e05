#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/order/detail/blend_cycle.hpp>
#include <dataparallel/order/detail/blend_tree.hpp>

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Which source each position of a blend draws from, and how many of that source's draws came before it.
/// The first weights repeat a cycle, if they have a short one. Any others get a tree, which starts from each source's
/// lag behind the sum of its shares so far. No position depends on a later one.
class blend_schedule {
public:
    struct phase {
        index start;
        std::vector<std::uint64_t> weights;
    };

    explicit blend_schedule(std::size_t sources) : drawn_(sources), due_(sources) {}

    /// Before the first phase: the source starts so far behind its share, in the units of `blend_tree`.
    void start_behind(std::size_t source, std::int64_t behind) {
        due_[source] = static_cast<uint128>(behind) << (64 - blend_tree::lag_bits);
    }

    /// Appends `size` positions, at least one. The weights sum to less than 2^64.
    void add_phase(std::vector<std::uint64_t> const& weights, std::uint64_t size) {
        auto const total = static_cast<std::uint64_t>(total_weight(weights));
        phases_.push_back({size_, weights});
        index const end = size_ + size;
        if (size_ == 0 && total <= blend_cycle_draws + weights.size()) {
            cycle_ = blend_cycle(weights, size);
            cycle_.count(size, drawn_);
            cycle_end_ = size;
            advance(weights, total, size);
        }
        while (size_ < end) add_stretch(weights, total, end - size_);
    }

    /// The same without a cycle, which takes long to make. The phase ends early where a source would be asked for more
    /// than `most[source]` draws in all, so it may be empty.
    void add_phase_within(std::vector<std::uint64_t> const& weights, std::uint64_t size,
                          std::span<std::uint64_t const> most) {
        auto const total = static_cast<std::uint64_t>(total_weight(weights));
        phases_.push_back({size_, weights});
        for (index const end = size_ + size; size_ < end && add_stretch(weights, total, end - size_, most);) {
        }
        if (phases_.back().start == size_) phases_.pop_back();
    }

    std::uint64_t size() const { return size_; }
    std::vector<phase> const& phases() const { return phases_; }
    bool has_cycle() const { return cycle_end_ != 0; }

    /// Each source's draws among the first `positions` positions.
    std::vector<std::uint64_t> draws_before(index positions) const {
        if (positions == size_) return drawn_;
        if (positions < cycle_end_) {
            std::vector<std::uint64_t> draws(drawn_.size());
            cycle_.count(positions, draws);
            return draws;
        }
        return stretch_at(positions)->draws_after(positions - stretch_at(positions)->start);
    }

    source_draw at(index position) const {
        return position < cycle_end_ ? cycle_.at(position) : stretch_at(position)->at(position);
    }

    /// Calls `visit(source_draw)` for `number` positions from `first` on.
    template <class Visit>
    void for_each(index first, std::uint64_t number, Visit visit) const {
        index const end = first + number;
        if (first < cycle_end_) cycle_.for_each(first, std::min(end, cycle_end_), visit);
        for (first = std::max(first, cycle_end_); first < end;) {
            auto const in = stretch_at(first);
            index const stop = in + 1 == stretches_.end() ? end : std::min(end, in[1].start);
            in->tree.for_each(first - in->start, stop - in->start,
                              [&visit, before = in->before.data()](source_draw drawn) {
                                  visit(source_draw{drawn.source, before[drawn.source] + drawn.ordinal});
                              });
            first = stop;
        }
    }

    std::uint64_t draws_of(std::size_t source) const { return drawn_[source]; }

    /// The first position at which a source is asked for more than `sizes[source]` draws.
    std::optional<index> first_overdraw(std::span<std::uint64_t const> sizes) const {
        if (fit(drawn_, sizes)) return std::nullopt;
        if (stretches_.empty() || !fit(stretches_.front().before, sizes)) return cycle_.first_overdraw(sizes);
        auto last = stretches_.end() - 1;
        index end = size_;
        for (; !fit(last->before, sizes); --last) end = last->start;
        return last->start + last->positions_within(sizes, end - last->start);
    }

private:
    static bool fit(std::vector<std::uint64_t> const& draws, std::span<std::uint64_t const> most) {
        return std::ranges::equal(draws, most, std::less_equal());
    }

    struct stretch {
        index start;
        /// Each source's earlier draws.
        std::vector<std::uint64_t> before;
        blend_tree tree;

        source_draw at(index position) const {
            auto const [source, ordinal] = tree.at(position - start);
            return {source, before[source] + ordinal};
        }

        std::vector<std::uint64_t> draws_after(std::uint64_t positions) const {
            std::vector<std::uint64_t> draws = before;
            tree.count(positions, draws);
            return draws;
        }

        /// The most positions after which the draws `fit`, which they do not after `fails`.
        std::uint64_t positions_within(std::span<std::uint64_t const> most, std::uint64_t fails) const {
            std::uint64_t fits = 0;
            while (fails - fits > 1) {
                std::uint64_t const middle = fits + (fails - fits) / 2;
                (fit(draws_after(middle), most) ? fits : fails) = middle;
            }
            return fits;
        }
    };

    std::vector<stretch>::const_iterator stretch_at(index position) const {
        return std::ranges::upper_bound(stretches_, position, {}, &stretch::start) - 1;
    }

    std::int64_t lag(std::size_t source) const {
        return static_cast<std::int64_t>((due_[source] - (uint128{drawn_[source]} << 64)) >>
                                         (64 - blend_tree::lag_bits));
    }

    /// Appends a tree, for at most `size` positions. A source that is far ahead of another is left out of it, until
    /// about one more draw is due to such sources. Then those furthest behind never lose a draw to those far ahead of
    /// them, which bounds all lags whatever the changes. Few schedules ever come to that.
    /// Returns false if `limits`, which may be empty, cut it short.
    bool add_stretch(std::vector<std::uint64_t> const& weights, std::uint64_t total, std::uint64_t size,
                     std::span<std::uint64_t const> limits = {}) {
        constexpr std::int64_t far = std::int64_t{4} << blend_tree::lag_bits;
        std::int64_t most = std::numeric_limits<std::int64_t>::min();
        for (std::size_t source = 0; source < weights.size(); ++source)
            if (weights[source] != 0) most = std::max(most, lag(source));
        std::vector<blend_tree::branch> leaves;
        std::uint64_t waiting = 0;
        for (std::uint32_t source = 0; source < weights.size(); ++source) {
            if (lag(source) < most - far)
                waiting += weights[source];
            else if (weights[source] != 0)
                leaves.push_back({weights[source], lag(source), source});
        }
        if (waiting != 0) size = std::min(size, total / waiting);
        stretches_.push_back({size_, drawn_, blend_tree(std::move(leaves))});
        bool const is_whole = limits.empty() || fit(stretches_.back().draws_after(size), limits);
        if (!is_whole) size = stretches_.back().positions_within(limits, size);
        stretches_.back().tree.count(size, drawn_);
        advance(weights, total, size);
        if (size == 0) stretches_.pop_back();
        return is_whole;
    }

    void advance(std::vector<std::uint64_t> const& weights, std::uint64_t total, std::uint64_t size) {
        for (std::size_t source = 0; source < weights.size(); ++source) {
            uint128 const draws = uint128{weights[source]} * size;
            due_[source] += (draws / total << 64) + (draws % total << 64) / total;
        }
        size_ += size;
    }

    std::vector<phase> phases_;
    blend_cycle cycle_;
    index cycle_end_ = 0;
    std::vector<stretch> stretches_;
    std::uint64_t size_ = 0;
    /// By source, over all positions: its draws, and the sum of its shares in units of 2^-64.
    std::vector<std::uint64_t> drawn_;
    std::vector<uint128> due_;
};

} // namespace dataparallel::detail
