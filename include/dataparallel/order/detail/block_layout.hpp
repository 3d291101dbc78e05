#pragma once

#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/order/detail/permutation_family.hpp>
#include <dataparallel/order/detail/source.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Which block stands in each slot of an epoch. The blocks are cut into even ranges, the strata, which take turns to
/// give a random block. So any `strata` consecutive slots hold one block of each, and one stratum is a plain shuffle.
class block_sequence {
public:
    /// Bounds the table. A buffer of more blocks takes several from each stratum.
    static constexpr std::uint64_t max_strata = 1024;

    block_sequence() = default;

    /// 1 <= strata <= blocks.
    block_sequence(std::uint64_t blocks, std::uint64_t strata, std::uint64_t key) {
        strata = std::min(strata, max_strata);
        std::uint64_t const rounds = ceil_div(blocks, strata);
        families_ = {permutation_family(rounds, digest_of(key, "long")),
                     permutation_family(blocks % strata != 0 ? rounds - 1 : 0, digest_of(key, "short"))};
        auto const start = [&](std::uint64_t number) { return static_cast<index>(uint128{number} * blocks / strata); };
        permutation const shuffled(strata, digest_of(key, "strata"));
        random_stream random(key);
        turns_.reserve(strata);
        for (std::size_t const family : {0U, 1U}) { // Long strata go first, since only they reach the last round.
            for (std::uint64_t k = 0; k < strata; ++k) {
                interval const range{start(shuffled(k)), start(shuffled(k) + 1)};
                if (range.size() != families_[family].size()) continue;
                index const last_round = random.below(range.size());
                if (range.end == blocks) slot_of_last_ = last_round * strata + turns_.size();
                turns_.push_back({range.first, family, families_[family].draw_with_last_at(last_round, random)});
            }
        }
    }

    index operator[](index slot) const {
        stratum const& from = turns_[slot % turns_.size()];
        return from.first + families_[from.family](from.member, slot / turns_.size());
    }

    index slot_of_last() const { return slot_of_last_; }

private:
    struct stratum {
        index first;
        std::size_t family;
        permutation_family::member member;
    };

    std::array<permutation_family, 2> families_;
    std::vector<stratum> turns_;
    index slot_of_last_ = 0;
};

/// An epoch's blocks laid end to end in their sequence. A place is a sample's offset in this layout.
class block_layout {
public:
    block_layout() = default;

    /// Blocks of one size, but for a short last one.
    block_layout(block_sequence sequence, std::uint64_t size, std::uint64_t block_size)
        : sequence_(std::move(sequence)),
          block_size_(block_size),
          gap_(round_up(size, block_size) - size),
          gap_at_((sequence_.slot_of_last() + 1) * block_size - gap_) {}

    /// Block b holds the samples from `starts[b]` up to `starts[b + 1]`.
    block_layout(block_sequence sequence, std::vector<index> starts)
        : sequence_(std::move(sequence)), starts_(std::move(starts)), places_(starts_.size()) {
        for (index slot = 0; slot + 1 < starts_.size(); ++slot) {
            index const block = sequence_[slot];
            places_[slot + 1] = places_[slot] + (starts_[block + 1] - starts_[block]);
        }
    }

    index slot_at(index place) const {
        if (block_size_ != 0) return padded(place) / block_size_;
        return segment_of(places_, place);
    }

    /// Where a slot begins; for the number of slots, where the layout ends.
    index place_of(index slot) const {
        if (block_size_ == 0) return places_[slot];
        return slot * block_size_ - (slot * block_size_ > gap_at_ ? gap_ : 0);
    }

    /// What to add, modulo 2^64, to a place within the slot to get its sample.
    index shift_of(index slot) const {
        return (block_size_ != 0 ? sequence_[slot] * block_size_ : starts_[sequence_[slot]]) - place_of(slot);
    }

    index sample_at(index place) const { return place + shift_of(slot_at(place)); }

    /// Replaces offsets within `stretch` by their samples.
    void gather(interval stretch, std::span<index> offsets) const {
        index const first_slot = slot_at(stretch.first);
        std::uint64_t const slots = slot_at(stretch.end - 1) + 1 - first_slot;
        std::array<index, block_values> shifts; // NOLINT(*-member-init): written before it is read
        if (slots > std::min(shifts.size(), offsets.size())) {
            for (index& offset : offsets) offset = sample_at(stretch.first + offset);
            return;
        }
        for (std::uint64_t k = 0; k < slots; ++k) shifts[k] = shift_of(first_slot + k) + stretch.first;
        if (block_size_ < 2 || block_size_ > max_reciprocal_size) {
            for (index& offset : offsets) offset += shifts[slot_at(stretch.first + offset) - first_slot];
            return;
        }
        // Division by a reciprocal, which is exact while both numbers are below 2^32.
        std::uint64_t const reciprocal = ~std::uint64_t{0} / block_size_ + 1;
        std::uint64_t const lead = padded(stretch.first) - first_slot * block_size_;
        std::uint64_t const gap_at = gap_at_ - stretch.first; // Wraps to a huge value if the gap comes before.
        std::uint64_t const gap = gap_at_ > stretch.first ? gap_ : 0;
        for (index& offset : offsets) {
            std::uint64_t const from_first_slot = lead + offset + (offset >= gap_at ? gap : 0);
            offset += shifts[static_cast<std::size_t>((uint128{from_first_slot} * reciprocal) >> 64)];
        }
    }

private:
    static constexpr std::uint64_t max_reciprocal_size = (std::uint64_t{1} << 32) / block_values;

    /// The place that it would be if the short block were whole.
    index padded(index place) const { return place + (place >= gap_at_ ? gap_ : 0); }

    block_sequence sequence_;
    std::uint64_t block_size_ = 0; // 0 where sizes are listed.
    std::uint64_t gap_ = 0;        // What the short block lacks.
    index gap_at_ = 0;             // Where it ends.
    std::vector<index> starts_;
    std::vector<index> places_;
};

} // namespace dataparallel::detail
