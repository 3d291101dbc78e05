#pragma once

// A phase is the run of an order's positions from one change of a blend's weights to the next.

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/order/detail/buffered_source.hpp>
#include <dataparallel/order/order.hpp>

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// The part of [0, size) that holds `position`, where the ascending `changes` cut it.
inline interval phase_at(std::span<index const> changes, std::uint64_t size, index position) {
    auto const next = std::ranges::upper_bound(changes, position);
    return {next == changes.begin() ? 0 : next[-1], next == changes.end() ? size : *next};
}

inline interval phase_at(order const& samples, index position) {
    return phase_at(samples.changes(), samples.size(), position);
}

/// One order or more, end to end.
class joined_source final : public buffered_source {
public:
    /// `starts` has the positions before each part, and then all. The digest also covers `origin`.
    joined_source(std::vector<order> parts, std::vector<index> starts, order origin)
        : buffered_source(starts.back()),
          parts_(std::move(parts)),
          starts_(std::move(starts)),
          origin_(std::move(origin)),
          is_buffered_(std::ranges::all_of(parts_, [](order const& part) { return part.source().buffered(); })) {}

    void gather(std::span<index> positions) const override {
        for (index& position : positions) {
            std::size_t const k = segment_of(starts_, position);
            position = parts_[k].source().at(position - starts_[k]);
        }
    }

    void fill(index first, std::span<index> out) const override {
        for_each_part({first, first + out.size()}, [&](order_source const& part, index start, interval within) {
            part.fill(within.first, out.subspan(start + within.first - first, within.size()));
        });
    }

    std::uint64_t digest() const override {
        detail::digest all;
        all.add("joined").add(origin_.source().digest());
        for (order const& part : parts_) all.add(part.size()).add(part.source().digest());
        return all.value();
    }

    std::uint64_t index_limit() const override {
        std::uint64_t limit = 0;
        for (order const& part : parts_) limit = std::max(limit, part.source().index_limit());
        return limit;
    }

    lane_shape lanes() const override { return parts_.front().source().lanes(); }
    buffered_source const* buffered() const override { return is_buffered_ ? this : nullptr; }

    void find_buffers(interval positions, std::vector<interval>& buffers) const override {
        for_each_part(positions, [&](order_source const& part, index start, interval within) {
            std::size_t const known = buffers.size();
            part.buffered()->find_buffers(within, buffers);
            for (interval& found : std::span(buffers).subspan(known)) found = {start + found.first, start + found.end};
        });
    }

    void find_samples(interval buffer, std::vector<interval>& runs) const override {
        for_each_part(buffer, [&](order_source const& part, index /*start*/, interval within) {
            part.buffered()->find_samples(within, runs);
        });
    }

private:
    template <class Visit>
    void for_each_part(interval positions, Visit const& visit) const {
        while (positions.first < positions.end) {
            std::size_t const k = segment_of(starts_, positions.first);
            index const end = std::min(positions.end, starts_[k + 1]);
            visit(parts_[k].source(), starts_[k], interval{positions.first - starts_[k], end - starts_[k]});
            positions.first = end;
        }
    }

    std::vector<order> parts_;
    std::vector<index> starts_;
    order origin_;
    bool is_buffered_;
};

/// Joins `adapt(part, first)` for the phases of `base`, each of which starts at its `first`. They stay phases.
template <class Adapt>
order join_phases(order const& base, Adapt const& adapt, std::shared_ptr<order_source const> in_1_0) {
    std::vector<order> parts;
    std::vector<index> starts{0};
    index first = 0;
    do {
        interval const phase = phase_at(base, first);
        parts.push_back(adapt(slice(base, first, phase.size()), first));
        starts.push_back(checked_add(starts.back(), parts.back().size(), "the size of an order"));
        first = phase.end;
    } while (first < base.size());
    auto const joined = std::make_shared<joined_source>(std::move(parts), starts, base);
    return base.has_schedule() ? order(joined, {std::move(starts), std::move(in_1_0)}) : order(joined);
}

/// `adapt` of the order that release 1.0 had in place of `base`. Null if there is none.
template <class Adapt>
std::shared_ptr<order_source const> adapted_in_1_0(order const& base, Adapt const& adapt) {
    return base.source_in_1_0() ? adapt(order(base.source_in_1_0())).shared_source() : nullptr;
}

/// What every adaptor that moves samples goes through: `adapt(base, 0)`, or each phase apart if `base` has a schedule.
template <class Adapt>
order adapt_by_phase(order const& base, Adapt const& adapt) {
    if (!base.has_schedule()) return adapt(base.kept(), 0);
    return join_phases(base, adapt, adapted_in_1_0(base, [&](order const& whole) { return adapt(whole, 0); }));
}

/// A `slice` that keeps the changes within it.
inline order slice_with_schedule(order const& base, index first, std::uint64_t size) {
    auto const cut = [=](order const& whole) { return slice(whole, first, size); };
    order const part = cut(base);
    std::vector<index> changes;
    for (index const position : base.changes()) changes.push_back(position - std::min(position, first));
    return {part.shared_source(),
            {std::move(changes), base.is_as_in_1_0() ? part.shared_source() : adapted_in_1_0(base, cut)}};
}

} // namespace dataparallel::detail
