#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/detail/view.hpp>
#include <dataparallel/order/column.hpp>
#include <dataparallel/order/detail/source.hpp>

#include <algorithm>
#include <concepts>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {

class shard_view;

namespace detail {

inline void check_positions(index first, std::uint64_t wanted, std::uint64_t size, char const* what) {
    if (first > size || wanted > size - first)
        fail<config_error>("position ", std::max(first, size), " is past the end of ", what, " of size ", +size);
}

} // namespace detail

/// Which samples come in what sequence: an immutable, sized, random-access view of `index`.
/// It is cheap to copy and safe to read from many threads.
class order : public detail::indexed_view<order> {
public:
    order() : order(std::make_shared<detail::identity_source>(std::uint64_t{0})) {}

    /// From any sized random-access range of integers, held as a `column` holds it.
    template <class Range>
        requires(!std::derived_from<std::remove_cvref_t<Range>, order> && std::ranges::range<Range>)
    order(Range&& values) : order(std::make_shared<detail::listed_source>(column(std::forward<Range>(values)))) {
        static_assert(!std::same_as<std::remove_cvref_t<Range>, shard_view>,
                      "dataparallel: a shard ends a pipeline; plan the whole order, then use deal");
    }

    std::uint64_t size() const { return source_->size(); }

    index operator[](index position) const {
        detail::check_positions(position, 1, size(), "an order");
        return source_->at(position);
    }

    // For the library's own use.
    explicit order(std::shared_ptr<detail::order_source const> source) : source_(std::move(source)) {}
    detail::order_source const& source() const { return *source_; }
    std::shared_ptr<detail::order_source const> const& shared_source() const { return source_; }

    /// `changes` are the positions at which a blend's weights change. Those that part nothing are left out.
    order(std::shared_ptr<detail::order_source const> source, std::vector<index> changes) : source_(std::move(source)) {
        std::erase_if(changes, [this](index position) { return position == 0 || position >= size(); });
        std::ranges::sort(changes);
        changes.erase(std::unique(changes.begin(), changes.end()), changes.end());
        if (!changes.empty()) changes_ = std::make_shared<std::vector<index>>(std::move(changes));
    }

    /// The positions that start a phase, across which no planner may move a sample. They ascend within (0, size).
    std::span<index const> changes() const { return changes_ ? *changes_ : std::span<index const>(); }

    /// What to keep of this order: a copy if it refers to a named container, and itself otherwise.
    order kept() const {
        auto copy = source_->copy_if_borrowed();
        return copy ? order(std::move(copy)) : *this;
    }

private:
    std::shared_ptr<detail::order_source const> source_;
    std::shared_ptr<std::vector<index> const> changes_;
};

namespace detail {

template <class Source, class... Arguments>
order order_of(Arguments&&... arguments) {
    return order(std::make_shared<Source>(std::forward<Arguments>(arguments)...));
}

} // namespace detail

/// 0, 1, ..., size - 1.
inline order indices(count size) { return detail::order_of<detail::identity_source>(size.value()); }

/// Writes the indices from position `first` on. This is the fast way to read many.
inline void fill(order const& from, count first, std::span<index> out) {
    detail::check_positions(first, out.size(), from.size(), "an order");
    from.source().fill(first, out);
}

namespace detail {

/// The right side of a pipe that takes an order.
template <class Apply>
struct order_closure {
    Apply apply;

    template <class Range>
        requires std::same_as<std::remove_cvref_t<Range>, order> || std::ranges::range<Range>
    [[nodiscard]] friend auto operator|(Range&& input, order_closure const& closure) {
        return closure.apply(order(std::forward<Range>(input)));
    }
};

template <class Apply>
order_closure<Apply> pipe_from_order(Apply apply) {
    return {std::move(apply)};
}

class slice_source final : public order_source {
public:
    slice_source(order base, index first, std::uint64_t size)
        : order_source(size), base_(std::move(base)), first_(first) {}

    void gather(std::span<index> positions) const override {
        for (index& position : positions) position += first_;
        base_.source().gather(positions);
    }
    void fill(index first, std::span<index> out) const override { base_.source().fill(first_ + first, out); }
    std::uint64_t index_limit() const override { return base_.source().index_limit(); }
    std::uint64_t digest() const override { return digest_of("slice", base_.source().digest(), first_, size()); }

    order_prefix prefix(std::uint64_t positions) const override {
        order_prefix found = base_.source().prefix(first_ + positions);
        if (first_ != 0) found.digest = digest_of("slice", found.digest, first_);
        return found;
    }

private:
    order base_;
    index first_;
};

/// `size` consecutive positions of `base`, which must have them, without its schedule.
inline order slice(order const& base, index first, std::uint64_t size) {
    return size == base.size() ? order(base.shared_source()) : order_of<slice_source>(base, first, size);
}

} // namespace detail
} // namespace dataparallel
