#pragma once

#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/plan/detail/batch_list.hpp>
#include <dataparallel/plan/detail/window_cache.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline constexpr std::uint64_t max_windows = std::uint64_t{1} << 26;

/// Makes the batches of all samples of an order.
using window_planner = std::function<std::shared_ptr<batch_list const>(order const&)>;

/// Makes the batches of one window.
using window_maker = std::function<std::shared_ptr<batch_list const>(interval)>;

/// What is kept of a window that was planned to count its batches.
struct window_count {
    std::uint64_t batches;
    input_digests digests;
    losses lost;

    explicit window_count(batch_list const& list) : batches(list.size()), digests(list.digests()), lost(list.lost()) {}

    std::uint64_t digest() const { return digest_of(digests.order, digests.lengths); }
};

/// Writes the table of `windowed_batches`: the number of windows; the end, the batches and the digest of each, and the
/// digests of the order and the lengths up to its end; and the digests and the losses of all.
class window_table {
public:
    /// `order_so_far` stands for all of the order that this window and those before depend on.
    void add(index end, window_count const& counted, std::uint64_t order_so_far) {
        ++numbers_.front();
        all_.order = digest_of(all_.order, counted.digests.order);
        all_.lengths = digest_of(all_.lengths, counted.digests.lengths);
        lost_ += counted.lost;
        ends_ = digest_of(ends_, end);
        numbers_.insert(numbers_.end(),
                        {end, counted.batches, counted.digest(), digest_of(order_so_far, ends_), all_.lengths});
    }

    std::vector<std::uint64_t> finish() && {
        numbers_.insert(numbers_.end(), {all_.order, all_.lengths, lost_.skipped_samples, lost_.skipped_tokens,
                                         lost_.truncated_samples, lost_.truncated_tokens, lost_.split_samples});
        return std::move(numbers_);
    }

private:
    std::vector<std::uint64_t> numbers_{0};
    input_digests all_;
    std::uint64_t ends_ = 0;
    losses lost_;
};

/// The batches of consecutive windows, end to end. A window is planned again when it is read, unless all are held.
class windowed_batches final : public batch_list {
public:
    /// Takes what `window_table` wrote from the front of `table`. It needs either `make` or `held`.
    windowed_batches(std::span<std::uint64_t const>& table, window_maker make,
                     std::vector<std::shared_ptr<batch_list const>> held = {})
        : make_(std::move(make)), held_(std::move(held)) {
        std::uint64_t const windows = table[0];
        for (table = table.subspan(1); window_digests_.size() < windows; table = table.subspan(5)) {
            starts_.push_back(table[0]);
            first_batch_.push_back(first_batch_.back() + table[1]);
            window_digests_.push_back(table[2]);
            digests_so_far_.push_back({0, table[3], table[4]});
        }
        digests_ = {starts_.back(), table[0], table[1]};
        lost_ = {table[2], table[3], table[4], table[5], table[6]};
        table = table.subspan(7);
    }

    /// A step is read several times, for its counts and its batches, so the windows of `batches` consecutive batches
    /// must stay, in each of so many places. Call it before any thread reads.
    void keep_windows_of(std::uint64_t batches, std::uint64_t places = 1) {
        for (std::size_t start = 1, end = 1; start < first_batch_.size(); ++start) {
            while (end < first_batch_.size() && first_batch_[end] < first_batch_[start] + batches) ++end;
            cache_.keep_at_least((end - start + 2) * places);
        }
    }

    /// The first batch of the window that starts at `position`.
    std::uint64_t batch_at(index position) const { return first_batch_[segment_of(starts_, position)]; }

    std::uint64_t size() const override { return first_batch_.back(); }
    input_digests digests() const override { return digests_; }
    losses lost() const override { return lost_; }

    input_digests digests_before(std::uint64_t batches) const override {
        return digests_so_far_[segment_of(first_batch_, batches - 1)];
    }

    batch_location locate(std::uint64_t number) const override {
        std::uint64_t const window = segment_of(first_batch_, number);
        if (!held_.empty()) return held_[window]->locate(number - first_batch_[window]);
        auto batches = cache_.get(window, [&] {
            auto again = make_({starts_[window], starts_[window + 1]});
            if (window_count(*again).digest() != window_digests_[window])
                fail<data_error>("the order or the lengths from position ", starts_[window], " on have changed since ",
                                 "the plan was made; a plan with a window or with lanes reads them again, so keep ",
                                 "them as they are, and let a function of your own give the same each time");
            return again;
        });
        batch_location where = batches->locate(number - first_batch_[window]);
        where.owner = std::move(batches);
        return where;
    }

private:
    window_maker make_;
    std::vector<std::shared_ptr<batch_list const>> held_;
    std::vector<index> starts_{0};
    std::vector<std::uint64_t> first_batch_{0};
    std::vector<std::uint64_t> window_digests_;
    std::vector<input_digests> digests_so_far_;
    losses lost_;
    input_digests digests_;
    window_cache<batch_list> cache_;
};

} // namespace dataparallel::detail
