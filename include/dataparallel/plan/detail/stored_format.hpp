#pragma once

// The layout of a stored plan; docs/plan.md describes it. Every number is a little-endian 64-bit word.

#include <dataparallel/core/detail/checksum.hpp>
#include <dataparallel/plan/detail/plan_state.hpp>

#include <array>
#include <cstdint>
#include <span>

namespace dataparallel::detail::stored {

inline constexpr std::array<char, 8> magic{'D', 'P', 'P', 'L', 'A', 'N', '\r', '\n'};
inline constexpr std::uint64_t version = 1;
inline constexpr std::uint64_t batches_per_chunk = 1024;

struct header {
    std::array<char, 8> magic{};
    std::uint64_t version = 0;
    std::uint64_t file_size = 0;
    /// The summary, the stages and the chunks' entries run from here to the end of the file.
    std::uint64_t trailer_offset = 0;
    std::uint64_t trailer_checksum = 0;
};

struct summary {
    std::uint64_t batches = 0;
    std::uint64_t stages = 0;
    std::uint64_t flags = 0;
    std::uint64_t multiple_of = 1;
    std::uint64_t max_tokens = 0;
    std::uint64_t lanes = 1;
    std::uint64_t options_digest = 0;
    input_digests digests{};
    losses lost{};
};

/// A chunk holds (first slot, size) for each batch, (sample, length) for each slot, 8 zero bytes, padding to a whole
/// word, and, if it has a piece that does not start its sample, a 32-bit offset for each slot.
struct chunk_entry {
    std::uint64_t offset = 0;
    std::uint64_t checksum = 0;
    std::uint64_t slots = 0;
    std::uint64_t largest_batch = 0;
    std::uint64_t highest_sample = 0;
    std::uint64_t longest = 0;
    std::uint64_t has_offsets = 0;
};

/// How a file gives the plan of release 1.0.
enum class form_in_1_0 : std::uint64_t { none, without_changes, nested };

/// Under `schedule_flag` it ends at the trailer. Before it lie the changes, and before those a nested plan, if any.
/// Release 1.0 reads none of them, and opens the rest.
struct schedule_entry {
    std::uint64_t changes = 0;
    form_in_1_0 in_1_0 = form_in_1_0::none;
    std::uint64_t nested_size = 0;
    /// Of the changes and the fields above.
    std::uint64_t checksum = 0;
};

static_assert(sizeof(schedule_entry) == 32 && sizeof(change_place) == 16 && sizeof(header) == 40 &&
                  sizeof(summary) == 120 && sizeof(stage) == 24 && sizeof(chunk_entry) == 56,
              "these structs are a released format");

/// The flags of the summary, from bit 0 on. The bits after them say that the layout is packed, that there are lengths,
/// and that there is a `schedule_entry`.
inline constexpr std::array state_flags{&plan_state::width_is_set, &plan_state::drops_tail,
                                        &plan_state::last_batch_is_short, &plan_state::balanced, &plan_state::ramped};
inline constexpr std::uint64_t packed_flag = 1U << state_flags.size();
inline constexpr std::uint64_t lengths_flag = packed_flag << 1;
inline constexpr std::uint64_t schedule_flag = packed_flag << 2;
// These say the same as the fields of `plan_state`. Under the last, the summary's `max_tokens` is `step_tokens`.
inline constexpr std::uint64_t groups_flag = packed_flag << 3;
inline constexpr std::uint64_t mixes_lanes_flag = packed_flag << 4;
inline constexpr std::uint64_t step_tokens_flag = packed_flag << 5;
/// The plan had a `layout`, which is not stored.
inline constexpr std::uint64_t layout_flag = packed_flag << 6;

/// Where the parts of a chunk lie, from its start.
struct chunk_layout {
    pair_span table;
    pair_span slots;
    std::uint64_t slots_at;
    std::uint64_t offsets_at;
    std::uint64_t bytes;

    chunk_layout(chunk_entry const& entry, std::uint64_t batches)
        : table(pair_span::shaped_for(entry.slots, entry.largest_batch)),
          slots(pair_span::shaped_for(entry.highest_sample, entry.longest)),
          slots_at(batches * table.bytes),
          offsets_at(round_up(slots_at + entry.slots * slots.bytes + 8, 8)),
          bytes(offsets_at + (entry.has_offsets != 0 ? round_up(4 * entry.slots, 8) : 0)) {}

    void point_at(std::byte* chunk) {
        table.data = chunk;
        slots.data = chunk + slots_at;
    }
};

} // namespace dataparallel::detail::stored
