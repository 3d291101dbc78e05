#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/order/detail/phases.hpp>
#include <dataparallel/order/detail/weights.hpp>
#include <dataparallel/order/order.hpp>

#include <array>

namespace dataparallel {

/// Weights in any unit: fractions, percentages or counts.
struct split_options {
    /// The weight of the first part.
    double train = 0;
    /// The weight of the second part.
    double validation = 0;
    /// The weight of the last part.
    double test = 0;
};

/// The three parts that `split` gives. One of weight 0 is empty.
struct splits {
    order train;
    order validation;
    order test;
};

/// `order | split(...)`: three consecutive parts of the order, cut at the positions nearest to their shares.
/// Shuffle before it with a fixed seed and epoch, or samples change sides between epochs.
/// Of an order with lanes it takes consecutive blocks, and each part keeps the lanes.
inline auto split(split_options const& options) {
    return detail::pipe_from_order([options](order const& given) {
        order const whole = detail::laid_out(given).kept();
        auto const weights =
            detail::scale_weights(std::array{options.train, options.validation, options.test}, 56, "split");
        if (weights[0] == 0)
            detail::fail<config_error>("split: train is 0; the three are weights, so give it its share too");
        std::uint64_t const total = weights[0] + weights[1] + weights[2];
        std::uint64_t weight_so_far = 0;
        index end = 0;
        auto const next_part = [&](std::uint64_t weight, char const* name) {
            index const first = end;
            weight_so_far += weight;
            end = static_cast<index>((detail::uint128{whole.size()} * weight_so_far + total / 2) / total);
            if (weight != 0 && first == end && !whole.empty())
                detail::fail<config_error>("split: ", name, " would get none of the ", whole.size(),
                                           " samples; raise its weight, or set it to 0");
            return detail::with_lanes_of(given, detail::slice_with_schedule(whole, first, end - first));
        };
        return splits{next_part(weights[0], "train"), next_part(weights[1], "validation"),
                      next_part(weights[2], "test")};
    });
}

} // namespace dataparallel
