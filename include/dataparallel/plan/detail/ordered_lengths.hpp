#pragma once

#include <dataparallel/plan/detail/plan_tables.hpp>

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// The lengths of an order's samples in the order's sequence, if tables are cached. A window of a shuffle then reads a
/// few pages of this table, where it would touch every page of the lengths.
class ordered_lengths {
public:
    ordered_lengths(order samples, plan_tables const& tables) : samples_(std::move(samples)) {
        constexpr std::uint64_t max_positions = std::uint64_t{1} << 30; // The table is built in memory.
        if (!tables.are_stored() || samples_.source().is_identity() || samples_.size() > max_positions) return;
        table_ = tables.of(samples_).get("ordered-lengths-v1", [&] { return make(tables.lengths()); });
    }

    /// As `slice`.
    order part(index first, std::uint64_t size) const {
        order plain = slice(samples_, first, size);
        return table_.empty() ? plain : order_of<measured_slice>(std::move(plain), table_, first);
    }

private:
    class measured_slice final : public order_source {
    public:
        measured_slice(order plain, shared_table<std::uint64_t> table, index first)
            : order_source(plain.size()), plain_(std::move(plain)), table_(std::move(table)), first_(first) {}

        void gather(std::span<index> positions) const override { plain_.source().gather(positions); }
        void fill(index first, std::span<index> out) const override { plain_.source().fill(first, out); }
        std::uint64_t index_limit() const override { return plain_.source().index_limit(); }
        std::uint64_t digest() const override { return plain_.source().digest(); }

        bool fill_lengths(index first, std::span<std::uint64_t> out) const override {
            index const start = first_ + first;
            auto const pairs = table_.checked(start / 2, (start + out.size() + 1) / 2 - start / 2);
            for (index at = start % 2; std::uint64_t& length : out) {
                length = (pairs[at / 2] >> (at % 2 * 32)) & 0xffffffff;
                ++at;
            }
            return true;
        }

    private:
        order plain_;
        shared_table<std::uint64_t> table_;
        index first_;
    };

    /// Two lengths in each number, or nothing if one needs more than 32 bits.
    std::vector<std::uint64_t> make(column const& lengths) const {
        std::vector<std::uint64_t> pairs((samples_.size() + 1) / 2);
        std::uint64_t all_bits = 0;
        index at = 0;
        for_each_block(samples_.source(), [&](std::span<index> block) {
            lengths.gather(block, "lengths");
            for (std::uint64_t const length : block) {
                pairs[at / 2] |= length << (at % 2 * 32);
                all_bits |= length;
                ++at;
            }
        });
        if (all_bits >> 32 != 0) pairs.clear();
        return pairs;
    }

    order samples_;
    shared_table<std::uint64_t> table_;
};

} // namespace dataparallel::detail
