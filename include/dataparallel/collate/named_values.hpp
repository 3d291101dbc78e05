#pragma once

// A batch as a list of names and values, from which a dictionary in any framework can be made.

#include <dataparallel/collate/token_batch.hpp>
#include <dataparallel/core/array_view.hpp>

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace dataparallel {

/// One input of a model. It borrows from its batch.
struct named_value {
    std::string_view name{};
    /// Empty, or the name of the values that go to one call together, such as "packed_seq_params".
    std::string_view group{};
    std::variant<array_view, std::int64_t, bool, std::string_view> value{};
};

namespace detail {

/// Knows each preset's names and shapes.
template <class Batch>
class value_lister {
public:
    explicit value_lister(Batch const& batch) : batch_(batch) {
        bool const is_flat = facts_.preset == preset::flash_attention || facts_.preset == preset::transformer_engine;
        if (is_flat)
            slots_ = {batch.shape.slots()};
        else if (facts_.is_thd())
            slots_ = {1, batch.shape.slots()};
        else
            slots_ = {batch.shape.rows, batch.shape.width};
    }

    std::vector<named_value> list() && {
        switch (facts_.preset) {
        case preset::none: add_own(); break;
        case preset::hugging_face: add_hugging_face(); break;
        case preset::flash_attention: add_flash_attention(); break;
        case preset::transformer_engine: add_transformer_engine(); break;
        case preset::megatron: add_megatron(); break;
        }
        if (!batch_.sample_offsets.empty()) add("sample_offsets", whole(batch_.sample_offsets));
        for (batch_column const& column : batch_.columns) {
            std::span<std::uint64_t const> const shape = column.is_per_slot() ? slots_ : std::span(&column.size, 1);
            add(column.name, array_view(column.type, shape, std::as_bytes(bytes_of_column(batch_, column))));
        }
        return std::move(values_);
    }

private:
    using value_type = decltype(named_value::value);

    void add_own() {
        // A batch without slots has every array, so that its names are not fewer than those of other batches.
        auto const add_slots = [&](std::string_view name, auto const& array) {
            if (array.empty() && batch_.shape.slots() != 0) return;
            add(name, name == "mask" ? array_view(element_type::boolean, slots_, std::as_bytes(std::span(array)))
                                     : per_slot(array));
        };
        auto const add_offsets = [&](std::string_view name, auto const& array) {
            if (!array.empty()) add(name, whole(array));
        };
        for_slot_arrays(add_slots, batch_);
        for_offset_arrays(add_offsets, batch_);
    }

    void add_hugging_face() {
        add("input_ids", per_slot(batch_.tokens));
        add("position_ids", per_slot(batch_.positions));
        add("shift_labels", per_slot(batch_.labels));
        add("use_cache", false); // With a cache, a model does not look for packed sequences in the positions.
        if (!facts_.shares_rows) return;
        add_for_both("cu_seq_lens_q", "cu_seq_lens_k", whole(batch_.padded_offsets));
        add_for_both("max_length_q", "max_length_k", max_seqlen());
    }

    void add_flat_tokens() {
        add("tokens", per_slot(batch_.tokens));
        add("labels", per_slot(batch_.labels));
        add("positions", per_slot(batch_.positions));
    }

    void add_flash_attention() {
        add_flat_tokens();
        add_for_both("cu_seqlens_q", "cu_seqlens_k", whole(batch_.padded_offsets), "attention");
        add_for_both("max_seqlen_q", "max_seqlen_k", max_seqlen(), "attention");
    }

    void add_transformer_engine() {
        add_flat_tokens();
        add_thd(whole(batch_.offsets), "attention");
        // Left to itself it assumes padding, which rules out some of its kernels.
        add("pad_between_seqs", facts_.pads_between, "attention");
    }

    void add_megatron() {
        add("tokens", per_slot(batch_.tokens));
        add("position_ids", per_slot(batch_.positions));
        // Megatron's own training script passes the padded offsets for the real ones too.
        if (facts_.shares_rows) add_thd(whole(batch_.padded_offsets), "packed_seq_params");
    }

    void add_thd(array_view const& offsets, std::string_view group) {
        add("qkv_format", std::string_view("thd"), group);
        add_for_both("cu_seqlens_q", "cu_seqlens_kv", offsets, group);
        add_for_both("cu_seqlens_q_padded", "cu_seqlens_kv_padded", whole(batch_.padded_offsets), group);
        add_for_both("max_seqlen_q", "max_seqlen_kv", max_seqlen(), group);
    }

    void add_for_both(std::string_view queries, std::string_view keys, value_type const& value,
                      std::string_view group = {}) {
        add(queries, value, group);
        add(keys, value, group);
    }

    void add(std::string_view name, value_type const& value, std::string_view group = {}) {
        for (named_value const& earlier : values_)
            if (earlier.name == name || earlier.group == name)
                fail<config_error>("named_values: the column '", name, "' has the name of another value; rename it");
        values_.push_back({name, group, value});
    }

    std::int64_t max_seqlen() const { return static_cast<std::int64_t>(facts_.max_seqlen); }

    template <class Array>
    array_view per_slot(Array const& array) const {
        return {element_type_of<typename Array::value_type>, slots_, std::as_bytes(std::span(array))};
    }

    template <class Array>
    static array_view whole(Array const& array) {
        std::uint64_t const size = array.size();
        return {element_type_of<typename Array::value_type>, {&size, 1}, std::as_bytes(std::span(array))};
    }

    Batch const& batch_;
    preset_facts facts_ = batch_.preset;
    std::vector<std::uint64_t> slots_; ///< The shape of an array with a value for each slot.
    std::vector<named_value> values_;
};

} // namespace detail

/// The inputs of the batch's preset, then its `sample_offsets` and further columns. Nothing is copied: they are valid
/// until the batch is collated into again or ends. No two have one name; a column that takes one is a `config_error`.
template <class Int, class Allocator>
std::vector<named_value> named_values(token_batch<Int, Allocator> const& batch) {
    return detail::value_lister(batch).list();
}

template <class Int, class Allocator>
void named_values(token_batch<Int, Allocator> const&& batch) = delete;

} // namespace dataparallel
