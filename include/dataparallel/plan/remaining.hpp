#pragma once

#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {

/// What becomes of a split sample of which only some pieces are left.
enum class partly_done {
    /// Throw `data_error`, naming the sample.
    error,
    /// Keep the sample, whose pieces that are done then come again.
    repeat,
    /// Leave it out, and with it the pieces that are not done.
    drop
};

/// What `remaining` does where a split sample is half done.
struct remaining_options {
    /// For a sample of which only some pieces are done.
    dataparallel::partly_done partly_done = dataparallel::partly_done::error;
};

namespace detail {

/// Stretches of another order, end to end.
class stretches_source final : public order_source {
public:
    struct stretch {
        index start;      ///< Here.
        index base_start; ///< In the other order.
    };

    stretches_source(order base, std::vector<stretch> stretches, std::uint64_t size)
        : order_source(size), base_(std::move(base)), stretches_(std::move(stretches)) {}

    void gather(std::span<index> positions) const override {
        for (index& position : positions) {
            stretch const& in = std::ranges::upper_bound(stretches_, position, {}, &stretch::start)[-1];
            position += in.base_start - in.start;
        }
        base_.source().gather(positions);
    }

    std::uint64_t index_limit() const override { return base_.source().index_limit(); }
    std::uint64_t digest() const override {
        detail::digest all;
        all.add("remaining").add(base_.source().digest()).add(size());
        for (stretch const& part : stretches_) all.add(part.start).add(part.base_start);
        return all.value();
    }

private:
    order base_;
    std::vector<stretch> stretches_;
};

/// Calls `visit(first, end, is_left)` for the runs of batches that are done or skipped, and those that are left.
template <class Visit>
void for_each_batch_run(plan const& rest, Visit&& visit) {
    plan_state const& state = rest.state();
    std::uint64_t next = state.extent(rest.start()).first_batch;
    visit(0, next, false);
    for (step_range const& gap : state.skipped) {
        std::uint64_t const first = std::max(next, state.extent(gap.first).first_batch);
        std::uint64_t const end = std::max(next, state.extent(gap.end).first_batch);
        visit(next, first, true);
        visit(first, end, false);
        next = end;
    }
    visit(next, state.list->size(), true);
}

inline order remaining_runs(plan const& rest, order const& base) {
    batch_list const& list = *rest.state().list;
    std::vector<stretches_source::stretch> stretches;
    std::uint64_t size = 0;
    std::span<change_place const> ahead = rest.state().changes;
    std::vector<index> changes;
    for_each_batch_run(rest, [&](std::uint64_t first, std::uint64_t end, bool is_left) {
        if (!is_left || first == end) return;
        for (; !ahead.empty() && end > ahead[0].batch; ahead = ahead.subspan(1))
            changes.push_back(
                size + (first > ahead[0].batch ? 0 : list.samples(first, ahead[0].batch - first) + ahead[0].entry));
        stretches.push_back({size, list.locate(first).first});
        size += list.samples(first, end - first);
    });
    auto const left = std::make_shared<stretches_source>(base, std::move(stretches), size);
    return {left, std::move(changes)};
}

template <class Visit>
void for_each_piece(plan const& rest, Visit&& visit) {
    plan_state const& state = rest.state();
    for_each_batch_run(rest, [&](std::uint64_t first, std::uint64_t end, bool is_left) {
        for (; first < end; ++first)
            for (piece const part : state.batch(first).pieces()) visit(part, is_left);
    });
}

/// How often each split sample is to come again. An order may hold a sample several times, so this compares the
/// numbers of its pieces that are left at each offset.
inline std::map<index, std::uint64_t> copies_of_split_samples(plan const& rest, partly_done choice) {
    std::map<index, std::map<index, std::uint64_t>> left_at_offset;
    for_each_piece(rest, [&](piece const& part, bool is_left) {
        if (part.offset != 0) left_at_offset[part.sample][part.offset] += is_left ? 1 : 0;
    });
    for_each_piece(rest, [&](piece const& part, bool is_left) {
        if (part.offset == 0 && left_at_offset.contains(part.sample)) left_at_offset[part.sample][0] += is_left ? 1 : 0;
    });
    std::map<index, std::uint64_t> copies;
    for (auto const& [sample, left] : left_at_offset) {
        auto const [least, most] = std::ranges::minmax(left | std::views::values);
        if (least != most && choice == partly_done::error)
            fail<data_error>("remaining: sample ", sample,
                             " was split and only some of its pieces are done; set partly_done to repeat or drop");
        copies[sample] = choice == partly_done::repeat ? most : least;
    }
    return copies;
}

/// The places of a layout that hold the samples in `left`. Of a sample's copies it takes the latest.
inline order remaining_places(order const& places, std::vector<index> left) {
    std::ranges::sort(left);
    std::vector<std::uint32_t> taken(left.size()); // By the first entry of each sample.
    std::vector<index> samples(left.size());
    std::size_t unfilled = samples.size();
    std::span<index const> ahead = places.changes();
    std::vector<index> changes;
    for_each_block(places.size(), [&](index from_end, std::span<index> block) {
        index const first = places.size() - from_end - block.size();
        places.source().fill(first, block);
        for (std::size_t k = block.size(); k-- != 0;) {
            auto const copies = std::ranges::equal_range(left, block[k]);
            auto const entry = static_cast<std::size_t>(copies.begin() - left.begin());
            if (!copies.empty() && taken[entry] < copies.size()) {
                ++taken[entry];
                samples[--unfilled] = block[k];
            }
            if (ahead.empty() || ahead.back() != first + k) continue;
            changes.push_back(unfilled);
            ahead = ahead.first(ahead.size() - 1);
        }
    });
    return {std::make_shared<listed_source>(column(std::move(samples))), std::move(changes)};
}

} // namespace detail

/// The samples of a resumed plan's steps and of its dropped tail, in the plan's sequence. Plan anew from them to change
/// the batching in mid-epoch. It takes constant memory for a `batch` plan, and 8 bytes a sample otherwise.
/// Lanes are kept, and with them the sequence of the blocks rather than that of the batches.
[[nodiscard]] inline order remaining(plan const& rest, remaining_options const& options = {}) {
    detail::plan_state const& state = rest.state();
    if (state.lost_layout)
        detail::fail<config_error>("remaining: a stored plan does not know the blocks of its ", state.lanes,
                                   " lanes; make the plan again, which takes the same checkpoint");
    if (state.context.runs_of && !state.balanced && !state.layout)
        return detail::remaining_runs(rest, order(state.context.runs_of));
    std::map<index, std::uint64_t> copies;
    if (state.list->lost().split_samples != 0) copies = detail::copies_of_split_samples(rest, options.partly_done);
    std::vector<index> samples;
    std::span<detail::change_place const> ahead = state.changes;
    std::vector<index> changes;
    detail::for_each_batch_run(rest, [&](std::uint64_t first, std::uint64_t end, bool is_left) {
        for (; is_left && first < end; ++first) {
            for (; !ahead.empty() && ahead[0].batch <= first; ahead = ahead.subspan(1))
                changes.push_back(samples.size() + (first > ahead[0].batch ? 0 : ahead[0].entry));
            for (index const sample : state.batch(first)) {
                if (auto const split = copies.find(sample); split != copies.end()) {
                    if (split->second == 0) continue;
                    --split->second;
                }
                samples.push_back(sample);
            }
        }
    });
    if (state.layout)
        return detail::laned(state.layout->with(detail::remaining_places(state.layout->samples, std::move(samples))));
    auto const left = std::make_shared<detail::listed_source>(column(std::move(samples)));
    return {left, std::move(changes)};
}

} // namespace dataparallel
