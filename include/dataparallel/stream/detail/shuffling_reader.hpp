#pragma once

#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/order/detail/permutation.hpp>
#include <dataparallel/stream/detail/erased_stream_source.hpp>
#include <dataparallel/stream/detail/part_lists.hpp>
#include <dataparallel/stream/stream_options.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Reads one reader's parts through a shuffle buffer. Where each record goes depends only on its number, so a place
/// in the output says which records to read again.
class shuffling_reader {
public:
    /// The first record drawn is the one after `from.window` others.
    shuffling_reader(record_mover& mover, part_list parts, std::uint64_t slots, std::uint64_t key,
                     stream_place const& from)
        : mover_(&mover),
          parts_(std::move(parts)),
          slots_(slots > 1 ? slots : 0),
          key_(key),
          first_part_(from.part),
          skip_(from.record),
          read_(from.read),
          drawn_(from.read - std::min(from.read, slots_)),
          resume_at_(from.window),
          restart_(from) {
        if (from.record > from.read || from.read > from.window || (from.part != 0 && from.part >= parts_.size))
            fail<checkpoint_error>("stream: the checkpoint's place is impossible; use one that a stream made");
    }

    /// Makes the next record the mover's current one; nothing at the end.
    std::optional<stream_origin> draw() {
        while (drawn_ < resume_at_)
            if (!draw_one()) refuse_as_shorter();
        return draw_one();
    }

    std::uint64_t drawn() const { return std::max(drawn_, resume_at_); }
    std::uint64_t records_read() const { return records_read_; }

    /// A place from which a new shuffling_reader draws what this one is about to.
    stream_place place() {
        std::uint64_t const window = drawn();
        // Finding the oldest record takes slots * ln(slots) steps, so it is done for few places, which serve the rest.
        std::uint64_t const settled = slots_ == 0 ? window : window - window % slots_;
        if (settled > restart_.window && !part_starts_.empty()) {
            std::uint64_t const oldest = std::max(restart_.read, oldest_in_buffer(settled));
            std::size_t const in = segment_of(part_starts_, oldest);
            restart_ = {first_part_ + in, oldest - part_starts_[in], oldest};
        }
        restart_.window = window;
        restart_.batches = 0;
        return restart_;
    }

    [[noreturn]] static void refuse_as_shorter() {
        fail<checkpoint_error>("stream: the data ends before the checkpoint's place; give the parts as they were");
    }

private:
    std::size_t slot_of(std::uint64_t record) const {
        return record < slots_ ? record : random_stream(digest_of(key_, record)).below(slots_);
    }

    /// The number of the oldest record in the buffer after `draws` draws, of which there have been that many.
    std::uint64_t oldest_in_buffer(std::uint64_t draws) const {
        if (slots_ == 0) return draws;
        if (read_ <= slots_) return 0;
        std::uint64_t record = std::min(draws + slots_, read_);
        std::vector<bool> filled(slots_);
        for (std::uint64_t left = slots_; left != 0;) {
            auto slot = filled[slot_of(--record)];
            if (!slot) --left;
            slot = true;
        }
        return record;
    }

    std::optional<stream_origin> read_one() {
        for (;;) {
            if (is_open_ && mover_->read()) {
                ++records_read_;
                if (++next_.record <= skip_) continue;
                ++read_;
                return stream_origin{next_.part, next_.record - 1};
            }
            if (is_open_) {
                if (next_.record < skip_) refuse_as_shorter();
                skip_ = 0;
                is_open_ = false;
            }
            std::uint64_t const number = first_part_ + part_starts_.size();
            if (number == parts_.size) return std::nullopt;
            next_.part = parts_.at(number);
            next_.record = mover_->open(next_.part, skip_);
            part_starts_.push_back(read_ - skip_);
            is_open_ = true;
        }
    }

    /// While a resume catches up, a slot may be empty; what is drawn from it was delivered before.
    std::optional<stream_origin> draw_one() {
        while (auto const origin = read_one()) {
            stream_origin const out = slots_ == 0 ? *origin : exchange(slot_of(read_ - 1), *origin);
            if (read_ <= slots_) continue;
            ++drawn_;
            return out;
        }
        if (drawn_ == read_) return std::nullopt;
        std::uint64_t const held = std::min(slots_, read_);
        if (drain_.size() != held) drain_ = permutation(held, digest_of(key_, "drain"));
        return exchange(drain_(drawn_++ - (read_ - held)), {});
    }

    stream_origin exchange(std::size_t slot, stream_origin origin) {
        mover_->exchange(slot);
        if (slot >= origins_.size()) origins_.resize(slot + 1);
        return std::exchange(origins_[slot], origin);
    }

    record_mover* mover_;
    part_list parts_;
    std::uint64_t slots_;
    std::uint64_t key_;
    permutation drain_;

    std::uint64_t first_part_;
    std::vector<std::uint64_t> part_starts_; // The records before each part that was opened.
    bool is_open_ = false;
    stream_origin next_;
    std::uint64_t skip_;
    std::uint64_t read_;
    std::uint64_t drawn_;
    std::uint64_t resume_at_;
    stream_place restart_;
    std::vector<stream_origin> origins_;
    std::uint64_t records_read_ = 0;
};

} // namespace dataparallel::detail
