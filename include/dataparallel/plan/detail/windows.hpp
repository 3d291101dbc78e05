#pragma once

#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/plan/detail/length_rules.hpp>
#include <dataparallel/plan/detail/window_cache.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline constexpr std::uint64_t max_windows = std::uint64_t{1} << 26;

/// Makes the batches of all samples of an order.
using window_planner = std::function<std::shared_ptr<batch_list const>(order const&)>;

/// Plans `window` positions at a time: each window once to count its batches, and again when it is read.
class windowed_batches final : public batch_list {
public:
    windowed_batches(order samples, std::uint64_t window, std::uint64_t step_width, window_planner planner)
        : samples_(std::move(samples)), window_(window), planner_(std::move(planner)) {
        for (std::uint64_t number = 0; number * window_ < samples_.size(); ++number) {
            auto const batches = plan_window(number);
            first_batch_.push_back(first_batch_.back() + batches->size());
            lost_ += batches->lost();
            window_digests_.push_back(combined(batches->digests()));
            digests_ = {samples_.size(), digest_of(digests_.order, batches->digests().order),
                        digest_of(digests_.lengths, batches->digests().lengths)};
        }
        // A step is read several times, for its counts and its batches, so all of its windows must stay.
        for (std::size_t start = 1, end = 1; start < first_batch_.size(); ++start) {
            while (end < first_batch_.size() && first_batch_[end] < first_batch_[start] + step_width) ++end;
            cache_.keep_at_least(end - start + 2);
        }
    }

    std::uint64_t size() const override { return first_batch_.back(); }
    input_digests digests() const override { return digests_; }
    losses lost() const override { return lost_; }

    batch_location locate(std::uint64_t number) const override {
        std::uint64_t const window = segment_of(first_batch_, number);
        auto batches = cache_.get(window, [&] {
            auto again = plan_window(window);
            if (combined(again->digests()) != window_digests_[window])
                fail<data_error>("the order or the lengths from position ", window * window_, " on have changed since ",
                                 "the plan was made; a plan with a window reads them again, so keep them as they are");
            return again;
        });
        batch_location where = batches->locate(number - first_batch_[window]);
        where.owner = std::move(batches);
        return where;
    }

    drawn_positions drawn_from(std::uint64_t number) const override {
        index const first = segment_of(first_batch_, number) * window_;
        return {&samples_.source(), first, std::min(window_, samples_.size() - first)};
    }

private:
    static std::uint64_t combined(input_digests const& all) { return digest_of(all.order, all.lengths); }

    std::shared_ptr<batch_list const> plan_window(std::uint64_t number) const {
        index const first = number * window_;
        return planner_(slice(samples_, first, std::min(window_, samples_.size() - first)));
    }

    order samples_;
    std::uint64_t window_;
    window_planner planner_;
    std::vector<std::uint64_t> first_batch_{0};
    std::vector<std::uint64_t> window_digests_;
    losses lost_;
    input_digests digests_;
    window_cache<batch_list> cache_;
};

/// Completes `state` with the options that the dynamic planners share, and with the batches that `planner` makes.
template <class Options>
plan plan_by_window(order const& samples, plan_state state, Options const& options, std::string_view who,
                    window_planner planner) {
    std::uint64_t const window = require_positive(options.window, message(who, ": window"));
    if (std::uint64_t const lanes = samples.source().lanes().lanes; lanes > 1)
        fail<config_error>(who, ": the order has ", lanes, " lanes, which need batches of one size; use one lane");
    if (ceil_div(samples.size(), window) > max_windows)
        fail<config_error>(who, ": window is ", window, ", which cuts ", samples.size(), " samples into more than ",
                           max_windows, " windows; set a larger one");
    state.context.has_lengths = true;
    state.index_limit = samples.source().index_limit();
    state.options_digest = digest_of(state.options_digest, window);
    state.set_steps(options.batches_per_step, options.tail, who);
    check_piece_limit(std::min(window, samples.size()), who);
    if (window >= samples.size())
        state.list = planner(samples);
    else
        state.list = std::make_shared<windowed_batches>(samples, window, state.stages.back().width, std::move(planner));
    return plan(std::move(state));
}

} // namespace dataparallel::detail
