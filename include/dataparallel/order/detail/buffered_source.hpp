#pragma once

#include <dataparallel/order/detail/source.hpp>

#include <cstdint>
#include <vector>

namespace dataparallel::detail {

/// An order that draws from one buffer of blocks at a time in each lane, and can say which.
class buffered_source : public order_source {
public:
    using order_source::order_source;

    buffered_source const* buffered() const override { return this; }

    /// Appends the buffers that `positions` draw from. A buffer is named by an interval as long as it has samples.
    virtual void find_buffers(interval positions, std::vector<interval>& buffers) const = 0;

    /// Appends a buffer's samples as runs, in no particular sequence.
    virtual void find_samples(interval buffer, std::vector<interval>& runs) const = 0;
};

} // namespace dataparallel::detail
