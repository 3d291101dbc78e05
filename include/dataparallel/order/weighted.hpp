#pragma once

#include <dataparallel/core/random.hpp>
#include <dataparallel/order/detail/fenwick_tree.hpp>
#include <dataparallel/order/detail/weights.hpp>
#include <dataparallel/order/order.hpp>

#include <algorithm>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {

struct weighted_options {
    count seed = 0;
    count epoch = 0;
    /// Draws. By default as many as the order has; without replacement, as many as have a positive weight.
    std::optional<count> size{};
    /// With it, draws are independent. Without, each is in proportion to the weights that are left.
    bool replacement = true;
};

namespace detail {

/// Weights have 32 bits, so that all of them times their number fit in 63.
inline constexpr std::uint64_t max_weighted_samples = std::uint64_t{1} << 31;

/// Walker's alias method in integers: a draw is a uniform cell, and a choice between the cell's two samples.
class alias_table {
public:
    alias_table() = default;
    explicit alias_table(std::vector<std::uint64_t> weights)
        : total_(std::accumulate(weights.begin(), weights.end(), std::uint64_t{0})),
          own_share_(std::move(weights)),
          alias_(own_share_.size()) {
        std::vector<std::uint32_t> lacking;
        std::vector<std::uint32_t> overfull;
        for (std::uint32_t cell = 0; cell < own_share_.size(); ++cell) {
            own_share_[cell] *= own_share_.size();
            (own_share_[cell] < total_ ? lacking : overfull).push_back(cell);
        }
        while (!lacking.empty()) { // The shares sum exactly, so there is always a donor.
            std::uint32_t const cell = lacking.back();
            std::uint32_t const donor = alias_[cell] = overfull.back();
            lacking.pop_back();
            own_share_[donor] -= total_ - own_share_[cell];
            if (own_share_[donor] < total_) {
                overfull.pop_back();
                lacking.push_back(donor);
            }
        }
    }

    bool empty() const { return alias_.empty(); }

    index draw(random_stream random) const {
        index const cell = random.below(alias_.size());
        return random.below(total_) < own_share_[cell] ? cell : alias_[cell];
    }

private:
    std::uint64_t total_ = 0;
    std::vector<std::uint64_t> own_share_;
    std::vector<std::uint32_t> alias_;
};

/// Draws by weight, removing each one drawn.
inline std::vector<std::uint32_t> draw_distinct(std::vector<std::uint64_t> const& weights, std::uint64_t draws,
                                                random_stream random) {
    fenwick_tree left(weights.data(), weights.size());
    std::uint64_t total = std::accumulate(weights.begin(), weights.end(), std::uint64_t{0});
    std::vector<std::uint32_t> drawn(draws);
    for (std::uint32_t& chosen : drawn) {
        chosen = static_cast<std::uint32_t>(left.find(random.below(total)));
        total -= weights[chosen];
        left.subtract(chosen, weights[chosen]);
    }
    return drawn;
}

class weighted_source final : public order_source {
public:
    weighted_source(order base, std::vector<std::uint64_t> weights, std::uint64_t draws,
                    weighted_options const& options)
        : order_source(draws), base_(std::move(base)), key_(digest_of("weighted", options.seed, options.epoch)) {
        parameters_.add(key_).add(draws).add(options.replacement ? 1U : 0U);
        for (std::uint64_t const weight : weights) parameters_.add(weight);
        if (options.replacement)
            independent_ = alias_table(std::move(weights));
        else
            distinct_ = draw_distinct(weights, draws, random_stream(key_));
    }

    void gather(std::span<index> positions) const override {
        for (index& position : positions)
            position = !independent_.empty() ? independent_.draw(random_stream(digest_of(key_, position)))
                                             : distinct_[position];
        base_.source().gather(positions);
    }
    std::uint64_t index_limit() const override { return base_.source().index_limit(); }
    std::uint64_t digest() const override { return digest_of(parameters_.value(), base_.source().digest()); }

private:
    order base_;
    std::uint64_t key_;
    detail::digest parameters_;
    alias_table independent_; // Empty without replacement.
    std::vector<std::uint32_t> distinct_;
};

inline order draw_weighted(order const& base, std::vector<exact_weight> const& by_sample,
                           weighted_options const& options) {
    if (base.size() > max_weighted_samples)
        fail<config_error>("weighted: ", base.size(), " samples are past the limit of ", max_weighted_samples,
                           "; use blend for weights of whole sources");
    if (base.empty() && options.size.value_or(0) == 0) return base;
    std::vector<exact_weight> by_position;
    by_position.reserve(base.size());
    for_each_block(base.source(), [&](std::span<index> block) {
        for (index const sample : block) {
            if (sample >= by_sample.size())
                fail<data_error>("weighted: sample ", sample, " has no entry in weights, which has ", by_sample.size(),
                                 "; give one for every sample");
            by_position.push_back(by_sample[sample]);
        }
    });
    std::vector<std::uint64_t> weights = scale_weights(by_position, 32, "weighted");
    std::uint64_t const positive =
        weights.size() - static_cast<std::uint64_t>(std::count(weights.begin(), weights.end(), 0U));
    std::uint64_t const draws = options.size.value_or(options.replacement ? base.size() : positive);
    if (!options.replacement && draws > positive)
        fail<config_error>("weighted: size is ", draws, " but only ", positive,
                           " samples have a positive weight; lower it, or draw with replacement");
    return order_of<weighted_source>(base, std::move(weights), draws, options);
}

} // namespace detail

/// `order | weighted(weights, ...)`: random draws from the order's samples, in proportion to `weights[sample]`.
/// The weights are integers, `float` or `double`, and are copied.
template <std::ranges::input_range Weights>
    requires detail::weight_type<std::ranges::range_value_t<Weights>>
auto weighted(Weights&& weights, weighted_options const& options = {}) {
    std::vector<detail::exact_weight> exact;
    if constexpr (std::ranges::sized_range<Weights>)
        exact.reserve(static_cast<std::size_t>(std::ranges::size(weights)));
    for (std::ranges::range_value_t<Weights> const weight : weights)
        exact.push_back(detail::read_weight(weight, "weighted", exact.size()));
    return detail::pipe_from_order(
        [exact = std::move(exact), options](order const& base) { return detail::draw_weighted(base, exact, options); });
}

} // namespace dataparallel
