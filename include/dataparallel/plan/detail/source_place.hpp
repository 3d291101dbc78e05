#pragma once

// A source of a run is an endless row of units: its passes, end to end. A unit is a token in a run of rows, and
// otherwise a document. The source's place is the set of units that it has not given yet.

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/plan/detail/run_history.hpp>
#include <dataparallel/plan/detail/stretch_map.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// No source has more units, and no stage draws more.
inline constexpr std::uint64_t max_run_units = std::uint64_t{1} << 62;

/// Passes over the same items, from one unit to the next span.
struct pass_span {
    index first_unit = 0;
    std::uint64_t first_pass = 0;
    /// Positions in the source's items.
    interval items{};
    /// In each pass.
    std::uint64_t units = 0;
    std::uint64_t seed = 0;
    std::uint64_t block_size = 0;
    /// Whether it is only the end of a pass: the items that were added while that pass ran.
    bool is_addition = false;
};

struct unit_place {
    std::size_t span = 0;
    std::uint64_t pass = 0;
    /// Within the span's part of the pass.
    std::uint64_t offset = 0;
};

class source_place {
public:
    source_place() { left_.append({0, 2 * max_run_units}); }

    /// New items end the pass that the source is in, and any later one that a window or a lane has begun. All else
    /// applies from the first pass that has not begun.
    void change_to(source_version const& version, bool has_rows) {
        pass_span next{
            0, 0, {0, version.items}, has_rows ? version.tokens : version.items, version.seed, version.block_size};
        if (units_given() == 0) {
            spans_.clear();
        } else {
            next.first_pass = locate(left_.last_stretch().first - 1).pass + 1;
            if (next.units > spans_.back().units)
                add_to_passes({locate(units_given() - 1).pass, next.first_pass}, next);
            next.first_unit = start_of_pass(next.first_pass);
            if (spans_.back().first_pass == next.first_pass) spans_.pop_back();
        }
        spans_.push_back(next);
        version_ = version;
    }

    /// `positions` are of `left()`, and `merged`.
    void give(std::vector<interval> const& positions) {
        if (!positions.empty()) left_ = left_.without(positions);
    }

    /// The units that it has not given, ascending.
    stretch_map const& left() const { return left_; }
    std::uint64_t units_given() const { return 2 * max_run_units - left_.size(); }
    source_version const& version() const { return version_; }
    std::vector<pass_span> const& spans() const { return spans_; }

    /// The source must not be empty.
    unit_place locate(index unit) const {
        auto const k = static_cast<std::size_t>(std::ranges::upper_bound(spans_, unit, {}, &pass_span::first_unit) -
                                                spans_.begin() - 1);
        pass_span const& span = spans_[k];
        std::uint64_t const offset = unit - span.first_unit;
        if (offset < span.units) return {k, span.first_pass, offset};
        return {k, span.first_pass + offset / span.units, offset % span.units};
    }

    /// At most `max_run_units`.
    index start_of_pass(std::uint64_t pass) const {
        auto span = std::ranges::upper_bound(spans_, pass, {}, &pass_span::first_pass) - 1;
        while (span->is_addition) --span;
        return static_cast<index>(
            std::min<uint128>(max_run_units, span->first_unit + uint128{pass - span->first_pass} * span->units));
    }

    /// The passes that so many units make.
    double passes_in(std::uint64_t units) const {
        if (units == 0) return 0;
        std::uint64_t const pass = locate(units - 1).pass;
        index const start = start_of_pass(pass);
        return static_cast<double>(pass) +
               static_cast<double>(units - start) / static_cast<double>(start_of_pass(pass + 1) - start);
    }

    /// Its documents' mean length, in units of 2^-16.
    uint128 mean_length() const {
        return (uint128{version_.tokens} << 16) / std::max<std::uint64_t>(1, version_.items);
    }

    /// In so many documents of the mean length.
    std::uint64_t tokens_in(std::uint64_t documents) const {
        return static_cast<std::uint64_t>(uint128{documents} * version_.tokens /
                                          std::max<std::uint64_t>(1, version_.items));
    }

private:
    /// Inserts what `grown` has more at the end of each of some passes, after which none has begun.
    void add_to_passes(interval passes, pass_span grown) {
        pass_span added = grown;
        added.items.first = spans_.back().items.end;
        added.units -= spans_.back().units;
        added.is_addition = true;
        std::vector<pass_span> spans(spans_.begin(),
                                     std::ranges::lower_bound(spans_, passes.first, {}, &pass_span::first_pass));
        stretch_map left;
        index unit = start_of_pass(passes.first);
        std::uint64_t shift = 0;
        auto const keep = [&](interval units) {
            left_.for_values({left_.size_below(units.first), left_.size_below(units.end)},
                             [&](interval kept) { left.append({kept.first + shift, kept.end + shift}); });
        };
        keep({0, unit});
        for (std::uint64_t pass = passes.first; pass < passes.end; ++pass, shift += added.units) {
            index const end = start_of_pass(pass + 1);
            keep({unit, end});
            for (; unit < end; unit += spans.back().units) {
                spans.push_back(spans_[locate(unit).span]);
                spans.back().first_unit = unit + shift;
                spans.back().first_pass = pass;
            }
            added.first_unit = end + shift;
            added.first_pass = pass;
            spans.push_back(added);
            left.append({added.first_unit, added.first_unit + added.units});
        }
        grown.first_unit = unit + shift;
        spans.push_back(grown);
        left.append({grown.first_unit, 2 * max_run_units});
        spans_ = std::move(spans);
        left_ = std::move(left);
    }

    source_version version_;
    std::vector<pass_span> spans_;
    stretch_map left_;
};

/// Where a run stands at the start of a stage.
struct run_place {
    /// As the history lists them.
    std::vector<source_place> sources;
    /// Unless it has rows, they are counted by each source's mean length.
    std::uint64_t tokens = 0;
    /// For each source, how far short stages have left it behind its share, in the units of `blend_tree`.
    std::vector<std::int64_t> lags;
};

} // namespace dataparallel::detail
