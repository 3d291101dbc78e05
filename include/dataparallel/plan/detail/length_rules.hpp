#pragma once

#include <dataparallel/order/column.hpp>
#include <dataparallel/plan/detail/plan_state.hpp>
#include <dataparallel/plan/oversize.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

namespace dataparallel::detail {

inline constexpr std::uint64_t max_sample_length = 0xffffffff;
/// Pieces that are planned at once: those of an epoch, or of one window.
inline constexpr std::uint64_t max_planned_pieces = 0xffffffff;

inline void check_piece_limit(std::uint64_t pieces, std::string_view who) {
    if (pieces > max_planned_pieces)
        fail<config_error>(who, ": ", pieces, " samples or pieces are past the limit of ", max_planned_pieces,
                           " at once; set a smaller window");
}

inline void check_length_limit(index sample, std::uint64_t length, std::string_view who) {
    if (length > max_sample_length)
        fail<data_error>(who, ": sample ", sample, " has length ", length, ", past the limit of ", max_sample_length,
                         "; cut it into shorter samples");
}

inline pair_span slot_shape(index highest_sample, std::uint64_t longest, std::string_view who) {
    if (!pair_span::fits(highest_sample, longest))
        fail<data_error>(who, ": sample number ", highest_sample, " and length ", longest,
                         " need more than 64 bits together; number the samples from 0");
    return pair_span::shaped_for(highest_sample, longest);
}

/// The options that `bucket` and `pack` share, checked.
struct length_rules {
    std::string_view who;
    std::uint64_t max_tokens;
    std::uint64_t max_samples;
    std::uint64_t multiple_of;
    oversize when_oversize;
    std::uint64_t min_length;
    std::uint64_t max_length;
    bool has_groups;
    column groups;
    // Set by `new_plan`.
    batch_layout layout = batch_layout::packed;
    std::shared_ptr<span_source const> sequences{};

    template <class Options>
    length_rules(std::string_view planner, Options const& options)
        : who(planner),
          max_tokens(require_positive(options.max_tokens, message(who, ": max_tokens"))),
          max_samples(require_positive(options.max_samples, message(who, ": max_samples"))),
          multiple_of(require_positive(options.multiple_of, message(who, ": multiple_of"))),
          when_oversize(options.oversize),
          min_length(options.min_length),
          max_length(options.max_length),
          has_groups(options.groups.has_value()),
          groups(options.groups.value_or(column())) {
        if (multiple_of > std::min(max_tokens, max_sample_length))
            fail<config_error>(who, ": multiple_of is ", multiple_of, "; keep it within max_tokens, which is ",
                               max_tokens, ", and within ", max_sample_length);
        if (min_length > max_length)
            fail<config_error>(who, ": min_length is ", min_length, " but max_length is ", max_length,
                               ", which accepts no sample; widen the range");
    }

    plan_state new_plan(batch_layout of_batches, column const& lengths) {
        if (when_oversize != oversize::error && when_oversize != oversize::skip)
            lengths.refuse_sequences(who, "their samples cannot be cut, so set oversize to error or skip, or shorten "
                                          "the sequences beforehand");
        layout = of_batches;
        sequences = lengths.sequences();
        plan_state state;
        state.context.sequences = sequences;
        state.context.layout = layout;
        state.context.has_lengths = true;
        state.context.multiple_of = multiple_of;
        state.max_tokens = max_tokens;
        state.has_groups = has_groups;
        state.options_digest =
            digest_of(max_tokens, max_samples, multiple_of, static_cast<std::uint64_t>(when_oversize), min_length,
                      max_length, has_groups ? 1U : 0U);
        return state;
    }

    std::uint64_t longest_piece() const { return max_tokens - max_tokens % multiple_of; }

    /// What a sample of several sequences takes of a budget by itself. It is planned as if that were its length.
    std::uint64_t slots_of_sequences(index sample) const {
        std::uint64_t slots = 0;
        std::uint64_t widest = 0;
        std::uint64_t rows = 0;
        sequences->for_each(sample, [&](std::uint64_t first, std::uint64_t end) {
            check_length_limit(sample, end, who);
            slots += round_up(end - first, multiple_of);
            widest = std::max(widest, round_up(end - first, multiple_of));
            ++rows;
        });
        return layout == batch_layout::packed ? slots : checked_multiply(rows, widest, "a sample's slots");
    }

    /// Lengths from `min_length` up to this are taken as they are.
    std::uint64_t longest_whole() const { return std::min({longest_piece(), max_length, max_sample_length}); }

    /// Where the `kept` tokens that `admit` gave start in their sample.
    std::uint64_t first_kept(std::uint64_t length, std::uint64_t kept) const {
        return when_oversize == oversize::keep_end ? length - kept : 0;
    }

    /// Whether some piece does not start its sample.
    bool needs_offsets(losses const& lost) const {
        return lost.split_samples != 0 || (when_oversize == oversize::keep_end && lost.truncated_samples != 0);
    }

    /// How many of a sample's tokens are planned, or nothing if it is skipped. Counts what it does in `lost`.
    std::optional<std::uint64_t> admit(index sample, std::uint64_t length, losses& lost) const {
        if (length >= min_length && length <= longest_whole()) return length;
        if (length < min_length || length > max_length ||
            (when_oversize == oversize::skip && length > longest_piece())) {
            lost += {.skipped_samples = 1, .skipped_tokens = length};
            return std::nullopt;
        }
        check_length_limit(sample, length, who);
        if (when_oversize == oversize::truncate || when_oversize == oversize::keep_end) {
            lost += {.truncated_samples = 1, .truncated_tokens = length - longest_piece()};
            return longest_piece();
        }
        if (sequences)
            fail<data_error>(who, ": the sequences of sample ", sample, " take ", length, " slots but at most ",
                             longest_piece(), " fit a batch; raise max_tokens, or set oversize to skip");
        if (when_oversize != oversize::split)
            fail<data_error>(who, ": sample ", sample, " has length ", length, " but at most ", longest_piece(),
                             " fit a batch; raise max_tokens, or set oversize to skip, truncate or split");
        ++lost.split_samples;
        return length;
    }
};

} // namespace dataparallel::detail
