#pragma once

#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/plan/detail/windowed_batches.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// How many of a window's last positions a planner would rather leave to the next, where they would open a batch.
using window_trimmer = std::function<std::uint64_t(order const&)>;

/// Cuts one phase of a layout into stretches of which a planner makes equally many batches, nearly always to within
/// one. It knows the planner only by its counts: it plans each buffer once, and a few more windows for each cut.
class lane_cutter {
public:
    /// The phase is not empty, `trim` may be, and `make` outlives the cutter.
    lane_cutter(lane_layout const& layout, interval phase, window_maker const& make, window_trimmer const& trim)
        : phase_(phase),
          buffer_(std::min(layout.buffer, ceil_div(phase.size(), layout.lanes))),
          make_(make),
          starts_{phase.first} {
        for (index end = phase.first + buffer_; end < phase.end; end += buffer_) {
            std::uint64_t const left = trim ? trim(slice(layout.samples, starts_.back(), end - starts_.back())) : 0;
            starts_.push_back(left <= buffer_ / 4 ? end - left : end);
        }
        starts_.push_back(phase.end);
        for (std::size_t k = 0; k + 1 < starts_.size(); ++k)
            work_before_.push_back(work_before_.back() + count_of({starts_[k], starts_[k + 1]}).batches * batch_work);

        std::uint64_t const lanes = layout.lanes;
        // Each cut makes up for the errors of those before, but nothing does so for the last lane. If that one is off,
        // the last few are cut again, as if there were that much more work or less.
        std::uint64_t work = work_before_.back();
        for (int attempt = 0; attempt < max_attempts; ++attempt) {
            stretches_.resize(attempt == 0 ? 0 : lanes - std::min(lanes, lanes_cut_again));
            cut_remaining_lanes(lanes, work);
            std::uint64_t all = 0;
            for (interval const stretch : stretches_) all += batches_in(stretch) * batch_work;
            std::uint64_t const last = batches_in(stretches_.back()) * batch_work;
            std::uint64_t const mean = all / lanes;
            if (last + batch_work > mean && last < mean + batch_work) break;
            work = work + last - std::min(work + last, mean);
        }
        shorten_long_lanes();
    }

    /// End to end. Some may be empty.
    std::vector<interval> const& stretches() const { return stretches_; }

    /// Calls `visit(window, window_count)` for the windows that a lane plans its stretch in.
    template <class Visit>
    void for_each_window(interval stretch, Visit const& visit) {
        for (index place = stretch.first; place < stretch.end;) {
            interval const window = window_at(stretch, place);
            visit(window, count_of(window));
            place = window.end;
        }
    }

private:
    /// Work is counted in fractions of a batch, and taken to be spread evenly over each buffer.
    static constexpr std::uint64_t batch_work = 256;
    static constexpr int max_guesses = 8;
    static constexpr int max_attempts = 6;
    static constexpr std::uint64_t lanes_cut_again = 16;
    static constexpr std::size_t max_shift_distance = 3;
    static constexpr int max_shifts = 32;

    static std::uint64_t interpolate(std::vector<std::uint64_t> const& from, std::vector<std::uint64_t> const& to,
                                     std::uint64_t value) {
        if (value >= from.back()) return to.back();
        std::size_t const k = segment_of(from, value);
        return to[k] +
               static_cast<std::uint64_t>(uint128{value - from[k]} * (to[k + 1] - to[k]) / (from[k + 1] - from[k]));
    }

    std::uint64_t work_at(index place) const { return interpolate(starts_, work_before_, place); }

    window_count const& count_of(interval window) {
        auto const known = counts_.find({window.first, window.end});
        return (known != counts_.end() ? known : counts_.try_emplace({window.first, window.end}, *make_(window)).first)
            ->second;
    }

    /// The window of `stretch` that holds `place`. Windows are the phase's buffers, so that most stay the same as a
    /// stretch's ends move. None ends within half a buffer of those, so that no lane starts or ends on a few samples.
    interval window_at(interval stretch, index place) const {
        auto const is_cut = [&](std::size_t k) {
            index const at = starts_[k];
            return at > stretch.first && at < stretch.end &&
                   std::min(at - stretch.first, stretch.end - at) >= ceil_div(buffer_, 2);
        };
        std::size_t first = segment_of(starts_, place);
        std::size_t end = first + 1;
        if (starts_[first] > stretch.first && !is_cut(first)) --first;
        if (starts_[end] < stretch.end && !is_cut(end)) ++end;
        return {is_cut(first) ? starts_[first] : stretch.first, is_cut(end) ? starts_[end] : stretch.end};
    }

    std::uint64_t batches_in(interval stretch) {
        std::uint64_t batches = 0;
        for_each_window(stretch,
                        [&batches](interval /*window*/, window_count const& counted) { batches += counted.batches; });
        return batches;
    }

    /// `work` is that of the whole phase. A lane's partial buffers add to it, by as much as they did in earlier lanes.
    void cut_remaining_lanes(std::uint64_t lanes, std::uint64_t work) {
        std::uint64_t done = 0;
        for (interval const stretch : stretches_) done += batches_in(stretch) * batch_work;
        for (std::uint64_t left = lanes - stretches_.size(); left != 0; --left) {
            index const first = stretches_.empty() ? phase_.first : stretches_.back().end;
            std::uint64_t const expected = work_at(first);
            std::uint64_t const added = (done - std::min(done, expected)) / (stretches_.size() + 1);
            std::uint64_t const share = (work - std::min(work, expected)) / left + added;
            stretches_.push_back(
                {first, left == 1 ? phase_.end : end_of_lane(first, (share + batch_work / 2) / batch_work)});
            done += batches_in(stretches_.back()) * batch_work;
        }
    }

    /// A lane that is longer than the mean, rounded up, would hand its last batches to another, whose rank would then
    /// read their blocks too. So the cuts between it and a shorter lane nearby are shifted.
    void shorten_long_lanes() {
        std::size_t const lanes = stretches_.size();
        std::uint64_t all = 0;
        for (interval const stretch : stretches_) all += batches_in(stretch);
        int shifts = 0;
        for (std::size_t lane = 0; lane < lanes; ++lane) {
            for (std::size_t k = 2; k <= 2 * max_shift_distance + 1 && shifts < max_shifts; ++k) {
                std::size_t const other = k % 2 == 0 ? lane + k / 2 : lane - k / 2; // Wraps before the first lane.
                std::uint64_t const own = batches_in(stretches_[lane]);
                if (own <= ceil_div(all, lanes)) break;
                if (other >= lanes || batches_in(stretches_[other]) + 2 > own) continue;
                ++shifts;
                shift_work(lane, other, all);
            }
        }
    }

    /// Moves the cuts between two lanes so that they share their batches evenly, unless that turns out no more even.
    void shift_work(std::size_t longer, std::size_t shorter, std::uint64_t& all) {
        std::size_t const first = std::min(longer, shorter);
        auto const lanes = std::span(stretches_).subspan(first, std::max(longer, shorter) - first + 1);
        std::vector<interval> shifted;
        std::uint64_t const pair = batches_in(lanes.front()) + batches_in(lanes.back());
        std::uint64_t sum = all;
        uint128 squares_before = 0;
        uint128 squares_after = 0;
        for (interval const& lane : lanes) {
            index const start = shifted.empty() ? lane.first : shifted.back().end;
            std::uint64_t const before = batches_in(lane);
            index end = lanes.back().end;
            if (&lane != &lanes.back()) end = std::min(end, end_of_lane(start, shifted.empty() ? pair / 2 : before));
            std::uint64_t const after = batches_in(shifted.emplace_back(interval{start, end}));
            sum = sum + after - before;
            squares_before += uint128{before} * before;
            squares_after += uint128{after} * after;
        }
        if (squares_after >= squares_before) return;
        std::ranges::copy(shifted, lanes.begin());
        all = sum;
    }

    /// An end at which the lane has `wanted` batches or, if there is none, the nearer of those to either side.
    index end_of_lane(index first, std::uint64_t wanted) {
        struct trial {
            index end;
            std::uint64_t batches;
        };
        trial low{first, 0};
        trial high{phase_.end + 1, no_limit.value()};
        trial last = low;
        for (int guesses = 0; last.batches != wanted; ++guesses) {
            if (high.end - low.end == 1) return wanted - low.batches <= high.batches - wanted ? low.end : high.end;
            std::uint64_t const aim = work_at(last.end) + wanted * batch_work;
            index const guess = interpolate(work_before_, starts_, aim - std::min(aim, last.batches * batch_work));
            bool const bisects = guesses >= max_guesses || guess <= low.end || guess >= high.end;
            last.end = bisects ? low.end + (high.end - low.end) / 2 : guess;
            last.batches = batches_in({first, last.end});
            (last.batches < wanted ? low : high) = last;
        }
        return last.end;
    }

    interval phase_;
    std::uint64_t buffer_;
    window_maker const& make_;
    /// Where each buffer of the whole phase starts and the work before it, and then the same of the phase's end.
    std::vector<index> starts_;
    std::vector<std::uint64_t> work_before_{0};
    std::map<std::pair<index, index>, window_count> counts_;
    std::vector<interval> stretches_;
};

} // namespace dataparallel::detail
