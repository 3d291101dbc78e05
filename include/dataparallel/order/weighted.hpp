#pragma once

#include <dataparallel/core/random.hpp>
#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/order/detail/weighted_draws.hpp>
#include <dataparallel/order/order.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {

/// How many samples `weighted` draws, and whether one may come twice.
struct weighted_options {
    /// The same on all ranks and in all epochs.
    count seed = 0;
    /// Each epoch gives another result from one seed.
    count epoch = 0;
    /// Draws. By default as many as the order has; without replacement, as many as have a positive weight.
    std::optional<count> size{};
    /// With it, draws are independent. Without, each is in proportion to the weights that are left.
    bool replacement = true;
};

namespace detail {

class weighted_source final : public order_source {
public:
    weighted_source(order base, std::vector<std::uint64_t> weights, std::uint64_t draws, std::uint64_t key,
                    bool replacement)
        : order_source(draws), base_(std::move(base)), key_(key) {
        parameters_.add(key_).add(draws).add(replacement ? 1U : 0U);
        for (std::uint64_t const weight : weights) {
            parameters_.add(weight);
            weights_.add(weight);
        }
        if (replacement)
            independent_ = alias_table(std::move(weights));
        else
            distinct_ = draw_distinct(std::move(weights), draws, random_stream(key_));
    }

    void gather(std::span<index> positions) const override {
        for (index& position : positions)
            position = !independent_.empty() ? independent_.draw(random_stream(digest_of(key_, position)))
                                             : distinct_[position];
        base_.source().gather(positions);
    }
    std::uint64_t index_limit() const override { return base_.source().index_limit(); }
    std::uint64_t digest() const override { return digest_of(parameters_.value(), base_.source().digest()); }

    /// Independent draws do not depend on how many follow.
    order_prefix prefix(std::uint64_t /*positions*/) const override {
        return {independent_.empty() ? digest() : digest_of(key_, weights_.value(), base_.source().digest()),
                index_limit()};
    }

private:
    order base_;
    std::uint64_t key_;
    detail::digest parameters_;
    detail::digest weights_;
    alias_table independent_; // Empty without replacement.
    std::vector<std::uint32_t> distinct_;
};

inline void check_weighted_limit(std::uint64_t samples) {
    if (samples > max_weighted_samples)
        fail<config_error>("weighted: ", samples, " samples are past the limit of ", max_weighted_samples,
                           "; use blend for weights of whole sources");
}

/// The rounded weight at each position of `base`.
inline std::vector<std::uint64_t> weights_by_position(order const& base, compact_weights const& by_sample) {
    std::vector<std::uint64_t> values(base.size());
    fill(base, 0, values);
    if (index const sample = highest_of(values); !values.empty() && sample >= by_sample.size())
        fail<data_error>("weighted: sample ", sample, " has no entry in weights, which has ", by_sample.size(),
                         "; give one for every sample");
    weight_scale const scale(
        values.size(), [&](std::size_t position) { return by_sample[values[position]]; }, weight_bits, "weighted");
    for (std::uint64_t& sample_then_weight : values) sample_then_weight = scale(by_sample[sample_then_weight]);
    return values;
}

inline order draw_weighted(order const& base, compact_weights const& by_sample, weighted_options const& options) {
    refuse_lanes(base, "weighted");
    check_weighted_limit(base.size());
    if (base.empty() && options.size.value_or(0) == 0) return base.kept();
    std::vector<std::uint64_t> weights = weights_by_position(base, by_sample);
    std::uint64_t const positive = weights.size() - static_cast<std::uint64_t>(std::ranges::count(weights, 0U));
    std::uint64_t const draws = options.size.value_or(options.replacement ? base.size() : positive);
    if (!options.replacement && draws > positive)
        fail<config_error>("weighted: size is ", draws, " but only ", positive,
                           " samples have a positive weight; lower it, or draw with replacement");
    std::uint64_t const key = digest_of("weighted", options.seed, options.epoch);
    return order_of<weighted_source>(base.kept(), std::move(weights), draws, key, options.replacement);
}

} // namespace detail

/// `order | weighted(weights, ...)`: random draws from the order's samples, in proportion to `weights[sample]`.
/// The weights are integers, `float` or `double`, and are copied.
template <std::ranges::input_range Weights>
    requires detail::weight_type<std::ranges::range_value_t<Weights>>
auto weighted(Weights&& weights, weighted_options const& options = {}) {
    auto const copied = std::make_shared<detail::compact_weights>();
    if constexpr (std::ranges::sized_range<Weights>) {
        detail::check_weighted_limit(static_cast<std::uint64_t>(std::ranges::size(weights)));
        copied->reserve(static_cast<std::size_t>(std::ranges::size(weights)));
    }
    for (std::ranges::range_value_t<Weights> const weight : weights) {
        detail::check_weighted_limit(copied->size() + 1);
        copied->push_back(detail::read_weight(weight, "weighted", copied->size()));
    }
    return detail::pipe_from_order(
        [copied, options](order const& base) { return detail::draw_weighted(base, *copied, options); });
}

} // namespace dataparallel
