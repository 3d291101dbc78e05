#pragma once

#include <dataparallel/os/file.hpp>
#include <dataparallel/plan/checkpoint.hpp>
#include <dataparallel/plan/detail/length_rules.hpp>
#include <dataparallel/plan/detail/stored_format.hpp>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

namespace dataparallel::detail::stored {

/// The bytes of the chunk that starts at batch `first`. It fills all of `entry` but its offset.
inline std::vector<std::byte> encode_chunk(plan_state const& state, std::uint64_t first, chunk_entry& entry) {
    std::vector<piece> pieces;
    std::vector<std::uint64_t> sizes;
    std::vector<index> samples;
    for (std::uint64_t number = first; number < std::min(first + batches_per_chunk, state.list->size()); ++number) {
        batch_view const batch = state.batch(number);
        check_piece_limit(pieces.size() + batch.size(), "save_plan");
        sizes.push_back(batch.size());
        if (batch.has_lengths()) {
            for (piece const part : batch.pieces()) pieces.push_back(part);
        } else {
            samples.resize(batch.size());
            fill(batch, 0, samples);
            for (index const sample : samples) pieces.push_back({.sample = sample});
        }
    }
    entry.slots = pieces.size();
    entry.largest_batch = std::ranges::max(sizes);
    for (piece const& part : pieces) {
        check_length_limit(part.sample, part.length, "save_plan");
        entry.highest_sample = std::max(entry.highest_sample, part.sample);
        entry.longest = std::max(entry.longest, part.length);
        if (part.offset != 0) entry.has_offsets = 1;
    }
    slot_shape(entry.highest_sample, entry.longest, "save_plan");

    chunk_layout layout(entry, sizes.size());
    std::vector<std::byte> bytes(layout.bytes);
    layout.point_at(bytes.data());
    for (std::uint64_t k = 0, slot = 0; k < sizes.size(); slot += sizes[k++]) layout.table.set(k, slot, sizes[k]);
    for (std::size_t k = 0; k < pieces.size(); ++k) {
        layout.slots.set(k, pieces[k].sample, pieces[k].length);
        auto const offset = static_cast<std::uint32_t>(pieces[k].offset);
        if (entry.has_offsets != 0) std::memcpy(&bytes[layout.offsets_at + 4 * k], &offset, sizeof offset);
    }
    entry.checksum = checksum_of(bytes);
    return bytes;
}

inline summary summarise(plan_state const& state) {
    std::uint64_t flags = (state.context.layout == batch_layout::packed ? packed_flag : 0) |
                          (state.context.has_lengths ? lengths_flag : 0) | (state.has_groups ? groups_flag : 0) |
                          (state.mixes_lanes ? mixes_lanes_flag : 0) | (state.step_tokens != 0 ? step_tokens_flag : 0);
    if (state.layout || state.lost_layout) flags |= layout_flag;
    std::uint64_t const budget = state.step_tokens != 0 ? state.step_tokens : state.max_tokens;
    for (std::size_t bit = 0; bit < state_flags.size(); ++bit) flags |= std::uint64_t{state.*state_flags[bit]} << bit;
    return {state.list->size(),
            state.stages.size(),
            flags,
            state.context.multiple_of,
            budget,
            state.lanes,
            state.options_digest,
            state.list->digests(),
            state.list->lost()};
}

inline std::uint64_t write(plan_state const& state, os::file const& out, std::uint64_t start = 0);

/// Writes what ends in a `schedule_entry`, from `start` on, and returns its size.
inline std::uint64_t write_schedule(plan_state const& state, os::file const& out, std::uint64_t start) {
    schedule_entry entry{.changes = state.changes.size()};
    if (plan const* const before = find_in_1_0(state)) {
        bool const is_same = is_of_plan(checkpoint_of(before->state(), {}), state);
        entry.in_1_0 = is_same ? form_in_1_0::without_changes : form_in_1_0::nested;
        if (!is_same) entry.nested_size = write(before->state(), out, start);
    }
    auto const changes = std::as_bytes(std::span(state.changes));
    auto const fields = std::as_bytes(std::span(&entry, 1));
    entry.checksum = checksum().add(changes).add(fields.first(offsetof(schedule_entry, checksum))).value();
    out.write(changes);
    out.write(fields);
    return entry.nested_size + changes.size() + fields.size();
}

/// Reads the plan once, a chunk at a time. `out` stands at `start`, and afterwards as many bytes on as are returned.
inline std::uint64_t write(plan_state const& state, os::file const& out, std::uint64_t start) {
    header head{.magic = magic, .version = version};
    auto const put = [&](std::span<std::byte const> bytes) {
        out.write(bytes);
        head.file_size += bytes.size();
        return bytes;
    };
    put(std::as_bytes(std::span(&head, 1)));
    std::vector<chunk_entry> chunks;
    for (std::uint64_t first = 0; first < state.list->size(); first += batches_per_chunk)
        put(encode_chunk(state, first, chunks.emplace_back(chunk_entry{.offset = head.file_size})));
    summary facts = summarise(state);
    if (!state.changes.empty() || state.in_1_0) {
        facts.flags |= schedule_flag;
        head.file_size += write_schedule(state, out, start + head.file_size);
    }
    head.trailer_offset = head.file_size;
    checksum sum;
    sum.add(put(std::as_bytes(std::span(&facts, 1))));
    sum.add(put(std::as_bytes(std::span(state.stages))));
    sum.add(put(std::as_bytes(std::span(chunks))));
    head.trailer_checksum = sum.value();
    out.seek(start);
    out.write(std::as_bytes(std::span(&head, 1)));
    out.seek(start + head.file_size);
    return head.file_size;
}

} // namespace dataparallel::detail::stored
