#pragma once

#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/order/detail/permutation.hpp>
#include <dataparallel/order/order.hpp>

#include <span>
#include <utility>

namespace dataparallel {

/// Which permutation `shuffle` or `torch_shuffle` gives.
struct shuffle_options {
    /// The same on all ranks and in all epochs.
    count seed = 0;
    /// Each epoch gives another result from one seed.
    count epoch = 0;
};

namespace detail {

class shuffle_source final : public order_source {
public:
    shuffle_source(order base, std::uint64_t key)
        : order_source(base.size()), base_(std::move(base)), key_(key), permutation_(size(), key) {}

    void gather(std::span<index> positions) const override {
        permutation_.gather(positions);
        base_.source().gather(positions);
    }
    void fill(index first, std::span<index> out) const override {
        permutation_.fill(first, out);
        base_.source().gather(out);
    }
    index at(index position) const override { return base_.source().at(permutation_(position)); }
    std::uint64_t index_limit() const override { return base_.source().index_limit(); }
    std::uint64_t digest() const override { return digest_of(key_, base_.source().digest()); }
    bool is_permutation() const override { return base_.source().is_permutation(); }

private:
    order base_;
    std::uint64_t key_;
    permutation permutation_;
};

} // namespace detail

/// `order | shuffle(...)`: a permutation of the order for each seed and epoch, in constant memory.
/// It ends a blend's schedule.
inline auto shuffle(shuffle_options const& options = {}) {
    return detail::pipe_from_order([options](order const& base) {
        detail::refuse_lanes(base, "shuffle");
        std::uint64_t const key = detail::digest_of("shuffle", options.seed, options.epoch, base.size());
        return detail::order_of<detail::shuffle_source>(base.kept(), key);
    });
}

} // namespace dataparallel
