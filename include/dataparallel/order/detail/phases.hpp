#pragma once

// A phase is the run of an order's positions from one change of a blend's weights to the next.

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/search.hpp>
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
class joined_source final : public order_source {
public:
    /// `starts` has the positions before each part, and then all. The digest also covers `origin`.
    joined_source(std::vector<order> parts, std::vector<index> starts, order origin)
        : order_source(starts.back()),
          parts_(std::move(parts)),
          starts_(std::move(starts)),
          origin_(std::move(origin)) {}

    void gather(std::span<index> positions) const override {
        for (index& position : positions) {
            std::size_t const k = segment_of(starts_, position);
            position = parts_[k].source().at(position - starts_[k]);
        }
    }

    void fill(index first, std::span<index> out) const override {
        while (!out.empty()) {
            std::size_t const k = segment_of(starts_, first);
            std::span<index> const part = out.first(std::min<std::uint64_t>(out.size(), starts_[k + 1] - first));
            parts_[k].source().fill(first - starts_[k], part);
            first += part.size();
            out = out.subspan(part.size());
        }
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

private:
    std::vector<order> parts_;
    std::vector<index> starts_;
    order origin_;
};

/// Joins `adapt(part)` for the phases of `base`. They stay phases.
template <class Adapt>
order join_phases(order const& base, Adapt const& adapt) {
    std::vector<order> parts;
    std::vector<index> starts{0};
    index first = 0;
    do {
        interval const phase = phase_at(base, first);
        parts.push_back(adapt(slice(base, first, phase.size())));
        starts.push_back(checked_add(starts.back(), parts.back().size(), "the size of an order"));
        first = phase.end;
    } while (first < base.size());
    auto const joined = std::make_shared<joined_source>(std::move(parts), starts, base);
    return {joined, std::move(starts)};
}

/// A `slice` that keeps the changes within it.
inline order slice_with_schedule(order const& base, index first, std::uint64_t size) {
    std::vector<index> changes;
    for (index const position : base.changes()) changes.push_back(position - std::min(position, first));
    return {slice(base, first, size).shared_source(), std::move(changes)};
}

} // namespace dataparallel::detail
