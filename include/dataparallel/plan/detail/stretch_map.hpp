#pragma once

#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/order/detail/source.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace dataparallel::detail {

/// The same numbers in intervals that ascend, are apart and are not empty.
inline std::vector<interval> merged(std::vector<interval> all) {
    std::ranges::sort(all, {}, &interval::first);
    std::size_t kept = 0;
    for (interval const part : all) {
        if (part.size() == 0) continue;
        if (kept != 0 && part.first <= all[kept - 1].end)
            all[kept - 1].end = std::max(all[kept - 1].end, part.end);
        else
            all[kept++] = part;
    }
    all.resize(kept);
    return all;
}

/// Intervals of values, end to end: it maps the positions 0, 1, 2, ... to them.
class stretch_map {
public:
    void append(interval values) {
        if (values.size() == 0) return;
        if (!firsts_.empty() && stretch(firsts_.size() - 1).end == values.first) {
            starts_.back() += values.size();
        } else {
            firsts_.push_back(values.first);
            starts_.push_back(size() + values.size());
        }
    }

    std::uint64_t size() const { return starts_.back(); }

    /// It must have a stretch.
    interval last_stretch() const { return stretch(firsts_.size() - 1); }

    index operator[](index position) const {
        std::size_t const k = firsts_.size() == 1 ? 0 : segment_of(starts_, position);
        return firsts_[k] + (position - starts_[k]);
    }

    /// Calls `visit(interval)` for the values at some positions.
    template <class Visit>
    void for_values(interval positions, Visit const& visit) const {
        if (positions.size() == 0) return;
        for (std::size_t k = segment_of(starts_, positions.first); positions.size() != 0; ++k) {
            index const first = firsts_[k] + (positions.first - starts_[k]);
            std::uint64_t const taken = std::min(positions.end, starts_[k + 1]) - positions.first;
            visit(interval{first, first + taken});
            positions.first += taken;
        }
    }

    /// Calls `visit(interval)` for the positions that hold some values. It looks at every stretch.
    template <class Visit>
    void for_positions(interval values, Visit const& visit) const {
        for (std::size_t k = 0; k < firsts_.size(); ++k) {
            index const first = std::max(values.first, firsts_[k]);
            index const end = std::min(values.end, stretch(k).end);
            if (first < end) visit(interval{starts_[k] + (first - firsts_[k]), starts_[k] + (end - firsts_[k])});
        }
    }

    /// How many of its values, which must ascend, are below `value`.
    std::uint64_t size_below(index value) const {
        auto const k = static_cast<std::size_t>(std::ranges::lower_bound(firsts_, value) - firsts_.begin());
        return k == 0 ? 0 : std::min(starts_[k], starts_[k - 1] + (value - firsts_[k - 1]));
    }

    /// `positions` are `merged`.
    stretch_map without(std::vector<interval> const& positions) const {
        stretch_map rest;
        auto const keep = [&rest](interval values) { rest.append(values); };
        index next = 0;
        for (interval const gone : positions) {
            for_values({next, gone.first}, keep);
            next = gone.end;
        }
        for_values({next, size()}, keep);
        return rest;
    }

private:
    interval stretch(std::size_t k) const { return {firsts_[k], firsts_[k] + (starts_[k + 1] - starts_[k])}; }

    /// The position of each stretch, and then the size.
    std::vector<index> starts_{0};
    std::vector<index> firsts_;
};

} // namespace dataparallel::detail
