#pragma once

#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/order/order.hpp>

#include <cstdint>

namespace dataparallel {

/// `order | in_lanes(n)`: gives each of n lanes its own consecutive stretch of the order, and shuffles nothing. So
/// ranks that evaluate stored samples in sequence each read their own files. With one lane it is the order itself.
inline auto in_lanes(count lanes) {
    return detail::pipe_from_order([lanes](order const& base) {
        constexpr std::uint64_t buffer = 65'536;
        if (detail::require_positive(lanes, "in_lanes: lanes") == 1) return base.kept();
        if (std::uint64_t const before = base.source().lanes().lanes; before > 1)
            detail::fail<config_error>("in_lanes: the order has ", before, " lanes already; leave out in_lanes");
        return detail::laned({base.kept(), lanes, buffer});
    });
}

} // namespace dataparallel
