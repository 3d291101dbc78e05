#pragma once

#include <dataparallel/collate/collate_options.hpp>
#include <dataparallel/collate/token_batch.hpp>
#include <dataparallel/core/detail/arithmetic.hpp>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>

namespace dataparallel::detail {

/// Decides the slots of each sequence, and so the shape of a batch, from lengths alone.
class slot_layout {
public:
    /// Offsets are 32-bit, as attention kernels take them.
    static constexpr std::uint64_t max_slots = std::numeric_limits<std::int32_t>::max();

    /// `batch` is null for sequences that no plan chose.
    slot_layout(batch_view const* batch, collate_options const& options)
        : multiple_(require_positive(options.multiple_of, "collate: multiple_of")),
          fixed_width_(options.width),
          dropped_(options.drop_last_token ? 1 : 0),
          packed_(options.layout.value_or(batch != nullptr ? batch->layout() : batch_layout::padded) ==
                  batch_layout::packed) {
        if (batch != nullptr) multiple_ = std::lcm(within_limit(multiple_), within_limit(batch->multiple_of()));
        within_limit(multiple_);
        if (fixed_width_ && within_limit(require_positive(*fixed_width_, "collate: width")) % multiple_ != 0)
            fail<config_error>("collate: width is ", *fixed_width_, " but sequences are aligned to ", multiple_,
                               "; make it a multiple of that");
    }

    /// Call it for every sequence, and then `shape`.
    void measure(std::uint64_t length) {
        std::uint64_t const slots = aligned(within_limit(inputs(length)));
        width_ = packed_ ? width_ + slots : std::max(width_, slots);
        ++sequences_;
    }

    /// The rows and the width.
    token_shape shape() {
        if (fixed_width_ && width_ > fixed_width_->value())
            fail<config_error>("collate: width is ", *fixed_width_, " but a row needs ", width_,
                               " slots; raise it, or lower the planner's limit",
                               width_ == *fixed_width_ + 1 ? ", or set drop_last_token" : "");
        width_ = within_limit(fixed_width_.value_or(width_));
        token_shape const made{.rows = packed_ ? 1 : within_limit(sequences_), .width = width_};
        within_limit(made.slots());
        return made;
    }

    std::uint64_t sequences() const { return sequences_; }
    bool packed() const { return packed_; }
    bool pads_between() const { return !packed_ || multiple_ > 1; }
    std::uint64_t inputs(std::uint64_t length) const { return length - std::min(length, dropped_); }
    std::uint64_t slots_for(std::uint64_t length) const { return packed_ ? aligned(inputs(length)) : width_; }

private:
    std::uint64_t aligned(std::uint64_t inputs) const {
        bool const is_power_of_two = (multiple_ & (multiple_ - 1)) == 0;
        return is_power_of_two ? (inputs + multiple_ - 1) & ~(multiple_ - 1) : round_up(inputs, multiple_);
    }

    static std::uint64_t within_limit(std::uint64_t slots) {
        if (slots > max_slots)
            fail<config_error>("collate: the batch needs ", slots, " slots or more but the limit is ", max_slots,
                               "; make smaller batches");
        return slots;
    }

    std::uint64_t multiple_;
    std::optional<count> fixed_width_;
    std::uint64_t dropped_;
    bool packed_;
    std::uint64_t width_ = 0;
    std::uint64_t sequences_ = 0;
};

} // namespace dataparallel::detail
