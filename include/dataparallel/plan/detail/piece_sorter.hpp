#pragma once

#include <dataparallel/order/order.hpp>
#include <dataparallel/plan/detail/key_table.hpp>
#include <dataparallel/plan/detail/length_rules.hpp>
#include <dataparallel/plan/detail/sorted_pieces.hpp>
#include <dataparallel/plan/detail/staged_loop.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// Whether an order holds each of 0 to size - 1 once.
inline bool is_permutation(order_source const& source) {
    if (source.is_permutation()) return true;
    std::vector<std::uint64_t> seen; // A bit for each index.
    std::array<index, block_values> block{};
    for (index first = 0; first < source.size(); first += block_values) {
        std::span<index> const samples(block.data(), std::min<std::uint64_t>(block_values, source.size() - first));
        source.fill(first, samples);
        if (highest_of(samples) >= source.size()) return false;
        seen.resize(source.size() / 64 + 1);
        for (index const sample : samples) {
            std::uint64_t const bit = std::uint64_t{1} << sample % 64;
            if ((seen[sample / 64] & bit) != 0) return false;
            seen[sample / 64] |= bit;
        }
    }
    return true;
}

/// A counting sort of an order's pieces by class. A permutation is read as 0, 1, 2, ...: fetching lengths at random
/// would take longer than all the rest of planning, and each class is shuffled afterwards anyway.
class piece_sorter {
public:
    static sorted_pieces sort(order const& samples, column const& lengths, length_rules const& rules) {
        piece_sorter sorter(samples.source(), lengths, rules);
        sorter.count_keys();
        sorted_pieces sorted{.classes = sorter.list_classes(), .key = key_of_order(samples)};
        sorted.queue = sorter.scatter();
        return sorted;
    }

private:
    using block_buffer = std::array<std::uint64_t, block_values>;

    piece_sorter(order_source const& source, column const& lengths, length_rules const& rules)
        : source_(source),
          lengths_(lengths),
          rules_(rules),
          counts_rows_(rules.sequences && rules.layout == batch_layout::padded),
          has_groups_(rules.has_groups || counts_rows_),
          table_(2 * source.size() + 4096),
          ascending_(is_permutation(source)) {
        if (!ascending_) copy_ = large_buffer(source.size() * sizeof(std::uint16_t));
    }

    /// Cheaper than `digest`, and still changed by any one value.
    static std::uint64_t add_to_hash(std::uint64_t hash, std::uint64_t value) {
        return std::rotl((hash ^ value) * golden_gamma, 29);
    }

    static std::uint64_t hash_after(std::uint64_t hash, std::span<index const> samples) {
        for (index const sample : samples) hash = add_to_hash(hash, sample);
        return hash;
    }

    /// Other samples than were counted would overrun the slots of their classes.
    void require_unchanged(index first, std::span<index const> samples) const {
        if (hash_after(samples_hashes_[first / block_values], samples) != samples_hashes_[first / block_values + 1])
            fail<data_error>(rules_.who, ": the order changed between two reads; make it depend on the position alone");
    }

    std::size_t block_size(index first) const { return std::min<std::uint64_t>(block_values, source_.size() - first); }

    void read_samples(index first, std::span<index> samples) const {
        if (ascending_)
            for (index& sample : samples) sample = first++;
        else
            source_.fill(first, samples);
    }

    /// `samples` is read only if the order is not a permutation.
    void read_lengths(index first, std::span<index> samples, std::span<std::uint64_t> lengths) const {
        if (rules_.sequences) {
            for (std::size_t k = 0; k < lengths.size(); ++k)
                lengths[k] = rules_.slots_of_sequences(ascending_ ? first + k : samples[k]);
            return;
        }
        if (ascending_) return lengths_.fill(first, lengths, "lengths");
        if (source_.fill_lengths(first, lengths)) return;
        std::ranges::copy(samples, lengths.begin());
        lengths_.gather(lengths, "lengths");
    }

    void count_keys() {
        for (index first = 0; first < source_.size(); first += block_values) {
            std::span<index> const samples(samples_.data(), block_size(first));
            std::span<std::uint64_t> const lengths(block_lengths_.data(), samples.size());
            if (!ascending_) {
                read_samples(first, samples);
                samples_hashes_.push_back(hash_after(samples_hashes_.back(), samples));
            }
            highest_sample_ = ascending_ ? source_.size() - 1 : std::max(highest_sample_, highest_of(samples));
            read_lengths(first, samples, lengths);
            std::uint64_t const longest = highest_of(lengths);
            if (longest > 0xffff) copy_ = {};
            if (auto* const copy = copy_.as<std::uint16_t>())
                for (std::size_t k = 0; k < lengths.size(); ++k)
                    copy[first + k] = static_cast<std::uint16_t>(lengths[k]);
            if (count_whole(lengths, longest)) continue;
            if (ascending_) read_samples(first, samples);
            count_pieces(samples, lengths);
        }
    }

    /// Counts a block, and returns true, if each length is taken as it is and has a place in the table's array.
    bool count_whole(std::span<std::uint64_t> lengths, std::uint64_t longest) {
        bool whole = !has_groups_ && longest <= rules_.longest_whole();
        if (rules_.min_length != 0)
            for (std::uint64_t const length : lengths) whole = whole && length >= rules_.min_length;
        std::uint32_t* const counts = whole ? table_.array_through(longest) : nullptr;
        block_is_whole_.push_back(counts != nullptr);
        if (counts == nullptr) return false;
        staged_loop(
            lengths.size(), [lengths](std::size_t k) { return lengths[k]; },
            [counts](std::size_t, std::uint64_t length) { ++counts[length]; });
        check_piece_limit(pieces_ += lengths.size(), rules_.who);
        return true;
    }

    void count_pieces(std::span<index> samples, std::span<std::uint64_t> lengths) {
        read_groups(samples);
        std::uint64_t const full = rules_.longest_piece();
        for (std::size_t k = 0; k < samples.size(); ++k) {
            auto const kept = rules_.admit(samples[k], lengths[k], lost_);
            if (!kept && rules_.sequences) lost_.skipped_tokens -= lengths[k] - lengths_.at(samples[k], "lengths");
            if (!kept) continue;
            std::uint64_t const full_pieces = *kept > full ? (*kept - 1) / full : 0; // Before the last piece.
            check_piece_limit(pieces_ += full_pieces + 1, rules_.who);
            if (full_pieces != 0) table_[key_of(k, full)] += static_cast<std::uint32_t>(full_pieces);
            ++table_[key_of(k, *kept - full_pieces * full)];
        }
    }

    /// Also replaces each key's count by its first slot.
    std::vector<length_class> list_classes() {
        std::vector<length_class> seen; // By real length.
        table_.for_each([&](std::uint64_t key, std::uint32_t pieces) {
            seen.push_back({has_groups_ ? group_values_[key >> 32] : 0, key & max_sample_length, pieces});
        });
        std::ranges::sort(seen, [](length_class const& left, length_class const& right) {
            return left.group != right.group ? left.group < right.group : left.length > right.length;
        });
        std::vector<length_class> classes;
        std::uint64_t slot = 0;
        for (length_class const& real : seen) {
            longest_ = std::max(longest_, real.length);
            std::uint64_t const rounded = round_up(real.length, rules_.multiple_of);
            if (classes.empty() || classes.back().group != real.group || classes.back().length != rounded)
                classes.push_back({real.group, rounded, 0});
            classes.back().pieces += real.pieces;
            table_[group_key(real.group) | real.length] = static_cast<std::uint32_t>(slot);
            slot += real.pieces;
        }
        return classes;
    }

    slot_store scatter() {
        slot_store queue{.slots = pair_array(pieces_, slot_shape(highest_sample_, longest_, rules_.who)),
                         .lost = lost_};
        if (rules_.needs_offsets(lost_)) queue.offsets.resize(pieces_);
        for (index first = 0; first < source_.size(); first += block_values) {
            std::span<index> const samples(samples_.data(), block_size(first));
            std::span<std::uint64_t> const lengths(block_lengths_.data(), samples.size());
            bool const whole = block_is_whole_[first / block_values];
            if (!ascending_ || !whole) read_samples(first, samples);
            if (auto const* const copy = copy_.as<std::uint16_t>())
                for (std::size_t k = 0; k < lengths.size(); ++k) lengths[k] = copy[first + k];
            else
                read_lengths(first, samples, lengths);
            if (!ascending_ && (!whole || copy_.as<std::uint16_t>() == nullptr)) require_unchanged(first, samples);
            if (!whole)
                place_pieces(samples, lengths, queue);
            else if (ascending_)
                place_whole(lengths, queue.slots.pairs(), [first](std::size_t k) { return first + k; });
            else
                place_whole(lengths, queue.slots.pairs(), [samples](std::size_t k) { return samples[k]; });
        }
        queue.digests = {source_.size(), source_.digest(), digest_of(samples_hashes_.back(), lengths_hash_)};
        return queue;
    }

    /// The hot loop. Its arguments are copies, since a store to a slot could otherwise alias them.
    template <class SampleAt>
    [[gnu::noinline]] void place_whole(std::span<std::uint64_t> lengths, pair_span const slots,
                                       SampleAt const sample_at) {
        std::uint32_t* const next_slot = table_.array_through(0);
        std::uint64_t hash = lengths_hash_;
        std::array<std::uint64_t, block_values> places; // Each slot above its length.
        staged_loop(
            lengths.size(), [lengths](std::size_t k) { return lengths[k]; },
            [&](std::size_t k, std::uint64_t length) {
                hash = add_to_hash(hash, length);
                places[k] = std::uint64_t{next_slot[length]++} << 32 | length;
            });
        staged_loop(
            lengths.size(), [&places](std::size_t k) { return places[k]; },
            [=](std::size_t k, std::uint64_t place) {
                slots.set(place >> 32, sample_at(k), place & max_sample_length);
            });
        lengths_hash_ = hash;
    }

    void place_pieces(std::span<index> samples, std::span<std::uint64_t> lengths, slot_store& queue) {
        losses counted_before;
        read_groups(samples);
        for (std::size_t k = 0; k < samples.size(); ++k) {
            lengths_hash_ = add_to_hash(lengths_hash_, lengths[k]);
            if (has_groups_) lengths_hash_ = add_to_hash(lengths_hash_, block_groups_[k]);
            auto const kept = rules_.admit(samples[k], lengths[k], counted_before);
            if (!kept) continue;
            std::uint64_t offset = rules_.first_kept(lengths[k], *kept);
            std::uint64_t const end = offset + *kept;
            do {
                std::uint64_t const length = std::min(end - offset, longest_);
                std::uint32_t const slot = table_[key_of(k, length)]++;
                queue.slots.pairs().set(slot, samples[k], length);
                if (offset != 0) queue.offsets[slot] = static_cast<std::uint32_t>(offset);
                offset += length;
            } while (offset < end);
        }
    }

    void read_groups(std::span<index> samples) {
        if (!has_groups_) return;
        std::ranges::copy(samples, block_groups_.begin());
        if (rules_.has_groups) rules_.groups.gather({block_groups_.data(), samples.size()}, "groups");
        for (std::size_t k = 0; counts_rows_ && k < samples.size(); ++k) {
            std::uint64_t rows = 0;
            rules_.sequences->for_each(samples[k], [&rows](std::uint64_t, std::uint64_t) { ++rows; });
            block_groups_[k] = rules_.has_groups ? digest_of(block_groups_[k], rows) : rows;
        }
    }

    /// A key is a real length, below the number of its group among the groups seen.
    std::uint64_t group_key(std::uint64_t group) {
        if (!has_groups_) return 0;
        std::uint32_t& number = group_numbers_[group];
        if (number == 0) {
            group_values_.push_back(group);
            number = static_cast<std::uint32_t>(group_values_.size());
        }
        return std::uint64_t{number - 1} << 32;
    }

    std::uint64_t key_of(std::size_t entry_of_block, std::uint64_t length) {
        return has_groups_ ? group_key(block_groups_[entry_of_block]) | length : length;
    }

    order_source const& source_;
    column const& lengths_;
    length_rules const& rules_;
    /// Padded samples are grouped by their number of sequences, so that a batch takes its size times its widest.
    bool counts_rows_;
    bool has_groups_;
    key_table table_;
    bool ascending_;
    /// The length at each position, to fetch it only once; null where reading is ascending or one does not fit.
    large_buffer copy_;
    std::vector<bool> block_is_whole_;
    std::uint64_t pieces_ = 0;
    std::uint64_t longest_ = 0;
    index highest_sample_ = 0;
    /// Before each block, and after the last.
    std::vector<std::uint64_t> samples_hashes_{golden_gamma};
    std::uint64_t lengths_hash_ = golden_gamma;
    losses lost_;
    block_buffer samples_{};
    block_buffer block_lengths_{};
    block_buffer block_groups_{};
    std::vector<std::uint64_t> group_values_;
    key_table group_numbers_{4096}; // From 1.
};

/// Samples of several sequences were sorted and batched by their slots. This gives them their lengths back.
inline slot_store with_real_lengths(slot_store store, column const& lengths) {
    pair_span const& slots = store.slots.pairs();
    for (std::uint64_t k = 0; lengths.sequences() && k < store.slots.size(); ++k)
        slots.set(k, slots[k].first, lengths.at(slots[k].first, "lengths"));
    return store;
}

} // namespace dataparallel::detail
