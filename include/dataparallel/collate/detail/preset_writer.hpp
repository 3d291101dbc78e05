#pragma once

// What a preset adds to a batch. It works on the whole batch, so that all of it is then sent and sliced like the
// tokens.

#include <dataparallel/collate/collate_options.hpp>
#include <dataparallel/collate/detail/slot_layout.hpp>
#include <dataparallel/collate/detail/token_kernels.hpp>
#include <dataparallel/collate/token_batch.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>

namespace dataparallel::detail {

/// The label that PyTorch's losses ignore.
inline constexpr std::int64_t preset_ignore_label = -100;

template <class Into>
concept takes_preset = owning_batch<Into> && sizeof(destination_integer_t<Into>) == 8;

inline void check_preset(collate_options const& options, bool destination_takes_it) {
    if (options.preset == preset::none) return;
    if (!destination_takes_it)
        fail<config_error>("collate: a preset needs a token_batch of 64-bit integers; collate into one");
    if (options.ignore_label != preset_ignore_label)
        fail<config_error>("collate: ignore_label is ", options.ignore_label, " but a preset decides it; leave it out");
    token_arrays const& arrays = options.arrays;
    if (!arrays.labels || !arrays.positions || !arrays.offsets || !arrays.padded_offsets)
        fail<config_error>("collate: a preset needs labels, positions, offsets and padded_offsets; add them to "
                           "`arrays`, or leave that option out");
}

template <class Batch>
class preset_writer {
    using integer_type = destination_integer_t<Batch>;

public:
    explicit preset_writer(Batch& batch) : batch_(batch) {}

    void write(collate_options const& options, slot_layout const& layout) {
        batch_.preset = {options.preset, layout.packed() || options.end_of_document.has_value(), layout.pads_between(),
                         options.fixed_sequences ? batch_.shape.width : batch_.shape.longest_padded};
        number_padding();
        if (options.preset == preset::hugging_face) write_hugging_face();
        if (options.preset == preset::megatron) write_megatron();
    }

private:
    /// Calls `use(number, first slot, end of its tokens, end of its slots)` for each entry of the offsets.
    template <class Use>
    void for_each_sequence(Use const& use) const {
        for (std::size_t k = 0; k + 1 < batch_.padded_offsets.size(); ++k) {
            std::int32_t const first = batch_.padded_offsets[k];
            std::int32_t const tokens = k < batch_.shape.sequences ? batch_.offsets[k + 1] - batch_.offsets[k] : 0;
            use(static_cast<std::int32_t>(k), first, first + tokens, batch_.padded_offsets[k + 1]);
        }
    }

    /// Models take each position 0 for the start of a sequence, so positions count on through the padding.
    void number_padding() {
        integer_type* const positions = batch_.positions.data();
        for_each_sequence([&](std::int32_t, std::int32_t first, std::int32_t padding, std::int32_t end) {
            std::iota(positions + padding, positions + end, integer_type{padding - first});
        });
    }

    void write_hugging_face() {
        add_column("labels", column_kind::token, element_type::int64);
        if (batch_.preset.shares_rows)
            add_column("seq_idx", column_kind::token, element_type::int32);
        else
            add_column("attention_mask", column_kind::token, element_type::int64);
        make_room_for_columns(batch_);

        // The model shifts these labels itself.
        integer_type* const labels = values<integer_type>(0);
        for (std::uint64_t row = 0; row < batch_.shape.slots(); row += batch_.shape.width) {
            labels[row] = preset_ignore_label;
            std::copy_n(batch_.labels.data() + row, batch_.shape.width - 1, labels + row + 1);
        }
        for_each_sequence([&](std::int32_t number, std::int32_t first, std::int32_t padding, std::int32_t end) {
            if (batch_.preset.shares_rows) {
                fill_slots(values<std::int32_t>(1) + first, static_cast<std::size_t>(end - first), number);
            } else {
                auto* const mask = values<integer_type>(1);
                std::fill(mask + first, mask + padding, 1);
                std::fill(mask + padding, mask + end, 0);
            }
        });
    }

    /// Megatron's loss has no label to ignore: it takes every label as an index, and multiplies by the mask.
    void write_megatron() {
        add_column("labels", column_kind::label, element_type::int64);
        add_column("loss_mask", column_kind::label, element_type::float32);
        make_room_for_columns(batch_);
        float const counted = batch_.shape.is_filler ? 0.0F : 1.0F;
        std::ranges::transform(batch_.labels, values<integer_type>(0),
                               [](integer_type label) { return label == preset_ignore_label ? 0 : label; });
        std::ranges::transform(batch_.labels, values<float>(1),
                               [=](integer_type label) { return label == preset_ignore_label ? 0.0F : counted; });
    }

    void add_column(std::string name, column_kind kind, element_type type) {
        batch_.columns.push_back({std::move(name), kind, type, batch_.shape.slots()});
    }

    template <class T>
    T* values(std::size_t column) const {
        return reinterpret_cast<T*>(batch_.column_bytes.data() + batch_.columns[column].first_byte);
    }

    Batch& batch_;
};

} // namespace dataparallel::detail
