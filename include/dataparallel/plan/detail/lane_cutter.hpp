#pragma once

#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/plan/detail/windowed_batches.hpp>

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Cuts one phase of a layout into stretches of which a planner makes equally many batches, nearly always to within
/// one. It knows the planner only by its counts: it plans each buffer once, and a few more windows for each cut.
class lane_cutter {
public:
    /// The phase is not empty, and `make` outlives the cutter.
    lane_cutter(interval phase, std::uint64_t lanes, std::uint64_t buffer, window_maker const& make)
        : phase_(phase), buffer_(std::min(buffer, ceil_div(phase.size(), lanes))), make_(make), starts_{phase.first} {
        for_each_window(phase_, [this](interval window, window_count const& counted) {
            starts_.push_back(window.end);
            work_before_.push_back(work_before_.back() + counted.batches * batch_work);
        });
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
    }

    /// End to end. Some may be empty.
    std::vector<interval> const& stretches() const { return stretches_; }

    /// Calls `visit(window, window_count)` for the windows that a lane plans its stretch in.
    template <class Visit>
    void for_each_window(interval stretch, Visit const& visit) {
        for (index place = stretch.first; place < stretch.end;) {
            interval const window = buffer_at(stretch, buffer_, place);
            auto known = counts_.find({window.first, window.end});
            if (known == counts_.end()) known = counts_.try_emplace({window.first, window.end}, *make_(window)).first;
            visit(window, known->second);
            place = window.end;
        }
    }

private:
    /// Work is counted in fractions of a batch, and taken to be spread evenly over each buffer.
    static constexpr std::uint64_t batch_work = 256;
    static constexpr int max_guesses = 8;
    static constexpr int max_attempts = 6;
    static constexpr std::uint64_t lanes_cut_again = 16;

    static std::uint64_t interpolate(std::vector<std::uint64_t> const& from, std::vector<std::uint64_t> const& to,
                                     std::uint64_t value) {
        if (value >= from.back()) return to.back();
        std::size_t const k = segment_of(from, value);
        return to[k] +
               static_cast<std::uint64_t>(uint128{value - from[k]} * (to[k + 1] - to[k]) / (from[k + 1] - from[k]));
    }

    std::uint64_t work_at(index place) const { return interpolate(starts_, work_before_, place); }

    std::uint64_t batches_in(interval stretch) {
        std::uint64_t batches = 0;
        for_each_window(stretch,
                        [&batches](interval /*window*/, window_count const& counted) { batches += counted.batches; });
        return batches;
    }

    /// `work` is that of the whole phase.
    void cut_remaining_lanes(std::uint64_t lanes, std::uint64_t work) {
        for (std::uint64_t left = lanes - stretches_.size(); left != 0; --left) {
            index const first = stretches_.empty() ? phase_.first : stretches_.back().end;
            std::uint64_t const share = (work - std::min(work, work_at(first))) / left;
            stretches_.push_back(
                {first, left == 1 ? phase_.end : end_of_lane(first, (share + batch_work / 2) / batch_work)});
        }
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
