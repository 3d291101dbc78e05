#pragma once

#include <dataparallel/order/detail/permutation.hpp>
#include <dataparallel/plan/detail/slot_batches.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// The pieces of one group and one rounded length. A planner treats them as interchangeable.
struct length_class {
    std::uint64_t group = 0;
    std::uint64_t length = 0;
    std::uint64_t pieces = 0;
};

struct sorted_pieces {
    /// By ascending group, then descending length.
    std::vector<length_class> classes{};
    /// The pieces of each class in turn.
    slot_store queue{};
    /// From `key_of_order`.
    std::uint64_t key = 0;
};

/// Calls `visit` with the classes of each group.
template <class Visit>
void for_each_group(std::span<length_class const> classes, Visit&& visit) {
    for (auto first = classes.begin(), end = first; first != classes.end(); first = end) {
        while (end != classes.end() && end->group == first->group) ++end;
        visit(std::span(first, end));
    }
}

/// Takes sorted pieces from the front of their queue, and hands them to a planner's slots in a shuffled sequence.
class piece_shuffler {
public:
    piece_shuffler(slot_store queue, std::uint64_t key)
        : queue_(std::move(queue)),
          key_(key),
          store_{.slots = pair_array(queue_.slots.size(), queue_.slots.pairs()),
                 .offsets = std::vector<std::uint32_t>(queue_.offsets.size()),
                 .lost = queue_.lost,
                 .digests = queue_.digests} {}

    /// Moves the next `pieces` pieces, each to the slot that `next_slot()` gives.
    template <class NextSlot>
    void move(std::uint64_t pieces, NextSlot next_slot) {
        pair_span const from = queue_.slots.pairs().from(taken_);
        pair_span const to = store_.slots.pairs();
        std::uint32_t const* const offsets = queue_.offsets.empty() ? nullptr : queue_.offsets.data() + taken_;
        permutation const shuffled(pieces, digest_of(key_, taken_));
        NextSlot next_offset_slot = next_slot;
        index* const places = places_.data();
        prefetch_all(from, pieces);
        for (std::uint64_t first = 0; first < pieces; first += block_values) {
            std::size_t const drawn = std::min<std::uint64_t>(places_.size(), pieces - first);
            shuffled.fill(first, {places, drawn});
            std::memset(places + drawn, 0, std::min(lookahead, places_.size() - drawn) * sizeof(index));
            staged_loop(
                std::min(drawn, block_values),
                [from, places](std::size_t k) {
                    __builtin_prefetch(from.address(places[k + lookahead]));
                    return from.word(places[k]);
                },
                [&next_slot, to](std::size_t, std::uint64_t word) { to.set_word(next_slot(), word); });
            for (std::size_t k = 0; offsets != nullptr && k < std::min(drawn, block_values); ++k)
                store_.offsets[next_offset_slot()] = offsets[places[k]];
        }
        taken_ += pieces;
    }

    pair_span const& slots() const { return store_.slots.pairs(); }

    /// The slots, once all pieces are moved. It frees the queue.
    slot_store finish() {
        queue_ = {};
        return std::move(store_);
    }

private:
    static constexpr std::size_t lookahead = 32;

    /// Pieces that fit the caches reach them sooner in sequence than at random.
    static void prefetch_all(pair_span const& pairs, std::uint64_t pieces) {
        constexpr std::uint64_t cache_line = 64;
        std::uint64_t const bytes = pieces * pairs.bytes;
        if (bytes <= std::uint64_t{4} << 20)
            for (std::uint64_t at = 0; at < bytes; at += cache_line) __builtin_prefetch(pairs.data + at);
    }

    slot_store queue_;
    std::uint64_t key_;
    slot_store store_;
    std::uint64_t taken_ = 0;
    std::array<index, block_values + lookahead> places_{};
};

} // namespace dataparallel::detail
