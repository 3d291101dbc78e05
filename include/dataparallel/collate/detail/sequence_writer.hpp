#pragma once

#include <dataparallel/collate/detail/slot_layout.hpp>
#include <dataparallel/collate/detail/token_kernels.hpp>

#include <algorithm>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace dataparallel::detail {

/// `value` as a `T`. `option` is its name for the user, and `place` what it must fit.
template <class T>
T narrow_option(std::int64_t value, std::string_view option, std::string_view place) {
    if (!std::in_range<T>(value))
        fail<config_error>("collate: ", option, " is ", value, " but ", place, " hold ", +std::numeric_limits<T>::min(),
                           " to ", +std::numeric_limits<T>::max(), "; correct it, or use a wider type");
    return static_cast<T>(value);
}

/// Writes so many `sequences` one after another into a destination, in the slots of `shape`.
template <class Token, class Into, class Int = destination_integer_t<Into>>
class sequence_writer {
public:
    sequence_writer(Into& into, std::size_t sequences, slot_layout const& layout, token_shape const& shape,
                    collate_options const& options)
        : into_(into),
          out_{room_in(into, options.arrays, shape.slots(), sequences, "collate"), shape},
          layout_(layout),
          pad_(narrow_option<Int>(options.pad_token, "pad_token", "the buffers")),
          ignore_(narrow_option<Int>(options.ignore_label, "ignore_label", "the buffers")),
          end_of_document_(narrow_option<Token>(options.end_of_document.value_or(0), "end_of_document", "the tokens")),
          has_documents_(options.end_of_document.has_value()),
          masks_documents_(options.mask_end_of_document),
          separates_padding_(options.preset != preset::none && layout.packed()),
          fixed_sequences_(options.fixed_sequences) {
        if (fixed_sequences_ && !options.width)
            fail<config_error>("collate: fixed_sequences is set but width is not; set both for static shapes");
        if (fixed_sequences_ && *fixed_sequences_ >= slot_layout::max_slots)
            fail<config_error>("collate: fixed_sequences is ", *fixed_sequences_, "; set it below ",
                               slot_layout::max_slots);
        if (masks_documents_ && !has_documents_)
            fail<config_error>("collate: mask_end_of_document is set but end_of_document is not; name that token");
    }

    /// Returns false if a token does not fit an `Int`.
    /// `next` is fetched into the cache meanwhile; it may be empty.
    [[nodiscard]] bool add(std::span<Token const> tokens, std::span<Token const> next) {
        std::size_t const inputs = layout_.inputs(tokens.size());
        std::size_t const slots = layout_.slots_for(tokens.size());
        if (inputs > slots || slots > out_.tokens.size() - at_)
            fail<data_error>("collate: a sequence has grown to ", tokens.size(),
                             " tokens since it was measured; give the same tokens each time");
        if (!layout_.packed()) segment_ = 0;
        if (tokens.empty()) {
            begin_sequence(at_, 0);
        } else {
            if (!fits(write_documents(tokens, inputs, next))) return false;
            if (!out_.mask.empty()) std::fill_n(out_.mask.data() + at_, inputs, std::uint8_t{1});
        }
        if (slots > inputs) pad(at_ + inputs, slots - inputs);
        at_ += slots;
        return true;
    }

    /// The slot at which the next sequence starts.
    std::size_t next_slot() const { return at_; }

    /// Call it before each sample of several sequences, and after the last.
    void mark_sample_offset() {
        if constexpr (owning_batch<Into>)
            into_.sample_offsets.push_back(static_cast<std::int32_t>(out_.shape.sequences));
    }

    /// Makes tokens [first, end) of the sequence that was written at `slot` no targets. `first` is at least 1.
    void ignore(std::span<Token const> tokens, std::size_t slot, std::size_t first, std::size_t end) {
        if (first >= end) return;
        fill(out_.labels, slot + first - 1, end - first, ignore_);
        out_.shape.targets -= end - first;
        if (masks_documents_) // Those were taken off already.
            out_.shape.targets += static_cast<std::uint64_t>(
                std::ranges::count(tokens.subspan(first - 1, end - first), end_of_document_));
    }

    token_view<Int> finish() {
        pad(at_, out_.tokens.size() - at_);
        std::size_t const entries = end_offsets();
        for_offset_arrays([&](std::string_view name, auto& buffer) { trim_buffer(buffer, entries, "collate", name); },
                          out_);
        keep_in(into_, out_);
        return out_;
    }

private:
    /// `seen` is the bitwise or of some tokens.
    static bool fits([[maybe_unused]] Token seen) {
        if constexpr (narrows<Token, Int>)
            return seen >> std::numeric_limits<Int>::digits == 0;
        else
            return true;
    }

    /// Returns the bitwise or of the tokens.
    Token write_documents(std::span<Token const> tokens, std::size_t inputs, std::span<Token const> next) {
        std::size_t const labelled = tokens.size() - 1;
        out_.shape.targets += labelled;
        Token seen = tokens.front();
        std::size_t first = 0;
        do {
            std::size_t const mark =
                has_documents_ ? find_token(tokens.data(), first, inputs, end_of_document_) : inputs;
            std::size_t const end = std::min(mark + 1, inputs);
            begin_sequence(at_ + first, end - first);
            seen |= kernel_({tokens.data() + first, std::min(end, labelled) - first, at_ + first, segment_,
                             next.subspan(std::min(first, next.size()))},
                            arrays_);
            if (end > labelled) write_last(at_ + labelled, tokens.back(), labelled - first);
            if (masks_documents_ && mark < labelled) {
                set(out_.labels, at_ + mark, ignore_);
                --out_.shape.targets;
            }
            first = end;
        } while (first < inputs);
        return seen;
    }

    /// The slot of a sequence's last token, which has no label.
    void write_last(std::size_t slot, Token token, std::size_t position) {
        out_.tokens[slot] = static_cast<Int>(token);
        set(out_.labels, slot, ignore_);
        set(out_.positions, slot, static_cast<Int>(position));
        set(out_.segments, slot, segment_);
    }

    void pad(std::size_t first, std::size_t slots) {
        fill(out_.tokens, first, slots, pad_);
        fill(out_.labels, first, slots, ignore_);
        fill(out_.positions, first, slots, Int{0});
        fill(out_.segments, first, slots, Int{0});
        fill(out_.mask, first, slots, std::uint8_t{0});
    }

    void begin_sequence(std::size_t slot, std::size_t length) {
        if (has_documents_) grow_offsets<Int>(into_, out_, out_.shape.sequences + 1);
        write_offsets(out_.shape.sequences, out_.shape.tokens, slot);
        ++out_.shape.sequences;
        ++segment_;
        out_.shape.tokens += length;
        out_.shape.longest = std::max<std::uint64_t>(out_.shape.longest, length);
    }

    /// Writes the offsets that follow the start of the last sequence. Returns how many there are in all.
    std::size_t end_offsets() {
        std::size_t const padding = separates_padding_ ? out_.tokens.size() - at_ : 0;
        std::size_t const used = out_.shape.sequences + (padding != 0 ? 1 : 0);
        std::size_t const sequences = fixed_sequences_.value_or(used);
        if (used > sequences)
            fail<config_error>("collate: fixed_sequences is ", sequences, " but the batch has ", used,
                               padding != 0 ? ", its padding included" : "",
                               "; raise it, or lower the planner's max_samples");
        grow_offsets<Int>(into_, out_, sequences + 1);
        if (padding != 0) write_offsets(used - 1, out_.shape.tokens, at_);
        for (std::size_t entry = used; entry <= sequences; ++entry)
            write_offsets(entry, out_.shape.tokens + padding, used == 0 ? 0 : out_.tokens.size());
        return sequences + 1;
    }

    /// Offsets that find no room are only counted, so that `finish` can say how many there are.
    void write_offsets(std::size_t entry, std::uint64_t tokens, std::size_t slot) {
        if (entry < out_.offsets.size()) out_.offsets[entry] = static_cast<std::int32_t>(tokens);
        if (entry < out_.padded_offsets.size()) out_.padded_offsets[entry] = static_cast<std::int32_t>(slot);
        out_.shape.longest_padded = std::max<std::uint64_t>(out_.shape.longest_padded, slot - sequence_start_);
        sequence_start_ = slot;
    }

    static Int* start_of(std::span<Int> buffer) { return buffer.empty() ? nullptr : buffer.data(); }

    template <class T>
    static void fill(std::span<T> buffer, std::size_t first, std::size_t size, T value) {
        if (!buffer.empty()) fill_slots(buffer.data() + first, size, value);
    }

    static void set(std::span<Int> buffer, std::size_t slot, Int value) {
        if (!buffer.empty()) buffer[slot] = value;
    }

    Into& into_;
    token_view<Int> out_;
    slot_arrays<Int> arrays_{start_of(out_.tokens), start_of(out_.labels), start_of(out_.positions),
                             start_of(out_.segments), out_.tokens.size()};
    slot_layout layout_;
    run_kernel<Token, Int> kernel_ = fastest_run_kernel<Token>(arrays_);
    Int pad_;
    Int ignore_;
    Int segment_ = 0;
    Token end_of_document_;
    bool has_documents_;
    bool masks_documents_;
    bool separates_padding_; ///< Whether the slots after the last sequence are a sequence in the offsets.
    std::optional<count> fixed_sequences_;
    std::size_t at_ = 0;
    std::size_t sequence_start_ = 0;
};

} // namespace dataparallel::detail
