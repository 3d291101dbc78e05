#pragma once

// Lanes keep each rank on its own part of the data. An order with lanes lays its samples out so that neighbours are
// stored together. Whatever forms batches gives each lane one stretch of each phase of that layout, and a lane works
// through its stretch a buffer at a time. A place is an offset in the layout.

#include <dataparallel/order/detail/buffer_shuffle.hpp>
#include <dataparallel/order/detail/phases.hpp>
#include <dataparallel/order/order.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline constexpr std::uint64_t max_order_lanes = std::uint64_t{1} << 20;

struct lane_layout {
    /// The sample at each place, with any changes of weights.
    order samples;
    std::uint64_t lanes = 1;
    /// The places in a buffer, at least one.
    std::uint64_t buffer = 1;
    /// Buffers are shuffled if it is set.
    std::optional<std::uint64_t> key{};

    lane_layout with(order other) const { return {std::move(other), lanes, buffer, key}; }

    /// Of the phases before the place `end`, and of how they are cut and shuffled.
    order_prefix prefix(index end) const {
        order_prefix found = samples.source().prefix(end);
        digest all;
        all.add("lanes")
            .add(found.digest)
            .add(end)
            .add(lanes)
            .add(std::min(buffer, samples.size()))
            .add(key.value_or(0));
        for (index const change : samples.changes())
            if (change < end) all.add(change);
        return {all.value(), found.index_limit};
    }
};

/// The buffer that holds `place`, where `stretch` is cut evenly into the fewest that have at most `most` places.
inline interval buffer_at(interval stretch, std::uint64_t most, index place) {
    std::uint64_t const buffers = ceil_div(stretch.size(), most);
    auto const start = [&](uint128 number) {
        return stretch.first + static_cast<index>((number * stretch.size() + buffers - 1) / buffers);
    };
    uint128 const number = uint128{place - stretch.first} * buffers / stretch.size();
    return {start(number), start(number + 1)};
}

/// How many of the first `positions` positions the lanes below `lane` give.
inline std::uint64_t positions_before(lane_shape shape, std::uint64_t lane, std::uint64_t positions) {
    std::uint64_t const round = shape.lanes * shape.run;
    return positions / round * shape.run * lane + std::min(positions % round, lane * shape.run);
}

/// A layout's lanes, which take turns to give `run` positions. Each one's stretch is as long as its turns need.
class laned_source final : public order_source {
public:
    laned_source(lane_layout given, std::uint64_t run)
        : order_source(given.samples.size()),
          layout_(std::make_shared<lane_layout>(std::move(given))),
          shape_{layout_->lanes, std::min(run, std::max<std::uint64_t>(size(), 1))},
          buffer_(std::min(layout_->buffer, std::max<std::uint64_t>(size(), 1))) {
        if (shape_.lanes > max_order_lanes)
            fail<config_error>("an order of ", shape_.lanes, " lanes is past the limit of ", max_order_lanes);
        if (uint128{shape_.lanes} * shape_.run > max_order_size)
            fail<config_error>(shape_.lanes, " lanes times a batch's size of ", run, " are past the limit of ",
                               max_order_size);
        if (auto const& key = layout_->key) {
            shape_.buffer = std::min(buffer_, size() / shape_.lanes + shape_.run);
            shuffle_.emplace(shape_.buffer, *key);
        }
    }

    void gather(std::span<index> positions) const override {
        for (index& position : positions) find_places(position, {&position, 1});
        layout_->samples.source().gather(positions);
    }

    void fill(index first, std::span<index> out) const override {
        for (std::size_t done = 0; done < out.size();) done += find_places(first + done, out.subspan(done));
        layout_->samples.source().gather(out);
    }

    std::uint64_t digest() const override {
        detail::digest all;
        all.add("lanes").add(layout_->samples.source().digest()).add(shape_.lanes).add(shape_.run).add(buffer_);
        for (index const change : layout_->samples.changes()) all.add(change);
        return all.add(layout_->key.value_or(0)).value();
    }

    /// Lanes are cut from a whole phase, so all of the last one counts.
    order_prefix prefix(std::uint64_t positions) const override {
        index const end = positions == 0 ? 0 : phase_at(layout_->samples, positions - 1).end;
        order_prefix found = layout_->prefix(end);
        found.digest = digest_of(found.digest, shape_.run, std::min(buffer_, size() / shape_.lanes + shape_.run));
        return found;
    }

    /// The places that the first `positions` positions hold, in no sequence.
    std::vector<interval> places_before(std::uint64_t positions) const {
        if (positions == size()) return {{0, positions}};
        interval const phase = phase_at(layout_->samples, positions);
        std::vector<interval> places{{0, phase.first}};
        for (std::uint64_t lane = 0; lane < shape_.lanes; ++lane) {
            interval const stretch = stretch_of(lane, phase);
            index const next = stretch.first + (given_by(lane, positions) - given_by(lane, phase.first));
            interval const open =
                shuffle_ && next < stretch.end ? buffer_at(stretch, buffer_, next) : interval{next, next};
            places.push_back({stretch.first, open.first});
            std::vector<index> offsets(next - open.first);
            if (shuffle_ && !offsets.empty()) shuffle_->fill(open, 0, offsets);
            for (index const offset : offsets) places.push_back({open.first + offset, open.first + offset + 1});
        }
        return places;
    }

    std::uint64_t index_limit() const override { return layout_->samples.source().index_limit(); }
    bool is_permutation() const override { return layout_->samples.source().is_permutation(); }
    lane_shape lanes() const override { return shape_; }
    std::shared_ptr<lane_layout const> layout() const override { return layout_; }

private:
    std::uint64_t given_by(std::uint64_t lane, std::uint64_t positions) const {
        return positions_before(shape_, lane + 1, positions) - positions_before(shape_, lane, positions);
    }

    interval stretch_of(std::uint64_t lane, interval phase) const {
        auto const start_of = [&](std::uint64_t number) {
            return phase.first +
                   (positions_before(shape_, number, phase.end) - positions_before(shape_, number, phase.first));
        };
        return {start_of(lane), start_of(lane + 1)};
    }

    /// Writes the places of the positions from `first` on that draw from one buffer, and returns their number.
    std::size_t find_places(index first, std::span<index> out) const {
        std::uint64_t const lane = first / shape_.run % shape_.lanes;
        interval const phase = phase_at(layout_->samples, first);
        interval const stretch = stretch_of(lane, phase);
        index place = stretch.first + (given_by(lane, first) - given_by(lane, phase.first));
        interval const buffer = buffer_at(stretch, buffer_, place);
        out = out.first(std::min({std::uint64_t{out.size()}, shape_.run - first % shape_.run, buffer.end - place}));
        if (shuffle_) {
            shuffle_->fill(buffer, place - buffer.first, out);
            for (index& offset : out) offset += buffer.first;
        } else {
            for (index& next : out) next = place++;
        }
        return out.size();
    }

    std::shared_ptr<lane_layout const> layout_;
    lane_shape shape_;
    std::uint64_t buffer_;
    std::optional<buffer_shuffle> shuffle_;
};

/// The order in which the lanes take turns to give `run` positions.
inline order laned(lane_layout const& layout, std::uint64_t run = 1) {
    std::span<index const> const changes = layout.samples.changes();
    return {std::make_shared<laned_source>(layout, run), std::vector<index>(changes.begin(), changes.end())};
}

/// The layout that an adaptor works on and passes on. Null without lanes, and for a block shuffle with a `batch_size`,
/// of which adaptors make what release 1.0 made.
inline std::shared_ptr<lane_layout const> layout_of(order const& samples) {
    return samples.source().lanes().is_fixed ? nullptr : samples.source().layout();
}

/// An order's samples by place if it has such a layout, and by position otherwise.
inline order laid_out(order const& samples) {
    auto const layout = layout_of(samples);
    return layout ? layout->samples : samples;
}

/// Gives `adapted`, which was made of `laid_out(base)`, the lanes of `base`.
inline order with_lanes_of(order const& base, order const& adapted) {
    auto const layout = layout_of(base);
    return layout ? laned(layout->with(adapted)) : adapted;
}

/// For the adaptors that draw from anywhere in an order; `who` names one.
inline void refuse_lanes(order const& base, std::string_view who) {
    if (auto const layout = layout_of(base))
        fail<config_error>(who, ": the order has ", layout->lanes, " lanes, and every rank would read from all of ",
                           "them; leave out ", who, ", or use one lane");
}

} // namespace dataparallel::detail
