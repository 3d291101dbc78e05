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

/// What an order knows of the blends with changes of weights that it comes from.
struct order_schedule {
    /// The positions that start a phase, across which nothing may move a sample. They ascend within (0, size).
    std::vector<index> changes;
    /// The order that release 1.0 made of the same pipeline, for its checkpoints. Null if there is none.
    std::shared_ptr<order_source const> in_1_0;
};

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

    /// Sorts the changes, and leaves out those that part nothing.
    order(std::shared_ptr<detail::order_source const> source, detail::order_schedule schedule)
        : source_(std::move(source)) {
        std::vector<index>& all = schedule.changes;
        std::erase_if(all, [this](index position) { return position == 0 || position >= size(); });
        std::ranges::sort(all);
        all.erase(std::unique(all.begin(), all.end()), all.end());
        if (!all.empty() || schedule.in_1_0 != source_)
            schedule_ = std::make_shared<detail::order_schedule>(std::move(schedule));
    }

    bool has_schedule() const { return schedule_ != nullptr; }
    std::span<index const> changes() const { return schedule_ ? schedule_->changes : std::span<index const>(); }
    std::shared_ptr<detail::order_source const> const& source_in_1_0() const {
        return schedule_ ? schedule_->in_1_0 : source_;
    }
    bool is_as_in_1_0() const { return source_in_1_0() == source_; }

    /// What to keep of this order: a copy if it refers to a named container, and itself otherwise.
    order kept() const {
        auto copy = source_->copy_if_borrowed();
        return copy ? order(std::move(copy)) : *this;
    }

private:
    std::shared_ptr<detail::order_source const> source_;
    std::shared_ptr<detail::order_schedule const> schedule_;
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
