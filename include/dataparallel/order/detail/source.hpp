#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/order/column.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Positions must fit an iterator's difference.
inline constexpr std::uint64_t max_order_size = std::numeric_limits<std::int64_t>::max();

/// The numbers [first, end).
struct interval {
    index first = 0;
    index end = 0;

    std::uint64_t size() const { return end - first; }
    friend bool operator==(interval const&, interval const&) = default;
};

/// An order that interleaves `lanes` lanes, `run` positions at a time. Planners check their options against it.
struct lane_shape {
    std::uint64_t lanes = 1;
    std::uint64_t run = 0;
    /// Whether the user chose `run`, so that `batch` must match it.
    bool is_fixed = false;
    /// The most positions in a lane's shuffle buffer, or 0 if it has none.
    std::uint64_t buffer = 0;
};

struct lane_layout;

/// What is known of an order's first positions.
struct order_prefix {
    /// Orders with the same digest hold the same indices there, whatever follows.
    std::uint64_t digest = 0;
    /// Every index there is below this.
    std::uint64_t index_limit = no_limit;
};

/// What an `order` refers to. It is immutable, any thread may call it, and callers keep positions below `size`.
class order_source {
public:
    explicit order_source(std::uint64_t size) : size_(size) {
        if (size > max_order_size)
            fail<config_error>("an order of ", size, " positions is past the limit of ", max_order_size);
    }
    order_source(order_source const&) = delete;
    order_source& operator=(order_source const&) = delete;
    virtual ~order_source() = default;

    std::uint64_t size() const { return size_; }

    /// Replaces each position by the index that stands there.
    virtual void gather(std::span<index> positions) const = 0;

    virtual void fill(index first, std::span<index> out) const {
        for (index& position : out) position = first++;
        gather(out);
    }

    virtual index at(index position) const {
        gather({&position, 1});
        return position;
    }

    /// Stands for the values in a checkpoint.
    virtual std::uint64_t digest() const = 0;

    /// Of the first `positions` positions. It is called in every step, so it makes no pass over them.
    virtual order_prefix prefix(std::uint64_t /*positions*/) const { return {digest(), index_limit()}; }

    /// Whether an order of which only the size and the `digest()` are known has the same first `positions` indices.
    virtual bool starts_as(std::uint64_t other_size, std::uint64_t other_digest, std::uint64_t /*positions*/) const {
        return other_size == size() && other_digest == digest();
    }

    /// Writes the lengths of the samples from position `first` on, if a planner has given it those, and says whether.
    virtual bool fill_lengths(index /*first*/, std::span<std::uint64_t> /*out*/) const { return false; }

    /// Whether every position holds itself.
    virtual bool is_identity() const { return false; }

    /// Whether it is known, without reading it, to hold each of 0 to size - 1 once.
    virtual bool is_permutation() const { return is_identity(); }

    /// Every index is below this, as far as is known without reading them.
    virtual std::uint64_t index_limit() const { return is_permutation() ? size() : no_limit.value(); }

    virtual lane_shape lanes() const { return {}; }

    /// Null unless it has several lanes.
    virtual std::shared_ptr<lane_layout const> layout() const { return nullptr; }

    /// Null unless it refers to a named container.
    virtual std::shared_ptr<order_source const> copy_if_borrowed() const { return nullptr; }

private:
    std::uint64_t size_;
};

/// Calls `visit` with consecutive blocks of `source`, which it may overwrite.
template <class Visit>
void for_each_block(order_source const& source, Visit&& visit) {
    for_each_block(source.size(), [&](index first, std::span<index> block) {
        source.fill(first, block);
        visit(block);
    });
}

/// Throws now, on every rank, what reading `values` for some sample would throw later on one.
inline void require_entries(order_source const& samples, column const& values, std::string_view what) {
    if (samples.index_limit() > values.size())
        for_each_block(samples, [&](std::span<index> block) { values.gather(block, what); });
}

/// The digest of all of a column's values, worked out when first asked for.
class lazy_digest {
public:
    std::uint64_t of(column const& values, std::string_view what) const {
        if (std::uint64_t const known = known_.load(std::memory_order_relaxed); known != 0) return known;
        digest all;
        for_each_block(values.size(), [&](index first, std::span<index> block) {
            values.fill(first, block, what);
            for (index const value : block) all.add(value);
        });
        known_.store(all.value(), std::memory_order_relaxed);
        return all.value();
    }

private:
    mutable std::atomic<std::uint64_t> known_ = 0;
};

/// What `lazy_digest` would give for the start of a column. It reads the column once, when first asked.
class prefix_digests {
public:
    prefix_digests() = default;
    prefix_digests(prefix_digests const&) = delete;
    prefix_digests& operator=(prefix_digests const&) = delete;
    ~prefix_digests() { delete states_.load(); }

    std::uint64_t of(column const& values, std::uint64_t size, std::string_view what) const {
        digest all = states(values, what)[size / stride];
        std::array<index, stride> buffer{};
        std::span<index> const rest(buffer.data(), size % stride);
        values.fill(size - rest.size(), rest, what);
        for (index const value : rest) all.add(value);
        return all.value();
    }

private:
    static constexpr std::size_t stride = 128;

    std::vector<digest> const& states(column const& values, std::string_view what) const {
        std::vector<digest> const* known = states_.load();
        if (known != nullptr) return *known;
        auto made = std::make_unique<std::vector<digest>>(1);
        digest all;
        for_each_block(values.size(), [&](index first, std::span<index> block) {
            values.fill(first, block, what);
            for (index const value : block) {
                all.add(value);
                if (++first % stride == 0) made->push_back(all);
            }
        });
        return states_.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
    }

    mutable std::atomic<std::vector<digest> const*> states_ = nullptr;
};

class identity_source final : public order_source {
public:
    using order_source::order_source;
    void gather(std::span<index> /*positions*/) const override {}
    index at(index position) const override { return position; }
    std::uint64_t digest() const override { return digest_of("indices", size()); }
    order_prefix prefix(std::uint64_t positions) const override { return {digest_of("indices"), positions}; }
    bool starts_as(std::uint64_t other_size, std::uint64_t other_digest, std::uint64_t /*positions*/) const override {
        return other_digest == digest_of("indices", other_size);
    }
    bool is_identity() const override { return true; }
};

/// A user's range. Its digest is that of its values, worked out when first asked for.
class listed_source final : public order_source {
public:
    explicit listed_source(column values) : order_source(values.size()), values_(std::move(values)) {}

    void gather(std::span<index> positions) const override { values_.gather(positions, "order"); }
    void fill(index first, std::span<index> out) const override { values_.fill(first, out, "order"); }

    std::uint64_t digest() const override { return digest_.of(values_, "order"); }

    order_prefix prefix(std::uint64_t positions) const override {
        return {positions == size() ? digest() : prefixes_.of(values_, positions, "order")};
    }

    bool starts_as(std::uint64_t other_size, std::uint64_t other_digest, std::uint64_t /*positions*/) const override {
        return other_size <= size() && prefix(other_size).digest == other_digest;
    }

    std::shared_ptr<order_source const> copy_if_borrowed() const override {
        column const copy = values_.kept();
        return copy.shares_values_with(values_) ? nullptr : std::make_shared<listed_source>(copy);
    }

private:
    column values_;
    lazy_digest digest_;
    prefix_digests prefixes_;
};

} // namespace dataparallel::detail
