#pragma once

#include <dataparallel/plan/detail/length_rules.hpp>
#include <dataparallel/plan/detail/plan_in_1_0.hpp>
#include <dataparallel/plan/detail/stored_format.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail::stored {

/// The batches of a stored plan. Opening checks the header and the trailer; each chunk is checked when first read.
class reader final : public batch_list {
public:
    /// `owner` keeps `bytes` alive, which are aligned to a word. `name` is the file's, for errors.
    static plan_state open(std::shared_ptr<void const> owner, std::span<std::byte const> bytes, std::string name) {
        auto const list = std::make_shared<reader>(std::move(owner), bytes, std::move(name));
        summary const& facts = list->facts_;
        plan_state state;
        state.list = list;
        state.context.layout = (facts.flags & packed_flag) != 0 ? batch_layout::packed : batch_layout::padded;
        state.context.multiple_of = facts.multiple_of;
        state.context.has_lengths = (facts.flags & lengths_flag) != 0;
        ((facts.flags & step_tokens_flag) != 0 ? state.step_tokens : state.max_tokens) = facts.max_tokens;
        state.has_groups = (facts.flags & groups_flag) != 0;
        state.mixes_lanes = (facts.flags & mixes_lanes_flag) != 0;
        state.lanes = facts.lanes;
        state.lost_layout = (facts.flags & layout_flag) != 0;
        state.options_digest = facts.options_digest;
        for (std::size_t bit = 0; bit < state_flags.size(); ++bit)
            state.*state_flags[bit] = (facts.flags >> bit & 1) != 0;
        state.stages = list->read_stages();
        list->require(!state.last_batch_is_short || facts.batches != 0, "its summary is impossible");
        if ((facts.flags & schedule_flag) != 0) list->read_schedule(state);
        return state;
    }

    reader(std::shared_ptr<void const> owner, std::span<std::byte const> bytes, std::string name)
        : owner_(std::move(owner)), bytes_(bytes), name_(std::move(name)) {
        header const head = read_header();
        trailer_offset_ = head.trailer_offset;
        require(trailer_offset_ <= bytes_.size() && bytes_.size() - trailer_offset_ >= sizeof(summary) &&
                    checksum_of(bytes_.subspan(trailer_offset_)) == head.trailer_checksum,
                "the checksum of its summary does not match");
        facts_ = read<summary>(trailer_offset_);
        std::uint64_t const chunks = ceil_div(facts_.batches, batches_per_chunk);
        require(facts_.stages != 0 && facts_.lanes != 0 && facts_.multiple_of != 0 &&
                    facts_.multiple_of <= max_sample_length &&
                    uint128{facts_.stages} * sizeof(stage) + uint128{chunks} * sizeof(chunk_entry) ==
                        bytes_.size() - trailer_offset_ - sizeof(summary),
                "its summary is impossible");
        entries_offset_ = bytes_.size() - chunks * sizeof(chunk_entry);
        checked_ = std::vector<std::atomic<bool>>(chunks);
    }

    std::uint64_t size() const override { return facts_.batches; }
    input_digests digests() const override { return facts_.digests; }
    losses lost() const override { return facts_.lost; }

    batch_location locate(std::uint64_t number) const override {
        std::uint64_t const chunk = number / batches_per_chunk;
        std::uint64_t const batches = std::min(batches_per_chunk, size() - chunk * batches_per_chunk);
        auto const entry = read<chunk_entry>(entries_offset_ + chunk * sizeof(chunk_entry));
        if (!checked_[chunk].load(std::memory_order_relaxed)) {
            check_chunk(entry, batches, chunk);
            checked_[chunk].store(true, std::memory_order_relaxed);
        }
        chunk_layout const layout = layout_of(entry, batches);
        auto const [first, pieces] = layout.table[number % batches_per_chunk];
        std::uint32_t const* offsets = nullptr;
        if (entry.has_offsets != 0)
            offsets = reinterpret_cast<std::uint32_t const*>(layout.table.data + layout.offsets_at) + first;
        return {.size = pieces, .slots = layout.slots.from(first), .offsets = offsets};
    }

private:
    template <class Record>
    Record read(std::uint64_t offset) const {
        Record record;
        std::memcpy(static_cast<void*>(&record), bytes_.data() + offset, sizeof record);
        return record;
    }

    void require(bool holds, std::string_view fault) const {
        if (!holds) fail<data_error>("open_plan: '", name_, "' is damaged: ", fault, "; save the plan again");
    }

    header read_header() const {
        auto const start = std::as_bytes(std::span(magic)).first(std::min(magic.size(), bytes_.size()));
        if (!std::ranges::equal(start, bytes_.first(start.size())))
            fail<data_error>("open_plan: '", name_, "' is not a stored plan; pass a file that save_plan wrote");
        header const head = bytes_.size() >= sizeof(header) ? read<header>(0) : header{magic, version, sizeof(header)};
        if (head.version != version)
            fail<data_error>("open_plan: '", name_, "' has format version ", head.version, " but this library reads ",
                             version, "; use the dataparallel that wrote it, or a later one");
        if (bytes_.size() < head.file_size)
            fail<data_error>("open_plan: '", name_, "' is cut short at ", bytes_.size(), " bytes; save the plan again");
        require(bytes_.size() == head.file_size, "it is longer than its header says");
        return head;
    }

    std::vector<stage> read_stages() const {
        std::vector<stage> stages;
        for (std::uint64_t k = 0; k < facts_.stages; ++k) {
            auto const next = read<stage>(trailer_offset_ + sizeof(summary) + k * sizeof(stage));
            stage const last = k == 0 ? stage{} : stages.back();
            require(next.width != 0 && next.width <= max_batches_per_step && next.first_batch <= size() &&
                        (k == 0 ? next.first_step == 0 : next.first_step > last.first_step) &&
                        next.first_batch == last.first_batch + uint128{next.first_step - last.first_step} * last.width,
                    "its steps are impossible");
            stages.push_back(next);
        }
        return stages;
    }

    void read_schedule(plan_state& state) const {
        require(trailer_offset_ >= sizeof(header) + sizeof(schedule_entry), "its schedule is impossible");
        std::uint64_t const end = trailer_offset_ - sizeof(schedule_entry);
        auto const entry = read<schedule_entry>(end);
        require(entry.nested_size % 8 == 0 && end % 8 == 0 &&
                    uint128{entry.changes} * sizeof(change_place) + entry.nested_size <= end - sizeof(header),
                "its schedule is impossible");
        std::uint64_t const first = end - entry.changes * sizeof(change_place);
        require(checksum_of(bytes_.subspan(first, end - first + offsetof(schedule_entry, checksum))) == entry.checksum,
                "the checksum of its schedule does not match");
        if (entry.in_1_0 == form_in_1_0::without_changes)
            state.in_1_0 = std::make_shared<plan_in_1_0>([state] { return plan(state); });
        if (entry.in_1_0 == form_in_1_0::nested)
            state.in_1_0 = std::make_shared<plan_in_1_0>(
                [owner = owner_, nested = bytes_.subspan(first - entry.nested_size, entry.nested_size), name = name_] {
                    return plan(open(owner, nested, name));
                });
        for (std::uint64_t at = first; at < end; at += sizeof(change_place))
            state.changes.push_back(read<change_place>(at));
        require(std::ranges::is_sorted(state.changes, {}, &change_place::batch), "its schedule is impossible");
    }

    chunk_layout layout_of(chunk_entry const& entry, std::uint64_t batches) const {
        chunk_layout layout(entry, batches);
        layout.point_at(const_cast<std::byte*>(bytes_.data()) + entry.offset); // Nothing writes through it.
        return layout;
    }

    void check_chunk(chunk_entry const& entry, std::uint64_t batches, std::uint64_t chunk) const {
        std::string const which = message("the chunk from batch ", chunk * batches_per_chunk, " on");
        require(entry.slots <= max_planned_pieces && entry.largest_batch <= entry.slots &&
                    entry.longest <= max_sample_length && pair_span::fits(entry.highest_sample, entry.longest) &&
                    entry.offset % 8 == 0 && entry.offset <= trailer_offset_ &&
                    chunk_layout(entry, batches).bytes <= trailer_offset_ - entry.offset,
                which + " is impossible");
        chunk_layout const layout = layout_of(entry, batches);
        require(checksum_of(bytes_.subspan(entry.offset, layout.bytes)) == entry.checksum,
                "the checksum of " + which + " does not match");
        bool inside = true;
        for (std::uint64_t k = 0; k < batches; ++k) {
            auto const [first, pieces] = layout.table[k];
            inside = inside && pieces != 0 && first <= entry.slots && pieces <= entry.slots - first;
        }
        require(inside, which + " is impossible");
    }

    std::shared_ptr<void const> owner_;
    std::span<std::byte const> bytes_;
    std::string name_;
    summary facts_;
    std::uint64_t trailer_offset_ = 0;
    std::uint64_t entries_offset_ = 0;
    mutable std::vector<std::atomic<bool>> checked_;
};

} // namespace dataparallel::detail::stored
