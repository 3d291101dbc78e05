#pragma once

#include <dataparallel/plan/detail/packing.hpp>
#include <dataparallel/plan/detail/sorted_pieces.hpp>

#include <cstdint>
#include <numeric>
#include <vector>

namespace dataparallel::detail {

/// Lays a packing's batches end to end, pattern by pattern, and knows which of their slots each class fills.
class pack_layout {
public:
    pack_layout(packing const& packed, std::size_t classes)
        : segments_(packed.entries.size()), first_segment_(classes + 1) {
        for (packing::entry const& entry : packed.entries) ++first_segment_[entry.kind + 1];
        std::partial_sum(first_segment_.begin(), first_segment_.end(), first_segment_.begin());
        std::vector<std::uint32_t> unwritten = first_segment_;
        runs_.reserve(packed.patterns.size());
        std::uint32_t first_entry = 0;
        std::uint32_t first_slot = 0;
        for (packing::pattern const& pattern : packed.patterns) {
            std::uint32_t size = 0;
            for (std::uint32_t k = first_entry; k < pattern.end_entry; ++k) size += packed.entries[k].pieces;
            std::uint32_t slot = first_slot;
            for (std::uint32_t k = first_entry; k < pattern.end_entry; ++k) {
                packing::entry const& entry = packed.entries[k];
                segments_[unwritten[entry.kind]++] = {slot, entry.pieces, size, pattern.batches};
                slot += entry.pieces;
            }
            runs_.push_back({pattern.batches, size});
            first_entry = pattern.end_entry;
            first_slot += size * pattern.batches;
        }
    }

    std::vector<batch_run> const& runs() const { return runs_; }

    /// A function that gives the slots of a class one after another, while the layout lives.
    auto slots_of(std::size_t kind) const {
        return [next = &segments_[first_segment_[kind]], at = segment{}, taken = std::uint32_t{0}]() mutable {
            if (at.batches == 0) at = *next++;
            std::uint32_t const slot = at.first + taken;
            if (++taken == at.pieces) {
                taken = 0;
                at.first += at.stride;
                --at.batches;
            }
            return slot;
        };
    }

private:
    /// `pieces` consecutive slots from `first` on, and again every `stride` slots, `batches` times.
    struct segment {
        std::uint32_t first;
        std::uint32_t pieces;
        std::uint32_t stride;
        std::uint32_t batches;
    };

    std::vector<segment> segments_;
    std::vector<std::uint32_t> first_segment_;
    std::vector<batch_run> runs_;
};

} // namespace dataparallel::detail
