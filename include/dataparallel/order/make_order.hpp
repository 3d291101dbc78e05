#pragma once

#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/order/detail/phases.hpp>
#include <dataparallel/order/order.hpp>

#include <algorithm>
#include <concepts>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

namespace dataparallel {

/// What checkpoints and planners need to know of an order of your own.
struct make_order_options {
    /// Any text that changes when the indices do, such as a name and a seed. Checkpoints know the order by it, by its
    /// size and by its indices at 256 positions.
    std::string identity{};
    /// Every index is below this. It is checked on each read, and spares some planners a pass over the order.
    count index_limit = no_limit;
};

namespace detail {

template <class IndexAt>
class computed_source final : public order_source {
public:
    computed_source(std::uint64_t positions, IndexAt index_at, make_order_options const& options)
        : order_source(positions), index_at_(std::move(index_at)), limit_(options.index_limit) {
        digest_.add("make_order").add(options.identity).add(positions);
        std::uint64_t const probes = std::min<std::uint64_t>(positions, 256);
        for (std::uint64_t k = 0; k < probes; ++k) {
            auto const position = static_cast<index>(uint128{k} * positions / probes);
            index const sample = checked_at(position);
            if (index const again = checked_at(position); again != sample)
                fail<config_error>("make_order: position ", position, " holds ", sample, " and then ", again,
                                   "; make the function depend on the position alone");
            digest_.add(sample);
        }
    }

    void gather(std::span<index> positions) const override {
        for (index& position : positions) position = checked_at(position);
    }
    std::uint64_t digest() const override { return digest_.value(); }
    std::uint64_t index_limit() const override { return limit_; }

private:
    index checked_at(index position) const {
        auto const value = index_at_(position);
        if (is_negative(value))
            fail<data_error>("make_order: position ", position, " holds ", +value, "; indices are 0 or more");
        index const sample = count(value);
        if (sample >= limit_)
            fail<data_error>("make_order: position ", position, " holds ", sample, " but index_limit is ", limit_,
                             "; keep the indices below it");
        return sample;
    }

    IndexAt index_at_;
    std::uint64_t limit_;
    detail::digest digest_;
};

} // namespace detail

/// An order of the user's own, which holds `index_at(position)` at each of `size` positions. Nothing is stored but the
/// function, which must own what it uses, depend on the position alone, and be safe to call from many threads.
template <class IndexAt>
    requires detail::integer<std::remove_cvref_t<std::invoke_result_t<IndexAt const&, index>>>
order make_order(count size, IndexAt index_at, make_order_options const& options = {}) {
    return detail::order_of<detail::computed_source<IndexAt>>(size.value(), std::move(index_at), options);
}

/// `order | make_adaptor(adapt)`: the order, or the range of integers, that `adapt(order)` returns. Checkpoints cover
/// both orders. Where a blend's weights change, `adapt` gets the positions from each change to the next apart.
/// Of an order with lanes it gets the samples block by block, and the result has the same lanes.
template <std::invocable<order const&> Adapt>
auto make_adaptor(Adapt adapt) {
    return detail::pipe_from_order([adapt = std::move(adapt)](order const& base) {
        auto layout = detail::layout_of(base);
        order const adapted = detail::join_phases(detail::laid_out(base).kept(), [&](order const& part) {
            order const made = order(adapt(part)).kept();
            auto const own = made.source().layout();
            if (own) layout = own;
            return own ? own->samples : made;
        });
        return layout ? detail::laned(layout->with(adapted)) : adapted;
    });
}

} // namespace dataparallel
