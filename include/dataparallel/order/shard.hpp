#pragma once

#include <dataparallel/core/data_shard.hpp>
#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/order/tail.hpp>

#include <algorithm>
#include <span>
#include <utility>

namespace dataparallel {

/// Which positions of an order each rank gets.
enum class shard_layout {
    /// Rank r takes positions r, r + ranks, r + 2 * ranks, ...
    strided,
    /// Rank r takes the r-th run of ceil(size / ranks) positions; of floor(size / ranks) under `tail::drop`.
    contiguous
};

/// Whose part `shard` takes, and how the parts are cut.
struct shard_options {
    /// The rank whose part is taken, from 0.
    count rank = 0;
    /// The ranks that share the order.
    count ranks = 1;
    /// What becomes of the last positions, if they are too few for all ranks.
    dataparallel::tail tail = dataparallel::tail::pad;
    /// Whether ranks take turns, or each takes one stretch.
    shard_layout layout = shard_layout::strided;
};

/// One rank's indices. It ends a pipeline, since ranks that batch their own shards fall out of step.
class shard_view : public detail::indexed_view<shard_view> {
public:
    shard_view() = default;

    /// For the library's own use.
    shard_view(order whole, shard_options const& options) : whole_(std::move(whole)) {
        detail::check_shard({options.rank, options.ranks}, "shard");
        if (options.ranks > detail::max_order_size)
            detail::fail<config_error>("shard: ranks is ", options.ranks, "; the limit is ", detail::max_order_size);
        if (std::uint64_t const lanes = whole_.source().lanes().lanes; lanes > 1)
            detail::fail<config_error>("shard: the order has ", lanes,
                                       " lanes, which a shard would mix; use batch and deal, or one lane");
        std::uint64_t const total = whole_.size();
        size_ = options.tail == tail::drop ? total / options.ranks : detail::ceil_div(total, options.ranks);
        dropped_ = options.tail == tail::drop ? total % options.ranks : 0;
        bool const strided = options.layout == shard_layout::strided;
        first_ = strided ? options.rank.value() : options.rank * size_;
        stride_ = strided ? options.ranks.value() : 1;
        if (options.tail == tail::keep)
            size_ = first_ < total ? std::min(size_, detail::ceil_div(total - first_, stride_)) : 0;
    }

    std::uint64_t size() const { return size_; }

    index operator[](std::uint64_t k) const { return whole_[position(k)]; }

    /// Whether entry `k` repeats a sample that is delivered elsewhere.
    bool is_filler(std::uint64_t k) const { return unwrapped(k) >= whole_.size(); }

    /// Where entry `k` stands in the whole order.
    index position(std::uint64_t k) const { return is_filler(k) ? unwrapped(k) % whole_.size() : unwrapped(k); }

    /// The positions that no rank takes.
    std::uint64_t dropped() const { return dropped_; }

    friend void fill(shard_view const& from, count first, std::span<index> out);

private:
    index unwrapped(std::uint64_t k) const {
        detail::check_positions(k, 1, size_, "a shard");
        return first_ + k * stride_;
    }

    order whole_;
    index first_ = 0;
    std::uint64_t stride_ = 1;
    std::uint64_t size_ = 0;
    std::uint64_t dropped_ = 0;
};

/// Writes the shard's indices from entry `first` on into `out`, faster than one by one.
inline void fill(shard_view const& from, count first, std::span<index> out) {
    detail::check_positions(first, out.size(), from.size(), "a shard");
    for (std::size_t k = 0; k < out.size(); ++k) out[k] = from.position(first + k);
    from.whole_.source().gather(out);
}

/// `order | shard(...)`: the classic distributed sampler.
inline auto shard(shard_options const& options) {
    return detail::pipe_from_order([options](order const& whole) { return shard_view(whole.kept(), options); });
}

/// The same for `mesh.data_shard()`. It is a template so that a braced list means `shard_options`.
template <std::same_as<data_shard> Shard>
auto shard(Shard mine) {
    return shard({.rank = mine.rank, .ranks = mine.ranks});
}

} // namespace dataparallel
