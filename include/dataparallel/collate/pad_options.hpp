#pragma once

#include <dataparallel/core/count.hpp>

#include <optional>

namespace dataparallel {

/// How arrays that differ in size are brought to one shape. Padding follows the values.
struct pad_options {
    /// What padding holds. It must be a value of the arrays' type.
    double value = 0;
    /// The axis of a sample's array along which they differ.
    count axis = 0;
    /// How many axes differ, from that one on: 2 for an image's height and width. The others must agree.
    count axes = 1;
    /// Each of them is rounded up to a multiple of this.
    count multiple_of = 1;
    /// A fixed extent for each of them, for static shapes. By default the largest in the batch.
    std::optional<count> length{};
    /// The plan's lengths count along `axis`. They are then checked, the array is cut where the plan truncates or
    /// splits its sample, and the plan's `multiple_of` applies too.
    bool planned = false;
};

} // namespace dataparallel
